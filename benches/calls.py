"""Single calls, under pytest-benchmark."""

import itertools
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from apscheduler.triggers.cron import CronTrigger
from cronsim import CronSim

import zenzip

START = datetime(2027, 1, 1, tzinfo=UTC).astimezone(ZoneInfo("Europe/Berlin"))
WORKDAYS = "0 8 * * MON-FRI"
PARSE_AND_NEXT = {
    "zenzip": lambda: zenzip.Cron(WORKDAYS, "Europe/Berlin").next(START),
    "cronsim": lambda: next(CronSim(WORKDAYS, START)),
    "APScheduler": lambda: CronTrigger.from_crontab(WORKDAYS, START.tzinfo).get_next_fire_time(
        None, START
    ),
}


@pytest.fixture
def app(tmp_path):
    with zenzip.App(tmp_path / "bench.db") as app:
        app.schedule("x", "@yearly", lambda: None)
        yield app


@pytest.mark.benchmark(group="parse an expression and find its next fire")
@pytest.mark.parametrize("who", PARSE_AND_NEXT)
def test_parse_and_next(benchmark, who):
    assert benchmark(PARSE_AND_NEXT[who]) == START.replace(hour=8)


@pytest.mark.benchmark(group="calls")
def test_declare(benchmark):
    app, numbers = zenzip.App(), itertools.count()
    assert benchmark(lambda: app.schedule(f"x{next(numbers)}", WORKDAYS, print)) is print


@pytest.mark.benchmark(group="calls")
def test_status(benchmark, app):
    assert benchmark(app.status, "x").active


@pytest.mark.benchmark(group="calls")
def test_trigger_and_wait(benchmark, app):
    assert benchmark(lambda: app.trigger("x").wait()).state == "succeeded"


@pytest.mark.benchmark(group="calls")
def test_run_due_with_nothing_due(benchmark, app):
    assert benchmark(app.run_due) == []
