"""The attempt as an isolated handler sees it, inside the child."""

from __future__ import annotations

import _thread
import json
import os
import signal
import threading
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from zenzip import _core, _zones
from zenzip.errors import AbortedError
from zenzip.options import Duration

if TYPE_CHECKING:
    from zenzip.values import Cause, Reason


class ChildAttempt:
    """Stands in for the core's attempt, which is in the parent."""

    def __init__(self, details: dict[str, Any]) -> None:
        zone = _zones.tzinfo(details["timezone"])
        self.schedule: str = details["schedule"]
        self.scheduled_at = datetime.fromisoformat(details["scheduled_at"]).astimezone(zone)
        self.fired_at = datetime.fromisoformat(details["fired_at"]).astimezone(zone)
        self.number: int = details["number"]
        self.cause: Cause = details["cause"]
        self.run_id: int = details["run_id"]
        self.key: str = details["key"]
        self.args: str | None = details["args"]
        self.reason: Reason | None = None
        self._aborted = threading.Event()

    is_on_thread = True

    def observe(self) -> Reason | None:
        return self.reason

    def wait(self, seconds: Duration | None) -> bool:
        with suppress(AbortedError):
            self._aborted.wait(None if seconds is None else _core.seconds("seconds", seconds))
        return self.reason is not None

    def listen_for_abort(self) -> None:
        """The parent writes the reason, then sends SIGTERM, which lets `finally` blocks run."""
        from_parent = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Plain primitives, which still work if the handler's module goes on to monkey-patch.
        own_pid, read, unread = os.getpid(), os.read, _thread.allocate_lock()
        unread.acquire()

        def read_reason() -> None:
            self.reason = json.loads(read(from_parent, 64) or '"shutdown"')
            unread.release()
            self._aborted.set()

        def on_sigterm(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)
            if os.getpid() == own_pid:
                unread.acquire(timeout=0.1)
            if self.reason is None:
                signal.raise_signal(number)
            raise AbortedError(self.reason)

        _thread.start_new_thread(read_reason, ())
        signal.signal(signal.SIGTERM, on_sigterm)
