import os
import signal
import sys

import pytest

from support import eventually
from support.programs import has_ended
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
app.run_forever()
say("stopped")
"""


@pytest.fixture
def isolated(launch, sqlite_store):
    """Runs a handler's body once in its own process."""
    with Client(sqlite_store) as client:

        def run(body, options="", kind=""):
            program = launch(SCRIPT.format(body=body, options=options, kind=kind), sqlite_store)
            eventually(client.processes)
            return program, client.trigger("x"), client

        yield run


@pytest.mark.parametrize("kind", ["", "async "])
def test_the_child_gets_its_tick_and_wrappers_and_starts_no_scheduler(isolated, kind):
    body = """live = len(tick.app.processes())
    say("tick", tick.args["n"], tick.scheduled_at.tzinfo, tick.run_id, live)"""
    program, run, _ = isolated(body, kind=kind)
    assert run.wait(20).state == "succeeded"
    assert program.expect("tick") == ["1", "Japan", str(run.id), "1"]
    assert program.said("wrapped") == program.said("child") != [[str(program.pid)]]
    assert (program.stop(), len(program.said("stopped"))) == (0, 1)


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
    program, run, client = isolated(STUBBORN, "kill_after=1," + "timeout=3" * (how == "timeout"))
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

if __name__ == "__main__":
    with app:
        app.trigger("x").wait()
"""
    program = launch(DECORATOR + script)
    assert (program.wait(), program.lines) == (0, ["decorated", "job"])


def test_run_forever_ends_the_childs_import_and_unwinds_nothing(launch):
    script = """
        import atexit, contextlib
        app = zenzip.App(":memory:")
        DRY_RUN = False
        DRY_RUN = bool(sys.argv[1:])

        @app.schedule("x", every="10ms", isolation="process")
        def job():
            global unflushed
            unflushed = open("note", "w")
            unflushed.write("kept")
            atexit.register(say, "exit", DRY_RUN)

        try:
            app.run_forever()
        finally:
            say("cleanup", os.getpid())
    """
    program = launch(script, None, "--dry-run")
    assert program.expect("exit") == ["True"]
    assert program.stop() == 0
    assert program.said("cleanup") == [[str(program.pid)]]
    assert (launch.folder / "note").read_text() == "kept"


JOB = """
app = zenzip.App(STORE)

def job():
    say("job")

declare = lambda: app.schedule("x", "@yearly", job, isolation="process")
"""


@pytest.mark.parametrize(
    "main",
    [
        "declare(); app.start()",
        "app.start(); declare()",
        "declare(); asyncio.run(app.astart())",
        "app.handler('h', job); app.start(); app.enqueue('h', isolation='process')",
    ],
)
def test_a_script_that_starts_its_app_without_a_guard_is_refused(launch, sqlite_store, main):
    program = launch(f"{JOB}{main}\nsay('main')", sqlite_store)
    assert (program.wait(), program.lines) == (1, [])
    assert "InvalidScheduleError" in program.stderr and "no main guard" in program.stderr


GUARDED = """
declare()
if __name__ == "__main__":
    with app:
        say("main")
        sys.stdin.readline()
        say("error", app.trigger("x").wait().error)
"""


@pytest.mark.parametrize(
    ("edited", "error"),
    [
        ("\n" * 30 + JOB + GUARDED, "None"),
        (JOB + "app.start(); say('main')", "no main guard"),
        (JOB + "app.start(); app.trigger('x')" + GUARDED, "uses the started app"),
    ],
)
def test_an_edit_never_makes_the_child_run_the_main_program(launch, sqlite_store, edited, error):
    program = launch.python(launch.write(JOB + GUARDED, sqlite_store, "main.py"))
    program.expect("main")
    launch.write(edited, sqlite_store, "main.py")
    program.tell()
    assert error in " ".join(program.expect("error"))
    assert (program.wait(), len(program.said("main"))) == (0, 1)


def test_importing_a_module_starts_nothing_but_the_handlers_own_app_starts(launch, sqlite_store):
    launch.write("app = zenzip.App(STORE); app.start()", sqlite_store, "late.py")
    jobs = """
        app = zenzip.App(STORE)
        app.start()

        @app.schedule("x", "@yearly", isolation="process", keep_result=True)
        def job():
            import late

            with zenzip.App(":memory:") as own:
                own.schedule("inner", "@yearly", lambda: None)
                return [own.trigger("inner").wait(10).state, len(late.app.processes())]
    """
    launch.write(jobs, sqlite_store, "jobs.py")
    program = launch("import jobs; say('result', *jobs.app.trigger('x').wait().result)")
    assert program.expect("result") == ["succeeded", "1"]


def test_a_script_that_ends_with_tick_needs_no_guard(launch, sqlite_store):
    main = """
from datetime import UTC, datetime
app.schedule("x", {"once": datetime(2020, 1, 1, tzinfo=UTC)}, job, isolation="process")
say(*[run.state for run in app.tick()])
"""
    program = launch(JOB + main, sqlite_store)
    assert (program.wait(), program.lines) == (0, ["job", "succeeded"])


def test_an_async_wrapper_in_the_child_surrounds_a_sync_handler_and_sees_its_timeout(launch):
    script = """
        import contextlib
        app = zenzip.App(":memory:")

        @app.wrap
        @contextlib.asynccontextmanager
        async def wrapper(tick):
            try:
                yield
            except BaseException as error:
                say("saw", type(error).__name__, os.getpid())
                raise

        @app.schedule("x", every="10ms", isolation="process", timeout=3)
        def job():
            say("job", os.getpid())
            time.sleep(600)

        app.run_forever()
    """
    program = launch(script)
    assert program.expect("saw") == ["TimeoutError", *program.expect("job")]
    program.kill()


def test_start_up_does_not_count_against_the_timeout(launch, sqlite_store):
    slow_import = "if __name__ != '__main__': time.sleep(1.5)\n"
    main = """
app.schedule("x", "@manual", job, isolation="process", timeout=1)
if __name__ == "__main__":
    with app:
        say("state", app.trigger("x").wait().state)
"""
    assert launch(slow_import + JOB + main, sqlite_store).expect("state") == ["succeeded"]


@pytest.mark.parametrize(
    ("wait", "state"),
    [
        ("while not os.path.exists('go'): time.sleep(0.01)", "succeeded"),
        ("subprocess.run(['sh', '-c', 'echo helper $$; exec sleep 600'], check=True)", "pending"),
    ],
)
def test_a_signal_to_the_whole_service_leaves_the_handler_its_drain(
    launch, sqlite_store, wait, state
):
    script = SCRIPT.replace("drain=0", "drain=60").format(body=wait, options="", kind="")
    program = launch(script, sqlite_store)
    with Client(sqlite_store) as client:
        eventually(client.processes)
        run = client.trigger("x")
        pids = program.expect("child") + (program.expect("helper") if "helper" in wait else [])
        for pid in [program.pid, *pids]:
            os.kill(int(pid), signal.SIGTERM)
        eventually(lambda: not client.status("x").active)
        (launch.folder / "go").touch()
        assert (program.wait(), client.run(run.id).state) == (0, state)
