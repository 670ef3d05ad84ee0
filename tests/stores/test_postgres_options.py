"""Connection strings, variables, service files and password files, compared with libpq."""

import os
import socket
import sys
import uuid

import psutil
import psycopg
import pytest
from libpq_oracle import Server, agreed, isolate, refusal, refused_by_both, with_zenzip

from support.cluster import PASSWORD
from zenzip import App, Client

ODD = r"it's a:b\c"
RULES = [
    "host all clear 127.0.0.1/32 password",
    "host all trusted 127.0.0.1/32 trust",
    "host all kerberos 127.0.0.1/32 gss",
]


@pytest.fixture(scope="module")
def server():
    server = Server(rules=RULES)
    server.abstract = f"@{uuid.uuid4().hex}"
    if sys.platform == "linux":
        server.settings.append(f"unix_socket_directories = '{server.folder},{server.abstract}'")
    with server:
        for role in ["me@srv", "clear", "trusted"]:
            server.ask(f"CREATE ROLE \"{role}\" LOGIN SUPERUSER PASSWORD '{PASSWORD}'")
        server.ask(f"CREATE ROLE odd LOGIN SUPERUSER PASSWORD $${ODD}$$")
        server.ask("CREATE DATABASE odd")
        yield server


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    return tmp_path


@pytest.fixture
def spell(server):
    places = {"port": server.port, "folder": server.folder, "all": server.string}
    return lambda text: text.format(me=f"postgres:{PASSWORD}", password=PASSWORD, **places)


def private(path, text):
    path.write_text(text)
    path.chmod(0o600)
    return path


@pytest.mark.parametrize(
    "store",
    [
        "host = 127.0.0.1 port = {port}\n user = postgres password = {password}",
        r"host=127.0.0.1 port={port} user=odd password='it\'s a:b\\c'",
        "{all} dbname=odd application_name='a b'",
        "{all} fallback_application_name=spare",
        "{all} host=nowhere.invalid hostaddr=127.0.0.1",
        "{all} host={folder} sslmode=require",
        "{all} host={folder} sslmode=verify-full sslrootcert=none",
        "{all} gssencmode=disable client_encoding=utf-8 krbsrvname=x replication=false",
        "{all} gssencmode=prefer client_encoding=auto sslcompression=0 requirepeer=nobody",
        "{all} keepalives=1 keepalives_count=3 keepalives_idle=9 tcp_user_timeout=9000",
        "{all} require_auth=md5,scram-sha-256 connect_timeout=0",
        "{all} require_auth=!none user=clear",
        "{all} require_auth=none user=trusted",
        "postgresql://{me}@127.0.0.1:{port}/postgres?host={folder}",
        "postgresql://{me}@127.0.0.1/postgres?port={port}&dbname=odd",
        "postgresql://{me}@:{port}?host=/nowhere&host=127.0.0.1",
        "postgresql://127.0.0.1:{port}/postgres?user=me@srv&password={password}",
    ],
)
def test_a_string_means_what_it_does_to_libpq(server, spell, home, store):
    agreed(spell(store), server)
    assert os.listdir(home) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")
def test_a_socket_in_the_abstract_namespace(server):
    assert not agreed(f"{server.string} host={server.abstract}", server).over_tcp


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("sslmod=require", "is unknown"),
        ("channel_binding=require", "channel binding"),
        ("require_auth=scram-sha-256 user=clear", "password, which require_auth rules out"),
        ("require_auth=!none user=trusted", "none, which require_auth rules out"),
        ("gssencmode=require", "gssencmode must be"),
        ("user=kerberos", "gss, which is not supported"),
        ("keepalives_count=100000", "keepalives"),
        ("options='-c nonsense=1'", "nonsense"),
        ("service=absent", 'service "absent"'),
    ],
)
def test_what_libpq_refuses_is_refused(server, options, cause):
    assert cause in refused_by_both(f"{server.string} {options}")


LIBPQ_OPTIONS = [
    (option.keyword.decode(), option.envvar and option.envvar.decode())
    for option in psycopg.pq.Conninfo.get_defaults()
]
# With no TLS and no GSSAPI in use, and a password given, libpq takes any value for these too.
FREE_TEXT = {"application_name", "fallback_application_name", "passfile", "requirepeer"}
FREE_TEXT |= {"sslcert", "sslkey", "sslrootcert", "sslcrl", "sslcrldir"}
FREE_TEXT |= {"krbsrvname", "gsslib", "gssdelegation"}


