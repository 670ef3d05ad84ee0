"""Catches the signals that stop a program, which zenzip does only during `run_forever()`."""

from __future__ import annotations

import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

from zenzip._children import orphans
from zenzip._hosts import green

if TYPE_CHECKING:
    from zenzip._running.runtime import Runtime

# A start that has taken this long is waiting for a locked store, and a signal ends the wait.
_SLOW_START = 2.0
_CAUGHT = [it for it in signal.Signals if it.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_handlers = ExitStack()
_forking = threading.local()


class InterruptedStart(BaseException):
    pass


def _before_fork() -> None:
    """Blocks the signals until the child has removed our handlers, which would swallow them."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CAUGHT)


def _after_fork() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_forked_child() -> None:
    _handlers.close()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_child
    )


def _catch(number: int, handler: Callable[[int, object], None]) -> None:
    old_handler = signal.signal(number, handler)
    _handlers.callback(signal.signal, number, old_handler or signal.SIG_DFL)


class SignalCatcher:
    def __enter__(self) -> Self:
        self._received = 0
        self._starting_since: float | None = time.monotonic()
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._is_main = green.is_main_thread()
        if self._is_main:
            # A signal may be delivered to any thread, so a socket is used to wake this one.
            old_socket = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
            _handlers.callback(signal.set_wakeup_fd, old_socket)
            for number in _CAUGHT:
                # SIGHUP is left to `nohup`, and to a program that has its own use for it.
                if number.name != "SIGHUP" or signal.getsignal(number) == signal.SIG_DFL:
                    _catch(number, self._on_signal)
            if orphans.come_here() and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL:
                _catch(signal.SIGCHLD, lambda number, frame: self._wake())
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_main:
            _handlers.close()
        self._reader.close()
        self._writer.close()

    def _on_signal(self, number: int, frame: object) -> None:
        # systemd can follow SIGTERM with SIGHUP, and a closing terminal can send SIGHUP twice.
        if self._received and signal.Signals(number).name == "SIGHUP":
            return
        self._received += 1
        self._wake()
        since = self._starting_since
        if since is not None and (self._received > 1 or time.monotonic() - since > _SLOW_START):
            raise InterruptedStart

    def _wake(self) -> None:
        with suppress(OSError):
            self._writer.send(b"\0")

    def serve(self, runtime: Runtime, drain: float, on_start: Callable[[Runtime], None]) -> None:
        """Sleeps until the runtime has ended, or its time to stop has run out."""
        self._starting_since, handled = None, 0
        runtime.wakers.append(self._wake)
        on_start(runtime)
        while not runtime.ended.is_set():
            if self._received > handled:
                handled = self._received
                runtime.begin_stop(drain if handled == 1 else 0)
            if (left := runtime.time_left()) == 0:
                return
            if self._is_main:
                orphans.collect_all()
            self._reader.settimeout(left)
            with suppress(TimeoutError):
                self._reader.recv(64)
