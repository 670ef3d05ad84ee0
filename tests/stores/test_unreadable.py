"""Rows that this version cannot read, and stores of a newer format."""

from datetime import timedelta

import pytest

import zenzip
from support import at, eventually, states
from support.sql import blob, count, is_postgres, query

SWAP = "UPDATE cron_schedule SET definition = replace(definition, '{}', '{}') WHERE name = 'bad'"


def problems(client):
    return [(problem.kind, problem.schedule) for problem in client.health().problems]


def row_of_bad(store):
    return query(store, "SELECT * FROM cron_schedule WHERE name = 'bad'")


@pytest.mark.parametrize("is_added", [False, True])
@pytest.mark.parametrize("damage", ["zone", "option", "state"])
def test_such_a_schedule_is_left_alone_reported_and_holds_up_nothing(
    store, new_app, clock, client, caplog, damage, is_added
):
    def start():
        app = new_app()
        app.handler("h", lambda: None)
        app.schedule("declared", "@hourly", lambda: None)
        if not is_added:
            app.schedule("bad", "@hourly", lambda: None)
        app.start()
        return app

    with start():
        for name in ["bad", "added"] if is_added else ["added"]:
            client.add(name, "@hourly", handler="h")
        clock.advance("1h")
    client.backfill("bad", at("2026-01-01"), at("2026-01-02"))
    statement = {
        "zone": SWAP.format("UTC", "Mars/Olympus"),
        "option": SWAP.format('"UTC"', '"UTC","later":1'),
        "state": f"UPDATE cron_schedule SET state = {blob(store, 'ff')} WHERE name = 'bad'",
    }
    query(store, statement[damage])
    row = row_of_bad(store)

    start()
    clock.advance("2h")
    assert states(client, "declared") == states(client, "added") == ["succeeded"] * 3
    assert [status.name for status in client.status(limit=2)] == ["added", "declared"]
    assert problems(client) == [("unreadable", "bad")]
    eventually(lambda: caplog.text.count("'bad' cannot be read") == 1)
    with pytest.raises(zenzip.StoreError, match="remove it to start afresh"):
        client.add("bad", "@daily", handler="h")
    assert (row_of_bad(store), count(store, "runs WHERE schedule = 'bad'")) == (row, 25)

    client.remove("bad")
    assert (problems(client), count(store, "runs")) == ([], 6)
    if is_added:
        client.add("bad", "@hourly", handler="h")
    clock.advance("1h")
    assert states(client, "bad") == ["succeeded"]


def test_a_schedule_that_can_be_read_again_has_lost_nothing(store, app, clock):
    app.schedule("bad", "@hourly", lambda: None)
    with app:
        clock.advance("1h")
        app.pause("bad")
    query(store, SWAP.format("UTC", "Mars/Olympus"))
    app.start()
    query(store, SWAP.format("Mars/Olympus", "UTC"))
    clock.advance(0)
    status = app.status("bad")
    assert (status.paused, status.active, states(app)) == (True, True, ["succeeded"])


@pytest.mark.parametrize("waiting", [5, 100])
def test_an_unreadable_run_holds_up_no_other(store, app, clock, client, waiting):
    client.add("x", {"every": "1h"}, handler="h", history=500)
    client.backfill("x", at("2026-01-01"), at("2026-01-01") + timedelta(hours=waiting))
    bad = [client.history("x", limit=None)[-2].id, client.enqueue("h").id]
    client.enqueue("h")
    query(store, f"UPDATE cron_run SET record = {blob(store, 'ff')} WHERE id IN {tuple(bad)}")
    app.handler("h", lambda: None)
    app.start()
    clock.advance("1h")
    assert states(client) == ["succeeded"] * (waiting + 1)
    assert problems(client) == [("unreadable", None)] * 2
    assert [client.cancel(run_id) for run_id in bad] == [True, True]
    assert (problems(client), client.status("x").pending, client.summary().pending) == ([], 0, 0)


def test_an_unreadable_worker_stops_nobody(store, new_app, clock, client):
    new_app().start()
    query(store, "UPDATE cron_worker SET info = '{'")
    app = new_app()
    app.schedule("x", "@hourly", lambda: None)
    app.start()
    clock.advance("1h")
    assert (states(client), problems(client)) == (["succeeded"], [("unreadable", None)])


@pytest.mark.parametrize("every", ["5ms", "1h"])
def test_a_running_process_stops_at_a_newer_format_and_writes_nothing(store, apps, caplog, every):
    def snapshot():
        tables = ("cron_schedule", "cron_run", "cron_worker", "cron_route")
        return [sorted(query(store, f"SELECT * FROM {table}")) for table in tables]

    app, client = apps(store), zenzip.Client(store)
    app.schedule("x", {"every": every}, lambda: None)
    app.start()
    client.status()
    if is_postgres(store):
        query(store, "LOCK TABLE cron_meta; UPDATE cron_meta SET format = 3")
    else:
        query(store, "PRAGMA user_version = 3")
    before = snapshot()
    eventually(lambda: "CRITICAL" in caplog.text)
    [problem] = app.health().problems
    assert problem.kind == "engine" and "format 3" in problem
    for call in (client.status, lambda: client.pause("x")):
        with pytest.raises(zenzip.StoreError, match="format 3"):
            call()
    app.stop()
    assert snapshot() == before
