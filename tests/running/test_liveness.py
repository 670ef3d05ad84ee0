"""Who counts as alive: across containers, emulators, forks, clock jumps and copies."""

import os
import platform
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from support import eventually
from support.namespaces import container, launch_under
from support.sql import query
from zenzip import App, Client

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they rely on Linux's locks")

HOLDER = """
    import ctypes, sqlite3, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    app = zenzip.App(STORE, lease="10m", drain=0)

    @app.schedule("x", "@yearly")
    def work(tick):
        say("started", tick.attempt)
        tick.signal.wait()

    app.start()
    say("ready")
    for line in sys.stdin:
        exec(line)
        say("done")
"""

# Each poll looks for the dead before it starts runs, so a tick from the timer proves a look.
WATCHER = HOLDER.replace(
    "app.start()", 'app.schedule("pulse", {"every": "300ms"}, lambda: say("pulse")); app.start()'
)


@pytest.fixture
def start_holder(launch):
    def start(store, prefix=()):
        holder = launch_under(launch, prefix, HOLDER, store)
        holder.expect("ready")
        with Client(store) as client:
            client.trigger("x")
        holder.expect("started")
        return holder

    return start


def check_takes_nothing(watcher, store):
    watcher.expect("pulse", times=len(watcher.said("pulse")) + 3)
    with Client(store) as client:
        assert [(run.state, run.attempt) for run in client.history("x")] == [("running", 1)]
        assert len(client.processes()) == 2


def check_takes_over(watcher, holder):
    killed = time.monotonic()
    holder.signal(signal.SIGKILL)
    assert watcher.expect("started") == ["2"]
    assert time.monotonic() - killed < 1


def test_containers_that_share_a_volume_take_over_within_a_second(
    launch, start_holder, sqlite_store
):
    holder = start_holder(sqlite_store, container())
    watcher = launch_under(launch, container(), WATCHER, sqlite_store)
    check_takes_nothing(watcher, sqlite_store)
    check_takes_over(watcher, holder)


def test_a_client_and_a_restarted_container_know_of_a_death_at_once(
    launch, start_holder, sqlite_store, tmp_path
):
    holder = start_holder(sqlite_store, container())
    with Client(sqlite_store) as client:
        assert client.health().ok
        holder.kill()
        eventually(lambda: client.processes() == [])
        assert [problem.kind for problem in client.health().problems] == ["no_process"]
        assert not client.status("x").active
    restarted = launch_under(launch, container(), HOLDER, sqlite_store)
    assert restarted.expect("started") == ["2"]
    restarted.process.stdin.close()
    assert restarted.wait() == 0
    assert [path.name for path in tmp_path.glob("zenzip*")] == ["zenzip.db"]


def test_under_an_emulator_the_living_keep_their_runs(launch, start_holder, store):
    qemu = shutil.which(f"qemu-{platform.machine()}") or pytest.skip("it needs qemu-user")
    holder = start_holder(store, [qemu])
    watcher = launch(WATCHER, store)
    check_takes_nothing(watcher, store)
    check_takes_over(watcher, holder)


def test_a_newcomer_whose_clock_has_jumped_takes_no_live_run(launch, start_holder, sqlite_store):
    if not shutil.which("faketime"):
        pytest.skip("it needs faketime")
    start_holder(sqlite_store, container())
    ahead = ["env", "FAKETIME_DONT_FAKE_MONOTONIC=1", "faketime", "-f", "+1h"]
    watcher = launch_under(launch, [*container(), *ahead], WATCHER, sqlite_store)
    check_takes_nothing(watcher, sqlite_store)


FORKS = {"python": "os.fork()", "c": "ctypes.PyDLL(None).fork()"}


@pytest.mark.parametrize("fork", FORKS)
def test_a_child_that_outlives_its_parent_does_not_keep_it_alive(
    launch, start_holder, sqlite_store, fork
):
    holder = start_holder(sqlite_store)
    holder.tell(f"say('child', {FORKS[fork]} or (time.sleep(60), os._exit(0)))")
    [child] = holder.expect("child")
    try:
        watcher = launch(WATCHER, sqlite_store)
        check_takes_nothing(watcher, sqlite_store)
        check_takes_over(watcher, holder)
    finally:
        os.kill(int(child), signal.SIGKILL)


@pytest.mark.parametrize(
    "action",
    [
        "os.wait() if os.fork() else (app.status(), sys.exit())",
        "open(STORE, 'rb').close(); sqlite3.connect(STORE).execute('PRAGMA user_version')",
        "other = zenzip.App(STORE); other.start(); other.stop()",
    ],
    ids=["child exits", "file closes", "second app stops"],
)
def test_nothing_else_that_a_process_closes_makes_it_look_dead(
    launch, start_holder, sqlite_store, action
):
    holder = start_holder(sqlite_store)
    holder.tell(action)
    holder.expect("done")
    check_takes_nothing(launch(WATCHER, sqlite_store), sqlite_store)


def test_in_a_copy_of_a_live_store_a_worker_lasts_as_long_as_its_lease(sqlite_store, tmp_path):
    with App(sqlite_store, lease="2s") as app, Client(tmp_path / "copy.db") as copy:
        app.backup(tmp_path / "copy.db")
        assert len(copy.processes()) == 1
        eventually(lambda: copy.processes() == [])
        assert len(app.processes()) == 1


def test_an_engine_that_failed_keeps_its_runs_while_its_process_lives(start_holder, sqlite_store):
    holder = start_holder(sqlite_store)
    query(sqlite_store, "ALTER TABLE cron_route RENAME TO hidden")
    holder.expect_log("the scheduler has stopped")
    threads = Path(f"/proc/{holder.pid}/task")
    eventually(lambda: "zenzip-engine\n" not in map(name_of, threads.iterdir()))
    query(sqlite_store, "ALTER TABLE hidden RENAME TO cron_route")
    with Client(sqlite_store) as client:
        assert len(client.processes()) == 1


def name_of(thread):
    try:
        return (thread / "comm").read_text()
    except OSError:
        return None
