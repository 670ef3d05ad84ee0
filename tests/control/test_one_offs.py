"""Runs that have no schedule."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

import zenzip
from support import at, states
from support.sql import count


def noop():
    pass


def test_a_one_off_runs_at_its_time_and_is_no_schedule(app, clock, client):
    seen = []
    app.handler("mail", lambda tick: seen.append((tick.args, tick.cause, tick.schedule, clock.now)))
    later = client.enqueue("mail", args={"to": 3}, delay="3d")
    client.enqueue("mail", args={"to": 2}, at=at("2027-01-05"))
    client.enqueue("mail", args={"to": 1})
    assert (later.state, later.scheduled_at) == ("pending", at("2027-01-07"))
    app.start()
    clock.advance("4d")
    assert seen == [
        ({"to": n}, "enqueued", "mail", at(f"2027-01-0{day}"))
        for n, day in [(1, 4), (2, 5), (3, 7)]
    ]
    assert (client.status(), client.summary().schedules) == ([], 0)
    assert states(client, "mail") == states(client) == ["succeeded"] * 3


def test_it_has_retries_a_timeout_and_a_group_and_can_be_cancelled(new_app, clock):
    app = new_app(limits={"g": 2})
    app.handler("h", lambda tick: tick.signal.wait())
    app.start()
    runs = app.enqueue_many(
        {"handler": "h", "group": "g", "timeout": "1m", "retries": 1, "backoff": "1h"}
        for _ in range(5)
    )
    clock.advance(0)
    assert states(app) == ["running"] * 2 + ["pending"] * 3
    assert app.cancel(runs[0].id) and app.cancel(runs[4].id)
    clock.advance("2h")
    assert [(run.state, run.attempt) for run in map(app.run, (run.id for run in runs))] == [
        ("cancelled", 1),
        *[("failed", 2)] * 3,
        ("cancelled", 0),
    ]


def test_it_deletes_itself_after_keep_and_frees_its_unique(app, clock, store):
    app.handler("h", lambda tick: logging.warning("output") or 1 / (tick.attempt - 1))
    app.start()
    first = app.enqueue("h", unique="u", keep="1d", retries=1)
    default = app.enqueue("h", retries=1)
    clock.advance("1d")
    again = app.enqueue("h", unique="u", args={"other": 1})
    assert (again.id, again.state, again.args) == (first.id, "succeeded", {})
    clock.advance("1m")
    with pytest.raises(zenzip.UnknownRunError):
        app.run(first.id)
    assert app.enqueue("h", unique="u", keep=0).id > default.id
    clock.advance("6d")
    assert [count(store, f"cron_{it}") for it in ("run", "attempt", "output")] == [0, 0, 0]


def test_unique_holds_for_one_handler_in_a_batch_and_among_threads(store, client, clock):
    runs = client.enqueue_many({"handler": name, "unique": "u", "keep": 60} for name in "aaba")
    assert [run.id for run in runs] == [1, 1, 2, 1]

    def enqueue(number):
        with zenzip.Client(store) as own:
            return own.enqueue("a", unique=f"n{number // 8}").id

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(enqueue, range(40)))) == 5
    assert client.summary().pending == 7

    client.cancel(1)
    clock.jump(60)
    assert client.enqueue("a", unique="u").state == "pending"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"handler": noop}, "app.handler"),
        ({"handler": "h", "at": datetime(2030, 1, 1)}, "naive"),
        ({"handler": "h", "at": at("2030-01-01"), "delay": 5}, "keep one"),
        ({"handler": "h", "delay": "-1s"}, "negative"),
        ({"handler": "h", "cron": "@daily"}, "unknown option 'cron'"),
        ({"handler": "h", "uniqe": "u"}, "did you mean 'unique'"),
        ({"handler": "h", "keep_result": "yes"}, "True or False"),
        ({"handler": "h", "group": "g"}, "no limit"),
        ({"handler": "h", "isolation": "process"}, "lambda"),
        ({"args": {}}, "mappings with handler"),
    ],
)
def test_enqueue_many_is_all_or_nothing(app, bad, cause):
    app.handler("h", lambda: None)
    app.start()
    with pytest.raises(zenzip.InvalidScheduleError, match=cause):
        app.enqueue_many([*[{"handler": "h"}] * 2_500, bad])
    assert app.history() == []


def test_one_that_names_no_handler_is_visible(app, clock):
    app.handler("mail", noop)
    app.start()
    app.enqueue("mial")
    app.enqueue("later", delay="1d")
    clock.advance("2m")
    [problem] = app.health().problems
    assert problem.kind == "overdue" and "handler 'mial'" in problem
    assert [run.schedule for run in app.history(state="pending")] == ["later", "mial"]
    assert (states(app, "mial"), states(app, "mail")) == (["pending"], [])


@pytest.mark.parametrize("returns_awaitable", [False, True])
def test_tasks_caps_async_handlers(new_app, clock, returns_awaitable):
    async def work(tick):
        await tick.signal.sleep("1m")

    app = new_app(tasks=7, threads=2)
    app.handler("h", (lambda tick: work(tick)) if returns_awaitable else work)
    app.start()
    app.enqueue_many([{"handler": "h"}] * 30)
    clock.advance(0)
    assert app.summary().running == (9 if returns_awaitable else 7)
    clock.advance("5m")
    assert states(app) == ["succeeded"] * 30


def test_one_tick_without_a_timer_runs_and_expires_them(new_app, clock, client):
    app = new_app(timer=False)
    app.handler("h", noop)
    client.enqueue_many([{"handler": "h", "keep": "1m"}] * 2_500)
    assert len(app.tick()) == 2_500
    clock.jump("2m")
    assert (app.tick(), client.history()) == ([], [])


def test_a_store_under_steady_churn_stops_growing(sqlite_store, apps, clock):
    app, sizes = apps(sqlite_store, clock=clock), []
    app.handler("h", noop)
    for _ in range(6):
        with app:
            app.enqueue_many({"handler": "h", "keep": "1h", "args": {"n": n}} for n in range(5_000))
            clock.advance("2h")
        sizes.append(os.path.getsize(sqlite_store))
    assert sizes[-1] <= sizes[1] * 1.05, sizes
