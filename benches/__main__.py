"""Runs the scenarios and prints the tables. With --publish, it rewrites them in the manual."""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from benches import report, tables
from benches.runner import has_honker, measure
from support.cluster import MISSING, any_server

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
_Row = TypeVar("_Row")


def as_they_come(rows: Iterable[_Row]) -> list[_Row]:
    done = []
    for row in rows:
        print(row, file=sys.stderr, flush=True)
        done.append(row)
    return done


def machine() -> str:
    names = ["zenzip", "apscheduler", "dbos", "cronsim"]
    versions = ", ".join(f"{name} {version(name)}" for name in names)
    system = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    return f"Measured on {system}, Python {platform.python_version()}; {versions}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="small sizes, for CI")
    parser.add_argument("--publish", action="store_true", help=f"rewrite {PAGE.name} and its chart")
    options = parser.parse_args()
    short = options.short
    if not has_honker():
        print("honker 0.5 is not installed, so it is left out; see HONKER_PYTHON in the manual.")

    with any_server() as server:
        if server is None:
            print(f"PostgreSQL is left out: {MISSING}.")
        stores = {"SQLite": None} | ({"PostgreSQL": server} if server else {})
        duels = as_they_come(tables.duels(short, server))
        added, looked_at = (
            ([100, 1_000], [100, 1_000])
            if short
            else ([1_000, 100_000, 1_000_000], [10_000, 100_000])
        )
        groups = {
            "time per run": lambda url: tables.loads(short, url),
            "added schedules": lambda url: tables.sizes("added", added, url),
            "ten runs each in history": lambda url: tables.sizes("looking", looked_at, url),
        }
        parts = [machine(), report.duel_table(duels)]
        for title, rows in groups.items():
            parts.append(
                report.growth_table(
                    title, {name: as_they_come(rows(url)) for name, url in stores.items()}
                )
            )
    small = measure("loads.small_things")
    parts.append("\n".join(f"- {what}: {report.show(took, 's')}" for what, took in small.items()))

    text = "\n\n".join(parts)
    print(text)
    if options.publish:
        between = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
        PAGE.write_text(between.sub(lambda _: text + "\n", PAGE.read_text("utf-8")), "utf-8")
        report.chart(duels, PAGE.with_suffix(".svg"))


main()
