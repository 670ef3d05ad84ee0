"""Listeners for `run:failed`, `run:recovered`, `run:missed` and `run:late`."""

import asyncio
import threading

import pytest

from support import eventually, sql, states
from zenzip import Client, InvalidScheduleError, Skip, UnknownRunError

KINDS = ["run:failed", "run:recovered", "run:missed", "run:late"]


def noop():
    pass


def fail():
    raise ValueError("disk full")


def listen(app):
    events = []
    for kind in KINDS:
        app.on(kind, events.append)
    return events


def told(events):
    return [f"{it.kind[4:]} {it.schedule} {it.run.scheduled_at:%H:%M}" for it in events]


def test_a_failure_is_told_once_when_it_is_final_and_then_the_recovery(app, clock):
    events = listen(app)
    app.schedule("x", "@hourly", lambda tick: tick.scheduled_at.hour < 3 and fail(), retries=1)
    app.start()
    clock.advance("4h")
    assert told(events) == ["failed x 01:00", "failed x 02:00", "recovered x 03:00"]
    assert events[0].run == app.history("x")[-1]
    assert "disk full" in events[0].run.error


def test_every_way_to_fail_is_told(app, clock):
    def skip():
        raise Skip

    events = listen(app)
    app.schedule("slow", "0 1 * * *", lambda tick: tick.signal.wait(), timeout="1m")
    app.schedule("gives way", "0 2,3 * * *", fail, retries=9, backoff="5h", max_backoff="5h")
    app.schedule("skips", "0 1 * * *", skip)
    app.handler("mail", fail)
    app.start()
    app.enqueue("mail", keep=0)
    clock.advance("3h")
    assert told(events) == ["failed mail 00:00", "failed slow 01:00", "failed gives way 02:00"]


def test_missed_ticks_are_told_even_at_the_start_that_finds_them(new_app, clock):
    for is_listening in (False, True):
        app = new_app()
        events = listen(app) if is_listening else []
        app.schedule("x", "@hourly", noop)
        app.start()
        clock.advance("1s")
        app.stop()
        clock.advance("150m")
    assert (told(events), events[0].run.count) == (["missed x 01:00"], 2)
    assert events[0].run.id == 1


def test_a_run_is_late_whether_it_runs_waits_or_never_starts(new_app, clock):
    app, gone = new_app(limits={"g": 1}), new_app()
    events, options = listen(app), {"cron": "0 1 * * *", "deadline": "10m"}
    app.schedule("runs", handler=lambda tick: tick.signal.wait("1h"), group="g", **options)
    app.schedule("waits", handler=noop, group="g", **options | {"cron": "1 1 * * *"})
    app.schedule("retries", handler=fail, retries=1, backoff="1h", **options)
    app.schedule("in time", handler=lambda tick: tick.signal.wait("9m"), **options)
    app.schedule("paused", handler=noop, **options)
    gone.schedule("never", handler=noop, **options)
    gone.start(), app.start(), gone.stop()
    app.pause("paused")
    clock.advance("69m")
    assert events == []
    clock.advance("50m")
    assert sorted((it.kind, it.schedule, it.run.state) for it in events) == [
        ("run:late", "never", "pending"),
        ("run:late", "retries", "pending"),
        ("run:late", "runs", "running"),
        ("run:late", "waits", "pending"),
    ]


def test_a_missed_tick_is_late_at_its_deadline_unless_it_is_made_up(app, clock):
    events = []
    app.on("run:late", events.append)
    for name in ("left", "made up"):
        app.schedule(name, "0 1 * * *", noop, deadline="2h")
    app.start()
    clock.jump("2h")
    app.trigger("made up")
    clock.advance("3h")
    assert (told(events), events[0].run.state) == (["late left 01:00"], "missed")


def test_one_of_the_processes_that_listen_is_told(new_app, clock):
    runner, *listeners = new_app(), new_app(), new_app()
    heard = [listen(app) for app in listeners]
    runner.schedule("x", "* * * * *", fail)
    for app in (runner, *listeners):
        app.start()
    clock.advance("10m")
    ids = [event.run.id for events in heard for event in events]
    assert sorted(ids) == sorted(run.id for run in runner.history())


def test_deliveries_are_not_runs_that_anyone_sees(app, clock, store):
    entered, release = threading.Event(), threading.Event()
    app.on("run:failed", lambda: (entered.set(), release.wait()))
    app.schedule("x", "@hourly", fail)
    app.start()
    run = app.trigger("x").wait()
    assert entered.wait(10)
    assert (states(app), app.summary().running, sql.count(store, "runs")) == (["failed"], 0, 1)
    with pytest.raises(UnknownRunError):
        app.cancel(run.id + 1)
    release.set()
    eventually(lambda: sql.count(store, "cron_run") == 1)
    assert sum(app.summary().outcomes.values()) == 1


