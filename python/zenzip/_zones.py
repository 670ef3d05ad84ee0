"""The `tzinfo` of a zone, with the same rules that its fires were computed by."""

import os
import zoneinfo
from collections.abc import Callable
from functools import cache

from zenzip import _core


class NewerZoneInfo(zoneinfo.ZoneInfo):
    """Read from a newer file than `zoneinfo` would pick. Unlike `from_file` alone, it pickles."""

    def __reduce__(self) -> tuple[Callable[[str], zoneinfo.ZoneInfo], tuple[str]]:
        return tzinfo, (self.key,)


@cache
def tzinfo(name: str) -> zoneinfo.ZoneInfo:
    # `zoneinfo` prefers the system's files however old they are.
    paths = (os.path.join(folder, name) for folder in zoneinfo.TZPATH)
    newer = _core.newer_zone_file(name, next(filter(os.path.isfile, paths), None))
    if newer is None:
        return zoneinfo.ZoneInfo(name)
    with open(newer, "rb") as file:
        return NewerZoneInfo.from_file(file, key=name)
