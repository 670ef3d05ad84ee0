"""Ticks, overlap and catch-up."""

import threading
from datetime import timedelta

import pytest

import zenzip
from support import at, eventually, states


def times(ticks):
    return [f"{tick.scheduled_at:%H:%M}" for tick in ticks]


def rows(app, name="x"):
    return [(run.state, run.count) for run in reversed(app.history(name, limit=None))]


def test_a_tick_becomes_one_run(app, clock):
    ticks = []
    app.schedule("x", "0 9 * * *", ticks.append, timezone="Asia/Tokyo", args={"n": [1, None]})
    app.start()
    clock.advance(timedelta(days=1, microseconds=-1))
    assert ticks == []
    clock.advance(timedelta(microseconds=1))

    [tick], [run], status = ticks, app.history(), app.status("x")
    assert tick.scheduled_at.isoformat() == "2027-01-05T09:00:00+09:00"
    assert (tick.schedule, tick.attempt, tick.cause, tick.app) == ("x", 1, "timer", app)
    assert (tick.fired_at, tick.args, tick.run_id) == (clock.now, {"n": [1, None]}, run.id)
    assert (run.state, run.started_at, run.finished_at) == ("succeeded", clock.now, clock.now)
    assert (status.queue, status.last_success) == ("zenzip.schedule.x", clock.now)
    assert status.next_fire == clock.now + timedelta(days=1)
    for value, field in [(tick, "attempt"), (run, "state"), (status, "name")]:
        with pytest.raises(AttributeError):
            setattr(value, field, None)


def test_no_run_starts_before_it_is_due_in_real_time(new_app):
    from datetime import UTC, datetime

    lateness, enough = [], threading.Event()

    def note(tick):
        lateness.append(datetime.now(UTC) - tick.scheduled_at)
        if len(lateness) == 50:
            enough.set()

    app = new_app(clock=None)
    app.schedule("x", {"every": "7ms"}, note)
    app.start()
    assert enough.wait(20)
    assert min(lateness) >= timedelta(0)


def test_an_interval_keeps_its_phase_over_slow_runs_and_downtime(app, clock):
    ticks = []
    app.schedule("x", {"every": "10m"}, lambda tick: (ticks.append(tick), tick.signal.wait("1m")))
    with app:
        clock.advance("25m")
    clock.jump("1h")
    with app:
        clock.advance("7m")
    assert times(ticks) == ["00:10", "00:20", "01:30"]


def test_an_interval_from_the_finish_waits_for_the_run_and_its_retries(app, clock):
    def work(tick):
        tick.signal.wait("5m")
        assert tick.attempt > 1 or tick.cause == "manual"

    app.schedule("x", {"every": "10m", "interval_from": "finish", "retries": 1}, work)
    app.start()
    clock.advance("20m")
    assert app.status("x").next_fire is None
    clock.advance("1m")
    assert app.status("x").next_fire == at("2027-01-04T00:31")
    app.trigger("x")
    clock.advance("6m")
    assert app.status("x").next_fire == at("2027-01-04T00:31")
    clock.jump("1h")
    assert states(app) == ["succeeded", "succeeded", "missed"]
    assert app.status("x").next_fire == clock.now + timedelta(minutes=10)


def test_once_fires_once_even_if_its_time_is_past(new_app, clock):
    ticks = []
    for _ in range(2):
        with new_app() as app:
            app.schedule("past", {"once": at("2020-01-01")}, ticks.append)
            app.schedule("soon", {"once": at("2027-01-04T00:30")}, ticks.append)
            clock.advance("1h")
            assert app.status("soon").next_fire is None
    assert [(tick.schedule, tick.cause) for tick in ticks] == [
        ("past", "catchup"),
        ("soon", "timer"),
    ]


def test_start_and_end_bound_the_ticks(app, clock):
    cron, interval = [], []
    bounds = {"start": at("2027-01-04T02:00"), "end": at("2027-01-04T04:00")}
    app.schedule("cron", "@hourly", cron.append, **bounds)
    app.schedule("interval", {"every": "50m"}, interval.append, **bounds)
    app.start()
    clock.advance("1d")
    assert times(cron) == ["02:00", "03:00", "04:00"]
    assert times(interval) == ["02:00", "02:50", "03:40"]
    assert app.status("cron").next_fire is None


def slow(ticks, duration):
    return lambda tick: (ticks.append(tick), tick.signal.wait(duration))


