"""Runs an attempt in a fresh interpreter: the parent's side of `isolation="process"`."""

from __future__ import annotations

import codecs
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from zenzip import _core, _logs
from zenzip._children.relay import Sink, show
from zenzip._children.supervisor import Child, Parent, describe
from zenzip._control.context import StoreHandle
from zenzip._declaring import references
from zenzip._declaring.handlers import Handler, ReportedError
from zenzip._declaring.wrappers import LoopAccess, Wrapper, enter
from zenzip._hosts import interpreter
from zenzip._tick import RunningApp, Tick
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
    parent: Parent,
) -> object:
    """Once the child has ended, returns the handler's result if it is kept, or raises."""
    with ExitStack() as stack:
        # Wrappers that the child cannot import are entered here instead.
        here = [wrapper for wrapper in wrappers if references.reference(wrapper) is None]
        enter(stack, here, Tick(attempt, app), loops)
        match _Conversation(attempt, parent).hold(_request(attempt, handler, wrappers, store)):
            case "returned", result:
                return json.loads(result)
            case "skipped", reason:
                raise Skip(reason)
            case _, error:
                if attempt.reason is None:
                    _logs.write(logging.ERROR, f"{_logs.subject_of(attempt)} failed\n{error}")
                raise ReportedError(error)
    return None  # A wrapper has suppressed an exception.


class _Conversation:
    """Lines of JSON go to the child's standard input, and come back over a pipe of their own."""

    def __init__(self, attempt: _core.Attempt, parent: Parent) -> None:
        self._attempt, self._parent = attempt, parent
        self._unfinished = bytearray()
        self._outcome: tuple[str, str] | None = None
        self._is_listening = False
        self._telling = threading.Lock()

    def hold(self, request: object) -> tuple[str, str]:
        """Returns "returned" and the result as JSON, "skipped" and why, or "failed" and why."""
        attempt, parent = self._attempt, self._parent
        sinks: dict[str, Sink] = {"channel": self._hear}
        if attempt.captures:
            sinks |= {"stdout": self._copier(1), "stderr": self._copier(2)}
        command = [interpreter.find() or sys.executable, "-P", "-c", _BOOTSTRAP]
        attempt.hold_timeout()
        child = Child(command, attempt, parent, sinks, os.environ, stdin=subprocess.PIPE)
        assert child.process.stdin is not None
        self._stdin = child.process.stdin
        child.before_sigterm = parent.on_drain[attempt.claim] = self._tell_news
        try:
            status = child.wait(cleans_up_after_failure=True, first=lambda: self._tell(request))
        finally:
            del parent.on_drain[attempt.claim]
            with self._telling, suppress(OSError):
                self._stdin.close()
        early = " before the handler returned" if status >= 0 else ""
        return self._outcome or ("failed", f"its process {describe(status, attempt)}{early}")

    def _copier(self, stream: int) -> Sink:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def copy(data: bytes) -> None:
            self._attempt.write(decoder.decode(data, final=not data))
            show(stream, data)

        return copy

    def _tell(self, message: object) -> None:
        with self._telling, suppress(OSError, ValueError):
            self._stdin.write(json.dumps(message).encode() + b"\n")
            self._stdin.flush()

    def _tell_news(self) -> None:
        if self._is_listening and (self._attempt.reason or self._parent.stopping.is_set()):
            self._tell(self._attempt.observe() or "draining")

    def _hear(self, data: bytes) -> None:
        self._unfinished += data
        if b"\n" in data:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            for line in filter(None, lines):
                # A process that the child forked may have been killed in mid-line.
                with suppress(ValueError):
                    self._act_on(*json.loads(line))

    def _act_on(self, kind: str, content: Any) -> None:
        match kind:
            case "listening":
                self._is_listening = True
                self._tell_news()
            case "started":
                self._attempt.start_timeout()
            case "interrupted":
                self._attempt.interrupt()
            case "outcome":
                self._outcome = self._outcome or (content[0], content[1])
            case "log":
                record = logging.makeLogRecord(content)
                if logging.getLogger(record.name).isEnabledFor(record.levelno):
                    _logs.emit(record)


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
