"""Runs each measurement in a process of its own, on a store of its own."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from benches.tools import SLACK, Figures, TooSlowToSetUpError


def python_for(who: str) -> str:
    """honker's wheel needs glibc 2.38, so another interpreter may be named for it."""
    return os.environ.get("HONKER_PYTHON", sys.executable) if who == "honker" else sys.executable


@cache
def has_honker() -> bool:
    check = "from honker import Scheduler, crontab; crontab('* * * * * *')"
    return subprocess.run([python_for("honker"), "-c", check], capture_output=True).returncode == 0


@contextmanager
def _empty_store(server: str | None) -> Iterator[str]:
    if server is None:
        with tempfile.TemporaryDirectory() as folder:
            yield os.path.join(folder, "bench.db")
        return
    import psycopg

    name = f"bench_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server.rpartition('/')[0]}/{name}"
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@cache
def measure(scenario: str, server: str | None = None, **arguments: Any) -> Figures:
    """`scenario` is `module.function`. With a `server`, the store is a database there."""
    for slack in ("1", "3"):
        with _empty_store(server) as store:
            order = json.dumps([scenario, {**arguments, "store": store}])
            command = [python_for(arguments.get("who", "")), "-m", "benches.runner", order]
            environment = os.environ | {"TZ": "UTC", SLACK: slack}
            done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if TooSlowToSetUpError.__name__ not in done.stderr:
            break
    if done.returncode != 0:
        raise RuntimeError(f"{scenario} {arguments} failed:\n{done.stderr[-3_000:]}")
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures


if __name__ == "__main__":
    path, keywords = json.loads(sys.argv[1])
    module, function = path.split(".")
    print(
        json.dumps(getattr(importlib.import_module(f"benches.{module}"), function)(**keywords)),
        flush=True,
    )
    # Not every contender can be stopped.
    os._exit(0)
