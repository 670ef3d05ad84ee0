"""The backfill command, and following its runs."""

from __future__ import annotations

import math
import time

import click

from zenzip import _typed_times
from zenzip import _wording as wording
from zenzip._client import Client
from zenzip._control.calls import kept_runs, queue_backfill
from zenzip.cli import output, tables
from zenzip.cli.options import reason_option, store_option, timeout_option
from zenzip.values import Run

_POLL = 0.1
_FAILURES_SHOWN = 10


@click.command()
@click.argument("name")
@click.argument("times", nargs=-1, metavar="DAY | START END")
@click.option("--start", "--from", metavar="TIME", help="The same as START.")
@click.option("--end", "--to", metavar="TIME", help="The same as END.")
@click.option("--wait", "-w", is_flag=True, help="Show progress; exit with 1 if any fails.")
@timeout_option
@reason_option
@store_option
def backfill(
    client: Client,
    name: str,
    times: tuple[str, ...],
    start: str | None,
    end: str | None,
    wait: bool,
    timeout: float | None,
    reason: str | None,
) -> None:
    """Queue one run for each tick of a day, or in a range of time.

    START is included and END is not. A time without an offset is read in the schedule's zone.
    """
    bounds = [text for text in (start, *times, end) if text is not None]
    if len(bounds) != 2 and not len(bounds) == len(times) == 1:
        raise click.UsageError("give a day, or one start and one end")
    status = client.status(name)
    first, last = _typed_times.span(bounds[0], bounds[1] if bounds[1:] else None, status.timezone)

    if not (ids := queue_backfill(client, name, first, last, reason=reason)):
        raise click.ClickException(wording.no_ticks(status, first, last))
    output.say(f"Queued {wording.counted(len(ids), 'run')} of {name}.")
    output.say(f"From {wording.absolute(first)} up to {wording.absolute(last)}.")
    if status.timezone in (getattr(it.tzinfo, "key", None) for it in (first, last)):
        output.say(f"Times without an offset are read in the schedule's zone, {status.timezone}.")
    if last.timestamp() > time.time():
        output.remark(
            "warning", "the range reaches into the future; any runs there wait for their time"
        )
    if status.paused or not status.active:
        held = f"{name!r} is paused; what is queued waits until it is resumed"
        obstacle = held if status.paused else wording.nobody_runs(name)
        if wait and timeout is None:
            raise click.ClickException(obstacle)
        output.remark("warning", obstacle)
    if wait or timeout is not None:
        _report(len(ids), *_follow(client, ids, math.inf if timeout is None else timeout))


def _follow(client: Client, ids: list[int], timeout: float) -> tuple[int, list[Run]]:
    """Waits for the runs. Returns how many succeeded, and those that ended otherwise."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    deadline, left, succeeded, others = time.monotonic() + timeout, ids, 0, list[Run]()
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=output.console()) as progress:
        bar = progress.add_task("", total=len(ids))
        while True:
            runs = kept_runs(client, left)
            left = [run.id for run in runs if not run.finished]
            succeeded += sum(run.state == "succeeded" for run in runs)
            others += [run for run in runs if run.finished and run.state != "succeeded"]
            progress.update(bar, completed=len(ids) - len(left))
            if not left:
                return succeeded, others
            if time.monotonic() >= deadline:
                raise click.ClickException(
                    f"{len(left):,} of {len(ids):,} are unfinished, and go on"
                )
            # Reading many runs takes a while, so they are read less often.
            time.sleep(max(_POLL, len(left) / 10_000))


def _report(count: int, succeeded: int, others: list[Run]) -> None:
    if others:
        tables.runs(others[:_FAILURES_SHOWN])
    if removed := count - succeeded - len(others):
        raise click.ClickException(f"{removed:,} of {count:,} were removed with their schedule")
    if bad := sum(run.state != "skipped" for run in others):
        raise click.ClickException(f"{bad:,} of {count:,} did not succeed")
    skipped = f", and {len(others):,} found nothing to do" if others else ""
    output.say(f"{wording.counted(succeeded, 'run')} succeeded{skipped}.")
