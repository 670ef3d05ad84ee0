"""The copy command."""

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import store_option


@click.command()
@click.argument("target")
@store_option
def copy(client: Client, target: str) -> None:
    """Copy a stopped store into an empty one of either kind."""
    count = client.copy_to(target)
    output.say(f"Copied {wording.counted(count, 'schedule')} to {Client(target).store}.")
