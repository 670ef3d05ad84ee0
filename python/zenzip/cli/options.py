"""Options that several commands share."""

import click

from zenzip import _core
from zenzip._client import Client
from zenzip.errors import UnknownScheduleError

DEFAULT_LIMIT = 50
STORE_HELP = "A path or a PostgreSQL address.  [default: $ZENZIP_STORE, else zenzip.db]"


def _address(context: click.Context, _: click.Parameter, store: str | None) -> str | None:
    """--store may also stand before the command's name."""
    return context.find_root().params.get("store") if store is None else store


def _open(context: click.Context, option: click.Parameter, store: str | None) -> Client:
    return context.with_resource(Client(_address(context, option, store), create=False))


def _seconds(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    return None if text is None else _core.seconds(option.opts[0], text)


def _refuse_store(context: click.Context, _: click.Parameter, target: str) -> str:
    if context.find_root().params.get("store") is not None:
        raise click.UsageError("an app names its own store; set ZENZIP_STORE instead of --store")
    return target


store_option = click.option(
    "--store", "-s", "client", metavar="STORE", callback=_open, help=STORE_HELP
)
address_option = click.option("--store", "-s", metavar="STORE", callback=_address, help=STORE_HELP)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
timeout_option = click.option(
    "--timeout",
    metavar="DURATION",
    callback=_seconds,
    help="Wait this long at most, even if no process is live yet. Implies --wait.",
)
limit_option = click.option(
    "--limit",
    "-n",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Show N at most.  [default: {DEFAULT_LIMIT}; with --json, all]",
)
app_argument = click.argument("target", metavar="MODULE:APP", callback=_refuse_store)
reason_option = click.option("--reason", "-m", metavar="TEXT", help="Why, for the record.")


def zone_of(client: Client, name: str | None) -> str:
    """The zone for a time without an offset: the schedule's, or else this machine's."""
    try:
        return "local" if name is None else client.status(name).timezone
    except UnknownScheduleError:
        return "local"
