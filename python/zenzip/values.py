"""What the control calls return. All of it is immutable, and every time is aware."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Generator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Protocol, Self, TypeAlias

from zenzip.errors import ZenzipError
from zenzip.options import Duration

Cause: TypeAlias = Literal["timer", "catchup", "manual", "backfill", "enqueued", "after"]
Reason: TypeAlias = Literal["timeout", "shutdown", "cancelled", "lease_lost"]
RunEventKind: TypeAlias = Literal["run:failed", "run:recovered", "run:missed", "run:late"]
State: TypeAlias = Literal[
    "pending", "running", "succeeded", "failed", "cancelled", "skipped", "missed"
]


@dataclass(frozen=True)
class Note:
    """Who asked for something, why and when. `by` is what the caller said, and is not checked."""

    by: str | None
    reason: str | None
    at: dt.datetime


@dataclass(frozen=True)
class Pause(Note):
    until: dt.datetime | None


@dataclass(frozen=True)
class Run:
    """One run, or one row for `count` ticks that were skipped or missed."""

    id: int
    schedule: str
    """Its schedule's name or, for a one-off, its handler's."""
    state: State
    scheduled_at: dt.datetime
    started_at: dt.datetime | None
    finished_at: dt.datetime | None
    attempt: int
    cause: Cause
    error: str | None
    """The traceback of a failure, or why the ticks did not run."""
    count: int
    args: Mapping[str, Any] = field(hash=False)
    key: str
    """Its idempotency key, as in `tick.key`."""
    result: Any = field(hash=False)
    """What the handler returned, with `keep_result=True`."""
    requested: Note | None = None
    """Who triggered, backfilled or reran it."""
    cancelled: Note | None = None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name[0] != "_"}

    @property
    def finished(self) -> bool:
        return self.state not in ("pending", "running")

    def wait(self, timeout: Duration | None = None) -> Run:
        """Returns this run once it has finished, retries included, or raises `TimeoutError`."""
        return self if self.finished else self._get_waiter().wait(self, timeout)

    def __await__(self) -> Generator[Any, None, Run]:
        return self._await().__await__()

    async def _await(self) -> Run:
        return self if self.finished else await self._get_waiter().await_finish(self)

    def _get_waiter(self) -> Waiter:
        waiter: Waiter | None = vars(self).get("_waiter")
        if waiter is None:
            raise ZenzipError("a copied Run has no store; wait for client.run(run.id) instead")
        return waiter


@dataclass(frozen=True)
class Attempt:
    """One call of a run's handler."""

    number: int
    state: Literal["running", "succeeded", "failed", "cancelled", "skipped", "released", "lost"]
    started_at: dt.datetime
    finished_at: dt.datetime | None
    error: str | None
    output: str
    host: str | None
    """With `pid`, the process that ran it. Attempts made by version 0.1.0 have neither."""
    pid: int | None


class Waiter(Protocol):
    """The handle through which an unfinished `Run` is waited for."""

    def wait(self, run: Run, timeout: Duration | None) -> Run: ...
    async def await_finish(self, run: Run) -> Run: ...


def _convert(fields: dict[str, Any], kind: type, *names: str) -> None:
    for name in names:
        if fields[name] is not None:
            fields[name] = kind(**fields[name])


def run_from(waiter: Waiter, fields: dict[str, Any]) -> Run:
    """Makes a run that can be waited for."""
    if "requested" in fields:
        _convert(fields, Note, "requested", "cancelled")
    run = Run(**fields)
    if not run.finished:
        vars(run)["_waiter"] = waiter
    return run


@dataclass(frozen=True)
class Status:
    """The current state of one schedule."""

    name: str
    spec: str
    """Its timing, in one canonical spelling."""
    description: str
    timezone: str
    queue: str
    active: bool
    """Whether some live process can run it. If not, it is dormant."""
    paused: bool
    pause: Pause | None
    """Its own pause."""
    maintenance: Pause | None
    """The pause of all schedules, if that holds it."""
    next_fire: dt.datetime | None
    """With its jitter. `None` while paused, once it has ended, or until a run finishes."""
    pending: int
    running: int
    last_started: dt.datetime | None
    last_finished: dt.datetime | None
    last_success: dt.datetime | None
    last_duration: dt.timedelta | None
    failures: int
    """Failed attempts in a row."""
    last_error: str | None
    """A success clears it."""
    stuck: int
    """Running runs that have timed out or been cancelled, and have not returned."""
    handler: str | None
    """For a schedule made with `add`."""
    group: str | None
    args: Mapping[str, Any] = field(hash=False)
    problems: list[Problem] = field(hash=False)
    """What `health()` says of it."""

    @property
    def options(self) -> dict[str, Any]:
        """Every option, in a form that `add` takes. It is made on each use."""
        read: Callable[[], dict[str, Any]] = vars(self)["_read_options"]
        return {**read(), "args": deepcopy(self.args)}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_read_options": partial(dict, self.options)}


def status_from(fields: dict[str, Any], read_options: Callable[[], dict[str, Any]]) -> Status:
    fields["problems"] = [Problem(**it) for it in fields["problems"]]
    if fields["paused"]:
        _convert(fields, Pause, "pause", "maintenance")
    status = Status(**fields)
    vars(status)["_read_options"] = read_options
    return status


class Problem(str):
    """A sentence about something that is wrong."""

    kind: str
    """Such as `failing`, `missed` or `overdue`. docs/monitoring.md has them all."""
    schedule: str | None
    detail: str
    """The sentence without the schedule's name."""

    def __new__(
        cls, text: str, kind: str = "", schedule: str | None = None, detail: str = ""
    ) -> Self:
        problem = super().__new__(cls, text)
        problem.kind, problem.schedule, problem.detail = kind, schedule, detail or text
        return problem

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, schema_of: Callable[[type], Any]) -> Any:
        """Lets a FastAPI endpoint return `Health`."""
        return schema_of(str)


@dataclass(frozen=True)
class Health:
    ok: bool
    problems: list[Problem] = field(hash=False)

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Process:
    """A live process that runs schedules."""

    host: str
    pid: int
    started_at: dt.datetime
    last_seen: dt.datetime
    threads: int
    timer: bool
    version: str


@dataclass(frozen=True)
class Histogram:
    buckets: tuple[tuple[float, int], ...]
    """Each upper bound in seconds, with the count between it and the one before."""
    sum: float


@dataclass(frozen=True)
class Summary:
    """The whole store in a few numbers. Those from `outcomes` on count since it was created."""

    schedules: int
    dormant: int
    paused: int
    maintenance: Pause | None
    """The pause of all schedules, while it lasts."""
    failing: int
    trouble: Mapping[str, int] = field(hash=False)
    """How many problems there are of each kind."""
    pending: int
    running: int
    processes: int
    outcomes: Mapping[str, int] = field(hash=False)
    retries: int
    last_success: dt.datetime | None
    lateness: Histogram
    duration: Histogram


def summary_from(fields: dict[str, Any]) -> Summary:
    _convert(fields, Histogram, "lateness", "duration")
    _convert(fields, Pause, "maintenance")
    return Summary(**fields)


@dataclass(frozen=True)
class TimeEvent:
    """The start of an hour or a day, in the app's zone."""

    time: dt.datetime
    date: dt.date
    weekday: str
    hour: int


@dataclass(frozen=True)
class RunEvent:
    """Something that has happened to a run."""

    kind: RunEventKind
    schedule: str
    """Its schedule's name or, for a one-off, its handler's."""
    run: Run
    """As it was then. A late tick that no process has fired has a stand-in, with the id 0."""
