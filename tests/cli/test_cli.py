"""The commands that look at a store and steer it, as real processes."""

import json
import os
from dataclasses import fields
from datetime import UTC, datetime, timedelta

import pytest

import zenzip
from support import at, states
from support.cli import at_terminal, cli, complaint, printed
from support.cluster import PASSWORD
from zenzip.testing import Clock


def fail():
    raise ValueError("the [red]disk[/red] is \x1b[2Jfull")


@pytest.fixture
def clock():
    """Commands use real time, so history is made just before now."""
    return Clock(datetime.now(UTC) - timedelta(minutes=150))


@pytest.fixture
def past(app, clock, store):
    """A store that nothing runs any more."""
    app.schedule("export", {"every": "1h"}, fail)
    app.schedule("[b]report:smile:", {"every": "1h"}, lambda: None, args={"to": "ops"})
    app.schedule("yearly", "0 9 29 2 *", lambda: None, timezone="Europe/Berlin")
    with app:
        clock.advance("150m")
    return store


@pytest.fixture
def live(apps, store):
    app = apps(store, scheduler_tick="10ms")
    app.schedule("good", "0 9 29 2 *", lambda: None)
    app.schedule("bad", "0 9 29 2 *", fail)
    app.schedule("slow", "0 9 29 2 *", lambda tick: tick.signal.wait())
    app.start()
    return app


def test_status_fits_80_columns_and_says_what_failed(past):
    text = at_terminal("status", "--store", past)
    assert max(map(len, text.splitlines())) <= 80
    assert "30m ago" in text and "in 30m" in text
    assert "[b]report:smile:" in text
    assert r"ValueError: the [red]disk[/red] is \x1b[2Jfull" in text
    assert "Traceback" not in text
    assert "3 schedules, 1 failing, 3 dormant; 0 live processes." in text
    assert PASSWORD not in text

    details = printed("status", "export", env={"ZENZIP_STORE": past})
    assert "Traceback" in details and "2 in a row" in details and "\x1b" not in details


def test_a_long_name_stays_whole_at_80_columns(app, clock, store):
    app.schedule("shop.jobs:clean-old-sessions", "*/15 * * * *", fail, timezone="Europe/Berlin")
    with app:
        clock.advance("1h")
    for command in ["status", "history"]:
        text = at_terminal(command, "--store", store)
        assert "shop.jobs:clean-old-sessions" in text and max(map(len, text.splitlines())) <= 80


def test_json_has_the_fields_of_the_api(past):
    report, export, _ = json.loads(printed("--store", past, "status", "--json"))
    assert list(report) == [field.name for field in fields(zenzip.Status)]
    assert (report["args"], export["failures"]) == ({"to": "ops"}, 2)
    assert datetime.fromisoformat(export["next_fire"]) > datetime.now(UTC)
    runs = json.loads(printed("history", "export", "--json", "--store", past))
    assert [run["state"] for run in runs] == ["failed", "failed"]
    assert list(runs[0]) == [field.name for field in fields(zenzip.Run)]


def test_history_filters_and_says_when_there_is_more(past):
    text = at_terminal("history", "--state", "failed", "--limit", 1, "--store", past)
    assert text.count("export") == 1 and "report" not in text
    assert "ValueError" in text and "older runs" in text
    assert "Traceback" in printed("history", "-v", "--store", past)


def test_status_says_why_a_tick_did_not_run(app, clock, store):
    app.schedule("hourly", {"every": "1h"}, lambda: None)
    app.start()
    clock.jump("150m")
    assert "missed 2 ticks" in printed("status", "--store", store)


def test_status_pages_but_json_is_whole(client, store):
    names = [f"job-{number:04}" for number in range(2_100)]
    client.add_many([{"name": name, "handler": "work", "every": "1h"} for name in names])
    text = at_terminal("status", "--store", store)
    assert text.count("Every 1h") == 50 and "--after job-0049" in text

    def listed(*options):
        return [it["name"] for it in json.loads(printed("status", "--json", "-s", store, *options))]

    assert listed() == names
    assert listed("--after", "job-0049", "--limit", 1_001) == names[50:1_051]
    assert listed("--search", "B-209") == names[2_090:]
    # The test's clock is behind, so by the real one they are all overdue.
    client.pause("job-0000")
    assert listed("--troubled") == names[1:]


def test_trigger_waits_and_exits_by_the_outcome(live, store):
    assert "succeeded" in printed("trigger", "good", "--wait", "--store", store)
    result = cli("trigger", "bad", "--wait", "--json", "--store", store)
    assert result.returncode == 1
    assert json.loads(result.stdout)[0]["state"] == "failed"


