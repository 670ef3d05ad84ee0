"""What the control calls are given: a store, and the scheduler in this process, if any."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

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
        read_only: bool = False,
        settings: _core.Settings | None = None,
    ) -> None:
        if store is None:
            store = os.environ.get("ZENZIP_STORE") or "zenzip.db"
        if not isinstance(store, str | os.PathLike | _core.Store):
            kind = type(store).__name__
            raise StoreError(f"a store is a path or a URL, as a string, not a {kind}")
        self.declarer = _core.Declarer(timezone, settings)
        self._create, self.read_only = create, read_only
        address = store if isinstance(store, _core.Store) else _core.Store(os.fsdecode(store))
        self._own, self._place = (address, clock), str(address)
        self._point_at(*_stand_ins.get(self._place, self._own))
        _handles.add(self)

    def _point_at(self, address: _core.Store, clock: _core.TestClock | None) -> None:
        self.address, self.clock = address, clock
        self.control = _core.Control(address, clock, self._create, self.read_only)

    @contextmanager
    def in_memory(self, clock: _core.TestClock | None) -> Iterator[None]:
        """A new store in memory stands in for this one, for every app and client in the process."""
        memory = _core.Store(":memory:")
        place = None if self._place == ":memory:" else self._place
        for handle in [it for it in _handles if it is self or it._place == place]:
            handle._point_at(memory, clock)
        _stand_ins[place] = memory, clock
        try:
            yield
        finally:
            _stand_ins.pop(place, None)
            for handle in [it for it in _handles if it.address is memory]:
                handle._point_at(*handle._own)


_handles = WeakSet[StoreHandle]()
_stand_ins: dict[str | None, tuple[_core.Store, _core.TestClock | None]] = {}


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
