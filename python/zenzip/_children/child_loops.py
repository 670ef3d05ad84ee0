"""The event loops of a sync handler inside an isolated child."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class ChildLoops:
    """Every isolated run starts an interpreter, and most need no asyncio, so it loads on use."""

    def __init__(self) -> None:
        self._loop: AbstractEventLoop | None = None

    def finish(self, awaitable: Awaitable[Any]) -> object:
        import asyncio

        async def wait() -> object:
            return await awaitable

        return asyncio.run(wait())

    @contextmanager
    def borrow(self) -> Iterator[AbstractEventLoop]:
        import asyncio

        from zenzip._hosts import green_loop

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=green_loop.run_forever, args=[self._loop], daemon=True).start()
        yield self._loop
