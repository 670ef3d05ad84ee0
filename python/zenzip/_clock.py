"""The test clock, which `zenzip.testing` exports."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from zenzip import _core
from zenzip._hosts import green
from zenzip._running.lifecycle import lifecycles
from zenzip.errors import BlockingCallError

if TYPE_CHECKING:
    from datetime import datetime

    from zenzip.options import Duration


class Clock:
    """Time that moves only when told to. Give it to one app or several: `App(..., clock=clock)`.

    It drives ticks, backoff, timeouts and `tick.signal.wait`. Leases and drains use real time.
    """

    def __init__(self, start: datetime | None = None) -> None:
        self._core = _core.TestClock(start)
        # What handlers have raised under `app.testing()`.
        self._errors: list[BaseException] = []

    @property
    def now(self) -> datetime:
        """In UTC."""
        return self._core.now

    def advance(self, duration: Duration) -> None:
        """Goes through every due instant in order, and returns when those attempts have finished.

        A handler that waits on this clock counts as finished for now.
        """
        self._move(self._core.advance, "advance", duration)

    def jump(self, duration: Duration) -> None:
        """Moves at once, as a suspend does, and then settles. A negative duration sets it back."""
        self._move(self._core.jump, "jump", duration)

    async def aadvance(self, duration: Duration) -> None:
        from zenzip._bridge import in_thread

        await in_thread(self.advance, duration)

    async def ajump(self, duration: Duration) -> None:
        from zenzip._bridge import in_thread

        await in_thread(self.jump, duration)

    def _move(self, move: Callable[[Duration], None], name: str, duration: Duration) -> None:
        with ExitStack() as stack:
            for app in (it for it in lifecycles() if it.store.clock is self._core):
                if app.is_inside_handler():
                    raise BlockingCallError(
                        f"clock.{name}() waits for handlers, so a handler cannot call it; "
                        "let time pass with tick.signal.wait()"
                    )
                stack.enter_context(app.blocking(f"clock.{name}()", f"await clock.a{name}()"))
            green.call(move, duration)
        self._raise_error(is_wanted=True)

    def _raise_error(self, *, is_wanted: bool) -> None:
        errors, self._errors = self._errors, []
        if errors and is_wanted:
            raise errors[0]

    def __repr__(self) -> str:
        return f"Clock({self.now.isoformat()})"


def core_clock(clock: Clock | None) -> _core.TestClock | None:
    return clock._core if clock else None
