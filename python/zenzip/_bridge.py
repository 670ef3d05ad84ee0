"""Lets async code wait for a thread, and a thread wait for async code."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, TypeAlias, TypeVar

_T = TypeVar("_T")
# An exception travels as a value, since a task that raises `SystemExit` stops its whole loop.
_Outcome: TypeAlias = tuple[Any, BaseException | None]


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
) -> object:
    """Awaits it on `loop`, from another thread."""

    async def call() -> _Outcome:
        on_start(asyncio.current_task())
        try:
            return await awaitable, None
        except BaseException as error:
            return None, error

    return _unpack(asyncio.run_coroutine_threadsafe(call(), loop).result())


def is_being_cancelled(error: BaseException) -> bool:
    """Whether this task is itself being cancelled, and not just something that it awaited."""
    if not isinstance(error, asyncio.CancelledError):
        return isinstance(error, GeneratorExit)
    task = asyncio.current_task()
    return bool(task and task.cancelling())
