"""What counts as trouble. Health, status and the summary give one answer."""

import re
import shlex
import sys
import threading
from collections import Counter

import pytest

from support import at, eventually, states
from support.cli import printed
from zenzip import Client
from zenzip._wording import conditions


def noop():
    pass


def fail():
    raise ValueError("disk full")


def trouble(controls):
    """The kinds of problem, with their schedules. It checks that every view agrees."""
    problems = controls.health().problems
    named = sorted((it.schedule, it.kind) for it in problems if it.schedule)
    for statuses in (controls.status(), controls.status(troubled=True)):
        assert sorted((it.name, p.kind) for it in statuses for p in it.problems) == named
    assert all(status.problems for status in controls.status(troubled=True))
    assert +Counter(controls.summary().trouble) == Counter(it.kind for it in problems)
    return [f"{it.kind} {it.schedule or ''}".strip() for it in problems]


def test_one_failed_run_is_trouble_until_a_later_one_succeeds(app, clock):
    app.schedule("backup", "0 3 * * *", lambda tick: tick.scheduled_at.day == 4 and fail())
    app.start()
    clock.advance("4h")
    assert trouble(app) == ["failing backup"]
    assert re.search("disk full.*`zenzip trigger backup`", app.health().problems[0])
    app.pause("backup")
    assert trouble(app) == []
    app.resume("backup")
    clock.advance("1d")
    assert trouble(app) == []


def test_a_run_that_retries_is_trouble_from_its_third_failure(app, clock):
    app.schedule("x", "@daily", fail, retries=9)
    app.start()
    clock.advance("1d1m")
    assert (app.status("x").failures, trouble(app)) == (2, [])
    clock.advance("2m")
    assert trouble(app) == ["failing x"]


@pytest.mark.parametrize("old_date_fails", [False, True])
def test_a_run_for_an_old_date_says_nothing_of_today(app, clock, old_date_fails):
    @app.schedule("x", "0 3 * * *")
    def work(tick):
        assert (tick.cause == "backfill") != old_date_fails

    app.start()
    clock.advance("4h")
    before = app.status("x")
    app.backfill("x", at("2026-06-01"), at("2026-06-04"))
    clock.advance("1m")
    after = app.status("x")
    assert (after.failures, after.last_success) == (before.failures, before.last_success)
    assert trouble(app) == ([] if old_date_fails else ["failing x"])


def test_a_rerun_of_the_failed_run_ends_the_trouble(app, clock):
    app.schedule("x", "@hourly", lambda tick: tick.cause == "timer" and fail())
    app.start()
    clock.advance("90m")
    app.rerun(app.history("x")[0].id)
    clock.advance("1s")
    assert trouble(app) == []


def test_the_command_that_a_missed_tick_suggests_makes_up_for_it(app, clock, store):
    months, name = [], "it's pay day"
    app.schedule(name, "0 9 1 * *", lambda tick: months.append(tick.scheduled_at.month))
    app.start()
    clock.jump("60d")
    assert trouble(app) == [f"missed {name}"]
    command = shlex.split(re.search("`zenzip (.*)`", app.health().problems[0])[1])
    printed(*command, "--store", store)
    clock.advance("1s")
    assert (months, trouble(app)) == ([2, 3], [])


def test_a_hung_run_blocks_its_schedule_once_it_is_well_past_its_usual_duration(app, clock):
    lengths = iter(["10m", "1d"])
    app.schedule("x", "*/15 * * * *", lambda tick: tick.signal.wait(next(lengths)))
    app.start()
    clock.advance("59m")
    assert (states(app)[-1], trouble(app)) == ("skipped", [])
    clock.advance("2m")
    assert trouble(app) == ["blocked x"]


def test_a_one_off_that_failed_is_trouble_for_a_day(app, clock):
    app.handler("mail", fail)
    app.start()
    app.enqueue("mail", keep="1m")
    app.add("reminder", {"once": clock.now}, handler="mail")
    clock.advance("23h")
    assert trouble(app) == ["failing reminder", "failing"]
    clock.advance("1h")
    assert trouble(app) == []


def test_work_for_a_handler_that_nobody_has_is_overdue(app, clock):
    app.start()
    app.enqueue("mial")
    app.add("digest", "* * * * *", handler="digets")
    clock.advance("2m")
    assert trouble(app) == ["overdue digest", "overdue"]
    assert ["digets" in app.health().problems[0], "mial" in app.health().problems[1]] == [True] * 2


def test_the_schedules_of_a_program_that_died_are_overdue(launch, store, apps):
    script = """
        app = zenzip.App(STORE, lease="1s")
        app.schedule("theirs", {"every": "100ms"}, lambda: None)
        app.on("cron:hour", lambda: None)
        app.start()
        say("started")
        sys.stdin.readline()
    """
    other = launch(script, store)
    other.expect("started")
    other.kill()
    # Neither this program's start nor its restart takes the other's place.
    for _ in range(2):
        app = apps(store)
        app.schedule("ours", "@yearly", noop)
        app.on("cron:hour", noop)
        app.start()
        eventually(lambda app=app: not app.health(overdue="500ms").ok)
        assert [(it.kind, it.schedule) for it in app.health(overdue="500ms").problems] == [
            ("overdue", "theirs")
        ]
        app.stop()


