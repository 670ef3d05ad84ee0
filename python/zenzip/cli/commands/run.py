"""The run command."""

import click

from zenzip.cli.loading import load_app
from zenzip.cli.options import app_argument
from zenzip.cli.serve import serve


@click.command()
@app_argument
def run(target: str) -> None:
    """Run an app until SIGINT or SIGTERM, and then drain it."""
    serve(load_app(target))
