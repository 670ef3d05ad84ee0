"""gunicorn, uWSGI and uvicorn, in each of the ways that they load a program."""

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

import pytest
import tzdata

import zenzip
from support import eventually

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="these servers fork")

SITE = """
import logging, subprocess
from zenzip.middleware import WSGINudge

app = zenzip.App(STORE, timer=not os.environ.get("NO_TIMER"))
app.schedule("beat", {"every": "50ms"}, lambda tick: say("beat", tick.run_id, os.getpid()))

@app.handler("fail")
def fail():
    subprocess.run(["false"], check=True)

@app.handler("work")
def work(tick):
    logging.warning("working")
    tick.signal.wait("10ms")
    if tick.args:
        raise zenzip.Skip("nothing to do")
    return os.getpid()

@app.handler("async")
async def later():
    await asyncio.sleep(0.01)
    return os.getpid()

@app.handler("slow")
def slow():
    say("slow")
    time.sleep(1)

def hello(environ, start_response):
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]

app.start()
application = WSGINudge(hello, app)
"""

GUNICORN = [sys.executable, "-m", "gunicorn", "web", "-w2", "-b", "127.0.0.1:{port}"]
UWSGI_OPTIONS = ["--http-socket", "127.0.0.1:{port}", "--die-on-term", "--need-app"]
UWSGI = [Path(sysconfig.get_path("scripts"), "uwsgi"), *UWSGI_OPTIONS, "-H", sys.prefix, "-p2"]
SERVERS = {
    "gunicorn": GUNICORN,
    "gunicorn-preload": [*GUNICORN, "--preload"],
    "gunicorn-gthread-preload": [*GUNICORN, "--preload", "--threads=2"],
    "gunicorn-gevent": [*GUNICORN, "-k", "gevent"],
    "gunicorn-gevent-preload": [*GUNICORN, "-k", "gevent", "--preload"],
    "uwsgi-prefork": [*UWSGI, "--master", "--wsgi-file", "web.py"],
    "uwsgi-threads-mule": [*UWSGI, "--master", "--module", "web", "--threads=2", "--mule"],
    "uwsgi-gevent": [*UWSGI, "--master", "-w", "web", "--gevent=9", "--gevent-early-monkey-patch"],
    "uwsgi-lazy-apps": [*UWSGI, "--master", "--module", "web", "--lazy-apps"],
}


@pytest.fixture
def site(launch, sqlite_store):
    return lambda more="": launch.write(SITE + more, sqlite_store, "web.py")


def workers(client):
    """The two processes that run the app."""
    return eventually(lambda: len(pids := {it.pid for it in client.processes()}) == 2 and pids, 40)


@pytest.mark.parametrize("name", SERVERS)
def test_the_workers_run_every_kind_of_handler_and_drain(serve, site, client, name):
    site()
    server = serve(*SERVERS[name])
    answering, pids = int(server.wait_until_up()), workers(client)
    assert answering in pids and server.program.pid not in pids

    for handler in ("work", "async"):
        assert client.enqueue(handler, keep_result=True).wait(20).result in pids
    assert client.enqueue("work", args={"idle": True}).wait(20).state == "skipped"
    for isolation in ("thread", "process"):
        run = client.enqueue("work", isolation=isolation, keep_result=True).wait(30)
        assert (run.error, run.result in pids) == (None, isolation == "thread")
        assert "WARNING root: working" in client.output(run.id)
    failures = client.enqueue_many([{"handler": "fail"}] * 30)
    assert all("CalledProcessError" in (run.wait(20).error or "") for run in failures)

    slow = client.enqueue("slow")
    server.program.expect("slow")
    assert server.program.stop() == 0
    assert (client.run(slow.id).state, client.processes()) == ("succeeded", [])
    beats = [run_id for run_id, _ in server.program.said("beat")]
    assert len(set(beats)) == len(beats) > 0


@pytest.mark.parametrize("name", ["gunicorn-gevent-preload", "uwsgi-prefork"])
def test_requests_stand_in_for_the_timer_in_forked_workers(serve, site, name):
    site()
    server = serve(*SERVERS[name], NO_TIMER="1")
    eventually(lambda: server.get() and server.program.said("beat"), within=40)


@pytest.mark.parametrize("name", ["gunicorn-preload", "uwsgi-prefork"])
def test_a_replaced_worker_runs_the_app_too(serve, site, client, name):
    site()
    serve(*SERVERS[name])
    killed = workers(client).pop()
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: killed not in workers(client))


