"""A durable job scheduler: it survives restarts, gets time zones right, and fires once."""

from importlib import import_module
from typing import TYPE_CHECKING

from zenzip import _core
from zenzip._app import App
from zenzip._client import Client
from zenzip._cron import Cron
from zenzip._declaring.command import Command
from zenzip._declaring.events import Subscription
from zenzip._tick import Signal, Tick
from zenzip.errors import (
    AbortedError,
    AlreadyRunningError,
    BlockingCallError,
    InvalidScheduleError,
    NotStartedError,
    Skip,
    StoreError,
    UnknownRunError,
    UnknownScheduleError,
    ZenzipError,
)

if TYPE_CHECKING:
    from zenzip import middleware as middleware
    from zenzip import testing as testing
    from zenzip._async_client import AsyncClient
    from zenzip._calendar import Calendar
    from zenzip.options import Addition, At, Duration, Job, Jobs, OneOff, Options
    from zenzip.values import (
        Attempt,
        Health,
        Note,
        Pause,
        Problem,
        Process,
        Run,
        RunEvent,
        Status,
        Summary,
        TimeEvent,
    )
else:

    def __getattr__(name: str) -> object:
        # These load on first use, because `datetime` and `dataclasses` are slow to import.
        if name in ("Addition", "At", "Duration", "Job", "Jobs", "OneOff", "Options"):
            return getattr(import_module("zenzip.options"), name)
        if name == "AsyncClient":
            return import_module("zenzip._async_client").AsyncClient
        if name == "Calendar":
            return import_module("zenzip._calendar").Calendar
        if name in __all__:
            return getattr(import_module("zenzip.values"), name)
        if name in ("dashboard", "django", "metrics", "middleware", "options", "testing"):
            return import_module(f"zenzip.{name}")
        raise AttributeError(f"module 'zenzip' has no attribute {name!r}")


__version__: str = _core.VERSION

__all__ = [
    "AbortedError",
    "Addition",
    "AlreadyRunningError",
    "App",
    "AsyncClient",
    "At",
    "Attempt",
    "BlockingCallError",
    "Calendar",
    "Client",
    "Command",
    "Cron",
    "Duration",
    "Health",
    "InvalidScheduleError",
    "Job",
    "Jobs",
    "NotStartedError",
    "Note",
    "OneOff",
    "Options",
    "Pause",
    "Problem",
    "Process",
    "Run",
    "RunEvent",
    "Signal",
    "Skip",
    "Status",
    "StoreError",
    "Subscription",
    "Summary",
    "Tick",
    "TimeEvent",
    "UnknownRunError",
    "UnknownScheduleError",
    "ZenzipError",
]
