"""What a connection sets in its session: nothing behind a pooler, and durable commits anywhere."""

from contextlib import ExitStack

import psycopg
import pytest
from libpq_oracle import Server, isolate

from support import cluster, eventually, free_port
from support.cluster import PASSWORD, find_program, with_options
from zenzip import Client

POOL_SIZE = 2


@pytest.fixture
def server(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    # The log is not written in the background, so only a commit that waits for it is safe.
    with Server("wal_writer_delay = 10s", "log_statement = all") as server:
        yield server


@pytest.fixture
def pooled(server, launch):
    """Starts PgBouncer in a mode, and gives its URL."""

    def start(mode):
        program = find_program("pgbouncer") or pytest.skip("PgBouncer is not installed")
        port, users = free_port(), server.write("users", f'"postgres" "{PASSWORD}"')
        settings = f"""[databases]
postgres = host=127.0.0.1 port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = {mode}
default_pool_size = {POOL_SIZE}
server_round_robin = 1
"""
        command = [program, server.write("pool.ini", settings)]
        launch.command(command, cwd="/", **cluster.unprivileged()).expect_log("process up")
        return server.url.replace(str(server.port), str(port))

    return start


def test_behind_pgbouncer_in_transaction_mode(pooled, apps):
    url, ticks = pooled("transaction"), []
    for app in (apps(url, limits={"g": 2}, lease="2s") for _ in range(3)):
        app.handler("h", lambda tick: ticks.append((tick.schedule, tick.scheduled_at)))
        app.start()
    with Client(url) as client:
        client.add_many(
            {"name": f"x{n}", "handler": "h", "every": 0.05, "group": "g"} for n in range(5)
        )
        eventually(lambda: len(ticks) > 100)
        assert client.health().ok
    assert len(set(ticks)) == len(ticks)


def test_nothing_is_left_on_a_poolers_connections(server, pooled, apps):
    server.ask("ALTER ROLE postgres SET synchronous_commit = off")
    url = pooled("transaction")
    apps(url).start()
    sql = "SELECT current_setting('synchronous_commit'), array(SELECT pg_listening_channels())"
    with ExitStack() as held:
        for _ in range(POOL_SIZE):
            connection = held.enter_context(psycopg.connect(url))
            assert connection.execute(sql).fetchone() == ("off", [])


@pytest.mark.parametrize(
    ("mode", "options", "listens"),
    [
        (None, {}, True),
        (None, {"pgbouncer": "true"}, False),
        ("transaction", {"pgbouncer": "false"}, False),
        ("session", {}, False),
        ("session", {"pool_mode": "session"}, True),
    ],
)
def test_it_listens_only_in_a_session_of_its_own(server, pooled, apps, mode, options, listens):
    apps(with_options(pooled(mode) if mode else server.url, **options)).start()
    assert ('LISTEN "zenzip"' in (server.folder / "log").read_text()) == listens


def test_an_acknowledged_write_survives_a_crash_with_synchronous_commit_off(server):
    server.ask("ALTER ROLE postgres SET synchronous_commit = off")
    with Client(server.url) as client:
        client.add("x", "@daily", handler="h")
        server.stop("immediate")
        server.start()
        assert [schedule.name for schedule in client.status()] == ["x"]


@pytest.mark.parametrize(
    ("setting", "expected"), [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")]
)
def test_every_commit_raises_off_and_lowers_nothing(server, apps, setting, expected):
    with Client(server.url) as client:
        client.processes()
    server.ask(f"""
        ALTER ROLE postgres SET synchronous_commit = {setting};
        CREATE TABLE seen (operation text, setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO seen VALUES (TG_OP, current_setting('synchronous_commit')); RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE ON zenzip.cron_worker
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()
    """)
    apps(server.url, lease="1s").start()
    eventually(lambda: len(server.ask("SELECT FROM seen WHERE operation = 'UPDATE'")) > 2)
    assert server.ask("SELECT DISTINCT setting FROM seen") == [(expected,)]


def test_a_database_that_publishes_all_tables_can_hold_a_store(server, apps, clock):
    with psycopg.connect(server.url, autocommit=True) as admin:
        admin.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        app = apps(server.url, clock=clock, history=1)
        app.schedule("x", "@hourly", lambda: None)
        app.start()
        clock.advance("3h")
        assert [run.state for run in app.history()] == ["succeeded"]
        keyless = """SELECT tablename FROM pg_tables WHERE schemaname = 'zenzip' AND NOT EXISTS
            (SELECT FROM pg_index WHERE indisprimary
             AND indrelid = ('zenzip.' || tablename)::regclass)"""
        assert admin.execute(keyless).fetchall() == []
        app.stop()
