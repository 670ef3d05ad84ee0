"""The remove command."""

import click

from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import store_option


@click.command()
@click.argument("name")
@store_option
def remove(client: Client, name: str) -> None:
    """Delete an added schedule, with its pending runs and history."""
    client.remove(name)
    output.say(f"Removed {name}.")
