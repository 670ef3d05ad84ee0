"""Runs, schedules and options as labelled lines, for the command line, dashboard and admin."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

from zenzip import _wording as wording

if TYPE_CHECKING:
    from zenzip.values import Note, Pause, Run


def of_run(run: Run) -> dict[str, str]:
    facts = {
        "Cause": run.cause,
        "Scheduled for": moment(run.scheduled_at),
        "Ticks": run.count > 1 and f"{run.count:,}",
        "Asked for": run.requested and of_note(run.requested),
        "Started": run.started_at and moment(run.started_at),
        "Finished": run.finished_at and moment(run.finished_at),
        "Took": wording.seconds_taken(run) is not None and wording.took(run),
        "Cancelled": run.cancelled and of_note(run.cancelled),
        "Why": wording.reason(run),
        "Args": run.args and _json(run.args),
        "Result": run.result is not None and _json(run.result),
        "Key": (run.attempt > 0 or not run.finished) and run.key,
    }
    return {label: value for label, value in facts.items() if value and isinstance(value, str)}


def of_note(note: Note) -> str:
    by, reason = f" by {note.by}" if note.by else "", f": {note.reason}" if note.reason else ""
    return f"{wording.dated(note.at)}{by}{reason}"


def of_pause(pause: Pause) -> str:
    return (
        f"until {moment(pause.until) if pause.until else 'it is resumed'}; since {of_note(pause)}"
    )


def of_options(options: Mapping[str, object]) -> dict[str, str]:
    return {name: of_value(value) for name, value in options.items()}


def of_value(value: object) -> str:
    if isinstance(value, datetime):
        return wording.absolute(value)
    if isinstance(value, dict | list):
        return _json(value)
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def moment(at: datetime | None) -> str:
    return f"{wording.absolute(at)} ({wording.relative(at)})" if at else "-"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
