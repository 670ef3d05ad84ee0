"""What a run holds: its args, key, attempts and result."""

import sys
import uuid

import pytest

import zenzip
from support import at, eventually, states


def test_a_retry_gets_the_args_that_its_run_was_created_with(app, clock):
    seen = []
    app.handler("h", lambda tick: seen.append(tick.args["v"]) or 1 / (tick.attempt - 1))
    app.start()
    when = {"once": clock.now, "retries": 1}
    app.add("x", when, handler="h", args={"v": "A"})
    clock.advance(0)
    app.add("x", when, handler="h", args={"v": "B"})
    clock.advance("1h")
    assert (seen, app.history()[0].args) == (["A", "A"], {"v": "A"})


def test_queued_runs_keep_their_own_args_and_a_trigger_lays_its_own_over(client, app, clock):
    for n in (1, 2, 3):
        client.add("x", "@yearly", handler="h", overlap="queue", args={"n": n, "big": 2**70})
        client.trigger("x", args={"extra": [n]} if n == 2 else None)
    assert client.trigger("x", args={"n": 4}).args == {"n": 4, "big": 2**70}
    seen = []
    app.handler("h", lambda tick: seen.append((tick.args["n"], tick.args.get("extra"))))
    app.start()
    clock.advance(0)
    assert seen == [(1, None), (2, [2]), (3, None), (4, None)]
    assert client.status("x").args == {"n": 3, "big": 2**70}


@pytest.mark.parametrize(
    ("args", "cause"),
    [([1], "JSON object"), ({"x": {1}}, "must be JSON"), ({"y": "y" * 40_000}, "over 64 KiB")],
)
def test_bad_args_for_a_trigger_queue_nothing(client, args, cause):
    client.add("x", "@daily", handler="h", args={"x": "x" * 40_000})
    with pytest.raises(zenzip.InvalidScheduleError, match=cause):
        client.trigger("x", args=args)
    assert client.history() == []


def test_a_key_lasts_over_retries_and_names_one_piece_of_work(app, clock):
    keys = {}

    def work(tick):
        keys.setdefault(tick.run_id, set()).add(tick.key)
        assert tick.attempt > 1

    for name in ("a", "b"):
        app.schedule(name, "@hourly", work, retries=1, overlap="queue")
    app.start()
    clock.advance("125m")
    app.backfill("a", at("2027-01-04T01:00"), at("2027-01-04T02:00"))
    app.rerun(app.history("a", state="succeeded")[0].id)
    app.trigger("a")
    app.trigger("a")
    clock.advance("30m")
    runs = app.history()
    assert [run.id for run in runs] == [8, 7, 6, 5, 4, 3, 2, 1]
    assert keys == {run.id: {run.key} for run in runs}
    assert len({uuid.UUID(run.key) for run in runs}) == 8


def test_a_restored_backup_gives_a_tick_its_old_key_and_other_work_a_new_one(tmp_path, apps):
    def run(store, start):
        clock = zenzip.testing.Clock(at(start))
        app = apps(tmp_path / store, clock=clock)
        app.schedule("x", "@hourly", lambda: None, grace="1m")
        with app:
            if not (tmp_path / "backup.db").exists():
                app.backup(tmp_path / "backup.db")
            app.trigger("x")
            clock.advance("1h")
            return {it.cause: it.key for it in app.history(state="succeeded")}

    first, restored, other = (run(name, "2027-01-04") for name in ("a.db", "backup.db", "b.db"))
    assert first["timer"] == restored["timer"] != other["timer"]
    assert len({first["manual"], restored["manual"], other["manual"]}) == 3


