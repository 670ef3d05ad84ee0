"""The site's app and client. Both follow the settings, so that `override_settings` works."""

from __future__ import annotations

import threading
from functools import cache, lru_cache
from importlib import import_module
from typing import Any
from weakref import WeakSet

from django.apps import apps as registry
from django.conf import settings
from django.db import connections
from django.utils.module_loading import module_has_submodule

from zenzip import _core
from zenzip._app import App
from zenzip._client import Client
from zenzip._control.context import NoScheduler, StoreHandle
from zenzip._control.transactions import Imitation
from zenzip._control.waiting import RunWaiter
from zenzip.django import _sandbox, _settings

TASK_BACKEND = "zenzip.django.tasks.Backend"

_apps = WeakSet[App]()


def _store(found: dict[str, Any]) -> str | _core.Store:
    if _sandbox.is_testing() and not _sandbox.is_overridden_store(found):
        return _sandbox.store()
    return _settings.store(found)


def _arguments() -> dict[str, Any]:
    found = _settings.read()
    arguments = {name: value for name, value in found.items() if name != "database"}
    arguments |= {"store": _store(found), "timezone": _settings.timezone(found)}
    return arguments


def _transaction(connection: object) -> object:
    """Inside `atomic()` on the store's own database, a call joins that transaction."""
    alias = _settings.read().get("database")
    if alias and connection is None:
        database = connections[alias]
        # A `TestCase` wraps each test in blocks of its own.
        if not all(getattr(block, "_from_testcase", False) for block in database.atomic_blocks):
            connection = database
    if alias and _sandbox.is_testing() and hasattr(connection, "on_commit"):
        return Imitation(connection.on_commit)
    return connection


class _SiteApp(App):
    def _transaction(self, connection: object) -> object:
        return _transaction(connection) if self._is_on_site_store else connection

    _is_on_site_store = True


def create_app(**overrides: Any) -> App:
    """A new app with the jobs of every installed app's `cron` module. It is not started.

    A module's `cron` dict is included, and its `setup(app)` is called. If the site's tasks use
    zenzip, the app runs those too.
    """
    # Importing this sets Django up, which importing `zenzip.django` must not do.
    from zenzip.django._connections import FreshConnections

    app = _SiteApp(**_arguments() | overrides)
    app._is_on_site_store = "store" not in overrides
    app._lifecycle.is_silent = _sandbox.is_testing() and not overrides.keys() & {"notify", "ping"}
    # A new process would load the real settings, and so reach the real database.
    app._registry.isolates = not _sandbox.is_testing()
    app.wrap(FreshConnections)
    _apps.add(app)
    for config in registry.get_app_configs():
        if module_has_submodule(config.module, "cron"):
            module = import_module(f"{config.name}.cron")
            # Other packages have modules of that name, with neither of these.
            if hasattr(module, "cron"):
                app.include(module)
            if hasattr(module, "setup"):
                module.setup(app)
    if any(it.get("BACKEND") == TASK_BACKEND for it in getattr(settings, "TASKS", {}).values()):
        # It needs Django 6, and itself imports this module.
        import_module("zenzip.django.tasks").serve_tasks(app)
    return app


_lock = threading.RLock()
_current: list[tuple[dict[str, Any], App]] = []


def get_app() -> App:
    """The site's app, which is what `manage.py zenzip` runs."""
    with _lock:
        arguments = _arguments()
        if not _current or _current[0][0] != arguments:
            _current[:] = [(arguments, create_app())]
        return _current[0][1]


@lru_cache(maxsize=4)
def _handle(store: str | _core.Store, timezone: Any) -> StoreHandle:
    return StoreHandle(store, timezone, None)


class SiteClient(Client):
    """It looks its store up at each call, so it is safe to keep in a module's variable."""

    def __init__(self, *, joins_transactions: bool) -> None:
        self._scheduler, self._joins = NoScheduler(), joins_transactions

    @property
    def _store(self) -> StoreHandle:  # type: ignore[override]
        # While a test runs one of the site's apps on a test clock, calls go to that app's store.
        for app in _apps if _sandbox.is_testing() else ():
            if app._lifecycle.is_started and app._store.clock is not None:
                return app._store
        found = _settings.read()
        return _handle(_store(found), _settings.timezone(found))

    @property
    def _waiter(self) -> RunWaiter:  # type: ignore[override]
        return RunWaiter(self._store, self._scheduler)

    def _transaction(self, connection: object) -> object:
        return _transaction(connection) if self._joins else connection


@cache
def get_client() -> Client:
    """For views and signals, which add and trigger schedules but run none."""
    return SiteClient(joins_transactions=True)
