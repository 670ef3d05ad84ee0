"""Options that several commands share."""

from datetime import UTC, datetime

import click

from zenzip import _core, _zones
from zenzip._client import Client

DEFAULT_LIMIT = 50
STORE_HELP = "A path or a PostgreSQL address.  [default: $ZENZIP_STORE, else zenzip.db]"


def _open(context: click.Context, _: click.Parameter, store: str | None) -> Client:
    store = context.find_root().params.get("store") if store is None else store
    return context.with_resource(Client(store, create=False))


def _seconds(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    return None if text is None else _core.seconds(option.opts[0], text)


def _refuse_store(context: click.Context, _: click.Parameter, target: str) -> str:
    if context.find_root().params.get("store") is not None:
        raise click.UsageError("an app names its own store; set ZENZIP_STORE instead of --store")
    return target


store_option = click.option(
    "--store", "-s", "client", metavar="STORE", callback=_open, help=STORE_HELP
)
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


def read_time(text: str, zone: str) -> datetime:
    """An instant from ISO 8601 text. Without an offset, it is a wall-clock time in `zone`."""
    if text == "now":
        return datetime.now(UTC)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.UsageError(
            f"{text!r} is not a time; write one such as 2027-03-01, 2027-03-01T09:30, "
            "2027-03-01T09:30+01:00 or now"
        ) from None
    if moment.tzinfo is not None:
        return moment
    first, second = (moment.replace(tzinfo=_zones.tzinfo(zone), fold=fold) for fold in (0, 1))
    if first.utcoffset() == second.utcoffset():
        return first
    fault = "happens twice" if first.timestamp() < second.timestamp() else "does not exist"
    raise click.UsageError(
        f"{text} {fault} in {zone}, as the clocks change; give an offset, as in {first.isoformat()}"
    )
