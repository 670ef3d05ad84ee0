"""Whether an app is started, and the steps between started and stopped."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from zenzip import _core
from zenzip._declaring import importing
from zenzip._running.nudging import Nudger
from zenzip.errors import NotStartedError, ZenzipError

if TYPE_CHECKING:
    from zenzip._control.context import StoreHandle
    from zenzip._declaring.handlers import Handler
    from zenzip._declaring.registry import Entry, Registry
    from zenzip._running.event_loops import LoopHost
    from zenzip._running.runtime import Runtime
    from zenzip._tick import RunningApp
    from zenzip.options import Duration

_instances: WeakValueDictionary[int, Lifecycle] = WeakValueDictionary()


def lifecycles() -> list[Lifecycle]:
    """One for each app in this process. It is safe while other threads make apps."""
    return [it for reference in _instances.valuerefs() if (it := reference()) is not None]


def _for_engine(
    entries: Iterable[Entry], named: dict[str, Handler]
) -> tuple[Iterator[tuple[_core.Declaration, bool]], dict[str, bool]]:
    """All that the engine needs to know of a handler is whether it is async."""
    declared = ((declaration, handler.is_async) for declaration, handler in entries)
    return declared, {name: handler.is_async for name, handler in named.items()}


class Lifecycle:
    """Owns an app's `Runtime`, of which each start makes a new one.

    It is the `LocalScheduler` of the app's control calls, and the `Publisher` of its registry.
    """

    def __init__(
        self,
        app: RunningApp,
        store: StoreHandle,
        registry: Registry,
        settings: _core.Settings,
        drain: Duration,
    ) -> None:
        self.app = app
        self.store = store
        self.registry = registry
        self.nudger = Nudger(self.start)
        self._settings = settings
        self._drain = _core.seconds("drain", drain)
        self._runtime: Runtime | None = None
        self._is_started_elsewhere = False
        self._started_on_line: int | None = None
        _instances[id(self)] = self

    def start(self, host: LoopHost | None = None) -> None:
        """Async handlers run on `host`, if it is given."""
        self._start(self._settings, host)

    def start_for_one_tick(self) -> None:
        if importing.instead_of_starting is not None:
            importing.instead_of_starting(self, True)
        self._start(self._settings.for_one_beat(), None)

    def _start(self, settings: _core.Settings, host: LoopHost | None) -> None:
        if importing.instead_of_starting is not None:
            return importing.instead_of_starting(self, False)
        from zenzip._running import process
        from zenzip._running.runtime import Runtime

        process.install_hooks(lifecycles)
        line = self._started_on_line = self._started_on_line or importing.line_of_script()
        store, registry = self.store, self.registry
        with registry.lock:
            if (old := self._runtime) and old.drain_ends is None and not old.ended.is_set():
                return
            declared = _for_engine(registry.checked_entries(), registry.named)
            engine = _core.Engine(store.address, settings, store.clock, *declared)
            runtime = Runtime(engine, self.app, store, registry, host, line, self._release)
            self._runtime, self._is_started_elsewhere = runtime, False
            self.nudger.nudge = engine.nudge
            process.runtimes.add(runtime)
            runtime.begin()

    def run_forever(self, on_start: Callable[[Runtime], None] = lambda runtime: None) -> None:
        if importing.instead_of_starting is not None:
            return importing.instead_of_starting(self, True)
        from zenzip._running.signals import InterruptedStart, SignalCatcher

        with self.blocking("run_forever()", "async with app"), SignalCatcher() as catcher:
            try:
                with self.registry.lock:
                    self.start()
                    runtime = self.require_runtime()
            except InterruptedStart:
                return self.stop(None)
            catcher.serve(runtime, self._drain, on_start)
            self.begin_stop(0)()
        if runtime.engine.failure:
            raise ZenzipError(runtime.engine.failure)

    def stop(self, drain: Duration | None) -> None:
        if self.is_inside_handler():
            self.begin_stop(drain)
            return
        with self.blocking("stop()", "await app.astop()"):
            self.begin_stop(drain)()

    def begin_stop(self, drain: Duration | None) -> Callable[[], None]:
        """Returns the function that waits for the stop."""
        seconds = self._drain if drain is None else _core.seconds("drain", drain)
        runtime, self._is_started_elsewhere = self._runtime, False
        self.nudger.disable()
        if runtime is None:
            return lambda: None
        runtime.begin_stop(seconds)

        def wait() -> None:
            runtime.ended.wait(runtime.time_left())
            self._release(runtime)

        return wait

    def _release(self, runtime: Runtime) -> None:
        from zenzip._running import process

        if runtime.ended.is_set():
            process.runtimes.discard(runtime)
        with self.registry.lock:
            # A failed engine is kept until the app is stopped, so that `health()` can report it.
            if self._runtime is runtime and runtime.drain_ends is not None:
                self._runtime = None
                self.store.control.close()

    def mark_started_elsewhere(self) -> None:
        """For a child of the process that started the app: control calls work, but nothing runs."""
        self._is_started_elsewhere = True

    def reset_after_fork(self) -> None:
        if self._runtime is not None and self._runtime.drain_ends is None:
            self.mark_started_elsewhere()
        self._runtime, self.registry.lock = None, threading.RLock()
        if self._is_started_elsewhere:
            self.nudger.start_on_next_nudge()
        else:
            self.nudger.disable()

    @property
    def is_started(self) -> bool:
        return self._runtime is not None

    @property
    def failure(self) -> str | None:
        return runtime.engine.failure if (runtime := self._runtime) else None

    def is_inside_handler(self) -> bool:
        return (runtime := self._runtime) is not None and runtime.is_inside_handler()

    def require_runtime(self) -> Runtime:
        if (runtime := self._runtime) is None:
            where = " in this process" if self._is_started_elsewhere else ""
            raise NotStartedError(
                f"the app is not started{where}; call start() first, or use zenzip.Client to "
                "look at a store without running it"
            )
        return runtime

    def require_started(self) -> None:
        if not self._is_started_elsewhere:
            self.require_runtime()

    def notify_change(self) -> None:
        if runtime := self._runtime:
            runtime.engine.look()

    def check_isolated(self, schedule: str, handler: str) -> None:
        self.registry.check_isolated(schedule, handler)

    def blocking(self, call: str, instead: str) -> AbstractContextManager[None]:
        return runtime.blocking(call, instead) if (runtime := self._runtime) else nullcontext()

    def publish(self, entries: Sequence[Entry], named: dict[str, Handler]) -> None:
        if (runtime := self._runtime) and runtime.drain_ends is None:
            runtime.engine.declare(self.store.control, *_for_engine(entries, named))

    def retract(self, name: str) -> None:
        if runtime := self._runtime:
            runtime.engine.retract(self.store.control, name)
