"""`App`: the public methods, which pass the work on to the parts that it is made of."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from zenzip import _core
from zenzip._alerts.notifier import Notifier
from zenzip._clock import Clock, core_clock
from zenzip._control.calls import Controls
from zenzip._control.context import StoreHandle
from zenzip._declaring.events import Listeners, Subscription, check_event
from zenzip._declaring.handlers import Function
from zenzip._declaring.registry import Registry, no_handler
from zenzip._declaring.wrappers import Wrapper
from zenzip._hosts import green
from zenzip._running.lifecycle import Lifecycle
from zenzip._tick import HandlerT
from zenzip.errors import InvalidScheduleError, UnknownScheduleError

if TYPE_CHECKING:
    import os
    from datetime import tzinfo
    from types import ModuleType

    from zenzip._control.async_calls import AsyncControls
    from zenzip._rehearsal import Rehearsal
    from zenzip._running.runtime import Runtime
    from zenzip.options import Duration, Options
    from zenzip.values import Run, RunEvent, RunEventKind, TimeEvent

_OnTime = TypeVar("_OnTime", bound="Callable[[], object] | Callable[[TimeEvent], object]")
_OnRun = TypeVar("_OnRun", bound="Callable[[], object] | Callable[[RunEvent], object]")
_W = TypeVar("_W", bound=Wrapper)
TimeEventKind = Literal["cron:hour", "cron:day"]

# The default for a handler. It is not `None`, because passing `fn()` by mistake often gives that.
_LEFT_OUT: Any = ...


class App(Controls):
    """Schedules, and the scheduler that runs them. Making one opens nothing.

    Args:
        store: A path, `":memory:"`, or a PostgreSQL URL or `key=value` string. By default
            `$ZENZIP_STORE`, else `zenzip.db`.
        timezone: For schedules that name none, and for time events. By default UTC, but for a
            crontab the machine's zone.
        scheduler_tick: How soon another process's write, or a step of the clock, is noticed.
        lease: How long a silent process keeps its runs.
        drain: How long `stop()` lets running handlers finish.
        threads: The most sync handlers at once.
        tasks: The most async handlers at once.
        history: How many finished runs of each kind a schedule keeps, or for how long. The
            default is 100, or what the schedule has if that is more.
        limits: For each group, the most runs at once over all processes.
        timer: If false, only `run_due()`, `nudge()` and `trigger()` start work.
        notify: Apprise URLs to send messages to. By default `$ZENZIP_NOTIFY`.
        ping: A URL to ping once a minute, while `health()` is ok.
        clock: A `zenzip.testing.Clock`.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        timezone: str | tzinfo | None = None,
        scheduler_tick: Duration = "250ms",
        lease: Duration = "30s",
        drain: Duration = "20s",
        threads: int = 64,
        tasks: int = 1_000,
        history: int | Duration | None = None,
        limits: Mapping[str, int] | None = None,
        timer: bool = True,
        notify: str | Iterable[str] | None = None,
        ping: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        given = {
            "scheduler_tick": scheduler_tick,
            "lease": lease,
            "threads": threads,
            "tasks": tasks,
            "ping": ping,
        }
        settings = _core.Settings({**given, "history": history, "limits": limits or None}, timer)
        self._has_timezone = timezone is not None
        zone = "UTC" if timezone is None else timezone
        handle = StoreHandle(store, zone, core_clock(clock), settings=settings)
        self._registry = Registry()
        self._lifecycle: Lifecycle = Lifecycle(
            self, handle, self._registry, settings, drain, Notifier(notify)
        )
        self._listeners = Listeners(handle.declarer, self._registry, self._lifecycle)
        super().__init__(handle, self._lifecycle)

    @overload
    def schedule(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None = None,
        handler: None = None,
        *,
        replace: bool = False,
        **options: Unpack[Options],
    ) -> Callable[[HandlerT], HandlerT]: ...

    @overload
    def schedule(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None,
        handler: HandlerT,
        *,
        replace: bool = False,
        **options: Unpack[Options],
    ) -> HandlerT: ...

    @overload
    def schedule(
        self, name: str, *, handler: HandlerT, replace: bool = False, **options: Unpack[Options]
    ) -> HandlerT: ...

    def schedule(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | Function | None = None,
        handler: Function | None = _LEFT_OUT,
        *,
        replace: bool = False,
        **options: Unpack[Options],
    ) -> Function:
        """Declares a schedule, before or after `start()`. Without `handler` it is a decorator.

        `spec` is a cron expression or a mapping of options. The handler is sync or async, and is
        passed the `Tick` if it has a required positional parameter, or one named `tick`. With
        `replace`, it takes the place of one with the same name, as a deploy would.
        """
        if handler is _LEFT_OUT and callable(spec):
            spec, handler = None, spec
        declaration = self._store.declarer.declare(name, spec, options, "schedule")
        if handler is not _LEFT_OUT and handler is not None:
            return self._declare(declaration, replace, handler)
        # Before the start, `None` may still mean a decorator. `start()` raises if it was not one.
        if handler is None and self._lifecycle.is_started:
            raise no_handler(name)
        self._registry.awaiting_handler.add(name)
        return partial(self._declare, declaration, replace)

    def _declare(
        self, declaration: _core.Declaration, replace: bool, function: Function
    ) -> Function:
        with self._registry.lock:
            self._registry.awaiting_handler.discard(declaration.name)
            self._registry.add(
                [self._registry.entry(declaration, function)], self._lifecycle, replace=replace
            )
        return function

    def unschedule(self, name: str) -> None:
        """Stops declaring a schedule. Unless another process declares it, it becomes dormant."""
        with self._registry.lock:
            if name not in self._registry.declared:
                raise UnknownScheduleError(
                    f"this app declares no {name!r:.200}; for an added schedule, use remove"
                )
            self._registry.replace([name], [], self._lifecycle)

    def include(
        self, module: str | ModuleType, *, name: str | None = None, replace: bool = False
    ) -> None:
        """Declares the jobs in a module's `cron` dict, all or none, as `<module>:<job>`.

        `name` replaces the module's name in those ids.
        """
        from zenzip._declaring.module_jobs import read_jobs

        registry = self._registry
        entries = [registry.entry(*job) for job in read_jobs(self._store.declarer, module, name)]
        with registry.lock:
            prefix, kept = name or _name_of(module), {it.name for it, _ in entries}
            earlier = (registry.declared.keys() & registry.modules.get(prefix, ())) - kept
            dropped = [it for it in earlier if it.startswith(f"{prefix}:")]
            registry.add(entries, self._lifecycle, replace=replace, dropped=dropped)
            for key in filter(None, {name, _name_of(module)}):
                registry.modules.setdefault(key, []).extend(it.name for it, _ in entries)

    def exclude(self, module: str | ModuleType) -> None:
        """Undoes `include`. It takes the module, its name, or the `name` that it was given."""
        registry = self._registry
        with registry.lock:
            if (key := _name_of(module)) not in registry.modules:
                raise UnknownScheduleError(f"this app has included no module named {key!r:.200}")
            registry.replace(
                list(registry.declared.keys() & registry.modules[key]), [], self._lifecycle
            )
            del registry.modules[key]

    def include_crontab(
        self,
        *paths: str | os.PathLike[str],
        system: bool = False,
        dialect: Literal["cron", "supercronic"] = "cron",
    ) -> None:
        """Declares the lines of crontab files, all or none, and follows changes to the files.

        A path may be a folder, as `/etc/cron.d` is. With `system`, each line names its user.
        """
        from zenzip._declaring.crontab.table import Crontab

        zone = self._store.declarer.timezone if self._has_timezone else "local"
        crontab = Crontab(paths, self._store.declarer, zone, system=system, dialect=dialect)
        with self._registry.lock:
            crontab.declare(self._registry, self._lifecycle)
            self._lifecycle.watch(crontab)

    @overload
    def handler(self, name: str, *, replace: bool = False) -> Callable[[HandlerT], HandlerT]: ...

    @overload
    def handler(self, name: str, fn: HandlerT, *, replace: bool = False) -> HandlerT: ...

    def handler(self, name: str, fn: Function = _LEFT_OUT, *, replace: bool = False) -> Function:
        """Names a handler for schedules made with `add`. Without `fn` it is a decorator."""
        _core.check_name("handler", name)
        if fn is _LEFT_OUT:
            return partial(self.handler, name, replace=replace)
        with self._registry.lock:
            self._registry.name_handler(name, fn, self._lifecycle, replace=replace)
        return fn

    @overload
    def on(self, event: TimeEventKind) -> Callable[[_OnTime], _OnTime]: ...

    @overload
    def on(self, event: RunEventKind) -> Callable[[_OnRun], _OnRun]: ...

    @overload
    def on(
        self, event: TimeEventKind, listener: Callable[[], object] | Callable[[TimeEvent], object]
    ) -> Subscription: ...

    @overload
    def on(
        self, event: RunEventKind, listener: Callable[[], object] | Callable[[RunEvent], object]
    ) -> Subscription: ...

    def on(self, event: str, listener: Function = _LEFT_OUT) -> Subscription | Function:
        """Calls `listener` for each event, in one process, with a `TimeEvent` or a `RunEvent`.

        Without `listener` it is a decorator.
        """
        check_event(event)
        if listener is _LEFT_OUT:
            return partial(self._listen, event)
        return self._listeners.subscribe(event, listener)

    def _listen(self, event: str, listener: Function) -> Function:
        self._listeners.subscribe(event, listener)
        return listener

    def wrap(self, factory: _W) -> _W:
        """Enters the context manager `factory(tick)` around each run, where the handler runs.

        It may be sync or async. The first to be added is the outermost. After a timeout it sees
        `TimeoutError`. This also works as a decorator.
        """
        if not callable(factory):
            raise InvalidScheduleError(
                f"wrap takes a function from a tick to a context manager, not {factory!r:.200}"
            )
        with self._registry.lock:
            self._registry.wrappers += (factory,)
        return factory

    def check(self) -> list[_core.Declaration]:
        """Raises for a bad definition as `start()` would, without touching the store.

        Returns the declared schedules, each with its `name`, `description` and `timezone`.
        """
        self._lifecycle.notifier.check()
        return [declaration for declaration, _ in self._registry.checked_entries()]

    def start(self) -> None:
        """Returns once the schedules are stored and armed. If it is started, it does nothing.

        In the master process of gunicorn or uWSGI, it stores them and each worker runs them.
        """
        self._lifecycle.take_over_in_notebook()
        self._lifecycle.start()

    async def astart(self) -> None:
        """Starts without blocking the loop. Async handlers will run on this loop."""
        import asyncio

        from zenzip._bridge import in_thread
        from zenzip._running.event_loops import LoopHost

        self._lifecycle.take_over_in_notebook()
        await in_thread(self._lifecycle.start, LoopHost(asyncio.get_running_loop()))

    def stop(self, drain: Duration | None = None) -> None:
        """Starts nothing new, gives running handlers `drain` to finish, then aborts them.

        Called from a handler, it begins the stop and returns at once.
        """
        self._lifecycle.stop(drain)

    async def astop(self, drain: Duration | None = None) -> None:
        """Stops without blocking the loop."""
        from zenzip._bridge import in_thread

        is_inside_handler = self._lifecycle.is_inside_handler()
        wait = self._lifecycle.begin_stop(drain)
        if not is_inside_handler:
            await in_thread(wait)

    def run_forever(self) -> None:
        """Starts, and drains on SIGINT, SIGTERM or SIGHUP. A second signal ends the drain.

        If the scheduler itself fails, this raises, so that the process exits with an error.
        """
        self._lifecycle.run_forever()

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
        return self._run_due(self._lifecycle.require_runtime())

    def _run_due(self, runtime: Runtime) -> list[Run]:
        with runtime.blocking("run_due()", "await app.arun_due()"):
            return self._waiter.runs(green.call(runtime.engine.run_due))

    async def arun_due(self) -> list[Run]:
        from zenzip._bridge import in_thread

        return await in_thread(self.run_due)

    def tick(self) -> list[Run]:
        """Runs what is due, for an outside timer, and leaves the app started or not as it was."""
        with self._lifecycle.for_one_tick() as runtime:
            return [] if runtime is None else self._run_due(runtime)

    def nudge(self) -> None:
        """Asks for a check of what is due, once a second at most. It never waits or raises."""
        self._lifecycle.nudger.nudge()

    @property
    def aio(self) -> AsyncControls:
        """The control calls for async code, as in `await app.aio.enqueue(...)`."""
        from zenzip._control.async_calls import AsyncControls

        return AsyncControls(self)

    def testing(self, clock: Clock | None = None, *, raise_errors: bool = True) -> Rehearsal:
        """For `with` or `async with`: runs the same declarations in memory, on a test clock.

        It sends no messages or pings. A handler's error is raised by `clock.advance`, or else at
        the end of the block. The block is given the clock.
        """
        from zenzip._rehearsal import Rehearsal

        return Rehearsal(self._lifecycle, clock or Clock(), raise_errors)

    def __repr__(self) -> str:
        return f"App({self.store!r})"


def _name_of(module: str | ModuleType) -> str:
    return module if isinstance(module, str) else getattr(module, "__name__", "")


def lifecycle_of(app: App) -> Lifecycle:
    """The internal interface of an app, for front ends that need more than its public methods."""
    return app._lifecycle
