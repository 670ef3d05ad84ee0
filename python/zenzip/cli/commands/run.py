"""The run command."""

import click

from zenzip.cli.listening import Address, listen_option
from zenzip.cli.loading import load_app
from zenzip.cli.options import app_argument
from zenzip.cli.serve import serve


@click.command()
@app_argument
@listen_option
def run(target: str, listen: Address | None) -> None:
    """Run an app until SIGINT, SIGTERM or SIGHUP, and then drain it."""
    serve(load_app(target), listen)
