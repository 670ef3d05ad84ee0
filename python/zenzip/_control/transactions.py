"""Makes a change inside the caller's own transaction, by inserting a row into the store's inbox."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from zenzip import _core
from zenzip._control.context import StoreHandle
from zenzip._control.drivers import driver_of
from zenzip.errors import StoreError

# It yields each statement with its parameter, and is sent the answer.
Script: TypeAlias = Generator[tuple[str, str | None], Any, None]

# An async call sets it, and runs the scripts on its own event loop.
left_to_caller: ContextVar[list[Script]] = ContextVar("zenzip.scripts")


class Imitation(NamedTuple):
    """Stands in for a transaction in tests, where the store is in memory."""

    on_commit: Callable[[Callable[[], None]], None]


def post(
    store: StoreHandle, connection: object, prepare: Callable[[], _core.Prepared]
) -> _core.Prepared:
    if isinstance(connection, Imitation):
        prepared, control = prepare(), store.control
        connection.on_commit(lambda: control.carry_out([request for _, request in prepared.rows]))
        return prepared
    if store.address.schema is None:
        raise StoreError(
            f"connection needs a PostgreSQL store, but {store.address} is SQLite; leave it out, "
            "and make the call after your commit"
        )
    driver, scripts = driver_of(connection), left_to_caller.get(None)
    if driver.is_async and scripts is None:
        raise StoreError(
            "connection is async, so the call must be awaited; use AsyncClient or app.aio"
        )
    prepared = prepare()
    script = _script(store, store.address.schema, prepared)
    if driver.is_async and scripts is not None:
        scripts.append(script)
        return prepared
    answer = None
    with suppress(StopIteration):
        while True:
            answer = driver.ask(*script.send(answer))
    return prepared


async def play(script: Script, connection: object) -> None:
    driver, answer = driver_of(connection), None
    with suppress(StopIteration):
        while True:
            answer = await driver.ask(*script.send(answer))


def _script(store: StoreHandle, schema: str, prepared: _core.Prepared) -> Script:
    """No statement here fails for a mistake of the caller's, which would abort its transaction."""
    identity, is_being_added, insert = _core.Prepared.statements(schema)
    if (yield identity, None) != prepared.identity:
        raise StoreError(
            f"connection is to another database than the store, {store.address}; a transaction "
            "cannot span two"
        )
    rows = prepared.rows
    if (unknown := prepared.unknown) and not (yield is_being_added, rows[0][0]):
        raise unknown
    if rows:
        yield insert, json.dumps(rows)
