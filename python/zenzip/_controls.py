"""The calls that `App` and `Client` share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Unpack, overload

from zenzip import _core
from zenzip.errors import InvalidScheduleError, StoreError

if TYPE_CHECKING:
    from datetime import datetime

    from zenzip.options import Addition, Duration, Options
    from zenzip.testing import Clock
    from zenzip.values import Health, Process, Run, State, Status, Summary

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_core.after_fork)


def locate(store: str | os.PathLike[str] | None) -> _core.Store:
    if store is None:
        store = os.environ.get("ZENZIP_STORE") or "zenzip.db"
    if not isinstance(store, str | os.PathLike):
        raise StoreError(f"a store is a path or a URL, as a string, not a {type(store).__name__}")
    return _core.Store(os.fsdecode(store))


class Controls:
    def __init__(
        self,
        store: _core.Store,
        declarer: _core.Declarer,
        clock: Clock | None,
        create: bool,
        settings: _core.Settings | None = None,
    ) -> None:
        self._store = store
        self._declarer = declarer
        self._control = _core.Control(store, clock._core if clock else None, create, settings)

    def _usable(self) -> _core.Control:
        return self._control

    def _changed(self) -> None:
        """Called after each write."""

    def _check_isolated(self, name: str, handler: str) -> None:
        """Called for each added schedule that wants a process of its own."""

    def _blocking(self, call: str, twin: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _fetch(self, run_id: int) -> Run:
        return self._control.run(self, run_id)

    @property
    def store(self) -> str:
        """Where the store is, without any password."""
        return str(self._store)

    @overload
    def status(self, name: str) -> Status: ...

    @overload
    def status(
        self,
        *,
        prefix: str | None = None,
        limit: int | None = None,
        after: str | None = None,
        search: str | None = None,
        troubled: bool = False,
    ) -> list[Status]: ...

    def status(
        self,
        name: str | None = None,
        *,
        prefix: str | None = None,
        limit: int | None = None,
        after: str | None = None,
        search: str | None = None,
        troubled: bool = False,
    ) -> Status | list[Status]:
        """One schedule, or a list by name.

        For the next page, pass the last name as `after`. `search` matches any part of a name, and
        `troubled` keeps those that are failing or stuck.
        """
        if name is not None:
            return self._usable().status(name)
        return self._usable().statuses(prefix or "", after or "", search or "", troubled, limit)

    def history(
        self, name: str | None = None, *, state: State | None = None, limit: int | None = 50
    ) -> list[Run]:
        """Runs of one schedule or of all, unfinished ones included, newest first."""
        return self._usable().history(self, name, state, limit)

    def run(self, run_id: int | str) -> Run:
        """One run, by its id."""
        return self._usable().run(self, run_id)

    def upcoming(self, name: str, limit: int = 10) -> list[datetime]:
        """The coming fires. Only the first has its jitter drawn yet."""
        return self._usable().upcoming(name, limit)

    def trigger(self, name: str) -> Run:
        """Starts one run now, even if paused, and returns at once. The next fire stays as it is."""
        run = self._usable().trigger(self, name)
        self._changed()
        return run

    def pause(self, name: str) -> None:
        """Holds its ticks, pending runs and retries. Running runs finish."""
        self._usable().pause(name)
        self._changed()

    def resume(self, name: str) -> None:
        """Continues from now, without catching up."""
        self._usable().resume(name)
        self._changed()

    def cancel(self, run_id: int | str) -> bool:
        """Ends a pending run, or aborts a running one. Returns false if it had already finished."""
        was_unfinished = self._usable().cancel(run_id)
        self._changed()
        return was_unfinished

    def add(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None = None,
        *,
        handler: str,
        **options: Unpack[Options],
    ) -> None:
        """Stores a schedule, or replaces it. `handler` is a name given to `app.handler`."""
        control = self._usable()
        declaration = self._declarer.declare(name, spec, {"handler": handler, **options}, "added")
        if declaration.isolated:
            self._check_isolated(name, handler)
        control.add(declaration)
        self._changed()

    def add_many(self, mappings: Iterable[Addition | Mapping[str, Any]]) -> None:
        """Adds all of them or none. Each has `name`, `handler` and options."""
        if isinstance(mappings, Mapping) or not isinstance(mappings, Iterable):
            raise InvalidScheduleError("add_many takes a list of mappings; for one, use add")
        self._usable().add_many(self._declarer, mappings, self._check_isolated)
        self._changed()

    def remove(self, name: str) -> None:
        """Deletes an added schedule, with its pending runs and history. Running runs finish."""
        self._usable().remove(name)
        self._changed()

    def backfill(self, name: str, start: datetime, end: datetime) -> int:
        """Queues one run for each tick in `[start, end)`, and returns how many."""
        count = self._usable().backfill(name, start, end)
        self._changed()
        return count

    def prune(self, older_than: Duration = "7d") -> list[str]:
        """Deletes long-dormant declared schedules and spent added ones, and returns their names."""
        return self._usable().prune(older_than)

    def health(self, overdue: Duration = "1m") -> Health:
        """What is wrong, if anything. A tick counts as overdue once it has waited `overdue`."""
        from zenzip.values import Health

        problems = self._usable().problems(overdue)
        return Health(not problems, problems)

    def processes(self) -> list[Process]:
        """The live processes that run this store's schedules."""
        return self._usable().processes()

    def summary(self) -> Summary:
        """Counts over the whole store."""
        return self._usable().summary()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Writes a consistent copy of a SQLite store to a new file, while it is in use."""
        self._usable().backup(path)
