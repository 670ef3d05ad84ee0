"""Treats each run as Django treats a request: stale connections are closed before and after."""

import django
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.apps import apps
from django.db import close_old_connections, connections, reset_queries

from zenzip._tick import Tick

# An isolated run's process imports its wrappers first, and has not been through `manage.py`.
if not apps.loading and not apps.ready:
    django.setup()


class FreshConnections:
    def __init__(self, tick: Tick) -> None:
        pass

    def __enter__(self) -> None:
        reset_queries()
        close_old_connections()

    def __exit__(self, *exception: object) -> None:
        close_old_connections()

    async def __aenter__(self) -> None:
        # As under ASGI, this run's ORM calls get a thread, and so a connection, of their own.
        self._thread = ThreadSensitiveContext()
        await self._thread.__aenter__()  # type: ignore[no-untyped-call]

    async def __aexit__(self, *exception: object) -> None:
        try:
            await sync_to_async(connections.close_all)()
        finally:
            await self._thread.__aexit__(None, None, None)  # type: ignore[no-untyped-call]
