"""A SQLite file that is locked, full, meddled with, or not a store at all."""

import os
import sqlite3
import stat
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from support import eventually
from zenzip import App, Client, NotStartedError, StoreError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")

TICKER = """
    app = zenzip.App(STORE, history=100_000, lease="2s")
    app.schedule("x", {"every": "20ms"}, lambda tick: say("ran", tick.run_id))

    @app.schedule("long", "@yearly")
    def long(tick):
        say("long", tick.attempt)
        sys.stdin.readline()

    app.run_forever()
"""


@pytest.mark.slow
def test_a_write_lock_held_for_thirty_seconds_only_delays_things(launch, sqlite_store):
    pulse = """
    def pulse():
        while True:
            before = time.monotonic()
            time.sleep(0.01)
            if time.monotonic() - before > 2:
                say("stalled")

    threading.Thread(target=pulse, daemon=True).start()
    """
    first = launch(pulse + TICKER, sqlite_store)
    first.expect("ran")
    with Client(sqlite_store) as client:
        run = client.trigger("long")
        first.expect("long")
        second = launch(TICKER, sqlite_store)
        eventually(lambda: len(client.processes()) == 2)
        with closing(sqlite3.connect(sqlite_store, isolation_level=None, timeout=10)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            first.expect_log("it is locked")
            first.tell()
            time.sleep(30)  # The length of the lock is the point of the test.
            assert client.run(run.id).state == "running"
        assert (run.wait(10).state, run.wait().attempt) == ("succeeded", 1)
        first.expect_log("the store is back")
        assert eventually(lambda: client.history("x", state="missed"))[0].count > 1_000
    assert first.said("stalled") == second.said("long") == []
    assert (first.stop(), second.stop()) == (0, 0)


@linux_only
def test_a_disk_that_fills_and_is_freed_loses_nothing(launch, sqlite_store):
    """A limit on file size fails writes as a full disk does, and needs no mount."""
    program = launch(TICKER, sqlite_store)
    program.expect("ran")
    with Client(sqlite_store) as client:
        run = client.trigger("long")
        program.expect("long")
        process = psutil.Process(program.pid)
        process.rlimit(
            psutil.RLIMIT_FSIZE,
            (os.path.getsize(f"{sqlite_store}-wal") + 5_000, psutil.RLIM_INFINITY),
        )
        program.expect_log("retrying")
        program.tell()
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        assert run.wait(10).state == "succeeded"
        program.expect("ran", times=len(program.said("ran")) + 5)
        assert program.stop() == 0
        succeeded = client.history("x", state="succeeded", limit=None)
    assert sorted(int(run_id) for [run_id] in program.said("ran")) == sorted(
        r.id for r in succeeded
    )


@linux_only
def test_opening_and_closing_the_live_store_in_the_same_process_loses_nothing(launch, sqlite_store):
    def meddle():
        with closing(sqlite3.connect(sqlite_store, timeout=10)) as own:
            own.execute("SELECT count(*) FROM cron_schedule").fetchone()
        for suffix in ("", "-wal", "-shm"):
            Path(sqlite_store + suffix).read_bytes()

    visitor = "zenzip.Client(STORE).add(sys.argv[1], '@daily', handler='h')"
    counter = "say('count', len(zenzip.Client(STORE).status()))"
    with App(sqlite_store) as app:
        app.schedule("x", {"every": "1ms"}, lambda: None)
        for number in range(10):
            meddle()
            assert launch(visitor, sqlite_store, f"theirs {number}").wait() == 0
            app.add(f"ours {number}", "@daily", handler="h")
        assert launch(counter, sqlite_store).expect("count") == ["21"]
    with closing(sqlite3.connect(sqlite_store)) as check:
        assert check.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def sql(path, script):
    with closing(sqlite3.connect(path, timeout=10)) as connection:
        connection.executescript(script)


def real_store(path):
    with Client(path) as client:
        client.add_many({"name": f"x{n}", "handler": "h", "every": 60} for n in range(500))


def overwritten(path):
    real_store(path)
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size - 4096 * 3)
        file.write(b"\xff" * 4096)


BAD_STORES = {
    "foreign": (lambda path: sql(path, "CREATE TABLE users (id)"), "another program's"),
    "foreign wal": (
        lambda path: sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE users (id)"),
        "another program's",
    ),
    "text": (lambda path: path.write_text("my notes\n" * 999), "not a zenzip store"),
    "one byte": (lambda path: path.write_text("x"), "not a zenzip store"),
    "truncated": (lambda path: (real_store(path), os.truncate(path, 20_480)), "truncated"),
    "last bytes": (
        lambda path: (real_store(path), os.truncate(path, path.stat().st_size - 9)),
        "truncated",
    ),
    "overwritten": (overwritten, "damaged"),
    "newer": (lambda path: (real_store(path), sql(path, "PRAGMA user_version = 99")), "newer"),
    "read-only": (lambda path: (real_store(path), path.chmod(0o400)), "read-only"),
    "folder": (Path.mkdir, "directory"),
    "no folder": (lambda path: path.parent.rmdir(), "folder does not exist"),
}


