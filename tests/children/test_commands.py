import json
import os
import signal
import sys
from contextlib import contextmanager

import psutil
import pytest

from support import eventually
from support.programs import has_ended
from zenzip import Client, Command, InvalidScheduleError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they use a POSIX shell")
as_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="it needs root")


@pytest.fixture
def start(apps, sqlite_store):
    """Starts an app with one command, and triggers it."""

    def start(command, **options):
        app = start.app = apps(sqlite_store)
        app.schedule("x", "@manual", command, **options)
        app.start()
        return app.trigger("x")

    return start


def said(start, run):
    """The words of a run's output, once it says "ready"."""
    eventually(lambda: "ready" in start.app.output(run.id))
    return start.app.output(run.id).split()[:-1]


def test_a_command_gets_its_folder_input_and_environment(start, tmp_path, monkeypatch):
    for name in ("INHERITED", "ZENZIP_STORE", "ZENZIP_TOKEN"):
        monkeypatch.setenv(name, "yes")
    code = (
        "import json, os, sys; print(json.dumps([os.getcwd(), sys.stdin.read(), {**os.environ}]))"
    )
    command = Command([sys.executable, "-c", code], cwd=tmp_path, env={"A": "b"}, stdin="in\n")
    run = start(command, args={"to": "$(reboot)"}).wait(20)
    folder, stdin, env = json.loads(start.app.output(run.id))
    assert (run.state, folder, stdin) == ("succeeded", str(tmp_path), "in\n")
    assert (env["A"], env["INHERITED"]) == ("b", "yes")
    assert {name[7:]: env[name] for name in env if name[:7] == "ZENZIP_"}.items() >= {
        "SCHEDULE": "x",
        "RUN_ID": str(run.id),
        "KEY": run.key,
        "ATTEMPT": "1",
        "SCHEDULED_AT": run.scheduled_at.isoformat(),
        "ARGS": '{"to":"$(reboot)"}',
    }.items()
    assert not env.keys() & {"ZENZIP_STORE", "ZENZIP_TOKEN"}


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("echo one; echo two; exit 3", "one\nthe command exited with status 3: two"),
        ("kill -SEGV $$", "the command was killed by SIGSEGV"),
        ("kill -TERM $$", "the command was killed by SIGTERM"),
        (["/no/such"], "the command could not start: No such file or directory: '/no/such'"),
    ],
)
def test_a_failure_names_the_status_and_the_last_lines(start, command, error):
    run = start(Command(command)).wait(20)
    assert (run.state, run.error) == ("failed", error)


def test_nothing_of_the_command_is_stored(start, tmp_path):
    command = Command("echo $P; exit 1 # hunter2", env={"P": "hunter2"}, stdin="hunter2")
    assert start(command, capture=False).wait(20).state == "failed"
    assert "hunter2" not in repr(command)
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())


def test_output_is_copied_by_the_line_under_the_name_and_does_no_harm(start, capfd):
    run = start(Command(r"printf 'a'; printf 'err\n' >&2; printf 'b\n\033[2J\377'")).wait(20)
    assert capfd.readouterr() == ("x: ab\nx: \\x1b[2J\ufffd\n", "x: err\n")
    assert start.app.output(run.id).replace("err\n", "") == "ab\n\x1b[2J\ufffd"


def test_a_flood_of_output_takes_bounded_memory(launch, sqlite_store):
    script = """
        import resource
        out = os.dup(1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        with zenzip.App(STORE) as app:
            flood = zenzip.Command("head -c 300000000 /dev/zero | tr '\\\\0' a")
            app.schedule("x", "@manual", flood)
            run = app.trigger("x").wait()
            os.dup2(out, 1)
            peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
            say("done", run.state, len(app.output(run.id)), peak)
    """
    state, kept, peak_kb = launch(script, sqlite_store).expect("done", within=120)
    assert (state, int(kept) < 70_000, int(peak_kb) < 100_000) == ("succeeded", True, True)


ESCAPES = """
    trap '' TERM
    timeout 600 sh -c 'trap "" TERM; echo $$; exec sleep 600' &
    setsid env -i sh -c 'trap "" TERM; echo $$; exec sleep 600' &
    (setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' &)
    wait
"""


def test_an_abort_ends_the_whole_tree_before_the_run_ends(start):
    run = start(Command(ESCAPES), kill_after="200ms")
    eventually(lambda: len(start.app.output(run.id).split()) == 3)
    pids = start.app.output(run.id).split()
    start.app.cancel(run.id)
    assert run.wait(20).state == "cancelled"
    assert all(map(has_ended, pids))


def test_a_timeout_sends_one_sigterm_and_waits_for_the_cleanup(start):
    cleanup = "trap 'echo term; sleep 0.3; echo clean; exit' TERM; sleep 600 & wait"
    run = start(Command(["sh", "-c", f'sh -c "{cleanup}" & wait']), timeout=1).wait(20)
    assert run.error.endswith("timed out after 1s")
    assert start.app.output(run.id).split() == ["term", "clean"]


