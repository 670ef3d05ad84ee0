"""The dashboard command."""

import click

from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.listening import Address, opening, warn_if_exposed
from zenzip.cli.options import store_option


@click.command()
@click.option(
    "--port",
    "-p",
    type=click.IntRange(0, 65_535),
    metavar="PORT",
    default=8765,
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--read-only", is_flag=True, help="Show everything, and allow no changes.")
@store_option
def dashboard(client: Client, port: int, host: str, read_only: bool) -> None:
    """Serve the dashboard, and print a private link to it."""
    with opening(Address(host, port), "dashboard"):
        from zenzip.dashboard.standalone import Server

        client.processes()  # A mistyped store fails here, and not in the browser.
        server = Server(client, host, port, read_only=read_only)
    output.say(server.link)
    warn_if_exposed(server)
    server.run()
