"""The web server of `dashboard`, and of `--listen`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import click

from zenzip.cli import output

if TYPE_CHECKING:
    from zenzip._app import App
    from zenzip.dashboard.standalone import Server


class Address(NamedTuple):
    host: str
    port: int


def _address(context: click.Context, option: click.Parameter, text: str | None) -> Address | None:
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65_535:
        raise click.BadParameter("write a port, such as 8765, or a host and port, as 0.0.0.0:8765")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


listen_option = click.option(
    "--listen",
    metavar="[HOST:]PORT",
    callback=_address,
    help="Serve /healthz, /metrics and the dashboard.  [default host: 127.0.0.1]",
)


@contextmanager
def opening(address: Address, extras: str) -> Iterator[None]:
    """Goes around the imports and the making of a server."""
    try:
        yield
    except ModuleNotFoundError:
        raise click.ClickException(
            f"the dashboard needs an extra: pip install 'zenzip[{extras}]'"
        ) from None
    except (OSError, UnicodeError) as error:
        host, port = address
        raise click.ClickException(f"cannot listen on {host}, port {port}: {error}") from None


def server_for(app: App, address: Address) -> Server:
    with opening(address, "dashboard,metrics"):
        from zenzip.cli.probes import routes
        from zenzip.dashboard.standalone import Server

        return Server(app, *address, read_only=False, open_routes=routes(app))


def warn_if_exposed(server: Server) -> None:
    if not server.is_loopback:
        output.remark("warning", "other machines can connect, and the token travels unencrypted")
