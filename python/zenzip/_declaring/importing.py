"""Imports a user's module for its app, without letting it start a scheduler."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Protocol


class Startable(Protocol):
    def mark_started_elsewhere(self) -> None: ...


# While this is set, an app calls it instead of starting. The second argument is true for the
# calls that a script ends with: `run_forever()` and `tick()`.
instead_of_starting: Callable[[Startable, bool], None] | None = None


class ReachedStart(BaseException):
    """Ends an import at the point where the module runs its scheduler."""

    def __init__(self) -> None:
        self.modules = sys.modules.copy()


def import_up_to_start(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ReachedStart as stop:
        # Python drops a module whose import raised. These were stopped on purpose, so keep them.
        for known, module in stop.modules.items():
            sys.modules.setdefault(known, module)
        return importlib.import_module(name)


def line_of_script() -> int | None:
    """The line that the top level of the main script has reached. A child stops there."""
    frame, line = sys._current_frames().get(threading.main_thread().ident or 0), None
    while frame is not None:
        if frame.f_globals.get("__name__") == "__main__" and frame.f_code.co_name == "<module>":
            line = frame.f_lineno
        frame = frame.f_back
    return line
