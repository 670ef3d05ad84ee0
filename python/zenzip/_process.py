"""What happens to started apps when the process forks or exits."""

from __future__ import annotations

import atexit
import os
import threading
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from zenzip._lifecycle import apps

if TYPE_CHECKING:
    from zenzip._runtime import Runtime

# Those that have not ended.
runtimes: set[Runtime] = set()


@cache
def drain_at_exit() -> None:
    # Hooks run last to first. Ours must come before the one that makes executors refuse work.
    import concurrent.futures.thread  # noqa: F401

    with suppress(RuntimeError):
        threading._register_atexit(_as_main_thread_ends)  # type: ignore[attr-defined]
    atexit.register(_drain_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_in_forked_child)


def _as_main_thread_ends() -> None:
    """A program whose own threads go on is not leaving yet, and `atexit` will come later."""

    def keeps_program_alive(thread: threading.Thread) -> bool:
        origin = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None)
        is_pool = (origin or "").startswith("concurrent.futures")
        return not (thread.daemon or is_pool or thread is threading.main_thread())

    if not any(map(keeps_program_alive, threading.enumerate())):
        _drain_all()


def _drain_all() -> None:
    for app in list(apps):
        app._begin_stop(None)
    # Ctrl-C ends the wait, as a second signal does in `run_forever`.
    with suppress(KeyboardInterrupt):
        for runtime in list(runtimes):
            runtime.ended.wait(runtime.patience() or 0)
    runtimes.clear()


def _in_forked_child() -> None:
    for app in apps:
        app._note_fork()
    runtimes.clear()
