"""SIGINT and SIGTERM, for `run_forever()` alone."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from zenzip._runtime import Runtime

# A start that has taken this long is waiting for a locked store, and a signal ends the wait.
_SLOW_START = 2.0
_handlers = ExitStack()


class InterruptedStart(BaseException):
    pass


def restore_handlers() -> None:
    """A forked child must die of SIGTERM as usual, and not tell its parent to drain."""
    _handlers.close()


class Catcher:
    def __enter__(self) -> Self:
        import socket

        self._received = 0
        self._starting_since: float | None = time.monotonic()
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._is_main = threading.current_thread() is threading.main_thread()
        if self._is_main:
            # A signal may reach any thread. The socket wakes this one whichever it was.
            old_socket = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
            _handlers.callback(signal.set_wakeup_fd, old_socket)
            for number in (signal.SIGINT, signal.SIGTERM):
                old_handler = signal.signal(number, self._on_signal)
                _handlers.callback(signal.signal, number, old_handler or signal.SIG_DFL)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_main:
            restore_handlers()
        self._reader.close()
        self._writer.close()

    def _on_signal(self, number: int, frame: object) -> None:
        self._received += 1
        self._ring()
        since = self._starting_since
        if since is not None and (self._received > 1 or time.monotonic() - since > _SLOW_START):
            raise InterruptedStart

    def _ring(self) -> None:
        with suppress(OSError):
            self._writer.send(b"\0")

    def serve(self, runtime: Runtime, drain: float, on_start: Callable[[Runtime], None]) -> None:
        """Sleeps until the runtime has ended, or has been stopping for as long as it may."""
        self._starting_since, handled = None, 0
        runtime.on_stop.append(self._ring)
        on_start(runtime)
        while not runtime.ended.is_set():
            if self._received > handled:
                handled = self._received
                runtime.begin_stop(drain if handled == 1 else 0)
            if (left := runtime.patience()) == 0:
                return
            self._reader.settimeout(left)
            with suppress(TimeoutError):
                self._reader.recv(64)
