"""zenzip in a Django site: add `"zenzip.django"` to `INSTALLED_APPS`, and run `manage.py zenzip`.

Nothing starts by itself, so `migrate`, tests and web workers run no jobs.
"""

import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from django.apps import apps as registry
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import module_has_submodule

from zenzip._app import App
from zenzip._client import Client

__all__ = ["create_app", "get_app", "get_client"]

_SETTINGS = (
    "store",
    "timezone",
    "scheduler_tick",
    "lease",
    "drain",
    "threads",
    "tasks",
    "history",
    "limits",
    "timer",
    "notify",
    "ping",
)


def _configuration() -> dict[str, Any]:
    """`settings.ZENZIP` holds the arguments of `App`, in either letter case."""
    given = {key.lower(): value for key, value in getattr(settings, "ZENZIP", {}).items()}
    for key in given.keys() - _SETTINGS:
        known = ", ".join(map(str.upper, _SETTINGS))
        raise ImproperlyConfigured(f"ZENZIP has an unknown setting {key.upper()!r}; use {known}")
    beside_the_site = Path(getattr(settings, "BASE_DIR", "."), "zenzip.db")
    store = os.environ.get("ZENZIP_STORE") or beside_the_site
    return {"store": store, "timezone": settings.TIME_ZONE or "UTC", **given}


def create_app(**overrides: Any) -> App:
    """A new app with the jobs of every installed app's `cron` module. It is not started.

    A module's `cron` dict is included, and its `setup(app)` is called.
    """
    # Importing this sets Django up, which importing `zenzip.django` must not do.
    from zenzip.django._connections import FreshConnections

    app = App(**_configuration() | overrides)
    app.wrap(FreshConnections)
    for config in registry.get_app_configs():
        if module_has_submodule(config.module, "cron"):
            module = import_module(f"{config.name}.cron")
            # Other packages have modules of that name, with neither of these.
            if hasattr(module, "cron"):
                app.include(module)
            if hasattr(module, "setup"):
                module.setup(app)
    return app


@cache
def get_app() -> App:
    """The site's app, which is what `manage.py zenzip` runs."""
    return create_app()


@cache
def get_client() -> Client:
    """For views and signals, which add and trigger schedules but run none."""
    configuration = _configuration()
    return Client(configuration["store"], timezone=configuration["timezone"])
