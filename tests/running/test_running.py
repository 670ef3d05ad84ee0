"""Failures, retries, timeouts, wrappers and stopping, with sync handlers."""

import contextlib
import contextvars
import logging
import math
import sys
import threading
from datetime import timedelta

import pytest

import zenzip
from support import at, eventually, states


def explode():
    raise ValueError("boom")


def test_a_failure_is_logged_with_its_traceback_and_stored(app, clock, caplog):
    app.schedule("x", "@hourly", explode)
    app.start()
    clock.advance("2h")
    record, run, status = caplog.records[0], app.history()[0], app.status("x")
    assert (record.name, record.levelno, record.exc_info[0]) == (
        "zenzip",
        logging.ERROR,
        ValueError,
    )
    assert "'x'" in record.getMessage()
    assert run.error.startswith("Traceback") and run.error.endswith("ValueError: boom")
    assert "zenzip/_" not in run.error
    assert (status.failures, status.last_error, status.last_success) == (2, run.error, None)


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: (_ for _ in ()).throw(KeyboardInterrupt), "KeyboardInterrupt"),
        (lambda: (n for n in [1]), "generator"),
        (lambda: sys.exit("nul \0 and lone \ud800"), "nul \\0 and lone"),
    ],
)
def test_whatever_goes_wrong_only_fails_the_attempt(new_app, clock, handler, error):
    app = new_app(threads=1)
    app.schedule("x", "@hourly", handler)
    app.start()
    clock.advance("2h")
    assert states(app) == ["failed"] * 2
    assert error in app.status("x").last_error


def test_a_long_error_is_cut_in_the_middle(app):
    app.schedule("x", "@daily", lambda: sys.exit("é" * 100_000 + "the end"))
    app.start()
    error = app.trigger("x").wait(10).error
    assert 16_000 < len(error.encode()) <= 16 * 1024
    assert error.startswith("Traceback") and error.endswith("the end")


def test_an_error_cannot_steer_the_terminal_that_shows_the_log(app, caplog):
    app.schedule("x", "@daily", lambda: sys.exit("\x1b[2J%s"))
    app.start()
    app.trigger("x").wait(10)
    assert "\\x1b[2J%s" in caplog.text and "\x1b" not in caplog.text


def test_retries_back_off_exponentially_up_to_a_cap(app, clock):
    attempts = []

    def flaky(tick):
        attempts.append((tick.attempt, clock.now.minute, tick.run_id))
        assert tick.attempt == 5

    app.schedule("x", {"once": clock.now}, flaky, retries=math.inf, max_backoff="5m")
    app.start()
    clock.advance("11m")
    assert (app.status("x").failures, app.status("x").pending) == (4, 1)
    clock.advance("1h")
    [run] = app.history()
    assert attempts == [(n + 1, minute, run.id) for n, minute in enumerate([0, 1, 3, 7, 12])]
    assert (run.state, run.error, app.status("x").failures) == ("succeeded", None, 0)


def test_retries_run_out_and_outlive_a_restart(app, clock):
    app.schedule("x", {"once": clock.now}, explode, retries=2)
    for _ in range(2):
        with app:
            clock.advance("2m")
            [run] = app.history()
    assert (run.state, run.attempt, run.finished_at) == ("failed", 3, at("2027-01-04T00:03"))


def test_a_timeout_aborts_the_signal_and_fails_the_attempt(app, clock):
    seen = []

    def patient(tick):
        seen.append((tick.signal.aborted, tick.signal.wait("1h"), tick.signal.reason, clock.now))

    app.schedule("x", {"once": clock.now}, patient, timeout="2m")
    app.start()
    clock.advance("1h")
    assert seen == [(False, True, "timeout", at("2027-01-04T00:02"))]
    assert states(app) == ["failed"]
    assert "timed out after 2m" in app.history()[0].error


def test_a_thread_that_ignores_its_timeout_holds_its_slot_and_is_reported(new_app, caplog):
    app, release = new_app(clock=None), threading.Event()
    app.schedule("x", "@yearly", lambda: release.wait(30), timeout="20ms")
    app.start()
    run = app.trigger("x")
    status = eventually(lambda: app.status("x").stuck and app.status("x"))
    assert status.running == 1 and "still running" in status.last_error
    assert [problem.kind for problem in app.health().problems] == ["stuck"]
    eventually(lambda: "still running" in caplog.text)
    with pytest.raises(zenzip.AlreadyRunningError):
        app.trigger("x")
    with pytest.raises(TimeoutError, match="still running"):
        run.wait("10ms")
    release.set()
    assert run.wait(10).state == "failed"
    assert [problem.kind for problem in app.health().problems] == ["failing"]


