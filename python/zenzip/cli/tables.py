"""Schedules and runs, laid out for a terminal."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from zenzip import _wording as wording
from zenzip.cli import output
from zenzip.cli.output import Row

if TYPE_CHECKING:
    from datetime import datetime

    from zenzip.values import Run, Status


def schedules(statuses: Sequence[Status], notes: Sequence[str]) -> None:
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
    output.table(["SCHEDULE", "STATE", "LAST RUN", "NEXT", "TIMING"], rows)


def runs(history: Sequence[Run]) -> None:
    rows = [
        Row(
            [
                str(run.id),
                run.schedule,
                run.state,
                wording.relative(run.scheduled_at),
                wording.took(run),
                wording.origin(run),
            ],
            wording.reason(run),
        )
        for run in history
    ]
    output.table(["RUN", "SCHEDULE", "STATE", "SCHEDULED", "TOOK", "CAUSE"], rows)


def details(status: Status) -> None:
    facts = {
        "Schedule": status.name,
        "State": ", ".join(wording.conditions(status)),
        "Timing": wording.timing(status.description, status.timezone),
        "Spec": status.spec,
        "Next fire": _both_ways(status.next_fire),
        "Last run": _both_ways(status.last_started),
        "Last success": _both_ways(status.last_success),
        "Unfinished": f"{status.running:,} running, {status.pending:,} pending",
        "Failures": f"{status.failures:,} in a row" if status.failures else None,
        "Handler": status.handler,
        "Group": status.group,
        "Args": json.dumps(status.args, ensure_ascii=False) if status.args else None,
    }
    rows = [Row([label, value]) for label, value in facts.items() if value is not None]
    output.table(["", ""], rows, headed=False)
    for problem in status.problems:
        output.say(f"\nIt {problem.detail}")
    if status.last_error:
        output.say(f"\n{status.last_error}")


def _both_ways(moment: datetime | None) -> str:
    return f"{wording.absolute(moment)} ({wording.relative(moment)})" if moment else "-"
