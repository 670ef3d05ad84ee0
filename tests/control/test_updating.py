"""Reading a schedule's options back, and changing some of them."""

import math
import pickle
from datetime import time

import pytest

from support import at
from zenzip import Calendar, InvalidScheduleError, Options, UnknownScheduleError

START = at("2027-02-02T09:00")


@pytest.mark.parametrize(
    "timing",
    [
        {"cron": "0 9 * * MON-FRI", "timezone": "Asia/Tokyo"},
        {"cron": "@manual"},
        {"every": "1h30m", "interval_from": "finish"},
        {"every": "week", "step": 2, "at": {"weekday": "tue", "hour": 9}, "start": START},
        {"every": "month", "at": {"business_day": -1}, "calendar": Calendar("US")},
        {"cron": "0 9 1 * *", "calendar": Calendar(closed=["2027-02-01"]), "when_closed": "next"},
        {"rrule": "FREQ=DAILY;COUNT=3", "start": START},
        {"once": START},
        {"after": ["a", "b"]},
    ],
)
def test_options_are_as_they_were_given_and_make_a_copy(client, timing):
    given = {**timing, "retries": math.inf, "timeout": "2m", "history": "30d", "args": {"a": [1]}}
    client.add("x", handler="h", **given)
    status = client.status("x")
    assert status.options.items() >= given.items()
    client.add("copy", handler=status.handler, **status.options)
    assert client.status("copy").options == pickle.loads(pickle.dumps(status)).options
    assert client.upcoming("copy") == client.upcoming("x")


def test_no_option_is_left_out(client):
    client.add("x", "@daily", handler="h")
    of_other_timings = {"every", "once", "rrule", "after", "at", "step", "interval_from"}
    left_out = {*of_other_timings, "calendar", "when_closed", "renamed_from", "ping"}
    assert Options.__annotations__.keys() - client.status("x").options.keys() == left_out


@pytest.mark.parametrize(
    ("changes", "gone"),
    [
        ({"retries": 5}, []),
        ({"at": "10:30"}, []),
        ({"timezone": "UTC", "args": {"b": 2}}, []),
        ({"timeout": None}, []),
        ({"cron": "0 7 * * *"}, ["every", "at"]),
    ],
)
def test_update_changes_only_what_it_is_given(client, changes, gone):
    options = {"every": "day", "at": time(9), "timezone": "Japan", "timeout": 60, "args": {"a": 1}}
    client.add("x", handler="h", **options, calendar=Calendar())
    client.pause("x")
    before = client.status("x").options
    client.update("x", **changes)
    after = client.status("x")
    assert after.options == {key: it for key, it in (before | changes).items() if key not in gone}
    assert (after.paused, after.handler) == (True, "h")


def test_update_keeps_the_next_fire_and_refuses_what_it_cannot_change(app, clock):
    app.schedule("declared", "@daily", list)
    app.start()
    app.add("x", every="1h", handler="h")
    clock.advance("20m")
    app.update("x", handler="other", retries=1)
    assert (app.status("x").next_fire, app.status("x").handler) == (at("2027-01-04T01:00"), "other")
    with pytest.raises(InvalidScheduleError, match="declared in code"):
        app.update("declared", retries=1)
    with pytest.raises(InvalidScheduleError, match="did you mean 'retries'"):
        app.update("x", retires=1)
    with pytest.raises(UnknownScheduleError):
        app.update("missing", retries=1)
