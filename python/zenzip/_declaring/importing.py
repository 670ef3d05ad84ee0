"""Keeps an app from starting when its module is imported only for what it defines."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeAlias

from zenzip._hosts import stack


class Startable(Protocol):
    def mark_started_elsewhere(self, *, starts_on_nudge: bool = False) -> None: ...


# Its second argument is true for the calls that a script ends with: `run_forever()` and `tick()`.
OnStart: TypeAlias = Callable[[Startable, bool], None]

_POOL_WORKERS = ("multiprocessing.pool", "concurrent.futures.process")
_ISOLATED_CHILD = "zenzip._isolated_main"
_on_start: OnStart | None = None


@contextmanager
def instead_of_starting(on_start: OnStart | None) -> Iterator[None]:
    """Inside it, an app calls `on_start` and does not start. With `None`, apps start again."""
    global _on_start
    earlier, _on_start = _on_start, on_start
    try:
        yield
    finally:
        _on_start = earlier


def holds_back(app: Startable, *, is_last_call: bool) -> bool:
    """Whether this call to start `app` comes from such an import, and so must start nothing."""
    if _on_start is not None:
        _on_start(app, is_last_call)
        return True
    importer = _importing_child()
    if importer is not None:
        app.mark_started_elsewhere(starts_on_nudge=importer != _ISOLATED_CHILD)
    return importer is not None


def _importing_child() -> str | None:
    """The module that runs this child process, if the child is importing code for its work.

    Servers such as uvicorn also make workers with multiprocessing. Their imports do not count.
    """
    entries = [_ISOLATED_CHILD]
    if process := sys.modules.get("multiprocessing.process"):
        # This is set while a spawned child, or the fork server, imports the main script.
        if getattr(process.current_process(), "_inheriting", False):
            return process.__name__
        if process.parent_process() is not None:
            entries += _POOL_WORKERS
    is_importing = False
    for frame in stack.frames():
        if (module := stack.module_of(frame)) in entries:
            return module if is_importing else None
        is_importing |= stack.is_top_level(frame)
    return None


class Reminder:
    """Says why an import may never return: its main program is waiting for an app to run."""

    def __init__(self, module: str) -> None:
        text = (
            f"importing {module} has started its app and not returned; "
            "put that under `if __name__ == '__main__'`"
        )
        self._timer = threading.Timer(5, lambda: print(text, file=sys.stderr, flush=True))
        self._timer.daemon = True

    def arm(self) -> None:
        if self._timer.ident is None:
            self._timer.start()

    def cancel(self) -> None:
        self._timer.cancel()
