"""The next command."""

from datetime import datetime, timedelta
from itertools import islice

import click

from zenzip import _wording as wording
from zenzip import _zones
from zenzip._cron import Cron
from zenzip.cli import output
from zenzip.cli.options import json_option, read_time


@click.command("next")
@click.argument("expression")
@click.option("--timezone", "--tz", "-z", metavar="ZONE", default="UTC", show_default=True)
@click.option(
    "--count",
    "--limit",
    "-n",
    type=click.IntRange(1, 100_000),
    metavar="N",
    default=10,
    show_default=True,
    help="How many fires to list.",
)
@click.option("--after", "--from", metavar="TIME", default="now", help="List fires after this.")
@json_option
def next_fires(expression: str, timezone: str, count: int, after: str, as_json: bool) -> None:
    """Explain a quoted cron expression, and list its fires."""
    cron = Cron(expression, timezone)
    start = read_time(after, cron.timezone)
    fires = list(islice(cron.iter(start), count))
    if as_json:
        return output.json_array(fires)

    output.say(f"{cron.describe()} ({cron.timezone})\n")
    previous = start.astimezone(_zones.tzinfo(cron.timezone))
    for fire in fires:
        if change := _clock_change(previous, fire):
            output.say(f"  -- {change} --")
        output.say(f"{wording.absolute(fire):<28}  {wording.relative(fire)}")
        previous = fire


def _clock_change(before: datetime, after: datetime) -> str | None:
    shift = (
        (after.utcoffset() or timedelta()) - (before.utcoffset() or timedelta())
    ).total_seconds()
    if shift == 0:
        return None
    way = "forward" if shift > 0 else "back"
    return (
        f"clock change: {way} {wording.brief_duration(abs(shift))}, from {before:%Z} to {after:%Z}"
    )
