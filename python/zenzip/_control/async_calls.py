"""The control calls for async code. Each is the plain call, made on a thread."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar, overload

from zenzip._control import transactions
from zenzip._control.calls import Controls
from zenzip._control.drivers import unwrap
from zenzip.errors import StoreError

if TYPE_CHECKING:
    from zenzip.values import Status

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Kind: TypeAlias = Literal["read", "write"]


@cache
def _threads(kind: _Kind) -> ThreadPoolExecutor:
    """Writes that wait for a lock can take neither the readers' threads nor all the connections."""
    return ThreadPoolExecutor(6, thread_name_prefix=f"zenzip-{kind}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)


def _awaited(
    kind: _Kind, call: Callable[Concatenate[Controls, _P], _T]
) -> Callable[Concatenate[AsyncControls, _P], Coroutine[Any, Any, _T]]:
    @wraps(call)
    async def method(self: AsyncControls, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        if (connection := kwargs.get("connection")) is not None:
            kwargs["connection"] = connection = unwrap(connection)
        return await self._call(kind, partial(call, self._sync, *args, **kwargs), connection)

    return method


class AsyncControls:
    """Every call of `Client`, awaited. A call whose task is cancelled may still take effect."""

    def __init__(self, calls: Controls) -> None:
        self._sync = calls

    async def _call(self, kind: _Kind, call: Callable[[], _T], connection: object = None) -> _T:
        if type(connection).__module__.startswith("django."):
            raise StoreError("Django has transactions only in sync code; make the call there")
        # What is for an async connection comes back here, since only its own task may use that.
        context, scripts = copy_context(), list[transactions.Script]()
        context.run(transactions.left_to_caller.set, scripts)
        loop = asyncio.get_running_loop()
        result = await loop.run_in_executor(_threads(kind), context.run, call)
        for script in scripts:
            await transactions.play(script, connection)
        return result

    @property
    def store(self) -> str:
        return self._sync.store

    @overload
    async def status(self, name: str) -> Status: ...

    @overload
    async def status(
        self,
        *,
        prefix: str | None = None,
        limit: int | None = None,
        after: str | None = None,
        search: str | None = None,
        troubled: bool = False,
        added: bool | None = None,
    ) -> list[Status]: ...

    async def status(self, *args: Any, **kwargs: Any) -> Status | list[Status]:
        """One schedule, or a list by name."""
        return await self._call("read", partial(self._sync.status, *args, **kwargs))

    history = _awaited("read", Controls.history)
    run = _awaited("read", Controls.run)
    upcoming = _awaited("read", Controls.upcoming)
    attempts = _awaited("read", Controls.attempts)
    output = _awaited("read", Controls.output)
    health = _awaited("read", Controls.health)
    processes = _awaited("read", Controls.processes)
    summary = _awaited("read", Controls.summary)
    backup = _awaited("read", Controls.backup)

    trigger = _awaited("write", Controls.trigger)
    rerun = _awaited("write", Controls.rerun)
    enqueue = _awaited("write", Controls.enqueue)
    enqueue_many = _awaited("write", Controls.enqueue_many)
    pause = _awaited("write", Controls.pause)
    resume = _awaited("write", Controls.resume)
    pause_all = _awaited("write", Controls.pause_all)
    resume_all = _awaited("write", Controls.resume_all)
    cancel = _awaited("write", Controls.cancel)
    add = _awaited("write", Controls.add)
    add_many = _awaited("write", Controls.add_many)
    update = _awaited("write", Controls.update)
    remove = _awaited("write", Controls.remove)
    backfill = _awaited("write", Controls.backfill)
    prune = _awaited("write", Controls.prune)
