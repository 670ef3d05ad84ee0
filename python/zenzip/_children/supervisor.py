"""Looks after one child process for one attempt, whether a command or an isolated handler."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Protocol

from zenzip import _core
from zenzip._children import SAME_STOP, guardian, orphans, system
from zenzip._children.relay import Relay, Sink
from zenzip._tick import ClaimId

# From the end of a drain to SIGKILL. It fits inside the two seconds that a stop allows.
_KILL_AFTER_DRAIN = 1.5
_STOP_SIGNALS = [it for it in signal.Signals if it.name in ("SIGTERM", "SIGINT", "SIGHUP")]


class Parent(Protocol):
    """The started app, as the supervisor needs it."""

    stopping: threading.Event
    drain_ends: float | None
    on_abort: dict[ClaimId, Callable[[], object]]
    on_drain: dict[ClaimId, Callable[[], object]]


class Child:
    """Starts at once. `sinks` get its "stdout", its "stderr", and a "channel" that it inherits."""

    def __init__(
        self,
        command: str | list[str],
        attempt: _core.Attempt,
        parent: Parent,
        sinks: Mapping[str, Sink],
        env: Mapping[str, str],
        **options: Any,
    ) -> None:
        self._attempt, self._parent = attempt, parent
        self._relay, self._mark = Relay(), os.urandom(8).hex()
        self._lock = threading.Lock()
        self._has_exited = self.was_ended = False
        self._tree_is_gone = threading.Event()
        self.before_sigterm: Callable[[], object] = lambda: None
        try:
            with ExitStack() as stack:
                for name, sink in sinks.items():
                    options[name] = self._relay.pipe_to(sink)
                    stack.callback(os.close, options[name])
                options["env"] = {**env, system.Tree.MARK: self._mark}
                self.process = system.spawn(command, options.pop("channel", None), **options)
        except BaseException:
            self._relay.finish()
            raise
        self._tree = system.Tree(self.process.pid, self._mark)

    def wait(self, *, cleans_up_after_failure: bool, first: Callable[[], object]) -> int:
        """Calls `first`, and returns the exit status, which is negative for a signal.

        After an abort or a signal, it returns only when all that the child started has ended too.
        """
        attempt, on_abort = self._attempt, self._parent.on_abort
        with guardian.watching(self.process.pid, self._mark):
            on_abort[attempt.claim] = self._on_abort
            try:
                if attempt.reason is not None:
                    self._on_abort()
                first()
                status = self._wait_for_exit()
                if _is_stop_signal(status) and attempt.reason is None:
                    attempt.hold_timeout()
                    if self._parent.stopping.wait(SAME_STOP):
                        attempt.interrupt()
                if attempt.reason or status < 0 or (status and cleans_up_after_failure):
                    self._begin_ending()
            except BaseException:
                self._begin_ending()
                raise
            finally:
                with self._lock:
                    self._has_exited = True
                del on_abort[attempt.claim]
                self._finish()
        return status

    def _wait_for_exit(self) -> int:
        """The pipes usually close as it exits. In case they outlive it, it is polled too."""
        began = time.monotonic()
        while not system.has_exited(self.process, wait=not self._relay.is_open):
            self._relay.copy(min(max((time.monotonic() - began) / 20, 0.005), 0.25))
        return self.process.returncode

    def _finish(self) -> None:
        while self.was_ended and not self._tree_is_gone.wait(0 if self._relay.is_open else None):
            self._relay.copy(0.01)
        system.has_exited(self.process, wait=True)
        self._relay.finish()
        orphans.collect_group(self.process.pid)

    def _on_abort(self) -> None:
        self._begin_ending(unless_exited=True)

    def _begin_ending(self, *, unless_exited: bool = False) -> None:
        with self._lock:
            if self.was_ended or (unless_exited and self._has_exited):
                return
            self.was_ended = True
        # The attempt's own thread may be held up by a stream that nobody reads.
        try:
            threading.Thread(target=self._end_tree, name="zenzip-abort", daemon=True).start()
        except RuntimeError:
            self._end_tree(may_wait=False)

    def _end_tree(self, *, may_wait: bool = True) -> None:
        try:
            self.before_sigterm()
            self._tree.terminate()
            began = time.monotonic()
            while self._tree.is_alive():
                now, drain_ends = time.monotonic(), self._parent.drain_ends or math.inf
                kill_at = min(began + self._attempt.kill_after, drain_ends + _KILL_AFTER_DRAIN)
                if now >= kill_at or not may_wait:
                    self._tree.kill()
                time.sleep(min(max((now - began) / 10, 0.002), 0.05))
        finally:
            self._tree_is_gone.set()


def _is_stop_signal(status: int) -> bool:
    """A shell reports its child's death by a signal as 128 plus the signal's number."""
    return -status in _STOP_SIGNALS or status - 128 in _STOP_SIGNALS


def describe(status: int, attempt: _core.Attempt) -> str:
    """How a process ended, to follow its subject."""
    if status == system.STATUS_LOST:
        return "ended, but other code in this process took its exit status"
    number = -status if status < 0 else status - 128
    name = f"signal {number}"
    with suppress(ValueError):
        name = signal.Signals(number).name
    hint = ", perhaps for being out of memory" if name == "SIGKILL" and not attempt.reason else ""
    if status < 0:
        return f"was killed by {name}{hint}"
    by_shell = f" (a shell's code for {name}{hint})" if name.startswith("SIG") else ""
    return f"exited with status {status}{by_shell}"
