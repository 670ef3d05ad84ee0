"""Child processes on each operating system."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress

from zenzip._hosts import green

if sys.platform == "win32":
    import msvcrt

# As much as a pipe holds, so that one read never splits a short write.
_PIPE_SIZE = 65_536


def spawn(
    command: list[str], pipe: int, stdout: int | None = None, stderr: int | None = None
) -> subprocess.Popen[bytes]:
    """Starts a process group, with the inherited `pipe` named as its last argument."""
    if sys.platform == "win32":
        handle = msvcrt.get_osfhandle(pipe)
        os.set_handle_inheritable(handle, True)
        return subprocess.Popen(
            [*command, str(handle)],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )
    return subprocess.Popen(
        [*command, str(pipe)],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        pass_fds=[pipe],
        start_new_session=True,
    )


def inherited_pipe(argument: str) -> int:
    if sys.platform == "win32":
        return msvcrt.open_osfhandle(int(argument), os.O_WRONLY)
    os.set_inheritable(int(argument), False)
    return int(argument)


def chunks(pipe: int) -> Iterator[bytes]:
    """What arrives on a pipe, until its end. Then it is closed."""
    try:
        while data := green.read(pipe, _PIPE_SIZE):
            yield data
    finally:
        os.close(pipe)


def lines(pipe: int) -> Iterator[bytes]:
    """The same, in whole lines."""
    unfinished: list[bytes] = []
    for data in chunks(pipe):
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield b"".join([*unfinished, end])
            unfinished.clear()
        unfinished.append(rest)


def end_group(child: subprocess.Popen[bytes], *, force: bool) -> None:
    """Asks the child and all that it started to end, or with `force`, makes them."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(child.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL if force else signal.SIGTERM)
