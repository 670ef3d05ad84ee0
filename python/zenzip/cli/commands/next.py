"""The next command."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta
from typing import Any

import click

from zenzip import _core, _typed_times, _zones
from zenzip import _wording as wording
from zenzip._calendar import Calendar
from zenzip._client import Client
from zenzip._control.context import StoreHandle
from zenzip.cli import output
from zenzip.cli.options import address_option, json_option
from zenzip.errors import InvalidScheduleError, StoreError, UnknownScheduleError


@click.command("next")
@click.argument("expression")
@click.option("--timezone", "--tz", "-z", metavar="ZONE", help="[default: UTC]")
@click.option(
    "--count",
    "--limit",
    "-n",
    type=click.IntRange(1, 100_000),
    metavar="N",
    default=10,
    show_default=True,
    help="How many fires to list.",
)
@click.option("--after", "--from", metavar="TIME", default="now", help="List fires after this.")
@click.option("--start", metavar="TIME", help="The start of a recurrence rule.")
@click.option("--holidays", metavar="CODE", help="A calendar's holidays, such as US or DE-BY.")
@click.option("--weekend", metavar="DAYS", help="A calendar's closed weekdays, such as fri,sat.")
@click.option("--closed", metavar="DATE", multiple=True, help="A date that is closed too.")
@click.option("--open", metavar="DATE", multiple=True, help="A date that is open anyway.")
@click.option("--when-closed", type=click.Choice(["skip", "next", "previous"]))
@address_option
@json_option
def next_fires(
    expression: str,
    count: int,
    after: str,
    store: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Explain a quoted cron expression or RRULE, or a stored schedule, and list its fires."""
    try:
        timing = _read(expression, **given)
    except InvalidScheduleError as refusal:
        # What is no timing may be a name.
        try:
            timing = StoreHandle(store, "UTC", None, create=False).control.timing(expression)
        except (StoreError, UnknownScheduleError):
            if re.fullmatch(r"[A-Za-z][\w:.-]*", expression) and store is not None:
                raise
            raise InvalidScheduleError(str(refusal).removeprefix("schedule 'next': ")) from None
        if any(given.values()):
            raise click.UsageError(
                "a stored schedule has its own zone, start and calendar"
            ) from None
    start = _typed_times.instant(after, timing.timezone).astimezone(_zones.tzinfo(timing.timezone))
    fires = timing.ticks(start, count)
    if not timing.is_civil and expression.strip().lower() != "@manual":
        with Client(store, create=False) as client:
            fires = [fire for fire in client.upcoming(expression, count) if fire > start]
    if as_json:
        return output.json_array(fires)
    output.say(f"{timing.description} ({timing.timezone})\n")
    _list(timing, start, fires)
    if len(fires) < count:
        output.say("No other fire is planned.")


def _read(
    expression: str,
    timezone: str | None,
    start: str | None,
    when_closed: str | None,
    **calendar: Any,
) -> _core.Timing:
    declarer = _core.Declarer(timezone or "UTC", None)
    is_rule = re.search(r"FREQ=|RDATE[:;]", expression, re.IGNORECASE)
    options = {
        "rrule" if is_rule else "cron": expression.replace("\\n", "\n"),
        "timezone": timezone,
        "start": start and _typed_times.instant(start, declarer.timezone),
        "calendar": Calendar(**calendar) if when_closed or any(calendar.values()) else None,
        "when_closed": when_closed,
    }
    return declarer.declare("next", None, options, "schedule").timing


def _list(timing: _core.Timing, start: datetime, fires: list[datetime]) -> None:
    detours = timing.detours(start, fires[-1])[::-1] if fires else []
    previous, known_until = start, timing.holidays_known_until
    for fire in fires:
        today, notes = fire.date().isoformat(), []
        while detours and (detours[-1][1] or detours[-1][0]) <= today:
            day, moved_to, why = detours.pop()
            closed = f"{date.fromisoformat(day):%a %Y-%m-%d} is closed ({why})"
            if moved_to in (None, today):
                notes.append(f"{closed}: {'moved to the date below' if moved_to else 'dropped'}")
        if known_until and today > known_until:
            notes.append(f"holidays are known only until {known_until}")
            known_until = None
        for note in filter(None, [*notes, _clock_change(previous, fire)]):
            output.say(f"  -- {note} --")
        output.say(f"{wording.absolute(fire):<28}  {wording.relative(fire)}")
        previous = fire


def _clock_change(before: datetime, after: datetime) -> str | None:
    shift = (
        (after.utcoffset() or timedelta()) - (before.utcoffset() or timedelta())
    ).total_seconds()
    if shift == 0:
        return None
    way = "forward" if shift > 0 else "back"
    return (
        f"clock change: {way} {wording.brief_duration(abs(shift))}, from {before:%Z} to {after:%Z}"
    )
