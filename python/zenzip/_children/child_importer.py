"""Imports the handler and wrappers inside an isolated child, where an import starts no app."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from zenzip._declaring import importing, references, script
from zenzip._hosts import green
from zenzip.errors import NotStartedError


class Importer:
    """An import that reaches `run_forever()` or `tick()` has done all that the parent's had.

    The child then calls `carry_on` from there. Raising instead would run the `finally` blocks
    of the user's program.
    """

    def __init__(
        self,
        script_package: str | None,
        carry_on: Callable[[], NoReturn],
        refuse: Callable[[str], NoReturn],
    ) -> None:
        self._script_package = script_package
        self._carry_on = carry_on
        self._refuse = refuse

    def load(self, module_name: str, path: str | None, name: str, depth: int) -> Any:
        module = self._import(module_name, path)
        try:
            return references.Reference(module_name, path, name, depth).find_in(module)
        except (AttributeError, IndexError):
            raise ImportError(
                f"importing {module_name} does not define {name}; isolation='process' needs it "
                "at the top level, and before the app is run"
            ) from None

    def _import(self, name: str, path: str | None) -> ModuleType:
        is_script, reminder = name == "__main__", importing.Reminder(path or name)

        def on_start(app: importing.Startable, is_last_call: bool) -> None:
            if is_last_call and green.is_main_thread():
                reminder.cancel()
                with importing.instead_of_starting(None):
                    self._carry_on()
            if is_script and script.is_running_without_guard():
                self._refuse(script.NEEDS_GUARD)
            # A script that goes on to use its app is running its main program.
            if not is_script:
                app.mark_started_elsewhere()
            reminder.arm()

        try:
            with importing.instead_of_starting(on_start):
                return self._import_script(path) if is_script else _import_module(name, path)
        except NotStartedError:
            self._refuse(
                f"importing {path or name} uses the started app; "
                'move that under `if __name__ == "__main__":`'
            )
        finally:
            reminder.cancel()

    def _import_script(self, path: str | None) -> ModuleType:
        # `multiprocessing` uses this name too. Code under a main guard does not run with it.
        name = "__mp_main__"
        if sys.modules["__main__"].__name__ != name:
            module = sys.modules["__main__"] = ModuleType(name)
            module.__package__ = self._script_package
            _run_file(module, path)
        return sys.modules["__main__"]


def _import_module(name: str, path: str | None) -> ModuleType:
    # A server that is given a file, as with uWSGI's --wsgi-file, makes up the module's name.
    if path and name not in sys.modules and "." not in name and not importlib.util.find_spec(name):
        _run_file(ModuleType(name), path)
    return sys.modules.get(name) or importlib.import_module(name)


def _run_file(module: ModuleType, path: str | None) -> None:
    assert path is not None
    sys.modules[module.__name__], module.__file__ = module, path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, vars(module))
