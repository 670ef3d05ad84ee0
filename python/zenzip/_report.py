"""Logs a failure, and words it for the store."""

import logging
import os
import traceback

from zenzip import _core
from zenzip._handlers import ReportedError

log = logging.getLogger("zenzip")

_PACKAGE = os.path.dirname(__file__) + os.sep
# Tabs and newlines stay; anything else could steer the terminal that shows the log.
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


def describe(error: BaseException) -> str:
    """Its traceback, from the first frame that is the user's."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(error.with_traceback(frames))).rstrip()


def failure(subject: str, error: BaseException) -> str:
    text = describe(error)
    if log.isEnabledFor(logging.ERROR):
        details = (type(error), error, error.__traceback__)
        record = log.makeRecord(log.name, logging.ERROR, "", 0, "%s failed", (subject,), details)
        record.exc_text = printable(text)
        emit(record)
    return text


def printable(text: str) -> str:
    return text.translate(_ESCAPES)


def emit(record: logging.LogRecord) -> None:
    """A broken log handler must not take a thread of the scheduler's with it."""
    try:
        logging.getLogger(record.name).handle(record)
    except Exception:
        traceback.print_exc()


def say(level: int, message: str) -> None:
    if log.isEnabledFor(level):
        emit(log.makeRecord(log.name, level, "", 0, "%s", (printable(message),), None))


def subject_of(attempt: _core.Attempt) -> str:
    return f"schedule {attempt.schedule!r}: run {attempt.run_id}, attempt {attempt.number},"


def fail(attempt: _core.Attempt, error: BaseException) -> None:
    """Ends an attempt whose handler raised. After an abort, raising is what it was asked to do."""
    if isinstance(error, ReportedError):
        attempt.fail(str(error))
    elif attempt.reason is None:
        attempt.fail(failure(subject_of(attempt), error))
    else:
        attempt.fail(describe(error))
