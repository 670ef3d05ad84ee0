"""The cancel command."""

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import store_option


@click.command()
@click.argument("run_id")
@store_option
def cancel(client: Client, run_id: str) -> None:
    """End a pending run, or abort a running one."""
    run = client.run(run_id)
    if not client.cancel(run_id):
        raise click.ClickException(wording.too_late_to_cancel(run))
    output.say(wording.cancelled(run))
