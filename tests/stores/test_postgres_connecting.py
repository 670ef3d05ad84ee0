"""URLs, TLS, refusals, and moving in from SQLite."""

import socket
import time
from urllib.parse import quote

import psycopg
import pytest
import trustme

from support import at, cluster, free_port, states
from support.cluster import PASSWORD, Cluster, find_program, with_options
from zenzip import App, Client, StoreError

ODD_PASSWORD = "p@ss/w:rd?#%&= é"


@pytest.fixture(scope="module")
def server():
    """Its certificate is for `localhost`, and it has two more roles."""
    if not find_program("initdb"):
        pytest.skip(cluster.MISSING)
    authority, server = trustme.CA(), Cluster("fsync = off", "ssl = on")
    pem = server.write(
        "server.pem", authority.issue_cert("localhost").private_key_and_cert_chain_pem.bytes()
    )
    server.settings += [f"ssl_cert_file = '{pem}'", f"ssl_key_file = '{pem}'"]
    server.write("right.pem", authority.cert_pem.bytes())
    server.write("wrong.pem", trustme.CA().cert_pem.bytes())
    with server, psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE odd LOGIN SUPERUSER PASSWORD '{ODD_PASSWORD}'")
        admin.execute(f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")
        admin.execute("CREATE SCHEMA granted AUTHORIZATION plain")
        server.admin = admin
        yield server


def spell(url, server):
    places = {"port": server.port, "folder": server.folder, "free": free_port()}
    encoded = {"odd": quote(ODD_PASSWORD, safe=""), "socket": quote(str(server.folder), safe="")}
    return url.format(me=f"postgres:{PASSWORD}", password=PASSWORD, **places, **encoded)


@pytest.mark.parametrize(
    ("url", "encrypted"),
    [
        ("postgres://{me}@127.0.0.1:{port}/postgres", True),
        ("postgresql+psycopg://{me}@localhost:{port}/postgres?sslmode=disable", False),
        ("postgresql://odd:{odd}@127.0.0.1:{port}/postgres?sslmode=require", True),
        ("postgresql://{me}@/postgres?host={folder}&port={port}", False),
        ("postgresql://{me}@{socket}:{port}/postgres", False),
        (
            "postgresql://127.0.0.1:{port}/postgres?user=postgres&password={password}&sslmode=allow",
            True,
        ),
        ("postgresql://plain:{password}@127.0.0.1:{port}/postgres?schema=granted", True),
        (
            "postgresql://{me}@127.0.0.1:{port}?sslmode=verify-ca&sslrootcert={folder}/right.pem",
            True,
        ),
        (
            "postgresql://{me}@localhost:{port}?sslmode=verify-full&sslrootcert={folder}/right.pem",
            True,
        ),
    ],
)
def test_urls_that_people_have(server, url, encrypted):
    name = f"test{time.monotonic_ns()}"
    with App(with_options(spell(url, server), application_name=name)) as app:
        sql = "SELECT ssl FROM pg_stat_ssl NATURAL JOIN pg_stat_activity WHERE application_name=%s"
        assert server.admin.execute(sql, [name]).fetchall() == [(encrypted,)]
        assert PASSWORD not in repr(app) and ODD_PASSWORD not in repr(app)
    tables = server.admin.execute("SELECT schemaname FROM pg_tables WHERE tablename LIKE 'cron%'")
    assert "public" not in {schema for [schema] in tables}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://postgres:x{password}@127.0.0.1:{port}", "password authentication failed"),
        ("postgresql://{me}@127.0.0.1:{free}", "refused"),
        ("postgresql://{me}@{socket}%2Fnone:{port}", "No such file"),
        ("postgresql://{me}@127.0.0.1:{port}/nope", 'database "nope" does not exist'),
        ("postgresql://plain:{password}@127.0.0.1:{port}/postgres?schema=new", "permission denied"),
        ("postgresql://{me}@127.0.0.1:{port}?sslmode=verify", "sslmode must be"),
        ("postgresql://{me}@127.0.0.1:{port}?schema=a;b", "schema must be"),
        ("postgresql://{me}@127.0.0.1:port", "port"),
        ("postgresql://127.0.0.1:{port}/postgres&password={password}", "ambiguous"),
        ("postgresql://127.0.0.1:{port}?user=me;password={password}", "ambiguous"),
        ("postgresql://127.0.0.1:{port}?password=x&{password}=1", "ambiguous"),
        ("postgresql://me%3A{password}@127.0.0.1:{port}", "ambiguous"),
        ("postgresql://postgres:x@{password}@127.0.0.1:{port}", "percent-encode"),
        ("postgresql://postgres:x/{password}@127.0.0.1:{port}", "percent-encode"),
        ("postgresql://{me}@localhost:{port}?sslmode=verify-full", "certificate"),
        (
            "postgresql://{me}@localhost:{port}?sslmode=verify-ca&sslrootcert={folder}/wrong.pem",
            "certificate",
        ),
        (
            "postgresql://{me}@localhost:{port}?sslmode=require&sslrootcert={folder}/wrong.pem",
            "certificate",
        ),
        (
            "postgresql://{me}@127.0.0.1:{port}?sslmode=verify-full&sslrootcert={folder}/right.pem",
            "not valid for name",
        ),
        (
            "postgresql://{me}@localhost:{port}?sslmode=verify-full&sslrootcert={folder}/none",
            "cannot be read",
        ),
    ],
)
def test_a_start_that_cannot_work_names_the_cause_and_never_the_password(server, url, cause):
    app = App(spell(url, server))
    with pytest.raises(StoreError, match=cause) as refusal:
        app.start()
    assert PASSWORD not in str(refusal.value) + repr(app)


