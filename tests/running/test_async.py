import asyncio
import contextlib
import contextvars
import threading

import pytest

import zenzip
from support import eventually, states


def test_async_handlers_run_on_the_loop_that_started_the_app(app, clock):
    loops = []

    async def note():
        loops.append(asyncio.get_running_loop())

    async def main():
        app.schedule("direct", "@hourly", note)
        app.schedule("returned", "@hourly", lambda: note())
        async with app:
            await clock.aadvance("1h")
            assert (await app.trigger("direct")).state == "succeeded"
        assert loops == [asyncio.get_running_loop()] * 3

    asyncio.run(main())


def test_a_returned_awaitable_decides_the_outcome(app, clock):
    async def fetch():
        raise SystemExit("late")

    app.schedule("x", "@hourly", lambda: fetch())
    app.start()
    clock.advance("1h")
    app.wrap(lambda tick: contextlib.nullcontext())
    clock.advance("1h")
    assert [run.error.splitlines()[-1] for run in app.history()] == ["SystemExit: late"] * 2


@pytest.mark.parametrize("style", ["direct", "returned", "wrapped"])
def test_a_timeout_cancels_an_async_handler(app, clock, style):
    reasons = []

    async def wait(tick):
        try:
            await tick.signal.sleep("1m")
            reasons.append("slept")
            await tick.signal.sleep("1h")
        except asyncio.CancelledError:
            reasons.append(tick.signal.reason)
            raise

    if style == "wrapped":
        app.wrap(lambda tick: contextlib.nullcontext())
    handler = wait if style == "direct" else lambda tick: wait(tick)
    app.schedule("x", {"once": clock.now}, handler, timeout="2m")
    app.start()
    clock.advance("5m")
    assert (reasons, states(app)) == (["slept", "timeout"], ["failed"])


def test_a_shutdown_releases_an_async_run(app, client):
    async def main():
        started = asyncio.Event()

        async def wait():
            started.set()
            await asyncio.Event().wait()

        app.schedule("x", "@yearly", wait)
        await app.astart()
        app.trigger("x")
        await started.wait()
        await app.astop(drain=0)

    asyncio.run(main())
    assert [(run.state, run.attempt) for run in client.history()] == [("pending", 0)]


@pytest.mark.parametrize("cancels_tasks", [True, False])
def test_the_apps_own_loop_takes_over_when_the_callers_closes(app, cancels_tasks):
    threads, started = [], asyncio.Event()

    async def note(tick):
        threads.append(threading.current_thread().name)
        if tick.attempt == 1:
            started.set()
            await asyncio.Event().wait()

    async def main():
        await app.astart()
        run = app.trigger("x")
        await started.wait()
        return run

    app.schedule("x", "@yearly", note)
    if cancels_tasks:
        run = asyncio.run(main())
    else:
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            run = loop.run_until_complete(main())
    assert run.wait(10).state == "succeeded"
    assert threads == ["MainThread", "zenzip-loop"]


def test_a_call_that_would_deadlock_the_loop_names_its_twin(app, clock):
    async def main():
        app.schedule("x", "@yearly", asyncio.Event().wait)
        await app.astart()
        calls = {
            "arun_due": app.run_due,
            "astop": app.stop,
            "await run": app.trigger("x").wait,
            "aadvance": lambda: clock.advance(1),
        }
        for twin, call in calls.items():
            with pytest.raises(zenzip.BlockingCallError, match=twin):
                call()
        await app.astop(drain=0)

    asyncio.run(main())


def test_with_only_sync_handlers_blocking_calls_work_on_the_loop(app, clock):
    async def main():
        app.schedule("x", "@hourly", lambda: asyncio.sleep(0))
        async with app:
            clock.advance("2h")
            assert states(app) == ["succeeded"] * 2

    asyncio.run(main())


def test_async_handlers_do_not_wait_for_a_thread(new_app, clock):
    async def quick():
        pass

    app = new_app(threads=1)
    app.schedule("hog", {"once": clock.now}, lambda tick: tick.signal.wait())
    app.schedule("x", "@hourly", quick)
    app.start()
    clock.advance("2h")
    assert states(app, "x") == ["succeeded"] * 2


def test_ten_thousand_waiting_handlers_need_no_thread_each(new_app, clock):
    app = new_app(tasks=10_000)

    async def main():
        everyone, threads = asyncio.Barrier(10_000), set()

        async def wait():
            await everyone.wait()
            threads.add(threading.active_count())

        app.handler("wait", wait)
        before = threading.active_count()
        async with app:
            app.add_many(
                {"name": f"x{n}", "cron": "@hourly", "handler": "wait"} for n in range(10_000)
            )
            await clock.aadvance("1h")
            assert app.summary().outcomes["succeeded"] == 10_000
        assert max(threads) < before + 8

    asyncio.run(main())