@pytest.mark.parametrize("kind", BAD_STORES)
def test_a_bad_store_is_named_with_its_cause_and_left_as_it_was(tmp_path, kind):
    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    path, (spoil, cause) = tmp_path / "data" / "bad.db", BAD_STORES[kind]
    path.parent.mkdir()
    spoil(path)
    before, app = snapshot(), App(path)
    app.schedule("x", "@daily", print)
    with pytest.raises(StoreError, match=cause) as refusal:
        app.start()
    assert str(path) in str(refusal.value)
    assert snapshot() == before


@pytest.mark.parametrize(
    "store",
    [
        "",
        "redis://:hunter2@localhost",
        "hots=db password=hunter2",
        "postgres:/u:hunter2@h",
        "sqlite:///x.db?timeout=1",
        "me:hunter2@localhost:5432/db",
        "Server=localhost;Pwd=hunter2",
    ],
)
def test_what_is_neither_a_path_nor_a_known_url_creates_nothing(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match="a store is a file path") as refusal:
        App(store).start()
    assert "hunter2" not in str(refusal.value) + repr(App(store))
    assert os.listdir() == []


@pytest.mark.skipif(sys.platform == "win32", reason="it checks POSIX modes")
@pytest.mark.parametrize("spelling", ["{}/host=a.db", "sqlite:///{}/host=a.db", "~/host=a.db\n"])
def test_a_new_store_is_private_and_whole_in_one_file_once_stopped(tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("HOME", str(tmp_path))
    with App(spelling.format(tmp_path)) as app:
        app.add("x", "@daily", handler="h")
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    assert os.listdir(tmp_path) == ["host=a.db"]


def test_a_client_can_be_told_not_to_create_a_store(sqlite_store):
    with pytest.raises(StoreError, match="does not exist"):
        Client(sqlite_store, create=False).status()
    assert not os.path.exists(sqlite_store)


def test_an_engine_that_cannot_go_on_is_never_silent(launch, sqlite_store, caplog):
    program = launch(TICKER, sqlite_store)
    program.expect("ran")
    with App(sqlite_store) as app:
        app.schedule("y", {"every": "10ms"}, lambda: None)
        sql(sqlite_store, "DROP TABLE cron_run")
        eventually(lambda: "CRITICAL" in caplog.text)
        [problem] = app.health().problems
        assert problem.kind == "engine" and "cron_run" in problem and "damaged" not in problem
    assert program.wait() == 1
    assert "the scheduler has stopped" in program.stderr


@pytest.mark.parametrize("letter", ["x", "%", "é"])
def test_a_search_that_is_longer_than_any_name_finds_nothing(client, letter):
    client.add(letter * 200, "@daily", handler="h")
    assert len(client.status(search=letter * 200)) == 1
    assert client.status(search=letter * 60_000) == []


def test_a_backup_of_a_live_store_is_a_whole_store(sqlite_store, tmp_path):
    fired = threading.Event()
    with App(sqlite_store) as app:
        app.schedule("x", {"every": "1ms"}, fired.set)
        assert fired.wait(10)
        app.backup(tmp_path / "copy.db")
        with pytest.raises(StoreError, match="exists"):
            app.backup(tmp_path / "copy.db")
    with App(tmp_path / "copy.db") as copy:
        assert copy.history("x")


@linux_only
@pytest.mark.slow
def test_a_million_fires_leave_memory_threads_descriptors_and_files_level(launch, sqlite_store):
    script = """
        import itertools, logging
        logging.disable(logging.ERROR)
        app, fires = zenzip.App(STORE, history=20, threads=8), itertools.count(1)

        def work(tick):
            if (count := next(fires)) % 250_000 == 0:
                say("fired", count)
            assert count % 7, tick.scheduled_at

        async def async_work(tick):
            work(tick)

        for number in range(1_000):
            app.schedule(f"x{number}", {"every": "20ms"}, work if number % 4 else async_work)
        app.run_forever()
    """
    program = launch(script, sqlite_store)
    process, readings = psutil.Process(program.pid), []
    for quarter in range(1, 5):
        program.expect("fired", times=quarter, within=120)
        sizes = [os.path.getsize(sqlite_store + suffix) >> 20 for suffix in ("", "-wal")]
        readings.append(
            (process.memory_info().rss >> 20, process.num_threads(), process.num_fds(), *sizes)
        )
    memory, threads, descriptors, file, log = zip(*readings, strict=True)
    assert memory[-1] - memory[0] <= 8 and file[-1] - file[0] <= 3, readings
    # Besides the handlers' there are six: main, engine, flush, log, requests and the event loop.
    assert max(threads) <= 8 + 6 and max(descriptors) - min(descriptors) <= 2, readings
    assert max(log) <= 64, readings
    assert program.stop() == 0


@pytest.mark.timeout(20)
def test_a_stop_with_nothing_running_does_not_wait_for_a_locked_store(sqlite_store):
    app = App(sqlite_store, drain="10m")
    app.start()
    with closing(sqlite3.connect(sqlite_store, isolation_level=None)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        app.stop()
    with pytest.raises(NotStartedError):
        app.status()
