import functools
import math
import subprocess
import sys
from datetime import datetime, timedelta

import pytest

import zenzip
from support import at
from zenzip import App, InvalidScheduleError


def noop():
    pass


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cron": "61 * * * *"}, ["'61 * * * *'", "use 0 to 59"]),
        ({"cron": timedelta(seconds=5)}, ["5s", "use every"]),
        ({"cron": "* 2 * 3 SUN#L", "timezone": "CET"}, ["never fires in CET", "another hour"]),
        ({"every": 0}, ["every=0", "1 ms to 100 years"]),
        ({"every": "-5s"}, ["'-5s'", "positive"]),
        ({"every": 0.0005}, ["1 ms"]),
        ({"every": timedelta(days=36_526)}, ["100 years"]),
        ({"every": math.nan}, ["finite"]),
        ({"every": 10**400}, ["100 years"]),
        ({"every": True}, ["every=True"]),
        ({"every": "soon"}, ["'soon'", "such as '250ms'"]),
        ({"every": "1 month"}, ["vary in length", "@monthly"]),
        ({"every": "5M"}, ["minutes or months"]),
        ({"every": "1d 2M"}, ["minutes or months"]),
        ({"every": "1,5h"}, ["not a duration"]),
        ({"every": "101 years"}, ["100 years"]),
        ({"every": "0 9 * * *"}, ["use cron='0 9 * * *'"]),
        ({}, ["no timing"]),
        ({"cron": "@daily", "every": 5}, ["exactly one"]),
        ({"once": datetime(2030, 1, 1)}, ["2030", "naive"]),
        ({"once": "tomorrow"}, ["aware datetime"]),
        ({"every": 5, "timezone": "Amerika/New_York"}, ["did you mean 'America/New_York'"]),
        ({"every": 5, "timezone": "Foo/Bar"}, ["IANA name"]),
        ({"every": 5, "timezone": "PST"}, ["'America/Los_Angeles'"]),
        ({"every": 5, "overlpa": "skip"}, ["'overlpa'", "did you mean 'overlap'"]),
        ({"every": 5, "overlap": "wait"}, ["'wait'", "'skip', 'queue', 'allow'"]),
        ({"every": 5, "catchup": True}, ["'run_once'"]),
        ({"every": 5, "concurrency": 0}, ["from 1"]),
        ({"every": 5, "retries": -1}, ["math.inf"]),
        ({"every": 5, "retries": 1.5}, ["whole number"]),
        ({"every": 5, "retries": math.inf, "backoff": 0}, ["need a wait"]),
        ({"every": 5, "timeout": 0}, ["1 ms or more"]),
        ({"every": 5, "jitter": "-1s"}, ["negative"]),
        ({"every": 10, "jitter": 6, "jitter_mode": "around"}, ["half the period", "5s"]),
        ({"cron": "0 9,10 * * *", "jitter": "31m", "jitter_mode": "around"}, ["30m or less"]),
        ({"cron": "0 1,23 * * *", "jitter": "61m", "jitter_mode": "around"}, ["1h or less"]),
        ({"cron": "@daily", "interval_from": "finish"}, ["goes with an interval"]),
        ({"every": "24h", "at": {"hour": 3}}, ["every='hour', 'day', 'week' or 'month'"]),
        ({"every": "hour", "at": {"minute": 60}}, ["minute is 60", "0 to 59"]),
        ({"every": "hour", "at": {"hour": 3}}, ["hour does not fit", "every='day'"]),
        ({"every": "day", "at": {"huor": 3}}, ["did you mean 'hour'"]),
        ({"every": "week", "at": {"weekday": 0}}, ["a name such as 'monday'"]),
        ({"every": 5, "start": at("2030-01-02"), "end": at("2030-01-01")}, ["before start"]),
        ({"every": 5, "group": "reports"}, ["no limit", "limits={'reports'"]),
        ({"every": 5, "args": [1]}, ["JSON object"]),
        ({"every": 5, "args": {"when": at("2030-01-01")}}, ["must be JSON", "datetime"]),
        ({"every": 5, "args": {"x": math.nan}}, ["must be JSON", "nan"]),
        ({"every": 5, "args": {1: 2}}, ["keys are strings"]),
        ({"every": 5, "args": {"x": "y" * 65_536}}, ["64 KiB"]),
        ({"every": 5, "args": {"x": [[0] * 10**5] * 10**5}}, ["64 KiB"]),
    ],
)
def test_a_bad_option_names_the_schedule_the_value_and_the_remedy(options, words):
    with pytest.raises(InvalidScheduleError) as refusal:
        App(":memory:").schedule("report", options, noop)
    assert isinstance(refusal.value, ValueError)
    assert [word for word in ["'report'", *words] if word not in str(refusal.value)] == []


