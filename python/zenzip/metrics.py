"""A collector for `prometheus_client`."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import accumulate
from typing import TYPE_CHECKING

from zenzip import _logs
from zenzip._app import App
from zenzip._client import Client
from zenzip._hosts import green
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

# Prometheus waits 10 s by default, and the store would wait 30 s for a silent server.
_PATIENCE = 4.0


class Collector(registry.Collector):
    """Reads the store at each scrape, so one collector covers every process that shares it.

    Args:
        store: An address, a `Client` or an `App`. By default `$ZENZIP_STORE`, else `zenzip.db`.
        schedules: Names that get series of their own, whatever the next two say.
        declared: Whether every declared schedule does.
        added: Whether every added schedule does.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Client | App | None = None,
        *,
        schedules: Iterable[str] = (),
        declared: bool = True,
        added: bool = False,
    ) -> None:
        if isinstance(schedules, str):
            raise TypeError(f"schedules is a list of names, such as [{schedules!r}]")
        self._client = store if isinstance(store, Client | App) else Client(store, create=False)
        self._names = list(dict.fromkeys(schedules))
        self._origins = [False] * declared + [True] * added
        self._reported: set[str] = set()
        self._lock = threading.Lock()
        self._reading: tuple[threading.Thread, Future[list[Metric]]] | None = None

    def describe(self) -> Iterator[Metric]:
        """Without this, registering would read the store, which may not exist yet."""
        yield _up(False)

    def collect(self) -> Iterator[Metric]:
        try:
            metrics = self._begin_reading().result(_PATIENCE)
        except (ZenzipError, TimeoutError, RuntimeError) as error:
            # Raising would fail the whole scrape, and lose the program's other metrics.
            reason = str(error) or f"the store has not answered within {_PATIENCE:g} s"
            _logs.write(logging.WARNING, f"metrics are unavailable: {reason}")
            metrics = [_up(False)]
        yield from metrics

    def _begin_reading(self) -> Future[list[Metric]]:
        """Scrapes share a read that is under way, so a silent server ties up only one thread."""
        future: Future[list[Metric]] = Future()

        def read() -> None:
            try:
                future.set_result(green.call(self._read))
            except Exception as error:
                future.set_exception(error)

        with self._lock:
            # After a fork, the thread is gone and its future will never be done.
            if not self._reading or self._reading[1].done() or not self._reading[0].is_alive():
                thread = threading.Thread(target=read, name="zenzip-metrics", daemon=True)
                thread.start()
                self._reading = thread, future
            return self._reading[1]

    def _read(self) -> list[Metric]:
        summary = self._client.summary()
        statuses = {
            status.name: status
            for added in self._origins
            for status in self._client.status(added=added)
        }
        unknown = []
        for name in self._names:
            try:
                statuses[name] = statuses.get(name) or self._client.status(name)
            except UnknownScheduleError as error:
                unknown.append(name)
                if name not in self._reported:
                    self._reported.add(name)
                    _logs.write(logging.WARNING, f"metrics: {error}")
        return [_up(True), *_totals(summary), *_by_schedule(statuses.values(), unknown)]


def _up(is_up: bool) -> Metric:
    return GaugeMetricFamily("zenzip_up", "Whether the store could be read.", int(is_up))


def _totals(summary: Summary) -> Iterator[Metric]:
    runs = CounterMetricFamily(
        "zenzip_runs", "Finished runs, and ticks that were skipped or missed.", labels=["outcome"]
    )
    for outcome, count in summary.outcomes.items():
        runs.add_metric([outcome], count)
    yield runs
    yield _trouble(summary)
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
        ("failing_schedules", "Schedules that health calls failing.", summary.failing),
        ("paused_schedules", "Schedules that are paused.", summary.paused),
        ("dormant_schedules", "Schedules that no live process can run.", summary.dormant),
    ]:
        yield GaugeMetricFamily(f"zenzip_{name}", meaning, value)


def _trouble(summary: Summary) -> Metric:
    gauge = GaugeMetricFamily("zenzip_trouble", "Problems that health reports.", labels=["kind"])
    for kind, count in summary.trouble.items():
        gauge.add_metric([kind], count)
    return gauge


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds, counts = zip(*histogram.buckets, strict=True)
    buckets = list(zip(map(floatToGoString, bounds), accumulate(counts), strict=True))
    return HistogramMetricFamily(f"zenzip_run_{name}_seconds", meaning, buckets, histogram.sum)


def _by_schedule(statuses: Iterable[Status], unknown: list[str]) -> list[GaugeMetricFamily]:
    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"zenzip_schedule_{name}", meaning, labels=["schedule", *labels])

    success = gauge("last_success_timestamp_seconds", "When it last succeeded.")
    failures = gauge("failures", "Its failed attempts in a row.")
    backlog = gauge("backlog_runs", "Its runs that wait to start or to retry.")
    trouble = gauge("trouble", "Present while it has a problem of this kind.", "kind")
    absent = gauge("unknown", "Present if it was asked for by name, and is not in the store.")
    for name in unknown:
        absent.add_metric([name], 1)
    for status in statuses:
        for kind in dict.fromkeys(problem.kind for problem in status.problems):
            trouble.add_metric([status.name, kind], 1)
        success.add_metric([status.name], _stamp(status.last_success))
        failures.add_metric([status.name], status.failures)
        backlog.add_metric([status.name], status.pending)
    return [success, failures, backlog, trouble, absent]


def _stamp(moment: datetime | None) -> float:
    """Zero for never, so that an alert on the time since then fires."""
    return moment.timestamp() if moment else 0
