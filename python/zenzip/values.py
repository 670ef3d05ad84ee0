"""What the control calls return. All of it is immutable, and every time is aware."""

from __future__ import annotations

import datetime as dt
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from zenzip import _core
from zenzip._tick import Cause
from zenzip.errors import ZenzipError

if TYPE_CHECKING:
    from zenzip._controls import Controls
    from zenzip.options import Duration

State: TypeAlias = Literal[
    "pending", "running", "succeeded", "failed", "cancelled", "skipped", "missed"
]


@dataclass(frozen=True)
class Run:
    """One run of a schedule, or one row for `count` ticks that were skipped or missed."""

    id: int
    schedule: str
    state: State
    scheduled_at: dt.datetime
    started_at: dt.datetime | None
    finished_at: dt.datetime | None
    attempt: int
    cause: Cause
    error: str | None
    """The traceback of a failure, or why the ticks did not run."""
    count: int

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_source"}

    @property
    def finished(self) -> bool:
        return self.state not in ("pending", "running")

    def wait(self, timeout: Duration | None = None) -> Run:
        """Returns this run once it has finished, retries included, or raises `TimeoutError`."""
        if self.finished:
            return self
        source = self._find_source()
        limit = float("inf") if timeout is None else _core.seconds("timeout", timeout)
        deadline, pauses = time.monotonic() + limit, _pauses()
        with source._blocking("run.wait()", "await run"):
            while not (run := source._fetch(self.id)).finished:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(f"run {run.id} of {run.schedule!r} is still {run.state}")
                time.sleep(min(next(pauses), left))
        return run

    def __await__(self) -> Generator[Any, None, Run]:
        return self._await().__await__()

    async def _await(self) -> Run:
        import asyncio

        run, pauses = self, _pauses()
        while not run.finished:
            await asyncio.sleep(next(pauses))
            run = await asyncio.to_thread(self._find_source()._fetch, self.id)
        return run

    def _find_source(self) -> Controls:
        source: Controls | None = vars(self).get("_source")
        if source is None:
            raise ZenzipError("a copied Run has no store; wait for client.run(run.id) instead")
        return source


def run_from(source: Controls, *fields: Any) -> Run:
    """A run that can be waited for, by asking `source`."""
    run = Run(*fields)
    if not run.finished:
        vars(run)["_source"] = source
    return run


def _pauses() -> Iterator[float]:
    """Any process may finish the run, so it is polled: soon at first, then at leisure."""
    pause = 0.0002
    while True:
        yield pause
        pause = min(pause * 1.5, 0.05)


@dataclass(frozen=True)
class Status:
    """How one schedule stands."""

    name: str
    spec: str
    """Its timing, in one canonical spelling."""
    description: str
    timezone: str
    queue: str
    active: bool
    """Whether some live process can run it. If not, it is dormant."""
    paused: bool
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


class Problem(str):
    """A sentence about something that is wrong."""

    kind: str
    """`overdue`, `stuck`, `failing`, `no_process`, `no_limit`, `unreadable` or `engine`."""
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
    failing: int
    pending: int
    running: int
    processes: int
    outcomes: Mapping[str, int] = field(hash=False)
    retries: int
    last_success: dt.datetime | None
    lateness: Histogram
    duration: Histogram


@dataclass(frozen=True)
class TimeEvent:
    """The start of an hour or a day, in the app's zone."""

    time: dt.datetime
    date: dt.date
    weekday: str
    hour: int
