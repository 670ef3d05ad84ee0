"""Reads a child's pipes, and writes to this process's own streams."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from zenzip._children import system
from zenzip._hosts import green

# It is given what arrives. Empty bytes tell it to pass on whatever it has held back.
Sink: TypeAlias = Callable[[bytes], object]

_USUAL_PIPE, _LARGEST_PIPE = 1 << 16, 1 << 20
# A write of this size or less to a pipe is never split by another.
_ATOMIC = 4_096
# Output that comes this soon after the child's end, as through `tee`, still counts as its own.
_LAST_WORDS = 0.05


class Relay:
    def __init__(self) -> None:
        self._sinks: dict[int, Sink] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._sinks)

    def pipe_to(self, sink: Sink) -> int:
        """Returns the end to write to, which the caller closes."""
        reading, writing = os.pipe()
        self._sinks[reading] = sink
        return writing

    def copy(self, timeout: float, size: int = _USUAL_PIPE) -> None:
        """Passes on what arrives first."""
        for pipe in system.readable(self._sinks, timeout) if self._sinks else ():
            data, sink = os.read(pipe, size), self._sinks[pipe]
            if not data:
                del self._sinks[pipe]
                os.close(pipe)
            sink(data)

    def finish(self) -> None:
        """Call it once the child has ended. What it has left running may keep the pipes open."""
        self.copy(0, _LARGEST_PIPE)
        until = time.monotonic() + _LAST_WORDS
        while self._sinks and (left := until - time.monotonic()) > 0:
            self.copy(left)
        if self._sinks:
            for sink in self._sinks.values():
                sink(b"")
            try:
                threading.Thread(target=self._follow, name="zenzip-relay", daemon=True).start()
            except RuntimeError:
                for pipe in self._sinks:
                    os.close(pipe)

    def _follow(self) -> None:
        while self._sinks:
            self.copy(3_600)


def show(stream: int, data: bytes) -> None:
    """Writes to standard output (1) or error (2), so that other writers do not split a line."""
    start = 0
    with suppress(OSError):
        while start < len(data):
            end = data.rfind(b"\n", start, start + _ATOMIC) + 1
            end = end or data.find(b"\n", start) + 1 or len(data)
            with _writing[stream]:
                green.write(stream, data[start:end])
            start = end


def _new_locks() -> None:
    _writing.update({stream: threading.Lock() for stream in (1, 2)})


_writing: dict[int, threading.Lock] = {}
_new_locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_locks)
