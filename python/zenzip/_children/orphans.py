"""Collects the orphans that the kernel hands to process 1, as in a container with no init."""

import os
import sys
import threading
from contextlib import suppress

from zenzip._hosts import green

# Linux's __WNOTHREAD. Orphans go to the main thread, and handlers' children belong to theirs.
_THIS_THREAD_ONLY = 0x2000_0000


def come_here() -> bool:
    return sys.platform == "linux" and os.getpid() == 1


def collect_all() -> None:
    """For a main thread that starts no process of its own."""
    if come_here() and not green.library():
        with suppress(OSError):
            while os.waitpid(-1, os.WNOHANG | _THIS_THREAD_ONLY)[0]:
                pass


def collect_group(group: int) -> None:
    """Collects what a finished child has left behind, as each part of it ends."""

    def collect(flags: int) -> None:
        while os.waitpid(-group, flags)[0]:
            pass

    def follow() -> None:
        with suppress(OSError):
            collect(0)

    if come_here():
        with suppress(OSError, RuntimeError):
            collect(os.WNOHANG)
            threading.Thread(target=follow, name="zenzip-orphans", daemon=True).start()
