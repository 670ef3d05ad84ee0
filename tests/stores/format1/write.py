"""Writes the stores in this folder. Run it with zenzip as of commit b30bf87, which has format 1:

    PYTHONPATH=path/to/that/build:tests python tests/stores/format1/write.py

Each `.sql` file is a dump of a store whose process was killed. The `.json` file beside it is what
that version then read from the store.
"""

import json
import multiprocessing
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import zenzip
from support import at, cluster
from zenzip.testing import Clock

START, END = at("2027-01-04"), at("2027-01-04T05:30")


def fill(store):
    sys.tracebacklimit = 0  # Frames would name paths on this machine.
    clock = Clock(START)
    with zenzip.App(store, clock=clock, history=300) as earlier:
        earlier.schedule("dropped", "@hourly", lambda: None)
        clock.advance("1h")

    app = zenzip.App(store, clock=clock, history=20, limits={"g": 2})
    app.schedule("wrapped", "*/10 * * * *", lambda tick: 1 / tick.scheduled_at.minute)
    app.schedule("jittered", "0 9 * * *", print, timezone="Europe/Berlin", jitter="30m")
    app.schedule("paused", "@hourly", lambda: None, args={"é": [1, None]})
    app.schedule("retrying", {"once": END}, lambda: 1 / 0, retries=5, backoff="10m", group="g")
    app.schedule("running", "@hourly", lambda tick: tick.signal.wait())
    app.handler("h", lambda tick: tick.signal.wait())
    app.start()
    app.add("backlog", "@daily", handler="elsewhere", args={"n": 1}, overlap="queue")
    app.add("removed", {"once": clock.now}, handler="h")
    app.backfill("backlog", at("2026-01-01"), at("2026-06-01"))
    clock.advance("2h")
    app.remove("removed")
    app.pause("paused")
    app.cancel(app.trigger("backlog").id)
    clock.jump("90m")
    clock.advance(END - clock.now)
    os._exit(0)


def read(store):
    with zenzip.Client(store, clock=Clock(END)) as client:
        statuses, summary = client.status(), client.summary()
        history = client.history(limit=None)
        return {
            "statuses": [asdict(status) for status in statuses],
            "history": [asdict(run) for run in history if run.schedule != "(removed)"],
            "totals": {name: getattr(summary, name) for name in ("outcomes", "retries")},
        }


def write(kind, store, dump):
    child = multiprocessing.get_context("spawn").Process(target=fill, args=[store])
    child.start()
    child.join()
    # The machine that wrote it is of no interest.
    text = re.sub(r'"host":"[^"]*"', '"host":"old-host"', dump())
    text = re.sub(r'"pid_space":"[^"]*"', '"pid_space":null', text)
    Path(__file__).with_name(f"{kind}.sql").write_text(text)
    seen = json.dumps(read(store), default=str).replace('}, {"', '},\n{"')
    Path(__file__).with_name(f"{kind}.json").write_text(seen + "\n")


def dump_sqlite(path):
    marks = ["PRAGMA application_id = 2054842736;", "PRAGMA user_version = 1;"]
    return "\n".join([*sqlite3.connect(path).iterdump(), *marks, ""])


def dump_postgres(url):
    options = ["--schema=format1", "--inserts", "--no-owner", "--no-privileges"]
    text = subprocess.check_output([cluster.find_program("pg_dump"), *options, url], text=True)
    return re.sub(r"^(--.*|\\.*)?\n", "", text, flags=re.MULTILINE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, cluster.any_server() as url:
        path = os.path.join(folder, "zenzip.db")
        write("sqlite", path, lambda: dump_sqlite(path))
        write("postgres", cluster.with_options(url, schema="format1"), lambda: dump_postgres(url))
