"""Waiting under gevent and eventlet, whose monkey-patching turns threads into greenlets.

Handlers are greenlets there too, so that they can share the program's sockets and locks. All
greenlets stop while one of them waits inside the core, so each such wait gets a real thread.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

_T = TypeVar("_T")


class Library(NamedTuple):
    start_real_thread: Callable[[Callable[[], None], tuple[()]], object]
    wait_readable: Callable[[int], object]
    hub: Callable[[], object]
    """Returns the greenlet that the others switch to when they wait."""


def library() -> Library | None:
    """The one that has patched threads, if any has."""
    gevent = sys.modules.get("gevent.monkey")
    if gevent and hasattr(gevent, "patch_all") and gevent.is_module_patched("threading"):
        return Library(
            gevent.get_original("_thread", "start_new_thread"),
            __import__("gevent.socket").socket.wait_read,
            sys.modules["gevent"].get_hub,
        )
    eventlet = sys.modules.get("eventlet.patcher")
    if eventlet and hasattr(eventlet, "is_monkey_patched") and eventlet.is_monkey_patched("thread"):
        hubs = sys.modules["eventlet.hubs"]
        return Library(
            eventlet.original("_thread").start_new_thread,
            partial(hubs.trampoline, read=True),
            lambda: hubs.get_hub().greenlet,
        )
    return None


def call_before_patching(callback: Callable[[], None]) -> None:
    """Calls it when either library is about to patch threads."""
    from zenzip._hosts import patching, stack

    def if_monkey_patching() -> None:
        if any(frame.f_code.co_name == "monkey_patch" for frame in stack.frames()):
            callback()

    patching.call_before("gevent.monkey", "patch_thread", callback)
    patching.call_before("eventlet.patcher", "_green_thread_modules", if_monkey_patching)


def is_main_thread() -> bool:
    """After eventlet's patching, `threading` no longer knows its main thread."""
    if library():
        return sys.modules["greenlet"].getcurrent().parent is None
    return threading.current_thread() is threading.main_thread()


def read(descriptor: int, size: int) -> bytes:
    """`os.read`, during which other greenlets run."""
    if green := library():
        _wait_readable(green, descriptor)
    return os.read(descriptor, size)


def write(descriptor: int, data: bytes) -> None:
    """Writes all of it. eventlet's `os.write` would refuse two writers at once."""
    while data:
        data = data[call(sys.modules[os.name].write, descriptor, data) :]


def call(function: Callable[..., _T], *args: object) -> _T:
    """Makes a call that waits inside the core. Other greenlets run meanwhile."""
    if (green := library()) is None:
        return function(*args)
    outcome: list[tuple[Any, BaseException | None]] = []

    def call_and_keep() -> None:
        try:
            outcome.append((function(*args), None))
        except BaseException as error:
            outcome.append((None, error))

    with _start_when_possible(green, call_and_keep) as done:
        _wait_readable(green, done.fileno())
    value, error = outcome.pop()
    if error is not None:
        raise error
    result: _T = value
    return result


def _wait_readable(green: Library, descriptor: int) -> None:
    pid = os.getpid()
    green.wait_readable(descriptor)
    # Unlike threads, greenlets survive a fork. What has arrived is for the parent.
    while os.getpid() != pid:
        time.sleep(86_400)


def _start_when_possible(green: Library, function: Callable[[], None]) -> Any:
    has_warned = False
    while True:
        try:
            return _start(green, function)
        except (OSError, RuntimeError) as error:
            if not has_warned:
                from zenzip import _logs

                _logs.lacks_threads(error)
            has_warned = True
            time.sleep(0.1)


def _start(green: Library, function: Callable[[], None]) -> Any:
    """Calls it on a real thread, and returns a socket that is readable once it has returned.

    The libraries' own pools are small, and their DNS lookups would queue behind long waits.
    """
    import _socket
    import socket

    reader, patched_writer = socket.socketpair()
    writer = _socket.socket(fileno=patched_writer.detach())

    def run() -> None:
        function()
        with suppress(OSError):
            writer.send(b"\0")
        writer.close()

    try:
        green.start_real_thread(run, ())
    except BaseException:
        reader.close()
        writer.close()
        raise
    return reader
