"""Imports the handler and wrappers inside an isolated child, where no app may start."""

import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from zenzip._declaring import importing, references, script
from zenzip._declaring.importing import ReachedStart, Startable, import_up_to_start


class Importer:
    def __init__(self, path: str, package: str | None, started_on_line: int | None) -> None:
        """The arguments describe the parent's main script."""
        self._source = path, package, started_on_line
        self._script: ModuleType | None = None
        importing.instead_of_starting = self._instead_of_starting

    def _instead_of_starting(self, app: Startable, is_last_call: bool) -> None:
        app.mark_started_elsewhere()
        if is_last_call:
            raise ReachedStart

    def load(self, module_name: str, name: str, depth: int) -> Any:
        module = (
            self._load_script() if module_name == "__main__" else import_up_to_start(module_name)
        )
        try:
            return references.Reference(module_name, name, depth).find_in(module)
        except (AttributeError, IndexError):
            raise ImportError(
                f"importing {module_name} does not define {name}; isolation='process' needs it "
                "at the top level, and before the app is run"
            ) from None

    def _load_script(self) -> ModuleType:
        if self._script is None:
            with suppress(ReachedStart):
                script.load(*self._source)
            self._script = sys.modules["__main__"]
        return self._script
