"""zenzip alone, under each kind of load. Each returns seconds per run."""

import logging
import multiprocessing
import time
import timeit
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import zenzip
from benches.contenders import async_hit, calls, hit
from benches.tools import NEVER, Figures, second_after, seconds_for, sleep_until, wait_for
from zenzip.middleware import WSGINudge
from zenzip.testing import Clock

ZONES = ["Europe/Berlin", "America/New_York", "Asia/Tokyo", "Australia/Sydney", "America/Santiago"]


def block() -> None:
    time.sleep(0.01)
    hit()


def fail_once(tick: zenzip.Tick) -> None:
    if tick.attempt == 1:
        raise ValueError("again")
    hit()


def log_a_line() -> None:
    logging.getLogger("job").critical("done")
    hit()


def read_tick(tick: zenzip.Tick) -> None:
    if tick.args["n"] >= 0 and tick.scheduled_at:
        hit()


def all_different(number: int, cron: str) -> dict[str, Any]:
    """The number picks the hours, beside the one in which the burst falls in that zone."""
    second, minute, hour, *_ = cron.split()
    zone = ZONES[number % len(ZONES)]
    local = (
        datetime.now(UTC).replace(hour=int(hour)).astimezone(zenzip.Cron(cron, zone).next().tzinfo)
    )
    hours = ",".join(str((local.hour + 1 + bit) % 24) for bit in range(22) if number >> bit & 1)
    return {"cron": f"{second} {minute} {local.hour},{hours or local.hour} * * *", "timezone": zone}


KINDS: dict[str, tuple[str, Callable[..., object], Callable[[int, str], dict[str, Any]]]] = {
    "plain": ("plain", hit, lambda number, cron: {"cron": cron}),
    "async": ("async handlers", async_hit, lambda number, cron: {"cron": cron}),
    "args": (
        "handlers that read their args",
        read_tick,
        lambda number, cron: {"cron": cron, "args": {"n": number}},
    ),
    "output": ("handlers that log a line", log_a_line, lambda number, cron: {"cron": cron}),
    "different": ("all-different expressions, five zones", hit, all_different),
    "jitter": ("jitter of 5 ms", hit, lambda number, cron: {"cron": cron, "jitter": "5ms"}),
    "retry": (
        "one failure and a retry each",
        fail_once,
        lambda number, cron: {"cron": cron, "retries": 1, "backoff": "1ms"},
    ),
    "group": ("a group of 16", hit, lambda number, cron: {"cron": cron, "group": "g"}),
    "blocking": ("handlers that block for 10 ms", block, lambda number, cron: {"cron": cron}),
}


def due_at_once(store: str, count: int, kind: str) -> Figures:
    logging.disable(logging.ERROR)
    logging.getLogger("job").addHandler(logging.NullHandler())
    _, handler, options = KINDS[kind]
    with zenzip.App(store, limits={"g": 16}) as app:
        app.handler("h", handler)
        due, cron = second_after(1 + count * 8e-5)
        app.add_many({"name": f"job-{n}", "handler": "h", **options(n, cron)} for n in range(count))
        sleep_until(due)
        wait_for(calls, count)
    return {"time": (max(calls) - due) / count}


def backlog(store: str, count: int) -> Figures:
    """One schedule's queue, which runs one at a time."""
    with zenzip.App(store) as app:
        app.schedule("x", "@hourly", hit, overlap="queue")
        start, began = datetime(2020, 1, 1, tzinfo=UTC), time.time()
        app.backfill("x", start, start + timedelta(hours=count))
        wait_for(calls, count)
    return {"time": (max(calls) - began) / count}


def one_offs(store: str, count: int) -> Figures:
    """From the start of an app that finds them all due."""
    with zenzip.Client(store) as client:
        client.enqueue_many({"handler": "h", "args": {"n": n}} for n in range(count))
    app, began = zenzip.App(store), time.time()
    app.handler("h", hit)
    with app:
        wait_for(calls, count)
    return {"time": (max(calls) - began) / count}


