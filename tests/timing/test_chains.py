import random
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import psycopg
import pytest

from support import at, eventually, states
from support.sql import query, server_and_schema
from zenzip import App, Client, InvalidScheduleError, Skip

DAY = at("2027-01-04T02:00")


@pytest.fixture
def pipeline(app):
    """A diamond with a tail. A name in `raises` fails with that exception."""

    def step(tick):
        if error := app.raises.get(tick.schedule):
            raise error
        app.ran.append((tick.schedule, tick.scheduled_at))

    app.ran, app.raises = [], {}
    app.schedule("report", {"after": "load"}, step)
    app.schedule("load", {"after": ["a", "b"]}, step)
    app.schedule("a", {"after": "extract"}, step)
    app.schedule("b", {"after": "extract"}, step)
    app.schedule("extract", "0 2 * * *", step)
    app.start()
    return app


def test_a_tick_flows_down_once_in_order(pipeline, clock):
    clock.advance("1d")
    names, ticks = zip(*pipeline.ran, strict=True)
    assert (names[0], sorted(names[1:3]), names[3:]) == ("extract", ["a", "b"], ("load", "report"))
    assert set(ticks) == {DAY}
    assert pipeline.history("load")[0].cause == "after"
    assert pipeline.status("load").description == "After a and b"
    assert pipeline.health().ok


@pytest.mark.parametrize(
    ("error", "why"),
    [(ValueError(), "'a' failed; `zenzip rerun"), (Skip("empty"), "'a' was skipped: empty")],
)
def test_an_obstacle_skips_the_rest_and_a_rerun_carries_on(pipeline, clock, error, why):
    pipeline.raises["a"] = error
    clock.advance("1d")
    for name in ("load", "report"):
        [run] = pipeline.history(name)
        assert (run.state, run.scheduled_at, run.error.startswith(why)) == ("skipped", DAY, True)
    pipeline.raises.clear()
    pipeline.rerun(pipeline.history("a")[0].id)
    clock.advance(1)
    assert pipeline.ran[2:] == [("a", DAY), ("load", DAY), ("report", DAY)]


def test_an_outage_is_one_skipped_row_and_a_backfill_carries_on(pipeline, clock):
    clock.jump("3d")
    assert [(it.state, it.count) for it in pipeline.history("report")] == [("skipped", 3)]
    assert "'extract' was missed" in pipeline.history("report")[0].error
    pipeline.backfill("extract", at("2027-01-04"), at("2027-01-07"))
    clock.advance(1)
    days = [DAY + timedelta(days) for days in range(3)]
    assert [tick for name, tick in pipeline.ran if name == "report"] == days
    assert set(Counter(pipeline.ran).values()) == {1}


def test_an_old_date_that_flows_down_does_not_end_todays_failure(pipeline, clock):
    pipeline.raises["load"] = ValueError()
    clock.advance("1d")
    pipeline.raises.clear()
    pipeline.backfill("extract", at("2026-06-01"), at("2026-06-02"))
    clock.advance(1)
    assert pipeline.ran[-1] == ("report", at("2026-06-01T02:00"))
    assert [(it.kind, it.schedule) for it in pipeline.health().problems] == [("failing", "load")]


def test_a_trigger_flows_down_and_a_pause_or_a_cancel_skips(pipeline, clock):
    run = pipeline.trigger("extract")
    clock.advance(1)
    assert pipeline.ran[-1] == ("report", run.scheduled_at)
    pipeline.pause("b")
    clock.advance("1d")
    assert pipeline.history("report")[0].error == "'b' was paused"
    pipeline.pause("extract")
    pipeline.backfill("extract", at("2026-06-01"), at("2026-06-02"))
    pipeline.cancel(pipeline.history("extract", state="pending")[0].id)
    assert pipeline.history("report")[0].error.startswith("'extract' was cancelled")


def test_doing_a_date_again_voids_the_successes_that_wait_below(app, clock):
    app.schedule("extract", "0 2 * * *", list)
    app.schedule("quick", {"after": "extract"}, list)
    app.schedule("slow", {"after": "extract"}, lambda tick: tick.signal.wait("10m"))
    app.schedule("load", {"after": ["quick", "slow"]}, list)
    app.start()
    clock.advance("3h")
    for name, loads in [("slow", 1), ("extract", 2)]:
        app.rerun(app.history(name)[0].id)
        clock.advance("9m")
        assert len(states(app, "load")) == 1
        clock.advance("2m")
        assert len(states(app, "load")) == loads


def test_a_module_job_follows_its_sibling_and_its_retries_give_way(app, clock):
    jobs = {
        "first": {"cron": "0 2 * * *", "run": list},
        "second": {"after": "first", "run": lambda tick: 1 / (tick.scheduled_at.day - 4)},
    }
    app.include(SimpleNamespace(cron=jobs), name="m")
    app.start()
    clock.advance("3d")
    assert states(app, "m:second") == ["failed", "succeeded", "succeeded"]


