"""The client for async code."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Self

from zenzip._client import Client
from zenzip._control.async_calls import AsyncControls

if TYPE_CHECKING:
    import os
    from datetime import tzinfo

    from zenzip._clock import Clock


class AsyncClient(AsyncControls):
    """`Client`, with every call awaited. It takes the same arguments."""

    _sync: Client

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        timezone: str | tzinfo = "UTC",
        create: bool = True,
        read_only: bool = False,
        clock: Clock | None = None,
    ) -> None:
        super().__init__(
            Client(store, timezone=timezone, create=create, read_only=read_only, clock=clock)
        )

    async def copy_to(self, store: str | os.PathLike[str]) -> int:
        return await self._call("write", partial(self._sync.copy_to, store))

    async def close(self) -> None:
        """Closes the connections. Another call opens them again."""
        await self._call("read", self._sync.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"AsyncClient({self.store!r})"
