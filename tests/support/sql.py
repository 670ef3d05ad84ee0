"""Runs SQL on either kind of store, as an operator with a shell would."""

import sqlite3
from contextlib import closing

import psycopg


def is_postgres(store):
    return store.startswith("postgres")


def server_and_schema(store):
    url, _, schema = store.rpartition("schema=")
    return url[:-1], schema


def query(store, statement):
    """Returns its rows, if it has any."""
    if is_postgres(store):
        url, schema = server_and_schema(store)
        with psycopg.connect(url, options=f"-c search_path={schema}") as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(store, timeout=30)) as connection, connection:
        return connection.execute(statement).fetchall()


def count(store, rows):
    return query(store, f"SELECT count(*) FROM {rows}")[0][0]


def blob(store, digits):
    return f"'\\x{digits}'" if is_postgres(store) else f"x'{digits}'"


def format_of(store):
    statement = "SELECT format FROM cron_meta" if is_postgres(store) else "PRAGMA user_version"
    return query(store, statement)[0][0]
