import pickle
import random
from datetime import date, timedelta
from itertools import islice

import holidays
import pytest

from support import at, states
from support.cli import printed
from support.sql import query
from zenzip import App, Calendar, Client, Cron, InvalidScheduleError
from zenzip.testing import Clock

OFFICE = Calendar(holidays="DE-BY", closed=[date(2027, 12, 24)])


def fires(options, now, count=3):
    with App(":memory:", clock=Clock(at(now))) as app:
        app.schedule("x", options, print)
        return [fire.isoformat()[:16] for fire in app.upcoming("x", count)]


@pytest.mark.parametrize(
    ("when_closed", "days"),
    [
        ("skip", ["2027-11-25", "2028-01-25"]),
        ("next", ["2027-11-25", "2027-12-27"]),
        ("previous", ["2027-11-25", "2027-12-23"]),
    ],
)
def test_a_tick_on_a_closed_day_is_dropped_or_moved(when_closed, days):
    options = {"cron": "0 9 25 * *", "calendar": OFFICE, "when_closed": when_closed}
    assert fires(options, "2027-11-01", 2) == [f"{day}T09:00" for day in days]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"at": {"business_day": 3, "hour": 9}}, ["01-07T09:00", "02-03T09:00"]),
        ({"at": {"business_day": -1}}, ["01-29T00:00", "02-26T00:00"]),
        ({"at": {"business_day": 1}, "step": 3}, ["01-04T00:00", "04-01T00:00"]),
    ],
)
def test_business_days_are_counted_in_the_month(options, expected):
    found = fires({"every": "month", "calendar": OFFICE, **options}, "2027-01-01", 2)
    assert [fire[5:] for fire in found] == expected


@pytest.mark.parametrize("seed", range(30))
def test_random_calendars_agree_with_moving_each_tick(seed):
    rng, first = random.Random(seed), at("2027-01-04")
    dates = [first.date() + timedelta(days) for days in rng.sample(range(-10, 120), 40)]
    weekend = rng.sample(["mon", "tue", "wed", "thu", "fri", "sat", "sun"], rng.randint(0, 4))
    calendar = Calendar(weekend=weekend, closed=dates[:30], open=dates[30:])
    cron = rng.choice(["0 9,17 * * *", "30 8 1,15,L * *", "0 */5 * * SAT,MON", "0 0 * * *"])
    way, step = rng.choice([("skip", 0), ("next", 1), ("previous", -1)])

    def is_open(day):
        usually = f"{day:%a}".lower() not in weekend and day not in dates[:30]
        return usually or day in dates[30:]

    expected, last = set(), first + timedelta(100, 1)
    for tick in islice(Cron(cron).iter(first - timedelta(60)), 900):
        while step and not is_open(tick.date()):
            tick += timedelta(step)
        if is_open(tick.date()) and first < tick < last:
            expected.add(tick)

    clock = Clock(first)
    with App(":memory:", clock=clock) as app:
        app.schedule("x", cron, list, calendar=calendar, when_closed=way, grace=0)
        assert [tick for tick in app.upcoming("x", 900) if tick < last] == sorted(expected)
        clock.jump(last - first)
        assert sum(run.count for run in app.history("x")) == len(expected)


@pytest.mark.parametrize("when_closed", ["previous", "next"])
@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize("restart", ["2027-01-14T12:00", "2027-01-16T12:00"])
def test_a_changed_calendar_neither_loses_nor_repeats_a_tick(
    new_app, clock, when_closed, closes, restart
):
    for is_closed, until in [(not closes, restart), (closes, "2027-01-31")]:
        calendar = Calendar(closed=["2027-01-15"] * is_closed)
        with new_app() as app:
            app.schedule(
                "pay",
                "0 9 15 * *",
                list,
                calendar=calendar,
                when_closed=when_closed,
                catchup="run_once",
            )
            clock.advance(at(until) - clock.now)
            runs = states(app, "pay")
    assert runs == ["succeeded"]


