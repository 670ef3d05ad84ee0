"""The show command."""

import click

from zenzip import _facts
from zenzip import _wording as wording
from zenzip._client import Client
from zenzip._control.calls import neighbours
from zenzip.cli import output, tables
from zenzip.cli.options import json_option, store_option


@click.command()
@click.argument("run_id")
@json_option
@store_option
def show(client: Client, run_id: str, as_json: bool) -> None:
    """Show one run in full, with each attempt's error and output."""
    run = client.run(run_id)
    attempts, (before, after) = client.attempts(run.id), neighbours(client, run.id)
    if as_json:
        more = {"attempts": attempts, "before": before, "after": after}
        return output.json_array([output.fields_of(run) | more])
    head = {"Run": str(run.id), "Of": run.schedule, "State": run.state}
    output.facts(head | _facts.of_run(run))
    for title, runs in (("It follows", before), ("It led to", after)):
        if runs:
            output.say(f"\n{title}")
            tables.runs(runs)
    for attempt in attempts:
        output.say(f"\nAttempt {attempt.number}: {attempt.state}, {wording.circumstances(attempt)}")
        for title, text in (("Output", attempt.output), ("Error", attempt.error)):
            if text:
                output.say(f"  {title}:\n    " + text.rstrip("\n").replace("\n", "\n    "))
