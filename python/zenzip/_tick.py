"""What a handler is told about its run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, Unpack

from zenzip import _core
from zenzip._control.calls import Controls
from zenzip._hosts import green
from zenzip.errors import AbortedError, BlockingCallError

if TYPE_CHECKING:
    from datetime import datetime
    from types import ModuleType

    from zenzip._control.async_calls import AsyncControls
    from zenzip.options import Duration, Options
    from zenzip.values import Cause, Reason


class _TakesTickByName(Protocol):
    def __call__(self, *, tick: Tick) -> object: ...


HandlerT = TypeVar(
    "HandlerT", bound="Callable[[], object] | Callable[[Tick], object] | _TakesTickByName"
)
ClaimId: TypeAlias = tuple[int, int]


class RunningApp(Controls, Protocol):
    """The type of `tick.app`: the control calls, and the methods of `App` that suit a handler.

    The object is the `App` itself, so `isinstance(tick.app, App)` gives a type checker the rest.
    """

    def schedule(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None,
        handler: HandlerT,
        *,
        replace: bool = False,
        **options: Unpack[Options],
    ) -> HandlerT: ...
    def include(self, module: str | ModuleType, *, name: str | None = None) -> None: ...
    def handler(self, name: str, fn: HandlerT) -> HandlerT: ...
    def unschedule(self, name: str) -> None: ...
    def exclude(self, module: str | ModuleType) -> None: ...
    @property
    def aio(self) -> AsyncControls: ...
    def nudge(self) -> None: ...
    def stop(self, drain: Duration | None = None) -> None: ...
    async def astop(self, drain: Duration | None = None) -> None: ...


class Attempt(Protocol):
    """An attempt: the core's own, or its stand-in inside an isolated process."""

    @property
    def schedule(self) -> str: ...
    @property
    def scheduled_at(self) -> datetime: ...
    @property
    def fired_at(self) -> datetime: ...
    @property
    def number(self) -> int: ...
    @property
    def cause(self) -> Cause: ...
    @property
    def run_id(self) -> int: ...
    @property
    def key(self) -> str: ...
    @property
    def args(self) -> str | None: ...
    @property
    def is_on_thread(self) -> bool: ...
    @property
    def reason(self) -> Reason | None: ...
    def observe(self) -> Reason | None: ...
    def wait(self, seconds: Duration | None) -> bool: ...


class Signal:
    """Tells a handler that it should stop."""

    __slots__ = ("_attempt",)

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @property
    def aborted(self) -> bool:
        return self._attempt.observe() is not None

    @property
    def reason(self) -> Reason | None:
        return self._attempt.observe()

    def wait(self, seconds: Duration | None = None) -> bool:
        """Sleeps on the app's clock, but wakes at an abort. Returns whether there was one."""
        asyncio = None if self._attempt.is_on_thread else sys.modules.get("asyncio")
        if asyncio and asyncio._get_running_loop() and seconds != 0:
            raise BlockingCallError(
                "signal.wait() would block the event loop; use `await tick.signal.sleep()` instead"
            )
        if isinstance(self._attempt, _core.Attempt):
            return green.call(self._attempt.wait, seconds)
        return self._attempt.wait(seconds)

    async def sleep(self, seconds: Duration) -> None:
        """For async handlers, which an abort cancels: `asyncio.sleep` on the app's clock."""
        from zenzip._sleep import sleep

        await sleep(self._attempt, seconds)

    def raise_if_aborted(self) -> None:
        if reason := self._attempt.observe():
            raise AbortedError(reason)

    def __repr__(self) -> str:
        return f"Signal(reason={self._attempt.reason!r})"


class Tick:
    """One attempt at one run. A handler gets it if it asks for it."""

    __slots__ = ("_app", "_args", "_attempt")
    _args: dict[str, Any]

    def __init__(self, attempt: Attempt, app: RunningApp) -> None:
        self._attempt = attempt
        self._app = app

    @property
    def schedule(self) -> str:
        """Its schedule's name or, for a one-off, its handler's."""
        return self._attempt.schedule

    @property
    def scheduled_at(self) -> datetime:
        """The tick's own time, in the schedule's zone, without jitter."""
        return self._attempt.scheduled_at

    @property
    def fired_at(self) -> datetime:
        """When the tick became a run."""
        return self._attempt.fired_at

    @property
    def attempt(self) -> int:
        """From 1. Retries and re-runs after a crash both count."""
        return self._attempt.number

    @property
    def cause(self) -> Cause:
        return self._attempt.cause

    @property
    def run_id(self) -> int:
        """The run's number in this store."""
        return self._attempt.run_id

    @property
    def key(self) -> str:
        """A UUID to use as an idempotency key. Retries and re-runs after a crash keep it."""
        return self._attempt.key

    @property
    def args(self) -> dict[str, Any]:
        """The run's `args`. Each attempt has its own copy."""
        if not hasattr(self, "_args"):
            import json

            self._args = json.loads(self._attempt.args or "{}")
        return self._args

    @property
    def app(self) -> RunningApp:
        return self._app

    @property
    def signal(self) -> Signal:
        return Signal(self._attempt)

    def __repr__(self) -> str:
        return (
            f"Tick(schedule={self.schedule!r}, scheduled_at={self.scheduled_at.isoformat()}, "
            f"attempt={self.attempt}, cause={self.cause!r}, run_id={self.run_id})"
        )


def peek_abort_reason(tick: Tick) -> Reason | None:
    """Like `tick.signal.reason`, but it does not count as the handler having seen the abort."""
    return tick._attempt.reason
