"""The check command."""

import sys
from contextlib import nullcontext, redirect_stdout

import click

from zenzip import _wording as wording
from zenzip.cli import output
from zenzip.cli.loading import load_app
from zenzip.cli.options import app_argument, json_option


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
