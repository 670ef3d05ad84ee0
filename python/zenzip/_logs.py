"""Writes to the `zenzip` logger from the scheduler's threads."""

import logging
import traceback

from zenzip import _core
from zenzip._tracebacks import format_error
from zenzip._wording import printable

log = logging.getLogger("zenzip")


def failure(subject: str, error: BaseException) -> str:
    """Logs that `subject` failed, and returns the traceback."""
    text = format_error(error)
    if log.isEnabledFor(logging.ERROR):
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
    if log.isEnabledFor(level):
        emit(log.makeRecord(log.name, level, "", 0, "%s", (printable(message),), None))


def lacks_threads(error: Exception) -> None:
    write(logging.WARNING, f"runs may wait, as no thread can be started: {error}")


def forward(engine: _core.Engine) -> None:
    """Logs the records that the core has queued."""
    for level, message in engine.take_logs():
        write(level, message)


def subject_of(attempt: _core.Attempt) -> str:
    kind = "handler" if attempt.cause == "enqueued" else "schedule"
    return f"{kind} {attempt.schedule!r}: run {attempt.run_id}, attempt {attempt.number},"
