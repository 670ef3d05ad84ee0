"""Connects with zenzip and with libpq itself, and says what the server saw of each."""

import os
from contextlib import closing
from typing import NamedTuple

import psycopg
import pytest

from support import cluster, free_port
from support.cluster import PASSWORD, Cluster
from zenzip import Client, StoreError


class Seen(NamedTuple):
    user: str
    database: str
    application: str
    over_tcp: bool
    tls: str | None
    client_name: str | None


class Server(Cluster):
    """Trusts its own socket for the role `watcher`, and takes `rules` for `pg_hba.conf`."""

    def __init__(self, *settings, rules=()):
        if not cluster.find_program("initdb"):
            pytest.skip(cluster.MISSING)
        super().__init__("fsync = off", *settings)
        rest = ["local all all scram-sha-256", "host all all 127.0.0.1/32 scram-sha-256"]
        lines = ["local all,replication watcher trust", *rules, *rest]
        self.settings.append(f"hba_file = '{self.write('hba', chr(10).join(lines))}'")
        self.login = f"user=postgres password={PASSWORD} dbname=postgres"
        self.string = f"host=127.0.0.1 port={self.port} {self.login}"

    def __enter__(self):
        super().__enter__()
        with psycopg.connect(self.url) as admin:
            admin.execute("CREATE ROLE watcher LOGIN SUPERUSER")
        return self

    def ask(self, sql, *values):
        """It takes nothing from the variables or the files that a test has set up."""
        place = {"host": str(self.folder), "port": self.port, "user": "watcher"}
        with pytest.MonkeyPatch.context() as patch:
            clear_variables(patch)
            admin = psycopg.connect(**place, dbname="postgres", autocommit=True)
        with admin:
            cursor = admin.execute(sql, values or None)
            return cursor.fetchall() if cursor.description is not None else None

    def newest_session(self):
        [row] = self.ask(
            "SELECT usename, datname, application_name, client_addr IS NOT NULL, version, client_dn"
            " FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE usename <> 'watcher'"
            " AND backend_type = 'client backend' ORDER BY backend_start DESC LIMIT 1"
        )
        return Seen(*row)


def clear_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


def isolate(monkeypatch, home):
    """Hides the user's settings, and leaves no default that leads to a real server."""
    clear_variables(monkeypatch)
    nowhere = {"PGHOST": home / "nowhere", "PGPORT": free_port()}
    for name, value in {"HOME": home, "PGSYSCONFDIR": home, **nowhere}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(home)


def with_libpq(store, look):
    """What `look` finds while libpq is connected, or `None` if it cannot connect."""
    connection = psycopg.pq.PGconn.connect(store.encode())
    try:
        return look() if connection.status == psycopg.pq.ConnStatus.OK else None
    finally:
        connection.finish()


def with_zenzip(store, look):
    with closing(Client(store)) as client:
        client.processes()
        assert PASSWORD not in repr(client)
        return look()


def agreed(store, server):
    """Both connect, and the server cannot tell them apart but by their default names."""
    ours = with_zenzip(store, server.newest_session)
    theirs = with_libpq(store, server.newest_session)
    assert theirs and ours == theirs._replace(application=theirs.application or "zenzip")
    return ours


def refusal(store):
    with pytest.raises(StoreError) as refused:
        with_zenzip(store, lambda: None)
    assert PASSWORD not in str(refused.value)
    return str(refused.value)


def refused_by_both(store):
    assert with_libpq(store, lambda: True) is None
    return refusal(store)
