from datetime import timedelta

import pytest

from support import at
from zenzip.testing import Clock


def noop():
    pass


def draws(apps, now, count=600, **options):
    """When the first tick is due, for many schedules alike, in UTC."""
    app = apps(":memory:", clock=Clock(at(now)), timezone="Europe/Berlin")
    for number in range(count):
        app.schedule(f"x{number}", options, noop)
    app.start()
    return sorted(status.next_fire.timestamp() for status in app.status())


DAILY = {"every": "day", "at": {"hour": 3}, "jitter": "2h"}
SUNDAY = {"every": "week", "at": {"weekday": "sunday", "hour": 12}, "jitter": "12h"}
HOURLY = {"every": "hour", "at": {"minute": 27, "second": 30}, "jitter": 330}


@pytest.mark.parametrize(
    ("options", "now", "start", "end"),
    [
        (DAILY, "2027-01-04T12:00", "2027-01-05T01:00+01:00", "2027-01-05T05:00+01:00"),
        (DAILY, "2027-01-05T02:00+01:00", "2027-01-05T02:00+01:00", "2027-01-05T05:00+01:00"),
        (DAILY, "2027-03-27T12:00", "2027-03-28T01:00+01:00", "2027-03-28T05:00+02:00"),
        (DAILY, "2027-10-30T12:00", "2027-10-31T01:00+02:00", "2027-10-31T05:00+01:00"),
        (SUNDAY, "2027-01-04T12:00", "2027-01-10T00:00+01:00", "2027-01-11T00:00+01:00"),
        (SUNDAY, "2027-03-25T12:00", "2027-03-28T00:00+01:00", "2027-03-29T00:00+02:00"),
        (SUNDAY, "2027-10-28T12:00", "2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00"),
        (HOURLY, "2027-01-04T12:00", "2027-01-04T12:22", "2027-01-04T12:33"),
        ({"every": "1h", "jitter": "30m"}, "2027-01-04", "2027-01-04T00:30", "2027-01-04T01:30"),
    ],
)
def test_around_fills_its_window_and_keeps_to_it(apps, options, now, start, end):
    due = draws(apps, now, jitter_mode="around", **options)
    start, end = at(start).timestamp(), at(end).timestamp()
    edge = (end - start) / 30
    assert start <= due[0] < start + edge
    assert end - edge < due[-1] < end


@pytest.mark.parametrize(("jitter", "longest"), [("10m", 600), ("5h", 3600)])
def test_delay_comes_after_the_tick_and_before_the_next(apps, jitter, longest):
    due = draws(apps, "2027-01-04", cron="@hourly", jitter=jitter)
    delays = [time - at("2027-01-04T01:00").timestamp() for time in due]
    assert 0 <= delays[0] < longest / 30 and longest * 29 / 30 < delays[-1] < longest


def test_it_is_drawn_once_for_all_processes_and_restarts(new_app):
    seen = set()
    for app in (new_app(), new_app(), new_app()):
        app.schedule("x", "@daily", noop, jitter="12h")
        app.start()
        seen.add(app.status("x").next_fire)
    assert len(seen) == 1


@pytest.mark.parametrize("mode", ["delay", "around"])
def test_each_tick_runs_once_at_its_drawn_time_and_keeps_its_own(app, clock, mode):
    ticks = []
    app.schedule("x", "@hourly", ticks.append, jitter="30m", jitter_mode=mode)
    for _ in range(20):
        with app:
            due = app.status("x").next_fire
            clock.advance(due - clock.now)
            assert ticks[-1].fired_at == due
    hours = [at("2027-01-04") + timedelta(hours=hour) for hour in range(1, 21)]
    assert [tick.scheduled_at for tick in ticks] == hours


def test_resuming_does_not_repeat_a_tick_that_ran_early(apps, clock):
    app, ticks = apps(":memory:", clock=clock), []
    for number in range(40):
        app.schedule(f"x{number}", "0 12 * * *", ticks.append, jitter="6h", jitter_mode="around")
    app.start()
    clock.advance("11h59m")
    assert ticks
    for tick in ticks:
        app.pause(tick.schedule)
        app.resume(tick.schedule)
    clock.advance("7h")
    assert len({tick.schedule for tick in ticks}) == len(ticks) == 40
