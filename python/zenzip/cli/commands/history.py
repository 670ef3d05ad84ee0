"""The history command."""

from typing import get_args

import click

from zenzip._client import Client
from zenzip.cli import output, tables
from zenzip.cli.options import DEFAULT_LIMIT, json_option, limit_option, store_option
from zenzip.values import State


@click.command()
@click.argument("name", required=False)
@click.option("--state", type=click.Choice(get_args(State)), help="Only runs in this state.")
@click.option("--tracebacks", "-v", is_flag=True, help="Print each error in full.")
@limit_option
@json_option
@store_option
def history(
    client: Client,
    name: str | None,
    state: State | None,
    tracebacks: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the runs of one schedule or of all, newest first."""
    if as_json:
        return output.json_array(client.history(name, state=state, limit=limit))
    limit = DEFAULT_LIMIT if limit is None else limit
    runs = client.history(name, state=state, limit=limit + 1)
    if not runs:
        return output.say(f"No {state} runs." if state else "No runs yet.")
    tables.runs(runs[:limit])
    for run in runs[:limit]:
        if tracebacks and run.error:
            output.say(f"\nRun {run.id} of {run.schedule}:\n{run.error}")
    if len(runs) > limit:
        output.say("\nThere are older runs: raise --limit.")
