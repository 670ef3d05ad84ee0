"""Kills the running children if this process dies.

A small shell waits for the end of a pipe that only this process holds. It then reads the list of
children from a file that has no name.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from zenzip._hosts import interpreter

# It stops the children at once, and leaves them whole until Python has found what they started.
_SCRIPT = """
trap '' HUP INT TERM
exec 3<&0 4<&1 >/dev/null
{
    read -r _ <&3
    groups= trees=
    while read -r pid mark; do
        [ -z "$pid" ] || groups="$groups -$pid" trees="$trees $pid $mark"
    done <&4
    [ -n "$groups" ] || exit
    kill -s STOP -- $groups
    [ $# = 0 ] || "$@" $trees
    kill -s KILL -- $groups
} &
"""
_KILL_TREES = """
import sys
from zenzip._core import ProcessTree
for pid, mark in zip(sys.argv[1::2], sys.argv[2::2]):
    tree = ProcessTree(int(pid), mark)
    for _ in range(3):
        tree.kill()
"""
_LINE = 32


class _Guardian:
    def __init__(self) -> None:
        self.list = _nameless_file()
        self.free_lines: list[int] = []
        self.lines = 0
        reading, self.pipe = os.pipe()
        python = interpreter.find()
        killer = [python, "-P", "-c", _KILL_TREES] if python else []
        try:
            subprocess.run(
                ["/bin/sh", "-c", _SCRIPT, "zenzip-guardian", *killer],
                stdin=reading,
                stdout=self.list,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,
            )
        except BaseException:
            self.close()
            raise
        finally:
            os.close(reading)

    def take_line(self) -> int:
        if self.free_lines:
            return self.free_lines.pop()
        self.lines += 1
        self.write(self.lines - 1, "")
        return self.lines - 1

    def write(self, line: int, text: str) -> None:
        with suppress(OSError):
            os.pwrite(self.list, f"{text:<{_LINE - 1}}\n".encode(), line * _LINE)

    def close(self) -> None:
        os.close(self.list)
        os.close(self.pipe)


def _nameless_file() -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("zenzip-children")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


_lock = threading.Lock()
_guardian: _Guardian | None = None


@contextmanager
def watching(pid: int, mark: str) -> Iterator[None]:
    global _guardian
    with _lock:
        # When process 1 dies, the kernel kills the rest.
        if _guardian is None and sys.platform != "win32" and os.getpid() != 1:
            with suppress(OSError):
                _guardian = _Guardian()
        guardian = _guardian
        line = guardian.take_line() if guardian else 0
    if guardian is None:
        yield
        return
    guardian.write(line, f"{pid} {mark}")
    try:
        yield
    finally:
        guardian.write(line, "")
        guardian.free_lines.append(line)


def _in_forked_child() -> None:
    global _guardian, _lock
    if _guardian is not None:
        _guardian.close()
    _guardian, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
