"""Starts a child process for an attempt, relays its logs and output, and ends it on an abort."""

import json
import logging
import os
import signal
import subprocess
import threading
from contextlib import suppress
from contextvars import copy_context
from typing import TypeAlias

from zenzip import _core, _logs
from zenzip._children import system
from zenzip._children.relay import Relay

# "returned" and the result as JSON, "skipped" and the reason, or "failed" and the error.
Outcome: TypeAlias = tuple[str, str]

# From SIGTERM to SIGKILL. It fits inside the two seconds that a stop allows after an abort.
_GRACE = 1.0


def run_child(
    command: list[str], request: object, attempt: _core.Attempt, wake: threading.Event
) -> Outcome:
    """Sends `request` to the child, and waits for it to end. Set `wake` on an abort."""
    relays: list[Relay] = []
    reading, writing = os.pipe()
    try:
        if attempt.captures:
            relays.extend(Relay(attempt, stream) for stream in (1, 2))
        child = system.spawn(command, writing, *(relay.pipe for relay in relays))
    except BaseException:
        os.close(reading)
        _mark_ends(relays)
        raise
    finally:
        os.close(writing)

    outcome: list[Outcome] = []
    # In this thread's context, the child's log records are captured as this attempt's.
    listen = [_listen, reading, outcome]
    listener = threading.Thread(target=copy_context().run, args=listen, daemon=True)
    try:
        threading.Thread(target=_wake_at_exit, args=[child, wake, relays], daemon=True).start()
        listener.start()
        _send(child, request)
        if attempt.reason is None:
            wake.wait()
        if child.returncode is None:
            _send(child, attempt.observe())
            system.end_group(child, force=False)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE)
    finally:
        if child.returncode != 0 or attempt.reason is not None:
            system.end_group(child, force=True)
        with suppress(OSError), child:
            pass
    # The child's last lines are in the pipe by now, unless a process that it forked holds it open.
    listener.join(5)
    for relay in relays:
        relay.wait_for_end(1)
    return outcome[0] if outcome else ("failed", _describe_death(child.returncode))


def _wake_at_exit(
    child: subprocess.Popen[bytes], wake: threading.Event, relays: list[Relay]
) -> None:
    child.wait()
    wake.set()
    _mark_ends(relays)


def _mark_ends(relays: list[Relay]) -> None:
    for relay in relays:
        relay.mark_end()


def _send(child: subprocess.Popen[bytes], message: object) -> None:
    assert child.stdin is not None
    with suppress(OSError):
        child.stdin.write(json.dumps(message).encode() + b"\n")
        child.stdin.flush()


def _listen(pipe: int, outcome: list[Outcome]) -> None:
    """Passes on the child's log records until its outcome comes."""
    for line in system.lines(pipe):
        try:
            kind, content = json.loads(line)
        except ValueError:
            continue  # The child was killed in mid-line.
        if kind == "outcome":
            return outcome.append((content[0], content[1]))
        record = logging.makeLogRecord(content)
        if logging.getLogger(record.name).isEnabledFor(record.levelno):
            _logs.emit(record)


def _describe_death(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status} before the handler returned"
    name = next((it.name for it in signal.Signals if it == -status), f"signal {-status}")
    hint = ", perhaps for being out of memory" if name == "SIGKILL" else ""
    return f"its process was killed by {name}{hint}"
