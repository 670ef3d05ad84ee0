"""Starting and stopping an app, and running it without a timer."""

from __future__ import annotations

import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Self, cast
from weakref import WeakSet

from zenzip import _core, _startless
from zenzip._catalog import Catalog
from zenzip._controls import Controls
from zenzip.errors import NotStartedError, ZenzipError

if TYPE_CHECKING:
    from zenzip._app import App
    from zenzip._loops import Host
    from zenzip._runtime import Runtime
    from zenzip.options import Duration
    from zenzip.testing import Clock
    from zenzip.values import Health, Run


apps: WeakSet[Lifecycle] = WeakSet()


def _line_of_script() -> int | None:
    """The line that the top level of the main script has reached."""
    frame, line = sys._current_frames().get(threading.main_thread().ident or 0), None
    while frame is not None:
        if frame.f_globals.get("__name__") == "__main__" and frame.f_code.co_name == "<module>":
            line = frame.f_lineno
        frame = frame.f_back
    return line


def _do_nothing() -> None:
    pass


class Lifecycle(Controls):
    def __init__(
        self,
        store: _core.Store,
        declarer: _core.Declarer,
        settings: _core.Settings,
        drain: Duration,
        clock: Clock | None,
    ) -> None:
        super().__init__(store, declarer, clock, create=True, settings=settings)
        self._catalog = Catalog(declarer)
        self._settings = settings
        self._drain = _core.seconds("drain", drain)
        self._clock = clock
        self._lock = threading.RLock()
        self._runtime: Runtime | None = None
        # In a child of the process that started it, control calls work but nothing runs.
        self._is_started_elsewhere = False
        self._nudge: Callable[[], None] = _do_nothing
        self._started_on_line: int | None = None
        apps.add(self)

    def start(self) -> None:
        """Returns once the schedules are stored and armed. If it is started, it does nothing."""
        self._start(self._settings, None)

    async def astart(self) -> None:
        """Starts without blocking the loop. Async handlers will run on this loop."""
        import asyncio

        from zenzip._bridge import in_thread
        from zenzip._loops import Host

        await in_thread(self._start, self._settings, Host(asyncio.get_running_loop()))

    def _start(self, settings: _core.Settings, host: Host | None) -> None:
        if _startless.instead_of_starting is not None:
            return _startless.instead_of_starting(self, False)
        from zenzip import _process
        from zenzip._runtime import Runtime

        app = cast("App", self)
        _process.drain_at_exit()
        self._started_on_line = self._started_on_line or _line_of_script()
        with self._lock:
            if (old := self._runtime) and old.drain_ends is None and not old.ended.is_set():
                return
            clock = self._clock._core if self._clock else None
            engine = _core.Engine(self._store, settings, clock, *self._catalog.roster())
            self._runtime = runtime = Runtime(app, self._catalog, engine, host)
            self._nudge, self._is_started_elsewhere = engine.nudge, False
            runtime.on_end = self._note_end
            _process.runtimes.add(runtime)
            if self._clock:
                self._clock._apps.add(app)
            runtime.begin()

    def stop(self, drain: Duration | None = None) -> None:
        """Starts nothing new, gives running handlers `drain` to finish, then aborts them.

        Called from a handler, it begins the stop and returns at once.
        """
        if self._runtime and self._runtime.is_inside_handler():
            self._begin_stop(drain)
            return
        with self._blocking("stop()", "await app.astop()"):
            self._begin_stop(drain)()

    async def astop(self, drain: Duration | None = None) -> None:
        """Stops without blocking the loop."""
        from zenzip._bridge import in_thread

        is_inside_handler = self._runtime and self._runtime.is_inside_handler()
        wait = self._begin_stop(drain)
        if not is_inside_handler:
            await in_thread(wait)

    def _begin_stop(self, drain: Duration | None) -> Callable[[], None]:
        """Returns the function that waits for the stop."""
        seconds = self._drain if drain is None else _core.seconds("drain", drain)
        runtime, self._is_started_elsewhere, self._nudge = self._runtime, False, _do_nothing
        if runtime is None:
            return _do_nothing
        runtime.begin_stop(seconds)

        def wait() -> None:
            runtime.ended.wait(runtime.patience())
            self._note_end(runtime)

        return wait

    def _note_end(self, runtime: Runtime) -> None:
        from zenzip import _process

        if runtime.ended.is_set():
            _process.runtimes.discard(runtime)
        with self._lock:
            # An engine that has failed stays, for `health()` to report, until it is stopped.
            if self._runtime is runtime and runtime.drain_ends is not None:
                self._runtime = None
                self._control.close()

    def _note_fork(self) -> None:
        is_running = self._runtime is not None and self._runtime.drain_ends is None
        was_running = is_running or self._is_started_elsewhere
        self._runtime, self._lock = None, threading.RLock()
        self._is_started_elsewhere = was_running
        self._nudge = self._start_for_nudge if was_running else _do_nothing

    def run_forever(self) -> None:
        """Starts, and drains on SIGINT or SIGTERM. A second signal ends the drain.

        If the scheduler itself fails, this raises, so that the process exits with an error.
        """
        self._run_forever(lambda runtime: None)

    def _run_forever(self, on_start: Callable[[Runtime], None]) -> None:
        if _startless.instead_of_starting is not None:
            return _startless.instead_of_starting(self, True)
        from zenzip._signals import Catcher, InterruptedStart

        with self._blocking("run_forever()", "async with app"), Catcher() as catcher:
            try:
                with self._lock:
                    self.start()
                    runtime = self._running()
            except InterruptedStart:
                return self.stop()
            catcher.serve(runtime, self._drain, on_start)
            self._begin_stop(0)()
        if runtime.engine.failure:
            raise ZenzipError(runtime.engine.failure)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.astop()

    @asynccontextmanager
    async def lifespan(self, web_app: object = None) -> AsyncIterator[None]:
        """For `FastAPI(lifespan=app.lifespan)`, Starlette and Litestar."""
        async with self:
            yield

    def run_due(self) -> list[Run]:
        """Runs all that is due, waits for one attempt of each, and returns those runs."""
        engine = self._running().engine
        with self._blocking("run_due()", "await app.arun_due()"):
            return engine.run_due(self)

    async def arun_due(self) -> list[Run]:
        from zenzip._bridge import in_thread

        return await in_thread(self.run_due)

    def tick(self) -> list[Run]:
        """Starts without a timer, runs what is due, and stops: one beat of an outside heartbeat."""
        if _startless.instead_of_starting is not None:
            _startless.instead_of_starting(self, True)
        self._start(self._settings.for_one_beat(), None)
        try:
            return self.run_due()
        finally:
            self.stop()

    def check(self) -> list[_core.Declaration]:
        """Raises for a bad definition as `start()` would, without touching the store.

        Returns the declared schedules, each with its `name`, `description` and `timezone`.
        """
        declared, _ = self._catalog.roster()
        return [declaration for declaration, _ in declared]

    def nudge(self) -> None:
        """Asks for a check of what is due, once a second at most. It never waits or raises."""
        self._nudge()

    def _start_for_nudge(self) -> None:
        def start() -> None:
            from zenzip import _report

            try:
                self.start()
                self.nudge()
            except Exception as error:
                _report.failure("starting in a forked process", error)
                threading.Event().wait(1)
                self._nudge = self._start_for_nudge

        self._nudge = _do_nothing
        try:
            threading.Thread(target=start, name="zenzip-start", daemon=True).start()
        except RuntimeError:
            self._nudge = self._start_for_nudge

    def health(self, overdue: Duration = "1m") -> Health:
        """What is wrong, if anything, including a failure of this app's own scheduler."""
        from zenzip.values import Health, Problem

        if self._runtime and (failure := self._runtime.engine.failure):
            return Health(False, [Problem(failure, "engine")])
        return super().health(overdue)

    def _running(self) -> Runtime:
        if (runtime := self._runtime) is None:
            where = " in this process" if self._is_started_elsewhere else ""
            raise NotStartedError(
                f"the app is not started{where}; call start() first, or use zenzip.Client to "
                "look at a store without running it"
            )
        return runtime

    def _usable(self) -> _core.Control:
        if not self._is_started_elsewhere:
            self._running()
        return self._control

    def _changed(self) -> None:
        if runtime := self._runtime:
            runtime.engine.look()

    def _blocking(self, call: str, twin: str) -> AbstractContextManager[None]:
        return runtime.blocking(call, twin) if (runtime := self._runtime) else nullcontext()
