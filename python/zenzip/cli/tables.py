"""Schedules and runs, laid out for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from zenzip import _facts
from zenzip import _wording as wording
from zenzip.cli import output
from zenzip.cli.output import Row

if TYPE_CHECKING:
    from zenzip.values import Run, Status


def schedules(statuses: Sequence[Status], notes: Sequence[str], *, headed: bool = True) -> None:
    rows = [
        Row(
            [
                status.name,
                ", ".join(wording.conditions(status)),
                wording.relative(status.last_started),
                wording.relative(status.next_fire),
                wording.timing(status.description, status.timezone),
            ],
            note,
        )
        for status, note in zip(statuses, notes, strict=True)
    ]
    output.table(["SCHEDULE", "STATE", "LAST RUN", "NEXT", "TIMING"], rows, headed=headed)


def runs(history: Sequence[Run]) -> None:
    rows = [
        Row(
            [
                str(run.id),
                run.schedule,
                run.state,
                wording.dated(run.scheduled_at),
                wording.relative(run.started_at),
                wording.took(run),
                wording.origin(run),
            ],
            wording.reason(run),
        )
        for run in history
    ]
    output.table(["RUN", "SCHEDULE", "STATE", "SCHEDULED", "STARTED", "TOOK", "CAUSE"], rows)


def details(status: Status) -> None:
    facts = {
        "Schedule": status.name,
        "State": ", ".join(wording.conditions(status)),
        "Timing": wording.timing(status.description, status.timezone),
        "Spec": status.spec,
        "Paused": _facts.of_pause(status.pause) if status.pause else None,
        "Maintenance": _facts.of_pause(status.maintenance) if status.maintenance else None,
        "Next fire": _facts.moment(status.next_fire),
        "Last run": _facts.moment(status.last_started),
        "Last success": _facts.moment(status.last_success),
        "Unfinished": f"{status.running:,} running, {status.pending:,} pending",
        "Failures": f"{status.failures:,} in a row" if status.failures else None,
        "Handler": status.handler,
    }
    output.facts({label: value for label, value in facts.items() if value is not None})
    output.say("\nOptions")
    output.facts({f"  {name}": it for name, it in _facts.of_options(status.options).items()})
    for problem in status.problems:
        output.say(f"\nIt {problem.detail}")
    if status.last_error:
        output.say(f"\n{status.last_error}")
