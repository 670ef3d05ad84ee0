"""Reads the times that people type, at the command line or in the dashboard."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from zenzip import _core, _zones
from zenzip.errors import InvalidScheduleError

_DAY = timedelta(days=1)
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}


class BadTimeError(InvalidScheduleError):
    """The text names no time, or two."""


def instant(text: str, zone: str) -> datetime:
    """From ISO 8601 or "now". Without an offset it is read in `zone`. A day means its start."""
    place = _place(zone)
    if text == "now":
        return datetime.now(UTC)
    if day := _day(text, place):
        return _start_of(day, place)
    # A time that was copied from a table ends with its zone's abbreviation.
    bare, abbreviation = re.fullmatch(r"\s*(.*?)(?: ([A-Z]{3,5}))?\s*", text, re.DOTALL).groups()  # type: ignore[union-attr]
    try:
        moment = datetime.fromisoformat(bare)
    except ValueError:
        raise BadTimeError(
            f"{text!r} is not a time; write one such as 2027-03-01, 2027-03-01T09:30, "
            "2027-03-01T09:30+01:00 or now; --since and --until also take 06:00 or 2h"
        ) from None
    if not date.min.year < moment.year < date.max.year:
        raise BadTimeError(f"{text} is before the year 2, or after 9998")
    if moment.tzinfo is not None:
        return moment
    first, second = (moment.replace(tzinfo=place, fold=fold) for fold in (0, 1))
    if abbreviation:
        for it in (first, second, moment.replace(tzinfo=UTC)):
            if it.tzname() == abbreviation:
                return it
        raise BadTimeError(f"{abbreviation} is not the time in {place} then; give an offset")
    if first.utcoffset() == second.utcoffset():
        return first
    fault = "happens twice" if first.timestamp() < second.timestamp() else "does not exist"
    raise BadTimeError(
        f"{text} {fault} in {place}, as the clocks change; give an offset, as in "
        f"{first.isoformat()}"
    )


def nearest(text: str, zone: str, *, is_ahead: bool) -> datetime:
    """It also takes a duration from now, and a time of day for the next or the last such time."""
    place, sign = _place(zone), 1 if is_ahead else -1
    now = datetime.now(place)
    if ":" in text:
        with suppress(ValueError):
            clock = time.fromisoformat(text.strip().zfill(5))
            today = datetime.combine(now, clock, clock.tzinfo or place)
            return today if (today > now) == is_ahead else today + sign * _DAY
    # A bare number could be a date.
    elif not text.isdecimal():
        with suppress(InvalidScheduleError):
            length = timedelta(seconds=_core.seconds("time", text.removesuffix(" ago")))
            return (now.astimezone(UTC) + sign * length).astimezone(place)
    return instant(text, zone)


def period(since: str | None, until: str | None, zone: str) -> list[datetime | None]:
    """A stretch of the past. Either end may be open."""
    first, last = (nearest(it, zone, is_ahead=False) if it else None for it in (since, until))
    if first and last and last <= first and until and re.fullmatch(r"\d+(:\d+)+", until):
        last += _DAY
    if first and last and last <= first:
        raise BadTimeError(f"--until, {last:%c %Z}, must be later than --since, {first:%c %Z}")
    return [first, last]


def span(start: str, end: str | None, zone: str) -> tuple[datetime, datetime]:
    """Without an end, a day means all of it, and a time that one second."""
    first = instant(start, zone)
    if end:
        return first, instant(end, zone)
    day = _day(start, _place(zone))
    if day is None:
        return first, first + timedelta(seconds=1)
    return first, _start_of(day + _DAY, _place(zone))


def _place(zone: str) -> tzinfo:
    return _zones.tzinfo(_core.Declarer(zone, None).timezone if zone == "local" else zone)


def _day(text: str, place: tzinfo) -> date | None:
    if text in _DAYS:
        return datetime.now(place).date() + _DAYS[text] * _DAY
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        return None
    return day if date.min.year < day.year < date.max.year else None


def _start_of(day: date, place: tzinfo) -> datetime:
    return datetime.combine(day, time(), place)
