"""The backup command."""

import click

from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import store_option


@click.command()
@click.argument("destination", metavar="DEST")
@store_option
def backup(client: Client, destination: str) -> None:
    """Write a consistent copy of a live SQLite store to a new file."""
    if "://" in destination:
        raise click.UsageError("DEST is a file; to fill another store, use zenzip copy")
    client.backup(destination)
    output.say(f"Backed up {client.store} to {destination}.")
