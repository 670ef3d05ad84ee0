"""Puts the dashboard together.

Every page is one segment deep and every link is relative, so any prefix or proxy will do. Names
go in the query, since a path cannot hold one such as `..`.
"""

import os
from pathlib import Path

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from zenzip._app import App
from zenzip._client import Client
from zenzip.dashboard import actions, pages, rendering
from zenzip.dashboard.guard import Access, Guard
from zenzip.errors import ZenzipError


def create_dashboard(
    store: str | os.PathLike[str] | Client | App | None = None,
    *,
    access: Access,
    read_only: bool = False,
) -> Starlette:
    """Makes the ASGI app. It opens the store on first use, and never creates it.

    Args:
        store: An address, a `Client` or an `App`. By default `$ZENZIP_STORE`, else `zenzip.db`.
        access: Is given every Starlette `Request`, and returns whether to serve it. It is sync or
            async, and may raise `HTTPException`, say to redirect to a login page.
        read_only: Hides the buttons, and refuses every change.
    """
    if not callable(access):
        raise TypeError("access must be a function from a request to whether it is allowed")
    site = Starlette(
        routes=[
            Route("/", pages.overview),
            Route("/timeline", pages.timeline),
            Route("/schedule", pages.schedule),
            Route("/run", pages.run),
            Route("/runs", pages.runs),
            Route("/processes", pages.processes),
            *(
                Route(f"/{it.__name__}", actions.endpoint(it), methods=["POST"])
                for it in actions.ALL
            ),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ],
        middleware=[Middleware(Guard, access=access)],
        exception_handlers={ZenzipError: rendering.failure},
    )
    site.state.client = store if isinstance(store, Client | App) else Client(store, create=False)
    site.state.read_only = read_only or site.state.client._store.read_only
    return site
