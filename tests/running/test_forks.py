import os
import signal
import urllib.request

import psutil
import pytest

from support import eventually, free_port
from zenzip import Client

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="they fork")

APP = """
    import multiprocessing, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    app = zenzip.App(STORE, history=10_000)
    ran = lambda tick: say("ran", tick.scheduled_at.isoformat(), os.getpid())
    app.schedule("x", {"every": "10ms"}, ran)
"""


def check_one_run_per_tick(program, client):
    ticks = [tick for tick, _ in program.said("ran")]
    succeeded = client.history("x", state="succeeded", limit=None)
    assert sorted(ticks) == sorted(run.scheduled_at.isoformat() for run in succeeded)


def test_children_run_nothing_and_no_write_of_theirs_or_the_parents_is_lost(launch, store):
    script = """
    app.start()
    for child in range(20):
        if os.fork() == 0:
            app.add(f"child {child}", "@daily", handler="h")
            sys.exit(threading.active_count() - 1)
        app.add(f"parent {child}", "@daily", handler="h")
    say("statuses", *{os.wait()[1] for _ in range(20)})
    say("parent", os.getpid())
    app.run_forever()
    """
    program = launch(APP + script, store)
    assert program.expect("statuses") == ["0"]
    program.expect("ran", times=len(program.said("ran")) + 5)
    assert program.stop() == 0
    assert "Traceback" not in program.stderr
    assert {pid for _, pid in program.said("ran")} == {str(program.pid)}
    with Client(store) as client:
        assert len(client.status()) == 41
        check_one_run_per_tick(program, client)


@pytest.mark.parametrize("how", ["start", "nudge"])
def test_a_child_that_starts_takes_over_from_a_killed_parent(launch, store, how):
    script = f"""
    app.start()
    if os.fork() == 0:
        app.{how}()
        say("child", os.getpid())
        sys.stdin.readline()
    else:
        app.run_forever()
    """
    program = launch(APP + script, store)
    [child] = program.expect("child")
    with Client(store) as client:
        eventually(lambda: len(client.processes()) == 2)
        program.signal(signal.SIGKILL)
        eventually(lambda: [process.pid for process in client.processes()] == [int(child)])
        program.expect("ran", times=len(program.said("ran")) + 5)
        program.tell()
        eventually(lambda: client.processes() == [])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_handler_can_use_multiprocessing(launch, store, method):
    script = f"""
    @app.schedule("pool", every="50ms")
    def use_pool():
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            say("sum", sum(pool.map(abs, [-1, -2])))

    if __name__ == "__main__":
        app.run_forever()
    """
    program = launch(APP + script, store)
    assert program.expect("sum", times=3) == ["3"]
    assert program.stop() == 0
    with Client(store) as client:
        assert client.history(state="failed") == []
        check_one_run_per_tick(program, client)


POOL = """
    from concurrent.futures import ProcessPoolExecutor

    def count_threads(_=None):
        import starts_on_import
        return sum(thread.name.startswith("zenzip") for thread in threading.enumerate())

    @app.schedule("pool", every="50ms")
    def use_pools():
        context = multiprocessing.get_context(sys.argv[1])
        with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
            say("threads", pool.apply(count_threads), executor.submit(count_threads).result())
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.parametrize(
    "main", ["app.run_forever()", "app.start()\n    if __name__ == '__main__': app.run_forever()"]
)
def test_a_pools_imports_start_no_scheduler(launch, sqlite_store, method, main):
    launch.write("zenzip.App(STORE).start()", sqlite_store, "starts_on_import.py")
    program = launch(f"{APP}{POOL}    {main}", sqlite_store, method)
    assert program.expect("threads", times=2) == ["0", "0"]
    assert program.stop() == 0
    assert {pid for _, pid in program.said("ran")} == {str(program.pid)}


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_pool_that_would_repeat_the_main_program_is_refused(launch, sqlite_store, method):
    program = launch(f"{APP}{POOL}    app.start(); time.sleep(600)", sqlite_store, method)
    program.expect_log("multiprocessing cannot start a process: the script starts its app")


def test_a_handler_that_forks_and_returns_twice_counts_once(launch, store):
    script = """
    @app.schedule("twice", "@yearly")
    def twice():
        if os.fork():
            say("status", os.wait()[1])
            raise ValueError("the parent's result")

    with app:
        say("state", app.trigger("twice").wait().state)
    """
    program = launch(APP + script, store)
    assert (program.expect("status"), program.expect("state")) == (["0"], ["failed"])


WEB = """
    app.start()

    def wsgi(environ, start_response):
        app.add(environ["PATH_INFO"], "@daily", handler="h")
        start_response("200 OK", [])
        return [b"added"]
"""


@pytest.mark.parametrize("option", ["--workers=3", "--preload", "--reload"])
def test_under_gunicorn_each_tick_runs_once_and_no_write_is_lost(launch, store, option):
    port, source = free_port(), launch.write(APP + WEB, store, "web.py")
    arguments = ["-m", "gunicorn", "web:wsgi", "-b", f"127.0.0.1:{port}", "--workers=2", option]
    program = launch.python(*arguments, env=os.environ | {"HOME": str(launch.folder)})
    program.expect("ran", times=5)
    master = psutil.Process(program.pid)
    for number in range(30):
        if number == 15:
            old = set(eventually(lambda: len(master.children()) >= 2 and master.children()))
            program.signal(signal.SIGHUP) if option != "--reload" else None
            eventually(lambda old=old: source.touch() or not old & set(master.children()))
        assert urllib.request.urlopen(f"http://127.0.0.1:{port}/{number}").read() == b"added"
    program.expect("ran", times=len(program.said("ran")) + 5)
    assert program.stop() == 0
    with Client(store) as client:
        assert len(client.status(prefix="/")) == 30
        ticks = [tick for tick, _ in program.said("ran")]
        assert len(set(ticks)) == len(ticks)


def test_forking_while_other_threads_copy_stores_and_start_apps_hangs_nobody(launch, sqlite_store):
    script = """
    def churn():
        for number in range(60):
            zenzip.Client(STORE + "-source").copy_to(f"{STORE}-{number}")
            with app:
                pass
        say("churned")

    zenzip.Client(STORE + "-source").add("x", "@daily", handler="h")
    with app:
        pass
    thread = threading.Thread(target=churn)
    thread.start()
    while thread.is_alive():
        if os.fork() == 0:
            app.start()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    program = launch(APP + script, sqlite_store)
    assert program.wait(120) == 0
    assert program.said("churned"), program.stderr


def test_a_child_that_is_terminated_at_birth_dies_and_its_parent_runs_on(launch, sqlite_store):
    script = """
    @app.schedule("spawn", every="1ms")
    def spawn():
        if (child := os.fork()) == 0:
            time.sleep(5)
            os._exit(0)
        os.kill(child, signal.SIGTERM)
        say("status", os.waitpid(child, 0)[1])

    app.run_forever()
    """
    program = launch(APP + script, sqlite_store)
    program.expect("status", times=20)
    assert {status for [status] in program.said("status")} == {str(signal.SIGTERM.value)}
