"""uWSGI, which forks without Python's at-fork hooks, and may not let threads run."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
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
    """uWSGI has one post-fork hook. The program's own still runs, whenever it is assigned."""
    if not is_master():
        return
    api = _api()
    programs_hook = getattr(api, "post_fork_hook", None)

    def hook() -> None:
        try:
            if programs_hook is not None:
                programs_hook()
        finally:
            # Mules and spoolers get the hook too.
            if api.worker_id() > 0:
                callback()

    class SharingItsHook(ModuleType):
        @property
        def post_fork_hook(self) -> Any:
            return programs_hook or (lambda: None)

        @post_fork_hook.setter
        def post_fork_hook(self, function: Any) -> None:
            nonlocal programs_hook
            programs_hook = function

    # uWSGI reads the module's dictionary, and so does not see the property.
    vars(api)["post_fork_hook"] = hook
    api.__class__ = SharingItsHook
