"""What the commands that read crontab files share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from zenzip.cli import output
from zenzip.cli.options import address_option

_F = TypeVar("_F", bound=Callable[..., Any])


def _limits(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    try:
        return {group: int(limit) for group, limit in (it.rsplit("=", 1) for it in given)}
    except ValueError:
        raise click.BadParameter("write a group and a number, such as reports=2") from None


_OPTIONS = [
    address_option,
    click.option("--system", is_flag=True, help="Each line names its user, as in /etc/crontab."),
    click.option(
        "--dialect", type=click.Choice(["cron", "supercronic"]), default="cron", show_default=True
    ),
    click.option("--timezone", "--tz", "-z", metavar="ZONE", help="[default: the machine's]"),
    click.option(
        "--limit",
        "limits",
        metavar="GROUP=N",
        multiple=True,
        callback=_limits,
        help="Run N jobs of a group at once, at most.",
    ),
]


def crontab_options(command: _F) -> _F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Prints each of a crontab's errors on a line of its own."""
    from zenzip._declaring.crontab.table import CrontabError

    try:
        yield
    except CrontabError as error:
        for line in str(error).split("\n"):
            output.remark("error", line)
        raise click.exceptions.Exit(1) from None