def test_a_wait_times_out_and_the_run_can_be_cancelled(live, store):
    result = cli("trigger", "slow", "--timeout", "50ms", "--store", store)
    assert result.returncode == 1 and "is still" in result.stderr
    (run,) = live.history("slow")
    printed("cancel", run.id, "--store", store)
    assert run.wait(20).state == "cancelled"
    assert "already finished" in complaint("cancel", run.id, "--store", store)


def test_trigger_says_when_nobody_can_run_it(past, client):
    queued = cli("trigger", "yearly", "--store", past)
    waited = cli("trigger", "export", "--wait", "--store", past)
    assert (queued.returncode, waited.returncode) == (0, 1)
    assert "no live process" in queued.stderr and "no live process" in waited.stderr
    assert states(client, "yearly") == ["pending"]


def test_pause_and_resume(past, client):
    printed("pause", "export", "--store", past)
    assert client.status("export").paused
    assert "in 30m" in printed("resume", "export", "--store", past)
    assert not client.status("export").paused


def test_health_and_processes_follow_the_app(live, store):
    assert printed("health", "--store", store) == "ok\n"
    assert str(os.getpid()) in printed("processes", "--store", store)
    live.stop()
    result = cli("health", "--json", "--store", store)
    report = json.loads(result.stdout)
    assert (result.returncode, report["ok"]) == (1, False)
    assert [problem["kind"] for problem in report["problems"]] == ["no_process"]


def test_backfill_reads_plain_times_in_the_schedules_zone(client, store):
    client.add("daily", "30 0 * * *", handler="work", timezone="Europe/Berlin")
    text = printed("backfill", "daily", "2020-06-01", "2020-06-03", "--store", store)
    assert "2 runs" in text and "Europe/Berlin" in text
    ticks = sorted(run.scheduled_at for run in client.history("daily"))
    assert ticks == [at("2020-05-31T22:30"), at("2020-06-01T22:30")]

    for start, fault in [("2020-10-25T02:30", "twice"), ("2020-03-29T02:30", "does not exist")]:
        bounds = ["--start", start, "--end", "2020-11-01"]
        assert fault in complaint("backfill", "daily", *bounds, "--store", store)
    assert client.status("daily").pending == 2


def test_backfill_waits_with_a_bar(live, store):
    bounds = ["2000-01-01", "2013-01-01", "--wait", "--store", store]
    text = printed("backfill", "good", *bounds)
    assert "4/4" in text and "4 runs succeeded" in text
    result = cli("backfill", "bad", *bounds)
    assert result.returncode == 1 and "4 of 4 did not succeed" in result.stderr


def test_backfill_does_not_miss_a_failure_that_left_history(apps, store):
    app = apps(store, history=2, scheduler_tick="10ms")
    app.schedule("leap", "0 9 29 2 *", lambda tick: tick.scheduled_at.year == 1972 and fail())
    app.start()
    assert cli("backfill", "leap", "1971-01-01", "2020-01-01", "-w", "-s", store).returncode == 1
    assert cli("backfill", "leap", "1973-01-01", "2020-01-01", "-w", "-s", store).returncode == 0


def test_prune(past):
    assert printed("prune", "--store", past) == "Pruned 0 schedules.\n"
    assert len(json.loads(printed("prune", "--older-than", "0s", "--json", "--store", past))) == 3


def test_backup_of_a_live_store_and_copy_to_postgres(apps, sqlite_store, postgres_store, tmp_path):
    app, backup = apps(sqlite_store), tmp_path / "backup.db"
    app.schedule("job", "@daily", lambda: None)
    with app:
        app.trigger("job").wait()
        printed("backup", backup, "--store", sqlite_store)
        assert "exists" in complaint("backup", backup, "--store", sqlite_store)
    text = printed("copy", "--store", sqlite_store, postgres_store)
    assert "1 schedule" in text and PASSWORD not in text
    for copy in (backup, postgres_store):
        with zenzip.Client(copy) as client:
            assert "succeeded" in states(client, "job")


def test_next_explains_and_marks_clock_changes():
    options = ["--timezone", "Europe/Berlin", "--after", "2027-03-26T12:00", "--count", 3]
    lines = printed("next", "30 2 * * *", *options).splitlines()
    assert lines[0] == "At 02:30 every day (Europe/Berlin)"
    assert "clock change: forward 1h" in lines[3]
    assert lines[4].startswith("Sun 2027-03-28 03:00:00 CEST")
    fires = json.loads(printed("next", "30 2 * * *", *options, "--json"))
    assert fires[1:] == ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("zenzip", "click rich starlette jinja2 uvicorn prometheus_client"),
        ("zenzip.cli.program", "rich starlette jinja2 uvicorn prometheus_client"),
    ],
)
def test_libraries_load_only_when_needed(module, unwanted, launch):
    program = launch(f"import {module}; say('loaded', *sys.modules)")
    assert set(program.expect("loaded")).isdisjoint(unwanted.split())
