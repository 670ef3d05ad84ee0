"""Checks a handler's signature, and calls it inside the app's wrappers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from types import AsyncGeneratorType, FunctionType, GeneratorType, MethodType
from typing import Any, TypeAlias

from zenzip._declaring.command import Command
from zenzip._declaring.wrappers import LoopAccess, Wrapper, aenter, enter
from zenzip._tick import Tick
from zenzip.errors import InvalidScheduleError

Function: TypeAlias = Callable[..., Any]
# Whether it takes the argument, the keyword to pass that by, and whether it is async.
_Shape: TypeAlias = tuple[bool, str | None, bool]

# `inspect` is slow, and thousands of schedules often share a few functions.
_shapes: dict[Hashable, _Shape] = {}


class ReportedError(Exception):
    """Fails an attempt with this text as its whole error. It has been logged already."""


class Handler:
    """A callable that has been checked. `owner` names it in errors."""

    __slots__ = ("command", "function", "is_async", "keyword", "wants_argument", "wraps_itself")

    def __init__(self, function: Function, owner: str, parameter: str = "tick") -> None:
        key = _shape_key(function)
        self.command = function if isinstance(function, Command) else None
        if self.command and parameter != "tick":
            raise InvalidScheduleError(f"{owner}: a listener is a function, not a Command")
        shape = (False, None, False) if self.command else _shapes.get((key, parameter))
        if shape is None:
            shape = _inspect(function, owner, parameter)
            if key is not None and len(_shapes) < 10_000:
                _shapes[key, parameter] = shape
        self.function = function
        self.wants_argument, self.keyword, self.is_async = shape
        self.wraps_itself = False

    def call(self, argument: object) -> Any:
        if not self.wants_argument:
            return self.function()
        if self.keyword is None:
            return self.function(argument)
        return self.function(**{self.keyword: argument})

    def call_wrapped(
        self, argument: object, tick: Tick, wrappers: Sequence[Wrapper], loops: LoopAccess
    ) -> object:
        """Calls it on this thread, and waits for an awaitable if it returns one."""
        with ExitStack() as stack:
            enter(stack, wrappers, tick, loops)
            result = self.call(argument)
            awaitable = left_to_await(result)
            return result if awaitable is None else loops.finish(awaitable)
        return None  # A wrapper has suppressed an exception.

    async def acall_wrapped(
        self, argument: object, tick: Tick, wrappers: Sequence[Wrapper]
    ) -> object:
        async with AsyncExitStack() as stack:
            await aenter(stack, wrappers, tick)
            return await self.call(argument)
        return None


def is_clean_exit(error: BaseException) -> bool:
    """Whether it is a `sys.exit` that would give a program the status 0."""
    return isinstance(error, SystemExit) and error.code in (None, 0)


def left_to_await(result: object) -> Awaitable[Any] | None:
    """A sync handler's result if it must be awaited, as with `lambda: fetch()`, else `None`."""
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise TypeError("the handler returned a generator, whose body has not run")
    if not isinstance(result, Awaitable):
        return None
    from zenzip.values import Run

    # `lambda: app.trigger(...)` starts a run; it does not mean to wait for it.
    return None if isinstance(result, Run) else result


def _shape_key(function: object) -> Hashable:
    """Equal for callables that surely have the same signature, or `None` if that is unknown."""
    if type(function) is FunctionType and not function.__dict__:
        return function.__code__, len(function.__defaults__ or ()), *(function.__kwdefaults__ or ())
    if type(function) is MethodType:
        inner = _shape_key(function.__func__)
        return inner and (inner, "method")
    if type(function) is partial and not function.__dict__:
        inner = _shape_key(function.func)
        return inner and (inner, len(function.args), *function.keywords)
    return None


def _inspect(function: Function, owner: str, parameter: str) -> _Shape:
    import inspect

    def refuse(cause: str) -> InvalidScheduleError:
        return InvalidScheduleError(f"{owner}: the handler {function!r:.200} {cause}")

    if not callable(function):
        raise refuse("is not callable; pass the function itself, without calling it")
    inner = function.func if isinstance(function, partial) else function
    bodies = (function, type(inner).__call__)
    if any(inspect.isgeneratorfunction(it) or inspect.isasyncgenfunction(it) for it in bodies):
        raise refuse("is a generator function, so a call would not run it; remove the yield")
    is_async = any(map(inspect.iscoroutinefunction, bodies))

    try:
        # A decorator's own parameters count, unless it only passes on whatever it is given.
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        if any(it.kind == it.VAR_POSITIONAL for it in parameters):
            parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        if hasattr(function, "__wrapped__"):
            return (*_inspect(function.__wrapped__, owner, parameter)[:2], is_async)
        return False, None, is_async
    named = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    required = [it for it in named if it.default is it.empty]
    receiver = next((it for it in required if it.kind != it.KEYWORD_ONLY), None)
    receiver = receiver or next((it for it in named if it.name == parameter), None)
    if unfilled := [it.name for it in required if it is not receiver]:
        raise refuse(
            f"cannot be called, as it also requires {', '.join(unfilled)}; it may take only the "
            f"{parameter}, so bind the rest with functools.partial or pass them in args"
        )
    if receiver is None:
        return False, None, is_async
    by_position = receiver is named[0] and receiver.kind != receiver.KEYWORD_ONLY
    return True, None if by_position else receiver.name, is_async
