"""The types of the options of schedules and one-offs."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, time, timedelta, tzinfo
from typing import Any, Literal, Required, TypeAlias, TypedDict

from zenzip import _core

Duration: TypeAlias = timedelta | float | str
"""A `timedelta`, a number of seconds, or text such as `"250ms"`, `"1h30m"` or `"2 days"`."""


class At(TypedDict, total=False):
    """A moment within an hour, a day, a week or a month. Fields left out mean its start."""

    day: int
    business_day: int
    weekday: str
    hour: int
    minute: int
    second: int


class RunOptions(TypedDict, total=False):
    """What concerns a single run. Schedules and one-offs both take these."""

    args: Mapping[str, Any]
    timeout: Duration | None
    retries: float
    backoff: Duration
    max_backoff: Duration
    recoveries: int
    group: str | None
    isolation: Literal["thread", "process"]
    kill_after: Duration
    keep_result: bool
    capture: bool


class Options(RunOptions, total=False):
    """Give exactly one of `cron`, `every`, `once`, `rrule` and `after`. See docs/schedules.md."""

    cron: str
    every: Duration
    once: datetime | str
    rrule: str
    after: str | Sequence[str]
    at: At | time | str
    step: int
    calendar: _core.Calendar | None
    when_closed: Literal["skip", "next", "previous"]
    timezone: str | tzinfo
    interval_from: Literal["fire", "finish"]
    overlap: Literal["skip", "queue", "allow"]
    concurrency: int
    catchup: Literal["skip", "run_once", "runOnce", "all"]
    grace: Duration
    jitter: Duration
    jitter_mode: Literal["delay", "around"]
    start: datetime | str | None
    end: datetime | str | None
    history: int | Duration
    renamed_from: str | None
    deadline: Duration | None
    ping: str | None


class EnqueueOptions(RunOptions, total=False):
    """The options of `enqueue`. docs/runs.md explains each."""

    at: datetime | str | None
    delay: Duration | None
    unique: str | None
    keep: Duration


class OneOff(EnqueueOptions, total=False):
    """One mapping given to `enqueue_many`."""

    handler: Required[str]


class Job(Options, total=False):
    """One entry of a module's `cron` dict."""

    run: Required[Callable[[], object] | Callable[[Any], object]]


class Addition(Options, total=False):
    """One mapping given to `add_many`."""

    name: Required[str]
    handler: Required[str]


Jobs: TypeAlias = Mapping[str, Job]
"""The type of a module's `cron` dict."""
