"""Business days."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Self

from zenzip import _core
from zenzip.errors import InvalidScheduleError

if TYPE_CHECKING:
    from holidays import HolidayBase

_EPOCH = date(1970, 1, 1)


class Calendar(_core.Calendar):
    """Which days are open. Give it to a schedule as `calendar`.

    Args:
        holidays: A country, a subdivision or a market of the `holidays` package, such as `"US"`,
            `"DE-BY"` or `"NYSE"`; or a list of them.
        weekend: The weekdays that are closed, by name. By default the country's, or else Saturday
            and Sunday.
        closed: More dates that are closed.
        open: Dates that are open, whatever the rest says.
    """

    __slots__ = ()

    def __new__(
        cls,
        holidays: str | Iterable[str] | None = None,
        *,
        weekend: str | Iterable[str] | None = None,
        closed: Iterable[date | str] = (),
        open: Iterable[date | str] = (),
    ) -> Self:
        for given in (holidays, closed, open):
            # It is a mapping that stays empty until it is asked about a year.
            if type(given).__module__.startswith("holidays."):
                raise InvalidScheduleError("Calendar: name the holidays by code, as holidays='US'")
        code = "+".join(sorted(set(map(_tidy, _listed("holidays", holidays or [])))))
        return super().__new__(
            cls,
            holidays_of(code) if code else None,
            None if weekend is None else _listed("weekend", weekend),
            set(map(_day, _dates("closed", closed))),
            set(map(_day, _dates("open", open))),
        )

    @classmethod
    def _from_core(cls, calendar: _core.Calendar) -> Self:
        holidays, weekend, closed, open = calendar._parts()
        return super().__new__(
            cls, holidays[1] if holidays else None, _names(weekend), closed, open
        )

    @property
    def _given(self) -> dict[str, object]:
        holidays, weekend, closed, open = self._parts()
        given: dict[str, object] = {"holidays": holidays[0]} if holidays else {}
        if weekend is not None:
            given["weekend"] = _names(weekend)
        for name, days in (("closed", closed), ("open", open)):
            if days:
                given[name] = [_EPOCH + timedelta(day) for day in sorted(days)]
        return given

    def is_open(self, day: date) -> bool:
        return self._is_open(_day(day))

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, object]]:
        return (), self._given

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calendar) and self._id == other._id

    def __hash__(self) -> int:
        return self._id

    def __repr__(self) -> str:
        return f"Calendar({', '.join(f'{name}={it!r}' for name, it in self._given.items())})"


def _names(weekdays: set[int] | None) -> list[str] | None:
    names = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
    return None if weekdays is None else [names[day] for day in sorted(weekdays)]


def _day(day: date) -> int:
    return day.toordinal() - _EPOCH.toordinal()


def _listed(name: str, given: object) -> list[str]:
    """Text may hold several, as in "sat,sun"."""
    items = given.replace("+", ",").split(",") if isinstance(given, str) else given
    if not isinstance(items, Iterable) or isinstance(items, dict):
        raise InvalidScheduleError(f"Calendar: {name} takes names, not {type(given).__name__}")
    return list(items)


def _tidy(code: object) -> str:
    if not isinstance(code, str):
        raise InvalidScheduleError(
            "Calendar: holidays takes codes such as 'US'; use closed for dates"
        )
    place, dash, part = code.strip().replace("_", "-").partition("-")
    return place.upper() + dash + (part.upper() if len(part) <= 3 else part)


def _dates(name: str, given: object) -> Iterator[date]:
    for item in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        try:
            day = date.fromisoformat(item.strip()) if isinstance(item, str) else item
        except ValueError:
            day = None
        if isinstance(day, datetime) and day == day and (day.hour, day.minute) == (0, 0):
            day = day.date()
        if not isinstance(day, date) or isinstance(day, datetime):
            raise InvalidScheduleError(
                f"Calendar: {name} has {item!r:.60}; give dates, or text such as '2027-12-24'"
            )
        yield day


@cache
def holidays_of(code: str) -> _core.Holidays:
    """All that the installed `holidays` knows from 1970 on, since Rust cannot ask it later."""
    try:
        import holidays
    except ModuleNotFoundError:
        raise InvalidScheduleError(
            "Calendar(holidays=...) needs an extra: pip install 'zenzip[holidays]'"
        ) from None
    version: str = holidays.__version__  # type: ignore[attr-defined]
    places = [_fill(it) for it in code.split("+")]
    days_by_name: dict[str, list[int]] = {}
    for place, _ in places:
        for day, name in sorted(place.items()):
            days_by_name.setdefault(name, []).append(_day(day))
    working = set.intersection(*(set(place.weekend_workdays) for place, _ in places))
    return _core.Holidays(
        code,
        [int(part) for part in version.split(".") if part.isdecimal()],
        _day(date(min(last_year for _, last_year in places), 12, 31)),
        {(day + 1) % 7 for place, _ in places for day in place.weekend},
        set(map(_day, working)),
        days_by_name,
    )


def _fill(code: str) -> tuple[HolidayBase, int]:
    """Returns it with the last year that it knows in full. It warns of a year that it does not."""
    import holidays

    name, _, part = code.partition("-")
    try:
        # Names would otherwise follow the locale.
        place = holidays.country_holidays(name, subdiv=part or None, language="en_US")
    except (NotImplementedError, TypeError):
        known = holidays.list_supported_countries().get(name)
        hint = (
            f"{name} has {', '.join(known)}" if known else "use one such as 'US', 'DE-BY' or 'NYSE'"
        )
        raise InvalidScheduleError(
            f"Calendar: there are no holidays for {code!r:.60}; {hint}"
        ) from None
    last_year = _EPOCH.year
    for year in range(_EPOCH.year, place.end_year + 1):
        with warnings.catch_warnings(record=True, action="always") as warned:
            place.get(date(year, 1, 1))
        last_year = last_year if warned else year
    return place, last_year
