"""Finds the app that MODULE:APP names."""

import importlib
import os
import sys
import traceback
from contextvars import ContextVar
from functools import reduce
from pathlib import Path
from types import ModuleType

import click

from zenzip._app import App
from zenzip._declaring import importing
from zenzip._tracebacks import PACKAGE_FOLDER
from zenzip.errors import NotStartedError, ZenzipError

# A host such as Django sets it, and the commands then take no other.
own_app: ContextVar[App | None] = ContextVar("zenzip.app", default=None)

_GUARD = "put that under `if __name__ == '__main__'`"


class _ReachedStart(BaseException):
    """Ends an import at the point where the module runs its scheduler."""

    def __init__(self) -> None:
        self.modules = sys.modules.copy()


def load_app(target: str) -> App:
    """`target` is `module:attribute` or `path/to/file.py:attribute`; `:app` may be left out."""
    if (own := own_app.get()) is not None:
        return own
    place, attribute = target, "app"
    if ":" in target and not target.endswith(".py"):
        place, _, attribute = target.rpartition(":")
    sys.path.insert(0, os.getcwd())
    if place.endswith(".py"):
        if not (file := Path(place)).is_file():
            raise click.ClickException(f"there is no file {place!r}")
        sys.path.insert(0, str(file.parent.resolve()))
        place = file.stem
    if not all(part.isidentifier() for part in attribute.split(".")) or not all(place.split(".")):
        raise click.UsageError(f"{target!r} is not of the form MODULE:APP, such as shop.jobs:app")

    module = _import(place)
    try:
        app: object = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        hint = f"; try {place}:{apps[0]}" if apps else ""
        raise click.ClickException(f"module {place!r} has no {attribute!r}{hint}") from None
    if not isinstance(app, App):
        raise click.ClickException(f"{target} is a {type(app).__name__}, not a zenzip.App")
    return app


def _import_up_to_start(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except _ReachedStart as stop:
        # Python drops a module whose import raised. These were stopped on purpose, so keep them.
        for known, module in stop.modules.items():
            sys.modules.setdefault(known, module)
        return importlib.import_module(name)


def _import(name: str) -> ModuleType:
    reminder = importing.Reminder(name)

    def hold_back(app: object, is_last_call: bool) -> None:
        if is_last_call:
            raise _ReachedStart
        reminder.arm()

    try:
        # The command decides whether and how the app starts; `check` must not start it at all.
        with importing.instead_of_starting(hold_back):
            return _import_up_to_start(name)
    except NotStartedError:
        raise click.ClickException(f"importing {name} uses the started app; {_GUARD}") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise click.ClickException(f"there is no module {name!r} in {os.getcwd()}") from None
        kind = "" if isinstance(error, ZenzipError) else f"{type(error).__name__}: "
        raise click.ClickException(f"importing {name}{_where(error)}: {kind}{error}") from None
    finally:
        reminder.cancel()


def _where(error: BaseException) -> str:
    """The innermost line that is the user's own."""
    libraries = (PACKAGE_FOLDER, os.path.dirname(os.__file__), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename:
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""
