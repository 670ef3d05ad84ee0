"""The cron command."""

from __future__ import annotations

import os
import signal
from typing import TYPE_CHECKING

import click

from zenzip import _wording as wording
from zenzip._app import App, lifecycle_of
from zenzip.cli import output
from zenzip.cli.crontabs import crontab_options, reporting_errors
from zenzip.cli.listening import Address, listen_option
from zenzip.cli.options import json_option
from zenzip.cli.serve import serve, show_logs
from zenzip.errors import StoreError

if TYPE_CHECKING:
    from datetime import datetime

    from zenzip._declaring.crontab.syntax import Dialect
    from zenzip._declaring.crontab.table import Crontab, Job

# cron has no limit. Each running command takes one thread.
_MOST_AT_ONCE = 10_000


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@crontab_options
@click.option(
    "--drain",
    metavar="DURATION",
    default="20s",
    show_default=True,
    help="How long a stop lets running jobs finish.",
)
@listen_option
@click.option("--check", is_flag=True, help="Show what the files mean, and run nothing.")
@json_option
def cron(
    paths: tuple[str, ...],
    store: str | None,
    system: bool,
    dialect: Dialect,
    timezone: str | None,
    limits: dict[str, int],
    drain: str,
    listen: Address | None,
    check: bool,
    as_json: bool,
) -> None:
    """Run crontab files, or folders of them, and follow their changes."""
    from zenzip._declaring.crontab.table import Crontab

    if as_json and not check:
        raise click.UsageError("--json goes with --check")
    app = App(
        ":memory:" if check else store,
        timezone=timezone,
        threads=_MOST_AT_ONCE,
        limits=limits,
        drain=drain,
    )
    with reporting_errors():
        if check:
            declarer = lifecycle_of(app).store.declarer
            crontab = Crontab(paths, declarer, timezone or "local", system=system, dialect=dialect)
            crontab.read()
            return _show(crontab, as_json)
        show_logs()
        _reload_on_signals(app)
        app.include_crontab(*paths, system=system, dialect=dialect)
    try:
        serve(app, listen)
    except StoreError as error:
        if store is not None or os.environ.get("ZENZIP_STORE"):
            raise
        raise click.ClickException(
            f"{error}; name a place that can be written with --store, or keep no history with "
            "--store :memory:"
        ) from None


def _reload_on_signals(app: App) -> None:
    for number in signal.Signals:
        if number.name in ("SIGHUP", "SIGUSR2"):
            signal.signal(number, lambda number, frame: lifecycle_of(app).reload())


def _next_fire(job: Job) -> datetime | None:
    return next(iter(job.declaration.timing.ticks(None, 1)), None)


def _show(crontab: Crontab, as_json: bool) -> None:
    for remark in crontab.remarks:
        output.remark("warning", remark)
    jobs = crontab.jobs
    if as_json:
        return output.json_array(
            {
                "name": name,
                "line": job.line.number,
                "command": job.line.command,
                "stdin": job.line.stdin,
                "user": job.line.user,
                "env": job.line.env,
                "timezone": job.declaration.timezone,
                "description": job.declaration.description,
                "next_fire": _next_fire(job),
            }
            for name, job in jobs.items()
        )
    rows = [
        output.Row(
            [
                str(job.line.number),
                name,
                wording.relative(_next_fire(job)),
                wording.timing(job.declaration.description, job.declaration.timezone),
            ]
        )
        for name, job in jobs.items()
    ]
    if rows:
        output.table(["LINE", "SCHEDULE", "NEXT", "TIMING"], rows)
        output.say()
    output.say(f"{wording.counted(len(jobs), 'job')}, no errors.")
