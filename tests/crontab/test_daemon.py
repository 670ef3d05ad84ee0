"""`zenzip cron` as a running process."""

import email
import email.policy
import os
import signal
import sys

import httpx
import pytest

from support import eventually, states
from support.cli import complaint
from zenzip import Client

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="crontabs need a POSIX system")

EACH_SECOND = "* * * * * * *"


def job(name, command, time="@yearly"):
    return f"# zenzip: name={name}\n{time} {command}\n"


@pytest.fixture
def tab(tmp_path):
    return tmp_path / "tab"


@pytest.fixture
def cron(launch, tab, tmp_path):
    """Starts a daemon, and returns it with a client."""
    clients = []

    def cron(text, *options, store=str(tmp_path / "zenzip.db"), **env):
        if text is not None:
            tab.write_text(text)
        env = {**os.environ, "HOME": str(tmp_path), **env}
        program = launch.python("-m", "zenzip", "cron", tab, "--store", store, *options, env=env)
        program.expect("Press")
        clients.append(Client(store))
        return program, clients[-1]

    yield cron
    for client in clients:
        client.close()


def active(client):
    return [status.name for status in client.status() if status.active]


def problems(client):
    return [problem for problem in client.health().problems if problem.kind == "crontab"]


def test_replicas_run_each_tick_once_and_each_runs_reboot_lines_itself(cron, store):
    text = job("tick", "echo $ZENZIP_SCHEDULED_AT", EACH_SECOND)
    text += job("boot", "echo $PPID", "@reboot")
    (first, client), (second, _) = cron(text, store=store), cron(None, store=store)
    for program in (first, second):
        assert program.expect("boot:") == [str(program.pid)]
    eventually(lambda: states(client, "tick").count("succeeded") >= 3)
    assert first.stop() == second.stop() == 0
    ticks = [tick for [tick] in first.said("tick:") + second.said("tick:")]
    assert len(ticks) == len(set(ticks)) == states(client, "tick").count("succeeded")


def test_a_line_runs_in_the_home_folder_with_the_files_shell(cron, tmp_path):
    text = job("sh", "echo $PWD $SHELL $KEPT ${ZENZIP_NOTIFY-none}", "@reboot")
    text += "SHELL=/bin/bash\n" + job("bash", "[[ a ]] && cat%a b", "@reboot")
    program, _ = cron(text, SHELL="/bin/false", KEPT="kept", ZENZIP_NOTIFY="json://127.0.0.1:9")
    assert program.expect("sh:") == [str(tmp_path), "/bin/sh", "kept", "none"]
    assert program.expect("bash:") == ["a", "b"]


def test_runs_overlap_and_a_crash_fails_them_for_good(cron, tab):
    program, client = cron(job("x", "echo begun; sleep 600", EACH_SECOND))
    program.expect("x:", times=2)
    program.kill()
    cut_off = client.history("x", state="running")
    cron(job("x", "true"))
    assert len(cut_off) >= 2
    assert {(run.wait(20).state, run.wait().attempt) for run in cut_off} == {("failed", 1)}


@pytest.mark.parametrize(("options", "state"), [("x", "cancelled"), ("x retries=1", "pending")])
def test_a_run_that_a_stop_cuts_off_is_trouble_unless_it_may_be_repeated(cron, options, state):
    program, client = cron(job(options, "echo begun; sleep 600", "@reboot"), "--drain", "0")
    program.expect("x:")
    assert (program.stop(), states(client, "x")) == (0, [state])
    assert ("failing" in [it.kind for it in client.status("x").problems]) == (state == "cancelled")


def test_a_broken_file_holds_up_no_other_in_its_folder(cron, tab):
    tab.mkdir()
    for name in "ab":
        (tab / name).write_text(job(name, "true"))
    _, client = cron(None)
    (tab / "a").write_text("nonsense\n")
    (tab / "b").write_text(job("c", "true"))
    eventually(lambda: active(client) == ["a", "c"] and problems(client))


def test_a_change_is_followed_while_running_jobs_go_on(cron, tab, tmp_path):
    steady = job("steady", "true", EACH_SECOND)
    waits = "echo begun; until [ -e go ]; do sleep 0.01; done"
    program, client = cron(steady + job("old", waits, "@reboot") + job("edited", "echo one"))
    program.expect("old:")
    tab.write_text(steady + job("new", "true", "@reboot") + job("edited", "echo two"))
    eventually(lambda: active(client) == ["edited", "new", "steady"])
    (tmp_path / "go").touch()
    client.trigger("edited")
    assert program.expect("edited:") == ["two"]
    eventually(lambda: states(client, "old") == ["succeeded"] and len(states(client, "steady")) > 2)
    program.stop()
    ticks = sorted(run.scheduled_at.timestamp() for run in client.history("steady"))
    assert ticks == [ticks[0] + second for second in range(len(ticks))]
    assert (states(client, "new"), client.status("old").problems) == ([], [])


