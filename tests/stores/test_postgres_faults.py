"""Servers that restart, networks that fail, and hosts with the wrong time."""

import glob
import os
import threading
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import psycopg
import pytest

from support import cluster, eventually, states
from support.cluster import Cluster, with_options
from support.proxy import Proxy
from zenzip import Client


@pytest.fixture(scope="module")
def server():
    if not cluster.find_program("initdb"):
        pytest.skip(cluster.MISSING)
    with Cluster() as server:
        yield server


@pytest.fixture
def url(server):
    return with_options(server.url, sslmode="disable", schema=f"test{time.monotonic_ns()}")


@pytest.fixture
def proxy(url):
    port = urlsplit(url).port
    proxy = Proxy(port)
    proxy.url = url.replace(f":{port}/", f":{proxy.port}/")
    yield proxy
    proxy.close()


@pytest.mark.parametrize("fault", ["restart", "crash", "drop"])
def test_losing_the_server_mid_run_loses_and_doubles_nothing(server, url, apps, caplog, fault):
    ticks, release = [], threading.Event()
    for app in (apps(url, history=10_000) for _ in range(2)):
        app.schedule("x", {"every": "10ms"}, lambda tick: ticks.append(tick.run_id), catchup="all")
        app.schedule("long", "@yearly", lambda: release.wait(60))
        app.start()
    run = app.trigger("long")
    eventually(lambda: app.status("long").running)
    if fault == "drop":
        with psycopg.connect(server.url, autocommit=True) as admin:
            for _ in range(20):
                admin.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                    "WHERE application_name = 'zenzip'"
                )
                eventually(lambda seen=len(ticks): len(ticks) > seen + 1)  # noqa: B008
        release.set()
    else:
        server.stop("fast" if fault == "restart" else "immediate")
        release.set()
        eventually(lambda: "retrying" in caplog.text)
        server.start()
    assert (run.wait(20).state, run.wait().attempt) == ("succeeded", 1)
    eventually(lambda seen=len(ticks): len(ticks) > seen + 10)  # noqa: B008
    app.pause("x")
    eventually(lambda: not app.status("x").running)
    assert sorted(ticks) == sorted(
        run.id for run in app.history("x", state="succeeded", limit=None)
    )
    assert cluster.PASSWORD not in caplog.text


@pytest.mark.parametrize("loss", ["lose answer", "lose request"])
def test_a_control_call_whose_commit_goes_astray_happens_once(url, proxy, loss):
    with Client(proxy.url) as client:
        client.add("x", "@daily", handler="h", overlap="queue")
        proxy.at_commit = loss
        run = client.trigger("x")
        assert proxy.at_commit is None
        assert client.history() == [run]


@pytest.mark.parametrize("loss", ["lose answer", "lose request"])
def test_a_fire_whose_commit_goes_astray_runs_once(url, proxy, apps, clock, loss):
    app, ticks = apps(proxy.url, clock=clock), []
    app.schedule("x", "@hourly", ticks.append, recoveries=0)
    app.start()
    proxy.at_commit = loss
    clock.advance("1h")
    assert proxy.at_commit is None
    assert ([tick.attempt for tick in ticks], states(app)) == ([1], ["succeeded"])


def test_a_host_cut_off_past_its_lease_aborts_its_run_and_rejoins(url, proxy, apps):
    events, aborted = [], threading.Event()

    def work(tick):
        events.append(tick.attempt)
        if tick.attempt == 1 and tick.signal.wait():
            events.append(tick.signal.reason)
            aborted.set()

    cut_off, other = apps(proxy.url, lease="1s"), apps(url, lease="1s")
    for app in (cut_off, other):
        app.schedule("x", "@yearly", work)
    cut_off.start()
    run = cut_off.trigger("x")
    eventually(lambda: events)
    other.start()
    proxy.flowing.clear()
    assert aborted.wait(1.9), "it waited for the query to time out"
    assert other.run(run.id).wait(20).state == "succeeded"
    assert sorted(map(str, events)) == ["1", "2", "lease_lost"]
    proxy.flowing.set()
    eventually(lambda: len(other.processes()) == 2)


def test_a_host_frozen_inside_a_transaction_blocks_nobody_past_its_lease(url, proxy, apps):
    ticks = {"frozen": [], "other": []}
    frozen, other = apps(proxy.url, lease="2s"), apps(url, lease="2s")
    frozen.schedule("x", {"every": "20ms"}, ticks["frozen"].append)
    other.schedule("x", {"every": "20ms"}, ticks["other"].append)
    frozen.start()
    proxy.at_commit = "freeze"
    eventually(lambda: not proxy.flowing.is_set())
    froze = time.monotonic()
    other.start()
    eventually(lambda: ticks["other"])
    assert time.monotonic() - froze < 2
    proxy.flowing.set()


@pytest.mark.slow
def test_an_idle_process_makes_at_most_one_query_a_second(proxy, apps):
    app = apps(proxy.url)
    app.schedule("x", "@yearly", print)
    app.start()
    before = proxy.requests
    time.sleep(12)  # Only an absence is measured, so there is no event to wait for.
    assert 0 < proxy.requests - before <= 12


def test_limits_hold_under_real_concurrency(url, apps):
    gates = {"grouped": threading.Semaphore(3), "overlapping": threading.Semaphore(2)}
    outcomes = []

    def work(tick):
        gate = gates[tick.args["gate"]]
        outcomes.append(gate.acquire(blocking=False))
        tick.signal.wait("3ms")
        gate.release()

    for app in (apps(url, limits={"g": 3}, threads=2) for _ in range(4)):
        app.handler("h", work)
        app.start()
    app.add(
        "y",
        {"every": "2ms"},
        handler="h",
        overlap="allow",
        concurrency=2,
        args={"gate": "overlapping"},
    )
    for number in range(20):
        app.add(f"x{number}", {"every": "10ms"}, handler="h", group="g", args={"gate": "grouped"})
    eventually(lambda: len(outcomes) > 1_000, within=60)
    assert all(outcomes)


@pytest.mark.parametrize("offset", ["+60s", "-60s"])
def test_a_host_whose_clock_is_a_minute_off_keeps_the_servers_time(url, launch, offset):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    library = libraries[0] if libraries else pytest.skip("libfaketime is not installed")
    script = """
        app = zenzip.App(STORE, lease="1s", drain=0)
        app.schedule("x", {"every": "50ms"}, lambda tick: say("ran", tick.scheduled_at.isoformat()))
        app.schedule("long", "@yearly", lambda tick: (say("long"), tick.signal.wait()))
        say("clock", time.time())
        app.run_forever()
    """
    fake = {"LD_PRELOAD": library, "FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    wrong = launch(script, url, env=os.environ | fake)
    assert 55 < abs(float(wrong.expect("clock")[0]) - time.time()) < 65
    tick = datetime.fromisoformat(wrong.expect("ran")[0])
    assert timedelta(0) <= datetime.now(UTC) - tick < timedelta(seconds=10)
    with Client(url) as client:
        run = client.trigger("long")
        wrong.expect("long")
        right = launch(script, url)
        eventually(lambda: len(wrong.said("ran") + right.said("ran")) > 70)
        assert (client.run(run.id).attempt, len(client.processes())) == (1, 2)
    ticks = [tick for [tick] in wrong.said("ran") + right.said("ran")]
    assert len(set(ticks)) == len(ticks)
