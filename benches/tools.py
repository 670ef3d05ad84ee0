"""Small things that scenarios share."""

import gc
import os
import statistics
import time
from collections.abc import Callable, Sequence, Sized
from typing import TypeAlias

import psutil

Figures: TypeAlias = dict[str, float]
# Names the factor by which a second try leaves more time for its set-up.
SLACK = "BENCH_SLACK"
NEVER = "0 0 0 29 2 *"


class TooSlowToSetUpError(Exception):
    """The schedules were due before they were all declared."""


def second_after(delay: float) -> tuple[int, str]:
    """A whole second that far ahead, and a cron expression that next fires then."""
    due = int(time.time() + delay * int(os.environ.get(SLACK, 1))) + 1
    moment = time.gmtime(due)
    return due, f"{moment.tm_sec} {moment.tm_min} {moment.tm_hour} * * *"


def sleep_until(moment: float) -> None:
    if moment < time.time():
        raise TooSlowToSetUpError
    time.sleep(moment - time.time())


def wait_for(calls: Sized, count: int, within: float = 900) -> None:
    deadline = time.monotonic() + within
    while len(calls) < count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {len(calls)} of {count} handlers were called")
        time.sleep(0.05)


def seconds_for(call: Callable[[], object], repeats: int = 1) -> float:
    """The median time that a call takes."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def resident_bytes() -> int:
    gc.collect()
    return int(psutil.Process().memory_info().rss)
