"""Zones, times, durations and expressions as people and other libraries give them."""

import os
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from importlib.resources import files
from zoneinfo import ZoneInfo

import pendulum
import pytest
import pytz
from dateutil import tz

from support import at, states
from support.sql import query
from zenzip import App, Cron, InvalidScheduleError

JULY = at("2027-07-01")


@pytest.mark.parametrize(
    ("zone", "name", "offset"),
    [
        (tz.gettz("Europe/Berlin"), "Europe/Berlin", "+02:00"),
        (tz.UTC, "UTC", "+00:00"),
        (tz.tzoffset(None, -12_600), "UTC-03:30", "-03:30"),
        (pytz.timezone("Asia/Tokyo"), "Asia/Tokyo", "+09:00"),
        (pendulum.timezone("Asia/Tokyo"), "Asia/Tokyo", "+09:00"),
        (timezone(timedelta(hours=2)), "UTC+02:00", "+02:00"),
        ("UTC+2", "UTC+02:00", "+02:00"),
        ("gmt-0530", "UTC-05:30", "-05:30"),
        ("+05:30", "UTC+05:30", "+05:30"),
    ],
)
def test_zones(client, zone, name, offset):
    client.add("x", handler="h", cron="0 9 1 7 *", timezone=zone)
    status = client.status("x")
    assert (status.timezone, status.next_fire.isoformat()) == (name, f"2027-07-01T09:00:00{offset}")


class NaT(datetime):
    """As pandas' missing time, it equals nothing and has no offset."""

    __hash__ = None

    def __ne__(self, other):
        return True

    def utcoffset(self):
        raise ValueError("NaTType does not support utcoffset")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"timezone": "EST"}, "'America/New_York' .* 'Etc/GMT\\+5'"),
        ({"timezone": ZoneInfo("MST")}, "America/Denver"),
        ({"timezone": timezone(timedelta(0), "GMT")}, "'local'"),
        ({"timezone": timezone(timedelta(hours=2), "CEST")}, "'local'"),
        ({"timezone": tz.tzlocal()}, "'local'"),
        ({"timezone": "UTC+25"}, "no such time zone"),
        ({"start": NaT(1, 1, 1)}, "missing time"),
        ({"start": "2027-06-01T09:00"}, "with an offset"),
        ({"timeout": pendulum.duration(months=1)}, "months vary"),
        ({"timeout": "P1M"}, "months vary"),
        ({"cron": "@every_minute"}, r"write '\* \* \* \* \*'"),
        ({"cron": "0 0 0 ? * 2"}, "Quartz reads 2 as Monday and cron as Tuesday"),
        ({"cron": "0 0 31 2 *"}, "'@manual'"),
    ],
)
def test_refused(options, cause):
    with pytest.raises(InvalidScheduleError, match=cause):
        App().schedule("x", {"cron": "@daily", **options}, print)


def test_a_stored_schedule_in_est_still_opens(client, store):
    client.add("x", handler="h", cron="@daily", timezone="Japan")
    query(store, "UPDATE cron_schedule SET definition = replace(definition, 'Japan', 'EST')")
    assert client.status("x").timezone == "EST"


@pytest.mark.parametrize(
    ("setting", "name"), [("Asia/Tokyo", "Asia/Tokyo"), (":/usr/share/zoneinfo/Japan", "Japan")]
)
def test_local_is_the_machines_zone(setting, name):
    code = "import zenzip; print(zenzip.Cron('@daily', 'local').timezone)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"TZ": setting}
    )
    assert printed.decode().strip() == name


def with_rules_of(name, key):
    with files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return ZoneInfo.from_file(file, key=key)


@pytest.mark.parametrize(
    ("once", "expected"),
    [
        (datetime(2027, 6, 1, 9, tzinfo=pytz.timezone("America/New_York")), "2027-06-01T13:00"),
        (
            datetime(2027, 6, 1, 9, tzinfo=with_rules_of("Japan", "Europe/Berlin")),
            "2027-06-01T07:00",
        ),
        (
            datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
            "2027-10-31T01:30",
        ),
        (datetime(2027, 3, 28, 2, 30, tzinfo=ZoneInfo("Europe/Berlin")), "2027-03-28T01:30"),
        ("2027-06-01T09:00:00Z", "2027-06-01T09:00"),
        ("2027-06-01 09:00+02:00", "2027-06-01T07:00"),
    ],
)
def test_a_time_means_what_the_clock_shows_in_its_zone(client, once, expected):
    client.add("x", handler="h", once=once)
    assert client.status("x").next_fire == at(expected)


@pytest.mark.parametrize(("text", "spec"), [("PT15M", "every 15m"), ("P1DT2H", "every 1d2h")])
def test_iso_durations(client, text, spec):
    client.add("x", handler="h", every=text)
    assert client.status("x").spec == spec


@pytest.mark.parametrize(("ago", "runs"), [(0.2, 1), (59, 1), (61, 0)])
def test_a_start_within_grace_runs_at_once_the_first_time(new_app, clock, ago, runs):
    for _ in range(2):
        with new_app() as app:
            app.schedule("x", {"every": "1h", "start": clock.now - timedelta(0, ago)}, list)
            clock.advance(5)
            assert states(app, "x") == ["succeeded"] * runs


def test_jitter_stops_at_the_end(client):
    end = at("2027-01-04T01:00:30")
    client.add_many(
        {"name": str(n), "handler": "h", "cron": "@hourly", "jitter": "30m", "end": end}
        for n in range(50)
    )
    fires = {status.next_fire for status in client.status()}
    assert len(fires) == 50 and max(fires) <= end


@pytest.mark.parametrize(
    ("expression", "first"),
    [
        ("0 0 12 1/1 * ? *", "2027-07-01T12:00"),
        ("0 0 L-1 * *", "2027-07-30T00:00"),
        ("0 0 L-28 2 *", "2028-02-01T00:00"),
        ("0 0 * * L5", "2027-07-30T00:00"),
        ("0 9 */100,1-7 * MON", "2027-07-05T09:00"),
    ],
)
def test_expressions_of_other_schedulers(expression, first):
    assert Cron(expression).next(JULY) == at(first)


def test_a_step_from_zero_follows_the_wall_clock():
    assert Cron("0 0 0/1 * * ?") == Cron("0 */1 * * *")
