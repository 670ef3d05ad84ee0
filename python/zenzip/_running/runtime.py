"""A started app: the engine, and the Python threads that serve it.

Each of these threads sleeps inside the core, without the GIL, until there is something for it.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from zenzip import _capture, _core, _logs
from zenzip._alerts.recipients import Recipients
from zenzip._control.context import StoreHandle
from zenzip._declaring.handlers import Handler, left_to_await
from zenzip._declaring.registry import Registry
from zenzip._declaring.wrappers import enter
from zenzip._hosts import green
from zenzip._running.outcomes import end_with_exception, end_with_result
from zenzip._running.threads import Threads
from zenzip._sleep import wake_sleepers
from zenzip._tick import ClaimId, RunningApp, Tick
from zenzip.errors import BlockingCallError, ZenzipError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from zenzip._declaring.command import Command
    from zenzip._running.alerting import Alerting
    from zenzip._running.event_loops import EventLoops, LoopHost

# How long aborted handlers get after the drain.
AFTER_ABORT = 2.0

# Set wherever a handler runs.
_serving: ContextVar[Runtime] = ContextVar("zenzip")


class _AttemptLoops:
    """The `LoopAccess` of one attempt."""

    __slots__ = ("_attempt", "_runtime")

    def __init__(self, runtime: Runtime, attempt: _core.Attempt) -> None:
        self._runtime = runtime
        self._attempt = attempt

    def finish(self, awaitable: Awaitable[Any]) -> object:
        runtime = self._runtime
        return runtime._get_loops().block_on(self._attempt, awaitable, runtime.on_abort)

    def borrow(self) -> AbstractContextManager[AbstractEventLoop]:
        return self._runtime._get_loops().borrow()


class Runtime:
    # It is set by `prepare`.
    engine: _core.Engine

    def __init__(
        self,
        app: RunningApp,
        store: StoreHandle,
        registry: Registry,
        recipients: Recipients,
        host: LoopHost | None,
        on_end: Callable[[Runtime], None],
    ) -> None:
        self.ended = threading.Event()
        self.stopping = threading.Event()
        self.drain_ends: float | None = None
        # Each is called once: when a stop begins, or else when the engine ends.
        self.on_stop: list[Callable[[], object]] = []
        # Each is called whenever `drain_ends` or `ended` changes.
        self.wakers: list[Callable[[], object]] = []
        # For the attempts that must be told of their abort, and of the start of a drain.
        self.on_abort: dict[ClaimId, Callable[[], object]] = {}
        self.on_drain: dict[ClaimId, Callable[[], object]] = {}
        # Each asks for a crontab to be read again.
        self.reloads: list[Callable[[], object]] = []
        self._on_end = on_end
        self._app = app
        self._store = store
        self._registry = registry
        self._recipients = recipients
        self._host = host
        self._alerting: Alerting | None = None
        self._has_served = threading.Event()
        self._loops: EventLoops | None = None
        self._threads = Threads()
        self._threads_started = 0
        self._lacks_threads = False
        self._log_lock = threading.RLock()
        self._loops_lock = threading.Lock()

    def prepare(self, start_engine: Callable[[], _core.Engine]) -> None:
        """All or nothing: the engine starts last, once the threads that it needs are in hand."""
        _capture.install()
        try:
            self._prepare_threads()
            self.engine = start_engine()
        except BaseException:
            self._threads.release()
            if self._alerting is not None:
                self._alerting.close()
            if self._loops is not None:
                self._loops.close()
            raise

    def begin(self) -> None:
        """Handlers may be called from now on. It uses the reserved threads, and so cannot fail."""
        self._threads.start("zenzip-log", self._forward_logs)
        self._threads.start("zenzip-requests", self._serve_requests)
        self.flush_logs()

    def start_thread(self, name: str, target: Callable[[], object]) -> None:
        self._threads.start(name, target)

    def _prepare_threads(self) -> None:
        try:
            if self._host is not None or self._registry.has_async:
                self._get_loops().prepare()
            if self._registry.has_commands:
                # Importing it would otherwise delay the first run.
                import zenzip._children.commands  # noqa: F401
            recipients = self._recipients
            if self._registry.listeners or recipients.notifier or recipients.ping_url:
                self._get_alerting()
            # For logs, requests and the first handler. A fourth is freed for the engine's thread.
            self._threads.reserve(4 + len(self._registry.crontabs))
            self._threads.release(1)
        except (OSError, RuntimeError) as error:
            raise ZenzipError(
                f"the app has not started: {error}; raise this process's limit on threads, "
                "memory or open files"
            ) from error

    def _get_loops(self) -> EventLoops:
        # Importing asyncio is slow, and many apps never need it.
        from zenzip._running.event_loops import EventLoops

        with self._loops_lock:
            if self._loops is None:
                self._loops = EventLoops(
                    self._threads,
                    self._take_for_loop,
                    self._call_async,
                    partial(_serving.set, self),
                    self._host,
                )
            return self._loops

    def _get_alerting(self) -> Alerting:
        from zenzip._running.alerting import Alerting

        if self._alerting is None:
            context = Context()
            context.run(_serving.set, self)
            alerting = Alerting(self._app, self._registry, self._recipients, self._await, context)
            self._threads.start("zenzip-alerts", alerting.serve_backlog)
            self._alerting = alerting
        return self._alerting

    def _await(self, awaitable: Awaitable[Any]) -> object:
        from zenzip._bridge import block_on

        with self._get_loops().borrow() as loop:
            return block_on(loop, awaitable)

    def _take_for_loop(self) -> list[_core.Attempt]:
        return self.engine.take_for_loop() if hasattr(self, "engine") else []

    def _serve_requests(self) -> None:
        while (requests := green.call(self.engine.next_requests)) is not None:
            for request, claim in requests:
                try:
                    self._serve_request(request, claim)
                except Exception as error:
                    _logs.failure(f"the scheduler's request {request!r}", error)
        if self._alerting is not None:
            self._alerting.close()
        self._has_served.set()
        self._threads.release()
        if self._loops is not None:
            self._loops.close()

    def _serve_request(self, request: str, claim: ClaimId) -> None:
        match request:
            case "start_thread":
                self._start_handler_thread()
            case "wake_loop":
                self._get_loops().wake()
            case "abort":
                self.on_abort.get(claim, lambda: None)()
                if self._loops is not None:
                    self._loops.abort(claim)
            case "wake_sleeper":
                wake_sleepers()
            case "deliver":
                self._get_alerting().deliver(self.engine.take_deliveries())
            case "ping":
                self._get_alerting().ping(self.engine.take_pings())
            case "heartbeat":
                self._get_alerting().heartbeat(self.engine.end_heartbeat)

    def _start_handler_thread(self) -> None:
        name = f"zenzip-handler-{self._threads_started + 1}"
        try:
            self._threads.start(name, self._call_handlers)
        except RuntimeError as error:
            self.engine.forget_thread()
            if not self._lacks_threads:
                _logs.lacks_threads(error)
            self._lacks_threads = True
        else:
            self._threads_started += 1
            self._lacks_threads = False

    def _forward_logs(self) -> None:
        while green.call(self.engine.wait_for_logs):
            self.flush_logs()
        # The last pings go out before the process is allowed to exit.
        self._has_served.wait()
        _logs.flush()
        self.ended.set()
        self._announce_stop()
        self._on_end(self)

    def flush_logs(self) -> None:
        """Returns once every record that the core has queued has been logged."""
        with self._log_lock:
            _logs.forward(self.engine)

    def _handler_of(self, attempt: _core.Attempt) -> Handler:
        registry, name = self._registry, attempt.handler
        if name is not None:
            return registry.named[name]
        return registry.declared.get(attempt.schedule) or registry.retired[attempt.schedule]

    def _call_handlers(self) -> None:
        _serving.set(self)
        attempts: Iterator[_core.Attempt] = self.engine.attempts()
        if green.library():
            attempts = iter(partial(green.call, next, attempts, None), None)
        for attempt in attempts:
            try:
                # Threads are reused, so each run gets its own copy of the context variables.
                copy_context().run(self._call, attempt)
            except BaseException as error:
                end_with_exception(attempt, error)

    def _call(self, attempt: _core.Attempt) -> None:
        _capture.current_attempt.set(attempt)
        handler, wrappers = self._handler_of(attempt), self._registry.wrappers
        if handler.command is not None:
            result = self._run_command(handler.command, attempt)
        elif attempt.isolated and self._registry.isolates:
            from zenzip._children.isolation import run_isolated

            result = run_isolated(
                attempt,
                handler,
                wrappers,
                app=self._app,
                store=self._store,
                loops=_AttemptLoops(self, attempt),
                parent=self,
            )
        elif wrappers:
            tick = Tick(attempt, self._app)
            result = handler.call_wrapped(tick, tick, wrappers, _AttemptLoops(self, attempt))
        else:
            wants_tick = handler.wants_argument
            result = handler.call(Tick(attempt, self._app)) if wants_tick else handler.function()
            if result is not None and (awaitable := left_to_await(result)) is not None:
                attempt.leave_thread()
                return self._get_loops().adopt(attempt, awaitable)
        end_with_result(attempt, result)

    def _run_command(self, command: Command, attempt: _core.Attempt) -> object:
        from zenzip._children.commands import run_command

        with ExitStack() as stack:
            tick, loops = Tick(attempt, self._app), _AttemptLoops(self, attempt)
            enter(stack, self._registry.wrappers, tick, loops)
            run_command(command, attempt, self)
        return None

    def _call_async(self, attempt: _core.Attempt) -> Awaitable[Any]:
        handler, wrappers = self._handler_of(attempt), self._registry.wrappers
        awaitable: Awaitable[Any]
        if wrappers and not handler.wraps_itself:
            tick = Tick(attempt, self._app)
            awaitable = handler.acall_wrapped(tick, tick, wrappers)
        elif handler.wants_argument:
            awaitable = handler.call(Tick(attempt, self._app))
        else:
            awaitable = handler.function()
        return awaitable

    def is_inside_handler(self) -> bool:
        return _serving.get(None) is self

    @contextmanager
    def blocking(self, call: str, instead: str) -> Iterator[None]:
        """Goes around a call that waits for handlers."""
        try:
            if self._loops is None:
                yield
                return
            with self._loops.blocking(self._registry.has_async) as would_deadlock:
                if would_deadlock:
                    raise BlockingCallError(
                        f"{call} would block the event loop that async handlers run on; "
                        f"use `{instead}` instead"
                    )
                yield
        finally:
            self.flush_logs()

    def begin_stop(self, drain: float) -> None:
        """A later call can only shorten the drain."""
        self.drain_ends = min(time.monotonic() + drain, self.drain_ends or float("inf"))
        self.engine.stop(drain)
        self._announce_stop()

    def _announce_stop(self) -> None:
        self.stopping.set()
        for wake in [*self.wakers, *self.on_drain.copy().values()]:
            wake()
        # Two threads can get here at once, and `pop` gives each callback to only one of them.
        with suppress(IndexError):
            while True:
                self.on_stop.pop(0)()

    def time_left(self) -> float | None:
        """How much longer to wait for the engine to end, or `None` if it is not stopping."""
        if self.drain_ends is None:
            return None
        return max(self.drain_ends + AFTER_ABORT - time.monotonic(), 0)
