"""Commands on a whole store: prune, backup and copy."""

import click

from zenzip import Client
from zenzip import _wording as wording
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
@json_option
@store_option
def prune(client: Client, older_than: str, as_json: bool) -> None:
    """Delete long-dormant schedules and spent one-off ones."""
    names = client.prune(older_than)
    if as_json:
        return output.json_array(names)
    output.say("\n".join([*names, f"Pruned {wording.counted(len(names), 'schedule')}."]))


@click.command()
@click.argument("destination", metavar="DEST")
@store_option
def backup(client: Client, destination: str) -> None:
    """Write a consistent copy of a live SQLite store to a new file."""
    if "://" in destination:
        raise click.UsageError("DEST is a file; to fill another store, use zenzip copy")
    client.backup(destination)
    output.say(f"Backed up {client.store} to {destination}.")


@click.command()
@click.argument("target")
@store_option
def copy(client: Client, target: str) -> None:
    """Copy a stopped store into an empty one of either kind."""
    count = client.copy_to(target)
    output.say(f"Copied {wording.counted(count, 'schedule')} to {Client(target).store}.")
