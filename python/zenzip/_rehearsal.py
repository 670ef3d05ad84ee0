"""`app.testing()`: an app's own declarations, in memory and on a test clock."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from zenzip._bridge import in_thread
from zenzip._clock import Clock, core_clock
from zenzip._declaring.handlers import is_clean_exit
from zenzip._running.event_loops import LoopHost
from zenzip._running.lifecycle import Lifecycle
from zenzip._tick import Tick, peek_abort_reason
from zenzip.errors import Skip


class Rehearsal:
    def __init__(self, lifecycle: Lifecycle, clock: Clock, raise_errors: bool) -> None:
        self._lifecycle, self._clock, self._raises = lifecycle, clock, raise_errors
        self._undo = ExitStack()

    def __enter__(self) -> Clock:
        return self._begin(None)

    def __exit__(self, kind: object, *details: object) -> None:
        self._undo.close()
        self._clock._raise_error(is_wanted=kind is None)

    async def __aenter__(self) -> Clock:
        return await in_thread(self._begin, LoopHost(asyncio.get_running_loop()))

    async def __aexit__(self, *exception: object) -> None:
        await in_thread(self.__exit__, *exception)

    def _begin(self, host: LoopHost | None) -> Clock:
        lifecycle, store, registry = (
            self._lifecycle,
            self._lifecycle.store,
            self._lifecycle.registry,
        )
        with ExitStack() as undo:
            if lifecycle.is_started:
                lifecycle.stop(None)
                undo.callback(lifecycle.start)
            undo.enter_context(store.in_memory(core_clock(self._clock)))
            undo.enter_context(lifecycle.silenced())
            undo.enter_context(registry.restored_afterwards())
            if self._raises:
                # A lambda cannot be imported, so it stays in this process when a run is isolated.
                registry.wrappers = (lambda tick: self._watch(tick), *registry.wrappers)
            lifecycle.start(host)
            undo.callback(lifecycle.stop, 0)
            self._undo = undo.pop_all()
        return self._clock

    @contextmanager
    def _watch(self, tick: Tick) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            is_fault = not (isinstance(error, Skip) or is_clean_exit(error))
            if is_fault and peek_abort_reason(tick) in (None, "timeout"):
                self._clock._errors.append(error)
            raise
