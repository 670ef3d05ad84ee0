"""Whether an app is started, and the steps between started and stopped."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from zenzip import _core
from zenzip._hosts import green
from zenzip._running.nudging import Nudger
from zenzip.errors import (
    BlockingCallError,
    InvalidScheduleError,
    NotStartedError,
    StoreError,
    ZenzipError,
)

if TYPE_CHECKING:
    from zenzip._alerts.notifier import Notifier
    from zenzip._control.context import StoreHandle
    from zenzip._declaring.handlers import Handler
    from zenzip._declaring.registry import Entry, Registry, Source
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


def _only_supervises() -> bool:
    from zenzip._running import process

    return process.only_supervises()


def _install_hooks() -> None:
    from zenzip._running import process

    process.install_hooks(lifecycles)


def _require_threads() -> None:
    from zenzip._hosts import uwsgi

    uwsgi.require_threads()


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
        notifier: Notifier,
    ) -> None:
        self.app = app
        self.notifier = notifier
        self.store = store
        self.registry = registry
        self.nudger = Nudger(self._start_inherited)
        self._settings = settings
        self._drain = _core.seconds("drain", drain)
        self._runtime: Runtime | None = None
        self._is_started_elsewhere = False
        self.is_silent = False
        # The variables of the notebook in which it was started, if one of them held it.
        self._notebook: dict[str, object] | None = None
        # Whether a server's master has declarations that it has not stored.
        self._has_unstored = False
        # The runtimes that `tick()` has started, and how many calls are using each.
        self._ticking: Counter[Runtime] = Counter()
        _instances[id(self)] = self

    def start(self, host: LoopHost | None = None) -> None:
        """Async handlers run on `host`, if it is given."""
        from zenzip._declaring import importing, script

        if importing.holds_back(self, is_last_call=False):
            return
        script.note_start()
        if _only_supervises():
            self._start_in_master()
        else:
            self._start_here(host)

    def take_over_in_notebook(self) -> None:
        """Stops the apps whose variable a cell has given to a new one, since nobody else can."""
        from zenzip._hosts import notebooks

        if (namespace := notebooks.cell_namespace()) is None:
            return
        neighbours = [it for it in lifecycles() if id(it._notebook) == id(namespace)]
        for other in neighbours:
            if not notebooks.names(namespace, other.app):
                other._notebook = None
                other.begin_stop(None)
        self._notebook = namespace if notebooks.names(namespace, self.app) else None

    @contextmanager
    def silenced(self) -> Iterator[None]:
        """A start inside it sends no messages or pings."""
        was_silent, self.is_silent = self.is_silent, True
        try:
            yield
        finally:
            self.is_silent = was_silent

    def _start_here(self, host: LoopHost | None = None) -> Runtime:
        _require_threads()
        with self.registry.lock:
            if (runtime := self._running()) is None or runtime in self._ticking:
                runtime = self._launch(self._settings, host)
                self._is_started_elsewhere = False
                self.nudger.nudge = runtime.engine.nudge
                for crontab in self.registry.crontabs:
                    self.watch(crontab)
            return runtime

    def _running(self) -> Runtime | None:
        runtime = self._runtime
        is_running = runtime and runtime.drain_ends is None and not runtime.ended.is_set()
        return runtime if is_running else None

    def _launch(self, settings: _core.Settings, host: LoopHost | None) -> Runtime:
        from zenzip._alerts.recipients import Recipients
        from zenzip._running import process
        from zenzip._running.runtime import Runtime

        _install_hooks()
        recipients = Recipients(self.notifier, settings.ping)
        if self.is_silent:
            recipients = Recipients(type(self.notifier)([]), None, pings=False)
        runtime = Runtime(self.app, self.store, self.registry, recipients, host, self._release)
        channels = [*self.registry.listeners, *["notify"] * bool(recipients.notifier)]
        runtime.prepare(partial(self._start_engine, settings, channels))
        self._runtime = runtime
        process.runtimes.add(runtime)
        runtime.begin()
        for code in runtime.engine.holiday_codes:
            self._update_holidays(code)
        return runtime

    def _update_holidays(self, code: str) -> None:
        """A process that lacks the `holidays` package uses the dates that the store has."""
        from zenzip import _logs
        from zenzip._calendar import holidays_of

        try:
            with suppress(InvalidScheduleError):
                self.store.control.update_holidays(holidays_of(code))
        except StoreError as error:
            _logs.log.warning("the holidays of %r were not brought up to date: %s", code, error)

    def _start_engine(self, settings: _core.Settings, channels: list[str]) -> _core.Engine:
        if not self.is_silent:
            self.notifier.check()
        declared = _for_engine(self.registry.checked_entries(), self.registry.named)
        return _core.Engine(self.store.address, settings, self.store.clock, *declared, channels)

    def _start_in_master(self) -> None:
        _require_threads()
        _install_hooks()
        if not self._is_started_elsewhere:
            self._store_declarations()
            self.mark_started_elsewhere()

    def _store_declarations(self) -> None:
        """Runs nothing. A bad store then stops the server, and control calls find the schedules."""
        from zenzip import _logs

        with self.registry.lock:
            engine = self._start_engine(self._settings.on_request_only(), [])
            engine.stop(0)
            while engine.wait_for_logs():
                _logs.forward(engine)
            self._has_unstored = False

    def leave_to_workers(self) -> Callable[[], None]:
        """Stops here, but stays started for child processes. Returns the function that waits."""
        if self._running() is None:
            return lambda: None
        wait = self.begin_stop(None)
        self.mark_started_elsewhere()
        return wait

    def start_in_worker(self) -> None:
        from zenzip import _logs

        if self._is_started_elsewhere:
            if self.app.store == ":memory:":
                _logs.log.warning(
                    "each worker has a ':memory:' store of its own, and so runs every tick; "
                    "to run each tick once, use a file or PostgreSQL"
                )
            # The worker may have patched threads since the lock was made.
            self.registry.lock = threading.RLock()
            self.nudger.start_now()

    def _start_inherited(self) -> None:
        with self.registry.lock:
            if self._is_started_elsewhere:
                self._start_here()

    @contextmanager
    def for_one_tick(self) -> Iterator[Runtime | None]:
        """Lends the running runtime, or starts one without a timer for as long as it is needed."""
        from zenzip._declaring import importing

        if importing.holds_back(self, is_last_call=True):
            yield None
            return
        with self.registry.lock:
            running = self._running()
            runtime = running or self._launch(self._settings.on_request_only(), None)
            if is_temporary := running is None or runtime in self._ticking:
                self._ticking[runtime] += 1
        try:
            yield runtime
        finally:
            if is_temporary:
                self._end_tick(runtime)

    def _end_tick(self, runtime: Runtime) -> None:
        with self.registry.lock:
            self._ticking -= Counter([runtime])
            if runtime in self._ticking:
                return
            runtime.begin_stop(self._drain)
        self._wait_for(runtime)

    def run_forever(self, on_start: Callable[[Runtime], None] = lambda runtime: None) -> None:
        from zenzip._declaring import importing, script

        if importing.holds_back(self, is_last_call=True):
            return
        # On another thread it is a `start()`, since the program goes on.
        if not green.is_main_thread():
            script.note_start()
            if _only_supervises():
                return self._start_in_master()
        from zenzip._running.signals import InterruptedStart, SignalCatcher

        with self._blocking_here("run_forever()", "async with app"), SignalCatcher() as catcher:
            try:
                runtime = self._start_here()
            except InterruptedStart:
                return self.stop(None)
            catcher.serve(runtime, self._drain, on_start)
            # A server's master may have handed the app to its workers, which must still start it.
            runtime.begin_stop(0)
            self._wait_for(runtime)
        if runtime.engine.failure:
            raise ZenzipError(runtime.engine.failure)

    def stop(self, drain: Duration | None) -> None:
        if self.is_inside_handler():
            self.begin_stop(drain)
            return
        with self._blocking_here("stop()", "await app.astop()"):
            self.begin_stop(drain)()

    def begin_stop(self, drain: Duration | None) -> Callable[[], None]:
        """Returns the function that waits for the stop."""
        seconds = self._drain if drain is None else _core.seconds("drain", drain)
        runtime, self._is_started_elsewhere = self._runtime, False
        self.nudger.disable()
        if runtime is None:
            return lambda: None
        runtime.begin_stop(seconds)
        return partial(self._wait_for, runtime)

    def _wait_for(self, runtime: Runtime) -> None:
        runtime.ended.wait(runtime.time_left())
        self._release(runtime)

    def _release(self, runtime: Runtime) -> None:
        from zenzip._running import process

        if runtime.ended.is_set():
            process.runtimes.discard(runtime)
        with self.registry.lock:
            # A failed engine is kept until the app is stopped, so that `health()` can report it.
            if self._runtime is runtime and runtime.drain_ends is not None:
                self._runtime = None
                self.store.control.close()

    def mark_started_elsewhere(self, *, starts_on_nudge: bool = False) -> None:
        """Another process runs the app: control calls work here, but nothing runs."""
        self._is_started_elsewhere = True
        if starts_on_nudge:
            _install_hooks()
            self.nudger.start_on_next_nudge()

    def reset_after_fork(self) -> None:
        is_started = self._runtime is not None and self._runtime.drain_ends is None
        self._runtime, self.registry.lock = None, threading.RLock()
        self.nudger.disable()
        if is_started or self._is_started_elsewhere:
            self.mark_started_elsewhere(starts_on_nudge=True)

    @property
    def is_started(self) -> bool:
        return self._runtime is not None

    @property
    def is_scheduling(self) -> bool:
        return (runtime := self._runtime) is not None and runtime.engine.is_scheduling

    @property
    def failure(self) -> str | None:
        return runtime.engine.failure if (runtime := self._runtime) else None

    def is_inside_handler(self) -> bool:
        return (runtime := self._runtime) is not None and runtime.is_inside_handler()

    def require_runtime(self) -> Runtime:
        if (runtime := self._runtime) is None:
            self._refuse_in_master("run_due()")
            where = " in this process" if self._is_started_elsewhere else ""
            raise NotStartedError(
                f"the app is not started{where}; call start() first, or use zenzip.Client to "
                "look at a store without running it"
            )
        return runtime

    def require_started(self) -> None:
        if not self._is_started_elsewhere:
            # The store may be gone, and a call would then write to a new one that nothing runs.
            if failure := self.require_runtime().engine.failure:
                raise StoreError(failure)
        elif self._has_unstored and _only_supervises():
            self._store_declarations()

    def notify_change(self) -> None:
        if runtime := self._runtime:
            runtime.engine.look()

    @property
    def has_timer(self) -> bool:
        return self._settings.has_timer

    def check_isolated(self, schedule: str, handler: str) -> None:
        self.registry.check_isolated(schedule, handler)

    def _refuse_in_master(self, call: str) -> None:
        if self._is_started_elsewhere and self._runtime is None and _only_supervises():
            raise BlockingCallError(
                f"{call} would keep the server from starting the workers that run handlers; "
                "do not wait for runs while the server loads the program"
            )

    def blocking(self, call: str, instead: str) -> AbstractContextManager[None]:
        self._refuse_in_master(call)
        return self._blocking_here(call, instead)

    def _blocking_here(self, call: str, instead: str) -> AbstractContextManager[None]:
        return runtime.blocking(call, instead) if (runtime := self._runtime) else nullcontext()

    def publish(self, entries: Sequence[Entry], named: dict[str, Handler]) -> None:
        if (runtime := self._runtime) and runtime.drain_ends is None:
            runtime.engine.declare(self.store.control, *_for_engine(entries, named), [])
        else:
            self._has_unstored = True

    def replace(self, dropped: Sequence[str], entries: Sequence[Entry]) -> None:
        if (runtime := self._runtime) and runtime.drain_ends is None:
            runtime.engine.replace(self.store.control, dropped, _for_engine(entries, {})[0])
        else:
            self._has_unstored = True

    def watch(self, crontab: Source) -> None:
        """Reloads it whenever it changes, for as long as the app is started."""
        if runtime := self._running():
            from zenzip._running.reloading import Reloader

            Reloader(crontab, self.registry, self, runtime, self.store, self.notifier).start()

    def reload(self) -> None:
        """Asks for every crontab to be read again. A signal handler may call it."""
        for announce in runtime.reloads if (runtime := self._runtime) else ():
            announce()

    def listen(self, kind: str, is_listening: bool) -> None:
        if (runtime := self._runtime) and runtime.drain_ends is None:
            if is_listening:
                runtime.engine.declare(self.store.control, [], {}, [kind])
            else:
                runtime.engine.stop_listening(self.store.control, kind)
