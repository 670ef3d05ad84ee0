"""Gathers the commands, and turns every mistake into one line."""

import io
import re
import sys

import click

import zenzip
from zenzip.cli import backfill, explain, looking, output, running, steering, upkeep, web
from zenzip.cli.options import STORE_HELP

# A store given in the wrong place comes back in the complaint about that place.
_PASSWORD = re.compile(r"(:/+[^:/\s]*:).*(?=@)|(password\s*=\s*).*", re.IGNORECASE)


@click.group(
    commands=[
        running.run,
        running.tick,
        running.check,
        explain.next_fires,
        looking.status,
        looking.history,
        looking.health,
        looking.processes,
        steering.trigger,
        steering.pause,
        steering.resume,
        steering.cancel,
        backfill.backfill,
        upkeep.prune,
        upkeep.backup,
        upkeep.copy,
        web.dashboard,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option("--store", "-s", metavar="STORE", help=STORE_HELP)
@click.version_option(zenzip.__version__, message="zenzip %(version)s")
def program(store: str | None) -> None:
    """Run, watch and steer scheduled jobs."""


def execute() -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(program.main(prog_name="zenzip", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "zenzip"
        _complain(f"{error.format_message()} (see {command} --help)")
        return error.exit_code
    except (click.ClickException, zenzip.ZenzipError, OSError) as error:
        _complain(str(error))
        return 1


def _complain(message: str) -> None:
    line = " ".join(message.split("\n"))
    output.remark("error", _PASSWORD.sub(r"\1\2***", line))
