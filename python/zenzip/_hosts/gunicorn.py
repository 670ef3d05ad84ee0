"""gunicorn's master, which must run no handlers.

It reaps every child process, and `subprocess` reports status 0 for a child that it has lost.
"""

import os
import sys
from collections.abc import Callable
from types import FrameType

from zenzip._hosts import stack


def _master_frame() -> FrameType | None:
    """The innermost call of gunicorn's arbiter. Workers inherit those frames, but not its pid."""
    if "gunicorn.arbiter" in sys.modules:
        for frame in stack.frames():
            if stack.module_of(frame) == "gunicorn.arbiter" and "self" in frame.f_locals:
                is_own = getattr(frame.f_locals["self"], "pid", None) in (None, os.getpid())
                return frame if is_own else None
    return None


def is_master() -> bool:
    return _master_frame() is not None


def before_fork(in_master: Callable[[], None], in_worker: Callable[[], None]) -> None:
    """If this fork makes a worker, calls `in_master` now and `in_worker` once the worker is set up.

    By then the worker has changed its user, and has done any monkey-patching.
    """
    frame = _master_frame()
    if frame is None or frame.f_code.co_name != "spawn_worker":
        return
    worker = frame.f_locals["worker"]
    load_wsgi = worker.load_wsgi

    def load_and_start() -> None:
        load_wsgi()
        in_worker()

    worker.load_wsgi = load_and_start
    in_master()
