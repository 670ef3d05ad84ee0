"""Runs async handlers: on the loop that called `astart()`, else on one of the app's own."""

from __future__ import annotations

import asyncio
import contextvars
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

from zenzip import _bridge, _core
from zenzip._capture import current_attempt
from zenzip._hosts import green_loop
from zenzip._running.outcomes import end_with_exception, end_with_result
from zenzip._running.threads import Threads
from zenzip._tick import ClaimId

Begin: TypeAlias = Callable[[_core.Attempt], Awaitable[Any]]

_A_CENTURY = 100 * 365 * 86400


class LoopHost:
    """One event loop, and the attempts that run on it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.running: dict[ClaimId, tuple[_core.Attempt, asyncio.Task[None]]] = {}
        # One item for each use that a sync handler's thread is making of this loop.
        self.borrowers: list[None] = []
        # Handlers see the context variables of whoever started the app, and not each other's.
        self.context = contextvars.copy_context()
        self._sentinel: asyncio.Task[None] | None = None

    def borrow(self, on_close: Callable[[], None]) -> None:
        """Arranges to notice when the user's loop closes, without polling it."""
        # `asyncio.run` cancels every task before it closes the loop.
        self._sentinel = self.loop.create_task(asyncio.sleep(_A_CENTURY), name="zenzip-sentinel")
        self._sentinel._log_destroy_pending = False  # type: ignore[attr-defined]
        # Only the timer refers to the canary, so it is finalized when the loop closes.
        canary = threading.Event()
        self.loop.call_later(_A_CENTURY, canary.set)
        self._watch = weakref.finalize(canary, on_close)
        self._watch.atexit = False

    def give_back(self) -> None:
        if self._sentinel is not None:
            self._watch.detach()
            self.post(self._sentinel.cancel)

    @property
    def is_closing(self) -> bool:
        return self.loop.is_closed() or bool(self._sentinel and self._sentinel.cancelling())

    def post(self, callback: Callable[..., object], *args: object) -> bool:
        try:
            self.loop.call_soon_threadsafe(callback, *args)
        except RuntimeError:
            return False
        return True

    def spawn(self, attempt: _core.Attempt, begin: Begin) -> None:
        claim = attempt.claim
        task = self.loop.create_task(self._run(claim, attempt, begin), context=self.context.copy())
        # An eager task factory may have run it to its end already.
        if not task.done():
            self.running[claim] = attempt, task

    async def _run(self, claim: ClaimId, attempt: _core.Attempt, begin: Begin) -> None:
        current_attempt.set(attempt)
        try:
            end_with_result(attempt, await begin(attempt))
        except BaseException as error:
            if self.is_closing and isinstance(error, asyncio.CancelledError | GeneratorExit):
                attempt.abandon()
                raise
            end_with_exception(attempt, error)
            if isinstance(error, KeyboardInterrupt) and self._sentinel is not None:
                raise
        finally:
            self.running.pop(claim, None)

    def cancel_soon(self, claim: ClaimId) -> None:
        # One turn later, since a task cancelled before its first step would never report.
        self.loop.call_soon(self._cancel, claim)

    def _cancel(self, claim: ClaimId) -> None:
        if found := self.running.get(claim):
            attempt, task = found
            task.cancel(attempt.observe())


