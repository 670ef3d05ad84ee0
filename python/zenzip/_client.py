"""For processes that look and edit, and run nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from zenzip import _core
from zenzip._controls import Controls, locate

if TYPE_CHECKING:
    import os
    from datetime import tzinfo

    from zenzip.testing import Clock


class Client(Controls):
    """The control calls on any store. It opens on first use, and is safe in threads and forks.

    `timezone` is the default for `add`. With `create=False`, a store that does not exist is an
    error.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        timezone: str | tzinfo = "UTC",
        create: bool = True,
        clock: Clock | None = None,
    ) -> None:
        super().__init__(locate(store), _core.Declarer(timezone, None), clock, create)

    def copy_to(self, store: str | os.PathLike[str]) -> int:
        """Copies this whole store into an empty one, and returns the number of schedules.

        No process may be running this one. It is left as it was.
        """
        with Client(store) as target:
            self.processes()  # A source that cannot be read must not leave a new store behind.
            return self._control.copy_to(target._control)

    def close(self) -> None:
        """Closes the connection. Another call opens it again."""
        self._control.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.store!r})"
