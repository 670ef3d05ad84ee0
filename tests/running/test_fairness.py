"""Which run takes the next free slot."""

from datetime import timedelta

import pytest


@pytest.mark.parametrize("backlogs", [1, 12])
@pytest.mark.parametrize("group", ["heavy", None])
def test_a_tick_goes_ahead_of_backfills_and_one_offs(apps, store, clock, group, backlogs):
    app, late = (
        apps(store, clock=clock, threads=4 if group else 1, limits={"heavy": 1}, drain=0),
        [],
    )

    def slow(tick):
        tick.signal.wait("10m")

    app.handler("slow", slow)
    for number in range(backlogs):
        app.schedule(f"old-{number}", "0 0 2-28 * *", slow, group=group)
    app.schedule(
        "x", "5 * * * *", lambda tick: late.append(clock.now - tick.scheduled_at), group=group
    )
    with app:
        app.enqueue_many([{"handler": "slow", "group": group}] * 60)
        for number in range(backlogs):
            app.backfill(f"old-{number}", clock.now - timedelta(days=60), clock.now)
        clock.advance("191m")
        assert late == [timedelta(minutes=5)] * 4
        done = [run.schedule for run in app.history(state="succeeded") if run.schedule != "x"]
        assert len(done) == 19
        assert max(map(done.count, done)) - min(map(done.count, done)) <= 1
        assert len(set(done)) == backlogs + 1


def test_many_groups_all_get_their_turn(apps, store):
    limits = {f"customer-{number}": 1 for number in range(700)}
    app = apps(store, limits=limits)
    app.handler("h", list)
    with app:
        runs = app.enqueue_many({"handler": "h", "group": group} for group in [*limits] * 2)
        assert {run.wait(60).state for run in runs} == {"succeeded"}
