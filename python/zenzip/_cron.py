"""Cron expressions, for use without an app or a store."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import tzdata

from zenzip import _core
from zenzip.errors import InvalidScheduleError

if TYPE_CHECKING:
    from datetime import datetime, tzinfo

_core.search_for_zones(
    [
        *filter(os.path.isabs, os.environ.get("PYTHONTZPATH", "").split(os.pathsep)),
        os.path.join(tzdata.__path__[0], "zoneinfo"),
    ]
)


class Cron:
    """A cron expression in a time zone, with the rules that schedules follow."""

    __slots__ = ("_cron",)

    def __init__(self, expression: str, timezone: str | tzinfo = "UTC") -> None:
        self._cron = _core.Cron(expression, timezone)

    @property
    def expression(self) -> str:
        """In its canonical spelling."""
        return self._cron.expression

    @property
    def timezone(self) -> str:
        return self._cron.timezone

    def next(self, after: datetime | None = None) -> datetime:
        """The first fire strictly after `after`, which is now by default."""
        for fire in self._cron.iter(after):
            return fire
        raise InvalidScheduleError(f"{self!r} does not fire again before the year 10000")

    def iter(self, after: datetime | None = None) -> Iterator[datetime]:
        """Every fire strictly after `after`, in order."""
        return self._cron.iter(after)

    def describe(self) -> str:
        """In English, such as "At 08:00 on Monday to Friday"."""
        return self._cron.describe()

    def __repr__(self) -> str:
        return f"Cron({self.expression!r}, timezone={self.timezone!r})"

    def __reduce__(self) -> tuple[type[Cron], tuple[str, str]]:
        return Cron, (self.expression, self.timezone)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cron) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))