def test_editing_a_lines_arguments_keeps_its_history_and_pause(cron, tab):
    _, client = cron("@yearly echo one\n")
    [name] = active(client)
    run = client.trigger(name).wait(20)
    client.pause(name)
    tab.write_text("@yearly echo two\n")
    [status] = eventually(lambda: [it for it in client.status() if it.name != name])
    assert status.paused and [it.id for it in client.history(status.name)] == [run.id]


def test_a_config_maps_symlink_is_followed(cron, tab, tmp_path):
    for version in ("one", "two"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "tab").write_text(job(version, "true"))
        (tmp_path / f"..{version}").symlink_to(version)
    (tmp_path / "..one").rename(tmp_path / "..data")
    tab.symlink_to("..data/tab")
    _, client = cron(None)
    (tmp_path / "..two").rename(tmp_path / "..data")
    eventually(lambda: active(client) == ["two"])


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("61 * * * * hunter2\n", "tab:1: minute 61"),
        ("@daily rm -r /tmp/", "half written"),
        ("", "half written"),
        (None, "cannot be read"),
    ],
)
def test_a_broken_file_keeps_the_old_table_and_is_trouble(cron, tab, broken, cause):
    program, client = cron(job("old", "true"))
    tab.unlink() if broken is None else tab.write_text(broken)
    eventually(lambda: any(cause in problem for problem in problems(client)))
    program.expect_log(cause)
    assert active(client) == ["old"] and "hunter2" not in problems(client)[0]
    tab.write_text(job("new", "true"))
    eventually(lambda: active(client) == ["new"] and not problems(client))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who is writing")
def test_a_file_is_not_read_until_its_writer_closes_it(cron, tab):
    _, client = cron(job("old", "true"))
    with tab.open("w") as file:
        print(job("new", "true"), file=file, flush=True)
        eventually(lambda: any("still writing" in problem for problem in problems(client)))
        assert active(client) == ["old"]
    eventually(lambda: active(client) == ["new"] and not problems(client))


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR2"])
def test_a_signal_says_that_the_file_is_whole(cron, tab, name):
    program, client = cron(job("old", "true"))
    tab.write_text(job("new", "true").rstrip())
    eventually(lambda: problems(client))
    program.signal(signal.Signals[name])
    eventually(lambda: active(client) == ["new"] and not problems(client))
    assert program.stop() == 0


def test_output_is_mailed_through_sendmail(cron, tmp_path):
    sendmail = tmp_path / "sendmail"
    sendmail.write_text(f'#!/bin/sh\ncat > "{tmp_path}/$$.mail"\n')
    sendmail.chmod(0o755)
    text = job("before", "echo no") + "MAILTO=a@example.org,b@example.org\n" + job("quiet", "true")
    text += job("loud", "echo caf\u00e9 # hunter2") + job("fine", "-n echo no")
    text += job("failing", "-n echo why; false") + 'MAILTO=""\n' + job("off", "echo no")
    _, client = cron(text, PATH=f"{tmp_path}:{os.environ['PATH']}")
    for name in active(client):
        client.trigger(name).wait(20)
    mails = [
        email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
        for file in tmp_path.glob("*.mail")
    ]
    assert sorted((it["Subject"].split()[-1], it["To"], it.get_content()) for it in mails) == [
        ("failing", "a@example.org, b@example.org", "why\n"),
        ("loud", "a@example.org, b@example.org", "caf\u00e9\n"),
    ]


def test_a_missing_sendmail_is_mentioned_at_the_start(cron, tmp_path):
    program, _ = cron("MAILTO=a@example.org\n@daily true\n", PATH=str(tmp_path))
    program.expect_log("there is no sendmail")


def test_a_default_store_that_cannot_be_written_names_the_ways_out(tab):
    tab.write_text("@daily true\n")
    line = complaint("cron", tab, cwd="/proc" if sys.platform == "linux" else "/System")
    assert "--store" in line and ":memory:" in line


def test_listen_serves_probes_to_all_and_the_dashboard_to_its_link(cron):
    program, client = cron(job("bad", "false", "@reboot"), "--listen", "0")
    [link] = program.expect("Dashboard:")
    base = link.partition("/?")[0]
    eventually(lambda: not client.health().ok)
    assert base.startswith("http://127.0.0.1:")
    assert httpx.get(f"{base}/healthz").status_code == 200
    assert "zenzip_failing_schedules 1.0" in httpx.get(f"{base}/metrics").text
    assert httpx.get(base).status_code == 403
    assert "exited with status 1" in httpx.get(link).text
    assert program.stop() == 0


def test_healthz_fails_while_the_scheduler_cannot_use_its_store(launch, sqlite_store):
    import sqlite3
    from contextlib import closing

    launch.write("app = zenzip.App(STORE, lease=1)", sqlite_store, "jobs.py")
    program = launch.python("-m", "zenzip", "run", "jobs", "--listen", "0")
    url = program.expect("Dashboard:")[0].partition("/?")[0] + "/healthz"
    with closing(sqlite3.connect(sqlite_store, isolation_level=None)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        eventually(lambda: httpx.get(url).status_code == 503)
    eventually(lambda: httpx.get(url).status_code == 200)
