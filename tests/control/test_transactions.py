"""`connection=`: changes that happen if and only if the caller's transaction commits."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, create_async_engine
from sqlalchemy.orm import Session

from support import eventually, states
from zenzip import (
    AsyncClient,
    Calendar,
    Client,
    InvalidScheduleError,
    StoreError,
    UnknownRunError,
    UnknownScheduleError,
)


@pytest.fixture
def store(postgres_store):
    return postgres_store


@pytest.fixture
def connect(postgres_server):
    return lambda **options: psycopg.connect(postgres_server, **options)


def names(client):
    return [status.name for status in client.status()]


@asynccontextmanager
async def transaction(kind, url):
    """Yields what holds an open transaction, with the calls that commit it and roll it back."""
    driver = "asyncpg" if kind.endswith("asyncpg") else "psycopg"
    alchemy = sqlalchemy.make_url(url).set(drivername=f"postgresql+{driver}")
    if kind == "psycopg":
        holder = psycopg.connect(url, row_factory=dict_row)
    elif kind == "async psycopg":
        holder = await psycopg.AsyncConnection.connect(url)
    elif kind == "asyncpg":
        holder = await asyncpg.connect(url)
        await holder.execute("BEGIN")
    elif kind.startswith("async"):
        engine = create_async_engine(alchemy, poolclass=sqlalchemy.NullPool)
        holder = AsyncSession(engine) if "session" in kind else await engine.connect()
    else:
        engine = sqlalchemy.create_engine(alchemy, poolclass=sqlalchemy.NullPool)
        holder = Session(engine) if "session" in kind else engine.connect()

    async def end(how):
        is_raw = kind == "asyncpg" and how != "close"
        done = holder.execute(how) if is_raw else getattr(holder, how)()
        if asyncio.iscoroutine(done):
            await done

    yield holder, end
    await end("close")


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize(
    "kind",
    [
        *("psycopg", "async psycopg", "asyncpg", "session", "connection"),
        *("async session on asyncpg", "async connection"),
    ],
)
def test_a_change_happens_if_and_only_if_the_transaction_commits(
    store, postgres_server, kind, ending
):
    async def main():
        async with AsyncClient(store) as client, transaction(kind, postgres_server) as (held, end):
            await client.add("old", "@daily", handler="h")
            run = await client.enqueue("mail", args={"text": "100% :a $1 '\0"}, connection=held)
            await client.add("brief", "@daily", handler="h", connection=held)
            await client.add("new", "@daily", handler="h", calendar=Calendar(), connection=held)
            for name in ("old", "brief"):
                await client.remove(name, connection=held)
            assert [it.name for it in await client.status()] == ["old"]
            await end(ending)
            found = [it.name for it in await client.status()], await client.history()
            assert found == ((["new"], [run]) if ending == "commit" else (["old"], []))

    asyncio.run(main())


def test_the_handler_runs_after_the_commit_and_an_open_transaction_holds_up_nobody(
    apps, store, connect
):
    app, seen = apps(store), []
    app.handler("mail", lambda tick: seen.append(tick.args["n"]))
    app.start()
    with connect() as slow, connect() as quick, Client(store) as client:
        first = client.enqueue("mail", args={"n": 1}, unique="a", connection=slow)
        client.add("x", "@daily", handler="mail", connection=slow)
        client.add("x", "@hourly", handler="mail", connection=quick)
        client.enqueue("mail", args={"n": 2}, connection=quick)
        quick.commit()
        eventually(lambda: seen == [2])
        with pytest.raises(UnknownRunError):
            client.run(first.id)
        slow.commit()
        eventually(lambda: seen == [2, 1])
        assert (first.wait(10).key, client.status("x").description) == (
            first.key,
            "At 00:00 every day",
        )


def test_commits_are_applied_in_their_order_and_a_savepoint_undoes_its_part(client, connect):
    client.add("x", "@daily", handler="h")
    with connect() as early, connect() as late:
        client.add("x", "@hourly", handler="h", connection=late)
        with late.transaction(force_rollback=True):
            client.add("undone", "@daily", handler="h", connection=late)
        client.remove("x", connection=early)
        early.commit()
    assert [(it.name, it.description) for it in client.status()] == [("x", "Every hour")]


def test_two_transactions_with_one_unique_give_one_run(apps, store, connect):
    app = apps(store)
    app.handler("mail", list)
    app.start()
    with connect() as one, connect() as other:
        runs = [app.enqueue("mail", unique="a", connection=it) for it in (one, other)]
    assert len({run.wait(10).id for run in runs}) == len(states(app, "mail")) == 1


def test_updates_that_wait_keep_each_others_changes(client, connect):
    client.add("a", "@daily", handler="h", args={"n": 1}, timeout="1m")
    with connect() as held:
        client.update("a", {"every": "week", "at": {"weekday": "tuesday"}}, connection=held)
        client.update("a", retries=2, timeout=None, connection=held)
        client.update("a", args={"n": 2})
    status = client.status("a")
    kept = {key: status.options[key] for key in ("every", "retries", "timeout")}
    assert (kept, status.args) == ({"every": "week", "retries": 2, "timeout": None}, {"n": 2})


def test_many_changes_in_one_transaction(client, connect):
    with connect() as held:
        runs = client.enqueue_many(({"handler": "h"} for _ in range(2_500)), connection=held)
        client.add_many(
            [{"name": f"x{n}", "handler": "h", "every": 60} for n in range(9)], connection=held
        )
    assert {run.id for run in client.history(limit=None)} == {run.id for run in runs}
    assert len(names(client)) == 9


def test_bad_input_is_refused_at_the_call_and_leaves_the_transaction_usable(app, connect):
    app.schedule("declared", "@daily", list)
    app.start()
    app.add("a", after="b", handler="h")
    with connect() as held:
        for error, call in [
            (InvalidScheduleError, lambda **it: app.add("x", "61 * * * *", handler="h", **it)),
            (InvalidScheduleError, lambda **it: app.add("declared", "@daily", handler="h", **it)),
            (InvalidScheduleError, lambda **it: app.add("b", after="a", handler="h", **it)),
            (InvalidScheduleError, lambda **it: app.enqueue("h", args={"x": object()}, **it)),
            (InvalidScheduleError, lambda **it: app.remove("declared", **it)),
            (UnknownScheduleError, lambda **it: app.remove("missing", **it)),
        ]:
            with pytest.raises(error):
                call(connection=held)
        app.update("a", retries=2, connection=held)
    assert (names(app), app.status("a").options["retries"]) == (["a", "declared"], 2)


def test_a_change_that_has_become_impossible_is_trouble_and_holds_up_no_other(app, connect):
    app.start()
    with connect() as held:
        for name in "abc":
            app.add(name, "@daily", handler="h", connection=held)
        app.schedule("b", "@hourly", list)
    assert [it.handler for it in app.status()] == ["h", None, "h"]
    [problem] = app.health().problems
    assert problem.kind == "refused" and "a declared schedule has that name" in problem


def test_the_wrong_connection_or_store_is_refused(client, connect, sqlite_store):
    def add(client, connection):
        client.add("x", "@daily", handler="h", connection=connection)

    with connect(dbname="template1") as elsewhere:
        with pytest.raises(StoreError, match="another database"):
            add(client, elsewhere)
        assert elsewhere.execute("SELECT 1").fetchone() == (1,)
        with pytest.raises(StoreError, match="needs a PostgreSQL store"):
            add(Client(sqlite_store), elsewhere)
    with pytest.raises(StoreError, match="to a sqlite database"):
        add(client, Session(sqlalchemy.create_engine("sqlite://")))
    with pytest.raises(StoreError, match=r"this is a sqlite3\.Connection"):
        add(client, sqlite3.connect(":memory:"))
    with pytest.raises(StoreError, match="use AsyncClient"):
        add(client, AsyncSession())


def test_an_async_scoped_session_is_that_of_the_calling_task(client, store, postgres_server):
    async def main():
        url = sqlalchemy.make_url(postgres_server).set(drivername="postgresql+psycopg")
        engine = create_async_engine(url, poolclass=sqlalchemy.NullPool)
        scoped = async_scoped_session(lambda: AsyncSession(engine), asyncio.current_task)
        async with AsyncClient(store) as calls:
            await calls.add("x", "@daily", handler="h", connection=scoped)
            assert names(client) == []
            await scoped.commit()
            await scoped.remove()

    asyncio.run(main())
    assert names(client) == ["x"]
