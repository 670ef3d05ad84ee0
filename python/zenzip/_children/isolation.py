"""Runs an attempt in a fresh interpreter: the parent's side of `isolation="process"`."""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from zenzip import _core, _logs
from zenzip._children.supervisor import run_child
from zenzip._control.context import StoreHandle
from zenzip._declaring import references
from zenzip._declaring.handlers import Handler, ReportedError
from zenzip._declaring.wrappers import LoopAccess, Wrapper, enter
from zenzip._hosts import interpreter
from zenzip._tick import ClaimId, RunningApp, Tick
from zenzip.errors import Skip

# The child's program. It sets the path first, since it may need that to find zenzip itself.
_BOOTSTRAP = (
    "import json, sys; request = json.loads(sys.stdin.buffer.readline()); "
    "sys.path[:] = request['path']; from zenzip._isolated_main import main; main(request)"
)


def run_isolated(
    attempt: _core.Attempt,
    handler: Handler,
    wrappers: Sequence[Wrapper],
    *,
    app: RunningApp,
    store: StoreHandle,
    loops: LoopAccess,
    on_abort: dict[ClaimId, Callable[[], object]],
) -> object:
    """Once the child has ended, returns the handler's result if it is kept, or raises."""
    with ExitStack() as stack:
        # Wrappers that the child cannot import are entered here instead.
        here = [wrapper for wrapper in wrappers if references.reference(wrapper) is None]
        enter(stack, here, Tick(attempt, app), loops)
        request = _request(attempt, handler, wrappers, store)
        wake = threading.Event()
        on_abort[attempt.claim] = wake.set
        stack.callback(on_abort.pop, attempt.claim)
        command = [interpreter.find() or sys.executable, "-P", "-c", _BOOTSTRAP]
        match run_child(command, request, attempt, wake):
            case "returned", result:
                return json.loads(result)
            case "skipped", reason:
                raise Skip(reason)
            case _, error:
                if attempt.reason is None:
                    _logs.write(logging.ERROR, f"{_logs.subject_of(attempt)} failed\n{error}")
                raise ReportedError(error)
    return None  # A wrapper has suppressed an exception.


def _request(
    attempt: _core.Attempt,
    handler: Handler,
    wrappers: Sequence[Wrapper],
    store: StoreHandle,
) -> dict[str, Any]:
    """All that the child needs to know, as JSON."""
    loggers = logging.root.manager.loggerDict.copy().values()
    levels = {it.name: it.level for it in loggers if isinstance(it, logging.Logger) and it.level}
    return {
        "parent": os.getpid(),
        "path": [os.fsdecode(folder) for folder in sys.path],
        "argv": sys.argv,
        "script_package": getattr(sys.modules["__main__"], "__package__", None),
        "handler": references.require(handler.function, attempt.schedule),
        "wrappers": list(filter(None, map(references.reference, wrappers))),
        "levels": {"": logging.root.level, **levels},
        "keeps_result": attempt.keeps_result,
        "app": [store.address.with_password(), store.declarer.timezone],
        "attempt": {
            "schedule": attempt.schedule,
            "scheduled_at": attempt.scheduled_at.isoformat(),
            "fired_at": attempt.fired_at.isoformat(),
            "timezone": str(attempt.scheduled_at.tzinfo),
            "number": attempt.number,
            "cause": attempt.cause,
            "run_id": attempt.run_id,
            "key": attempt.key,
            "args": attempt.args,
        },
    }
