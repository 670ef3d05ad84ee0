"""The child's side of `isolation="process"`: import the handler, call it, report back."""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Awaitable
from contextlib import suppress
from datetime import datetime
from types import ModuleType
from typing import Any

from zenzip import _core, _importable, _lifecycle, _os, _report, _script, _startless, _zones
from zenzip._app import App
from zenzip._handlers import Handler
from zenzip._startless import ReachedStart, import_up_to_start
from zenzip._tick import Cause, Reason, Tick
from zenzip.errors import AbortedError
from zenzip.options import Duration


class Attempt:
    """Stands in for the core's attempt, which is in the parent."""

    def __init__(self, details: dict[str, Any]) -> None:
        zone = _zones.tzinfo(details["timezone"])
        self.schedule: str = details["schedule"]
        self.scheduled_at = datetime.fromisoformat(details["scheduled_at"]).astimezone(zone)
        self.fired_at = datetime.fromisoformat(details["fired_at"]).astimezone(zone)
        self.number: int = details["number"]
        self.cause: Cause = details["cause"]
        self.run_id: int = details["run_id"]
        self.args: str | None = details["args"]
        self._reason: Reason | None = None
        self._aborted = threading.Event()

    is_on_thread = True

    def observe(self) -> Reason | None:
        return self._reason

    def wait(self, seconds: Duration | None) -> bool:
        with suppress(AbortedError):
            self._aborted.wait(None if seconds is None else _core.seconds("seconds", seconds))
        return self._reason is not None

    def listen_for_abort(self) -> None:
        """The parent writes the reason, then sends SIGTERM, which lets `finally` blocks run."""
        orders = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        own_pid = os.getpid()

        def read_reason() -> None:
            self._reason = json.loads(os.read(orders, 64) or '"shutdown"')
            self._aborted.set()

        def on_sigterm(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)
            if os.getpid() == own_pid:
                reader.join(0.1)
            if self._reason is None:
                signal.raise_signal(number)
            raise AbortedError(self._reason)

        reader = threading.Thread(target=read_reason, daemon=True)
        reader.start()
        signal.signal(signal.SIGTERM, on_sigterm)


class Channel(logging.Handler):
    """Sends log records, and at last the verdict, to the parent."""

    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe = open(pipe, "wb")  # noqa: SIM115

    def send(self, kind: str, content: object) -> None:
        self._pipe.write(b"\n" + json.dumps([kind, content], default=repr).encode() + b"\n")
        self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)
            plain = {"msg": record.getMessage(), "args": None, "exc_info": None}
            self.send("log", vars(record) | plain)
        except Exception:
            self.handleError(record)

    def take_over_logging(self, levels: dict[str, int]) -> None:
        """The parent has the same handlers that importing set up here, and they must not double."""
        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        for logger in (it for it in loggers if isinstance(it, logging.Logger)):
            logger.handlers = [self] if logger is logging.root or not logger.propagate else []
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)


class Importer:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self._script: ModuleType | None = None
        _startless.instead_of_starting = self._instead_of_starting

    def _instead_of_starting(self, app: _lifecycle.Lifecycle, for_ever: bool) -> None:
        app._is_started_elsewhere = True
        if for_ever:
            raise ReachedStart

    def load(self, module_name: str, name: str, depth: int) -> Any:
        module = (
            self._load_script() if module_name == "__main__" else import_up_to_start(module_name)
        )
        try:
            return _importable.Reference(module_name, name, depth).find_in(module)
        except (AttributeError, IndexError):
            raise ImportError(
                f"importing {module_name} does not define {name}; isolation='process' needs it "
                "at the top level, and before the app is run"
            ) from None

    def _load_script(self) -> ModuleType:
        if self._script is None:
            with suppress(ReachedStart):
                _script.load(*self._order["script"])
            self._script = sys.modules["__main__"]
        return self._script


def _finish(awaitable: Awaitable[Any]) -> None:
    import asyncio

    async def wait() -> None:
        await awaitable

    asyncio.run(wait())


def _run(order: dict[str, Any], channel: Channel) -> None:
    attempt, importer = Attempt(order["attempt"]), Importer(order)
    attempt.listen_for_abort()
    wrappers = [importer.load(*wrapper) for wrapper in order["wrappers"]]
    handler = Handler(importer.load(*order["handler"]), f"schedule {attempt.schedule!r}")
    channel.take_over_logging(order["levels"])

    store, timezone = order["app"]
    same_store = (
        it for it in _lifecycle.apps if isinstance(it, App) and it._store.with_password() == store
    )
    app = next(same_store, None) or App(store, timezone=timezone)
    app._is_started_elsewhere = True
    tick = Tick(attempt, app)
    if handler.is_async:
        _finish(handler.acall_wrapped(tick, tick, wrappers))
    else:
        handler.call_wrapped(tick, tick, wrappers, _finish)


def main(order: dict[str, Any]) -> None:
    _core.die_with(order["parent"])
    channel, own_pid = Channel(_os.inherited_pipe(sys.argv[-1])), os.getpid()
    sys.argv = order["argv"]
    verdict = None
    try:
        _run(order, channel)
    except BaseException as error:
        verdict = _report.describe(error)
    if os.getpid() == own_pid:
        channel.acquire()
        channel.send("verdict", verdict)
        channel.release()
        logging.root.handlers.clear()
