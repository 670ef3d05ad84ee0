"""What happened in that run, and what will this deploy change?"""

import csv
import io
import json
import logging
import re
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

from support import at, eventually
from support.cli import at_terminal, cli, printed
from zenzip import Client, Command
from zenzip.testing import Clock


@pytest.fixture(autouse=True)
def default_store(store, monkeypatch):
    monkeypatch.setenv("ZENZIP_STORE", store)


def test_show_has_attempts_and_the_chain(apps, store):
    app = apps(store)

    @app.schedule("middle", after="first", retries=1, backoff="1ms", keep_result=True)
    def middle(tick):
        logging.warning("try %d \x1b[31m", tick.attempt)
        return 7 / (tick.attempt - 1)

    app.schedule("first", "@manual", list)
    app.schedule("last", {"after": "middle"}, list)
    with app:
        first = app.trigger("first", reason="by hand")
        [last] = eventually(lambda: app.history("last", state="succeeded"))
        [run] = app.history("middle")
    text = printed("show", run.id)
    assert (
        all(it in text for it in ("try 1", "ZeroDivisionError", "try 2", "7.0"))
        and "\x1b" not in text
    )
    [shown] = json.loads(printed("show", run.id, "--json"))
    assert [it["id"] for it in shown["before"] + shown["after"]] == [first.id, last.id]
    assert ": by hand" in printed("show", first.id)
    assert printed("logs", "middle").count("try") == 2


def test_logs_follows_a_run_past_the_cut_and_repeats_nothing(apps, store, launch):
    app, go_on = apps(store), threading.Event()

    @app.schedule("talk", "@manual")
    def talk():
        for number in range(1_300):
            logging.warning("line %d %s", number, "é" * 20)
            if number == 1_199:
                go_on.wait()

    with app:
        app.trigger("talk")
        follower = launch.python("-m", "zenzip", "logs", "talk", "--follow")
        eventually(lambda: any("line 1199 " in it for it in follower.lines))
        go_on.set()
        assert follower.wait() == 0
    tail = [int(it.split("line ")[1].split()[0]) for it in follower.lines[-200:]]
    assert tail == list(range(1_100, 1_300))
    assert sum("cut …]" in it for it in follower.lines) == 1


def test_history_filters_dates_and_exports(store):
    with Client(store) as client:
        client.add("=cmd", "0 9 * * *", handler="h", timezone="Asia/Tokyo")
        assert "Queued 1 run " in printed("backfill", "=cmd", "2026-12-15", "--reason", "+1;@x")
        printed("backfill", "=cmd", "2026-12-16", "2026-12-18")
        client.cancel(client.history()[0].id)
    assert "2026-12-15 09:00 JST" in printed("history")
    both = ("--state", "pending", "--state", "cancelled")
    rows = list(csv.DictReader(io.StringIO(printed("history", "--csv", *both))))
    assert [it["state"] for it in rows] == ["cancelled", "pending", "pending"]
    assert (rows[-1]["schedule"], rows[-1]["reason"]) == ("'=cmd", "'+1;'@x")
    day = ("--since", "2026-12-16T09:00", "--until", "2026-12-17T09:00")
    [run] = json.loads(printed("history", "=cmd", "--json", *day))
    assert run["scheduled_at"] == "2026-12-16T09:00:00+09:00"


def test_a_pipe_gets_one_record_a_line_and_a_narrow_terminal_whole_names(store):
    names = [f"a-rather-long-name-for-schedule-{number}" for number in range(3)]
    with Client(store) as client:
        for name in names:
            client.add(name, "0 9 * * MON-FRI", handler="h", timezone="America/Argentina/Ushuaia")
        client.pause(names[0], reason="two\nlines")
    narrow = {"COLUMNS": "55"}
    assert [it.split()[0] for it in printed("status", env=narrow).splitlines()] == [
        "SCHEDULE",
        *names,
    ]
    table = at_terminal("status", env=narrow).partition("\n\n")[0]
    assert all(it in table for it in names) and "TIMING" not in table
    assert max(map(len, table.splitlines())) <= 55


def test_maintenance_until_a_time_of_day(store):
    with Client(store) as client:
        client.add("x", "@daily", handler="h", retries=3)
        printed(
            "pause", "--all", "--until", "6:00", "--reason", "upgrade", env={"TZ": "Asia/Tokyo"}
        )
        until = client.summary().maintenance.until
        assert until.hour == 21 and timedelta() < until - datetime.now(UTC) <= timedelta(days=1)
        shown = " ".join(printed("status", "x").split())
        assert ": upgrade" in shown and "retries 3" in shown
        printed("resume", "--all")
        assert not client.status("x").paused


def test_prune_asks_at_a_terminal(apps, store):
    app = apps(store, clock=Clock(at("2020-01-01")))
    app.schedule("old", "@yearly", list)
    app.tick()
    assert "Would prune 1" in printed("prune", "--dry-run")
    assert "nothing was deleted" in at_terminal("prune", typed="n\n")
    assert "Pruned 1 schedule" in at_terminal("prune", typed="y\n")


