"""Keeps libraries from logging while they handle a secret URL."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple


class Withheld(NamedTuple):
    record: logging.LogRecord
    error: type[BaseException] | None
    """The kind of exception that was being handled when it was logged."""


_withheld: ContextVar[list[Withheld]] = ContextVar("zenzip.withheld")


@contextmanager
def silenced() -> Iterator[list[Withheld]]:
    """What this thread logs goes to the list, and nowhere else."""
    _install()
    withheld: list[Withheld] = []
    token = _withheld.set(withheld)
    try:
        yield withheld
    finally:
        _withheld.reset(token)


@cache
def _install() -> None:
    # Error trackers hook `callHandlers`, so records have to be stopped before that.
    handle = logging.Logger.handle

    def handle_unless_silenced(self: logging.Logger, record: logging.LogRecord) -> None:
        if (withheld := _withheld.get(None)) is None:
            handle(self, record)
        else:
            withheld.append(Withheld(record, sys.exc_info()[0]))

    logging.Logger.handle = handle_unless_silenced  # type: ignore[method-assign]
