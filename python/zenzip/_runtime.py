"""A started app: the engine, and the Python threads that serve it.

Each of these threads sleeps inside the core, without the GIL, until there is something for it.
"""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from zenzip import _core, _report
from zenzip._handlers import Handler, left_to_await
from zenzip._tick import Tick
from zenzip.errors import BlockingCallError

if TYPE_CHECKING:
    from zenzip._app import App
    from zenzip._catalog import Catalog
    from zenzip._loops import Host, Key, Loops

# How long aborted handlers get after the drain.
AFTER_ABORT = 2.0

# Set wherever a handler runs.
_serving: ContextVar[Runtime] = ContextVar("zenzip")


class Runtime:
    def __init__(self, app: App, catalog: Catalog, engine: _core.Engine, host: Host | None) -> None:
        self.engine = engine
        self.ended = threading.Event()
        self.drain_ends: float | None = None
        # Called when a stop begins, and again when the engine has ended.
        self.on_stop: list[Callable[[], object]] = []
        self.on_end: Callable[[Runtime], None] = lambda runtime: None
        self._app = app
        self._catalog = catalog
        self._host = host
        self._loops: Loops | None = None
        self._on_abort: dict[Key, Callable[[], object]] = {}
        self._threads_started = 0
        self._lacks_threads = False
        self._log_lock = threading.RLock()
        self._loops_lock = threading.Lock()

    def begin(self) -> None:
        if self._host is not None or self._catalog.has_async:
            self._get_loops()
        self.flush_logs()
        threading.Thread(target=self._run_errands, name="zenzip-errands", daemon=True).start()
        threading.Thread(target=self._pass_on_logs, name="zenzip-log", daemon=True).start()

    def _get_loops(self) -> Loops:
        # Importing asyncio is slow, and many apps never need it.
        from zenzip._loops import Loops

        with self._loops_lock:
            if self._loops is None:
                self._loops = Loops(
                    self.engine, self._call_async, partial(_serving.set, self), self._host
                )
            return self._loops

    def _run_errands(self) -> None:
        while (errands := self.engine.next_errands()) is not None:
            for errand, key in errands:
                try:
                    self._run_errand(errand, key)
                except Exception as error:
                    _report.failure(f"the scheduler's errand {errand!r}", error)
        if self._loops is not None:
            self._loops.close()

    def _run_errand(self, errand: str, key: Key) -> None:
        match errand:
            case "start_thread":
                self._start_thread()
            case "wake_loop":
                self._get_loops().wake()
            case "abort":
                self._on_abort.get(key, lambda: None)()
                if self._loops is not None:
                    self._loops.abort(key)
            case "rouse" if bridge := sys.modules.get("zenzip._bridge"):
                bridge.rouse_sleepers()

    def _start_thread(self) -> None:
        name = f"zenzip-handler-{self._threads_started + 1}"
        try:
            threading.Thread(target=self._call_handlers, name=name, daemon=True).start()
        except RuntimeError as error:
            self.engine.forget_thread()
            if not self._lacks_threads:
                _report.say(logging.WARNING, f"runs may wait, as no thread can be started: {error}")
            self._lacks_threads = True
        else:
            self._threads_started += 1
            self._lacks_threads = False

    def _pass_on_logs(self) -> None:
        while self.engine.wait_for_logs():
            self.flush_logs()
        self.ended.set()
        for callback in self.on_stop:
            callback()
        self.on_end(self)

    def flush_logs(self) -> None:
        """Returns once all that the core has said so far has been logged."""
        with self._log_lock:
            for level, message in self.engine.take_logs():
                _report.say(level, message)

    def _handler_of(self, attempt: _core.Attempt) -> Handler:
        name = attempt.handler
        return (
            self._catalog.declared[attempt.schedule] if name is None else self._catalog.named[name]
        )

    def _call_handlers(self) -> None:
        _serving.set(self)
        for attempt in self.engine.attempts():
            try:
                # The thread lives on, but what one run sets must not reach the next.
                if copy_context().run(self._call, attempt):
                    attempt.succeed()
            except BaseException as error:
                _report.fail(attempt, error)

    def _call(self, attempt: _core.Attempt) -> bool:
        """Returns false if the attempt goes on elsewhere."""
        handler, wrappers = self._handler_of(attempt), self._catalog.wrappers
        if attempt.isolated:
            from zenzip._isolation import supervise

            supervise(attempt, handler, self._app, wrappers, self._on_abort)
        elif wrappers:
            tick = Tick(attempt, self._app)
            handler.call_wrapped(tick, tick, wrappers, partial(self._block_on, attempt))
        else:
            wants_tick = handler.wants_argument
            result = handler.call(Tick(attempt, self._app)) if wants_tick else handler.function()
            if result is not None and (awaitable := left_to_await(result)) is not None:
                self._get_loops().adopt(attempt, awaitable)
                attempt.leave_thread()
                return False
        return True

    def _block_on(self, attempt: _core.Attempt, awaitable: Awaitable[Any]) -> None:
        self._get_loops().block_on(attempt, awaitable, self._on_abort)

    def _call_async(self, attempt: _core.Attempt) -> Awaitable[Any]:
        handler, wrappers = self._handler_of(attempt), self._catalog.wrappers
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
    def blocking(self, call: str, twin: str) -> Iterator[None]:
        """Goes around a call that waits for handlers."""
        try:
            if self._loops is None:
                yield
                return
            with self._loops.blocking(self._catalog.has_async) as would_deadlock:
                if would_deadlock:
                    raise BlockingCallError(
                        f"{call} would block the event loop that async handlers run on; "
                        f"use `{twin}` instead"
                    )
                yield
        finally:
            self.flush_logs()

    def begin_stop(self, drain: float) -> None:
        """A later call can only shorten the drain."""
        self.drain_ends = min(time.monotonic() + drain, self.drain_ends or float("inf"))
        self.engine.stop(drain)
        for callback in self.on_stop:
            callback()

    def patience(self) -> float | None:
        """How much longer to wait for the engine to end, or `None` if it is not stopping."""
        if self.drain_ends is None:
            return None
        return max(self.drain_ends + AFTER_ABORT - time.monotonic(), 0)
