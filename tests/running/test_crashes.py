"""Real processes that are killed, stopped, or kept from the GIL."""

import random
import signal
import sys
import time
from collections import defaultdict
from datetime import timedelta
from itertools import pairwise

import pytest

from support import eventually
from zenzip import Client

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they rely on Linux's /proc")


@pytest.fixture
def client(store):
    with Client(store) as client:
        yield client


STORM = """
    app = zenzip.App(STORE, history=100_000)

    def work(tick):
        say("ran", tick.schedule, tick.scheduled_at.isoformat(), tick.run_id)
        time.sleep(0.03)

    for overlap in ("skip", "queue", "allow"):
        options = {"every": "50ms", "overlap": overlap, "catchup": "all", "recoveries": 99}
        app.schedule(overlap, options, work)
    app.start()
    say("ready")
    app.run_forever()
"""


@pytest.mark.slow
def test_killing_four_processes_fifty_times_loses_no_tick_and_doubles_none(launch, store, client):
    rng, script = random.Random(4), launch.write(STORM, store)
    alive = [launch.python(script) for _ in range(4)]
    for _ in range(50):
        victim = rng.randrange(4)
        # Most die in the middle of a run; some die while they start.
        if rng.random() < 0.8:
            alive[victim].expect("ready")
            heard = sum(len(program.said("ran")) for program in alive) + rng.randint(1, 6)
            eventually(lambda heard=heard: sum(len(it.said("ran")) for it in alive) >= heard)
        alive[victim].kill()
        alive[victim] = launch.python(script)
    for program in alive:
        program.expect("ready")
    last_kill = max(status.next_fire for status in client.status())
    eventually(
        lambda: all(
            run.finished for run in client.history(limit=None) if run.scheduled_at < last_kill
        )
    )
    assert [program.stop() for program in alive] == [0] * 4

    run_ids = defaultdict(set)
    for program in launch.started:
        assert "Traceback" not in program.stderr
        for name, tick, run_id in program.said("ran"):
            run_ids[name, tick].add(int(run_id))
    assert {len(ids) for ids in run_ids.values()} == {1}
    assert any(run.attempt > 1 for run in client.history(limit=None))
    for status in client.status():
        rows = client.history(status.name, limit=None)[::-1]
        for row, following in pairwise(rows):
            assert (
                row.scheduled_at + timedelta(milliseconds=50) * row.count == following.scheduled_at
            )
        for row in rows:
            assert row.state not in ("failed", "cancelled", "running")
            if row.state == "succeeded":
                assert run_ids[status.name, row.scheduled_at.isoformat()] == {row.id}


HOLDER = """
    app = zenzip.App(STORE, lease=sys.argv[1], drain=0)

    @app.schedule("x", "@yearly")
    def work(tick):
        say("started", tick.attempt, tick.run_id)
        if tick.attempt == 1:
            tick.signal.wait()
            say("aborted", tick.signal.reason)
            sys.stdin.readline()

    app.start()
    say("ready")
    app.run_forever()
"""


@pytest.fixture
def two_with_one_run(launch, store, client):
    def start(lease, script=HOLDER, prefix=()):
        first = launch.command([*prefix, sys.executable, launch.write(script, store), lease])
        first.expect("ready")
        run = client.trigger("x")
        first.expect("started")
        second = launch(script, store, lease)
        second.expect("ready")
        return first, second, run

    return start


@pytest.mark.parametrize("collected", [True, False], ids=["gone", "zombie"])
def test_on_the_same_host_a_killed_run_restarts_within_a_second(two_with_one_run, collected):
    first, second, run = two_with_one_run("10m")
    killed = time.monotonic()
    first.kill() if collected else first.signal(signal.SIGKILL)
    assert second.expect("started") == ["2", str(run.id)]
    assert time.monotonic() - killed < 1
    assert run.wait(10).state == "succeeded"


def test_a_process_that_cannot_be_proved_dead_loses_its_run_with_its_lease(
    two_with_one_run, client
):
    first, second, run = two_with_one_run("1s")
    first.signal(signal.SIGSTOP)
    assert second.expect("started") == ["2", str(run.id)]
    assert [process.pid for process in client.processes()] == [second.pid]


def test_the_result_of_a_process_that_was_stopped_past_its_lease_is_refused(
    two_with_one_run, client
):
    script = HOLDER.replace("tick.signal.wait()", "sys.stdin.readline(); return").replace(
        'say("started"', 'tick.attempt == 2 and sys.exit("second"); say("started"'
    )
    first, second, run = two_with_one_run("1s", script)
    first.signal(signal.SIGSTOP)
    assert run.wait(20).state == "failed"
    first.signal(signal.SIGCONT)
    first.expect_log("lost its lease")
    first.tell()
    first.expect_log("was refused")
    assert client.run(run.id).error.endswith("SystemExit: second")

    second.stop()
    client.trigger("x")
    assert first.expect("started", times=2)[0] == "1"


