"""Tells when a call comes from a notebook's cell or a prompt, where code is run again and again."""

import sys
from types import FrameType
from typing import Any

from zenzip._hosts import stack


def cell_namespace() -> dict[str, Any] | None:
    """The cell's variables. Unlike a script, its main module has no file."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not stack.is_top_level(frame):
        frame = frame.f_back
    if frame is None or stack.module_of(frame) != "__main__" or "__file__" in frame.f_globals:
        return None
    is_whole_program = frame.f_back is None and not hasattr(sys, "ps1")
    return None if is_whole_program else frame.f_globals


def names(namespace: dict[str, Any], value: object) -> bool:
    """Whether a variable holds it, other than those that remember earlier results."""
    return any(it is value and not name.startswith("_") for name, it in list(namespace.items()))
