"""Child processes and their pipes on each operating system."""

from __future__ import annotations

import os
import selectors
import subprocess
import sys
import time
from collections.abc import Collection
from typing import Any, TypeAlias

from zenzip import _core
from zenzip._hosts import green

Process: TypeAlias = "subprocess.Popen[bytes]"

# Stands for the exit status of a child that other code has collected.
STATUS_LOST = 1 << 40

if sys.platform == "win32":
    import _winapi
    import msvcrt

    class Tree:
        MARK = "ZENZIP_TREE"

        def __init__(self, leader: int, mark: str) -> None:
            self._leader = leader

        def terminate(self) -> None:
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(self._leader)], capture_output=True)

        kill = terminate

        def is_alive(self) -> bool:
            return False

    def spawn(command: str | list[str], pipe: int | None, **options: Any) -> Process:
        if pipe is not None:
            handle = msvcrt.get_osfhandle(pipe)
            os.set_handle_inheritable(handle, True)
            options["startupinfo"] = subprocess.STARTUPINFO(
                lpAttributeList={"handle_list": [handle]}
            )
            command = [*command, str(handle)]
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, creationflags=flags, **options)

    def inherited_pipe(argument: str) -> int:
        return msvcrt.open_osfhandle(int(argument), os.O_WRONLY)

    def readable(pipes: Collection[int], timeout: float) -> list[int]:
        def is_readable(pipe: int) -> bool:
            try:
                return _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0] > 0
            except OSError:
                return True

        ready = list(filter(is_readable, pipes))
        if not ready:
            time.sleep(min(timeout, 0.01))
        return ready

else:
    Tree = _core.ProcessTree

    def spawn(command: str | list[str], pipe: int | None, **options: Any) -> Process:
        """Starts a session. An inherited `pipe` is named as the last argument."""
        if pipe is not None:
            command, options["pass_fds"] = [*command, str(pipe)], [pipe]
        return subprocess.Popen(command, start_new_session=True, **options)

    def inherited_pipe(argument: str) -> int:
        os.set_inheritable(int(argument), False)
        return int(argument)

    def readable(pipes: Collection[int], timeout: float) -> list[int]:
        # `poll` needs no descriptor of its own, but only the default lets other greenlets run.
        selector = selectors.DefaultSelector() if green.library() else selectors.PollSelector()
        with selector:
            for pipe in pipes:
                selector.register(pipe, selectors.EVENT_READ)
            return [key.fd for key, _ in selector.select(timeout)]


def has_exited(child: Process, *, wait: bool) -> bool:
    """Sets `returncode`. `subprocess` would report success for a child that it has lost."""
    if sys.platform == "win32" or green.library():
        return (child.wait() if wait else child.poll()) is not None
    if child.returncode is None:
        try:
            pid, status = os.waitpid(child.pid, 0 if wait else os.WNOHANG)
            child.returncode = os.waitstatus_to_exitcode(status) if pid else None
        except ChildProcessError:
            child.returncode = STATUS_LOST
    return child.returncode is not None