def test_a_stray_task_that_exits_does_not_end_the_apps_loop(app):
    strays = []

    async def leave():
        raise SystemExit

    async def careless():
        strays.append(asyncio.create_task(leave()))

    app.schedule("x", "@yearly", careless)
    app.start()
    for _ in range(2):
        assert app.trigger("x").wait(10).state == "succeeded"
        assert isinstance(
            eventually(lambda: strays[-1].done() and strays[-1].exception()), SystemExit
        )


def test_an_awaitable_handed_to_a_loop_that_then_closes_is_not_lost(app):
    app.schedule("x", "@yearly", lambda: returned.set() or asyncio.sleep(0))
    returned = threading.Event()
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(app.astart())
        run = app.trigger("x")
        assert returned.wait(10)
    assert run.wait(10).state == "succeeded"


def test_the_test_clock_times_out_a_handler_that_awaits_something_else(app, clock):
    app.schedule("x", {"once": clock.now}, asyncio.Event().wait, timeout="1m")
    app.start()
    clock.advance("30s")
    assert states(app) == ["running"]
    clock.advance("30s")
    assert states(app) == ["failed"]


def test_waiting_on_the_signal_is_refused_on_the_loop_and_works_in_a_thread(app, clock):
    async def wait(tick):
        await asyncio.to_thread(tick.signal.wait, 1)
        tick.signal.wait(1)

    app.schedule("x", {"once": clock.now}, wait)
    app.start()
    clock.advance(5)
    assert app.status("x").last_duration.seconds == 1
    assert "await tick.signal.sleep()" in app.status("x").last_error


LABEL = contextvars.ContextVar("label", default=None)


@pytest.mark.parametrize("fails", [False, True])
def test_an_async_wrapper_surrounds_a_sync_handler_from_one_task(app, clock, fails):
    steps = []

    @contextlib.contextmanager
    def sync_wrapper(tick):
        yield steps.append(threading.current_thread())
        steps.append(LABEL.get())

    @contextlib.asynccontextmanager
    async def async_wrapper(tick):
        task, token = asyncio.current_task(), LABEL.set("set")
        try:
            yield
        except ZeroDivisionError:
            steps.append("suppressed")
        LABEL.reset(token)
        steps.append(asyncio.current_task() is task)

    def handler():
        steps.append((LABEL.get(), steps.pop() is threading.current_thread()))
        return 1 / (not fails)

    app.wrap(sync_wrapper)
    app.wrap(async_wrapper)
    app.schedule("x", "@hourly", handler)
    app.start()
    clock.advance("1h")
    assert steps == [("set", True), *["suppressed"] * fails, True, None]
    assert states(app) == ["succeeded"]


@pytest.mark.parametrize("fault", ["ValueError", "TimeoutError"])
def test_an_async_wrapper_that_fails_or_hangs_on_entry_fails_the_run(app, clock, fault):
    calls = []

    @app.wrap
    @contextlib.asynccontextmanager
    async def wrapper(tick):
        if fault == "ValueError":
            raise ValueError
        yield await tick.signal.sleep("1h")

    app.schedule("x", {"once": clock.now}, calls.append, timeout="1m")
    app.start()
    clock.advance("2m")
    assert fault in app.history()[0].wait(10).error.splitlines()[-1] and not calls


def test_an_async_wrapper_surrounds_a_sync_listener(app, clock):
    steps = []

    @app.wrap
    @contextlib.asynccontextmanager
    async def wrapper(tick):
        yield steps.append("enter")
        steps.append("exit")

    app.on("cron:hour", lambda: steps.append("listen"))
    app.start()
    clock.advance("1h")
    assert steps == ["enter", "listen", "exit"]


async def sleep_for_an_hour(tick):
    await tick.signal.sleep("1h")


@pytest.mark.parametrize(
    "handler",
    [
        sleep_for_an_hour,
        lambda tick: tick.signal.wait(),
        lambda tick: tick.signal.wait() and tick.signal.raise_if_aborted(),
    ],
)
def test_wrappers_see_a_timeout_however_the_handler_ends(app, clock, handler):
    seen = []

    @app.wrap
    @contextlib.contextmanager
    def wrapper(tick):
        try:
            yield
        except Exception as error:
            seen.append(type(error))
            raise

    app.schedule("x", {"once": clock.now}, handler, timeout="1m")
    app.start()
    clock.advance("2m")
    assert seen == [TimeoutError]
    assert app.history()[0].error.count("TimeoutError") == 1