@pytest.mark.parametrize(("name", "variable"), [o for o in LIBPQ_OPTIONS if o[0] not in FREE_TEXT])
def test_no_option_or_variable_of_libpq_is_ignored(server, monkeypatch, name, variable):
    others = " ".join(it for it in server.string.split() if not it.startswith(f"{name}="))
    causes = [refusal(f"{name}=*? {others}")]
    if variable:
        monkeypatch.setenv(variable, "*?")
        causes.append(refusal(others))
    for cause in causes:
        assert name in cause or "*?" in cause
        assert "is not a connection option" not in cause


def test_variables_reach_the_server_and_yield_to_the_string(server, monkeypatch):
    monkeypatch.setenv("PGAPPNAME", "mine")
    monkeypatch.setenv("PGREQUIRESSL", "1")
    assert "does not support TLS" in refused_by_both(server.string)
    assert agreed(f"{server.string} sslmode=prefer", server).application == "mine"


def test_a_service_beats_variables_and_yields_to_the_string(server, home, monkeypatch):
    lines = "\n".join(server.string.split())
    (home / "pg_service.conf").write_text(f"[prod]\nport=1\n[shared]\n{lines}\n")
    (home / ".pg_service.conf").write_text(
        f"[production]\nport=1\n [prod] \n# note\n\ndbname=odd\n{lines}\n[next]\nbroken\n"
    )
    monkeypatch.setenv("PGDATABASE", "absent")
    assert agreed("service=prod", server).database == "odd"
    assert agreed("service=shared", server).database == "postgres"
    assert agreed("postgresql:///postgres?service=prod", server).database == "postgres"
    monkeypatch.setenv("PGSERVICE", "prod")
    assert agreed("postgresql://", server).database == "odd"
    assert "line 13" in refused_by_both("service=next")
    monkeypatch.setenv("PGSERVICEFILE", str(home / "absent"))
    assert "absent" in refused_by_both("service=shared")
    assert sorted(os.listdir(home)) == [".pg_service.conf", "pg_service.conf"]


def test_the_password_file(server, home, monkeypatch):
    store = f"host=127.0.0.1 port={server.port} user=odd"
    assert "asks for a password" in refused_by_both(store)
    lines = ["*:1:*:*:no", "localhost:*:*:*:no", rf"127.0.0.1:{server.port}:odd:odd:it's a\:b\\c"]
    file = private(home / ".pgpass", "\n".join([*lines, "*:*:*:*:no"]))
    assert agreed(store, server).user == "odd"
    assert agreed(f"{store} host=/nowhere,127.0.0.1", server).user == "odd"
    assert "authentication failed" in refused_by_both(f"{store} password=wrong")
    file.chmod(0o644)
    assert "chmod 600" in refused_by_both(store)
    monkeypatch.setenv("PGPASSFILE", str(private(home / "other", lines[-1])))
    assert agreed(store, server).user == "odd"


def test_a_rotated_password_file_is_read_again(server, home):
    file = private(home / ".pgpass", "*:*:*:*:old")
    with Client(f"host=127.0.0.1 port={server.port} user=postgres") as client:
        private(file, f"*:*:*:*:{PASSWORD}")
        assert client.processes() == []


@pytest.mark.parametrize(
    "store",
    [
        "postgresql://{me}@127.0.0.1:{port}/postgres?pgbouncer=true",
        "postgresql://127.0.0.1:{port}?dbname=postgres&user=me@srv&password={password}",
        "postgresql+psycopg://{me}@/postgres?host=127.0.0.1:{port}&host=/nowhere",
        "schema=jobs {all}",
    ],
)
def test_the_spellings_of_other_tools(spell, store):
    with App(spell(store)) as app:
        assert len(app.processes()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's socket options")
def test_keepalive_options_reach_the_socket(server):
    def look():
        connections = psutil.Process().net_connections("tcp4")
        [ours] = [it for it in connections if it.raddr and it.raddr.port == server.port]
        names = ["KEEPIDLE", "KEEPINTVL", "KEEPCNT", "USER_TIMEOUT"]
        with socket.socket(fileno=os.dup(ours.fd)) as copy:
            return [copy.getsockopt(socket.SOL_TCP, getattr(socket, f"TCP_{it}")) for it in names]

    options = "keepalives_idle=99 keepalives_interval=7 keepalives_count=3 tcp_user_timeout=4500"
    assert with_zenzip(f"{server.string} {options}", look) == [99, 7, 3, 4500]
