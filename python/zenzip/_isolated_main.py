"""The child's side of `isolation="process"`: import the handler, call it, report back."""

from __future__ import annotations

import io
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
from zenzip._declaring.handlers import Handler, is_clean_exit
from zenzip._running.lifecycle import Lifecycle, lifecycles
from zenzip._tick import Tick
from zenzip._tracebacks import format_error
from zenzip.errors import Skip


def _find_app(store: str, timezone: str) -> Lifecycle:
    """The app on the parent's store that the imports made, or else a new one."""
    same_store = (it for it in lifecycles() if it.store.address.with_password() == store)
    return next(same_store, None) or lifecycle_of(App(store, timezone=timezone))


def _finish(awaitable: Awaitable[Any]) -> object:
    # Every isolated run starts an interpreter, and most do not need asyncio.
    import asyncio

    async def wait() -> object:
        return await awaitable

    return asyncio.run(wait())


def _run(request: dict[str, Any], channel: Channel) -> object:
    attempt, importer = ChildAttempt(request["attempt"]), Importer(*request["script"])
    attempt.listen_for_abort()
    wrappers = [importer.load(*wrapper) for wrapper in request["wrappers"]]
    handler = Handler(importer.load(*request["handler"]), f"schedule {attempt.schedule!r}")
    channel.take_over_logging(request["levels"])

    lifecycle = _find_app(*request["app"])
    lifecycle.mark_started_elsewhere()
    tick = Tick(attempt, lifecycle.app)
    # An exit during the imports above is a failure, since the handler has not run.
    try:
        if handler.is_async:
            return _finish(handler.acall_wrapped(tick, tick, wrappers))
        return handler.call_wrapped(tick, tick, wrappers, _finish)
    except SystemExit as error:
        if is_clean_exit(error):
            return None
        raise


def main(request: dict[str, Any]) -> None:
    _core.die_with(request["parent"])
    channel, own_pid = Channel(system.inherited_pipe(sys.argv[-1])), os.getpid()
    sys.argv = request["argv"]
    # The parent reads the output as it comes, and a crash must not lose what was buffered.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    try:
        result = _run(request, channel)
        outcome = "returned", _core.result_json(result if request["keeps_result"] else None)
    except Skip as skip:
        outcome = "skipped", skip.reason
    except BaseException as error:
        outcome = "failed", format_error(error)
    if os.getpid() == own_pid:
        channel.acquire()
        channel.send("outcome", outcome)
        channel.release()
        logging.root.handlers.clear()