def test_a_slow_or_failing_listener_holds_up_nothing(store, apps, caplog):
    app, heard, release = apps(store, threads=1, tasks=1), [], threading.Event()
    app.on("run:failed", lambda: release.wait())
    app.on("run:failed", fail)

    @app.on("run:failed")
    async def hear(event):
        await asyncio.sleep(0)
        heard.append(event.run.id)

    async def fail_on_the_loop():
        fail()

    app.schedule("x", "@yearly", fail)
    app.schedule("y", "@yearly", fail_on_the_loop)
    app.start()
    ids = [app.trigger(name).wait(10).id for name in "xyxy"]
    eventually(lambda: sorted(heard) == ids and "the listener <function fail" in caplog.text)
    release.set()


def test_events_wait_for_a_listener_that_restarts_but_do_not_pile_up(new_app, clock, store):
    def listen_for(time):
        app = new_app()
        events = listen(app)
        app.start()
        clock.advance(time)
        app.stop()
        return len(events)

    runner = new_app(history=1)
    runner.schedule("x", "* * * * *", fail)
    runner.start()
    clock.advance("1h")
    assert (sql.count(store, "cron_run"), listen_for("1s")) == (1, 0)
    clock.advance("3m")
    assert listen_for("1s") == 3
    clock.advance("1h")
    runner.pause("x")
    assert sql.count(store, "cron_run") == 1 + 10
    clock.advance("7d")
    assert sql.count(store, "cron_run") == 1


def test_a_listener_can_come_and_go_while_the_app_runs(app, clock, store):
    events = []
    app.schedule("x", "@hourly", fail, history=1)
    app.start()
    clock.advance("1h")
    subscription = app.on("run:failed", events.append)
    clock.advance("1h")
    subscription.off()
    clock.advance("1h")
    assert (told(events), sql.count(store, "cron_run")) == (["failed x 02:00"], 1)
    with pytest.raises(InvalidScheduleError, match="run:failed"):
        app.on("run:fail", noop)


def test_one_tick_without_a_timer_delivers_before_it_ends(new_app, clock):
    app = new_app()
    events = listen(app)
    app.schedule("x", {"once": clock.now}, fail)
    assert [run.state for run in app.tick()] == ["failed"]
    assert told(events) == ["failed x 00:00"]


def test_a_failure_during_the_drain_is_told(store, apps):
    app, started = apps(store), threading.Event()
    events = listen(app)

    @app.schedule("x", "@yearly")
    def fail_once_stopping():
        started.set()
        with Client(store) as client:
            eventually(lambda: not client.status("x").active)
        fail()

    app.start()
    app.trigger("x")
    assert started.wait(10)
    app.stop()
    assert [event.kind for event in events] == ["run:failed"]


KILLED = """
    app = zenzip.App(STORE, lease="1s")
    app.handler("raises", lambda: 1 / 0)
    app.handler("dies", lambda: os._exit(1))

    @app.on("run:failed")
    def tell(event):
        if sys.argv[1] == "deaf":
            os._exit(1)
        say("told", event.schedule)

    app.run_forever()
"""


@pytest.mark.parametrize("handler", ["raises", "dies"])
def test_an_event_outlives_the_process_that_caused_it(launch, store, handler):
    with Client(store) as client:
        client.enqueue(handler, recoveries=0)
    assert launch(KILLED, store, "deaf").wait() == 1
    successor = launch(KILLED, store, "hears")
    assert successor.expect("told") == [handler]
    assert (successor.stop(), len(successor.said("told"))) == (0, 1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_sibling_that_does_not_listen_loses_no_event(new_app, clock, order):
    listener, sibling = apps = [new_app(), new_app()]
    events = listen(listener)
    for app in apps[::order]:
        app.schedule("x", "* * * * *", fail)
        app.start()
    listener.stop()
    clock.advance("1m")
    sibling.stop()
    listener.start()
    clock.advance("1s")
    assert told(events) == ["failed x 00:01"]


def test_a_stop_does_not_go_on_delivering_what_others_cause(new_app, clock):
    runner, listener, heard, release = new_app(), new_app(drain="1h"), [], threading.Event()
    listener.on("run:failed", lambda event: (heard.append(event), release.wait()))
    runner.schedule("x", "@yearly", fail)
    listener.schedule("own", "@yearly", noop)
    runner.start(), listener.start()
    runner.trigger("x").wait()
    eventually(lambda: heard)
    stopping = threading.Thread(target=listener.stop)
    stopping.start()
    eventually(lambda: not runner.status("own").active)
    clock.advance("1s")
    runner.trigger("x").wait()
    release.set()
    stopping.join()
    assert len(heard) == 1


def test_a_child_that_is_killed_is_told(launch, store):
    program = launch(
        """
        app = zenzip.App(STORE)
        app.on("run:failed", lambda event: say("told", event.schedule))

        @app.handler("killed")
        def killed():
            os.kill(os.getpid(), signal.SIGKILL)

        app.run_forever()
        """,
        store,
    )
    with Client(store) as client:
        client.enqueue("killed", isolation="process")
    assert program.expect("told") == ["killed"]
    assert (program.stop(), len(program.said("told"))) == (0, 1)
