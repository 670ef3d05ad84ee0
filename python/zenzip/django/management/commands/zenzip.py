"""`manage.py zenzip`."""

from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError

from zenzip.cli.loading import own_app
from zenzip.cli.program import execute
from zenzip.django import get_app, get_client
from zenzip.errors import ZenzipError

_FOR_AN_APP = ("run", "notify", "tick", "check", "plan")


class Command(BaseCommand):
    help = (
        "Runs the site's jobs and tasks until it is stopped. Or give another zenzip command, such "
        "as status, history or trigger; `manage.py zenzip help` lists them."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--listen", metavar="[HOST:]PORT", help="serve /healthz and /metrics")
        parser.add_argument("words", nargs=REMAINDER, metavar="command", help="by default, run")

    def handle(self, *arguments: Any, words: list[str], listen: str | None, **options: Any) -> None:
        command, *rest = _without_djangos_options(words) or ["run"]
        rest += ["--listen", listen] if listen else []
        try:
            if command == "help":
                given = [*rest, "--help"]
            elif command in _FOR_AN_APP and not (command == "notify" and rest):
                own_app.set(get_app())
                given = [command, "site", *rest]
            else:
                get_client().processes()  # The site's store is made on first use.
                given = ["--store", get_client()._store.address.with_password(), command, *rest]
        except (ZenzipError, ImproperlyConfigured) as error:
            raise CommandError(error) from None
        try:
            with redirect_stdout(self.stdout._out), redirect_stderr(self.stderr._out):
                status = execute(given, "manage.py zenzip")
        finally:
            own_app.set(None)
        if status:
            raise SystemExit(status)


def _without_djangos_options(words: list[str]) -> list[str]:
    """Django has acted on these already, wherever they stand."""
    own = ("--settings", "--pythonpath")
    pairs = zip(["", *words], words, strict=False)
    return [
        word for before, word in pairs if before not in own and word.partition("=")[0] not in own
    ]
