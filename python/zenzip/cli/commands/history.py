"""The history command."""

import json
from typing import Any, get_args

import click

from zenzip import _typed_times
from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output, tables
from zenzip.cli.options import DEFAULT_LIMIT, json_option, limit_option, store_option, zone_of
from zenzip.values import Run, State

_STATE = click.Choice(get_args(State), case_sensitive=False)
_COLUMNS = [
    *("id", "schedule", "state", "cause", "scheduled_at", "started_at", "finished_at"),
    *("attempt", "count", "error", "args", "requested_by", "reason"),
]


def _states(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any]:
    words = (word.strip() for text in given for word in text.split(","))
    return [_STATE.convert(word, option, context) for word in words]


@click.command()
@click.argument("name", required=False)
@click.option(
    "--state",
    "states",
    metavar="STATE",
    multiple=True,
    callback=_states,
    help=f"Only runs in these states: {', '.join(get_args(State))}.",
)
@click.option("--since", metavar="TIME", help="Only those scheduled from then on, such as 12h.")
@click.option("--until", metavar="TIME", help="Only those scheduled before then.")
@click.option("--tracebacks", "-v", is_flag=True, help="Print each error in full.")
@limit_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with every run.")
@json_option
@store_option
def history(
    client: Client,
    name: str | None,
    states: list[State],
    since: str | None,
    until: str | None,
    tracebacks: bool,
    limit: int | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """List the runs of one schedule or of all, newest first."""
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    zone = zone_of(client, name) if since or until else "UTC"
    first, last = _typed_times.period(since, until, zone)

    def fetch(limit: int | None) -> list[Run]:
        return client.history(name, state=states, since=first, until=last, limit=limit)

    if as_json:
        return output.json_array(fetch(limit))
    if as_csv:
        return output.csv(_COLUMNS, map(_cells, fetch(limit)))
    limit = DEFAULT_LIMIT if limit is None else limit
    if not (runs := fetch(limit + 1)):
        when = " in that time" if since or until else "" if states else " yet"
        return output.say(f"No {' or '.join(states) + ' ' * bool(states)}runs{when}.")
    tables.runs(runs[:limit])
    for run in runs[:limit]:
        if tracebacks and run.error:
            output.say(f"\nRun {run.id} of {run.schedule}:\n{run.error}")
    if len(runs) > limit:
        output.aside("\nThere are older runs: raise --limit.")


def _cells(run: Run) -> list[object]:
    note = run.requested
    values = output.fields_of(run) | {
        "error": wording.last_line(run.error),
        "args": json.dumps(run.args, ensure_ascii=False) if run.args else None,
        "requested_by": note and note.by,
        "reason": note and note.reason,
    }
    return [values[column] for column in _COLUMNS]
