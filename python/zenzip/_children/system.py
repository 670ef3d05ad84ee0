"""Child processes on each operating system."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

if sys.platform == "win32":
    import msvcrt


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


def end_group(child: subprocess.Popen[bytes], *, force: bool) -> None:
    """Asks the child and all that it started to end, or with `force`, makes them."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(child.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL if force else signal.SIGTERM)
