"""What lasts over restarts, deploys and changes of the clock."""

import logging
import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
import tzdata

import zenzip
from support import at, states


def noop():
    pass


@pytest.fixture
def deploy(new_app):
    """Starts an app with one schedule, and returns its status once the app has stopped again."""

    def deploy(spec, **options):
        with new_app() as app:
            app.schedule("x", spec, noop, **options)
            return app.status("x")

    return deploy


def test_the_same_timing_keeps_its_next_fire_however_it_is_spelled(deploy, clock):
    first = deploy({"every": "1h"})
    clock.jump("10m")
    assert deploy({"every": 3600}, retries=2).next_fire == first.next_fire == at("2027-01-04T01:00")

    first = deploy("0 9 * * 1", jitter="30m", timezone="Europe/Berlin")
    weekly = {"every": "week", "at": {"weekday": "MON", "hour": 9}}
    again = deploy(weekly, jitter="30m", timezone="europe/berlin")
    assert (again.spec, again.next_fire) == ("0 9 * * MON Europe/Berlin", first.next_fire)


def test_changed_timing_is_recomputed_from_now(deploy, clock):
    deploy({"every": "1h"})
    clock.jump("10m")
    assert deploy({"every": "2h"}).next_fire == at("2027-01-04T02:10")
    assert deploy("0 9 * * *").next_fire == at("2027-01-04T09:00")
    assert deploy("0 9 * * *", timezone="Europe/Berlin").next_fire == at("2027-01-04T08:00")


def test_a_dropped_schedule_is_dormant_and_keeps_its_history(new_app, clock):
    with new_app() as old:
        old.schedule("x", "@hourly", noop)
        clock.advance("1h")
    with new_app() as new:
        clock.advance("5h")
        assert not new.status("x").active
        assert states(new, "x") == ["succeeded"]
        assert new.health().ok


def test_a_pause_outlives_a_deploy(deploy, client):
    deploy("@hourly")
    client.pause("x")
    assert deploy("@daily").paused


def test_in_a_rolling_deploy_all_follow_the_last_declaration(new_app, clock):
    calls = []
    old, new = new_app(), new_app()
    for app, name, cron in [(old, "old", "@hourly"), (new, "new", "30 * * * *")]:
        app.schedule("both", cron, lambda tick: calls.append(tick.scheduled_at.minute))
        app.schedule(name, "@hourly", lambda tick, app=app: calls.append(tick.app is app))
        app.start()
    clock.advance("1h")
    assert calls == [30, True, True]
    new.stop()
    clock.advance("1h")
    assert sorted(calls[3:]) == [0, True]
    assert {s.name: s.active for s in old.status()} == {"both": True, "new": False, "old": True}


def test_a_failed_start_stores_nothing(app, client):
    client.add("taken", "@daily", handler="h")
    app.schedule("fine", "@daily", noop)
    app.schedule("taken", "@daily", noop)
    with pytest.raises(zenzip.InvalidScheduleError, match="an added schedule has that name"):
        app.start()
    assert [status.name for status in client.status()] == ["taken"]
    assert client.processes() == []


def test_a_store_in_memory_lasts_as_long_as_its_app(clock):
    app = zenzip.App(":memory:", clock=clock)
    app.schedule("x", "@hourly", noop)
    for _ in range(2):
        with app:
            clock.advance("1h")
            history = states(app)
    assert history == ["succeeded"] * 2


def test_history_keeps_the_last_rows_and_follows_a_changed_length(new_app, clock):
    for length, hours, kept in [(3, 5, [5, 4, 3]), (5, 1, [6, 5, 4, 3]), (2, 1, [7, 6])]:
        with new_app(history=length) as app:
            app.schedule("x", "@hourly", noop)
            clock.advance(timedelta(hours=hours))
            assert [run.scheduled_at.hour for run in app.history("x")] == kept


def test_a_clock_set_back_repeats_no_tick_and_delays_an_interval_by_one_at_most(app, clock):
    cron, interval = [], []
    app.schedule("cron", "@hourly", lambda tick: cron.append(tick.scheduled_at.hour))
    app.schedule("interval", {"every": "10m"}, lambda tick: interval.append(tick.scheduled_at))
    app.start()
    clock.advance("3h")
    clock.jump("-2h")
    clock.advance("10m")
    assert len(interval) == 19
    clock.advance("3h")
    assert cron == [1, 2, 3, 4]
    assert len(set(interval)) == len(interval)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_that_was_days_ahead_is_recomputed_from_now(app, clock, caplog, restarts):
    app.schedule("x", "@hourly", noop)
    app.start()
    clock.jump("30d")
    if restarts:
        app.stop()
    clock.jump("-30d")
    app.start()
    assert app.status("x").next_fire == at("2027-01-04T01:00")
    assert ("zenzip", logging.WARNING) in [
        record[:2] for record in caplog.record_tuples if "clock was wrong" in record[2]
    ]


def test_newer_zone_rules_move_a_stored_fire_and_older_ones_do_not(launch, store, tmp_path):
    """In a made-up future release, Berlin has Tokyo's rules."""
    current, future = Path(tzdata.__file__).parent / "zoneinfo", tmp_path / "zoneinfo"
    (future / "Europe").mkdir(parents=True)
    (future / "tzdata.zi").write_text("# version 2099a\n")
    shutil.copy(current / "Asia/Tokyo", future / "Europe/Berlin")
    script = """
        from datetime import UTC, datetime
        from zenzip.testing import Clock
        app = zenzip.App(STORE, clock=Clock(datetime(2027, 1, 4, 12, tzinfo=UTC)))
        app.schedule("x", "0 9 * * *", print, timezone="Europe/Berlin")
        with app:
            say("next", app.status("x").next_fire.astimezone(UTC).hour)
    """
    newer = os.environ | {"PYTHONTZPATH": str(future)}
    hours = [launch(script, store, env=env).expect("next") for env in [None, newer, None]]
    assert hours == [["8"], ["0"], ["0"]]


def test_skips_on_either_side_of_a_change_of_timing_are_separate_rows(app, clock):
    app.handler("h", lambda tick: tick.signal.wait())
    app.start()
    for every in ("1m", "2m"):
        app.add("x", {"every": every}, handler="h")
        clock.advance("4m")
    assert [run.count for run in app.history(state="skipped")] == [2, 3]


def test_moving_start_keeps_the_ticks_that_it_still_covers_and_records_the_rest(
    deploy, clock, client
):
    options = {"every": "1h", "catchup": "all"}
    deploy(options, start=at("2027-01-01T00:10"))
    assert deploy(options).next_fire == at("2027-01-04T00:10")
    clock.jump("3h")
    assert deploy(options, start=at("2027-01-05")).next_fire == at("2027-01-05")
    assert [(run.state, run.count) for run in client.history()] == [("skipped", 3)]
    assert deploy(options).next_fire == at("2027-01-04T04:00")
