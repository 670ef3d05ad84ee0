"""Hides an event loop that runs in one greenlet from the others.

asyncio records the running loop for each real thread. Left alone, every greenlet would seem to be
async code, where `asyncio.run` and Django's ORM refuse to work.
"""

import asyncio
import sys
from functools import cache

from zenzip._hosts import green

# For each hidden loop, the one that was showing when it last took over the thread.
_displaced: dict[asyncio.AbstractEventLoop, asyncio.AbstractEventLoop | None] = {}


def run_forever(loop: asyncio.AbstractEventLoop) -> None:
    """With real threads, this is just `loop.run_forever()`."""
    if library := green.library():
        _trace_switches(library.hub())
    # Another greenlet's loop may be showing, and asyncio runs no loop inside another.
    _displaced[loop] = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        loop.run_forever()
    finally:
        asyncio._set_running_loop(_displaced.pop(loop))


@cache
def _trace_switches(hub: object) -> None:
    waiting: dict[object, asyncio.AbstractEventLoop] = {}

    def on_switch(event: str, greenlets: tuple[object, object]) -> None:
        origin, target = greenlets
        if target is hub:
            if (loop := asyncio._get_running_loop()) is not None and loop in _displaced:
                waiting[origin] = loop
                asyncio._set_running_loop(_displaced[loop])
        elif (loop := waiting.pop(target, None)) is not None:
            _displaced[loop] = asyncio._get_running_loop()
            asyncio._set_running_loop(loop)
        if earlier_tracer is not None:
            earlier_tracer(event, greenlets)

    earlier_tracer = sys.modules["greenlet"].settrace(on_switch)
