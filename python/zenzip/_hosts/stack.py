"""Reads the call stack, for hosts that have no other way to say what they are doing."""

import sys
import threading
from collections.abc import Iterator
from types import FrameType


def frames() -> Iterator[FrameType]:
    """This thread's frames, innermost first, and then the main thread's."""
    innermost: list[FrameType | None] = [sys._getframe(1)]
    if (main := threading.main_thread().ident) != threading.get_ident():
        innermost.append(sys._current_frames().get(main or 0))
    for frame in innermost:
        while frame is not None:
            yield frame
            frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_top_level(frame: FrameType) -> bool:
    """Whether it runs the body of a module or script."""
    return frame.f_code.co_name == "<module>"
