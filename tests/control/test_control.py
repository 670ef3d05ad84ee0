"""Schedules that change at run time, and the calls that steer them."""

import pickle
from datetime import datetime, timedelta

import pytest
from pydantic import TypeAdapter

import zenzip
from support import at, eventually, states
from zenzip import InvalidScheduleError, UnknownRunError, UnknownScheduleError


def noop():
    pass


def names(records):
    return [record.name for record in records]


def forever(tick):
    tick.signal.wait()


def test_added_schedules_run_wherever_their_handler_is(app, clock, client):
    ticks = []
    client.add("digest:1", "0 8 * * *", handler="digest", timezone="Asia/Tokyo", args={"id": 1})
    app.start()
    assert not client.status("digest:1").active
    assert client.health().ok

    app.handler("digest")(ticks.append)
    client.add("digest:2", {"once": at("2027-01-04T05:00")}, handler="digest", args={"id": 2**70})
    clock.advance("1d")
    assert [(tick.schedule, tick.args["id"]) for tick in ticks] == [
        ("digest:2", 2**70),
        ("digest:1", 1),
    ]
    status = client.status("digest:1")
    assert (status.active, status.handler, status.args) == (True, "digest", {"id": 1})


def test_a_running_process_notices_what_another_adds(launch, store):
    program = launch(
        """
        app = zenzip.App(STORE)
        app.handler("h", lambda tick: say("ran", tick.args["n"]))
        app.start()
        say("ready")
        app.run_forever()
        """,
        store,
    )
    program.expect("ready")
    with zenzip.Client(store) as client:
        client.add("x", {"once": at("2020-01-01")}, handler="h", args={"n": 7})
    assert program.expect("ran", within=5) == ["7"]


def test_add_is_an_upsert_that_keeps_the_next_fire_of_the_same_timing(client, clock):
    client.add("x", {"every": "1h"}, handler="a")
    clock.jump("10m")
    client.add("x", {"every": "60m"}, handler="b", args={"n": 1})
    [status] = client.status()
    assert (status.next_fire, status.handler, status.args) == (
        at("2027-01-04T01:00"),
        "b",
        {"n": 1},
    )


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"name": "bad", "handler": "h", "cron": "61 * * * *"}, "'bad'.*out of range"),
        ({"name": "bad", "handler": "h", "once": datetime(2030, 1, 1)}, "naive"),
        ({"name": "bad", "handler": "h", "every": 1, "args": {"x": {1}}}, "JSON"),
        ({"name": "bad", "every": 1}, "needs handler"),
        ({"name": "bad", "handler": noop, "every": 1}, "must be a string"),
        ({"name": "bad", "handler": "h", "every": 1, "isolation": "process"}, "lambda"),
        ({"name": "x0", "handler": "h", "every": 1}, "given twice"),
        ({"name": "declared", "handler": "h", "every": 1}, "a declared schedule has that name"),
        ({"handler": "h", "every": 1}, "mappings with name"),
        ("x", "mappings with name"),
    ],
)
def test_add_many_is_all_or_nothing(app, bad, cause):
    app.schedule("declared", "@daily", noop)
    app.handler("h", lambda: None)
    app.start()
    good = [{"name": f"x{n}", "handler": "h", "every": 60} for n in range(2_500)]
    with pytest.raises(InvalidScheduleError, match=cause):
        app.add_many([*good, bad])
    assert names(app.status()) == ["declared"]


def test_status_lists_by_prefix_in_pages(client):
    every = ["a", "b%1", "b:1", "b:2", "b:é", "b_1", "c'; DROP TABLE cron_schedule; --"]
    client.add_many({"name": name, "handler": "h", "every": 60} for name in reversed(every))
    assert names(client.status()) == every
    assert names(client.status(prefix="b:", limit=2)) == ["b:1", "b:2"]
    assert names(client.status(prefix="b:", limit=2, after="b:2")) == ["b:é"]
    assert names(client.status(prefix="b%")) == names(client.status(search="%")) == ["b%1"]
    assert names(client.status(search="drop")) == every[-1:]
    assert client.status(prefix="\0") == client.status(limit=0) == []


