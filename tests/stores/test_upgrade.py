"""Stores that version 0.1.0 wrote, in format 1."""

import json
import os
import sqlite3
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import psycopg
import pytest

import zenzip
from support import at, eventually, states
from support.sql import blob, count, format_of, is_postgres, query, server_and_schema
from zenzip.testing import Clock

FOLDER = Path(__file__).with_name("format1")


@pytest.fixture
def clock():
    return Clock(at("2027-01-04T05:30"))


@pytest.fixture
def before(store):
    """Fills the store, and returns what version 0.1.0 read from it."""
    kind = "postgres" if is_postgres(store) else "sqlite"
    dump = (FOLDER / f"{kind}.sql").read_text()
    if is_postgres(store):
        url, schema = server_and_schema(store)
        with psycopg.connect(url) as connection:
            connection.execute(dump.replace("format1", schema))
    else:
        with closing(sqlite3.connect(store)) as connection:
            connection.executescript(dump + "PRAGMA journal_mode = WAL")
    query(store, "UPDATE cron_worker SET lease_until = 0")
    return json.loads((FOLDER / f"{kind}.json").read_text())


def as_then(values, expected):
    """Plain values, with only the fields that version 0.1.0 had."""
    plain = json.loads(json.dumps([asdict(value) for value in values], default=str))
    return [{name: fields[name] for name in expected[0]} for fields in plain]


def assert_whole(client, before):
    history = before["history"]
    assert as_then(client.status(), before["statuses"]) == before["statuses"]
    assert as_then(client.history(limit=None), history) == history
    for status in before["statuses"]:
        own = [run for run in history if run["schedule"] == status["name"]]
        assert as_then(client.history(status["name"], limit=None), history) == own
    summary = client.summary()
    assert {"outcomes": summary.outcomes, "retries": summary.retries} == before["totals"]


def test_everything_reads_as_it_did(store, before, client):
    assert len({run["state"] for run in before["history"]}) == 7
    assert_whole(client, before)
    assert format_of(store) == 2
    assert count(store, "runs") == len(before["history"])
    failed = [run for run in before["history"] if run["state"] in ("failed", "missed")]
    assert as_then(client.history(state=["failed", "missed"], limit=3), failed) == failed[:3]


def test_unfinished_runs_carry_on_under_their_ids(before, new_app, clock):
    app, ticks = new_app(limits={"g": 2}), []
    app.schedule("retrying", {"once": clock.now}, ticks.append, retries=5, group="g")
    app.schedule("running", "@hourly", ticks.append)
    app.handler("elsewhere", ticks.append)
    app.start()
    clock.advance("20m")

    unfinished = [run for run in before["history"] if run["finished_at"] is None]
    assert sorted(tick.run_id for tick in ticks) == sorted(run["id"] for run in unfinished)
    backlog = [tick for tick in ticks if tick.schedule == "backlog"]
    assert [tick.scheduled_at for tick in backlog] == sorted(tick.scheduled_at for tick in backlog)
    assert (len(backlog), backlog[0].args) == (151, {"n": 1})
    assert len({tick.key for tick in ticks}) == len(ticks)
    for name, first in [("retrying", "failed"), ("running", "lost")]:
        [tick] = [tick for tick in ticks if tick.schedule == name]
        assert [attempt.state for attempt in app.attempts(tick.run_id)] == [first, "succeeded"]


def test_new_runs_never_reuse_an_id_and_history_keeps_its_length(before, new_app, clock):
    app = new_app(history=20)
    app.schedule("wrapped", "*/10 * * * *", lambda: None)
    app.start()
    clock.advance("5h")
    newest = app.history()[0]
    assert newest.scheduled_at == clock.now
    assert min(run.id for run in app.history(limit=20)) > max(r["id"] for r in before["history"])
    assert states(app, "wrapped").count("succeeded") == 20


def test_it_is_refused_while_an_old_process_lives(store, before, client):
    query(store, f"UPDATE cron_worker SET lease_until = {int((time.time() + 25) * 1e6)}")
    with pytest.raises(zenzip.StoreError, match=r"process \d+ on 'old-host'"):
        client.status()
    assert format_of(store) == 1
    query(store, "UPDATE cron_worker SET lease_until = 0")
    assert_whole(client, before)


def test_rows_that_cannot_be_read_are_carried_over(store, before, client):
    swap = "UPDATE {} SET definition = replace(definition, '{}', '{}')"
    query(store, swap.format("cron_job", "Europe/Berlin", "Mars/Olympus"))
    query(store, f"UPDATE cron_job SET state = {blob(store, 'ff')} WHERE name = 'wrapped'")
    query(store, f"UPDATE cron_backlog SET run = {blob(store, 'ff')} WHERE seq = 140")
    for name in ("jittered", "wrapped"):
        with pytest.raises(zenzip.StoreError, match="cannot be read"):
            client.status(name)
    assert count(store, "runs") == len(before["history"])
    query(store, swap.format("cron_schedule", "Mars/Olympus", "Europe/Berlin"))
    [jittered] = [status for status in before["statuses"] if status["name"] == "jittered"]
    assert as_then([client.status("jittered")], [jittered]) == [jittered]


def test_an_upgrade_that_is_killed_leaves_format_1_whole(store, before, client, launch):
    columns = "running, pending, flags, touched, route, grp, definition, state"
    for power in range(15):
        step = 100 << power
        copies = f"id + {step}, 'copy ' || (id + {step}), {columns}"
        originals = "name = 'dropped' OR name LIKE 'copy %'"
        query(
            store,
            f"INSERT INTO cron_job (id, name, {columns}) "
            f"SELECT {copies} FROM cron_job WHERE {originals}",
        )
    program = launch("zenzip.Client(STORE).summary(); say('done')", store)
    if is_postgres(store):
        locks = "pg_locks WHERE mode = 'RowExclusiveLock' AND pid IN ({})"
        upgraders = "SELECT pid FROM pg_locks WHERE relation = 'cron_job'::regclass"
        eventually(lambda: count(store, locks.format(upgraders)))
    else:
        eventually(lambda: is_locked(store))
    program.kill()

    assert (program.lines, format_of(store)) == ([], 1)
    query(store, "DELETE FROM cron_job WHERE name LIKE 'copy %'")
    assert_whole(client, before)


def is_locked(path):
    if not os.path.exists(path + "-wal"):
        return False
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False


def test_processes_that_start_together_upgrade_it_once(store, before, client, launch):
    script = "say('ready'); input(); say('read', len(zenzip.Client(STORE).history(limit=None)))"
    programs = [launch(script, store) for _ in range(4)]
    for program in programs:
        program.expect("ready")
    for program in programs:
        program.tell()
    assert [it.expect("read") for it in programs] == [[str(len(before["history"]))]] * 4
    assert_whole(client, before)
