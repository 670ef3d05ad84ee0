"""The `tzinfo` of a zone, with the rules that its fires were computed by; and the way back."""

import datetime
import os
import re
import zoneinfo
from collections.abc import Callable
from functools import cache

from zenzip import _core


class NewerZoneInfo(zoneinfo.ZoneInfo):
    """Read from a newer file than `zoneinfo` would pick. Unlike `from_file` alone, it pickles."""

    def __reduce__(self) -> tuple[Callable[[str], datetime.tzinfo], tuple[str]]:
        return tzinfo, (self.key,)


@cache
def tzinfo(name: str) -> datetime.tzinfo:
    if name.startswith(("UTC+", "UTC-")):
        return datetime.datetime.strptime(name, "UTC%z").tzinfo or datetime.UTC
    # `zoneinfo` prefers the system's files however old they are.
    paths = (os.path.join(folder, name) for folder in zoneinfo.TZPATH)
    newer = _core.newer_zone_file(name, next(filter(os.path.isfile, paths), None))
    if newer is None:
        return zoneinfo.ZoneInfo(name)
    with open(newer, "rb") as file:
        return NewerZoneInfo.from_file(file, key=name)


def name_of(zone: datetime.tzinfo) -> str | None:
    """`None` if it stands for a place without naming it, as the result of `astimezone()` does."""
    if isinstance(zone, zoneinfo.ZoneInfo):
        return zone.key
    if isinstance(zone, datetime.timezone):
        return str(zone) if str(zone).startswith("UTC") else None
    # pytz has the name, and dateutil the file that it read.
    name = getattr(zone, "zone", None) or getattr(zone, "_filename", None)
    if isinstance(name, str):
        name = re.sub(r".*zoneinfo/(posix/)?", "", name.replace(os.sep, "/"))
        return None if os.path.isabs(name) else name
    is_fixed = type(zone).__name__ in (
        "tzutc",
        "tzoffset",
        "_FixedOffset",
        "FixedTimezone",
        "TzInfo",
    )
    offset = zone.utcoffset(None) if is_fixed else None
    return None if offset is None else str(datetime.timezone(offset))
