"""Gathers the commands, and turns every mistake into one line."""

import io
import re
import sys
from typing import NoReturn

import click

from zenzip import _core
from zenzip._typed_times import BadTimeError
from zenzip.cli import output
from zenzip.cli.commands import (
    backfill,
    backup,
    cancel,
    check,
    copy,
    cron,
    dashboard,
    health,
    history,
    logs,
    notify,
    pause,
    plan,
    processes,
    prune,
    remove,
    rerun,
    run,
    show,
    status,
    tick,
    trigger,
)
from zenzip.cli.commands.next import next_fires
from zenzip.cli.options import STORE_HELP
from zenzip.errors import ZenzipError

# A store's URL given as the wrong argument is quoted in the error, so passwords are masked.
_PASSWORD = re.compile(r"(:/+[^:/\s]*:).*(?=@)|(password\s*=\s*).*", re.IGNORECASE)
# Any part of a URL for messages or pings may be its secret, so only the scheme is left.
_SECRET_URL = re.compile(
    r"\b(?!postgres|sqlite|file:)([a-z0-9]{2,}:/+)[^/\s'\"]\S*?(?=['\")]*[.,:;]?(?:\s|$))",
    re.IGNORECASE,
)


@click.group(
    commands=[
        run.run,
        cron.cron,
        tick.tick,
        check.check,
        plan.plan,
        next_fires,
        status.status,
        history.history,
        show.show,
        logs.logs,
        health.health,
        notify.notify,
        processes.processes,
        trigger.trigger,
        pause.pause,
        pause.resume,
        cancel.cancel,
        rerun.rerun,
        remove.remove,
        backfill.backfill,
        prune.prune,
        backup.backup,
        copy.copy,
        dashboard.dashboard,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option("--store", "-s", metavar="STORE", help=STORE_HELP)
@click.version_option(_core.VERSION, message="zenzip %(version)s")
def program(store: str | None) -> None:
    """Run, watch and steer scheduled jobs."""


def main() -> NoReturn:
    raise SystemExit(execute(sys.argv[1:], "zenzip"))


def execute(words: list[str], name: str) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(program.main(words, prog_name=name, standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "zenzip"
        _complain(f"{error.format_message()} (see {command} --help)")
        return error.exit_code
    except BadTimeError as error:
        _complain(str(error))
        return click.UsageError.exit_code
    except (click.ClickException, ZenzipError, OSError) as error:
        _complain(str(error))
        return 1


def _complain(message: str) -> None:
    line = " ".join(message.split("\n"))
    output.remark("error", _SECRET_URL.sub(r"\1***", _PASSWORD.sub(r"\1\2***", line)))
