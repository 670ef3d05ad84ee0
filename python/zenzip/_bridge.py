"""Lets async code wait for a thread, and a thread wait for async code."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    nullcontext,
)
from contextvars import Context, copy_context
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


class OnLoop:
    """Gives a thread the use of one running loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def finish(self, awaitable: Awaitable[Any]) -> object:
        return block_on(self._loop, awaitable)

    def borrow(self) -> AbstractContextManager[asyncio.AbstractEventLoop]:
        return nullcontext(self._loop)


@contextmanager
def entered_on(
    loop: asyncio.AbstractEventLoop,
    context: AbstractAsyncContextManager[Any],
    finish: Callable[[Awaitable[Any]], object],
) -> Iterator[None]:
    """Holds an async context manager open on `loop`, around a block on this thread.

    One task enters and exits it, as task groups and timeouts require. The block sees the context
    variables that it sets. `finish` waits for the entry, which an abort may cut short.
    """
    entered, block_ended = Future[Context | None](), Future[BaseException | None]()
    entered.set_running_or_notify_cancel()
    block_ended.set_running_or_notify_cancel()

    async def hold() -> _Outcome:
        try:
            async with context:
                entered.set_result(copy_context())
                if error := await asyncio.wrap_future(block_ended):
                    raise error
        except BaseException as error:
            return None, error
        return None, None

    async def entry() -> None:
        await asyncio.wrap_future(entered)

    held = asyncio.run_coroutine_threadsafe(hold(), loop)
    held.add_done_callback(lambda _: None if entered.done() else entered.set_result(None))
    try:
        finish(entry())
    except BaseException:
        loop.call_soon_threadsafe(held.cancel)
        raise
    if (variables := entered.result()) is None:
        raise held.result()[1] or asyncio.CancelledError
    tokens = [variable.set(value) for variable, value in variables.items()]
    try:
        yield
    except BaseException as error:
        block_ended.set_result(error)
    else:
        block_ended.set_result(None)
    for token in tokens:
        token.var.reset(token)
    _unpack(held.result())


def is_being_cancelled(error: BaseException) -> bool:
    """Whether this task is itself being cancelled, and not just something that it awaited."""
    if not isinstance(error, asyncio.CancelledError):
        return isinstance(error, GeneratorExit)
    task = asyncio.current_task()
    return bool(task and task.cancelling())
