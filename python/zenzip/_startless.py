"""Imports a user's module for its app, without letting it start a scheduler."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zenzip._lifecycle import Lifecycle

# While it is set, it is called in place of any start, and told whether that was to run for ever.
instead_of_starting: Callable[[Lifecycle, bool], None] | None = None


class ReachedStart(BaseException):
    """Ends an import at the point where the module runs its scheduler."""

    def __init__(self) -> None:
        self.modules = sys.modules.copy()


def import_up_to_start(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ReachedStart as stop:
        # Python forgets the modules whose import raised, but these got as far as they ever do.
        for known, module in stop.modules.items():
            sys.modules.setdefault(known, module)
        return importlib.import_module(name)
