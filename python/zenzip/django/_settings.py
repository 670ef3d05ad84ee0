"""Reads `settings.ZENZIP`, which holds the arguments of `App` in either letter case."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from zenzip._app import App

_KNOWN = [*(name for name in inspect.signature(App).parameters if name != "clock"), "database"]
# These options of a database are for Django or psycopg, and not for libpq.
_NOT_FOR_LIBPQ = {
    *("assume_role", "autocommit", "context", "cursor_factory", "isolation_level", "pool"),
    *("prepare_threshold", "row_factory", "server_side_binding"),
}


def read(given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """By lower-case name, without defaults."""
    given = getattr(settings, "ZENZIP", {}) if given is None else given
    found = {key.lower(): value for key, value in given.items()}
    for key in found.keys() - _KNOWN:
        known = ", ".join(map(str.upper, _KNOWN))
        raise ImproperlyConfigured(f"ZENZIP has an unknown setting {key.upper()!r}; use {known}")
    if found.get("database") and found.get("store"):
        raise ImproperlyConfigured("ZENZIP has both DATABASE and STORE; keep one")
    return found


def timezone(found: Mapping[str, Any]) -> Any:
    return found.get("timezone") or settings.TIME_ZONE or "UTC"


def store(found: Mapping[str, Any]) -> str:
    if alias := found.get("database"):
        return _address_of(alias)
    beside_the_site = Path(getattr(settings, "BASE_DIR", "."), "zenzip.db")
    return os.fsdecode(found.get("store") or os.environ.get("ZENZIP_STORE") or beside_the_site)


def _address_of(alias: str) -> str:
    if alias not in connections:
        raise ImproperlyConfigured(f"ZENZIP's DATABASE is {alias!r}, which is not in DATABASES")
    if (vendor := connections[alias].vendor) != "postgresql":
        raise ImproperlyConfigured(
            f"ZENZIP's DATABASE must be on PostgreSQL, but {alias!r} is on {vendor}; leave it out, "
            "and zenzip keeps a SQLite file of its own"
        )
    database = connections[alias].settings_dict
    pairs = {key.lower(): database.get(key) for key in ("USER", "PASSWORD", "HOST", "PORT")}
    pairs |= {"dbname": database["NAME"], **database["OPTIONS"]}
    return " ".join(
        "{}='{}'".format(key, str(value).replace("\\", "\\\\").replace("'", "\\'"))
        for key, value in pairs.items()
        if value not in (None, "") and key not in _NOT_FOR_LIBPQ
    )
