"""The client, for processes that read and change a store but run no handlers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from zenzip._clock import Clock, core_clock
from zenzip._control.calls import Controls
from zenzip._control.context import NoScheduler, StoreHandle

if TYPE_CHECKING:
    import os
    from datetime import tzinfo


class Client(Controls):
    """The control calls on any store. It opens on first use, and is safe in threads and forks.

    `timezone` is the default for `add`. With `create=False`, a store that does not exist is an
    error. With `read_only`, so is every change, and it needs no right to write the store.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        timezone: str | tzinfo = "UTC",
        create: bool = True,
        read_only: bool = False,
        clock: Clock | None = None,
    ) -> None:
        handle = StoreHandle(store, timezone, core_clock(clock), create=create, read_only=read_only)
        super().__init__(handle, NoScheduler())

    def copy_to(self, store: str | os.PathLike[str]) -> int:
        """Copies this whole store into an empty one, and returns the number of schedules.

        No process may be running this one. It is left as it was.
        """
        with Client(store) as target:
            self.processes()  # A source that cannot be read must not leave a new store behind.
            return self._store.control.copy_to(target._store.control)

    def close(self) -> None:
        """Closes the connection. Another call opens it again."""
        self._store.control.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.store!r})"
