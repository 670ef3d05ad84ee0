"""Pings to a real server: through `App`, and then the queue's own limits."""

import threading
import time
import uuid
from base64 import b64encode

import pytest

from support import eventually, free_port
from support.cli import cli
from zenzip._alerts.pinger import Pinger


@pytest.fixture
def pinger():
    pinger = Pinger()
    yield pinger
    pinger.close()


def ping_threads():
    return {it for it in threading.enumerate() if it.name == "zenzip-ping"}


def test_a_schedule_reports_start_success_and_failure(app, clock, web):
    divisors = [0, 1]
    app.schedule("etl", "0 * * * *", lambda: 1 / divisors.pop(), ping=f"http://{web.host}/id")
    app.start()
    clock.advance("2h")
    pings = web.expect(4)
    assert [it.path for it in pings] == ["/id/start", "/id", "/id/start", "/id/fail"]
    rids = [uuid.UUID(it.target.partition("?rid=")[2]) for it in pings]
    assert rids[0] == rids[1] != rids[2] == rids[3]
    assert b"ZeroDivisionError" in pings[3].body


def test_a_silent_monitor_holds_up_no_job_and_no_other_monitor(app, clock, new_web):
    slow, quick = new_web(), new_web()
    slow.answering.clear()
    for number in range(20):
        app.schedule(
            f"job-{number}", "0 * * * *", lambda: None, ping=f"http://{slow.host}/{number}"
        )
    app.schedule("other", "30 1 * * *", lambda: None, ping=f"http://{quick.host}/id")
    app.start()
    clock.advance("90m")
    quick.expect(2)
    assert len(app.history(state="succeeded")) == 21
    assert len(slow.expect(8)) == 8
    slow.answering.set()
    slow.expect(40)


def test_the_apps_ping_stops_while_health_is_not_ok(new_app, clock, web):
    app = new_app(ping=f"http://{web.host}/app")
    divisors = [1, 0]
    app.schedule("etl", "30 2,6 * * * *", lambda: 1 / divisors.pop())
    app.start()
    clock.advance("8m")
    app.stop()
    # It is failing from 00:02:30 until 00:06:30, which costs four of nine.
    assert len(web.received) == 5


def test_a_tick_process_gets_its_pings_out(web, tmp_path):
    (tmp_path / "jobs.py").write_text(
        "import zenzip\napp = zenzip.App('jobs.db')\n"
        f"app.schedule('a', {{'every': '1s'}}, lambda: None, ping='http://{web.host}/id')"
    )
    eventually(lambda: cli("tick", "jobs", cwd=tmp_path).returncode or web.received)
    assert [it.path for it in web.received[:2]] == ["/id/start", "/id"]


@pytest.mark.parametrize(
    ("ending", "signal", "target"),
    [
        ("/id/", "start", "/id/start?rid=r"),
        ("/id/", "success", "/id/?rid=r"),
        ("/key/slug?create=1#top", "fail", "/key/slug/fail?create=1&rid=r"),
        ("/é%2F x", "success", "/%C3%A9%2F%20x?rid=r"),
        ("", "start", "/start?rid=r"),
    ],
)
def test_the_shapes_of_a_url(pinger, web, ending, signal, target):
    pinger.send(f"http://me:p%40ss@{web.host}{ending}", signal, subject="it", rid="r")
    (ping,) = web.expect(1)
    assert ping.target == target
    assert ping.headers["Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


def test_a_long_body_keeps_its_end(pinger, web):
    pinger.send(f"http://{web.host}", "fail", subject="it", body="日" * 10_000 + "\udcff end")
    body = web.expect(1)[0].body
    assert 9_990 < len(body) <= 10_000 and body.decode().endswith("日\\udcff end")


def test_retries_keep_the_order_and_a_refusal_is_not_retried(pinger, web):
    web.statuses = [503, 200, 404]
    for signal in ["start", "fail", "success"]:
        pinger.send(f"http://{web.host}/id", signal, subject="it")
    pinger.close()
    assert [it.path for it in web.received] == ["/id/start", "/id/start", "/id/fail", "/id"]


def test_only_the_newest_pings_wait_for_a_silent_monitor(pinger, web):
    before = ping_threads()
    web.answering.clear()
    for number in range(5_000):
        pinger.send(f"http://{web.host}", "success", subject="it", body=str(number))
        web.expect(1)
    (thread,) = ping_threads() - before
    web.answering.set()
    assert [int(it.body) for it in web.expect(101)] == [0, *range(4_900, 5_000)]
    pinger.close()
    assert not thread.is_alive()


def test_closing_does_not_wait_long_for_silent_monitors(pinger, new_web):
    for web in [new_web() for _ in range(3)]:
        web.answering.clear()
        pinger.send(f"http://{web.host}", "start", subject="it")
    began = time.monotonic()
    pinger.close()
    assert 1.9 < time.monotonic() - began < 4


def test_closing_sends_pings_for_which_no_thread_could_start(launch, web):
    program = launch(f"""
        from zenzip._alerts.pinger import Pinger

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        threading.Thread.start = refuse
        pinger = Pinger()
        pinger.send("http://{web.host}/id", "success", subject="it")
        pinger.close()
    """)
    assert program.wait() == 0 and len(web.received) == 1


@pytest.mark.parametrize("host", ["127.0.0.1:{}", "127.0.0.1:port", "[127.0.0.1"])
def test_failures_are_logged_once_and_without_the_url(pinger, caplog, host):
    caplog.set_level(1)
    url, subject = f"http://{host.format(free_port())}/s3cr3t", f"schedule {host!r}"
    for _ in range(3):
        pinger.send(url, "success", subject=subject)
    pinger.close()
    (message,) = [it for it in caplog.messages if it.startswith(subject)]
    assert "a ping was not delivered" in message and "s3cr3t" not in caplog.text