def test_overlap_skip_counts_a_streak_in_one_row_and_warns_sparingly(app, clock, caplog):
    ticks = []
    app.schedule("x", "* * * * *", slow(ticks, "5m30s"))
    app.start()
    clock.advance("7m")
    assert times(ticks) == ["00:01", "00:07"]
    assert rows(app) == [("succeeded", 1), ("skipped", 5), ("running", 1)]
    assert "still pending or running" in app.history(state="skipped")[0].error
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_overlap_queue_runs_one_at_a_time_in_order_however_long_the_queue(app, clock):
    ticks = []
    end = clock.now + timedelta(minutes=300)
    app.schedule("x", "* * * * *", slow(ticks, "10m"), overlap="queue", end=end)
    app.start()
    clock.advance("300m")
    assert (app.status("x").running, app.status("x").pending) == (1, 270)
    assert len(app.history("x", state="pending", limit=None)) == 270
    clock.advance("3000m")
    assert [tick.scheduled_at for tick in ticks] == [
        at("2027-01-04") + timedelta(minutes=minute) for minute in range(1, 301)
    ]


def test_overlap_allow_is_capped_over_all_processes(new_app, clock):
    for app in (new_app(), new_app()):
        app.schedule("x", "* * * * *", slow([], "1h"), overlap="allow", concurrency=3)
        app.start()
    clock.advance("5m")
    assert (app.status("x").running, app.status("x").pending) == (3, 2)


def test_a_backlog_is_capped(apps, clock, caplog):
    app = apps(":memory:", clock=clock)
    app.schedule("x", {"every": 1}, slow([], None), overlap="queue")
    app.start()
    clock.advance(10_005)
    assert app.status("x").pending + app.status("x").running == 10_000
    assert app.history("x", state="skipped")[0].count == 5
    assert "backlog is full" in caplog.text


def test_a_run_that_only_waits_to_retry_gives_way(app, clock):
    app.schedule("x", "@hourly", lambda: 1 / 0, retries=5, backoff="40m")
    app.start()
    clock.advance("2h")
    assert [(run.state, run.attempt) for run in app.history()] == [("pending", 1), ("failed", 2)]


def test_ticks_wait_for_a_thread_instead_of_being_missed(new_app, clock):
    app, ticks = new_app(threads=1), []
    app.schedule("hog", {"once": clock.now}, slow([], "2h"))
    app.schedule("x", {"once": at("2027-01-04T01:00"), "catchup": "skip"}, ticks.append)
    app.start()
    clock.advance("2h")
    assert times(ticks) == ["01:00"]


def test_slow_schedules_run_side_by_side(app, clock):
    everyone = threading.Barrier(50)
    for number in range(50):
        app.schedule(f"x{number}", "@hourly", lambda: everyone.wait(20))
    app.start()
    clock.advance("1h")
    assert states(app) == ["succeeded"] * 50


def test_claims_that_no_thread_takes_go_back_to_the_store(new_app):
    release, app = threading.Event(), new_app(clock=None, threads=1)
    app.handler("work", lambda tick: tick.args["quick"] or release.wait(30))
    app.start()
    app.add_many(
        {
            "name": f"x{n}",
            "handler": "work",
            "once": at(f"{2000 + n}-01-01"),
            "args": {"quick": n < 10},
        }
        for n in range(20)
    )
    eventually(lambda: (app.summary().running, app.summary().pending) == (1, 9))
    release.set()
    eventually(lambda: states(app) == ["succeeded"] * 20)
    assert {run.attempt for run in app.history()} == {1}


@pytest.mark.parametrize("suspended", [False, True], ids=["restart", "suspend"])
@pytest.mark.parametrize(
    ("catchup", "ran", "history"),
    [
        ("skip", [], [("missed", 3)]),
        ("run_once", ["13:00"], [("missed", 2), ("succeeded", 1)]),
        ("runOnce", ["13:00"], [("missed", 2), ("succeeded", 1)]),
        ("all", ["11:00", "12:00", "13:00"], [("succeeded", 1)] * 3),
    ],
)
def test_catch_up(app, clock, caplog, suspended, catchup, ran, history):
    ticks = []
    app.schedule("x", "@hourly", ticks.append, catchup=catchup)
    clock.jump("10h30m")
    app.start()
    if not suspended:
        app.stop()
    clock.jump("3h15m")
    app.start()
    clock.advance(0)
    assert (times(ticks), rows(app)) == (ran, history)
    assert {tick.cause for tick in ticks} <= {"catchup"}
    assert app.status("x").next_fire == at("2027-01-04T14:00")
    if catchup != "all":
        assert f"missed {history[0][1]} ticks" in caplog.text
        assert "found 2h45m late" in app.history(state="missed")[0].error


