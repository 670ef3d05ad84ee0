"""The cancel command."""

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import reason_option, store_option


@click.command()
@click.argument("run_id")
@reason_option
@store_option
def cancel(client: Client, run_id: str, reason: str | None) -> None:
    """End a pending run, or abort a running one."""
    run = client.run(run_id)
    if not client.cancel(run_id, reason=reason):
        raise click.ClickException(wording.too_late_to_cancel(run))
    output.say(wording.cancelled(run))
