"""The health command."""

import click

from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import json_option, store_option


@click.command()
@click.option(
    "--overdue",
    metavar="DURATION",
    default="1m",
    show_default=True,
    help="How late a tick may be.",
)
@json_option
@store_option
def health(client: Client, overdue: str, as_json: bool) -> int:
    """Say what is wrong, and exit with 1 if anything is."""
    report = client.health(overdue)
    if as_json:
        problems = [
            {"kind": it.kind, "schedule": it.schedule, "text": it} for it in report.problems
        ]
        output.say(output.as_json({"ok": report.ok, "problems": problems}))
    else:
        output.say("\n".join(report.problems) or "ok")
    return 0 if report.ok else 1
