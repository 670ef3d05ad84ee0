"""Once old processes are gone the store matches the code that is left, and no tick is lost."""

from datetime import timedelta

import pytest

from support import at, eventually, states
from zenzip import InvalidScheduleError


def noop():
    pass


@pytest.fixture
def deploy(new_app):
    """Starts a process that declares one schedule. Its `ticks` are those that it has run."""

    def start(spec, name="x", **options):
        app = new_app()
        app.ticks = []
        app.schedule(name, spec, lambda tick: app.ticks.append(tick), **options)
        app.start()
        return app

    return start


def times(*apps):
    return sorted(f"{tick.scheduled_at:%d %H:%M}" for app in apps for tick in app.ticks)


def test_a_survivor_gets_its_timing_and_args_back_from_a_canary(deploy, clock):
    survivor = deploy({"every": "1m"}, args={"version": 1})
    deploy({"every": "1h"}, args={"version": 2}).stop()
    clock.advance("3m")
    assert times(survivor) == ["04 00:01", "04 00:02", "04 00:03"]
    assert [tick.args for tick in survivor.ticks] == [{"version": 1}] * 3


def test_the_latest_of_the_survivors_sets_the_schedule(deploy, clock, client):
    apps = [deploy({"every": f"{hours}h"}) for hours in (1, 2, 3, 4)]
    for leaver, spec in [(1, "every 4h"), (3, "every 3h"), (2, "every 1h")]:
        apps[leaver].stop()
        clock.advance("1s")
        assert client.status("x").spec == spec


def test_a_tick_that_a_canary_displaced_is_still_owed(deploy, clock):
    survivor = deploy("0 9 * * *", catchup="run_once")
    clock.advance("8h55m")
    canary = deploy("0 10 * * *")
    clock.advance("10m")
    canary.stop()
    clock.advance("1d")
    assert times(survivor, canary) == ["04 09:00", "05 09:00"]


def test_a_survivor_takes_over_from_an_old_worker_that_is_killed(launch, store, apps):
    survivor = apps(store)
    survivor.schedule("x", {"every": "1d"}, noop)
    survivor.start()
    old = launch(
        """
        app = zenzip.App(STORE, lease="1s")
        app.schedule("x", {"every": "1h"}, print)
        app.start()
        say("started")
        sys.stdin.readline()
        """,
        store,
    )
    old.expect("started")
    assert survivor.status("x").spec == "every 1h"
    old.kill()
    eventually(lambda: survivor.status("x").spec == "every 1d")


@pytest.mark.parametrize(
    ("catchup", "ran", "history"),
    [
        ("all", ["04 09:00", "05 09:00", "06 09:05"], ["succeeded"] * 3),
        ("skip", ["06 09:05"], ["missed", "succeeded"]),
    ],
)
def test_overdue_ticks_are_settled_under_the_old_timing(deploy, clock, catchup, ran, history):
    deploy("0 9 * * *", catchup=catchup).stop()
    clock.advance("2d")
    app = deploy("5 9 * * *", catchup=catchup)
    clock.advance("1d")
    assert (times(app), states(app)) == (ran, history)


def test_each_once_that_was_added_under_one_name_runs_with_its_own_args(app, client, clock):
    seen = []
    for number in (1, 2, 3):
        client.add("x", {"once": clock.now}, handler="h", args={"n": number})
        clock.advance("1s")
    app.handler("h", lambda tick: seen.append(tick.args["n"]))
    app.start()
    clock.advance("1s")
    assert seen == [1, 2, 3]


@pytest.mark.parametrize("friday", ["2027-01-01T17:00", "2027-01-08T17:00", "2027-01-15T17:00"])
def test_an_interval_takes_the_phase_of_a_new_start(deploy, clock, friday):
    old = deploy({"every": "7d"}, start=at("2027-01-04T09:00"))
    clock.advance("5d")
    old.stop()
    new = deploy({"every": "7d"}, start=at(friday))
    clock.advance("14d")
    assert times(old, new) == ["04 09:00", "15 17:00", "22 17:00"]


