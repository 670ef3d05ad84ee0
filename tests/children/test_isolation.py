import signal
import sys

import psutil
import pytest

from support import eventually
from zenzip import App, Client, InvalidScheduleError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they use POSIX signals")

# It has no main guard, on purpose.
SCRIPT = """
import contextlib, logging, subprocess
logging.basicConfig(level=logging.INFO, format="%(name)s %(levelname)s %(message)s")
app = zenzip.App(STORE, drain=0)

@app.wrap
@contextlib.contextmanager
def wrapper(tick):
    say("wrapped", os.getpid())
    yield

@app.schedule("x", "@yearly", isolation="process", timezone="Japan", args={{"n": 1}}, {options})
{kind}def job(tick):
    say("child", os.getpid())
    {body}

app.schedule("other", "@yearly", lambda: None)
app.start()
say("ready")
app.run_forever()
"""


@pytest.fixture
def isolated(launch, sqlite_store):
    """Runs a handler's body once in its own process."""
    with Client(sqlite_store) as client:

        def run(body, options="", kind=""):
            program = launch(SCRIPT.format(body=body, options=options, kind=kind), sqlite_store)
            program.expect("ready")
            return program, client.trigger("x"), client

        yield run


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("kind", ["", "async "])
def test_the_child_gets_its_tick_and_wrappers_and_starts_no_scheduler(isolated, kind):
    body = """live = len(tick.app.processes())
    say("tick", tick.args["n"], tick.scheduled_at.tzinfo, tick.run_id, live)"""
    program, run, _ = isolated(body, kind=kind)
    assert run.wait(20).state == "succeeded"
    assert program.expect("tick") == ["1", "Japan", str(run.id), "1"]
    assert program.said("wrapped") == program.said("child") != [[str(program.pid)]]
    assert len(program.said("ready")) == 1


def test_the_childs_traceback_and_logs_come_back_once(isolated):
    program, run, _ = isolated("logging.getLogger('etl').info('row %d', 7); {}['missing']")
    error = run.wait(20).error
    assert "in job" in error and error.endswith("KeyError: 'missing'")
    program.stop()
    assert program.stderr.count("etl INFO row 7") == program.stderr.count("KeyError") == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "os.kill(os.getpid(), signal.SIGKILL)",
            "killed by SIGKILL, perhaps for being out of memory",
        ),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", "killed by SIGTERM"),
        ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
        ("os._exit(0)", "exited with status 0"),
    ],
)
def test_the_childs_death_fails_that_run_and_nothing_else(isolated, body, cause):
    _, run, client = isolated(body)
    assert cause in run.wait(20).error
    assert client.trigger("other").wait(10).state == "succeeded"


STUBBORN = """signal.signal(signal.SIGTERM, signal.SIG_IGN)
    say("grandchild", subprocess.Popen(["sleep", "600"]).pid)
    import ctypes; ctypes.PyDLL(None).sleep(600)"""


@pytest.mark.parametrize("how", ["timeout", "cancel", "shutdown", "parent killed"])
def test_a_stubborn_child_and_its_children_are_really_ended(isolated, how):
    program, run, client = isolated(STUBBORN, "timeout=3" if how == "timeout" else "")
    pids = program.expect("child") + program.expect("grandchild")
    if how == "cancel":
        client.cancel(run.id)
    elif how != "timeout":
        program.signal(signal.SIGTERM if how == "shutdown" else signal.SIGKILL)
    eventually(lambda: all(map(has_ended, pids)))
    state = {"timeout": "failed", "cancel": "cancelled", "shutdown": "pending"}.get(how, "running")
    eventually(lambda: client.run(run.id).state == state)


def test_a_willing_child_learns_the_reason_and_cleans_up(isolated):
    body = """try:
        say("waiting"); time.sleep(600)
    finally:
        say("reason", tick.signal.reason)"""
    program, run, client = isolated(body)
    program.expect("waiting")
    client.cancel(run.id)
    assert program.expect("reason") == ["cancelled"]


def test_a_handler_that_cannot_be_imported_is_refused_when_declared():
    def nested():
        pass

    for handler in (lambda: None, nested, App().start):
        with pytest.raises(InvalidScheduleError, match=r"'x'.*importable"):
            App().schedule("x", "@daily", handler, isolation="process")


DECORATOR = """
import functools
app = zenzip.App(":memory:")
declare = lambda name: app.schedule(name, "@yearly", isolation="process")

def loud(function):
    return functools.wraps(function)(lambda: (say("decorated"), function()))
"""


@pytest.mark.parametrize(
    "declarations",
    [
        "def job(): pass\ndeclare('x')(loud(job))",
        "@declare('x')\ndef job(): pass\n@declare('y')\ndef job(): pass",
        "if __name__ == '__main__':\n    @declare('x')\n    def job(): pass",
    ],
)
def test_a_name_that_would_import_as_something_else_is_refused(launch, declarations):
    program = launch(f"{DECORATOR}{declarations}\napp.start()")
    assert program.wait() == 1
    assert "'x': isolation='process' needs an importable handler" in program.stderr


def test_the_child_calls_the_very_layer_that_was_declared(launch):
    script = """
@loud
@declare("x")
@loud
def job():
    say("job")

with app:
    app.trigger("x").wait()
"""
    program = launch(DECORATOR + script)
    assert (program.wait(), program.lines) == (0, ["decorated", "job"])


def test_the_child_repeats_nothing_of_the_scripts_main_program(launch):
    script = """
        app = zenzip.App(":memory:")
        try:
            app.start()
            say("main")
            WORD = "job"

            def job():
                say(WORD)

            app.schedule("x", "@yearly", job, isolation="process")
            say(app.trigger("x").wait().state)
        finally:
            say("cleanup")
    """
    program = launch(script)
    assert (program.wait(), program.lines) == (0, ["main", "job", "succeeded", "cleanup"])
