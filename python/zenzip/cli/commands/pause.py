"""The pause and resume commands."""

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import store_option


@click.command()
@click.argument("name")
@store_option
def pause(client: Client, name: str) -> None:
    """Hold a schedule's ticks, pending runs and retries."""
    client.pause(name)
    output.say(f"Paused {name}.")


@click.command()
@click.argument("name")
@store_option
def resume(client: Client, name: str) -> None:
    """Continue a paused schedule from now, without catching up."""
    client.resume(name)
    fire = client.status(name).next_fire
    output.say(f"Resumed {name}." + (f" Next fire: {wording.relative(fire)}." if fire else ""))
