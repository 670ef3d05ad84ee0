"""The child's side of `isolation="process"`: import the handler, call it, report back."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Awaitable
from typing import Any

from zenzip import _core
from zenzip._app import App, lifecycle_of
from zenzip._children import system
from zenzip._children.child_attempt import ChildAttempt
from zenzip._children.child_channel import Channel
from zenzip._children.child_importer import Importer
from zenzip._declaring.handlers import Handler
from zenzip._running.lifecycle import Lifecycle, lifecycles
from zenzip._tick import Tick
from zenzip._tracebacks import format_error


def _find_app(store: str, timezone: str) -> Lifecycle:
    """The app on the parent's store that the imports made, or else a new one."""
    same_store = (it for it in lifecycles() if it.store.address.with_password() == store)
    return next(same_store, None) or lifecycle_of(App(store, timezone=timezone))


def _finish(awaitable: Awaitable[Any]) -> None:
    # Every isolated run starts an interpreter, and most do not need asyncio.
    import asyncio

    async def wait() -> None:
        await awaitable

    asyncio.run(wait())


def _run(request: dict[str, Any], channel: Channel) -> None:
    attempt, importer = ChildAttempt(request["attempt"]), Importer(*request["script"])
    attempt.listen_for_abort()
    wrappers = [importer.load(*wrapper) for wrapper in request["wrappers"]]
    handler = Handler(importer.load(*request["handler"]), f"schedule {attempt.schedule!r}")
    channel.take_over_logging(request["levels"])

    lifecycle = _find_app(*request["app"])
    lifecycle.mark_started_elsewhere()
    tick = Tick(attempt, lifecycle.app)
    if handler.is_async:
        _finish(handler.acall_wrapped(tick, tick, wrappers))
    else:
        handler.call_wrapped(tick, tick, wrappers, _finish)


def main(request: dict[str, Any]) -> None:
    _core.die_with(request["parent"])
    channel, own_pid = Channel(system.inherited_pipe(sys.argv[-1])), os.getpid()
    sys.argv = request["argv"]
    outcome = None
    try:
        _run(request, channel)
    except BaseException as error:
        outcome = format_error(error)
    if os.getpid() == own_pid:
        channel.acquire()
        channel.send("outcome", outcome)
        channel.release()
        logging.root.handlers.clear()
