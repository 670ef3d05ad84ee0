"""The app, and the ways to tell it what to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

from zenzip import _core, _events, _importable
from zenzip._catalog import no_handler
from zenzip._controls import locate
from zenzip._events import Subscription
from zenzip._handlers import Function, Wrapper
from zenzip._lifecycle import Lifecycle
from zenzip.errors import InvalidScheduleError

if TYPE_CHECKING:
    import os
    from datetime import tzinfo
    from types import ModuleType

    from zenzip._catalog import Publish
    from zenzip.options import Duration, Options
    from zenzip.testing import Clock

_F = TypeVar("_F", bound=Function)
_W = TypeVar("_W", bound=Wrapper)
Event = Literal["cron:hour", "cron:day"]

# Not `None`, which is what writing `fn()` for `fn` usually passes.
_LEFT_OUT: Any = ...


class App(Lifecycle):
    """Schedules, and the scheduler that runs them. Making one opens nothing.

    Args:
        store: A path, `":memory:"` or a `postgresql://` URL. By default `$ZENZIP_STORE`, else
            `zenzip.db`.
        timezone: For schedules that name none, and for time events.
        scheduler_tick: How soon another process's write, or a step of the clock, is noticed.
        lease: How long a silent process keeps its runs.
        drain: How long `stop()` lets running handlers finish.
        threads: The most sync handlers at once.
        history: Finished runs kept for each schedule.
        limits: For each group, the most runs at once over all processes.
        timer: If false, only `run_due()`, `nudge()` and `trigger()` start work.
        clock: A `zenzip.testing.Clock`.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        timezone: str | tzinfo = "UTC",
        scheduler_tick: Duration = "250ms",
        lease: Duration = "30s",
        drain: Duration = "20s",
        threads: int = 64,
        history: int = 100,
        limits: Mapping[str, int] | None = None,
        timer: bool = True,
        clock: Clock | None = None,
    ) -> None:
        settings = _core.Settings(scheduler_tick, lease, threads, history, limits or {}, timer)
        super().__init__(locate(store), _core.Declarer(timezone, settings), settings, drain, clock)
        self._subscriptions: dict[str, list[Subscription]] = {}

    @overload
    def schedule(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None = None,
        handler: None = None,
        **options: Unpack[Options],
    ) -> Callable[[_F], _F]: ...

    @overload
    def schedule(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None,
        handler: _F,
        **options: Unpack[Options],
    ) -> _F: ...

    @overload
    def schedule(self, name: str, *, handler: _F, **options: Unpack[Options]) -> _F: ...

    def schedule(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | Function | None = None,
        handler: Function | None = _LEFT_OUT,
        **options: Unpack[Options],
    ) -> Function:
        """Declares a schedule, before or after `start()`. Without `handler` it is a decorator.

        `spec` is a cron expression or a mapping of options. The handler is sync or async, and is
        passed the `Tick` if it has a required positional parameter, or one named `tick`.
        """
        if handler is _LEFT_OUT and callable(spec):
            spec, handler = None, spec
        declaration = self._declarer.declare(name, spec, options, "schedule")
        if handler is not _LEFT_OUT and handler is not None:
            return self._declare(declaration, handler)
        # Before the start, one that is never used as a decorator is caught there.
        if handler is None and self._runtime is not None:
            raise no_handler(name)
        self._catalog.awaiting_handler.add(name)
        return partial(self._declare, declaration)

    def _declare(self, declaration: _core.Declaration, function: Function) -> Function:
        with self._lock:
            self._catalog.awaiting_handler.discard(declaration.name)
            self._catalog.add([self._catalog.entry(declaration, function)], self._publisher())
        return function

    def include(self, module: str | ModuleType, *, name: str | None = None) -> None:
        """Declares the jobs in a module's `cron` dict, all or none, as `<module>:<job>`.

        `name` replaces the module's name in those ids.
        """
        entries = self._catalog.module_entries(module, name)
        with self._lock:
            self._catalog.add(entries, self._publisher())

    @overload
    def handler(self, name: str) -> Callable[[_F], _F]: ...

    @overload
    def handler(self, name: str, fn: _F) -> _F: ...

    def handler(self, name: str, fn: Function = _LEFT_OUT) -> Function:
        """Names a handler for schedules made with `add`. Without `fn` it is a decorator."""
        _core.check_name("handler", name)
        if fn is _LEFT_OUT:
            return partial(self.handler, name)
        with self._lock:
            self._catalog.name_handler(name, fn, self._publisher())
        return fn

    @overload
    def on(self, event: Event) -> Callable[[_F], _F]: ...

    @overload
    def on(self, event: Event, listener: Function) -> Subscription: ...

    def on(self, event: Event, listener: Function = _LEFT_OUT) -> Subscription | Function:
        """Calls `listener` with a `TimeEvent` as each hour or day starts, in one process.

        Without `listener` it is a decorator.
        """
        _events.check_event(event)
        if listener is _LEFT_OUT:
            return partial(self._listen, event)
        subscription = Subscription(event, listener, self._unsubscribe)
        with self._lock:
            subscriptions = self._subscriptions.setdefault(event, [])
            subscriptions.append(subscription)
            if event not in self._catalog.declared:
                declaration = self._declarer.declare(event, _events.CRONS[event], {}, "event")
                handler = _events.broadcaster(subscriptions, self._catalog)
                try:
                    self._catalog.add([(declaration, handler)], self._publisher())
                except BaseException:
                    subscriptions.remove(subscription)
                    raise
        return subscription

    def _listen(self, event: Event, listener: Function) -> Function:
        self.on(event, listener)
        return listener

    def _unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            subscriptions = self._subscriptions[subscription.event]
            if subscription not in subscriptions:
                return
            if len(subscriptions) == 1:
                if self._runtime is not None:
                    self._runtime.engine.retract(self._control, subscription.event)
                self._catalog.forget(subscription.event)
            subscriptions.remove(subscription)

    def wrap(self, factory: _W) -> _W:
        """Enters the context manager `factory(tick)` around each run, where the handler runs.

        The first to be added is the outermost. It also works as a decorator.
        """
        if not callable(factory):
            raise InvalidScheduleError(
                f"wrap takes a function from a tick to a context manager, not {factory!r:.200}"
            )
        with self._lock:
            self._catalog.wrappers += (factory,)
        return factory

    def _publisher(self) -> Publish | None:
        runtime = self._runtime
        if runtime is None or runtime.drain_ends is not None:
            return None
        return partial(runtime.engine.declare, self._control)

    def _check_isolated(self, name: str, handler: str) -> None:
        if known := self._catalog.named.get(handler):
            _importable.require(known.function, name)

    def __repr__(self) -> str:
        return f"App({self.store!r})"
