"""`App(notify=)`, from a failing job to a real server."""

import logging
from pathlib import Path

from support import eventually

SECRET = "s3cr3tT0ken"


def titles(web):
    return [it.json["title"].removeprefix("zenzip: ") for it in web.received]


def advance_until(clock, step, condition, steps=200):
    for _ in range(steps):
        if condition():
            return
        clock.advance(step)
    eventually(condition)


def test_a_failure_a_reminder_and_the_recovery(new_app, clock, web, mailbox):
    app = new_app(notify=[f"json://{web.host}", mailbox.url])
    is_broken = True

    def etl():
        logging.getLogger("etl").warning("uploading part 3")
        if is_broken:
            raise ConnectionError("the warehouse refused")

    app.schedule("etl", "*/10 * * * *", etl)
    app.start()
    clock.advance("15m")
    body = web.expect(1)[0].json["message"]
    for part in ["2027-01-04 00:10:00", "ConnectionError: the warehouse refused", "part 3"]:
        assert part in body
    assert "zenzip status etl --store " in body
    clock.advance("70m")
    web.expect(2)
    is_broken = False
    clock.advance("30m")
    mails = mailbox.expect(3)
    news = ["failed", "is still failing", "recovered"]
    assert titles(web) == [f"schedule 'etl' {it}" for it in news]
    assert [it["Subject"] for it in mails] == [f"zenzip: {it}" for it in titles(web)]


def test_a_job_that_fails_every_second_makes_one_message(new_app, clock, web):
    app = new_app(notify=f"json://{web.host}")
    divisor = 0
    app.schedule("poll", {"every": "1s"}, lambda: 1 / divisor)
    app.start()
    clock.advance("5m")
    web.expect(1)
    divisor = 1
    clock.advance("5m")
    web.expect(2)
    assert titles(web) == ["schedule 'poll' failed", "schedule 'poll' recovered"]


def test_ten_thousand_that_fail_together_make_a_few_messages(apps, sqlite_store, clock, web):
    app = apps(sqlite_store, clock=clock, notify=f"json://{web.host}")
    for number in range(10_000):
        app.schedule(f"job-{number}", "0 1 * * *", lambda: 1 / 0)
    app.start()
    clock.advance("1h")

    def told():
        counts = [title.split()[0].replace(",", "") for title in titles(web)]
        return sum(int(it) if it.isdigit() else 1 for it in counts)

    advance_until(clock, "10s", lambda: told() >= 10_000)
    assert told() == 10_000 and len(web.received) <= 5
    assert max(len(it.body) for it in web.received) < 30_000


def test_a_failed_delivery_is_retried_where_it_failed(new_app, clock, new_web):
    good, bad = new_web(), new_web()
    bad.statuses = [500, 500]
    app = new_app(notify=[f"json://{good.host}", f"json://{bad.host}"])
    app.schedule("etl", "0 1 * * *", lambda: 1 / 0)
    app.start()
    clock.advance("1h")
    advance_until(clock, "15s", lambda: len(bad.received) == 3)
    assert titles(bad) == titles(good) * 3 == ["schedule 'etl' failed"] * 3


def test_no_secret_reaches_the_store_or_the_log(apps, sqlite_store, clock, web, caplog):
    caplog.set_level(logging.DEBUG)
    web.status = 404
    url = f"user:{SECRET}@{web.host}/{SECRET}"
    app = apps(sqlite_store, clock=clock, notify=f"json://{url}", ping=f"http://{url}")
    app.schedule("etl", "0 1 * * *", lambda: 1 / 0, ping=f"http://{url}-etl")
    app.start()
    clock.advance("65m")
    eventually(lambda: "URL 1 (json://): HTTP 404" in caplog.text)
    eventually(lambda: "schedule 'etl': a ping was not delivered: HTTP 404" in caplog.text)
    shown = repr([app, app.status(), app.history(), app.health(), app.check()])
    app.stop()
    stored = b"".join(it.read_bytes() for it in Path(sqlite_store).parent.iterdir())
    assert b"ZeroDivisionError" in stored and SECRET.encode() not in stored
    assert SECRET not in caplog.text + shown


def test_a_run_that_hangs_is_told_once(new_app, clock, web):
    app = new_app(notify=f"json://{web.host}")
    app.schedule("poll", "*/5 * * * *", lambda tick: tick.signal.wait())
    app.start()
    clock.advance("3h")
    assert "held up by a run" in web.expect(1)[0].json["message"]
    assert titles(web) == ["schedule 'poll' is hanging"]


def test_a_stop_sends_the_message_that_was_waiting_for_its_turn(new_app, clock, web):
    app = new_app(notify=f"json://{web.host}")
    for number in range(4):
        app.schedule(f"x{number}", "@yearly", lambda: 1 / 0)
    app.start()
    for number in range(4):
        app.trigger(f"x{number}")
        clock.advance("100ms")
    web.expect(2)
    app.stop()
    assert titles(web) == ["schedule 'x0' failed", "schedule 'x1' failed", "2 failed"]


def test_a_traceback_does_not_quote_a_secret_url(app, web):
    app.schedule("x", "@yearly", lambda: 1 / 0, ping=f"http://{web.host}/s3cr3tT0ken")
    app.start()
    error = app.trigger("x").wait().error
    assert "lambda: 1 / 0" in error and SECRET not in error
