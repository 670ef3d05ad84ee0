"""Several hosts: silent ones, standbys and `target_session_attrs`."""

import socket
import threading
import time
import uuid

import pytest
from libpq_oracle import Server, isolate, refusal, with_libpq, with_zenzip

from support import eventually, free_port
from support.cluster import PASSWORD, Cluster
from support.proxy import Proxy
from zenzip import App, Client, StoreError


class Standby(Server):
    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def __enter__(self):
        source = ["-h", self.primary.folder, "-p", str(self.primary.port), "-U", "watcher"]
        self.run("pg_basebackup", *source, "-R", "--checkpoint=fast", "--no-sync")
        with open(self.data / "postgresql.conf", "a") as configuration:
            configuration.write("\n".join(self.settings) + "\n")
        self.start()
        return self


@pytest.fixture(scope="module")
def servers():
    with Server() as primary, Server() as frozen:
        for server in (primary, frozen):
            with_zenzip(server.string, lambda: None)
        frozen.ask("ALTER ROLE postgres SET default_transaction_read_only = on")
        with Standby(primary) as standby:
            yield {"primary": primary, "standby": standby, "frozen": frozen}


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def listing(*places, options=""):
    ports = [place.port if isinstance(place, Cluster) else place for place in places]
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://postgres:{PASSWORD}@{hosts}/postgres?{options}"


def landing(connect, store, servers):
    """The name of the server that `connect` settles on, once it has left the others."""
    name = uuid.uuid4().hex
    sql = "SELECT FROM pg_stat_activity WHERE application_name = %s"

    def only_one():
        holders = [key for key, server in servers.items() if server.ask(sql, name)]
        return len(holders) == 1 and holders[0]

    return connect(f"{store}&application_name={name}", lambda: eventually(only_one))


@pytest.mark.parametrize(
    "order", ["standby frozen primary", "primary frozen standby", "frozen primary", "primary"]
)
@pytest.mark.parametrize(
    "target", ["read-write", "read-only", "primary", "standby", "prefer-standby"]
)
def test_each_target_picks_the_server_that_libpq_does(servers, order, target):
    store = listing(*map(servers.get, order.split()), options=f"target_session_attrs={target}")
    if expected := landing(with_libpq, store, servers):
        assert landing(with_zenzip, store, servers) == expected
    else:
        assert "target_session_attrs rules out" in refusal(store)


@pytest.mark.parametrize("options", ["", "target_session_attrs=any", "load_balance_hosts=random"])
def test_a_replica_listed_first_is_passed_over(servers, options):
    store = listing(servers["standby"], servers["frozen"], servers["primary"], options=options)
    assert landing(with_zenzip, store, servers) == "primary"
    with App(store) as app:
        assert len(app.processes()) == 1


def test_a_client_can_read_a_standby_and_a_scheduler_refuses_one(servers):
    store = listing(free_port(), servers["standby"])
    assert landing(with_zenzip, store, servers) == "standby"
    for hosts in (store, listing(servers["standby"])):
        with pytest.raises(StoreError, match="read-only standby"):
            App(hosts).start()
    with pytest.raises(StoreError, match="a scheduler writes, so target_session_attrs"):
        App(store + "target_session_attrs=standby").start()


def test_random_balancing_reaches_every_host(servers):
    options = "load_balance_hosts=random&target_session_attrs=primary"
    store, seen = listing(servers["primary"], servers["frozen"], options=options), set()
    eventually(lambda: seen.add(landing(with_zenzip, store, servers)) or len(seen) == 2)


@pytest.mark.parametrize(("count", "options"), [(1, ""), (6, ""), (1, "connect_timeout=1")])
def test_silent_hosts_are_passed_over(servers, silent, count, options):
    with App(listing(*[silent] * count, servers["primary"], options=options)):
        pass


@pytest.mark.parametrize(("options", "within"), [("", 10), ("connect_timeout=1", 5)])
def test_a_start_with_no_host_fails_in_time_and_names_each(silent, options, within):
    began, closed = time.monotonic(), free_port()
    with pytest.raises(StoreError) as refused:
        App(listing(silent, closed, silent, silent, options=options)).start()
    assert time.monotonic() - began < within
    assert f"{silent}: timed out" in str(refused.value)
    assert f"{closed}: error connecting" in str(refused.value)


def test_a_slow_host_is_not_given_up_for_the_next(servers):
    slow = Proxy(servers["primary"].port)
    slow.flowing.clear()
    with socket.create_server(("127.0.0.1", 0)) as second:
        waker = threading.Thread(target=lambda: (second.accept()[0].close(), slow.flowing.set()))
        waker.start()
        with_zenzip(listing(slow.port, second.getsockname()[1]), waker.join)
    slow.close()


def test_a_running_app_follows_a_promotion_past_a_silent_old_primary(apps):
    with Server() as old, Standby(old) as new:
        proxy = Proxy(old.port)
        app = apps(listing(proxy.port, new), lease="6s")
        app.schedule("x", "@yearly", lambda: None)
        app.start()
        eventually(lambda: new.ask("SELECT FROM pg_tables WHERE tablename = 'cron_schedule'"))
        eventually(lambda: new.ask("SELECT FROM zenzip.cron_schedule"))
        proxy.flowing.clear()
        new.ask("SELECT pg_promote()")
        with Client(new.string) as client:
            assert client.trigger("x").wait(30).state == "succeeded"
        app.stop(drain=0)
        proxy.close()
