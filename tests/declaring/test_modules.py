"""Module jobs and time events."""

import inspect
import threading
import types
from datetime import date

import pytest

from support import at, eventually, states
from zenzip import App, InvalidScheduleError


def noop():
    pass


def module(cron):
    made = types.ModuleType("shop.jobs")
    made.cron = cron
    return made


def test_include_by_name_with_a_module_that_never_imports_zenzip(app, clock, tmp_path, monkeypatch):
    source = "apps = []\ncron = {'sync': {'every': 900, 'run': lambda tick: apps.append(tick.app)}}"
    (tmp_path / "plain_jobs.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    app.include("plain_jobs")
    app.start()
    app.include("plain_jobs", name="shop")
    clock.advance("15m")
    assert [status.name for status in app.status()] == ["plain_jobs:sync", "shop:sync"]
    assert __import__("plain_jobs").apps[-2:] == [app, app]


def test_module_jobs_have_their_own_defaults(app, clock):
    jobs = {
        "slow": {"every": "10m", "run": lambda tick: tick.signal.wait("5m")},
        "late": {"every": "day", "run": noop},
        "failing": {"every": "week", "run": lambda: 1 / 0},
    }
    app.include(module(jobs), name="m")
    app.start()
    clock.advance("15m")
    assert app.status("m:slow").next_fire == at("2027-01-04T00:25")
    app.pause("m:slow")
    clock.jump("7d12h")
    assert states(app, "m:late") == ["missed", "succeeded"]
    clock.advance("1d")
    assert (app.status("m:failing").pending, app.status("m:failing").failures) == (1, 29)


@pytest.mark.parametrize(
    ("job", "first"),
    [
        ({"every": "hour"}, "2027-01-04T06:00+05:30"),
        ({"every": "Hour", "at": {"minute": 45, "second": 5}}, "2027-01-04T05:45:05+05:30"),
        ({"every": "day", "at": {"hour": 3}}, "2027-01-05T03:00+05:30"),
        ({"every": "day", "timezone": "Asia/Tokyo"}, "2027-01-05T00:00+09:00"),
        ({"every": "week"}, "2027-01-11T00:00+05:30"),
        ({"every": "week", "at": {"weekday": "SUNDAY", "hour": 12}}, "2027-01-10T12:00+05:30"),
        ({"every": "week", "at": {"weekday": "thu"}}, "2027-01-07T00:00+05:30"),
    ],
)
def test_calendar_timing_is_in_the_apps_zone_unless_the_job_names_one(apps, clock, job, first):
    app = apps(":memory:", clock=clock, timezone="Asia/Kolkata")
    app.include(module({"x": {**job, "run": noop}}))
    app.start()
    assert app.status("shop.jobs:x").next_fire.isoformat() == at(first).isoformat()


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"every": "day"}, "'run'"),
        (noop, "must be a mapping"),
        ({"every": "day", "run": "cleanup"}, "not callable"),
        ({"every": "hour", "at": {"minute": 60}, "run": noop}, "minute is 60"),
        ({"every": "hour", "at": {"hour": 1}, "run": noop}, "does not fit"),
        ({"every": "hour", "jitter": 1801, "run": noop}, "half the period"),
    ],
)
def test_one_bad_job_registers_none_of_its_module(job, cause):
    app = App(":memory:")
    with pytest.raises(InvalidScheduleError, match=f"'shop.jobs:bad'.*{cause}"):
        app.include(module({"good": {"every": 5, "run": noop}, "bad": job}))
    assert app.check() == []


def test_a_name_taken_in_the_store_registers_none_of_a_late_module(app):
    app.start()
    app.add("shop.jobs:taken", "@daily", handler="h")
    with pytest.raises(InvalidScheduleError, match="has that name"):
        app.include(module({name: {"every": 5, "run": noop} for name in ("good", "taken")}))
    assert (app.check(), len(app.status())) == ([], 1)


@pytest.mark.parametrize("cron", [None, [], "0 9 * * *"])
def test_cron_must_be_a_mapping(cron):
    with pytest.raises(InvalidScheduleError, match=r"'shop\.jobs'.*must be a mapping"):
        App(":memory:").include(module(cron))


def test_an_unknown_event_is_refused():
    with pytest.raises(InvalidScheduleError, match=r"'cron:minute'.*use 'cron:hour'"):
        App(":memory:").on("cron:minute")


def test_events_fire_once_over_all_processes_in_the_apps_zone(new_app, clock):
    hours, days = [], []
    for app in (new_app(timezone="Asia/Kolkata") for _ in range(2)):
        app.on("cron:hour", hours.append)
        app.start()

    @app.on("cron:day")
    async def daily(event):
        days.append(event)

    new_app().start()
    clock.advance("1d")
    assert [event.hour for event in hours] == [*range(6, 24), *range(6)]
    [day] = days
    assert (day.date, day.weekday, day.hour) == (date(2027, 1, 5), "tuesday", 0)
    assert day.time.isoformat() == "2027-01-05T00:00:00+05:30"
    assert inspect.iscoroutinefunction(daily)


def test_a_missed_event_is_caught_up_once(app, clock):
    events = []
    app.on("cron:hour", events.append)
    with app:
        pass
    clock.jump("5h30m")
    with app:
        clock.advance(0)
    assert [event.hour for event in events] == [5]


def test_a_failing_listener_is_logged_and_the_others_hear_it_once(app, clock, caplog):
    events = []
    app.on("cron:hour", lambda: 1 / 0)
    app.on("cron:hour", events.append)
    app.start()
    clock.advance("1h59m")
    assert len(events) == 1
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]
    assert "ZeroDivisionError" in app.history("cron:hour")[0].error


def test_a_hung_listener_keeps_nobody_from_this_event_or_the_next(new_app):
    """Triggered, since the test clock would wait for the hang."""
    app, release, events = new_app(threads=1), threading.Event(), []
    app.on("cron:hour", lambda: release.wait(30))
    app.on("cron:hour", events.append)
    app.start()
    for count in (1, 2):
        app.trigger("cron:hour")
        eventually(lambda count=count: len(events) == count)
    release.set()


def test_off_removes_a_listener_and_leaves_the_event_to_other_processes(new_app, clock):
    first, second, heard = new_app(), new_app(), []
    subscription = first.on("cron:hour", lambda: heard.append("first"))
    other = second.on("cron:hour", lambda: heard.append("second"))
    first.start()
    second.start()
    subscription.off()
    subscription.off()
    clock.advance("3h")
    assert heard == ["second"] * 3
    other.off()
    assert not first.status("cron:hour").active
    first.on("cron:hour", lambda: heard.append("again"))
    clock.advance("1h")
    assert heard[3:] == ["again"]


def test_a_listener_can_stop_its_app(app, client):
    app.on("cron:hour", lambda: app.stop())
    app.start()
    assert app.trigger("cron:hour").wait(10).state == "succeeded"
    eventually(lambda: client.processes() == [])