def test_status_lists_everything_when_no_limit_is_given(client):
    client.add_many({"name": f"{n:04}", "handler": "h", "every": 60} for n in range(4_500))
    assert names(client.status()) == [f"{n:04}" for n in range(4_500)]


def test_history_over_all_schedules_is_newest_first_and_filters_by_state(app, clock):
    for minute in range(1, 8):
        app.schedule(f"m{minute}", f"{minute} * * * *", lambda minute=minute: 1 / (minute - 7))
    app.schedule("busy", "*/10 * * * * *", noop, end=at("2027-01-04T00:00:40"))
    app.start()
    clock.advance("2h30m")
    everything = app.history(limit=None)
    assert len(everything) == 25
    assert everything == sorted(everything, key=lambda run: run.scheduled_at, reverse=True)
    for limit in (1, 2, 9, 23):
        assert app.history(limit=limit) == everything[:limit]
        for state in ("succeeded", "failed", "running"):
            matching = [run for run in everything if run.state == state]
            assert app.history(state=state, limit=limit) == matching[:limit]
    assert [app.run(run.id) for run in everything] == everything
    assert pickle.loads(pickle.dumps(everything)) == everything
    with pytest.raises(InvalidScheduleError, match="'succeeded', 'failed'"):
        app.history(state="done")


@pytest.mark.parametrize("call", ["status", "history", "trigger", "pause", "resume", "remove"])
@pytest.mark.parametrize("name", ["nope", "nul\0", 5])
def test_an_unknown_schedule_is_named(client, call, name):
    with pytest.raises(UnknownScheduleError, match=str(name)[:3]):
        getattr(client, call)(name)


@pytest.mark.parametrize("run_id", [0, 999_999, -1, 10**60, "nope", None])
def test_an_unknown_run_is_named(client, run_id):
    client.add("x", "@daily", handler="h")
    with pytest.raises(UnknownRunError, match=str(run_id)):
        client.cancel(run_id)


def test_remove_drops_what_is_pending_and_lets_a_run_finish_in_its_slot(new_app, clock):
    app, ticks = new_app(limits={"g": 1}), []
    app.handler("h", lambda tick: (ticks.append(clock.now.minute), tick.signal.wait("10m")))
    app.schedule("declared", "@yearly", noop)
    app.start()
    app.add("x", "* * * * *", handler="h", overlap="queue", group="g")
    clock.advance("3m")
    app.remove("x")
    app.add("x", {"once": clock.now}, handler="h", group="g")
    clock.advance("1h")
    assert (ticks, states(app), app.summary().schedules) == ([1, 11], ["succeeded"], 2)
    with pytest.raises(InvalidScheduleError, match="declared in code"):
        app.remove("declared")


def test_a_group_is_capped_over_all_processes_and_holds_up_nothing_else(new_app, clock):
    others = []
    for app in (new_app(limits={"mail": 3}) for _ in range(2)):
        app.handler("send", lambda tick: tick.signal.wait("1m"))
        app.schedule("other", "@hourly", others.append)
        app.start()
    app.add_many(
        {"name": f"x{n}", "handler": "send", "cron": "@hourly", "group": "mail"} for n in range(30)
    )
    clock.advance("1h")
    for left in range(27, -1, -3):
        assert (app.summary().running, app.summary().pending, len(others)) == (3, left, 1)
        clock.advance("1m")
    assert app.summary().outcomes["succeeded"] == 31


def test_a_group_without_a_limit_waits_and_is_reported(app, clock, client, caplog):
    app.handler("h", noop)
    app.start()
    client.add("x", {"once": clock.now}, handler="h", group="mail")
    clock.advance("1s")
    assert states(app) == ["pending"]
    assert "group 'mail' has no limit" in caplog.text
    assert [problem.kind for problem in client.health().problems] == ["no_limit"]


