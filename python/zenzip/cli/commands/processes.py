"""The processes command."""

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import json_option, store_option


@click.command()
@json_option
@store_option
def processes(client: Client, as_json: bool) -> None:
    """List the live processes that run the store's schedules."""
    live = client.processes()
    if as_json:
        return output.json_array(live)
    if not live:
        return output.say("No live processes.")
    rows = [
        output.Row(
            [
                process.host,
                str(process.pid),
                wording.relative(process.started_at),
                wording.relative(process.last_seen),
                str(process.threads),
                "yes" if process.timer else "no",
                process.version,
            ]
        )
        for process in live
    ]
    output.table(["HOST", "PID", "STARTED", "SEEN", "THREADS", "TIMER", "VERSION"], rows)