@pytest.mark.parametrize(("lag", "runs"), [(0.01, 5), (3_600, 4)])
def test_a_start_of_now_does_not_postpone_a_job_for_ever(deploy, clock, client, lag, runs):
    for _ in range(31):
        app = deploy({"every": "7d"}, start=clock.now - timedelta(seconds=lag))
        clock.advance("1d")
        app.stop()
    assert states(client) == ["succeeded"] * runs


def test_a_rollback_does_not_fire_a_once_again(deploy, clock, client):
    for hour in (1, 3, 1, 3):
        app = deploy({"once": at(f"2027-01-04T0{hour}:00")})
        clock.advance("2h")
        app.stop()
    assert [run.scheduled_at.hour for run in client.history()] == [3, 1]


@pytest.mark.parametrize("is_pruned", [False, True])
def test_code_starts_again_after_its_job_became_an_added_one(
    deploy, new_app, clock, client, is_pruned
):
    deploy("@hourly").stop()
    if is_pruned:
        assert client.prune(older_than=0) == ["x"]
    new, added = new_app(), []
    new.handler("h", lambda tick: added.append(tick.args))
    new.start()
    new.add("x", "30 * * * *", handler="h", args={"n": 1})

    # An old worker comes and goes.
    old = deploy("@hourly")
    clock.advance("1h")
    old.stop()
    clock.advance("1h")
    assert (times(old), added) == (["04 01:00"], [{"n": 1}])

    rolled_back = deploy("@hourly")
    new.stop()
    clock.advance("1h")
    assert (times(rolled_back), client.status("x").handler) == (["04 03:00"], None)


def test_a_rename_keeps_the_pause_the_history_and_the_next_fire(deploy, clock, client):
    options = {"catchup": "all", "start": at("2027-01-04T01:00")}
    old = deploy({"every": "1h"}, "old", **options)
    clock.advance("2h")
    old.pause("old")
    old.stop()
    for _ in range(2):
        new = deploy({"every": "1h"}, "new", renamed_from="old", **options)
        assert [(it.name, it.paused) for it in client.status()] == [("new", True)]
        assert [run.schedule for run in client.history("new")] == ["new", "new"]
        new.stop()
    new = deploy({"every": "1h"}, "new", renamed_from="old", **options)
    new.resume("new")
    clock.advance("1h")
    assert times(new) == ["04 03:00"]


def test_a_rename_runs_each_tick_once_through_restarts_and_a_rollback(deploy, clock, client):
    def an_hour_later():
        clock.advance("1h")
        return [status.name for status in client.status()]

    old = deploy("@hourly", "old")
    new = deploy("@hourly", "new", renamed_from="old")
    assert an_hour_later() == ["new"]
    restarted = deploy("@hourly", "old")
    assert an_hour_later() == ["old"]
    restarted.stop()
    assert an_hour_later() == ["new"]
    new.stop()
    assert an_hour_later() == ["old"]
    assert [times(app) for app in (new, restarted, old)] == [
        ["04 01:00", "04 03:00"],
        ["04 02:00"],
        ["04 04:00"],
    ]
    assert states(client, "old") == ["succeeded"] * 4


def test_a_schedule_that_is_still_declared_is_not_renamed(deploy, client):
    app = deploy("@hourly", "a")
    app.pause("a")
    app.schedule("b", "@hourly", noop, renamed_from="a")
    assert [(it.name, it.paused) for it in client.status()] == [("a", True), ("b", False)]


def test_an_added_schedule_is_renamed_and_frees_its_name(client):
    client.add("a", "@daily", handler="h")
    client.pause("a")
    client.add("b", "@daily", handler="h", renamed_from="a")
    client.add("a", "@daily", handler="h")
    assert [(it.name, it.paused) for it in client.status()] == [("a", False), ("b", True)]
    with pytest.raises(InvalidScheduleError, match="its own name"):
        client.add("b", "@daily", handler="h", renamed_from="b")


def test_a_schedule_that_is_removed_and_added_does_not_run_beside_its_old_run(app, clock):
    started = []
    app.handler("h", lambda tick: (started.append(clock.now.minute), tick.signal.wait("150s")))
    app.start()
    app.add("x", "* * * * *", handler="h")
    clock.advance("1m")
    app.remove("x")
    app.add("x", "* * * * *", handler="h")
    clock.advance("4m")
    assert started == [1, 4]
