"""The rerun command."""

import click

from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import reason_option, store_option


@click.command()
@click.argument("run_id")
@reason_option
@store_option
def rerun(client: Client, run_id: str, reason: str | None) -> None:
    """Queue a finished run again, with its time and args."""
    run = client.rerun(run_id, reason=reason)
    output.say(f"Queued run {run.id} of {run.schedule}.")