def test_a_pause_holds_ticks_and_retries_but_not_manual_runs(app, clock):
    ticks = []
    app.schedule(
        "x",
        "@hourly",
        lambda tick: ticks.append(tick) or 1 / (len(ticks) - 1),
        retries=1,
        overlap="queue",
    )
    app.start()
    clock.advance("1h")
    app.pause("x")
    app.trigger("x")
    clock.advance("3h30m")
    assert [(tick.cause, tick.attempt) for tick in ticks] == [("timer", 1), ("manual", 1)]
    assert (app.status("x").paused, app.status("x").next_fire) == (True, None)

    app.resume("x")
    clock.advance(0)
    assert [(tick.cause, tick.attempt) for tick in ticks[2:]] == [("timer", 2)]
    assert app.status("x").next_fire == at("2027-01-04T05:00")
    [skipped] = app.history(state="skipped")
    assert (skipped.count, skipped.error) == (3, "the schedule was paused")


def test_cancel_ends_a_pending_run_and_aborts_a_running_one(app, clock, client):
    reasons = []
    app.schedule(
        "x",
        "@hourly",
        lambda tick: tick.signal.wait() and reasons.append(tick.signal.reason),
        retries=3,
    )
    app.start()
    client.backfill("x", at("2026-01-01"), at("2026-01-11"))
    clock.advance(0)
    runs = client.history("x", limit=None)
    assert client.cancel(runs[0].id) and client.cancel(str(runs[-1].id))
    assert runs[0].wait(10).state == runs[-1].wait(10).state == "cancelled"
    assert not client.cancel(runs[0].id)
    assert (reasons, client.status("x").failures) == (["cancelled"], 0)
    eventually(lambda: client.status("x").pending == 237)


def test_backfill_runs_each_tick_in_order_and_yields_to_the_timer(new_app, clock):
    app, ticks = new_app(history=500), []
    app.schedule(
        "x", "0 9 * * *", lambda tick: (ticks.append(tick), tick.signal.wait("1h")), overlap="queue"
    )
    app.start()
    assert app.backfill("x", at("2026-01-01T09:00"), at("2026-07-20T09:00")) == 200
    clock.advance("10d")
    backfilled = [tick.scheduled_at for tick in ticks if tick.cause == "backfill"]
    assert backfilled == [at("2026-01-01T09:00") + timedelta(days=day) for day in range(200)]
    assert [tick.cause for tick in ticks[:11]] == ["backfill"] * 9 + ["timer", "backfill"]


def test_pending_backfill_runs_cause_no_skips(new_app, clock):
    app = new_app(threads=1)
    app.schedule("hog", {"once": clock.now}, lambda tick: tick.signal.wait("90m"))
    app.schedule("x", "@hourly", noop)
    app.start()
    clock.advance(0)
    app.backfill("x", at("2026-01-01"), at("2026-01-01T02:00"))
    clock.advance("100m")
    assert states(app, "x") == ["succeeded"] * 3


def test_backfill_limits_and_an_intervals_beat(client, clock):
    client.add("x", {"every": "1m"}, handler="h")
    start = at("2026-01-01T00:00:30")
    for end, cause in [
        (start + timedelta(minutes=10_001), "10,000 ticks"),
        (at("9000-01-01"), "10,000 ticks"),
        (at("2025-01-01"), "before start"),
        (datetime(2026, 2, 1), "naive"),
    ]:
        with pytest.raises(InvalidScheduleError, match=cause):
            client.backfill("x", start, end)
    assert client.backfill("x", start, start + timedelta(minutes=10_000)) == 10_000
    assert client.history("x")[0].scheduled_at == at("2026-01-01") + timedelta(minutes=10_000)


def test_prune_deletes_only_what_nobody_will_miss(new_app, clock, client):
    with new_app() as old:
        for name in ("dropped", "paused", "kept"):
            old.schedule(name, "@hourly", noop)
        clock.advance("1h")
    client.pause("paused")
    app = new_app()
    app.schedule("kept", "@yearly", noop)
    app.schedule("declared once", {"once": clock.now}, noop)
    app.handler("h", noop)
    app.start()
    client.add("spent", {"once": clock.now}, handler="h")
    client.add("waiting", {"once": clock.now}, handler="nobody's")
    clock.advance("6d")
    assert client.prune() == []
    clock.advance("1d")
    assert client.prune() == ["dropped", "spent"]
    assert names(client.status()) == ["declared once", "kept", "paused", "waiting"]
    assert {run.schedule for run in client.history()} == {"declared once", "kept", "paused"}


