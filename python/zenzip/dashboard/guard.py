"""Who may see the dashboard, and which requests may change things."""

import inspect
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

Access: TypeAlias = Callable[[Request], bool | Awaitable[bool]]

_CSRF_COOKIE = "zenzip_csrf"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, access: Access) -> None:
        super().__init__(app)
        self._access = access

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        try:
            verdict = await run_in_threadpool(self._access, request)
            allowed = await verdict if inspect.isawaitable(verdict) else verdict
            # A redirect or a coroutine that was returned by mistake is truthy too.
            if allowed and allowed is not True:
                raise TypeError(f"access must return True or False, not {type(allowed).__name__}")
            if not allowed:
                raise HTTPException(403)
        except HTTPException as refusal:
            headers = {**_HEADERS, **(refusal.headers or {})}
            return PlainTextResponse(str(refusal.detail), refusal.status_code, headers)

        # The secret lives in the browser, so that workers need not share one.
        known = request.cookies.get(_CSRF_COOKIE)
        request.state.zenzip_csrf = secret = known or secrets.token_urlsafe()
        response = await call_next(request)
        response.headers.update(_HEADERS)
        if not known:
            is_secure = request.scope["scheme"] == "https"
            response.set_cookie(_CSRF_COOKIE, secret, httponly=True, secure=is_secure)
        return response


def is_same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def is_from_own_page(request: Request, token: str | None) -> bool:
    """A neighbouring port or subdomain can plant a cookie, so the browser's word counts too."""
    if site := request.headers.get("sec-fetch-site"):
        is_local = site == "same-origin"
    elif origin := request.headers.get("origin"):
        is_local = origin.partition("://")[2] == request.headers.get("host")
    else:
        is_local = True
    return is_local and is_same(token, request.state.zenzip_csrf)
