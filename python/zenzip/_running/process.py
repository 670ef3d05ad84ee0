"""What happens to started apps when the process forks, exits or becomes a server's master."""

from __future__ import annotations

import atexit

# Importing this registers the exit hook that makes executors refuse work. Hooks run last to
# first, so ours, registered later, drains before that.
import concurrent.futures.thread  # noqa: F401
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Protocol, TypeAlias

from zenzip._hosts import green, gunicorn, reloaders, uwsgi
from zenzip._running.runtime import Runtime
from zenzip.errors import ZenzipError


class Stoppable(Protocol):
    def leave_to_workers(self) -> Callable[[], None]: ...
    def start_in_worker(self) -> None: ...
    def begin_stop(self, drain: None) -> object: ...
    def reset_after_fork(self) -> None: ...


ListApps: TypeAlias = Callable[[], Iterable[Stoppable]]

# Those that have not ended. The process waits for them as it exits.
runtimes: set[Runtime] = set()


@cache
def install_hooks(apps: ListApps) -> None:
    with suppress(RuntimeError):
        threading._register_atexit(_as_main_thread_ends, apps)  # type: ignore[attr-defined]
    atexit.register(_drain_all, apps)
    in_worker = partial(_in_worker, apps)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=partial(gunicorn.before_fork, partial(_in_master, apps), in_worker),
            after_in_child=partial(_in_forked_child, apps),
        )
    uwsgi.call_in_workers(in_worker)
    uwsgi.call_at_exit(partial(_drain_all, apps))
    reloaders.call_before_watching(partial(_in_watcher, apps))
    reloaders.call_before_serving(in_worker)
    green.call_before_patching(_refuse_late_patching)


def only_supervises() -> bool:
    """Whether this is the process of a server that looks after the ones that do its work."""
    return gunicorn.is_master() or uwsgi.is_master() or reloaders.is_watcher()


def _refuse_late_patching() -> None:
    """Both libraries deadlock with real threads that are already running."""
    if runtimes and not green.library():
        raise ZenzipError(
            "threads cannot be monkey-patched while an app is running; patch first, at the top "
            "of the program, and start the app afterwards"
        )


def _in_master(apps: ListApps) -> None:
    """An app is running here if the program started it before it started gunicorn."""
    for wait in [app.leave_to_workers() for app in apps()]:
        wait()


def _in_watcher(apps: ListApps) -> None:
    for app in apps():
        app.leave_to_workers()


def _in_worker(apps: ListApps) -> None:
    for app in apps():
        app.start_in_worker()


def _as_main_thread_ends(apps: ListApps) -> None:
    """Drains now, unless other threads keep the program alive. Then `atexit` drains later."""

    def keeps_program_alive(thread: threading.Thread) -> bool:
        origin = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None)
        is_pool = (origin or "").startswith("concurrent.futures")
        return not (thread.daemon or is_pool or thread is threading.main_thread())

    if not any(map(keeps_program_alive, threading.enumerate())):
        _drain_all(apps)


def _drain_all(apps: ListApps) -> None:
    for app in apps():
        app.begin_stop(None)
    # Ctrl-C ends the wait, as a second signal does in `run_forever`.
    with suppress(KeyboardInterrupt):
        for runtime in list(runtimes):
            runtime.ended.wait(runtime.time_left() or 0)
    runtimes.clear()


def _in_forked_child(apps: ListApps) -> None:
    for app in apps():
        app.reset_after_fork()
    runtimes.clear()
