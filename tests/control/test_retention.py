"""Which finished runs are kept, and how they are searched."""

import logging
import random
from collections import Counter
from datetime import timedelta

import pytest

import zenzip
from support import at, states
from support.sql import count


def noop():
    pass


def test_each_kind_of_run_has_its_own_allowance(new_app, clock, store):
    app = new_app(history=40)
    app.schedule("x", "@hourly", lambda tick: 1 / (tick.scheduled_at != at("2027-01-04T01:00")))
    app.start()
    clock.advance("100h")
    app.backfill("x", at("2026-01-01"), at("2026-01-06"))
    clock.advance("59m")
    kinds = lambda: Counter((run.cause, run.state) for run in app.history("x", limit=None))  # noqa: E731
    kept = {("timer", "succeeded"): 40, ("timer", "failed"): 1}
    assert kinds() == {**kept, ("backfill", "succeeded"): 120}
    clock.advance("2m")
    assert kinds() == {**kept, ("backfill", "succeeded"): 40}
    assert count(store, "runs") == 81


def test_catch_up_runs_do_not_evict_their_missed_row(app, clock):
    app.schedule("x", "@hourly", noop, catchup="all")
    app.start()
    clock.jump("600h")
    assert [run.count for run in app.history("x", state="missed")] == [500]
    assert len(app.history("x", state="succeeded", limit=None)) == 100


@pytest.mark.parametrize("is_added", [False, True])
def test_a_process_with_the_default_does_not_cut_what_another_keeps(
    new_app, clock, client, is_added
):
    if is_added:
        client.add("x", "@hourly", handler="h")
    for settings, hours in [({"history": 300}, 200), ({}, 150)]:
        with new_app(**settings) as app:
            app.handler("h", noop) if is_added else app.schedule("x", "@hourly", noop)
            clock.advance(timedelta(hours=hours))
    assert len(states(client, "x")) == 300


def test_a_duration_expires_runs_even_after_the_schedule_has_stopped(app, clock, store):
    app.schedule("x", "@hourly", lambda: logging.warning("output"), history="2d")
    app.start()
    clock.advance("100h30m")
    assert [run.scheduled_at for run in app.history("x", limit=None)] == [
        at("2027-01-04") + timedelta(hours=hour) for hour in range(100, 52, -1)
    ]
    app.pause("x")
    clock.advance("2d")
    assert [count(store, f"cron_{it}") for it in ("run", "output", "history")] == [0, 0, 0]


def test_a_longer_retention_applies_to_the_runs_that_are_already_there(app, clock):
    app.handler("h", noop)
    app.start()
    for history in ("1d", "400d"):
        app.add("x", "@hourly", handler="h", history=history)
        clock.advance("20h")
    assert len(states(app)) == 40
    app.add("x", "@hourly", handler="h", history="3")
    clock.advance(0)
    assert [run.scheduled_at.hour for run in app.history()] == [16, 15, 14]


@pytest.mark.parametrize("history", [0, 1.5, 1_000_001, "soon", "3 months", -1, True])
def test_a_bad_history_is_refused(history):
    with pytest.raises(zenzip.InvalidScheduleError, match="history="):
        zenzip.App(":memory:", history=history)


def test_runs_that_were_asked_for_can_all_be_gathered(new_app):
    app = new_app(clock=None, history=5)
    app.schedule("x", "@yearly", noop, overlap="allow")
    app.start()
    runs = [app.trigger("x") for _ in range(300)]
    runs[-1].wait(30)
    assert {run.wait(30).state for run in runs} == {"succeeded"}


def test_every_search_agrees_with_filtering_the_whole_history(new_app, clock):
    rng = random.Random(1)

    def work(tick):
        tick.signal.wait(60 * (tick.run_id * 7919 % 97))
        assert tick.run_id % 3

    app = new_app(history=1_000)
    app.schedule("x", "*/5 * * * *", work, overlap="allow", concurrency=30)
    app.start()
    app.backfill("x", at("2027-01-01"), at("2027-01-01T06:00"))
    clock.advance("20h")
    app.backfill("x", at("2027-01-02"), at("2027-01-02T03:00"))
    clock.advance(0)
    everything = app.history(limit=None)
    assert [run.id for run in everything] == list(range(348, 0, -1))
    for _ in range(60):
        since, until = sorted(rng.choice(everything).scheduled_at for _ in range(2))
        wanted = rng.sample(["succeeded", "failed", "pending", "running"], rng.randint(1, 4))
        limit = rng.choice([1, 5, 17, 40, None])
        times = rng.choice([{}, {"since": since, "until": until}])
        expected = [
            run
            for run in everything
            if run.state in wanted and (not times or since <= run.scheduled_at < until)
        ]
        for name in ("x", None):
            assert app.history(name, state=wanted, limit=limit, **times) == expected[:limit]


def test_prune_deletes_added_schedules_past_their_end_with_all_their_rows(app, clock, store):
    app.handler("h", lambda: logging.warning("output"))
    app.start()
    app.add_many(
        {"name": f"x{n}", "handler": "h", "cron": "@hourly", "end": at("2027-01-04T01:00")}
        for n in range(1_200)
    )
    app.add("long", "@hourly", handler="h", end=at("2027-01-06"))
    app.add("endless", "@yearly", handler="h")
    clock.advance("8d")
    assert len(app.prune()) == 1_200
    clock.advance("1d")
    assert app.prune() == ["long"]
    assert [count(store, f"cron_{it}") for it in ("schedule", "run", "output", "history")] == [
        1,
        0,
        0,
        0,
    ]
