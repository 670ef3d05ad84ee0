"""Scenarios that every contender runs. Each call has a process and an empty store to itself."""

import subprocess
import threading
import time
from collections import deque
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

from benches.contenders import CONTENDERS, calls
from benches.runner import python_for
from benches.tools import (
    NEVER,
    Figures,
    percentile,
    resident_bytes,
    second_after,
    seconds_for,
    sleep_until,
    wait_for,
)

EVERY_SECOND = "* * * * * *"
# A generous guess at the seconds that declaring one schedule takes.
SET_UP = {"APScheduler, memory": 2e-4, "APScheduler, SQL": 1.2e-3, "DBOS": 2.5e-3, "honker": 6e-5}


def burst(who: str, store: str, count: int) -> Figures:
    """From the instant at which all are due to the last handler call."""
    contender = CONTENDERS[who](store)
    due, cron = second_after(1.5 + 4 * (who == "DBOS") + count * SET_UP.get(who, 4e-5))
    contender.start([cron] * count)
    sleep_until(due - 0.2)
    wait_for(calls, count)
    return {"rate": count / (max(calls) - due)}


def sustained(who: str, store: str, count: int, warm_up: int, seconds: int) -> Figures:
    """`count` if 99% of the calls owed in each second came within that second, else 0."""
    CONTENDERS[who](store).start([EVERY_SECOND] * count)
    start = int(time.time()) + 2 + warm_up
    sleep_until(start - 0.05)
    del calls[:]
    sleep_until(start + seconds)
    per_second = [0] * (seconds + 2)
    for moment in calls[:]:
        per_second[min(int(moment) - start, seconds) if moment >= start else -1] += 1
    on_time = sum(min(made, count) for made in per_second[:seconds]) / (count * seconds)
    return {"schedules": count if on_time >= 0.99 else 0, "on time": on_time}


def lateness(who: str, store: str, count: int, seconds: int) -> Figures:
    CONTENDERS[who](store).start([EVERY_SECOND] * count)
    sleep_until(int(time.time()) + 2.5)
    del calls[:]
    time.sleep(seconds)
    late = [moment % 1 for moment in calls]
    return {"p50": percentile(late, 0.5), "p99": percentile(late, 0.99)}


def start_up(who: str, store: str, count: int, exists: bool) -> Figures:
    if exists:
        before = f"from benches.duels import *; start_up({who!r}, {store!r}, {count}, False)"

        subprocess.run([python_for(who), "-c", before], check=True)
    contender = CONTENDERS[who](store)
    crons = [f"0 {number % 60} 3 29 2 *" for number in range(count)]
    return {"time": seconds_for(lambda: contender.start(crons))}


def importing(who: str, store: str) -> Figures:

    module = "apscheduler.schedulers.background" if who.startswith("APS") else who
    timed = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    times = [float(subprocess.check_output([python_for(who), "-c", timed])) for _ in range(11)]
    return {"time": percentile(times, 0.5)}


def idle(who: str, store: str, count: int, seconds: int) -> Figures:
    """Wake-ups a second, from the kernel's count of each thread's context switches."""

    def switches() -> dict[int, int]:
        statuses = {
            int(task.name): (task / "status").read_text()
            for task in Path("/proc/self/task").iterdir()
        }
        return {
            tid: int(text.split("\nvoluntary_ctxt_switches:")[1].split()[0])
            for tid, text in statuses.items()
        }

    CONTENDERS[who](store).start([NEVER] * count)
    time.sleep(2)
    before = switches()
    time.sleep(seconds)
    woken = {tid: total - before.get(tid, 0) for tid, total in switches().items()}
    del woken[threading.get_native_id()]
    in_python = sum(woken.get(thread.native_id or 0, 0) for thread in threading.enumerate())
    return {"all": sum(woken.values()) / seconds, "python": in_python / seconds}


def memory(who: str, store: str, count: int, all_differ: bool) -> Figures:
    """Growth of the resident set, over a scheduler that is already running one schedule."""
    CONTENDERS[who](f"{store}.warm").start([NEVER])
    numbers = range(count) if all_differ else [0] * count
    crons = (f"{n % 60} {n // 60 % 60} {n // 3600 % 24} {n // 86_400 + 1} 2 *" for n in numbers)
    contender, before = CONTENDERS[who](store), resident_bytes()
    contender.start(crons)
    time.sleep(1)
    return {"bytes": (resident_bytes() - before) / count}


def next_fire(who: str, store: str, expression: str) -> Figures:
    from cronsim import CronSim

    from zenzip import Cron

    start = datetime(2027, 1, 1, tzinfo=UTC).astimezone(ZoneInfo("Europe/Berlin"))

    def iterate() -> None:
        fires = (
            Cron(expression, start.tzinfo).iter(start)
            if who == "zenzip"
            else CronSim(expression, start)
        )
        deque(islice(fires, 500), 0)

    return {"time": seconds_for(iterate, 21) / 500}
