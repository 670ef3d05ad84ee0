"""A flood of failures logs a few records, and a count of the rest."""

import re

import pytest

from support import eventually
from zenzip import _flood, _logs


@pytest.fixture
def app(apps, clock, monkeypatch):
    """One period of the log lasts the whole test, however slow the machine is."""
    monkeypatch.setattr(_flood, "_SECONDS", 600)
    _logs.flush()
    yield apps(":memory:", clock=clock)
    monkeypatch.undo()
    _logs.flush()


def left_out(caplog):
    counts = re.findall(r"left ([\d,]+) records? out", caplog.text)
    return sum(int(it.replace(",", "")) for it in counts)


def logged(caplog, start):
    return len([it for it in caplog.messages if it.startswith(start)])


def divide(tick):
    raise ZeroDivisionError(f"in {tick.schedule} at {tick.scheduled_at}")


def test_one_handler_cannot_flood_the_log_or_hide_another(app, clock, caplog):
    app.schedule("busy", {"every": "1s"}, divide)
    app.schedule("rare", "30 0 * * *", divide)
    app.start()
    clock.advance("2000s")
    _logs.flush()
    assert (logged(caplog, "schedule 'busy'"), logged(caplog, "schedule 'rare'")) == (20, 1)
    assert left_out(caplog) == 1_980
    assert "ZeroDivisionError: in busy" in app.history("busy")[0].error


def test_nor_can_ten_thousand_that_fail_together(app, clock, caplog):
    for number in range(10_000):
        app.schedule(f"job-{number}", "0 1 * * *", divide)
    app.schedule("rare", "1 1 * * *", lambda: 1 / 0)
    app.start()
    clock.advance("61m")
    _logs.flush()
    assert (logged(caplog, "schedule 'job-"), logged(caplog, "schedule 'rare'")) == (100, 1)
    assert left_out(caplog) == 9_900


def test_nor_can_timeouts(app, clock, caplog):
    app.schedule("slow", {"every": "2s"}, lambda tick: tick.signal.wait("1h"), timeout="1s")
    app.start()
    clock.advance("401s")
    _logs.flush()
    assert (logged(caplog, "schedule 'slow'"), left_out(caplog)) == (20, 180)


def test_failures_that_all_differ_are_bounded_too(app, caplog):
    for number in range(600):
        try:
            raise type(f"Error{number}", (Exception,), {})
        except Exception as error:
            _logs.failure("schedule 'odd'", error)
    _logs.flush()
    assert (logged(caplog, "schedule 'odd'"), left_out(caplog)) == (500, 100)


def test_the_count_comes_by_itself_and_a_lasting_flood_logs_less(app, clock, caplog, monkeypatch):
    app.schedule("busy", {"every": "1s"}, divide)
    app.start()
    monkeypatch.setattr(_flood, "_SECONDS", 2)
    _logs.flush()
    clock.advance("30s")
    eventually(lambda: left_out(caplog) == 10)
    clock.advance("30s")
    eventually(lambda: left_out(caplog) == 39)


def test_the_count_comes_at_exit(launch):
    program = launch("""
        app = zenzip.App(":memory:")
        app.schedule("busy", "@yearly", lambda: 1 / 0)
        app.start()
        for _ in range(25):
            app.trigger("busy").wait()
    """)
    assert program.wait() == 0 and "left 5 records out" in program.stderr
