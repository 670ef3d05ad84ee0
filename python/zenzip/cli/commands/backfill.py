"""The backfill command, and following its runs."""

from __future__ import annotations

import math
import time
from datetime import datetime

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output, tables
from zenzip.cli.options import read_time, store_option, timeout_option
from zenzip.values import Run

_POLL = 0.1
_FAILURES_SHOWN = 10


@click.command()
@click.argument("name")
@click.argument("times", nargs=-1, metavar="[START END]")
@click.option("--start", "--from", metavar="TIME", help="The same as START.")
@click.option("--end", "--to", metavar="TIME", help="The same as END.")
@click.option("--wait", "-w", is_flag=True, help="Show progress; exit with 1 unless all succeed.")
@timeout_option
@store_option
def backfill(
    client: Client,
    name: str,
    times: tuple[str, ...],
    start: str | None,
    end: str | None,
    wait: bool,
    timeout: float | None,
) -> None:
    """Queue one run for each tick in a range of time.

    START is included and END is not. A time without an offset is read in the schedule's zone.
    """
    bounds = [text for text in (start, *times, end) if text is not None]
    if len(bounds) != 2:
        raise click.UsageError("give one start and one end")
    status = client.status(name)
    first, last = (read_time(text, status.timezone) for text in bounds)
    batch = _Batch(client, name, first, last) if wait or timeout is not None else None

    count = client.backfill(name, first, last)
    output.say(f"Queued {wording.counted(count, 'run')} of {name}.")
    output.say(f"From {wording.absolute(first)} up to {wording.absolute(last)}.")
    if status.timezone in (getattr(it.tzinfo, "key", None) for it in (first, last)):
        output.say(f"Times without an offset are read in the schedule's zone, {status.timezone}.")
    if count == 0:
        return
    if status.paused or not status.active:
        held = f"{name!r} is paused; what is queued waits until it is resumed"
        obstacle = held if status.paused else wording.nobody_runs(name)
        if wait and timeout is None:
            raise click.ClickException(obstacle)
        output.remark("warning", obstacle)
    if batch is not None:
        batch.follow(count, math.inf if timeout is None else timeout)
        batch.report(count)


class _Batch:
    """The runs of a backfill that is about to be queued."""

    def __init__(self, client: Client, name: str, start: datetime, end: datetime) -> None:
        self._client, self._name = client, name
        self._start, self._end = start.timestamp(), end.timestamp()
        self._earlier = {run.id for run in client.history(name, limit=None)}
        self._failures_before = self._count_failures()
        self._finished: dict[int, Run] = {}

    def _count_failures(self) -> int:
        outcomes = self._client.summary().outcomes
        return outcomes["failed"] + outcomes["cancelled"]

    def _count_unfinished(self) -> int:
        runs = [
            run
            for run in self._client.history(self._name, limit=None)
            if run.cause == "backfill"
            and run.id not in self._earlier
            and self._start <= run.scheduled_at.timestamp() < self._end
        ]
        self._finished.update((run.id, run) for run in runs if run.finished)
        return sum(not run.finished for run in runs)

    def follow(self, count: int, timeout: float) -> None:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

        deadline = time.monotonic() + timeout
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=output.console()) as progress:
            bar = progress.add_task("", total=count)
            while left := self._count_unfinished():
                progress.update(bar, completed=count - left)
                if time.monotonic() >= deadline:
                    raise click.ClickException(f"{left:,} of {count:,} are unfinished, and go on")
                time.sleep(_POLL)
            progress.update(bar, completed=count)

    def report(self, count: int) -> None:
        if bad := [run for run in self._finished.values() if run.state != "succeeded"]:
            tables.runs(bad[:_FAILURES_SHOWN])
            at_least = "at least " if len(self._finished) < count else ""
            raise click.ClickException(f"{at_least}{len(bad):,} of {count:,} did not succeed")
        # A quick run can drop out of history between polls. If the store's count of failures
        # has not grown, it must have succeeded.
        unseen = count - len(self._finished)
        if unseen > 0 and self._count_failures() > self._failures_before:
            raise click.ClickException(
                f"{wording.counted(unseen, 'run')} left history unseen, and some may have failed; "
                "see the log, or raise App(history=...)"
            )
        output.say(f"{wording.counted(count, 'run')} succeeded.")
