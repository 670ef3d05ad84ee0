"""The status command."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

import click

from zenzip import _facts
from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output, tables
from zenzip.cli.options import DEFAULT_LIMIT, json_option, limit_option, store_option
from zenzip.errors import UnknownScheduleError
from zenzip.values import Status

_PAGE = 1_000
_RECENT = 5


@click.command()
@click.argument("name", required=False)
@click.option("--prefix", metavar="TEXT", help="Only names that start with this.")
@click.option("--search", metavar="TEXT", help="Only names that hold this.")
@click.option("--troubled", "--failing", is_flag=True, help="Only those that health names.")
@click.option("--after", metavar="NAME", help="Continue after this name.")
@click.option("--all", "-a", "everything", is_flag=True, help="Show every page.")
@limit_option
@json_option
@store_option
def status(
    client: Client,
    name: str | None,
    prefix: str | None,
    search: str | None,
    troubled: bool,
    after: str | None,
    everything: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show how every schedule stands, or one in full."""
    if name is not None:
        return _show_one(client, name, as_json)
    if limit is None and not (as_json or everything):
        limit = DEFAULT_LIMIT

    def fetch(after: str | None, limit: int) -> list[Status]:
        return client.status(
            prefix=prefix, search=search, troubled=troubled, after=after, limit=limit
        )

    pages = _pages(fetch, after, limit)
    if as_json:
        return output.json_array(chain.from_iterable(pages))

    last = None
    for page in pages:
        notes = [_trouble(client, it) for it in page]
        tables.schedules(page, notes, headed=last is None)
        last = page[-1].name
    if last is None:
        output.say("No schedules match." if prefix or search or troubled else "No schedules.")
    if troubled:
        for problem in client.health().problems:
            if problem.schedule is None:
                output.remark("warning", problem)
    _show_totals(client)
    if last is not None and limit is not None and fetch(last, 1):
        output.aside(f"There are more: add --all, --search TEXT or --after {shlex.quote(last)}")


def _pages(
    fetch: Callable[[str | None, int], list[Status]], after: str | None, limit: int | None
) -> Iterator[list[Status]]:
    while limit != 0:
        size = min(limit or _PAGE, _PAGE)
        if page := fetch(after, size):
            yield page
        if len(page) < size:
            return
        after, limit = page[-1].name, limit and limit - size


def _trouble(client: Client, status: Status) -> str:
    """Its error, its worst problem, or else why its latest tick did not run."""
    if status.pause and status.pause.reason:
        return f"paused: {status.pause.reason}"
    if status.last_error:
        return wording.last_line(status.last_error)
    if status.problems:
        return status.problems[0].detail
    with suppress(UnknownScheduleError):
        for run in client.history(status.name, limit=1):
            return wording.reason(run)
    return ""


def _show_one(client: Client, name: str, as_json: bool) -> None:
    found = client.status(name)
    if as_json:
        return output.json_array([{**output.fields_of(found), "options": _plain_options(found)}])
    tables.details(found)
    if recent := client.history(name, limit=_RECENT):
        output.say()
        tables.runs(recent)


def _plain_options(status: Status) -> dict[str, object]:
    """JSON has no infinity, and no calendars."""
    options = status.options.items()
    return {name: str(it) if name == "calendar" or it == math.inf else it for name, it in options}


def _show_totals(client: Client) -> None:
    totals = client.summary()
    kinds = {"failing": totals.failing, "paused": totals.paused, "dormant": totals.dormant}
    parts = [f"{count:,} {kind}" for kind, count in kinds.items() if count]
    live = wording.counted(totals.processes, "live process")
    output.aside(f"\n{', '.join([wording.counted(totals.schedules, 'schedule'), *parts])}; {live}.")
    if totals.maintenance:
        output.aside(f"All is paused for maintenance {_facts.of_pause(totals.maintenance)}")
