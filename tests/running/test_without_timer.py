import asyncio
import os
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from support import eventually, free_port, states
from zenzip import Client


@pytest.fixture
def app(new_app):
    return new_app(timer=False)


def test_only_run_due_starts_work_and_lateness_is_normal(app, clock):
    ticks = []
    app.schedule("x", "@hourly", ticks.append)
    app.start()
    clock.advance("3h30m")
    assert ticks == []
    assert [(run.state, run.scheduled_at.hour) for run in app.run_due()] == [("succeeded", 3)]
    assert app.run_due() == []


def test_run_due_waits_for_one_attempt_of_each_and_not_for_retries(new_app, clock):
    app = new_app(timer=False, threads=2)
    app.schedule("failing", "@hourly", lambda: 1 / 0, retries=1)
    app.schedule("all", "@hourly", lambda: None, catchup="all")
    for number in range(5):
        app.schedule(f"x{number}", "@hourly", lambda: None)
    app.start()
    clock.jump("3h")
    runs = app.run_due()
    assert sorted(run.state for run in runs) == ["pending"] + ["succeeded"] * 8
    clock.advance("5m")
    assert [(run.state, run.attempt) for run in app.run_due()] == [("failed", 2)]


def test_run_due_covers_only_what_was_due_on_entry(new_app):
    app = new_app(timer=False, clock=None)
    app.schedule("x", {"every": "1ms"}, lambda tick: tick.signal.wait("20ms"), overlap="queue")
    app.start()
    assert len(eventually(app.run_due)) == 1


def test_arun_due_leaves_the_loop_free_for_handlers(app, clock):
    async def work():
        await asyncio.sleep(0)

    async def main():
        app.schedule("x", "@hourly", work)
        async with app:
            await clock.ajump("1h")
            return await app.arun_due()

    assert [run.state for run in asyncio.run(main())] == ["succeeded"]


def test_tick_is_one_beat_even_for_an_app_with_a_timer(new_app, clock, client):
    app = new_app()
    app.schedule("x", "@hourly", lambda: None)
    assert app.tick() == []
    clock.jump("90m")
    assert [run.state for run in app.tick()] == ["succeeded"]
    assert client.processes() == []


def test_tick_leaves_a_started_app_running(new_app, clock):
    app = new_app()
    app.schedule("x", "@hourly", lambda: None)
    app.start()
    assert app.tick() == []
    clock.advance("1h")
    assert states(app) == ["succeeded"]


@pytest.mark.parametrize("meanwhile", ["tick", "start"])
def test_a_tick_stops_only_what_it_alone_is_using(new_app, clock, client, meanwhile):
    app, running, finish = new_app(), threading.Event(), threading.Event()
    app.schedule("x", {"once": clock.now}, lambda: running.set() or finish.wait())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(app.tick)
        running.wait()
        try:
            getattr(app, meanwhile)()
            assert not first.done()
        finally:
            finish.set()
        assert [run.state for run in first.result()] == ["succeeded"]
    assert len(client.processes()) == (meanwhile == "start")


def test_trigger_starts_its_own_run_and_no_other(app, clock):
    for name in "xy":
        app.schedule(name, "@hourly", lambda: None)
    app.start()
    clock.jump("1h")
    assert app.trigger("x").wait(10).state == "succeeded"
    assert len(app.history()) == 1
    assert len(app.run_due()) == 2


def test_nudges_cause_one_check_a_second_at_most(apps, clock):
    app, ticks = apps(":memory:", timer=False, clock=clock), []
    app.schedule("x", {"every": "100ms"}, ticks.append)
    app.start()
    for _ in range(25):
        clock.advance("100ms")
        app.nudge()
        clock.advance(0)
    assert len(ticks) == 3