class EventLoops:
    """Picks the loop for each attempt: the caller's while it can be used, else the app's own."""

    def __init__(
        self,
        threads: Threads,
        take_waiting: Callable[[], list[_core.Attempt]],
        begin: Begin,
        mark: Callable[[], object],
        borrowed: LoopHost | None,
    ) -> None:
        """`mark` sets the context variable by which a handler knows that it is in this app."""
        self._mark = mark
        self._threads = threads
        self._take_waiting = take_waiting
        self._begin = begin
        self._borrowed = borrowed
        self._own: LoopHost | None = None
        self._adopted = deque[tuple[_core.Attempt, Awaitable[Any]]]()
        self._lock = threading.Lock()
        self._is_blocked = False
        self._is_closed = False
        if borrowed is not None:
            borrowed.context.run(mark)
            borrowed.post(borrowed.borrow, self._take_over)

    def _hosts(self) -> list[LoopHost]:
        return [host for host in (self._borrowed, self._own) if host is not None]

    def _current(self) -> LoopHost:
        if self._borrowed and not self._borrowed.is_closing and not self._is_blocked:
            return self._borrowed
        with self._lock:
            if self._own is None:
                self._own = self._start_own()
            return self._own

    def prepare(self) -> None:
        """Starts the app's own loop now if it will be needed, so that a failure is seen now."""
        self._current()

    def _start_own(self) -> LoopHost:
        host = LoopHost(asyncio.new_event_loop())
        host.context.run(self._mark)
        try:
            self._threads.start("zenzip-loop", partial(self._serve, host.loop))
        except BaseException:
            host.loop.close()
            raise
        return host

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.set_event_loop(loop)
        while not self._is_closed:
            # A task that a handler left behind can end `run_forever` by raising these.
            with suppress(SystemExit, KeyboardInterrupt):
                green_loop.run_forever(loop)
        leftovers = asyncio.all_tasks(loop)
        for task in leftovers:
            task.cancel()
        if leftovers:
            ending = loop.create_task(asyncio.wait(leftovers, timeout=1))
            ending.add_done_callback(lambda _: loop.stop())
            green_loop.run_forever(loop)
        loop.close()

    def _take_over(self) -> None:
        assert self._borrowed is not None
        for attempt, _ in list(self._borrowed.running.values()):
            attempt.abandon()
        self.wake()

    def wake(self) -> None:
        try:
            while not self._is_closed:
                if (host := self._current()).post(self._start_waiting, host):
                    return
        except (OSError, RuntimeError) as error:
            # No loop can be started, for want of a thread or a descriptor.
            for attempt in [*self._take_waiting(), *(it for it, _ in self._take_adopted())]:
                end_with_exception(attempt, error)

    def _take_adopted(self) -> Iterator[tuple[_core.Attempt, Awaitable[Any]]]:
        with suppress(IndexError):
            while True:
                yield self._adopted.popleft()

    def _start_waiting(self, host: LoopHost) -> None:
        if host.is_closing:
            return self.wake()
        for attempt in self._take_waiting():
            host.spawn(attempt, self._begin)
        for attempt, awaitable in self._take_adopted():
            self._spawn_adopted(host, attempt, awaitable)

    def _spawn_adopted(
        self, host: LoopHost, attempt: _core.Attempt, awaitable: Awaitable[Any]
    ) -> None:
        host.spawn(attempt, lambda _: awaitable)
        if attempt.reason is not None:
            host.cancel_soon(attempt.claim)

    def adopt(self, attempt: _core.Attempt, awaitable: Awaitable[Any]) -> None:
        """Finishes the attempt on a loop, by awaiting what its sync handler returned."""
        self._adopted.append((attempt, awaitable))
        self.wake()

    @contextmanager
    def borrow(self) -> Iterator[asyncio.AbstractEventLoop]:
        """A loop for a sync handler's thread. Nothing may block it until it is given back."""
        host = self._current()
        host.borrowers.append(None)
        try:
            yield host.loop
        finally:
            host.borrowers.pop()

    def block_on(
        self,
        attempt: _core.Attempt,
        awaitable: Awaitable[Any],
        on_abort: dict[ClaimId, Callable[[], object]],
    ) -> object:
        """Like `adopt`, but the thread waits, because it has wrappers to exit afterwards."""
        task = Future[asyncio.Task[Any]]()

        def cancel_started(started: Future[asyncio.Task[Any]]) -> None:
            running = started.result()
            running.get_loop().call_soon_threadsafe(running.cancel, attempt.observe())

        cancel = partial(task.add_done_callback, cancel_started)
        on_abort[attempt.claim] = cancel
        try:
            if attempt.reason is not None:
                cancel()
            with self.borrow() as loop:
                return _bridge.block_on(loop, awaitable, task.set_result)
        finally:
            del on_abort[attempt.claim]

    def abort(self, claim: ClaimId) -> None:
        for host in self._hosts():
            host.post(host.cancel_soon, claim)

    @contextmanager
    def blocking(self, has_async: bool) -> Iterator[bool]:
        """Yields whether blocking this thread would stall async handlers."""
        host = next((it for it in self._hosts() if it.loop is asyncio._get_running_loop()), None)
        if host is None or has_async or host.running or host.borrowers:
            yield host is not None
            return
        # A sync handler may yet return an awaitable, which the app's own loop then takes.
        self._is_blocked = True
        try:
            yield False
        finally:
            self._is_blocked = False

    def close(self) -> None:
        self._is_closed = True
        if self._borrowed is not None:
            self._borrowed.post(self._borrowed.give_back)
        if self._own is not None:
            self._own.post(self._own.loop.stop)