def test_a_slow_follower_queues_and_a_retry_upstream_is_waited_for(app, clock):
    app.schedule("up", "0 * * * *", lambda tick: 1 / (tick.attempt - 1), retries=1)
    app.schedule("down", {"after": "up"}, lambda tick: tick.signal.wait("150m"))
    app.start()
    clock.advance("3h30m")
    assert states(app, "down") == ["running", "pending", "pending"]


def test_one_run_due_takes_a_chain_to_its_end(new_app, clock):
    app = new_app(timer=False)
    app.schedule("0", "@hourly", list)
    for number in range(1, 5):
        app.schedule(str(number), {"after": str(number - 1)}, list)
    app.start()
    clock.jump("1h")
    assert [run.schedule for run in app.run_due()] == list("01234")


def test_a_skip_reaches_the_end_of_a_long_chain_of_added_schedules(app, clock):
    app.handler("h", lambda: 1 / 0)
    app.start()
    app.add_many({"name": f"s{n + 1}", "handler": "h", "after": f"s{n}"} for n in range(100))
    app.add("s0", handler="h", cron="@manual")
    app.trigger("s0")
    clock.advance(1)
    assert states(app, "s100") == ["skipped"]


def test_a_cycle_is_refused(client):
    app = App(":memory:")
    with pytest.raises(InvalidScheduleError, match="cycle"):
        app.schedule("a", {"after": "a"}, list)
    app.schedule("a", {"after": "b"}, list)
    app.schedule("b", {"after": "a"}, list)
    with pytest.raises(InvalidScheduleError, match="cycle: 'a' after 'b' after 'a'"):
        app.check()
    client.add("a", handler="h", after="b")
    client.add("b", handler="h", after="c")
    with pytest.raises(InvalidScheduleError, match="cycle: 'c' after 'a' after 'b' after 'c'"):
        client.add("c", handler="h", after=["a", "x"])
    assert [status.name for status in client.status()] == ["a", "b"]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"cron": "0 9 * * MON"}, None),
        ({"every": "1h", "start": at("2027-01-05")}, None),
        ({"cron": "0 10 * * *"}, "never coincide"),
        ({"cron": "@manual"}, "never coincide"),
        (None, "runs after 'b', but no schedule has that name"),
    ],
)
def test_what_can_never_run_is_trouble(app, other, cause):
    app.schedule("a", "0 9 * * *", list)
    app.schedule("c", {"after": ["a", "b"]}, list)
    if other:
        app.schedule("b", other, list)
    app.start()
    problems = app.health().problems
    assert [(it.kind, cause in it) for it in problems] == [("upstream", True)] * bool(cause)
    assert app.status("c").problems == problems


def test_a_success_stops_waiting_for_its_partner_after_90_days(app, clock, store):
    app.schedule("a", "@manual", list)
    app.schedule("c", {"after": ["a", "b"]}, list)
    app.start()
    app.trigger("a")
    for days, waiting in [("89d", 1), ("2d", 0)]:
        clock.advance(days)
        assert query(store, "SELECT count(*) FROM cron_join") == [(waiting,)]


def test_a_locked_follower_holds_up_nothing_and_loses_nothing(postgres_store, apps):
    app = apps(postgres_store)
    app.schedule("up", "@manual", list)
    app.schedule("down", {"after": "up"}, list)
    app.start()
    url, schema = server_and_schema(postgres_store)
    with psycopg.connect(url) as other:
        other.execute(f"SELECT 1 FROM {schema}.cron_schedule WHERE name = 'down' FOR UPDATE")
        runs = [app.trigger("up").wait(10) for _ in range(3)]
    eventually(lambda: states(app, "down") == ["succeeded"] * 3)
    ticks = [run.scheduled_at for run in reversed(app.history("down"))]
    assert ticks == [run.scheduled_at for run in runs]


WORKER = """
    app = zenzip.App(STORE, lease=1, history=1000)
    options = {"overlap": "allow", "recoveries": 100}
    work = lambda: time.sleep(0.005)
    app.schedule("extract", "0 0 1 1 *", work, **options)
    for name, after in {"a": "extract", "b": "extract", "load": ["a", "b"], "end": "load"}.items():
        app.schedule(name, {"after": after}, work, **options)
    app.start()
    say("started")
    app.run_forever()
"""


def test_each_tick_reaches_each_step_once_while_workers_are_killed(launch, store):
    rng, workers = random.Random(1), [launch(WORKER, store) for _ in range(2)]
    workers[0].expect("started")
    with Client(store) as client:

        def done(name):
            return client.history(name, state="succeeded", limit=None)

        for century in range(6):
            client.backfill(
                "extract", at(f"{1400 + century * 100}-01-01"), at(f"{1500 + century * 100}-01-01")
            )
            wanted = century * 100 + rng.randint(5, 60)
            eventually(lambda wanted=wanted: len(done("a")) >= wanted, within=60)
            workers.pop(0).kill()
            workers.append(launch(WORKER, store))
        eventually(lambda: len(done("end")) >= 600, within=60)
        for name in ("a", "b", "load", "end"):
            years = [run.scheduled_at.year for run in client.history(name, limit=None)]
            assert sorted(years) == list(range(1400, 2000))