def test_health_reports_overdue_ticks_streaks_and_no_live_process(new_app, clock, client):
    def problems():
        return [(problem.kind, problem.schedule) for problem in client.health().problems]

    assert problems() == [("no_process", None)]
    app = new_app(timer=False)
    app.schedule("x", "@hourly", lambda: 1 / 0)
    app.start()
    assert client.health().ok
    clock.jump("62m")
    assert problems() == [("overdue", "x")] and "overdue by 2m" in client.health().problems[0]
    for _ in range(3):
        app.run_due()
        assert problems() == [("failing", "x")]
        clock.jump("1h")
    assert "failed 3 times in a row: 'ZeroDivisionError" in client.health().problems[0]
    assert names(client.status(troubled=True)) == ["x"]


def test_health_reports_a_run_that_no_thread_is_free_for(new_app, clock):
    app = new_app(threads=1)
    app.schedule("hog", {"once": clock.now}, forever)
    app.schedule("x", "@hourly", noop)
    app.start()
    clock.advance("65m")
    assert [(problem.kind, problem.schedule) for problem in app.health().problems] == [
        ("overdue", "x")
    ]


def test_upcoming_processes_and_summary(app, clock):
    app.schedule("x", "@hourly", lambda tick: tick.signal.wait(2), end=at("2027-01-04T04:00"))
    app.start()
    app.add("dormant", "@daily", handler="nobody's")
    clock.advance("2h1m")
    assert [fire.hour for fire in app.upcoming("x")] == [3, 4]
    [process], summary = app.processes(), app.summary()
    assert (process.threads, process.version) == (64, zenzip.__version__)
    assert (summary.schedules, summary.dormant, summary.outcomes["succeeded"]) == (2, 1, 2)
    assert (summary.duration.sum, dict(summary.duration.buckets)[2.5]) == (4, 2)


def test_a_backfill_costs_the_timer_no_tick(app, clock):
    app.schedule("x", "@hourly", lambda tick: tick.signal.wait("7m"))
    app.start()
    app.backfill("x", at("2026-01-01"), at("2026-01-03"))
    clock.advance("7h30m")
    assert states(app) == ["succeeded"] * (48 + 7)


def test_backfilled_ticks_yet_to_come_wait_for_their_time_and_hold_up_nothing(app, clock):
    ticks = []
    app.schedule("x", "0 12 * * *", ticks.append)
    app.start()
    app.backfill("x", at("2027-01-04"), at("2028-01-01"))
    app.backfill("x", at("2027-01-01"), at("2027-01-03"))
    clock.advance("1h")
    assert [tick.scheduled_at.day for tick in ticks] == [1, 2]


def test_a_failing_backfill_keeps_few_runs_waiting_to_retry(app, clock):
    app.schedule("x", "@yearly", lambda: 1 / 0, overlap="allow", retries=1)
    app.start()
    app.backfill("x", at("1500-01-01"), at("2000-01-01"))
    clock.advance(0)
    assert 128 <= app.summary().retries <= 128 + 8
    clock.advance("10m")
    assert app.summary().outcomes["failed"] == 500
    assert {run.error.startswith("Traceback") for run in app.history()} == {True}


def test_the_apps_history_length_applies_before_any_run(new_app):
    app = new_app(history=300)
    app.start()
    app.add("x", "@daily", handler="nobody's")
    app.backfill("x", at("2026-01-01"), at("2026-05-01"))
    for run in app.history("x", limit=None):
        app.cancel(run.id)
    assert states(app) == ["cancelled"] * 120


def test_a_web_endpoint_can_return_the_values(client):
    client.add("x", "@daily", handler="h")
    values = [client.trigger("x"), client.status("x"), client.health(), client.summary()]
    run, status, health, _ = (TypeAdapter(type(it)).dump_python(it, mode="json") for it in values)
    assert (run["state"], status["pending"]) == ("pending", 1)
    problem = "no live process is running these schedules; start one"
    assert health == {"ok": False, "problems": [problem]}
