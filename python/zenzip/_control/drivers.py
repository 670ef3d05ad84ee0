"""Runs a statement on a caller's own connection, whichever library it is from.

No library is imported here. An object of one can only exist once the caller has imported it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from zenzip.errors import StoreError


class Driver(NamedTuple):
    ask: Callable[[str, str | None], Any]
    """Takes SQL with at most the parameter `$1`, and gives its first value, or `None`."""
    is_async: bool


def _is_a(connection: object, module: str, *names: str) -> bool:
    classes = (getattr(sys.modules.get(module), name, None) for name in names)
    return isinstance(connection, tuple(it for it in classes if it is not None))


def unwrap(connection: Any) -> Any:
    """What a cursor or a scoped session stands for. It is for the caller's own thread or task."""
    is_a = partial(_is_a, connection)
    if is_a("psycopg", "Cursor", "AsyncCursor"):
        return connection.connection
    if is_a("sqlalchemy.orm", "scoped_session"):
        return connection()
    return connection() if is_a("sqlalchemy.ext.asyncio", "async_scoped_session") else connection


def driver_of(connection: Any) -> Driver:
    connection = unwrap(connection)
    is_a = partial(_is_a, connection)
    if is_a("psycopg", "Connection"):
        return Driver(partial(_on_cursor, partial(_psycopg_cursor, connection, "Cursor")), False)
    if is_a("psycopg", "AsyncConnection"):
        return Driver(partial(_on_async_psycopg, connection), True)
    if is_a("asyncpg", "Connection"):
        return Driver(lambda sql, text: connection.fetchval(sql, *_listed(text)), True)
    if is_a("sqlalchemy.orm", "Session") or is_a("sqlalchemy.engine", "Connection"):
        return Driver(partial(_on_sqlalchemy, connection), False)
    if is_a("sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection"):
        return Driver(partial(connection.run_sync, _on_sqlalchemy), True)
    if is_a("django.utils.connection", "ConnectionProxy") or is_a(
        "django.db.backends.base.base", "BaseDatabaseWrapper"
    ):
        _require_postgres(connection.vendor)
        return Driver(partial(_on_cursor, connection.cursor), False)
    kind = f"{type(connection).__module__}.{type(connection).__qualname__}"
    raise StoreError(
        "connection must be what holds your PostgreSQL transaction: a connection of psycopg 3, "
        f"asyncpg, SQLAlchemy or Django, or a SQLAlchemy session; this is a {kind}"
    )


def _require_postgres(kind: str) -> None:
    if kind != "postgresql":
        raise StoreError(f"connection is to a {kind} database, but the store is on PostgreSQL")


def _listed(text: str | None) -> list[str]:
    return [] if text is None else [text]


def _with_percent_signs(sql: str, text: str | None) -> tuple[str, list[str] | None]:
    return (sql, None) if text is None else (sql.replace("%", "%%").replace("$1", "%s"), [text])


def _psycopg_cursor(connection: Any, kind: str) -> Any:
    """The connection may be set up to give other kinds of cursors and rows."""
    psycopg = sys.modules["psycopg"]
    return getattr(psycopg, kind)(connection, row_factory=psycopg.rows.tuple_row)


def _on_cursor(open_cursor: Callable[[], Any], sql: str, text: str | None) -> object:
    with open_cursor() as cursor:
        cursor.execute(*_with_percent_signs(sql, text))
        return ((cursor.description and cursor.fetchone()) or [None])[0]


async def _on_async_psycopg(connection: Any, sql: str, text: str | None) -> object:
    async with _psycopg_cursor(connection, "AsyncCursor") as cursor:
        await cursor.execute(*_with_percent_signs(sql, text))
        return ((cursor.description and await cursor.fetchone()) or [None])[0]


def _on_sqlalchemy(holder: Any, sql: str, text: str | None) -> object:
    connection = holder if hasattr(holder, "dialect") else holder.connection()
    _require_postgres(connection.dialect.name)
    statement = sys.modules["sqlalchemy"].text(sql.replace("$1", ":text"))
    result = connection.execute(statement, {} if text is None else {"text": text})
    return result.scalar() if result.returns_rows else None