def test_wrappers_nest_around_each_run_where_the_handler_runs(app, clock):
    events = {"sync": [], "async": []}

    def wrapper(label):
        @contextlib.contextmanager
        def wrap(tick):
            events[tick.schedule].append((f"enter {label}", threading.get_ident()))
            try:
                yield
            finally:
                events[tick.schedule].append((f"exit {label}", threading.get_ident()))

        return wrap

    def handler(tick):
        events[tick.schedule].append(("run", threading.get_ident()))
        explode()

    async def async_handler(tick):
        handler(tick)

    app.wrap(wrapper("outer"))
    app.wrap(wrapper("inner"))
    app.schedule("sync", "@hourly", handler)
    app.schedule("async", "@hourly", async_handler)
    app.start()
    clock.advance("1h")
    for seen in events.values():
        steps, threads = zip(*seen, strict=True)
        assert steps == ("enter outer", "enter inner", "run", "exit inner", "exit outer")
        assert len(set(threads)) == 1
    assert states(app) == ["failed"] * 2


def test_threads_keep_their_locals_but_runs_do_not_share_context(new_app, clock):
    local, variable, seen = threading.local(), contextvars.ContextVar("variable"), []

    def count():
        local.runs = getattr(local, "runs", 0) + 1
        seen.append((local.runs, variable.get(None)))
        variable.set("leak")

    app = new_app(threads=1)
    app.schedule("x", "@hourly", count)
    app.start()
    clock.advance("2h")
    assert seen == [(1, None), (2, None)]


def test_stop_lets_a_run_finish_and_hands_back_the_rest(new_app, client):
    started, app = threading.Event(), new_app(clock=None, threads=1)

    def work():
        started.set()
        eventually(lambda: not client.status("x").active)

    app.schedule("x", "@yearly", work, overlap="allow")
    app.start()
    app.trigger("x")
    app.trigger("x")
    assert started.wait(10)
    app.stop()
    assert [(run.state, run.attempt) for run in client.history()] == [
        ("pending", 0),
        ("succeeded", 1),
    ]


@pytest.mark.parametrize("raises", [False, True])
def test_a_run_that_ends_for_a_shutdown_is_released_unharmed(new_app, clock, caplog, raises):
    seen, reasons = [], []

    def work(tick):
        seen.append((tick.attempt, tick.run_id))
        if len(seen) == 1 and tick.signal.wait() and raises:
            try:
                tick.signal.raise_if_aborted()
            except zenzip.AbortedError as error:
                reasons.append((tick.signal.reason, str(error)))
                raise

    for _ in range(2):
        with new_app(drain=0) as app:
            app.schedule("x", {"once": at("2027-01-04")}, work)
            clock.advance(0)
            [run], status = app.history(), app.status("x")
    assert seen == [(1, run.id)] * 2
    assert reasons == ([("shutdown", "shutdown")] if raises else [])
    assert (run.state, status.failures, caplog.text) == ("succeeded", 0, "")


def test_with_no_recoveries_a_shutdown_cancels_the_run(app, clock, client):
    app.schedule("x", {"once": clock.now}, lambda tick: tick.signal.wait(), recoveries=0)
    app.start()
    clock.advance(0)
    app.stop(drain=0)
    assert states(client) == ["cancelled"]


def test_a_run_that_outlasts_the_stop_keeps_its_lease_and_then_succeeds(new_app, client):
    calls, release = [], threading.Event()
    first, second = (new_app(clock=None, lease="600ms") for _ in range(2))
    for app in (first, second):
        app.schedule("x", "@yearly", lambda: (calls.append(1), release.wait(30)))
    first.start()
    run = first.trigger("x")
    eventually(lambda: calls)
    second.start()
    first.stop(drain=0)
    assert (states(client), calls) == (["running"], [1])
    release.set()
    assert (run.wait(10).state, calls) == ("succeeded", [1])


def test_a_handler_can_stop_its_app(app, client):
    app.schedule("x", "@yearly", lambda tick: tick.app.stop())
    app.start()
    assert app.trigger("x").wait(10).state == "succeeded"
    eventually(lambda: client.processes() == [])


def test_a_stopped_app_leaves_no_threads(app, clock):
    async def on_loop():
        pass

    before = set(threading.enumerate())
    app.schedule("sync", "@hourly", lambda: None)
    app.schedule("async", "@hourly", on_loop)
    with app:
        clock.advance(timedelta(hours=1))
    eventually(lambda: set(threading.enumerate()) <= before)


def test_a_handler_cannot_move_the_test_clock(app, clock):
    app.schedule("x", "@hourly", lambda: clock.advance(1))
    app.start()
    clock.advance("1h")
    assert "a handler cannot call it" in app.status("x").last_error


def test_setting_the_clock_back_does_not_stretch_a_timeout(app, clock):
    app.schedule("x", {"once": clock.now}, lambda tick: tick.signal.wait(), timeout=10)
    app.start()
    clock.jump("-1h")
    clock.advance(10)
    assert states(app) == ["failed"]


def test_a_thread_that_the_system_refuses_is_asked_for_again(app, caplog):
    app.schedule("hog", "@yearly", lambda tick: tick.signal.wait())
    app.schedule("x", "@yearly", lambda: None)
    app.start()
    eventually(lambda: any("handler" in thread.name for thread in threading.enumerate()))
    threading.stack_size(1 << 50)
    try:
        app.trigger("hog")
        eventually(lambda: "no thread can be started" in caplog.text)
        run = app.trigger("x")
        eventually(lambda: app.status("x").running)
    finally:
        threading.stack_size(0)
    assert run.wait(10).state == "succeeded"