def test_catching_up_all_runs_the_newest_hundred_one_at_a_time(new_app, clock, caplog):
    app, ticks = new_app(history=200), []
    app.schedule("x", "@hourly", slow(ticks, 1), catchup="all", overlap="allow")
    app.start()
    clock.jump("250h")
    assert (app.status("x").running, app.status("x").pending) == (1, 99)
    clock.advance(100)
    first = at("2027-01-04") + timedelta(hours=151)
    assert [tick.scheduled_at for tick in ticks] == [first + timedelta(hours=n) for n in range(100)]
    assert "missed 150 ticks" in caplog.text


def test_a_gap_of_decades_is_counted_exactly(app, clock):
    app.schedule("x", "* * * * * *", lambda: None, timezone="Europe/Berlin", catchup="run_once")
    app.start()
    clock.jump("7300d")
    assert rows(app) == [("missed", 7300 * 86400 - 1), ("succeeded", 1)]


@pytest.mark.parametrize(
    ("spec", "down", "late", "runs"),
    [
        ({"cron": "@daily"}, True, 3, 1),
        ({"cron": "@daily"}, True, 61, 0),
        ({"cron": "* * * * *"}, True, 6, 1),
        ({"cron": "* * * * *"}, True, 7, 0),
        ({"cron": "0,1 * * * *"}, True, 7, 0),
        ({"cron": "*/2 * * * *"}, False, 60, 1),
        ({"cron": "*/2 * * * *"}, False, 61, 0),
        ({"cron": "@daily", "grace": "1h"}, True, 3600, 1),
        ({"cron": "@daily", "grace": "1s"}, False, 2, 0),
    ],
)
def test_grace(app, clock, spec, down, late, runs):
    app.schedule("x", spec, lambda: None)
    app.start()
    due = app.status("x").next_fire
    if down:
        app.stop()
    clock.jump(due - clock.now + timedelta(seconds=late))
    app.start()
    clock.advance(0)
    assert states(app) == [["missed"], ["succeeded"]][runs]


def test_a_catch_up_run_waits_instead_of_being_skipped_but_they_do_not_pile_up(app, clock):
    ticks = []
    app.schedule("x", "@hourly", slow(ticks, "4h50m"), catchup="run_once")
    app.start()
    clock.advance("1h")
    clock.jump("2h10m")
    clock.jump("2h")
    assert (app.status("x").running, app.status("x").pending) == (1, 1)
    clock.advance("45m")
    assert times(ticks) == ["01:00", "05:00"]
    assert sum(run.count for run in app.history()) == 5


def test_trigger_leaves_the_next_fire_and_one_tick_waits_for_it(app, clock):
    ticks = []
    app.schedule("x", "* * * * *", slow(ticks, 150))
    app.start()
    run = app.trigger("x")
    assert (run.cause, app.status("x").next_fire) == ("manual", at("2027-01-04T00:01"))
    with pytest.raises(zenzip.AlreadyRunningError, match="'x'"):
        app.trigger("x")
    clock.advance(150)
    assert run.wait(10).state == "succeeded"
    assert rows(app) == [("succeeded", 1), ("running", 1), ("skipped", 1)]
    assert [tick.cause for tick in ticks] == ["manual", "timer"]


def test_a_run_that_fails_gives_way_to_a_tick_that_was_waiting_for_it(app, clock):
    def work(tick):
        tick.signal.wait("90s")
        assert tick.cause == "timer"

    app.schedule("x", "1 * * * *", work, retries=5)
    app.start()
    app.trigger("x")
    clock.advance("3m")
    assert states(app) == ["failed", "succeeded"]


def test_a_one_off_that_its_own_run_adds_again_waits_for_that_run(app, clock):
    def again(tick):
        app.add("x", {"once": clock.now + timedelta(seconds=5)}, handler="again")
        tick.signal.wait(10)

    app.handler("again", again)
    app.start()
    app.add("x", {"once": clock.now}, handler="again")
    clock.advance(30)
    assert states(app) == ["succeeded"] * 3 + ["running"]
