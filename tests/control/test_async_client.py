import asyncio
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from subprocess import PIPE, Popen

import psycopg
import pytest

from support import eventually
from support.sql import is_postgres, server_and_schema
from zenzip import AsyncClient, Client, UnknownScheduleError


def test_it_has_every_call_of_a_client():
    calls = [name for name, it in inspect.getmembers(Client, inspect.isfunction) if name[0] != "_"]
    assert len(calls) > 20
    assert [
        it for it in calls if not inspect.iscoroutinefunction(getattr(AsyncClient, it, None))
    ] == []


def test_an_app_and_its_handlers_have_the_same_calls(apps, store):
    app = apps(store)

    @app.handler("first")
    async def first(tick):
        return (await (await tick.app.aio.enqueue("second", keep_result=True))).result

    app.handler("second", lambda: 7)

    async def main():
        async with app, AsyncClient(store) as client:
            with pytest.raises(UnknownScheduleError):
                await client.status("missing")
            return await (await app.aio.enqueue("first", keep_result=True))

    assert asyncio.run(main()).result == 7


LOCK = """
import sqlite3, sys
held = sqlite3.connect(sys.argv[1], isolation_level=None).execute("BEGIN IMMEDIATE")
print("locked", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def locked(store, client):
    """Holds what a write to the schedule "x" needs, and gives the function that lets go."""
    client.add("x", "@daily", handler="h")
    if is_postgres(store):
        url, schema = server_and_schema(store)
        other = psycopg.connect(url)
        with closing(other):
            other.execute(f"SELECT 1 FROM {schema}.cron_schedule FOR UPDATE")
            yield other.rollback
    else:
        # File locks do not hold between two copies of SQLite in one process.
        with Popen([sys.executable, "-c", LOCK, store], stdin=PIPE, stdout=PIPE) as other:
            other.stdout.readline()
            yield other.stdin.close


def test_writes_that_wait_hold_up_neither_the_loop_nor_reads(store, locked):
    async def main():
        async with AsyncClient(store) as client:
            writes = [asyncio.create_task(client.pause("x")) for _ in range(50)]
            for _ in range(20):
                assert not (await client.status("x")).paused
            assert not any(write.done() for write in writes)
            locked()
            await asyncio.gather(*writes)
            assert (await client.status("x")).paused

    asyncio.run(main())


def test_threads_do_not_queue_behind_one_slow_call(client, locked):
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(client.pause, "x")
        eventually(write.running)
        assert not any(client.status("x").paused for _ in range(200))
        assert not write.done()
        locked()
