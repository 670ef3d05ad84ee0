"""The child's side of `isolation="process"`: import the handler, call it, report back."""

from __future__ import annotations

import io
import logging
import os
import sys
from typing import Any, NoReturn

from zenzip import _core
from zenzip._app import App, lifecycle_of
from zenzip._children import system
from zenzip._children.child_attempt import ChildAttempt
from zenzip._children.child_channel import Channel
from zenzip._children.child_importer import Importer
from zenzip._children.child_loops import ChildLoops
from zenzip._declaring.handlers import Handler, is_clean_exit
from zenzip._declaring.wrappers import handlers_own
from zenzip._running.lifecycle import Lifecycle, lifecycles
from zenzip._tick import Tick
from zenzip._tracebacks import format_error
from zenzip.errors import Skip


def _find_app(store: str, timezone: str) -> Lifecycle:
    """The app on the parent's store that the imports made, or else a new one."""
    same_store = (it for it in lifecycles() if it.store.address.with_password() == store)
    return next(same_store, None) or lifecycle_of(App(store, timezone=timezone))


class _Child:
    def __init__(self, request: dict[str, Any], channel: Channel) -> None:
        self._request, self._channel, self._pid = request, channel, os.getpid()
        self._attempt = ChildAttempt(request["attempt"])
        self._attempt.listen_for_abort()
        self._say("listening")
        self._importer = Importer(request["script_package"], self._run_and_exit, self._refuse)

    def run(self) -> None:
        try:
            result = self._call_handler()
            kept = result if self._request["keeps_result"] else None
            outcome = "returned", _core.result_json(kept)
        except Skip as skip:
            outcome = "skipped", skip.reason
        except BaseException as error:
            outcome = "failed", format_error(handlers_own(error) or error)
            # The signal has also reached the processes that the handler was waiting for.
            if self._attempt.was_signalled:
                self._say("interrupted")
        self._report(*outcome)

    def _call_handler(self) -> object:
        request, load = self._request, self._importer.load
        wrappers = [load(*wrapper) for wrapper in request["wrappers"]]
        handler = Handler(load(*request["handler"]), f"schedule {self._attempt.schedule!r}")
        self._channel.take_over_logging(request["levels"])

        lifecycle = _find_app(*request["app"])
        lifecycle.mark_started_elsewhere()
        tick, loops = Tick(self._attempt, lifecycle.app), ChildLoops()
        self._say("started")
        # An exit during the imports above is a failure, since the handler has not run.
        try:
            if handler.is_async:
                return loops.finish(handler.acall_wrapped(tick, tick, wrappers))
            return handler.call_wrapped(tick, tick, wrappers, loops)
        except SystemExit as error:
            if is_clean_exit(error):
                return None
            raise

    def _say(self, kind: str, content: object = None) -> None:
        if os.getpid() == self._pid:
            self._channel.acquire()
            self._channel.send(kind, content)
            self._channel.release()

    def _report(self, kind: str, content: str) -> None:
        self._say("outcome", (kind, content))
        logging.root.handlers.clear()

    def _run_and_exit(self) -> NoReturn:
        """Exits as a program does, with exit hooks and flushed files, but unwinds no frame."""
        self.run()
        import ctypes

        ctypes.pythonapi.Py_Exit(0)
        raise AssertionError("Py_Exit has returned")

    def _refuse(self, cause: str) -> NoReturn:
        self._report("failed", f"isolation='process' cannot run this handler: {cause}")
        os._exit(1)


def main(request: dict[str, Any]) -> None:
    channel = Channel(system.inherited_pipe(sys.argv[-1]))
    sys.argv = request["argv"]
    # The parent reads the output as it comes, and a crash must not lose what was buffered.
    # Each line is one write, even under PYTHONUNBUFFERED, so the other stream cannot split it.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False)
    _Child(request, channel).run()
