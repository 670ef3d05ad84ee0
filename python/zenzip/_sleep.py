"""Async sleep that follows the test clock, if the app has one."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from zenzip import _core
from zenzip.options import Duration

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Event

_sleepers: set[tuple[AbstractEventLoop, Event]] = set()


async def sleep(attempt: object, seconds: Duration) -> None:
    """Sleeps in real time, unless `attempt` runs in this process under a test clock."""
    import asyncio

    if getattr(attempt, "never_waits", False):
        return await asyncio.sleep(0)
    if not isinstance(attempt, _core.Attempt) or (token := attempt.park(seconds)) is None:
        return await asyncio.sleep(_core.seconds("seconds", seconds))
    _, clock_moved = sleeper = asyncio.get_running_loop(), asyncio.Event()
    _sleepers.add(sleeper)
    try:
        while not attempt.is_over(token):
            await clock_moved.wait()
            clock_moved.clear()
    finally:
        _sleepers.discard(sleeper)
        attempt.unpark(token)


def wake_sleepers() -> None:
    """Has every sleeper check whether its time is up."""
    for loop, clock_moved in _sleepers.copy():
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(clock_moved.set)