def test_a_process_that_lost_a_run_aborts_it_and_does_not_take_it_again(two_with_one_run, client):
    script = HOLDER.replace("tick.attempt == 1", "not os.path.exists('done')")
    first, second, run = two_with_one_run("1s", script)
    first.signal(signal.SIGSTOP)
    second.expect("started")
    second.kill()
    first.signal(signal.SIGCONT)
    assert first.expect("aborted") == ["lease_lost"]
    eventually(lambda: client.run(run.id).state == "pending")
    open(first.process.args[1].parent / "done", "w").close()
    assert len(first.said("started")) == 1
    first.tell()
    assert run.wait(10).attempt == 3


@pytest.mark.slow
def test_a_handler_that_holds_the_gil_for_three_leases_keeps_its_run(two_with_one_run):
    hog = "import ctypes; ctypes.PyDLL(None).sleep(4); return"
    _, second, run = two_with_one_run("1s", HOLDER.replace("tick.signal.wait()", hog))
    finished = run.wait(20)
    assert (finished.state, finished.attempt, second.said("started")) == ("succeeded", 1, [])
    assert finished.finished_at - finished.started_at > timedelta(seconds=3)


@pytest.mark.parametrize("recoveries", [0, 3])
def test_a_job_that_kills_its_process_every_time_ends_as_failed(launch, store, client, recoveries):
    script = f"""
        from datetime import UTC, datetime
        app = zenzip.App(STORE)
        @app.schedule("x", once=datetime(2020, 1, 1, tzinfo=UTC), recoveries={recoveries})
        def poison():
            os.kill(os.getpid(), signal.SIGKILL)
        app.run_forever()
    """
    for _ in range(recoveries + 1):
        assert launch(script, store).wait() == -signal.SIGKILL
    survivor = launch(script, store)
    run = client.history()[0].wait(10)
    assert (run.state, run.attempt) == ("failed", recoveries + 1)
    assert "its process died" in run.error
    assert survivor.stop() == 0


def test_ten_processes_create_one_store_at_once(launch, store, client):
    script = """
        app = zenzip.App(STORE)
        app.schedule("shared", "@daily", print)
        app.schedule(f"own {os.getpid()}", "@daily", print)
        say("waiting")
        sys.stdin.readline()
        with app:
            pass
    """
    programs = [launch(script, store) for _ in range(10)]
    for program in programs:
        program.expect("waiting")
    for program in programs:
        program.tell()
    assert [(program.wait(), program.stderr) for program in programs] == [(0, "")] * 10
    assert len(client.status()) == 11


def test_an_old_and_a_new_version_run_side_by_side(launch, store, client):
    script = """
        version, every = sys.argv[1:]
        app = zenzip.App(STORE, history=10_000)
        note = lambda tick: say(tick.schedule, tick.scheduled_at.isoformat())
        for name in ("both", version):
            app.schedule(name, {"every": every}, note)
        app.run_forever()
    """
    old = launch(script, store, "old", "20ms")
    old.expect("both")
    new = launch(script, store, "new", "30ms")
    new.expect("new", times=20)
    assert client.status("both").spec == "every 30ms"
    old.stop()
    new.expect("both", times=len(new.said("both")) + 3)
    assert [status.active for status in client.status()] == [True, True, False]
    assert old.said("new") == new.said("old") == []
    ticks = [tick for [tick] in old.said("both") + new.said("both")]
    assert len(set(ticks)) == len(ticks)


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_job_that_kills_its_process_does_not_use_up_its_neighbours_recoveries(
    launch, store, kind
):
    script = f"""
        app = zenzip.App(STORE)

        @app.handler("h")
        {kind}def job(tick):
            if tick.args:
                say("poison")
                os._exit(1)

        with app:
            while app.history(state=["pending", "running"], limit=1):
                time.sleep(0.01)
    """
    with Client(store) as client:
        jobs = [{"handler": "h", "args": {"bad": 1} if n == 150 else {}} for n in range(300)]
        poison = client.enqueue_many(jobs)[150]
        for _ in range(6):
            if launch(script, store).wait() == 0:
                break
        assert [run.id for run in client.history(state="failed")] == [poison.id]
        assert len(client.history(state="succeeded", limit=None)) == 299