def failures(store: str, count: int, is_heard: bool) -> Figures:
    """Until every one-off has failed or, with a listener, until that has heard of them all."""

    def fail() -> None:
        if not is_heard:
            hit()
        raise ValueError("no")

    logging.disable(logging.ERROR)
    with zenzip.Client(store) as client:
        client.enqueue_many([{"handler": "h"}] * count)
    app, began = zenzip.App(store), time.time()
    app.handler("h", fail)
    if is_heard:
        app.on("run:failed", hit)
    with app:
        wait_for(calls, count)
    return {"time": (max(calls) - began) / count}


def enqueueing(store: str, count: int) -> Figures:
    mappings = [{"handler": "h", "args": {"n": n}} for n in range(count)]
    with zenzip.Client(store) as client:
        client.enqueue("h")
        return {"time": seconds_for(lambda: client.enqueue_many(mappings)) / count}


def catch_up(store: str, count: int) -> Figures:
    """From the start of an app that has been down for a day."""
    logging.disable(logging.ERROR)
    yesterday = Clock(datetime.now(UTC) - timedelta(days=1))
    with zenzip.Client(store, clock=yesterday) as client:
        options = {"handler": "h", "catchup": "run_once", "timezone": "Europe/Berlin"}
        minute = (datetime.now(UTC).minute + 30) % 60
        client.add_many(
            {"name": f"job-{n}", "cron": f"{minute} * * * *", **options} for n in range(count)
        )
    app, began = zenzip.App(store), time.time()
    app.handler("h", hit)
    with app:
        wait_for(calls, count)
    return {"time": (max(calls) - began) / count}


def _share(store: str, due: int, results: "multiprocessing.Queue[tuple[int, float]]") -> None:
    app = zenzip.App(store)
    app.handler("h", hit)
    with app:
        time.sleep(max(due - time.time(), 0))
        seen = -1
        while seen < len(calls):
            seen = len(calls)
            time.sleep(1.5)
    results.put((len(calls), max(calls, default=0)))


def processes(store: str, count: int, processes: int) -> Figures:
    due, cron = second_after(2 + count * 4e-5)
    with zenzip.Client(store) as client:
        client.add_many({"name": f"job-{n}", "handler": "h", "cron": cron} for n in range(count))
    results: multiprocessing.Queue[tuple[int, float]] = multiprocessing.Queue()
    for _ in range(processes):
        multiprocessing.Process(target=_share, args=[store, due, results]).start()
    sleep_until(due - 0.5)
    counts, ends = zip(*(results.get(timeout=600) for _ in range(processes)), strict=True)
    if sum(counts) != count:
        raise RuntimeError(f"{sum(counts)} runs for {count} ticks")
    return {"time": (max(ends) - due) / count, "share": max(counts) / count}


def small_things(store: str) -> Figures:
    def site(environ: object, start_response: object) -> list[bytes]:
        return []

    def per_request(call: Callable[[Any, Any], object]) -> float:
        return min(timeit.repeat(lambda: call(None, None), number=200_000, repeat=5)) / 200_000

    clock, figures = Clock(), {}
    with zenzip.App(":memory:", clock=clock) as app:
        app.schedule("x", "@hourly", hit)
        figures["A year of an hourly job on the test clock"] = seconds_for(
            lambda: clock.advance("365d")
        )
    with zenzip.App(store, timer=False) as app:
        added = per_request(WSGINudge(site, app)) - per_request(site)
        figures["What `WSGINudge` adds to a request, its own call included"] = added
        for count in (10, 100_000):
            app.handler(f"h{count}", hit)
            app.add_many(
                {"name": f"job-{n}", "handler": f"h{count}", "cron": NEVER} for n in range(count)
            )
            figures[f"`run_due()` with nothing due among {count:,}"] = seconds_for(
                app.run_due, 5_000
            )
    return figures
