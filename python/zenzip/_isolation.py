"""The parent's side of `isolation="process"`. `_isolated.py` is the child's."""

from __future__ import annotations

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from zenzip import _core, _importable, _os, _report
from zenzip._handlers import Handler, ReportedError, Wrapper
from zenzip._tick import Tick

if TYPE_CHECKING:
    from zenzip._app import App
    from zenzip._loops import Key

# From SIGTERM to SIGKILL. It fits inside the two seconds that a stop allows after an abort.
_GRACE = 1.0
# The path comes first, since zenzip itself may be found only through it.
_BOOTSTRAP = (
    "import json, sys; order = json.loads(sys.stdin.buffer.readline()); "
    "sys.path[:] = order['path']; from zenzip._isolated import main; main(order)"
)


def supervise(
    attempt: _core.Attempt,
    handler: Handler,
    app: App,
    wrappers: Sequence[Wrapper],
    on_abort: dict[Key, Callable[[], object]],
) -> None:
    """Runs one attempt in a fresh interpreter, and raises unless it succeeds."""
    with ExitStack() as stack:
        # Those that the child cannot import are entered here instead.
        for wrapper in wrappers:
            if _importable.reference(wrapper) is None:
                stack.enter_context(wrapper(Tick(attempt, app)))
        order = _order(attempt, handler, app, wrappers)
        wake = threading.Event()
        on_abort[attempt.key] = wake.set
        stack.callback(on_abort.pop, attempt.key)
        error = _run_child(attempt, order, wake)
        if error is not None:
            if attempt.reason is None:
                _report.say(logging.ERROR, f"{_report.subject_of(attempt)} failed\n{error}")
            raise ReportedError(error)


def _order(
    attempt: _core.Attempt, handler: Handler, app: App, wrappers: Sequence[Wrapper]
) -> dict[str, Any]:
    main = sys.modules["__main__"]
    loggers = logging.root.manager.loggerDict.copy().values()
    levels = {it.name: it.level for it in loggers if isinstance(it, logging.Logger) and it.level}
    return {
        "parent": os.getpid(),
        "path": [os.fsdecode(folder) for folder in sys.path],
        "argv": sys.argv,
        "script": [
            getattr(main, "__file__", None),
            getattr(main, "__package__", None),
            app._started_on_line,
        ],
        "handler": _importable.require(handler.function, attempt.schedule),
        "wrappers": list(filter(None, map(_importable.reference, wrappers))),
        "levels": {"": logging.root.level, **levels},
        "app": [app._store.with_password(), app._declarer.timezone],
        "attempt": {
            "schedule": attempt.schedule,
            "scheduled_at": attempt.scheduled_at.isoformat(),
            "fired_at": attempt.fired_at.isoformat(),
            "timezone": str(attempt.scheduled_at.tzinfo),
            "number": attempt.number,
            "cause": attempt.cause,
            "run_id": attempt.run_id,
            "args": attempt.args,
        },
    }


def _run_child(attempt: _core.Attempt, order: dict[str, Any], wake: threading.Event) -> str | None:
    """Returns the error, if there was one."""
    reading, writing = os.pipe()
    try:
        child = _os.spawn([sys.executable, "-P", "-c", _BOOTSTRAP], writing)
    except BaseException:
        os.close(reading)
        raise
    finally:
        os.close(writing)

    verdict: list[str | None] = []
    listener = threading.Thread(target=_listen, args=[reading, verdict], daemon=True)
    try:
        listener.start()
        threading.Thread(target=_wake_at_exit, args=[child, wake], daemon=True).start()
        _tell(child, order)
        if attempt.reason is None:
            wake.wait()
        if child.returncode is None:
            _tell(child, attempt.observe())
            _os.end_group(child, force=False)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE)
    finally:
        if child.returncode != 0 or attempt.reason is not None:
            _os.end_group(child, force=True)
        with suppress(OSError), child:
            pass
    # The child's last lines are in the pipe by now, unless a process that it forked holds it open.
    listener.join(5)
    return verdict[0] if verdict else _describe_death(child.returncode)


def _wake_at_exit(child: subprocess.Popen[bytes], wake: threading.Event) -> None:
    child.wait()
    wake.set()


def _tell(child: subprocess.Popen[bytes], message: object) -> None:
    assert child.stdin is not None
    with suppress(OSError):
        child.stdin.write(json.dumps(message).encode() + b"\n")
        child.stdin.flush()


def _listen(pipe: int, verdict: list[str | None]) -> None:
    """Passes on the child's log records until its verdict comes."""
    with open(pipe, "rb") as lines:
        for line in lines:
            try:
                kind, content = json.loads(line)
            except ValueError:
                continue  # The child was killed in mid-line.
            if kind == "verdict":
                return verdict.append(content)
            record = logging.makeLogRecord(content)
            if logging.getLogger(record.name).isEnabledFor(record.levelno):
                _report.emit(record)


def _describe_death(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status} before the handler returned"
    name = next((it.name for it in signal.Signals if it == -status), f"signal {-status}")
    hint = ", perhaps for being out of memory" if name == "SIGKILL" else ""
    return f"its process was killed by {name}{hint}"
