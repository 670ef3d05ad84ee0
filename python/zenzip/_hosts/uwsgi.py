"""uWSGI, which forks without Python's at-fork hooks, and may not let threads run."""

import os
import sys
from collections.abc import Callable
from typing import Any

from zenzip.errors import ZenzipError


def _api() -> Any:
    """The module that uWSGI puts in its own processes, or `None` in any other."""
    module = sys.modules.get("uwsgi")
    return module if hasattr(module, "worker_id") else None


def require_threads() -> None:
    if (api := _api()) and not getattr(api, "has_threads", False):
        raise ZenzipError(
            "uWSGI has threads turned off, so no handler could run; start it with "
            "--enable-threads, or put `enable-threads = true` in its configuration"
        )


def is_master() -> bool:
    """Whether this process loads the program, and forks the workers afterwards."""
    return bool(api := _api()) and api.worker_id() == 0 and api.masterpid() in (0, os.getpid())


def call_in_workers(callback: Callable[[], None]) -> None:
    """Calls it in each worker that is forked from here."""

    def unless_mule_or_spooler() -> None:
        if _api().worker_id() > 0:
            callback()

    if is_master():
        _share_hook("post_fork_hook", unless_mule_or_spooler)


def call_at_exit(callback: Callable[[], None]) -> None:
    """With its gevent loop, uWSGI calls its own exit hook and not Python's."""
    if _api():
        _share_hook("atexit", callback)


def _share_hook(name: str, callback: Callable[[], None]) -> None:
    """uWSGI has one hook of each name. The program's own still runs, whenever it is assigned."""
    api = _api()
    programs_hooks = [getattr(api, name, None) or (lambda: None)]

    def hook() -> None:
        try:
            programs_hooks[-1]()
        finally:
            callback()

    # uWSGI reads the module's dictionary, and so does not see the property.
    vars(api)[name] = hook
    shared = property(lambda _: programs_hooks[-1], lambda _, new: programs_hooks.append(new))
    api.__class__ = type("SharingItsHook", (type(api),), {name: shared})