CODE = """
import zenzip
app = zenzip.App()
app.schedule("same", {"every": "1h"}, list, catchup="all")
app.schedule("moved", {"every": "2h"}, list, retries=2)
app.schedule("renamed", {"every": "7d"}, list, renamed_from="former")
app.schedule("fresh", "@daily", list)
"""


def test_a_plan_says_what_a_start_then_does(apps, store, tmp_path):
    (tmp_path / "jobs.py").write_text(CODE)
    assert "4 new" in printed("plan", "jobs", cwd=tmp_path)
    clock = Clock(datetime.now(UTC) - timedelta(minutes=210))
    old, stranger = apps(store, clock=clock), apps(store, clock=clock)
    old.schedule("same", {"every": "1h"}, list, catchup="all")
    for name, every in {"moved": "1h", "former": "7d", "gone": "1h"}.items():
        old.schedule(name, {"every": every}, list)
    stranger.schedule("theirs", "@yearly", list)
    with stranger, old:
        pass
    with Client(store) as client:
        before = client.status()
        steps = json.loads(printed("plan", "jobs", "--json", cwd=tmp_path))
        assert "retries: 0 -> 2" in printed("plan", "jobs", cwd=tmp_path)
        assert [(it.name, it.next_fire) for it in client.status()] == [
            (it.name, it.next_fire) for it in before
        ]
        assert [(it["name"], it["change"], it["caught_up"], it["missed"]) for it in steps] == [
            ("fresh", "new", 0, 0),
            ("moved", "changed", 0, 3),
            ("renamed", "changed", 0, 0),
            ("gone", "dropped", 0, 0),
            ("same", "unchanged", 3, 0),
        ]
        printed("tick", "jobs", cwd=tmp_path)
        assert len(client.history("same", state="succeeded")) == 3
        assert client.status("renamed").next_fire.isoformat() == steps[2]["next_fire"]

        client.add("taken", "@daily", handler="h")
    (tmp_path / "jobs.py").write_text(CODE + 'app.schedule("taken", "@daily", list)')
    refused = cli("plan", "jobs", cwd=tmp_path)
    assert refused.returncode == 1 and "an added schedule has that name" in refused.stdout


def test_a_plan_for_a_crontab(apps, store, tmp_path):
    file, app = tmp_path / "crontab", apps(store)
    file.write_text("0 3 * * * backup\n0 4 * * * report\n")
    app.include_crontab(file)
    app.tick()
    file.write_text("0 5 * * * backup\n@daily other\n")
    assert "1 new, 1 changed, 1 dropped" in printed("plan", file)


def test_an_error_of_several_lines_is_named_by_its_first(apps, store):
    app = apps(store)

    @app.schedule("x", "@manual", timezone="Europe/Berlin")
    def fail():
        raise ValueError("boom\nsecond line")

    with app:
        run = app.trigger("x").wait()
    # The time is given as a table prints it.
    text = printed("history", "x", "--since", f"{run.scheduled_at:%Y-%m-%d %H:%M %Z}")
    assert text.rstrip().endswith("ValueError: boom")


def test_a_commands_status_is_not_hidden_by_a_traceback_in_its_output(apps, store):
    app = apps(store)
    app.schedule("x", "@manual", Command(f"{sys.executable} -c 1/0 2>&1; echo giving up; exit 3"))
    with app:
        run = app.trigger("x").wait()
    assert printed("history").rstrip().endswith("exited with status 3: giving up")
    assert "ZeroDivisionError" in printed("logs", "--run", run.id)


def test_resuming_with_catch_up_leaves_the_ticks_due(store):
    began = datetime.now(UTC) - timedelta(minutes=150)
    with Client(store, clock=Clock(began)) as client:
        for name in ("plain", "caught", "by-all"):
            client.add(name, {"every": "1h"}, handler="h", catchup="all")
        client.pause_all()
        printed("resume", "plain")
        printed("resume", "caught", "--catch-up")
        printed("resume", "--all", "--catch-up")
        hours = {it.name: (it.next_fire - began) / timedelta(hours=1) for it in client.status()}
    assert hours == {"plain": 3, "caught": 1, "by-all": 1}


def test_a_trigger_takes_args(store):
    with Client(store) as client:
        client.add("x", "@daily", handler="h", args={"a": 1})
        printed("trigger", "x", "--args", '{"b": 2}')
        assert client.history()[0].args == {"a": 1, "b": 2}


def test_a_paused_start_up_job_is_recorded_and_logs_carry_their_zone(store, launch, tmp_path):
    (tmp_path / "crontab").write_text("@reboot echo booted\n")
    with Client(store) as client:
        client.pause_all()
        daemon = launch.python("-m", "zenzip", "cron", tmp_path / "crontab")
        [run] = eventually(client.history)
    assert (run.state, daemon.stop()) == ("skipped", 0)
    assert re.search(r"\d\d:\d\d:\d\d[-+]\d{4} INFO", daemon.stderr)
