"""The dashboard on a port of its own, behind `$ZENZIP_TOKEN` or else a new token."""

import ipaddress
import os
import secrets
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

import uvicorn
from starlette.routing import Mount, Route, Router

from zenzip._app import App
from zenzip._client import Client
from zenzip.dashboard.site import create_dashboard
from zenzip.dashboard.token_gate import TokenGate


class Server:
    """It listens from the moment it is made, so that its link works as soon as it is printed."""

    def __init__(
        self,
        client: Client | App,
        host: str,
        port: int,
        *,
        read_only: bool,
        open_routes: Sequence[Route] = (),
    ) -> None:
        is_v6 = ":" in host
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family)
        # Connections inherit this. Without it, each response waits for a delayed acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = self._socket.getsockname()[:2]
        fixed_token = os.environ.get("ZENZIP_TOKEN")
        token = fixed_token or secrets.token_urlsafe()
        site = create_dashboard(client, access=lambda request: True, read_only=read_only)
        # An access log would hold the token.
        config = uvicorn.Config(
            Router([*open_routes, Mount("/", TokenGate(site, token, port))]),
            log_config=None,
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self.is_loopback = ipaddress.ip_address(address).is_loopback
        shown = "$ZENZIP_TOKEN" if fixed_token else token
        self.link = f"http://{f'[{address}]' if is_v6 else address}:{port}/?token={shown}"

    def run(self) -> None:
        # Uvicorn raises the signal again once it has stopped, and either one is a normal end.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def run_in_background(self) -> None:
        """Until the process ends."""
        sockets = [self._socket]
        threading.Thread(
            target=self._server.run, args=[sockets], name="zenzip-listen", daemon=True
        ).start()
