"""Turns values into text for logs, the command line and the dashboard."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from zenzip._core import brief_duration as brief_duration
from zenzip._core import counted as counted
from zenzip._core import last_line as last_line
from zenzip._core import printable as printable

if TYPE_CHECKING:
    from datetime import datetime

    from zenzip.values import Attempt, Run, Status


def relative(moment: datetime | None) -> str:
    """Such as "in 5m" or "2d 3h ago"."""
    if moment is None:
        return "-"
    ahead = moment.timestamp() - time.time()
    distance = round(abs(ahead))
    if distance == 0:
        return "now"
    step = 1 if distance < 60 else 60 if distance < 10 * 86_400 else 86_400
    length = brief_duration(round(distance / step) * step)
    return f"in {length}" if ahead > 0 else f"{length} ago"


def absolute(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S %Z}"


def dated(moment: datetime) -> str:
    """Shorter than `absolute`, for columns."""
    return f"{moment:%Y-%m-%d %H:%M}{f':{moment:%S}' if moment.second else ''} {moment:%Z}"


def timing(description: str, timezone: str) -> str:
    return description if timezone == "UTC" else f"{description} ({timezone})"


def conditions(status: Status) -> list[str]:
    """Every word that applies to a schedule, worst first."""
    trouble = dict.fromkeys((problem.kind for problem in status.problems), True)
    applies: dict[str, object] = {
        **trouble,
        "retrying": status.failures and status.pending and not trouble,
        "paused": status.paused,
        "dormant": not status.active,
        "running": status.running and "stuck" not in trouble,
        "pending": status.pending and not (status.running or status.failures),
    }
    otherwise = "ok" if status.last_finished else "new"
    return [word for word, holds in applies.items() if holds] or [otherwise]


def seconds_taken(run: Run) -> float | None:
    """How long its last attempt took, or has taken so far."""
    if run.started_at is None or run.state == "pending":
        return None
    ended = run.finished_at.timestamp() if run.finished_at else time.time()
    return max(ended - run.started_at.timestamp(), 0)


def took(run: Run) -> str:
    seconds = seconds_taken(run)
    return "-" if seconds is None else brief_duration(seconds)


def reason(run: Run) -> str:
    """Why it failed or did not run, in one line."""
    line = last_line(run.error)
    if run.state in ("skipped", "missed") and run.started_at is None:
        return f"{run.state} {counted(run.count, 'tick')}: {line}"
    return line


def origin(run: Run) -> str:
    return run.cause + (f", attempt {run.attempt}" if run.attempt > 1 else "")


def circumstances(attempt: Attempt) -> str:
    began, ended = attempt.started_at, attempt.finished_at
    length = (
        f" for {brief_duration(max((ended.timestamp() - began.timestamp()), 0))}" if ended else ""
    )
    place = f", on {attempt.host} (pid {attempt.pid})" if attempt.host else ""
    return f"from {absolute(began)}{length}{place}"


def nobody_runs(name: str) -> str:
    return f"no live process can run {name!r}; what is queued waits until one starts"


def no_ticks(status: Status, start: datetime, end: datetime) -> str:
    hint = (
        "the end is left out, so for one day give that day alone"
        if start == end
        else f"its timing is {timing(status.description, status.timezone)!r}"
    )
    return f"{status.name!r} has no tick from {absolute(start)} up to {absolute(end)}; {hint}"


def cancelled(run: Run) -> str:
    """`run` is as it was before the cancel."""
    if run.state == "running":
        return f"Asked run {run.id} of {run.schedule} to stop."
    return f"Cancelled run {run.id} of {run.schedule}."


def too_late_to_cancel(run: Run) -> str:
    return f"run {run.id} of {run.schedule!r} has already finished"
