"""The commands that load an app: run, tick and check."""

import json
import signal

import pytest

from support import states
from support.cli import cli, complaint, printed
from support.cluster import PASSWORD

ONCE = """
    from datetime import UTC, datetime
    app = zenzip.App(STORE)
    LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
"""


def test_run_lists_logs_and_drains(launch, store, client):
    source = """
    app.schedule("digest", "0 8 29 2 *", print, timezone="Europe/Berlin")

    @app.schedule("slow", once=LONG_AGO)
    def slow():
        sys.stdin.readline()
    """
    launch.write(ONCE + source, store, "jobs.py")
    program = launch.python("-P", "-m", "zenzip", "run", "jobs:app")
    program.expect("Press")
    assert "08:00" in program.expect("digest")
    program.expect_log("started (")
    program.signal(signal.SIGTERM)
    program.expect_log("stopping")
    program.tell()
    assert program.wait() == 0
    assert states(client, "slow") == ["succeeded"]
    assert f"slow: run {client.history('slow')[0].id} finished in" in program.stderr
    assert PASSWORD not in program.stderr + "".join(program.lines)


def test_logging_does_not_make_a_finished_run_look_aborted(launch, store, client):
    source = """
    app = zenzip.App(STORE, drain=0)

    @app.schedule("deaf", once=LONG_AGO)
    def deaf(tick):
        say("started")
        while tick._attempt.reason is None:
            time.sleep(0.005)
    """
    launch.write(ONCE + source, store, "jobs.py")
    program = launch.python("-m", "zenzip", "run", "jobs")
    program.expect("started")
    assert program.stop() == 0
    assert states(client, "deaf") == ["succeeded"]


def test_run_logs_an_isolated_failure_as_text(launch, sqlite_store):
    source = """
    @app.schedule("apart", once=LONG_AGO, isolation="process")
    def apart():
        raise ValueError("bad \\x1b[2J")
    """
    launch.write(ONCE + source, sqlite_store, "jobs.py")
    program = launch.python("-m", "zenzip", "run", "jobs.py")
    program.expect_log(r"ValueError: bad \x1b[2J")
    assert program.stop() == 0
    assert "\x1b" not in program.stderr and "finished in" not in program.stderr


def test_run_on_a_bad_store_is_one_line(launch, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, " * 100)
    launch.write(ONCE, "notes.txt", "jobs.py")
    assert "notes.txt" in complaint("run", "jobs:app", cwd=tmp_path)


def test_tick_runs_what_is_due_once(launch, store, tmp_path):
    source = """
    app.schedule("chatty", once=LONG_AGO, handler=lambda: print("hello"))
    """
    launch.write(ONCE + source, store, "jobs.py")
    (run,) = json.loads(printed("tick", "jobs:app", "--json", cwd=tmp_path))
    assert (run["schedule"], run["state"]) == ("chatty", "succeeded")
    assert printed("tick", "jobs:app", cwd=tmp_path) == "Nothing was due.\n"


@pytest.mark.parametrize("retries", [0, 1])
def test_tick_fails_if_an_attempt_does(launch, sqlite_store, tmp_path, retries):
    source = f"""
    app.schedule("bad", once=LONG_AGO, retries={retries}, handler=lambda: 1 / 0)
    """
    launch.write(ONCE + source, sqlite_store, "jobs.py")
    result = cli("tick", "jobs:app", cwd=tmp_path)
    assert result.returncode == 1 and "ZeroDivisionError" in result.stdout


def test_check_does_not_touch_the_store_even_if_the_module_starts(launch, tmp_path):
    source = """
    app.schedule("report", "0 9 * * *", print)
    app.start()
    """
    launch.write(ONCE + source, "jobs.db", "jobs.py")
    assert "At 09:00 every day" in printed("check", "jobs:app", cwd=tmp_path)
    assert not (tmp_path / "jobs.db").exists()


@pytest.mark.parametrize(
    ("target", "line", "hint"),
    [
        ("jbos:app", "", "no module 'jbos'"),
        ("jobs:ap", "", "try jobs:app"),
        ("jobs:STORE", "", "not a zenzip.App"),
        ("jobs:", "", "MODULE:APP"),
        ("jobs:app", "import not_installed", "No module named 'not_installed'"),
        ("jobs:app", "1 / 0", "(jobs.py, line 13): ZeroDivisionError"),
        ("jobs:app", "def", "SyntaxError"),
        ("jobs:app", "app.schedule('x', '61 * * * *', print)", "61"),
        ("jobs:app", "app.schedule('x', '@daily')", "no handler"),
        ("jobs:app", "app.status()", "__main__"),
    ],
)
def test_a_bad_app_is_one_line(launch, tmp_path, target, line, hint):
    launch.write(f"{ONCE}    {line}\n", "jobs.db", "jobs.py")
    assert hint in complaint("check", target, cwd=tmp_path)
    assert not (tmp_path / "jobs.db").exists()


def test_a_script_that_runs_its_app_without_a_main_guard_can_be_checked(launch, tmp_path):
    launch.write(f"{ONCE}    app.run_forever()\n", "jobs.db", "jobs.py")
    assert launch.python("-m", "zenzip", "check", "jobs:app").wait() == 0
    assert not (tmp_path / "jobs.db").exists()
