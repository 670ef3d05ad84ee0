"""The tick command."""

import sys
from contextlib import nullcontext, redirect_stdout

import click

from zenzip.cli import output, tables
from zenzip.cli.loading import load_app
from zenzip.cli.options import app_argument, json_option
from zenzip.cli.serve import show_logs
from zenzip.values import Run


@click.command()
@app_argument
@json_option
def tick(target: str, as_json: bool) -> int:
    """Run what is due once, and exit: with 1 if an attempt failed."""
    # What handlers print must not get into the JSON.
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        app = load_app(target)
        show_logs()
        runs = app.tick()
    if as_json:
        output.json_array(runs)
    elif runs:
        tables.runs(runs)
    else:
        output.say("Nothing was due.")
    return _exit_status(runs)


def _exit_status(runs: list[Run]) -> int:
    """1 if an attempt failed, whether or not its run will be retried."""
    return int(any(run.error and run.state in ("failed", "pending") for run in runs))