def test_attempts_lists_each_with_its_error_and_where_it_ran(app, clock):
    app.schedule("x", "@yearly", lambda tick: 1 / (tick.attempt // 3), retries=5)
    app.start()
    run = app.trigger("x")
    clock.advance("1h")
    attempts, [process] = app.attempts(run.id), app.processes()
    assert [(it.number, it.state, it.started_at.minute) for it in attempts] == [
        (1, "failed", 0),
        (2, "failed", 1),
        (3, "succeeded", 3),
    ]
    assert [bool(it.error and "ZeroDivisionError" in it.error) for it in attempts] == [1, 1, 0]
    assert {(it.host, it.pid) for it in attempts} == {(process.host, process.pid)}
    with pytest.raises(zenzip.UnknownRunError):
        app.attempts(run.id + 1)


def test_an_attempt_that_a_stop_or_a_kill_ended_is_listed(store, launch, apps):
    script = """
        import logging
        app = zenzip.App(STORE, drain=0)
        @app.handler("h")
        def work(tick):
            logging.warning("working in %s", os.getpid())
            say("started")
            tick.signal.wait()
        app.run_forever()
    """
    client, pids = zenzip.Client(store), []
    run = client.enqueue("h")
    assert (client.attempts(run.id), client.output(run.id)) == ([], "")
    for end in ("stop", "kill"):
        program = launch(script, store)
        pids.append(program.pid)
        eventually(lambda: f"working in {pids[-1]}" in client.output(run.id))
        assert client.attempts(run.id)[-1].state == "running"
        getattr(program, end)()
    app = apps(store)
    app.handler("h", lambda: None)
    app.start()
    run.wait(20)
    attempts = client.attempts(run.id)
    assert [(it.number, it.state) for it in attempts] == [
        (1, "released"),
        (1, "lost"),
        (2, "succeeded"),
    ]
    assert [(it.pid, it.output.split()[-1]) for it in attempts[:2]] == [(p, str(p)) for p in pids]
    assert client.output(run.id) == ""


def test_a_run_that_retries_for_ever_keeps_its_first_and_latest_attempts(sqlite_store, apps, clock):
    app = apps(sqlite_store, clock=clock)
    app.handler("h", lambda: sys.exit(1))
    app.start()
    run = app.enqueue("h", retries=float("inf"), backoff=1, max_backoff=1)
    clock.advance(1_099)
    assert [it.number for it in app.attempts(run.id)] == [*range(1, 11), *range(111, 1_101)]


async def async_result():
    return {"rows": 7}


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("handler", [lambda: {"rows": 7}, async_result, lambda: async_result()])
def test_a_result_is_kept_on_request(app, handler, is_wrapped):
    if is_wrapped:
        app.wrap(lambda tick: memoryview(b""))
    app.handler("h", handler)
    app.start()
    kept, dropped = app.enqueue("h", keep_result=True), app.enqueue("h")
    assert (kept.wait(10).result, dropped.wait(10).result) == ({"rows": 7}, None)


@pytest.mark.parametrize(("value", "cause"), [({1}, "must be JSON"), ("x" * 65_535, "64 KiB")])
def test_a_result_that_cannot_be_stored_fails_the_attempt(app, value, cause):
    app.handler("h", lambda: value)
    app.start()
    run = app.enqueue("h", keep_result=True).wait(10)
    assert run.state == "failed" and "keep_result" in run.error and cause in run.error
    assert app.enqueue("h").wait(10).state == "succeeded"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "state", "text"),
    [
        (SystemExit(0), "succeeded", None),
        (SystemExit(), "succeeded", None),
        (zenzip.Skip("nothing new"), "skipped", "nothing new"),
    ],
)
def test_a_clean_exit_succeeds_and_skip_skips(app, clock, caplog, is_async, error, state, text):
    def work():
        raise error

    async def async_work():
        work()

    app.schedule("x", "@hourly", async_work if is_async else work, retries=3)
    app.start()
    clock.advance("2h")
    assert [(run.state, run.error, run.attempt) for run in app.history()] == [(state, text, 1)] * 2
    assert (app.status("x").failures, caplog.text) == (0, "")


def test_rerun_repeats_a_finished_runs_time_and_args(app, clock):
    seen = []
    app.handler("h", lambda tick: seen.append((tick.scheduled_at, tick.args, tick.cause)))
    app.start()
    app.add("x", "@hourly", handler="h", args={"v": 1})
    one_off = app.enqueue("h", args={"v": 2}, delay="30m", unique="u")
    with pytest.raises(zenzip.AlreadyRunningError, match="still pending"):
        app.rerun(one_off.id)
    clock.advance("70m")
    app.add("x", "@hourly", handler="h", args={"v": 3})
    for run in app.history():
        assert app.rerun(run.id).id != run.id
        clock.advance(0)
    assert seen[2:] == [
        (at("2027-01-04T01:00"), {"v": 1}, "manual"),
        (at("2027-01-04T00:30"), {"v": 2}, "enqueued"),
    ]
    assert states(app) == ["succeeded"] * 4