def test_verification_never_falls_back_to_a_server_without_tls(server):
    with Cluster("fsync = off") as plain:
        url = with_options(
            plain.url, sslmode="verify-full", sslrootcert=server.folder / "right.pem"
        )
        with pytest.raises(StoreError, match="does not support TLS"):
            App(url).start()


@pytest.mark.timeout(10)
def test_a_host_that_never_answers_is_given_up_on():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(StoreError, match="timed out"),
    ):
        App(f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db").start()


def test_a_newer_format_is_refused(server):
    url = with_options(server.url, schema="newer")
    Client(url).status()
    server.admin.execute("UPDATE newer.cron_meta SET format = 99")
    with pytest.raises(StoreError, match="format 99, newer"):
        App(url).start()


def test_a_sqlite_store_moves_into_postgres_whole(apps, clock, sqlite_store, postgres_store):
    def deploy(store):
        app = apps(store, clock=clock, drain=0)
        app.schedule("declared", "@hourly", lambda: 1 / 0, retries=1, jitter="1m")
        app.handler("h", lambda: None)
        app.start()
        return app

    def everything(store):
        with Client(store, clock=clock) as client:
            return client.status(), client.history(limit=None), client.summary()

    app = deploy(sqlite_store)
    app.add_many(
        {"name": f"x{n}", "handler": "h", "cron": "@hourly", "args": {"n": n}} for n in range(2_100)
    )
    clock.advance("121m")
    app.pause("x0")
    app.backfill("x0", at("2026-01-01"), at("2026-01-11"))
    with pytest.raises(StoreError, match="stop every process"):
        Client(sqlite_store).copy_to(postgres_store)
    app.stop()

    assert Client(sqlite_store).copy_to(postgres_store) == 2_101
    assert everything(postgres_store) == everything(sqlite_store)
    with pytest.raises(StoreError, match="must be empty"):
        Client(sqlite_store).copy_to(postgres_store)

    moved = deploy(postgres_store)
    moved.add("new", "@daily", handler="h")
    moved.resume("x0")
    clock.advance(0)
    assert (moved.status("x0").pending, states(moved, "new")) == (0, [])
    assert moved.summary().outcomes["succeeded"] == 2 * 2_100 + 240


def test_a_database_that_cannot_hold_all_text_is_refused(server):
    server.admin.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match="use a UTF8 database"):
        App(server.url.removesuffix("postgres") + "latin").start()


def test_what_the_url_leaves_out_comes_from_libpqs_variables(server, monkeypatch):
    variables = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "odd", "PASSWORD": ODD_PASSWORD}
    for name, value in {**variables, "DATABASE": "postgres"}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    for url in ("postgresql://", "postgresql://127.0.0.1"):
        with App(url) as app:
            assert app.store == f"postgresql://odd@127.0.0.1:{server.port}/postgres"
