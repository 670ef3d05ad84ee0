"""Development servers that restart on each edit.

Their first process loads the program, and then only watches a second one. It never loads the edits.
"""

from collections.abc import Callable

from zenzip._hosts import patching, stack

# The function in which each of them watches.
_WATCHERS = {
    "werkzeug._reloader": "ReloaderLoop.restart_with_reloader",
    "django.utils.autoreload": "restart_with_reloader",
    "uvicorn.supervisors.basereload": "BaseReload.run",
}


def is_watcher() -> bool:
    return any(_WATCHERS.get(stack.module_of(it)) == it.f_code.co_qualname for it in stack.frames())


def call_before_watching(callback: Callable[[], None]) -> None:
    """A program starts its app before its server, when nothing yet shows that it will reload."""
    for module, function in _WATCHERS.items():
        patching.call_before(module, function, callback)


def call_before_serving(callback: Callable[[], None]) -> None:
    """uvicorn's second process comes from multiprocessing, whose first imports start nothing."""
    patching.call_before("uvicorn.server", "Server.run", callback)
