"""The calls that `App` and `Client` share."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Unpack, overload

from zenzip import _core
from zenzip._control.asking import who
from zenzip._control.waiting import RunWaiter
from zenzip.errors import InvalidScheduleError, StoreError

if TYPE_CHECKING:
    import os
    from datetime import datetime

    from zenzip._control.context import LocalScheduler, StoreHandle
    from zenzip.options import Addition, Duration, EnqueueOptions, OneOff, Options
    from zenzip.values import Attempt, Health, Process, Run, State, Status, Summary


class Controls(Protocol):
    """The control calls. `App` and `Client` inherit them, and differ in what they pass in.

    It is a protocol so that the type of `tick.app` can extend it without importing `App`.
    """

    _store: StoreHandle
    _scheduler: LocalScheduler
    _waiter: RunWaiter

    def __init__(self, store: StoreHandle, scheduler: LocalScheduler) -> None:
        self._store = store
        self._scheduler = scheduler
        self._waiter = RunWaiter(store, scheduler)

    def _control(self) -> _core.Control:
        self._scheduler.require_started()
        return self._store.control

    def _transaction(self, connection: object) -> object:
        """The transaction that a call joins, given its `connection`."""
        return connection

    def _post(self, connection: object, prepare: Callable[[], _core.Prepared]) -> _core.Prepared:
        from zenzip._control import transactions

        return transactions.post(self._store, connection, prepare)

    @property
    def store(self) -> str:
        """Where the store is, without any password."""
        return str(self._store.address)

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
        added: bool | None = None,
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
        added: bool | None = None,
    ) -> Status | list[Status]:
        """One schedule, or a list by name.

        For the next page, pass the last name as `after`. `search` matches any part of a name, and
        `troubled` keeps those that `health()` names. `added` keeps only added or declared ones.
        """
        if name is not None:
            return _status(self._control().status(name))
        page = self._control().statuses(
            prefix or "", after or "", search or "", troubled, added, limit
        )
        return [_status(fields) for fields in page]

    def history(
        self,
        name: str | None = None,
        *,
        state: State | Iterable[State] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 50,
    ) -> list[Run]:
        """Runs, unfinished ones included, newest first.

        `name` is a schedule's, or a handler's for its one-offs. `since` and `until` bound
        `scheduled_at`, and `until` is left out.
        """
        return self._waiter.runs(self._control().history(name, state, since, until, limit))

    def run(self, run_id: int | str) -> Run:
        """One run, by its id."""
        return self._waiter.run(self._control().run(run_id))

    def upcoming(self, name: str, limit: int = 10) -> list[datetime]:
        """The coming fires. Only the first has its jitter drawn yet."""
        return self._control().upcoming(name, limit)

    def attempts(self, run_id: int | str) -> list[Attempt]:
        """Each call of a run's handler, oldest first."""
        from zenzip.values import Attempt

        return [Attempt(**fields) for fields in self._control().attempts(run_id)]

    def output(self, run_id: int | str) -> str:
        """What a run's latest attempt has written so far."""
        return self._control().output(run_id)

    def trigger(
        self,
        name: str,
        *,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> Run:
        """Starts one run now, even if paused, and returns at once. The next fire stays as it is.

        `args` are laid over the schedule's, for this run only. The run keeps `reason`, and `by`,
        which is this user and host unless it is given.
        """
        return self._queue(lambda control: [control.trigger(name, args, who(by, reason))])[0]

    def rerun(self, run_id: int | str, *, reason: str | None = None, by: str | None = None) -> Run:
        """Queues a new run with the `scheduled_at` and `args` of a finished one."""
        return self._queue(lambda control: [control.rerun(run_id, who(by, reason))])[0]

    def enqueue(
        self, handler: str, *, connection: object = None, **options: Unpack[EnqueueOptions]
    ) -> Run:
        """Queues one run that has no schedule. `handler` is a name given to `app.handler`.

        It is due `at` a time, after a `delay`, or now. While a run with the same handler and
        `unique` is kept, that run is returned and nothing is added. With `connection`, it is
        queued if and when that connection's transaction commits.
        """
        return self.enqueue_many([{"handler": handler, **options}], connection=connection)[0]

    def enqueue_many(
        self, mappings: Iterable[OneOff | Mapping[str, Any]], *, connection: object = None
    ) -> list[Run]:
        """Queues all of them or none. Each has `handler` and options."""
        _require_many(mappings, "enqueue")
        control = self._control()
        one_offs = self._store.declarer.one_offs(mappings, self._scheduler.check_isolated)
        if (connection := self._transaction(connection)) is None:
            return self._queue(lambda control: control.enqueue(one_offs))
        runs = self._waiter.runs(
            self._post(connection, partial(control.prepare_enqueue, one_offs)).runs()
        )
        for run, unique in zip(runs, one_offs.uniques(), strict=True):
            vars(run)["_unique"] = unique
        return runs

    def _queue(self, call: Callable[[_core.Control], list[dict[str, Any]]]) -> list[Run]:
        """Makes a call that stores runs, and returns them."""
        try:
            return self._waiter.runs(call(self._control()))
        except OSError as error:
            # Building a `Run` can need a module or a zone file, and that is after the commit.
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            raise StoreError(f"{error}; the run may have been queued all the same") from error
        finally:
            self._scheduler.notify_change()

    def pause(
        self,
        name: str,
        *,
        until: datetime | Duration | None = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> None:
        """Holds its ticks, pending runs and retries. Running runs finish.

        It resumes by itself at `until`, which is a time or a duration from now.
        """
        self._control().pause(name, until, who(by, reason))
        self._scheduler.notify_change()

    def resume(self, name: str, *, catch_up: bool = False) -> None:
        """Continues from now. With `catch_up`, its `catchup` decides on the ticks of the pause."""
        self._control().resume(name, bool(catch_up))
        self._scheduler.notify_change()

    def pause_all(
        self,
        *,
        until: datetime | Duration | None = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> None:
        """Begins maintenance, which holds every schedule, new ones too, and all one-offs."""
        self._control().pause_all(until, who(by, reason))
        self._scheduler.notify_change()

    def resume_all(self, *, catch_up: bool = False) -> bool:
        """Ends maintenance, and returns false if there was none. Single pauses go on."""
        was_on = self._control().resume_all(bool(catch_up))
        self._scheduler.notify_change()
        return was_on

    def cancel(
        self, run_id: int | str, *, reason: str | None = None, by: str | None = None
    ) -> bool:
        """Ends a pending run, or aborts a running one. Returns false if it had already finished."""
        was_unfinished = self._control().cancel(run_id, who(by, reason))
        self._scheduler.notify_change()
        return was_unfinished

    def add(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None = None,
        *,
        handler: str,
        connection: object = None,
        **options: Unpack[Options],
    ) -> None:
        """Stores a schedule, or replaces it. `handler` is a name given to `app.handler`."""
        self._scheduler.require_started()
        given = {"handler": handler, **options}
        self._add([self._store.declarer.declare(name, spec, given, "added")], connection)

    def add_many(
        self, mappings: Iterable[Addition | Mapping[str, Any]], *, connection: object = None
    ) -> None:
        """Adds all of them or none. Each has `name`, `handler` and options."""
        _require_many(mappings, "add")
        self._add(mappings, connection)

    def _add(
        self, mappings: Iterable[Mapping[str, Any] | _core.Declaration], connection: object
    ) -> None:
        control = self._control()
        additions = self._store.declarer.additions(mappings, self._scheduler.check_isolated)
        if (connection := self._transaction(connection)) is None:
            control.add(additions)
            self._scheduler.notify_change()
        else:
            self._post(connection, partial(control.prepare_add, additions))

    def update(
        self,
        name: str,
        spec: str | Options | Mapping[str, Any] | None = None,
        *,
        handler: str | None = None,
        connection: object = None,
        **options: Unpack[Options],
    ) -> None:
        """Changes only the given options of an added schedule. `None` restores a default."""
        changes = {**options} if handler is None else {"handler": handler, **options}
        control, declarer = self._control(), self._store.declarer
        if (connection := self._transaction(connection)) is None:
            control.update(name, spec, changes, declarer, True)
            self._scheduler.notify_change()
        else:
            self._post(connection, partial(control.prepare_update, name, spec, changes, declarer))

    def remove(self, name: str, *, connection: object = None) -> None:
        """Deletes an added schedule, with its pending runs and history. Running runs finish.

        It also deletes any schedule that cannot be read.
        """
        if (connection := self._transaction(connection)) is None:
            self._control().remove(name)
            self._scheduler.notify_change()
        else:
            self._post(connection, partial(self._control().prepare_remove, name))

    def backfill(
        self,
        name: str,
        start: datetime,
        end: datetime,
        *,
        reason: str | None = None,
        by: str | None = None,
    ) -> int:
        """Queues one run for each tick in `[start, end)`, and returns how many."""
        return len(queue_backfill(self, name, start, end, reason=reason, by=by))

    def prune(
        self, older_than: Duration = "7d", *, prefix: str | None = None, dry_run: bool = False
    ) -> list[str]:
        """Deletes long-dormant declared schedules and spent added ones, and returns their names.

        `prefix` keeps it to some names. With `dry_run`, it deletes nothing.
        """
        return self._control().prune(older_than, prefix or "", bool(dry_run))

    def health(self, overdue: Duration = "1m") -> Health:
        """What is wrong, if anything. A tick counts as overdue once it has waited `overdue`.

        An app also reports a failure of its own scheduler.
        """
        from zenzip.values import Health, Problem

        if failure := self._scheduler.failure:
            return Health(False, [Problem(failure, "engine")])
        problems = [Problem(**fields) for fields in self._control().problems(overdue)]
        return Health(not problems, problems)

    def processes(self) -> list[Process]:
        """The live processes that run this store's schedules."""
        from zenzip.values import Process

        return [Process(**fields) for fields in self._control().processes()]

    def summary(self) -> Summary:
        """Counts over the whole store."""
        from zenzip.values import summary_from

        return summary_from(self._control().summary())

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Writes a consistent copy of a SQLite store to a new file, while it is in use."""
        self._control().backup(path)


def _status(fields: dict[str, Any]) -> Status:
    from zenzip.values import status_from

    return status_from(fields, partial(options_of, fields.pop("timing")))


def options_of(timing: _core.Timing) -> dict[str, Any]:
    from zenzip._calendar import Calendar

    options = timing.options()
    if "calendar" in options:
        options["calendar"] = Calendar._from_core(options["calendar"])
    return options


def queue_backfill(
    controls: Controls,
    name: str,
    start: datetime,
    end: datetime,
    *,
    reason: str | None = None,
    by: str | None = None,
) -> list[int]:
    """`backfill` for front ends that follow its runs. It returns their ids."""
    ids = controls._control().backfill(name, start, end, who(by, reason))
    controls._scheduler.notify_change()
    return ids


def neighbours(controls: Controls, run_id: int) -> list[list[Run]]:
    """In a chain: the runs that led to this one, and then those that it led to."""
    return [controls._waiter.runs(side) for side in controls._control().neighbours(run_id)]


def runs_from(controls: Controls, records: Iterable[dict[str, Any]]) -> list[Run]:
    """Makes runs that can be waited for from the core's records."""
    return controls._waiter.runs(records)


def kept_runs(controls: Controls, ids: Sequence[int]) -> list[Run]:
    """Reads many runs at once, and leaves out those that have been deleted."""
    return controls._waiter.runs(controls._control().runs(ids))


def _require_many(mappings: object, call: str) -> None:
    if isinstance(mappings, Mapping) or not isinstance(mappings, Iterable):
        raise InvalidScheduleError(f"{call}_many takes a list of mappings; for one, use {call}")
