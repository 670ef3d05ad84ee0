"""What each call costs as the store grows."""

import itertools
import logging
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import zenzip
from benches.contenders import hit
from benches.tools import NEVER, Figures, percentile, resident_bytes, seconds_for
from zenzip.testing import Clock

PAST = datetime(2020, 1, 1, tzinfo=UTC)


def _fill(store: str, count: int) -> float:
    """Schedules as a service with many customers has them. Returns the seconds that it took."""
    zones = ["Europe/Berlin", "America/New_York", "Asia/Tokyo", "UTC"]
    digests = [
        {
            "name": f"digest:{n}",
            "handler": "h",
            "cron": f"0 {n % 24} 29 2 *",
            "timezone": zones[n % 4],
            "args": {"customer": n},
        }
        for n in range(count)
    ]
    with zenzip.Client(store) as client:
        return seconds_for(lambda: client.add_many(digests))


def _lateness(app: zenzip.App) -> list[float]:
    late: list[float] = []
    name = f"probe-{time.time_ns()}"
    app.handler(name, lambda tick: late.append(time.time() - tick.scheduled_at.timestamp()))
    app.add(name, {"every": "50ms"}, handler=name)
    time.sleep(4)
    app.remove(name)
    return late


def added(store: str, count: int) -> Figures:
    with multiprocessing.Pool(1) as elsewhere:
        figures = {"add_many": elsewhere.apply(_fill, [store, count])}
    app, numbers, again = zenzip.App(store), itertools.count(), itertools.count()
    app.handler("h", hit)
    figures["start"] = seconds_for(app.start)
    names = (f"digest:{n * 7919 % count}" for n in itertools.count())
    return figures | {
        "add": seconds_for(lambda: app.add(f"new:{next(numbers)}", NEVER, handler="h"), 200),
        "remove": seconds_for(lambda: app.remove(f"new:{next(again)}"), 200),
        "status": seconds_for(lambda: app.status(next(names)), 2_000),
        "lateness": percentile(_lateness(app), 0.5),
        "memory": resident_bytes(),
    }


def _fill_with_history(store: str, count: int) -> None:
    """Ten runs each, of which one in a thousand has failed."""
    logging.disable(logging.ERROR)
    clock = Clock(datetime.now(UTC) - timedelta(days=10))
    with zenzip.App(store, clock=clock, threads=1_024) as app:
        app.handler("h", lambda tick: 1 / (tick.run_id % 1_000))
        daily = {"handler": "h", "every": "1d"}
        app.add_many({"name": f"job-{n}", **daily} for n in range(count))
        clock.advance("10d")


def _client_calls(client: zenzip.Client) -> dict[str, Callable[[], object]]:
    return {
        "status(name)": lambda: client.status("job-7"),
        "status(prefix, limit=50)": lambda: client.status(prefix="job-5", limit=50),
        "status(search, limit=50)": lambda: client.status(search="-9999", limit=50),
        "history(name)": lambda: client.history("job-7"),
        "history()": client.history,
        "history(state='failed')": lambda: client.history(state="failed"),
        "pause, resume": lambda: (client.pause("job-7"), client.resume("job-7")),
        "trigger, cancel": lambda: client.cancel(client.trigger("unserved").id),
        "enqueue": lambda: client.enqueue("nobody's", delay="1d"),
        "backfill of 100": lambda: client.backfill("backfilled", PAST, PAST + timedelta(days=100)),
        "status(troubled=True, limit=50)": lambda: client.status(troubled=True, limit=50),
        "health": client.health,
        "summary": client.summary,
        "prune": client.prune,
    }


def _browse(store: str, for_ever: bool) -> Figures:
    from starlette.testclient import TestClient

    from zenzip.dashboard import create_dashboard

    browser = TestClient(create_dashboard(store, access=lambda request: True))
    pages = {
        "overview": "/",
        "timeline": "/timeline",
        "schedule": "/schedule?name=job-7",
        "runs": "/runs",
        "processes": "/processes",
    }
    while True:
        figures = {
            f"{name} page": seconds_for(lambda path=path: browser.get(path).raise_for_status(), 5)
            for name, path in pages.items()
        }
        if not for_ever:
            return figures


def looking(store: str, count: int) -> Figures:
    """Every Client call, command and page, and the lateness of a fire while pages are served."""
    with multiprocessing.Pool(1) as elsewhere:
        elsewhere.apply(_fill_with_history, [store, count])
    app, client = zenzip.App(store), zenzip.Client(store)
    app.handler("h", hit)
    app.start()
    for name in ("unserved", "backfilled"):
        client.add(name, "@daily", handler="nobody's")
    figures = {name: seconds_for(call, 7) for name, call in _client_calls(client).items()}
    figures |= _browse(store, for_ever=False)

    def command(*words: str) -> float:
        line = [sys.executable, "-m", "zenzip", *words, "--store", store]
        return seconds_for(lambda: subprocess.run(line, stdout=subprocess.DEVNULL), 3)

    for words in (
        ["status"],
        ["history"],
        ["health"],
        ["prune"],
        ["pause", "job-7"],
        ["trigger", "job-7"],
    ):
        figures[f"zenzip {words[0]}"] = command(*words)

    figures["lateness p99, alone"] = percentile(_lateness(app), 0.99)
    viewer = multiprocessing.get_context("spawn").Process(
        target=_browse, args=[store, True], daemon=True
    )
    viewer.start()
    time.sleep(1.5)
    figures["lateness p99, watched"] = percentile(_lateness(app), 0.99)
    viewer.kill()
    return figures
