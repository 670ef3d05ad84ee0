"""The SQL views `runs` and `schedules`."""

from datetime import datetime

import psycopg

import zenzip
from support import at
from support.sql import query, server_and_schema


def plain(row):
    """SQLite gives times as text."""
    is_time = lambda cell: isinstance(cell, str) and cell[:4].isdigit() and cell.endswith("Z")  # noqa: E731
    return tuple(datetime.fromisoformat(cell) if is_time(cell) else cell for cell in row)


def test_the_views_agree_with_the_client(store, app, clock):
    app.schedule("fails", "0 9 * * *", lambda: 1 / 0, timezone="Asia/Tokyo")
    app.schedule("slow", {"every": "1h"}, lambda tick: tick.signal.wait("150m"), jitter="1s")
    app.schedule("once", {"once": at("1969-12-31T23:59:58.25")}, lambda: None)
    app.handler("h", lambda: None)
    app.handler("hangs", lambda tick: tick.signal.wait())
    app.start()
    app.enqueue("h", delay="9d")
    app.cancel(app.enqueue("nobody").id)
    app.backfill("fails", at("1500-01-01"), at("1500-01-02"))
    app.trigger("once")
    clock.advance("1d")
    clock.jump("5h")
    app.pause("fails")
    app.enqueue("hangs")
    clock.advance(0)

    runs = app.history(limit=None)
    assert (len({run.state for run in runs}), len({run.cause for run in runs})) == (7, 5)
    columns = (
        "id, schedule, state, cause, scheduled_at, started_at, finished_at, attempt, count, error"
    )
    rows = query(store, f"SELECT {columns} FROM runs ORDER BY id DESC")
    assert [*map(plain, rows)] == [
        tuple(getattr(run, name) for name in columns.split(", ")) for run in runs
    ]
    rows = query(store, "SELECT name, spec, timezone, paused, next_fire FROM schedules ORDER BY 1")
    assert [*map(plain, rows)] == [
        (it.name, it.spec, it.timezone, it.paused, it.next_fire) for it in app.status()
    ]


def test_an_applications_own_table_keeps_its_name(postgres_store):
    url, schema = server_and_schema(postgres_store)
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.runs AS SELECT 7 AS own")
    zenzip.Client(postgres_store).add("x", "@daily", handler="h")
    assert query(postgres_store, "SELECT own, name FROM runs, schedules") == [(7, "x")]
