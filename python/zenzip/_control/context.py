"""What the control calls are given: a store, and the scheduler in this process, if any."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Protocol

from zenzip import _core
from zenzip.errors import StoreError

if TYPE_CHECKING:
    from datetime import tzinfo


class StoreHandle:
    """A store's address and connection, with the defaults for the schedules written to it."""

    def __init__(
        self,
        store: str | os.PathLike[str] | _core.Store | None,
        timezone: str | tzinfo,
        clock: _core.TestClock | None,
        *,
        create: bool = True,
        settings: _core.Settings | None = None,
    ) -> None:
        if store is None:
            store = os.environ.get("ZENZIP_STORE") or "zenzip.db"
        if not isinstance(store, str | os.PathLike | _core.Store):
            kind = type(store).__name__
            raise StoreError(f"a store is a path or a URL, as a string, not a {kind}")
        self.declarer = _core.Declarer(timezone, settings)
        self._create = create
        self.point_at(
            store if isinstance(store, _core.Store) else _core.Store(os.fsdecode(store)), clock
        )

    def point_at(self, address: _core.Store, clock: _core.TestClock | None) -> None:
        self.address, self.clock = address, clock
        self.control = _core.Control(address, clock, self._create)


class LocalScheduler(Protocol):
    """What the control calls need from a scheduler that runs in the same process."""

    @property
    def failure(self) -> str | None:
        """Why its engine has failed, if it has."""

    def require_started(self) -> None:
        """Raises if control calls are not allowed now."""

    def notify_change(self) -> None:
        """Tells it about a write, so that it need not wait for its next poll."""

    def check_isolated(self, schedule: str, handler: str, /) -> None:
        """Raises if it has a handler of that name that cannot run in a process of its own."""

    def blocking(self, call: str, instead: str, /) -> AbstractContextManager[None]:
        """Goes around a call that waits for handlers, and raises if that would deadlock."""


class NoScheduler:
    """The `LocalScheduler` of a client, which runs nothing."""

    failure = None

    def require_started(self) -> None:
        pass

    def notify_change(self) -> None:
        pass

    def check_isolated(self, schedule: str, handler: str) -> None:
        pass

    def blocking(self, call: str, instead: str) -> AbstractContextManager[None]:
        return nullcontext()
