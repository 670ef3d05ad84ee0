"""Waiting across the line between threads and event loops."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeAlias, TypeVar

from zenzip import _core
from zenzip._tick import Source
from zenzip.options import Duration

_T = TypeVar("_T")
# An exception travels as a value, since a task that raises `SystemExit` stops its whole loop.
_Outcome: TypeAlias = tuple[Any, BaseException | None]

_sleepers: set[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = set()


def _unpack(outcome: _Outcome) -> Any:
    value, error = outcome
    if error is not None:
        raise error
    return value


async def in_thread(function: Callable[..., _T], *args: object) -> _T:
    """Like `asyncio.to_thread`, but it waits for no pool, and cannot hold up the exit."""
    future = Future[_Outcome]()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result((function(*args), None))
        except BaseException as error:
            future.set_result((None, error))

    threading.Thread(
        target=copy_context().run, args=[call], name="zenzip-call", daemon=True
    ).start()
    result: _T = _unpack(await asyncio.wrap_future(future))
    return result


def block_on(
    loop: asyncio.AbstractEventLoop,
    awaitable: Awaitable[Any],
    on_start: Callable[[Any], object] = lambda task: None,
) -> None:
    """Awaits it on `loop`, from another thread."""

    async def call() -> _Outcome:
        on_start(asyncio.current_task())
        try:
            return await awaitable, None
        except BaseException as error:
            return None, error

    _unpack(asyncio.run_coroutine_threadsafe(call(), loop).result())


def is_being_cancelled(error: BaseException) -> bool:
    """As opposed to a `CancelledError` that escaped from something this task awaited."""
    if not isinstance(error, asyncio.CancelledError):
        return isinstance(error, GeneratorExit)
    task = asyncio.current_task()
    return bool(task and task.cancelling())


async def sleep(attempt: Source, seconds: Duration) -> None:
    """Sleeps in real time, or under the test clock until `rouse_sleepers` finds the time up."""
    if not isinstance(attempt, _core.Attempt) or (token := attempt.park(seconds)) is None:
        return await asyncio.sleep(_core.seconds("seconds", seconds))
    _, bell = sleeper = asyncio.get_running_loop(), asyncio.Event()
    _sleepers.add(sleeper)
    try:
        while not attempt.is_over(token):
            await bell.wait()
            bell.clear()
    finally:
        _sleepers.discard(sleeper)
        attempt.unpark(token)


def rouse_sleepers() -> None:
    for loop, bell in _sleepers.copy():
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(bell.set)
