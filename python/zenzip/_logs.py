"""Writes to the `zenzip` logger from the scheduler's threads."""

import atexit
import logging
import os
import traceback

from zenzip import _core
from zenzip._flood import Limiter
from zenzip._tracebacks import format_error
from zenzip._wording import printable

log = logging.getLogger("zenzip")


def _write(level: int, message: str) -> None:
    emit(log.makeRecord(log.name, level, "", 0, "%s", (printable(message),), None))


_limiter = Limiter(_write)
flush = _limiter.flush
atexit.register(flush)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limiter.reset)


def _is_wanted(level: int, text: str) -> bool:
    return log.isEnabledFor(level) and _limiter.admits(level, text)


def failure(subject: str, error: BaseException) -> str:
    """Logs that `subject` failed, and returns the traceback."""
    text = format_error(error)
    if _is_wanted(logging.ERROR, f"{subject} failed\n{text}"):
        details = (type(error), error, error.__traceback__)
        record = log.makeRecord(log.name, logging.ERROR, "", 0, "%s failed", (subject,), details)
        record.exc_text = printable(text)
        emit(record)
    return text


def emit(record: logging.LogRecord) -> None:
    """Catches errors from log handlers, which would otherwise end a scheduler thread."""
    try:
        logging.getLogger(record.name).handle(record)
    except Exception:
        traceback.print_exc()


def write(level: int, message: str) -> None:
    if _is_wanted(level, message):
        _write(level, message)


def lacks_threads(error: Exception) -> None:
    write(logging.WARNING, f"runs may wait, as no thread can be started: {error}")


def forward(engine: _core.Engine) -> None:
    """Logs the records that the core has queued."""
    for level, message in engine.take_logs():
        write(level, message)


def subject_of(attempt: _core.Attempt) -> str:
    kind = "handler" if attempt.cause == "enqueued" else "schedule"
    return f"{kind} {attempt.schedule!r}: run {attempt.run_id}, attempt {attempt.number},"