@pytest.mark.parametrize("name", ["gunicorn-preload", "uwsgi-prefork"])
def test_the_master_can_make_control_calls_but_not_wait_for_a_run(serve, site, client, name):
    site("""
app.schedule("late", "@yearly", lambda: say("late", os.getpid()))
try:
    app.trigger("late").wait()
except zenzip.BlockingCallError:
    say("refused")
""")
    program = serve(*SERVERS[name]).program
    program.expect("refused")
    assert int(*program.expect("late")) in workers(client)


@pytest.mark.parametrize("name", ["gunicorn-preload", "uwsgi-prefork"])
def test_a_bad_store_stops_the_master(serve, site, sqlite_store, name):
    site()
    Path(sqlite_store).write_text("not a database, " * 100)
    program = serve(*SERVERS[name]).program
    assert program.wait() != 0 and "StoreError" in program.stderr


@pytest.mark.parametrize("start", ["", "threading.Thread(target=app.run_forever).start()"])
def test_an_app_that_was_started_before_gunicorn_moves_to_the_workers(serve, site, client, start):
    main = f"""
{start}
from gunicorn.app.base import BaseApplication

class Embedded(BaseApplication):
    def load_config(self):
        self.cfg.set("bind", sys.argv[1])
        self.cfg.set("workers", 2)

    def load(self):
        return application

Embedded().run()
"""
    server = serve(sys.executable, site(main), "127.0.0.1:{port}")
    server.wait_until_up()
    assert server.program.pid not in workers(client)


def test_workers_that_cannot_share_their_store_say_so(serve, launch):
    launch.write(SITE, ":memory:", "web.py")
    serve(*SERVERS["gunicorn-preload"]).program.expect_log("runs every tick")


def test_a_worker_that_cannot_start_the_app_serves_and_keeps_trying(serve, launch, tmp_path):
    (tmp_path / "gunicorn.conf.py").write_text(
        "import os\nwhen_ready = lambda server: os.rename('data', 'away') or open('data', 'w')"
    )
    (tmp_path / "data").mkdir()
    launch.write(SITE, tmp_path / "data" / "zenzip.db", "web.py")
    server = serve(*SERVERS["gunicorn-preload"])
    server.wait_until_up()
    server.program.expect_log("starting in a forked process failed")
    (tmp_path / "data").unlink()
    (tmp_path / "away").rename(tmp_path / "data")
    server.program.expect("beat")


def test_uwsgi_without_a_master_runs_the_app_in_both_processes(serve, site, client):
    site()
    assert serve(*UWSGI, "--module", "web").program.pid in workers(client)


def test_the_programs_own_post_fork_hook_still_runs_under_uwsgi(serve, site, client):
    site("import uwsgidecorators\nuwsgidecorators.postfork(lambda: say('forked', os.getpid()))")
    program = serve(*SERVERS["uwsgi-prefork"]).program
    program.expect("forked", times=2)
    assert {int(pid) for [pid] in program.said("forked")} == workers(client)


@pytest.mark.parametrize("threads", [[], ["--enable-threads"]])
def test_an_older_uwsgi_is_refused_until_it_enables_threads(serve, site, client, tmp_path, threads):
    """Threads are always on from 2.0.27, so this uses the system's own uWSGI and Python."""
    program = shutil.which("uwsgi_python3") or pytest.skip("it needs uwsgi-plugin-python3")
    for package in (zenzip, tzdata):
        (tmp_path / package.__name__).symlink_to(package.__path__[0])
    site("if uwsgi := sys.modules.get('uwsgi'): say('version', *uwsgi.version_info[:3])")
    options = [*UWSGI_OPTIONS, "--master", "-p2", "--module", "web", *threads]
    server = serve(program, *options, VIRTUAL_ENV="", PATH=os.defpath).program
    eventually(lambda: server.said("version") or server.process.poll() is not None)
    if threads or any(list(map(int, it)) >= [2, 0, 27] for it in server.said("version")):
        assert client.enqueue("work", isolation="process").wait(30).state == "succeeded"
    else:
        assert server.wait() != 0 and "--enable-threads" in server.stderr


def test_uvicorns_workers_start_the_app_although_multiprocessing_made_them(serve, site, client):
    site()
    options = ["--interface=wsgi", "--workers=2", "--port={port}"]
    server = serve(sys.executable, "-m", "uvicorn", "web:application", *options)
    assert server.program.pid not in workers(client)
