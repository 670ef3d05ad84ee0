"""SQLite's log: on a small volume, behind a reader, and on its way to the disk."""

import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from itertools import pairwise

import pytest

from support import eventually
from support.namespaces import launch_under, unshare

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's mounts")

# The schedules are spread over the period, so that the engine is never idle for long.
BUSY = """
    import itertools, sqlite3
    from datetime import UTC, datetime, timedelta
    app, fires = zenzip.App(STORE), itertools.count(1)
    every = timedelta(seconds=float(sys.argv[1]))

    def work():
        if next(fires) % 100 == 0:
            say("hundred", os.path.getsize(STORE + "-wal") >> 20)

    for number in range(100):
        start = datetime.now(UTC) + every * number / 100
        app.schedule(f"x{number}", {"every": every, "start": start}, work)
    app.start()
    for line in sys.stdin:
        try:
            exec(line)
        except (OSError, zenzip.StoreError) as error:
            say("failed", error)
"""


@pytest.fixture
def on_small_volume(launch, tmp_path):
    def start(megabytes, every):
        (tmp_path / "volume").mkdir()
        prefix = unshare(setup=f"mount -t tmpfs -o size={megabytes}m tmpfs volume")
        program = launch_under(launch, prefix, BUSY, tmp_path / "volume/z.db", every)
        program.expect("hundred")
        return program

    return start


def goes_on(program, hundreds=3):
    program.expect("hundred", times=len(program.said("hundred")) + hundreds, within=60)


@pytest.mark.slow
def test_a_hundred_schedules_a_second_fit_on_a_small_volume(on_small_volume):
    program = on_small_volume(32, "1")
    goes_on(program, 30)
    assert max(int(size) for [size] in program.said("hundred")) <= 8
    assert program.stderr == ""


def test_a_volume_that_something_else_filled_recovers_when_it_is_freed(on_small_volume):
    program = on_small_volume(8, "0.2")
    program.tell("while True: open('volume/junk', 'ab', 0).write(bytes(4096))")
    program.expect("failed")
    program.expect_log("retrying")
    program.tell("os.remove('volume/junk')")
    goes_on(program)


def test_a_write_that_is_too_large_for_the_volume_leaves_it_usable(on_small_volume):
    program = on_small_volume(8, "0.2")
    many = "({'name': f'{n:0200}', 'handler': 'h', 'every': 60} for n in range(%d))"
    # The first leaves pages in the log that the file must grow to take.
    program.tell(f"app.add_many({many % 500}); app.add_many({many % 30_000})")
    assert "full" in program.expect("failed")
    goes_on(program, 10)


def test_a_volume_that_a_reader_filled_recovers_when_the_reader_ends(on_small_volume):
    program = on_small_volume(16, "0.2")
    program.tell("reader = sqlite3.connect(STORE).execute('SELECT * FROM cron_schedule')")
    program.expect_log("disk is full")
    program.tell("reader.close()")
    program.expect_log("the store is back")
    goes_on(program)


@pytest.mark.slow
def test_a_reader_that_pins_the_log_gets_one_warning_and_the_log_shrinks_after(
    launch, sqlite_store
):
    program = launch(BUSY, sqlite_store, "0.1")
    program.expect("hundred")
    with closing(sqlite3.connect(sqlite_store)) as reader:
        rows = reader.execute("SELECT * FROM cron_schedule")
        program.expect_log("keeping a transaction open", within=60)
        goes_on(program, 20)
        program.tell("for status in app.status(): app.pause(status.name)")
        rows.close()
    eventually(lambda: os.path.getsize(f"{sqlite_store}-wal") < 16 << 20)
    assert program.stderr.count("keeping a transaction open") == 1


def strace(expression):
    program = shutil.which("strace") or pytest.skip("it needs strace")
    return [program, "-fy", "-ttt", "-s0", "-o", "trace", "-e", expression]


def test_a_flush_that_fails_is_never_silent(launch, sqlite_store):
    script = """
        app = zenzip.App(STORE)
        app.schedule("x", {"every": "50ms"}, lambda: say("ran"))
        with app:
            try:
                app.add("y", "@daily", handler="h")
            except zenzip.StoreError as error:
                say("failed", error)
            sys.stdin.readline()
    """
    program = launch_under(launch, strace("inject=fdatasync:error=EIO"), script, sqlite_store)
    assert "may have been saved" in " ".join(program.expect("failed"))
    program.expect_log("could not be flushed")
    program.tell()
    assert program.wait() == 0


@pytest.mark.slow
def test_the_schedulers_writes_are_flushed_within_a_second_on_another_thread(
    launch, sqlite_store, tmp_path
):
    script = """
        app = zenzip.App(STORE, lease="600ms")
        with app:
            app.schedule("x", {"every": "200ms"}, lambda: say("ran"))
            sys.stdin.readline()
            app.pause("x")
            time.sleep(1.5)
            os.chdir(".")
            time.sleep(1.5)  # The lease is renewed several times.
            os.chdir(".")
    """
    program = launch_under(launch, strace("trace=pwrite64,fdatasync,chdir"), script, sqlite_store)
    program.expect("ran", times=15)
    program.tell()
    assert program.wait() == 0

    busy, idle, _ = (tmp_path / "trace").read_text().split("chdir(")
    flushes = re.findall(r"(\d+) +([\d.]+) fdatasync\(\d+<\S+-wal>", busy)
    flushes = [(thread, float(at)) for thread, at in flushes if thread == flushes[0][0]]
    assert len(flushes) >= 3
    assert all(0.5 < later - earlier < 1.2 for (_, earlier), (_, later) in pairwise(flushes))
    assert flushes[0][0] not in re.findall(r"(\d+) +[\d.]+ pwrite64", busy)
    assert "pwrite64" in idle and "fdatasync" not in idle
