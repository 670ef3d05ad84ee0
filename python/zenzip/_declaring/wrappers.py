"""Enters an app's wrappers around a handler, whether each of them is sync or async."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
)
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from zenzip._tick import Tick, peek_abort_reason

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Wrapper: TypeAlias = Callable[
    [Tick], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
]

_TIMED_OUT = "the attempt has passed its timeout"


class LoopAccess(Protocol):
    """How the thread of a sync handler reaches an event loop."""

    def finish(self, awaitable: Awaitable[Any], /) -> object:
        """Blocks until it is done. An abort cancels it."""

    def borrow(self) -> AbstractContextManager[AbstractEventLoop]:
        """A loop that runs on another thread."""


def enter(stack: ExitStack, wrappers: Sequence[Wrapper], tick: Tick, loops: LoopAccess) -> None:
    for wrapper in wrappers:
        context: Any = wrapper(tick)
        if not hasattr(context, "__enter__") and hasattr(context, "__aenter__"):
            from zenzip._bridge import entered_on

            context = entered_on(stack.enter_context(loops.borrow()), context, loops.finish)
        stack.enter_context(context)
    if wrappers:
        stack.push(partial(_raise_timeout, tick))


async def aenter(stack: AsyncExitStack, wrappers: Sequence[Wrapper], tick: Tick) -> None:
    for wrapper in wrappers:
        context = wrapper(tick)
        if isinstance(context, AbstractAsyncContextManager):
            await stack.enter_async_context(context)
        else:
            stack.enter_context(context)
    if wrappers:
        stack.push(partial(_raise_timeout, tick))


def _raise_timeout(tick: Tick, kind: object, error: BaseException | None, frames: object) -> None:
    """A timeout fails the attempt however the handler ends, so that is what wrappers see."""
    if peek_abort_reason(tick) == "timeout" and not isinstance(error, GeneratorExit):
        raise TimeoutError(_TIMED_OUT) from error


def handlers_own(error: BaseException) -> BaseException | None:
    """`error`, or if it is the timeout that wrappers were shown, what the handler had raised."""
    is_shown = type(error) is TimeoutError and error.args == (_TIMED_OUT,)
    return error.__cause__ if is_shown else error
