"""`manage.py zenzip`."""

from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError

from zenzip.cli.commands.tick import exit_status
from zenzip.cli.serve import serve
from zenzip.django import get_app
from zenzip.errors import ZenzipError


class Command(BaseCommand):
    help = "Runs the jobs in each installed app's cron module, until SIGINT or SIGTERM."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "action",
            nargs="?",
            choices=["run", "tick", "check"],
            default="run",
            help="tick runs what is due once and exits; check only validates and lists the jobs",
        )

    def handle(self, *arguments: Any, action: str, **options: Any) -> None:
        try:
            app = get_app()
            if action == "run":
                serve(app)
            elif action == "tick":
                runs = app.tick()
                for run in runs:
                    self.stdout.write(f"{run.schedule}: {run.state}")
                if exit_status(runs):
                    raise CommandError("not every run succeeded")
            else:
                for job in app.check():
                    self.stdout.write(f"{job.name}: {job.description} ({job.timezone})")
        except (ZenzipError, ImproperlyConfigured) as error:
            raise CommandError(error) from None
