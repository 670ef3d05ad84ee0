"""The dashboard on a port of its own, behind a token that is new at each start."""

import ipaddress
import secrets
import signal
import socket
from contextlib import suppress

import uvicorn
from starlette.exceptions import HTTPException
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response

from zenzip._client import Client
from zenzip.dashboard.guard import is_same
from zenzip.dashboard.site import create_dashboard


class Server:
    """It listens from the moment it is made, so that its link works as soon as it is printed."""

    def __init__(self, client: Client, host: str, port: int, read_only: bool) -> None:
        is_v6 = ":" in host
        family = socket.AF_INET6 if is_v6 else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family)
        # Connections inherit this. Without it, each response waits for a delayed acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = self._socket.getsockname()[:2]
        self._token = secrets.token_urlsafe()
        # Browsers share cookies between ports.
        self._cookie = f"zenzip_token_{port}"
        self._site = create_dashboard(client, access=self._has_token, read_only=read_only)
        self._site.add_middleware(BaseHTTPMiddleware, dispatch=self._remember_token)
        self.is_loopback = ipaddress.ip_address(address).is_loopback
        self.link = f"http://{f'[{address}]' if is_v6 else address}:{port}/?token={self._token}"

    def _has_token(self, request: Request) -> bool:
        offered = request.query_params.get("token"), request.cookies.get(self._cookie)
        if not any(is_same(token, self._token) for token in offered):
            raise HTTPException(403, "Open the link that `zenzip dashboard` printed.")
        return True

    async def _remember_token(
        self, request: Request, call_next: RequestResponseEndpoint
    ) -> Response:
        if not is_same(request.query_params.get("token"), self._token):
            return await call_next(request)
        request.state.zenzip_token_kept = True
        response = await call_next(request)
        # A strict cookie would be withheld on a reload, if the link was followed from another site.
        response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
        return response

    def run(self) -> None:
        # An access log would hold the token.
        config = uvicorn.Config(
            self._site, log_level="warning", access_log=False, timeout_graceful_shutdown=2
        )
        # Uvicorn raises the signal again once it has stopped, and either one is a normal end.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with self._socket, suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([self._socket])