@pytest.mark.parametrize(
    ("new_names", "steps", "expected"),
    [
        (["kept"], "old -old new", []),
        (["kept", "added"], "old new -old", []),
        (["kept"], "new old -old", []),
        (["other"], "old -old new", []),
        (["other"], "old new -old", ["overdue kept", "overdue dropped"]),
    ],
)
def test_a_schedule_that_a_deploy_dropped_is_no_trouble(new_app, clock, new_names, steps, expected):
    apps = {"old": new_app(), "new": new_app()}
    for version, names in [("old", ["kept", "dropped"]), ("new", new_names)]:
        for name in names:
            apps[version].schedule(name, "@hourly", noop)
    for step in steps.split():
        apps[step[1:]].stop() if step[0] == "-" else apps[step].start()
    clock.advance("2h")
    assert trouble(apps["new"]) == expected


def test_a_process_that_only_drains_runs_nothing(launch, store):
    program = launch(
        """
        app = zenzip.App(STORE, drain="1h")
        app.schedule("x", {"every": "100ms"}, lambda: None)
        app.schedule("long", {"every": "1h"}, lambda: (say("long"), sys.stdin.readline()))
        app.start()
        app.trigger("long")
        app.run_forever()
        """,
        store,
    )
    program.expect("long")
    with Client(store) as client:
        eventually(lambda: client.history("x"))
        program.process.terminate()
        problems = eventually(lambda: client.health(overdue="500ms").problems)
        assert [(it.kind, it.schedule) for it in problems] == [("overdue", "x")]


@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's limits")
def test_a_run_for_which_no_thread_can_start_is_overdue(launch, sqlite_store):
    program = launch(
        """
        import resource, psutil
        threading.stack_size(1 << 30)
        app = zenzip.App(STORE)
        app.handler("h", lambda tick: tick.signal.wait())
        app.start()
        limits = resource.getrlimit(resource.RLIMIT_AS)
        room = psutil.Process().memory_info().vms + (1 << 29)
        resource.setrlimit(resource.RLIMIT_AS, (room, limits[1]))
        app.enqueue_many([{"handler": "h"}] * 5)
        say("queued")
        sys.stdin.readline()
        resource.setrlimit(resource.RLIMIT_AS, limits)
        sys.stdin.readline()
        """,
        sqlite_store,
    )
    program.expect("queued")
    with Client(sqlite_store) as client:
        [problem] = eventually(lambda: client.health(overdue="500ms").problems)
        assert (problem.kind, "threads" in problem) == ("overdue", True)
        program.tell()
        eventually(lambda: states(client) == ["running"] * 5 and client.health(overdue=0).ok)


def test_a_run_is_late_from_its_deadline_until_it_ends(app, clock):
    app.schedule("etl", "0 4 * * *", lambda tick: tick.signal.wait("3h"), deadline="2h")
    app.start()
    for wait, expected in [("5h59m", []), ("1m", ["late etl"]), ("1h", [])]:
        clock.advance(wait)
        assert trouble(app) == expected


def test_many_problems_of_one_kind_are_counted_and_hide_no_other(app, clock):
    app.handler("h", fail)
    app.start()
    app.add_many({"name": f"x{n:03}", "handler": "h", "cron": "@hourly"} for n in range(300))
    app.add("z", "@hourly", handler="nobody")
    clock.advance("62m")
    assert [it.kind for it in app.health().problems] == ["failing"] * 21 + ["overdue"]
    assert (app.summary().failing, app.summary().trouble["overdue"]) == (300, 1)
    assert [it.name for it in app.status(troubled=True, after="x298", limit=5)] == ["x299", "z"]


def test_a_group_that_is_held_past_the_next_tick_blocks_those_that_wait(new_app, clock):
    app = new_app(limits={"db": 1})
    app.handler("hog", lambda tick: tick.signal.wait())
    app.schedule("x", "@hourly", noop, group="db")
    app.start()
    app.enqueue("hog", group="db")
    for wait, expected in [("119m", []), ("1m", ["blocked x"])]:
        clock.advance(wait)
        assert trouble(app) == expected


def test_a_queue_of_one_offs_that_is_moving_is_no_trouble(new_app, clock):
    app = new_app(threads=1)
    app.handler("h", lambda tick: tick.signal.wait("30s"))
    app.start()
    app.enqueue_many([{"handler": "h"}] * 20)
    clock.advance("5m")
    assert (app.summary().pending > 0, trouble(app)) == (True, [])


def test_a_process_that_only_listens_takes_no_programs_place(new_app, clock):
    program, watchdog = new_app(), new_app()
    program.schedule("backup", "@hourly", noop)
    watchdog.on("run:late", noop)
    program.start(), program.stop(), watchdog.start()
    clock.advance("2h")
    assert trouble(watchdog) == ["overdue backup"]


def test_the_commands_that_problems_suggest_exist(app, clock, store):
    app.handler("mail", fail)
    app.start()
    run = app.enqueue("mail").wait()
    app.add("typo", "@hourly", handler="mial")
    assert printed("rerun", run.id, "--store", store) == f"Queued run {run.id + 1} of mail.\n"
    printed("remove", "typo", "--store", store)
    assert app.status() == []


def test_a_run_that_was_only_just_cancelled_shows_as_running(store, apps):
    app, release = apps(store), threading.Event()
    app.schedule("x", "@yearly", lambda: release.wait(30))
    app.start()
    run = app.trigger("x")
    eventually(lambda: app.status("x").running)
    app.cancel(run.id)
    words = conditions(app.status("x"))
    release.set()
    assert words == ["running"]
