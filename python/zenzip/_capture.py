"""Copies the log records that are emitted during an attempt to its output.

No handler is added, because one on the root logger would make `basicConfig` do nothing and would
silence the last-resort handler. Records are copied after the program's own handlers have had them.
"""

import logging
import time
import traceback
from contextlib import suppress
from contextvars import ContextVar
from functools import cache

from zenzip import _core

# Set in the context of each attempt, which its tasks inherit.
current_attempt: ContextVar[_core.Attempt] = ContextVar("zenzip.attempt")

# These say things about a run, which its record already holds.
_OWN_LOGGERS = ("zenzip", "zenzip.runs")


@cache
def install() -> None:
    call_handlers = logging.Logger.callHandlers

    def call_handlers_and_capture(self: logging.Logger, record: logging.LogRecord) -> None:
        try:
            call_handlers(self, record)
        finally:
            attempt = current_attempt.get(None)
            if attempt is not None and attempt.captures and record.name not in _OWN_LOGGERS:
                # A record that cannot be formatted is for the program's handlers to report.
                with suppress(Exception):
                    attempt.write(_format(record))

    logging.Logger.callHandlers = call_handlers_and_capture  # type: ignore[method-assign]


def _format(record: logging.LogRecord) -> str:
    """A `Formatter` would change the record, which a queue or a buffer may still hold."""
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
    parts = [f"{stamp} {record.levelname} {record.name}: {record.getMessage()}"]
    if record.exc_text:
        parts.append(record.exc_text)
    elif record.exc_info and record.exc_info[1] is not None:
        parts.append("".join(traceback.format_exception(record.exc_info[1])).rstrip())
    if record.stack_info:
        parts.append(record.stack_info)
    return "\n".join(parts) + "\n"