def test_timer_nudges_heartbeats_and_triggers_never_overlap(new_app):
    from zenzip import AlreadyRunningError

    alone, runs, overlaps = threading.Lock(), [], []

    def work(tick):
        if not alone.acquire(blocking=False):
            return overlaps.append(tick)
        tick.signal.wait("2ms")
        runs.append(tick.cause)
        alone.release()

    timed, untimed = new_app(clock=None), new_app(clock=None, timer=False)
    for app in (timed, untimed):
        app.schedule("x", {"every": "5ms"}, work)
        app.start()

    def push():
        untimed.nudge()
        untimed.run_due()
        try:
            untimed.trigger("x")
        except AlreadyRunningError:
            return False
        return len(runs) > 100 and {"timer", "manual"} <= set(runs)

    eventually(push, within=60)
    assert overlaps == []


SITE = """
    from zenzip.middleware import ASGINudge, WSGINudge

    app = zenzip.App(STORE, timer=False, drain=0)

    @app.schedule("x", every="10ms")
    def job(tick):
        say("job", os.getpid())
        tick.signal.wait()

    def plain_wsgi(environ, start_response):
        start_response("200 OK", [])
        return [b"hello"]

    async def plain_asgi(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"hello"})

    app.start()
    wsgi, asgi = WSGINudge(plain_wsgi, app), ASGINudge(plain_asgi, app)
"""
SERVERS = {
    "uvicorn": "uvicorn web:asgi --lifespan off --port {port}",
    "gunicorn": "gunicorn web:wsgi -w 2 -b 127.0.0.1:{port}",
    "gunicorn --preload": "gunicorn web:wsgi -w 2 --preload -b 127.0.0.1:{port}",
}


@pytest.mark.skipif(sys.platform == "win32", reason="gunicorn needs fork")
@pytest.mark.parametrize("server", SERVERS)
def test_requests_start_jobs_and_wait_neither_for_them_nor_for_the_store(
    launch, sqlite_store, server
):
    import sqlite3

    port = free_port()
    launch.write(SITE, sqlite_store, "web.py")
    environment = os.environ | {"HOME": str(launch.folder)}
    web = launch.python("-m", *SERVERS[server].format(port=port).split(), env=environment)

    def get():
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=5).read()
        except urllib.error.URLError:
            return None

    with Client(sqlite_store) as client:
        eventually(lambda: client.status())
        assert client.history() == []
        eventually(lambda: get() and web.said("job"))
        eventually(lambda: get() and len(client.processes()) >= 1 + ("gunicorn" in server))
        blocker = sqlite3.connect(sqlite_store, isolation_level=None, timeout=10)
        blocker.execute("BEGIN IMMEDIATE")
        assert [get() for _ in range(20)] == [b"hello"] * 20
        blocker.close()
        assert len(web.said("job")) == states(client).count("running") == 1
    web.stop()
    assert "Traceback" not in web.stderr


def test_a_tick_that_waits_for_a_manual_run_follows_it_unprompted(app, clock):
    app.schedule("x", "@hourly", lambda tick: tick.cause == "manual" and tick.signal.wait("70m"))
    app.start()
    app.trigger("x")
    clock.advance("1h")
    assert app.run_due() == []
    clock.advance("10m")
    assert states(app) == ["succeeded"] * 2


def test_a_trigger_does_not_wait_behind_a_retry(app, clock):
    app.schedule(
        "x", "@hourly", lambda tick: 1 / (tick.cause == "manual"), retries=1, overlap="queue"
    )
    app.start()
    clock.advance("1h")
    app.run_due()
    assert app.trigger("x").wait(10).state == "succeeded"


def test_run_due_returns_a_tick_that_was_overtaken_by_a_newer_one(new_app):
    app = new_app(timer=False, clock=None)
    app.schedule("x", {"every": "1ms"}, lambda: None)
    app.start()
    for _ in range(50):
        due = app.status("x").next_fire
        eventually(lambda due=due: datetime.now(UTC) > due)
        assert len(app.run_due()) == 1


def test_run_due_does_not_wait_for_triggers_made_after_it_began(new_app):
    app = new_app(timer=False, clock=None)
    app.schedule("x", {"once": datetime.now(UTC)}, lambda: app.trigger("x"), overlap="queue")
    app.start()
    assert [run.cause for run in app.run_due()] == ["catchup"]
