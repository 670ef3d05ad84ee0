"""For tests of your own schedules and handlers."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, get_args

from zenzip._app import App, lifecycle_of
from zenzip._clock import Clock
from zenzip._tick import Tick
from zenzip.errors import InvalidScheduleError
from zenzip.options import Duration
from zenzip.values import Cause, Reason

__all__ = ["Clock", "make_tick"]


@dataclass
class _MadeAttempt:
    schedule: str
    scheduled_at: datetime
    fired_at: datetime
    number: int
    cause: Cause
    run_id: int
    key: str
    args: str | None
    reason: Reason | None
    is_on_thread = never_waits = True

    def observe(self) -> Reason | None:
        return self.reason

    def wait(self, seconds: Duration | None) -> bool:
        return self.reason is not None


def make_tick(
    schedule: str = "test",
    *,
    args: Mapping[str, Any] | None = None,
    scheduled_at: datetime | None = None,
    attempt: int = 1,
    cause: Cause = "timer",
    run_id: int = 1,
    key: str | None = None,
    aborted: Reason | None = None,
    app: App | None = None,
) -> Tick:
    """A tick to call a handler with directly. Its `signal.wait` and `signal.sleep` take no time.

    By default it is for now, and its `app` has a store in memory and runs nothing.
    """
    scheduled_at = scheduled_at or datetime.now(UTC)
    if cause not in get_args(Cause):
        raise InvalidScheduleError(f"cause is one of {get_args(Cause)}, not {cause!r:.40}")
    if not isinstance(scheduled_at, datetime) or scheduled_at.utcoffset() is None:
        raise InvalidScheduleError("scheduled_at must be an aware datetime, as a real tick's is")
    if app is None:
        app = App(":memory:")
        lifecycle_of(app).mark_started_elsewhere()
    checked = app._store.declarer.declare(schedule, "@manual", {"args": args}, "schedule")
    key, text = key or str(uuid.uuid4()), checked.args
    made = _MadeAttempt(
        schedule, scheduled_at, scheduled_at, attempt, cause, run_id, key, text, aborted
    )
    return Tick(made, app)
