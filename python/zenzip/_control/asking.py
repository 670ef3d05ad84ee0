"""Who is asking, for the notes on runs and pauses."""

import os
from functools import cache


def who(by: str | None, reason: str | None) -> tuple[str, str | None]:
    return by or _this_user(), reason


@cache
def _this_user() -> str:
    import getpass
    import platform

    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user with no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{platform.node()}".encode(errors="replace").decode()
