"""Runs an attempt whose handler is a `Command`."""

from __future__ import annotations

import logging
import os
import subprocess
import threading
from contextlib import suppress
from functools import partial
from typing import IO, Any

from zenzip import _core, _logs
from zenzip._children.relay import show
from zenzip._children.supervisor import Child, Parent, describe
from zenzip._declaring.command import Command, account
from zenzip._declaring.handlers import ReportedError
from zenzip.errors import InvalidScheduleError

_OWN_SECRETS = ("ZENZIP_STORE", "ZENZIP_NOTIFY", "ZENZIP_TOKEN")
_LINES_IN_ERROR, _WIDTH_IN_ERROR = 10, 500


def run_command(command: Command, attempt: _core.Attempt, parent: Parent) -> None:
    """Returns if it succeeds, and raises if not."""
    transcript = _core.Transcript(attempt)
    attempt.hold_timeout()
    try:
        child = _start(command, attempt, parent, transcript)
    except (OSError, ValueError) as error:
        failure = output = f"the command could not start: {_cause(error)}"
        shown = ""
    else:
        attempt.start_timeout()
        feed = partial(_feed, child.process.stdin, command.stdin)
        status = child.wait(cleans_up_after_failure=attempt.has_retries, first=feed)
        # A command that was told to stop may exit with 0, and has not done its work.
        if status == 0 and child.was_ended:
            attempt.observe()
        failure, output = (
            f"the command {describe(status, attempt)}" if status else "",
            transcript.text(),
        )
        shown = output if attempt.captures else ""
    if command.mail and output and (failure or not command.mail.only_on_failure):
        from zenzip._children import mail

        attempt.hold_timeout()
        mail.send(command.mail, attempt, output)
    if failure:
        if attempt.reason is None:
            _logs.write(logging.ERROR, f"{_logs.subject_of(attempt)} failed: {failure}")
        raise ReportedError(_with_last_lines(failure, shown))


def _start(
    command: Command, attempt: _core.Attempt, parent: Parent, transcript: _core.Transcript
) -> Child:
    def relay(stream: int, data: bytes) -> None:
        show(stream, transcript.feed(stream, data))

    env = {name: value for name, value in os.environ.items() if name not in _OWN_SECRETS}
    options: dict[str, Any] = {}
    if command.user is not None:
        user = account(command.user)
        env |= {"HOME": user.pw_dir, "LOGNAME": user.pw_name, "USER": user.pw_name}
        if user.pw_uid != os.geteuid():
            groups = os.getgrouplist(user.pw_name, user.pw_gid)
            options = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
    env |= command.env
    env |= {
        "ZENZIP_SCHEDULE": attempt.schedule,
        "ZENZIP_RUN_ID": str(attempt.run_id),
        "ZENZIP_KEY": attempt.key,
        "ZENZIP_ATTEMPT": str(attempt.number),
        "ZENZIP_SCHEDULED_AT": attempt.scheduled_at.isoformat(),
        "ZENZIP_ARGS": attempt.args or "{}",
    }
    return Child(
        command.command,
        attempt,
        parent,
        {"stdout": partial(relay, 1), "stderr": partial(relay, 2)},
        env,
        shell=isinstance(command.command, str),
        cwd=command.cwd,
        stdin=subprocess.PIPE if command.stdin else subprocess.DEVNULL,
        **options,
    )


def _feed(pipe: IO[bytes] | None, data: bytes | None) -> None:
    def write(pipe: IO[bytes], data: bytes) -> None:
        with suppress(OSError), pipe:
            pipe.write(data)

    if pipe and data:
        threading.Thread(target=write, args=[pipe, data], name="zenzip-stdin", daemon=True).start()


def _cause(error: Exception) -> str:
    """It names the program or folder, but never a whole command line given as one word."""
    if not isinstance(error, OSError):
        return str(error) if isinstance(error, InvalidScheduleError) else type(error).__name__
    name = str(error.filename or "")
    if " " in name:
        return f"{error.strerror}; check cwd, and that a list has one item for each word"
    return f"{error.strerror}: {name!r}" if name else str(error.strerror)


def _with_last_lines(failure: str, output: str) -> str:
    """Lists show only the last line, so that has both the status and the last output.

    Output with a traceback is indented, so that it is not taken for the run's own.
    """
    lines = [line for line in output[-20_000:].splitlines() if line.strip()][-_LINES_IN_ERROR:]
    lines = [_core.printable(line[-_WIDTH_IN_ERROR:]) for line in lines]
    indent = "  " if any(line.startswith('  File "') for line in lines) else ""
    return "\n".join([*(indent + line for line in lines[:-1]), ": ".join([failure, *lines[-1:]])])
