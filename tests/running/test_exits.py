"""Signals, leaving the interpreter, and being idle."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import eventually, states
from zenzip import Client

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they send POSIX signals")

IN_FLIGHT = """
    from datetime import UTC, datetime

    app = zenzip.App(":memory:", drain="10ms")
    everyone = threading.Barrier(5)

    def sleeping():
        everyone.wait()
        time.sleep(600)

    def spinning():
        everyone.wait()
        while True:
            pass

    def heeding(tick):
        everyone.wait()
        tick.signal.wait()

    async def awaiting():
        await asyncio.to_thread(everyone.wait)
        await asyncio.sleep(600)

    for handler in (sleeping, spinning, heeding, awaiting):
        app.schedule(handler.__name__, {"once": datetime.now(UTC)}, handler)
    if sys.argv[1] == "return":
        app.start()
        everyone.wait()
    else:
        threading.Thread(target=lambda: (everyone.wait(), say("ready"))).start()
        app.run_forever()
"""


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "return"])
@pytest.mark.timeout(600)
@pytest.mark.slow
def test_a_hundred_exits_with_handlers_in_flight_are_all_clean(launch, how):
    script = launch.write(IN_FLIGHT)

    def leave(_):
        program = launch.python(script, how)
        if how != "return":
            program.expect("ready", within=60)
            program.signal(getattr(signal, how))
        status = program.wait(60)
        program.kill()
        return status, program.stderr

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(leave, range(100))) == [(0, "")] * 100


DRAINING = """
    app = zenzip.App(STORE, drain="10m")

    @app.schedule("x", every="10ms")
    def work(tick):
        say("started")
        {work}

    {main}
"""


def test_a_signal_drains_and_a_second_ends_the_drain(launch, sqlite_store):
    script = DRAINING.format(work="tick.signal.wait()", main="app.run_forever()")
    program = launch(script, sqlite_store)
    program.expect("started")
    program.signal(signal.SIGTERM)
    with Client(sqlite_store) as client:
        eventually(lambda: not client.status("x").active)
        assert (program.process.poll(), client.status("x").running) == (None, 1)
        program.signal(signal.SIGINT)
        assert program.wait() == 0
        assert states(client)[0] == "pending"


def test_leaving_without_stop_drains_while_executors_still_work(launch, sqlite_store):
    work = """go.set(); threading.main_thread().join(0.3)
        from concurrent.futures import ThreadPoolExecutor
        ThreadPoolExecutor().submit(say, "finished").result()"""
    main = "go = threading.Event(); app.start(); go.wait()"
    program = launch(DRAINING.format(work=work, main=main), sqlite_store)
    assert program.wait() == 0
    with Client(sqlite_store) as client:
        assert (program.said("finished"), states(client)[0]) == ([[]], "succeeded")


def test_the_app_runs_on_while_the_programs_own_threads_do(launch, sqlite_store):
    main = "app.start(); threading.Thread(target=sys.stdin.readline).start()"
    program = launch(DRAINING.format(work="pass", main=main), sqlite_store)
    program.expect("started", times=20)
    program.tell()
    assert program.wait() == 0
    with Client(sqlite_store) as client:
        assert client.processes() == []


def test_only_run_forever_touches_signal_handlers_and_it_restores_them(launch):
    program = launch("""
        handlers = lambda: [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]
        before, app = handlers(), zenzip.App(":memory:")
        with app:
            assert handlers() == before
        app.schedule("x", {"every": "10ms"}, lambda: app.stop())
        app.run_forever()
        assert handlers() == before
    """)
    assert (program.wait(), program.stderr) == (0, "")


def wake_ups(pid):
    """How often each thread has given up the processor, by name."""
    counts = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        status = dict(line.split(":\t") for line in (task / "status").read_text().splitlines())
        counts[status["Name"], task.name] = int(status["voluntary_ctxt_switches"])
    return counts


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it reads Linux's /proc")
@pytest.mark.slow
def test_between_fires_no_python_thread_wakes(launch, store):
    script = """
        app = zenzip.App(STORE)

        async def on_loop():
            pass

        app.schedule("sync", "@yearly", lambda: None)
        app.schedule("async", "@yearly", on_loop)
        app.start()
        for name in ("sync", "async"):
            app.trigger(name).wait()
        say("ready")
        app.run_forever()
    """
    program = launch(script, store)
    program.expect("ready")

    def woken_in(seconds):
        """Only an absence is measured here, so there is no event to wait for."""
        before = wake_ups(program.pid)
        time.sleep(seconds)
        return {
            key: count - before[key]
            for key, count in wake_ups(program.pid).items()
            if count > before[key]
        }

    # The last commit is flushed within a second.
    eventually(lambda: len(woken_in(1.2)) == 1)
    [((name, _), count)] = woken_in(3).items()
    assert name == "zenzip-engine" and count <= 3 * 5


def test_leaving_waits_for_a_drain_that_a_restart_has_overtaken(launch, sqlite_store):
    work = """app.stop(); go.set(); threading.main_thread().join(0.5); say("finished")"""
    main = "go = threading.Event(); app.start(); go.wait(); app.start(); app.pause('x')"
    program = launch(DRAINING.format(work=work, main=main), sqlite_store)
    assert (program.wait(), program.said("finished")) == (0, [[]])


def test_showing_the_signal_does_not_count_as_seeing_an_abort(app, client):
    started = threading.Event()

    @app.schedule("x", "@yearly")
    def job(tick):
        started.set()
        eventually(lambda: "shutdown" in repr(tick.signal))

    app.start()
    app.trigger("x")
    started.wait()
    app.stop(drain=0)
    assert states(client) == ["succeeded"]