def test_a_stop_does_not_wait_for_kill_after(start, sqlite_store):
    run = start(Command("trap '' TERM; echo $$ ready; sleep 600"), kill_after="1h")
    [pid] = said(start, run)
    start.app.stop(drain=0)
    with Client(sqlite_store) as client:
        eventually(lambda: has_ended(pid) and client.run(run.id).state == "pending")


def test_a_command_that_exits_cleanly_when_told_to_stop_is_run_again(start, sqlite_store):
    run = start(Command("trap 'exit 0' TERM; echo ready; sleep 600 & wait"))
    said(start, run)
    start.app.stop(drain=0)
    with Client(sqlite_store) as client:
        eventually(lambda: client.run(run.id).state == "pending")


@pytest.mark.parametrize(
    ("ending", "retries", "survives"), [("true", 1, True), ("false", 0, True), ("false", 1, False)]
)
def test_what_is_left_in_the_background_stays_unless_a_retry_follows(
    start, ending, retries, survives
):
    run = start(Command(f"sleep 600 & echo $! ready; {ending}"), retries=retries)
    [pid] = said(start, run)
    eventually(lambda: start.app.run(run.id).state != "running")
    assert has_ended(pid) != survives
    if survives:
        os.kill(int(pid), signal.SIGKILL)


def test_a_named_command_runs_one_offs_inside_the_wrappers(app):
    seen = []

    @app.wrap
    @contextmanager
    def wrapper(tick):
        yield
        seen.append(tick.args)

    app.handler("echo", Command('echo "$ZENZIP_ARGS"'))
    app.start()
    run = app.enqueue("echo", args={"n": 1}, isolation="process").wait(20)
    assert (app.output(run.id), seen) == ('{"n":1}\n', [{"n": 1}])


@as_root
def test_a_user_brings_its_ids_and_home(start):
    import pwd

    user = pwd.getpwnam("nobody")
    run = start(Command("echo $(id -u) $(id -G) $HOME $LOGNAME", user="nobody", cwd="/")).wait(20)
    expected = [str(user.pw_uid), str(user.pw_gid), user.pw_dir, "nobody"]
    assert start.app.output(run.id).split() == expected


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        (" ", {}, "is empty"),
        ([], {}, "is empty"),
        (["sleep", 5], {}, "must be a string, not int"),
        ("a\0", {}, "NUL"),
        ("a", {"env": {"PORT": 80}}, r"env\['PORT'\] must be a string"),
        ("a", {"user": "no-such-user"}, "no user 'no-such-user'"),
    ],
)
def test_a_bad_command_is_refused(command, options, cause):
    with pytest.raises(InvalidScheduleError, match=cause):
        Command(command, **options)


DAEMON = """
    app = zenzip.App(STORE)
    {before}
    app.schedule("x", "@manual", zenzip.Command({command!r}))
    app.run_forever()
"""


@pytest.fixture
def daemon(launch, sqlite_store):
    with Client(sqlite_store) as client:

        def daemon(command, before="", wrapper=()):
            script = launch.write(DAEMON.format(command=command, before=before), sqlite_store)
            program = launch.command([*wrapper, sys.executable, script])
            eventually(client.processes)
            return program, client.trigger("x"), client

        yield daemon


def test_a_killed_parent_takes_the_whole_tree_with_it(daemon):
    program, _, _ = daemon(ESCAPES)
    program.expect("x:", times=3)
    program.signal(signal.SIGKILL)
    eventually(lambda: all(has_ended(pid) for [pid] in program.said("x:")))


@pytest.mark.parametrize("child_first", [False, True])
def test_a_command_that_the_same_stop_killed_is_released(daemon, child_first):
    program, run, client = daemon("echo $$; exec sleep 600")
    pids = [program.pid, int(*program.expect("x:"))]
    for pid in reversed(pids) if child_first else pids:
        os.kill(pid, signal.SIGTERM)
    assert (program.wait(), client.run(run.id).state) == (0, "pending")


def test_sighup_drains(daemon, tmp_path):
    program, run, client = daemon("echo ready; until [ -e go ]; do sleep 0.01; done")
    program.expect("x:")
    program.signal(signal.SIGHUP)
    eventually(lambda: not client.status("x").active)
    (tmp_path / "go").touch()
    assert (program.wait(), client.run(run.id).state) == (0, "succeeded")


def test_a_lost_exit_status_is_no_success(daemon):
    _, run, _ = daemon("exit 3", before="signal.signal(signal.SIGCHLD, signal.SIG_IGN)")
    assert "took its exit status" in run.wait(20).error


@as_root
def test_as_process_1_it_leaves_no_zombies(daemon):
    command = "(sleep 0.1 &); (setsid sleep 0.1 &); exit 3"
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    program, run, _ = daemon(command, wrapper=namespace)
    assert run.wait(20).error == "the command exited with status 3"
    [first] = psutil.Process(program.pid).children()
    eventually(lambda: not first.children())
