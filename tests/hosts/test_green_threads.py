"""gevent and eventlet, after their monkey-patching."""

import signal
import textwrap

import pytest

from support import states
from support.programs import PREAMBLE

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()\n",
    "eventlet": "import eventlet; eventlet.monkey_patch()\n",
}


@pytest.fixture(params=PATCHES)
def patch(request):
    return PATCHES[request.param]


@pytest.fixture
def green(patch, launch, sqlite_store):
    """Runs a script whose first line patches."""

    def run(source):
        script = launch.folder / "green.py"
        # eventlet's `os.write` refuses two writers at once.
        preamble = PREAMBLE.replace("os.write", "sys.modules[os.name].write")
        script.write_text(patch + preamble.format(store=sqlite_store) + textwrap.dedent(source))
        return launch.python(script)

    return run


def test_handlers_share_the_programs_sockets_and_run_side_by_side(green):
    program = green("""
        import socket
        app = zenzip.App(STORE)
        ours, theirs = socket.socketpair()
        everyone = threading.Barrier(30)

        @app.handler("echo")
        def echo(tick):
            time.sleep(0.01)
            tick.signal.wait("10ms")
            if everyone.wait() == 0:
                theirs.sendall(theirs.recv(4))

        with app:
            runs = app.enqueue_many([{"handler": "echo"}] * 30)
            ours.sendall(b"ping")
            say(ours.recv(4).decode(), *{run.wait(20).state for run in runs})
    """)
    assert (program.wait(), program.lines) == (0, ["ping succeeded"]), program.stderr


def test_a_signal_drains_and_aborts_a_waiting_handler(green, client):
    program = green("""
        app = zenzip.App(STORE, drain="50ms")
        app.schedule("x", {"every": "10ms"}, lambda tick: say("waiting") or tick.signal.wait())
        app.run_forever()
    """)
    program.expect("waiting")
    program.signal(signal.SIGTERM)
    assert program.wait() == 0 and "Traceback" not in program.stderr
    assert (states(client)[0], client.processes()) == ("pending", [])


def test_async_handlers_run_and_no_other_greenlet_sees_their_loop(green):
    program = green("""
        app = zenzip.App(STORE)

        @app.schedule("x", "@yearly", keep_result=True)
        async def job():
            time.sleep(0.01)
            await asyncio.sleep(0.01)
            return await asyncio.to_thread(asyncio._get_running_loop) is None

        with app:
            say(app.trigger("x").wait(10).result, asyncio._get_running_loop())
            say(asyncio.run(asyncio.sleep(0.01, "own")), app.trigger("x").wait(10).result)
    """)
    assert (program.wait(), program.lines) == (0, ["True None", "own True"]), program.stderr


def test_an_isolated_run_does_not_hold_up_other_greenlets(green):
    program = green("""
        app = zenzip.App(STORE)

        @app.schedule("x", "@yearly", isolation="process")
        def job():
            print("begun")
            time.sleep(600)

        if __name__ == "__main__":
            with app:
                run = app.trigger("x")
                while "begun" not in app.output(run.id):
                    time.sleep(0.01)
                app.cancel(run.id)
                say(run.wait(10).state)
    """)
    assert (program.wait(), program.lines) == (0, ["begun", "cancelled"]), program.stderr


def test_the_test_clock_and_tick_wait_without_stopping_handlers(green):
    program = green("""
        clock = zenzip.testing.Clock()
        app = zenzip.App(STORE, clock=clock)
        app.schedule("x", {"every": "1h"}, lambda: time.sleep(0.01) or say("ran"))
        with app:
            clock.advance("2h")
        clock.jump("1h")
        app.tick()
    """)
    assert (program.wait(), program.lines) == (0, ["ran"] * 3), program.stderr


def test_a_forked_child_runs_nothing_although_its_greenlets_live_on(green):
    program = green("""
        app = zenzip.App(STORE)
        app.schedule("x", {"every": "10ms"}, lambda: say("ran", os.getpid()))
        app.start()
        time.sleep(0.05)
        if (child := os.fork()) == 0:
            time.sleep(0.5)
            os._exit(0)
        os.waitpid(child, 0)
        app.schedule("y", "@yearly", lambda: None)
        say("state", app.trigger("y").wait(10).state)
    """)
    assert (program.expect("state"), program.wait()) == (["succeeded"], 0)
    assert {pid for [pid] in program.said("ran")} == {str(program.pid)}


def test_only_threads_cannot_be_patched_while_an_app_runs(patch, launch, sqlite_store):
    others = patch.replace("()", "(thread=False)")
    program = launch(f"zenzip.App(STORE).start()\n{others}say('patched')\n{patch}", sqlite_store)
    assert (program.wait(), program.lines) == (1, ["patched"])
    assert "patch first" in program.stderr


def test_a_script_without_a_guard_runs_an_isolated_handler_and_aborts_it(green, client):
    program = green("""
        app = zenzip.App(STORE, drain=0)

        @app.schedule("x", every="10ms", isolation="process")
        def job(tick):
            try:
                say("waiting")
                time.sleep(600)
            finally:
                say("aborted", tick.signal.reason)

        app.run_forever()
    """)
    program.expect("waiting")
    assert program.stop() == 0
    assert program.said("aborted") == [["shutdown"]], program.stderr
