from datetime import timedelta

import pytest

from support import states
from zenzip import Client, InvalidScheduleError, StoreError


def test_a_pause_ends_by_itself_and_the_tick_at_its_end_runs(app, clock):
    app.schedule("x", "@hourly", list)
    with app:
        app.pause("x", until="3h", reason="disk swap", by="ops")
        pause = app.status("x").pause
        assert (pause.by, pause.reason, pause.at) == ("ops", "disk swap", clock.now)
        assert pause.until == clock.now + timedelta(hours=3)
        clock.advance("3h")
        assert [(it.state, it.count) for it in app.history("x")] == [
            ("succeeded", 1),
            ("skipped", 2),
        ]
        assert app.status("x").pause is None and app.health().ok


def test_a_pause_ends_for_a_process_without_a_timer(apps, store, clock):
    app = apps(store, clock=clock, timer=False)
    app.schedule("x", "@hourly", list)
    app.tick()
    with Client(store, clock=clock) as client:
        client.pause("x", until="90m")
    clock.jump("2h")
    assert [run.state for run in app.tick()] == ["succeeded"]


@pytest.mark.parametrize("is_timed", [False, True])
def test_maintenance_holds_all_but_triggers_and_leaves_single_pauses(app, clock, is_timed):
    for name in ("plain", "before", "during"):
        app.schedule(name, "@hourly", list)
    app.handler("h", list)
    with app:
        app.pause("before")
        app.pause_all(until="150m" if is_timed else None, reason="upgrade")
        app.pause("during")
        app.add("new", "@hourly", handler="h")
        one_off, manual = app.enqueue("h"), app.trigger("plain")
        clock.advance("149m")
        assert [it.id for it in app.history(state="succeeded")] == [manual.id]
        assert app.health().ok and app.summary().maintenance.reason == "upgrade"
        assert is_timed or app.resume_all()
        clock.advance("31m")
        assert [it.name for it in app.status() if it.paused] == ["before", "during"]
        assert (app.run(one_off.id).state, states(app, "new")) == (
            "succeeded",
            ["skipped", "succeeded"],
        )
        assert app.summary().maintenance is None and not app.resume_all()


@pytest.mark.parametrize("everything", [False, True])
def test_catching_up_follows_each_schedules_catchup(app, clock, everything):
    for catchup in ("skip", "run_once", "all"):
        app.schedule(catchup, "@hourly", list, catchup=catchup)
    with app:
        names = [it.name for it in app.status()]
        app.pause_all() if everything else [app.pause(name) for name in names]
        clock.advance("190m")
        app.resume_all(catch_up=True) if everything else [
            app.resume(it, catch_up=True) for it in names
        ]
        clock.advance("1m")
        ran = {name: states(app, name).count("succeeded") for name in names}
        assert ran == {"skip": 0, "run_once": 1, "all": 3} and app.health().ok


def test_runs_keep_who_asked_and_why(client, clock):
    client.add("x", "@daily", handler="h")
    run = client.trigger("x", reason=" checking ")
    client.cancel(run.id, by="ops", reason="wrong day")
    stored = client.run(run.id)
    assert stored.requested == run.requested and "@" in run.requested.by
    assert (stored.requested.reason, stored.cancelled.by) == ("checking", "ops")
    client.backfill("x", clock.now - timedelta(days=2), clock.now, reason="redo")
    client.cancel(one_off := client.enqueue("h").id)
    for id in (run.id, one_off):
        client.rerun(id, reason="redo")
    assert [it.requested.reason for it in client.history(state="pending")] == ["redo"] * 4


@pytest.mark.parametrize(
    "given", [{"until": "soon"}, {"until": 0}, {"reason": 7}, {"reason": "x" * 1_001}]
)
def test_a_bad_pause_changes_nothing(client, given):
    client.add("x", "@daily", handler="h")
    with pytest.raises(InvalidScheduleError, match=next(iter(given))):
        client.pause_all(**given)
    assert not client.status("x").paused


def test_prune_takes_a_prefix_and_a_dry_run(app, client, clock):
    for name in ("old:a", "old:b", "other"):
        app.schedule(name, "@yearly", list)
    app.tick()
    clock.advance("8d")
    assert client.prune(dry_run=True) == ["old:a", "old:b", "other"]
    assert client.prune(prefix="old:") == ["old:a", "old:b"]
    assert [it.name for it in client.status()] == ["other"]


def test_a_read_only_client_changes_nothing(client, store):
    client.add("x", "@daily", handler="h")
    with Client(store, read_only=True) as reader:
        for change in (reader.pause_all, reader.prune, lambda: reader.enqueue("h")):
            with pytest.raises(StoreError, match="read-only"):
                change()
        assert not reader.status("x").paused and reader.prune(dry_run=True) == []
