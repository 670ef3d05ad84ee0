"""The prune command."""

import click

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
@json_option
@store_option
def prune(client: Client, older_than: str, as_json: bool) -> None:
    """Delete long-dormant schedules and added ones that have ended."""
    names = client.prune(older_than)
    if as_json:
        return output.json_array(names)
    output.say("\n".join([*names, f"Pruned {wording.counted(len(names), 'schedule')}."]))