def test_places_markets_and_their_weekends():
    assert not Calendar("nyse").is_open(date(2027, 3, 26))
    assert Calendar("US").is_open(date(2027, 3, 26))
    assert not Calendar(["US", "GB-ENG"]).is_open(date(2027, 3, 26))
    assert [Calendar("SA").is_open(date(2027, 1, day)) for day in (8, 9, 10)] == [
        False,
        False,
        True,
    ]
    assert pickle.loads(pickle.dumps(OFFICE)) == OFFICE != Calendar("DE-BY")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"calendar": Calendar("XX")}, "no holidays for 'XX'"),
        (lambda: {"calendar": Calendar("DE-XX")}, "DE has .*BY"),
        (lambda: {"calendar": Calendar(weekend=[5, 6])}, "must be a name"),
        (lambda: {"calendar": Calendar(closed=["24.12.2027"])}, "'2027-12-24'"),
        (lambda: {"calendar": Calendar(closed="2027-12-24", open="2027-12-24")}, "both closed"),
        (lambda: {"calendar": Calendar(holidays.US())}, "by code"),
        (lambda: {"calendar": "US"}, "must be a zenzip.Calendar"),
        (lambda: {"when_closed": "next"}, "goes with calendar"),
        (lambda: {"calendar": OFFICE, "cron": "0 9 * * SUN"}, "all its days are closed"),
        (lambda: {"calendar": OFFICE, "cron": None, "every": "1h"}, "goes with times of day"),
        (lambda: {"cron": None, "every": "month", "at": {"business_day": 24}}, "never fires"),
    ],
)
def test_refused(make, cause):
    with pytest.raises(InvalidScheduleError, match=cause):
        App().schedule("x", {"cron": "@daily", **make()}, print)


def test_many_schedules_store_it_once_and_any_process_reads_it(store, clock, client, app):
    options = {"handler": "h", "cron": "0 9 * * *", "calendar": OFFICE}
    client.add_many({"name": f"x{number}", **options} for number in range(50))
    assert query(store, "SELECT count(*) FROM cron_calendar") == [(1,)]
    app.handler("h", lambda: None)
    app.start()
    clock.advance("7d")
    assert [run.scheduled_at.day for run in app.history("x7")] == [8, 7, 5, 4]
    assert app.status("x7").description == "At 09:00, on business days in DE-BY"
    for number in range(50):
        client.remove(f"x{number}")
    client.prune("1d")
    assert query(store, "SELECT count(*) FROM cron_calendar") == [(0,)]


PROGRAM = """
    import holidays
    from datetime import UTC, date, datetime
    from zenzip.testing import Clock

    holidays.__version__, extra = sys.argv[1], sys.argv[2:]
    plain = holidays.country_holidays

    def country_holidays(*arguments, **options):
        place = plain(*arguments, **options)
        place.update(dict.fromkeys(extra, "A new holiday"))
        return place

    holidays.country_holidays = country_holidays
    options = {"cron": "0 9 * * *", "calendar": zenzip.Calendar("US")}
    app = zenzip.App(STORE, clock=Clock(datetime(2027, 1, 4, tzinfo=UTC)))
    app.schedule("declared", options, list)
    with app:
        if len(app.status()) == 1:
            app.add("added", handler="h", **options)
        say("next", *(status.next_fire.day for status in app.status()))
"""


def test_newer_holidays_take_effect_at_the_next_start_and_older_ones_never(launch, store):
    for arguments, day in [(["1.9"], "4"), (["1.10", "2027-01-04"], "5"), (["1.9"], "5")]:
        program = launch(PROGRAM, store, *arguments)
        assert program.expect("next") == [day, day]
        assert program.wait() == 0


def test_the_end_of_the_holidays_is_trouble_in_good_time(apps):
    clock = Clock(at(f"{holidays.US.end_year}-09-01"))
    app = apps(":memory:", clock=clock)
    app.schedule("x", "0 9 * * MON", list, calendar=Calendar("US"))
    app.start()
    assert app.health().ok
    clock.advance("60d")
    [problem] = app.health().problems
    assert (problem.kind, set(states(app, "x"))) == ("calendar", {"succeeded"})
    assert f"known only until {holidays.US.end_year}-12-31" in problem


def test_a_copy_has_the_calendars(sqlite_store, postgres_store):
    with Client(sqlite_store) as source, Client(postgres_store) as target:
        source.add("x", handler="h", cron="@daily", calendar=OFFICE)
        source.add("y", handler="h", after=["x", "z"])
        printed("copy", "--store", sqlite_store, postgres_store)
        assert target.upcoming("x", 30) == source.upcoming("x", 30)
    assert query(postgres_store, "SELECT count(*) FROM cron_link") == [(2,)]


def test_next_says_why_a_date_was_dropped_or_moved(sqlite_store):
    options = ["--holidays", "US", "--from", "2090-12-01", "-n", "1"]
    assert "Mon 2090-12-25 is closed (Christmas Day): dropped" in printed(
        "next", "0 9 25 * *", *options
    )
    with Client(sqlite_store) as client:
        client.add(
            "pay", handler="h", cron="0 9 25 * *", calendar=Calendar("US"), when_closed="previous"
        )
    lines = printed("next", "pay", "--store", sqlite_store, *options[2:]).splitlines()
    assert lines[0].endswith("or else on the previous business day in US (UTC)")
    assert "(Christmas Day): moved" in lines[2] and lines[3].startswith("Fri 2090-12-22 09:00")
