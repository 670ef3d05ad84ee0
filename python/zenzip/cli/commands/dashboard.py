"""The dashboard command."""

import click

from zenzip._client import Client
from zenzip.cli import output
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
    # The dashboard's libraries are an extra, which the other commands do not need.
    try:
        from zenzip.dashboard.standalone import Server
    except ModuleNotFoundError:
        raise click.ClickException(
            "the dashboard needs an extra: pip install 'zenzip[dashboard]'"
        ) from None

    client.processes()  # A mistyped store fails here, and not in the browser.
    try:
        server = Server(client, host, port, read_only)
    except (OSError, UnicodeError) as error:
        raise click.ClickException(f"cannot listen on {host}, port {port}: {error}") from None
    output.say(server.link)
    if not server.is_loopback:
        output.remark("warning", "other machines can connect, and the token travels unencrypted")
    server.run()
