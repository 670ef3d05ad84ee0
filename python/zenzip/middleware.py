"""Lets web requests stand in for the timer. A request never waits for a job or for the store."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from zenzip._app import App, lifecycle_of


class ASGINudge:
    """Nudges `app` on each request to the ASGI application `inner`."""

    def __init__(self, inner: Callable[[Any, Any, Any], Awaitable[None]], app: App) -> None:
        self.inner = inner
        self.app = app
        self._nudger = lifecycle_of(app).nudger

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            self._nudger.nudge()
        await self.inner(scope, receive, send)


class WSGINudge:
    """Nudges `app` on each request to the WSGI application `inner`."""

    def __init__(self, inner: Callable[[Any, Any], Iterable[bytes]], app: App) -> None:
        self.inner = inner
        self.app = app
        self._nudger = lifecycle_of(app).nudger

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        self._nudger.nudge()
        return self.inner(environ, start_response)
