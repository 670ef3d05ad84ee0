"""A collector for `prometheus_client`. Its series do not grow with the number of schedules."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING

from zenzip._app import App
from zenzip._client import Client
from zenzip.errors import UnknownScheduleError, ZenzipError

try:
    from prometheus_client import registry
    from prometheus_client.core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        HistogramMetricFamily,
        Metric,
    )
    from prometheus_client.utils import floatToGoString
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "zenzip.metrics needs an extra: pip install 'zenzip[metrics]'", name=missing.name
    ) from None

if TYPE_CHECKING:
    import os
    from datetime import datetime

    from zenzip.values import Histogram, Status, Summary

__all__ = ["Collector"]

log = logging.getLogger("zenzip")


class Collector(registry.Collector):
    """Reads the store at each scrape, so one collector covers every process that shares it.

    Args:
        store: An address, a `Client` or an `App`. By default `$ZENZIP_STORE`, else `zenzip.db`.
        schedules: Names that also get series of their own.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Client | App | None = None,
        *,
        schedules: Iterable[str] = (),
    ) -> None:
        if isinstance(schedules, str):
            raise TypeError(f"schedules is a list of names, such as [{schedules!r}]")
        self._client = store if isinstance(store, Client | App) else Client(store, create=False)
        self._names = list(dict.fromkeys(schedules))

    def describe(self) -> Iterator[Metric]:
        """Without this, registering would read the store, which may not exist yet."""
        yield _up(False)

    def collect(self) -> Iterator[Metric]:
        try:
            summary, statuses = self._client.summary(), list(self._statuses())
        except ZenzipError as error:
            # Raising would fail the whole scrape, and lose the program's other metrics.
            log.warning("metrics are unavailable: %s", error)
            yield _up(False)
            return
        yield _up(True)
        yield from _totals(summary)
        if self._names:
            yield from _by_schedule(statuses)

    def _statuses(self) -> Iterator[Status]:
        for name in self._names:
            with suppress(UnknownScheduleError):
                yield self._client.status(name)


def _up(is_up: bool) -> Metric:
    return GaugeMetricFamily("zenzip_up", "Whether the store could be read.", int(is_up))


def _totals(summary: Summary) -> Iterator[Metric]:
    runs = CounterMetricFamily(
        "zenzip_runs", "Finished runs, and ticks that were skipped or missed.", labels=["outcome"]
    )
    for outcome, count in summary.outcomes.items():
        runs.add_metric([outcome], count)
    yield runs
    yield CounterMetricFamily("zenzip_retries", "Failed attempts due a retry.", summary.retries)
    yield _histogram(
        "lateness", "From when a timer run was due until it started.", summary.lateness
    )
    yield _histogram("duration", "How long attempts took.", summary.duration)
    for name, meaning, value in [
        (
            "last_success_timestamp_seconds",
            "When any run last succeeded.",
            _stamp(summary.last_success),
        ),
        ("backlog_runs", "Runs that wait to start or to retry.", summary.pending),
        ("running_runs", "Runs in progress.", summary.running),
        ("live_processes", "Processes that run schedules.", summary.processes),
        ("schedules", "Stored schedules.", summary.schedules),
        ("failing_schedules", "Schedules whose last attempt failed.", summary.failing),
        ("paused_schedules", "Schedules that are paused.", summary.paused),
        ("dormant_schedules", "Schedules that no live process can run.", summary.dormant),
    ]:
        yield GaugeMetricFamily(f"zenzip_{name}", meaning, value)


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds, counts = zip(*histogram.buckets, strict=True)
    buckets = list(zip(map(floatToGoString, bounds), accumulate(counts), strict=True))
    return HistogramMetricFamily(f"zenzip_run_{name}_seconds", meaning, buckets, histogram.sum)


def _by_schedule(statuses: list[Status]) -> list[GaugeMetricFamily]:
    def gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"zenzip_schedule_{name}", meaning, labels=["schedule"])

    success = gauge("last_success_timestamp_seconds", "When it last succeeded.")
    failures = gauge("failures", "Its failed attempts in a row.")
    backlog = gauge("backlog_runs", "Its runs that wait to start or to retry.")
    for status in statuses:
        success.add_metric([status.name], _stamp(status.last_success))
        failures.add_metric([status.name], status.failures)
        backlog.add_metric([status.name], status.pending)
    return [success, failures, backlog]


def _stamp(moment: datetime | None) -> float:
    """Zero for never, so that an alert on the time since then fires."""
    return moment.timestamp() if moment else 0
