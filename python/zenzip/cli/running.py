"""Commands that load an app: run, tick and check."""

import sys
from contextlib import nullcontext, redirect_stdout

import click

from zenzip import _wording as wording
from zenzip.cli import output, tables
from zenzip.cli.loading import load_app
from zenzip.cli.options import json_option
from zenzip.cli.serve import serve, show_logs


def _refuse_store(context: click.Context, _: click.Parameter, target: str) -> str:
    if context.find_root().params.get("store") is not None:
        raise click.UsageError("an app names its own store; set ZENZIP_STORE instead of --store")
    return target


app_argument = click.argument("target", metavar="MODULE:APP", callback=_refuse_store)


@click.command()
@app_argument
def run(target: str) -> None:
    """Run an app until SIGINT or SIGTERM, and then drain it."""
    serve(load_app(target))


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
    return int(any(run.error and run.state in ("failed", "pending") for run in runs))


@click.command()
@app_argument
@json_option
def check(target: str, as_json: bool) -> None:
    """Validate an app's schedules without touching its store."""
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        declared = load_app(target).check()
    if as_json:
        fields = ("name", "description", "timezone")
        return output.json_array({key: getattr(it, key) for key in fields} for it in declared)
    if declared:
        rows = [
            output.Row([it.name, wording.timing(it.description, it.timezone)]) for it in declared
        ]
        output.table(["SCHEDULE", "TIMING"], rows)
        output.say()
    output.say(f"{wording.counted(len(declared), 'schedule')}, no problems.")
