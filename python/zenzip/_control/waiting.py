"""Waits for a run to finish. Any process may finish it, so the store is polled."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from zenzip import _core
from zenzip.errors import UnknownRunError

if TYPE_CHECKING:
    from zenzip._control.context import LocalScheduler, StoreHandle
    from zenzip.options import Duration
    from zenzip.values import Run


class RunWaiter:
    """Makes the runs that control calls return, and waits for them when they ask."""

    def __init__(self, store: StoreHandle, scheduler: LocalScheduler) -> None:
        self._store = store
        self._scheduler = scheduler

    def runs(self, records: Iterable[dict[str, Any]]) -> list[Run]:
        from zenzip.values import run_from

        return [run_from(self, fields) for fields in records]

    def run(self, fields: dict[str, Any]) -> Run:
        return self.runs([fields])[0]

    def wait(self, run: Run, timeout: Duration | None) -> Run:
        limit = float("inf") if timeout is None else _core.seconds("timeout", timeout)
        deadline, pauses = time.monotonic() + limit, _pauses()
        with self._scheduler.blocking("run.wait()", "await run"):
            while not (run := self._reload(run)).finished:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(f"run {run.id} of {run.schedule!r} is still {run.state}")
                time.sleep(min(next(pauses), left))
        return run

    async def await_finish(self, run: Run) -> Run:
        import asyncio

        pauses = _pauses()
        while not run.finished:
            await asyncio.sleep(next(pauses))
            run = await asyncio.to_thread(self._reload, run)
        return run

    def _reload(self, run: Run) -> Run:
        control = self._store.control
        try:
            return self.run(control.run(run.id))
        except UnknownRunError as error:
            # It was enqueued in a transaction, and another with its `unique` was committed first.
            unique = vars(run).get("_unique")
            if unique and (other := control.unique_run(run.schedule, unique)):
                return self.run(other)
            if "_unique" not in vars(run):
                raise
            hint = "a run that is enqueued in a transaction exists only once that commits"
            raise UnknownRunError(f"{error}; {hint}") from None


def _pauses() -> Iterator[float]:
    """The seconds between polls, which grow from 0.2 ms to 50 ms."""
    pause = 0.0002
    while True:
        yield pause
        pause = min(pause * 1.5, 0.05)
