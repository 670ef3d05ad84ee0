"""What `zenzip.testing` and `app.testing` give to users' own tests."""

import asyncio
import subprocess
import sys

import pytest

from support import at
from zenzip import App, Client, Skip
from zenzip.testing import make_tick


def test_a_made_tick_serves_a_handler():
    def handler(tick):
        assert not tick.signal.wait("1h")
        return tick.app.enqueue("mail", args=tick.args, at=tick.scheduled_at)

    run = handler(make_tick(schedule="x", args={"to": (7,)}, scheduled_at=at("2030-01-01")))
    assert (run.args, run.scheduled_at) == ({"to": [7]}, at("2030-01-01"))
    assert make_tick(aborted="timeout").signal.reason == "timeout"


@pytest.fixture
def app(tmp_path):
    """As a module would make it, with things that a test must not reach."""
    app = App(tmp_path / "real.db", notify="unusable://secret")
    app.days = []
    app.schedule("x", "@daily", lambda tick: app.days.append(tick.scheduled_at.day))
    yield app
    assert list(tmp_path.iterdir()) == [] and app.store == str(tmp_path / "real.db")


def test_each_rehearsal_starts_afresh_in_memory(app, clock):
    for _ in range(2):
        with app.testing(clock):
            app.schedule("only here", "@daily", lambda: (_ for _ in ()).throw(Skip()))
            clock.advance("2d")
            assert len(app.history("x")) == 2
    assert app.days == [5, 6, 7, 8]


def test_a_handlers_failed_assert_fails_the_test(app):
    @app.schedule("bad", "@hourly")
    async def bad():
        assert app.days, "too early"

    with app.testing() as clock, pytest.raises(AssertionError, match="too early"):
        app.days.clear()
        app.pause("x")
        clock.advance("1h")
    with pytest.raises(AssertionError, match="too early"), app.testing():
        app.trigger("bad").wait()
    with app.testing(raise_errors=False):
        assert app.trigger("bad").wait().state == "failed"


def test_async_handlers_share_the_tests_loop(app, clock):
    async def main():
        loops = []

        @app.schedule("async", "@hourly")
        async def note():
            loops.append(asyncio.get_running_loop())

        async with app.testing(clock):
            await clock.aadvance("1h")
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())


TYPED = """\
import zenzip
app = zenzip.App()
def plain() -> None: ...
async def ticked(tick: zenzip.Tick) -> int: return 1
def by_name(*, tick: zenzip.Tick) -> None: ...
def wrong(customer: int) -> None: ...
def greedy(tick: zenzip.Tick, other: str) -> None: ...
def told(event: zenzip.RunEvent) -> None: ...
app.schedule("a", "@daily", plain)
app.schedule("b", "@daily", ticked)
app.schedule("c", "@daily")(by_name)
app.schedule("d", "@daily", zenzip.Command("true"))
app.on("run:failed", told)
async def main(client: zenzip.AsyncClient) -> zenzip.Run:
    await client.pause(7)  # error
    return await client.enqueue("mail", retries=3)
app.schedule("e", "@daily", wrong)  # error
app.schedule("f", "@daily")(greedy)  # error
app.handler("g", wrong)  # error
app.on("cron:day", told)  # error
"""


def test_a_type_checker_rejects_a_handler_with_the_wrong_signature(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "typed.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert found == {at for at, line in enumerate(TYPED.splitlines(), 1) if "# error" in line}, (
        report
    )


def test_clients_of_the_same_store_follow_a_rehearsal(tmp_path):
    path = tmp_path / "real.db"
    app, early, seen = App(path), Client(path), []
    app.handler("h", lambda tick: seen.append(tick.args["by"]))
    with app.testing() as clock:
        early.enqueue("h", args={"by": "early"})
        (late := Client(path)).enqueue("h", args={"by": "late"})
        clock.advance(1)
    assert (sorted(seen), path.exists()) == (["early", "late"], False)
    assert early.history() == late.history() == [] and path.exists()
