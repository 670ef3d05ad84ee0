"""The notify command."""

import re
import socket

import click

from zenzip._alerts.message import Message
from zenzip._alerts.notifier import Notifier
from zenzip._app import lifecycle_of
from zenzip.cli import output
from zenzip.cli.loading import load_app

# Anything else may be a mistyped URL, which an error about a module would quote.
_APP = re.compile(r"([\w.]+|(?!.*://).+\.py)(:[\w.]+)?")


@click.command()
@click.argument("targets", metavar="[URL... | MODULE:APP]", nargs=-1)
def notify(targets: tuple[str, ...]) -> int:
    """Send a test message, by default to $ZENZIP_NOTIFY."""
    if len(targets) == 1 and _APP.fullmatch(targets[0]):
        notifier = lifecycle_of(load_app(targets[0])).notifier
    else:
        notifier = Notifier(targets or None)
    if not notifier:
        raise click.UsageError("there is no URL: give one, or set ZENZIP_NOTIFY or App(notify=)")
    body = f"`zenzip notify` sent this from {socket.gethostname()}. Alerts will arrive here too."
    status = 0
    for name, failure in notifier.send_to_each(Message("zenzip: a test message", body, "info")):
        if failure is None:
            output.say(f"Sent to {name}.")
        else:
            output.remark("error", f"could not notify {name}: {failure}")
            status = 1
    return status
