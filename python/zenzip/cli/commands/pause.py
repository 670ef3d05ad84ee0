"""The pause and resume commands."""

import click

from zenzip import _facts, _typed_times
from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import reason_option, store_option, zone_of

_all_option = click.option(
    "--all", "-a", "everything", is_flag=True, help="Maintenance: every schedule and one-off."
)


def _require_one(name: str | None, everything: bool) -> None:
    if everything == (name is not None):
        raise click.UsageError("give a schedule's name, or --all")


@click.command()
@click.argument("name", required=False)
@_all_option
@click.option("--until", "--for", metavar="TIME", help="Such as 06:00, 2h or 2027-03-01T06:00.")
@reason_option
@store_option
def pause(
    client: Client, name: str | None, everything: bool, until: str | None, reason: str | None
) -> None:
    """Hold a schedule's ticks, pending runs and retries, or those of all."""
    _require_one(name, everything)
    end = (
        None if until is None else _typed_times.nearest(until, zone_of(client, name), is_ahead=True)
    )
    how_long = f" until {_facts.moment(end)}" if end else ""
    if name is not None:
        client.pause(name, until=end, reason=reason)
        return output.say(f"Paused {name}{how_long}.")
    if earlier := client.summary().maintenance:
        output.remark("warning", f"this replaces the maintenance {_facts.of_pause(earlier)}")
    client.pause_all(until=end, reason=reason)
    output.say(f"Paused everything{how_long}. End it with: zenzip resume --all")
    if running := client.summary().running:
        output.say(
            f"Still running: {wording.counted(running, 'run')}; see zenzip history --state running"
        )


@click.command()
@click.argument("name", required=False)
@_all_option
@click.option(
    "--catch-up", is_flag=True, help="Apply each schedule's catchup to the ticks of the pause."
)
@store_option
def resume(client: Client, name: str | None, everything: bool, catch_up: bool) -> None:
    """Continue a paused schedule, or end maintenance."""
    _require_one(name, everything)
    if name is not None:
        client.resume(name, catch_up=catch_up)
        fire = client.status(name).next_fire
        coming = f" Next fire: {wording.relative(fire)}." if fire and not catch_up else ""
        return output.say(f"Resumed {name}.{coming}")
    was_on = client.resume_all(catch_up=catch_up)
    output.say("Ended the maintenance." if was_on else "There is no maintenance to end.")
    if left := client.summary().paused:
        output.say(f"Still paused singly: {wording.counted(left, 'schedule')}.")
