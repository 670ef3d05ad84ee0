"""The prune command."""

import sys
import time

import click

from zenzip import _core
from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import json_option, store_option


@click.command()
@click.option(
    "--older-than",
    metavar="DURATION",
    default="7d",
    show_default=True,
    help="How long a schedule must have gone unserved.",
)
@click.option("--prefix", metavar="TEXT", help="Only names that start with this.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and delete nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@json_option
@store_option
def prune(
    client: Client, older_than: str, prefix: str | None, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Delete long-dormant schedules and added ones that have ended, with their history."""
    age = _core.seconds("--older-than", older_than)
    asks = sys.stdin.isatty() and not (yes or dry_run)
    if asks:
        began = time.monotonic()
        _confirm(client, client.prune(age, prefix=prefix, dry_run=True))
        # What has come of age since the list was made was not agreed to.
        age += time.monotonic() - began
    names = client.prune(age, prefix=prefix, dry_run=dry_run)
    if as_json:
        return output.json_array(names)
    for name in () if asks else names:
        output.say(name)
    output.say(
        f"{'Would prune' if dry_run else 'Pruned'} {wording.counted(len(names), 'schedule')}."
    )


def _confirm(client: Client, names: list[str]) -> None:
    if not names:
        return
    click.echo(wording.printable("\n".join(names)), err=True)
    if not client.processes():
        output.remark(
            "warning",
            "no process is running, so schedules that are still in the code count as unserved",
        )
    question = f"Delete {wording.counted(len(names), 'schedule')}, with all their history?"
    if not click.confirm(question, err=True):
        raise click.ClickException("nothing was deleted")