def test_circular_args_are_refused():
    args = {}
    args["self"] = args
    with pytest.raises(InvalidScheduleError, match="circular"):
        App(":memory:").schedule("x", "@daily", noop, args=args)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "empty"),
        ("x" * 201, "200 characters"),
        ("a\nb", "control characters"),
        ("a\x1b[2J", "control characters"),
        ("\ud800", "must be a string"),
        (None, "must be a string"),
        ("cron:hour", "time event"),
    ],
)
def test_bad_names(name, cause):
    with pytest.raises(InvalidScheduleError, match=cause) as refusal:
        App(":memory:").schedule(name, "@daily", noop)
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize(
    ("handler", "cause"),
    [
        ("noop", "not callable"),
        (generator, "generator"),
        (functools.partial(async_generator), "generator"),
        (lambda tick, other: None, "also requires other"),
        (lambda *, key: None, "also requires key"),
    ],
)
def test_bad_handlers(handler, cause):
    with pytest.raises(InvalidScheduleError, match=f"'x'.*{cause}"):
        App(":memory:").schedule("x", "@daily", handler)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("timezone", "Mars"),
        ("lease", "1ms"),
        ("threads", 0),
        ("history", 0),
        ("scheduler_tick", 0),
        ("drain", -1),
        ("limits", {"reports": 0}),
    ],
)
def test_bad_settings(setting, value):
    with pytest.raises(InvalidScheduleError, match=f"{setting}="):
        App(":memory:", **{setting: value})


def test_a_duplicate_name_or_option_is_refused():
    app = App(":memory:")
    app.schedule("x", "@daily", noop)
    with pytest.raises(InvalidScheduleError, match="duplicate"):
        app.schedule("x", "@hourly", noop)
    with pytest.raises(InvalidScheduleError, match="cron is given twice"):
        app.schedule("y", "@hourly", noop, cron="@daily")


def test_passing_a_call_instead_of_a_function_fails_the_start(app, client):
    app.schedule("fine", "@daily", noop)
    app.schedule("x", "@daily", noop())
    with pytest.raises(InvalidScheduleError, match=r"'x'.*no handler"):
        app.start()
    assert client.status() == []


def test_passing_a_call_instead_of_a_function_is_refused_elsewhere_too():
    with App(":memory:") as app:
        for call, arguments in [
            (app.schedule, ["x", "@daily"]),
            (app.handler, ["h"]),
            (app.on, ["cron:day"]),
        ]:
            with pytest.raises(InvalidScheduleError, match="without calling it"):
                call(*arguments, noop())


@pytest.mark.parametrize(
    "every",
    [
        5400,
        5400.0,
        "5400",
        timedelta(minutes=90),
        "1h30m",
        "1.5h",
        " 90 Minutes ",
        "1H30M",
        "0.0625 days",
        "1 hour, 30 min",
    ],
)
def test_durations_as_people_type_them(every):
    with App(":memory:") as app:
        app.schedule("x", {"every": every}, noop)
        assert app.status("x").spec == "every 1h30m"


def test_values_at_each_limit_are_accepted(app):
    name = "é" * 200
    cron = ("0," * 495 + "00").ljust(992) + " * * * *"
    app.schedule(name, cron, noop, args={"x": "y" * (65_536 - 8)})
    app.schedule("slow", {"every": timedelta(days=36_525)}, noop)
    app.schedule("fast", {"every": "1ms"}, noop)
    app.start()
    assert len(cron) == 1_000
    assert [status.name for status in app.status()] == ["fast", "slow", name]


def test_how_handlers_are_passed_the_tick(app, clock):
    calls = []

    class Callable:
        def __call__(self, anything):
            calls.append(anything.schedule)

        async def method(self, tick=None):
            calls.append(tick.schedule)

    handlers = {
        "list": lambda tick: calls.append(tick.schedule),
        "keyword": lambda first=None, *, tick: calls.append(tick.schedule),
        "second": lambda first=None, tick=None: calls.append(first or tick.schedule),
        "default": lambda name="default": calls.append(name),
        "star": lambda *given: calls.append(given or "star"),
        "partial": functools.partial(calls.append, "partial"),
        "object": Callable(),
        "injected": functools.wraps(lambda db: None)(lambda: calls.append("injected")),
        "passed on": functools.wraps(lambda tick: None)(lambda *a: calls.append(a[0].schedule)),
        "method": Callable().method,
    }
    for name, handler in handlers.items():
        assert app.schedule(name, cron="@hourly")(handler) is handler
    app.start()
    clock.advance("1h")
    assert sorted(calls) == sorted(handlers)


def test_constructing_an_app_opens_nothing_and_starts_no_thread(tmp_path):
    program = """
import os, sys, threading, zenzip
app = zenzip.App()
app.schedule("x", "@daily", print)
assert threading.active_count() == 1 and os.listdir() == []
heavy = {"asyncio", "click", "rich", "starlette", "jinja2", "prometheus_client", "django"}
assert not heavy & set(sys.modules)
assert zenzip.testing.Clock and zenzip.middleware.ASGINudge
with app: pass
assert os.listdir() == ["zenzip.db"]
os.environ["ZENZIP_STORE"] = "other.db"
with zenzip.App(): assert os.path.exists("other.db")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "call",
    [
        App.status,
        App.history,
        App.run_due,
        App.health,
        lambda app: app.trigger("x"),
        lambda app: app.add("x", "@daily", handler="h"),
    ],
)
def test_control_calls_need_a_started_app(call):
    app = App(":memory:")
    with pytest.raises(zenzip.NotStartedError):
        call(app)
    app.start()
    app.stop()
    with pytest.raises(zenzip.NotStartedError):
        call(app)
    app.nudge()
