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
from zenzip._children import SAME_STOP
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
        # Whether the signal that stops the parent has reached this process too.
        self.was_signalled = False

    is_on_thread = True

    def observe(self) -> Reason | None:
        return self.reason

    def wait(self, seconds: Duration | None) -> bool:
        with suppress(AbortedError):
            self._aborted.wait(None if seconds is None else _core.seconds("seconds", seconds))
        return self.reason is not None

    def listen_for_abort(self) -> None:
        """The parent writes the reason, then sends SIGTERM, which lets `finally` blocks run.

        It also says when it is draining. A SIGTERM with no reason is then one that was sent to
        every process of the service, and the handler goes on.
        """
        from_parent = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Plain primitives, which still work if the handler's module goes on to monkey-patch.
        own_pid, read, no_news = os.getpid(), os.read, _thread.allocate_lock()
        no_news.acquire()
        has_news = has_raised = False

        def listen() -> None:
            nonlocal has_news
            while self.reason is None:
                news = json.loads((read(from_parent, 4_096) or b'"shutdown"').split()[-1])
                self.reason = None if news == "draining" else news
                if not has_news:
                    has_news = True
                    no_news.release()
            self._aborted.set()
            # The parent's own signal may have come first, and been taken for the other kind.
            if self.was_signalled and not has_raised:
                os.kill(own_pid, signal.SIGTERM)

        def on_sigterm(number: int, frame: object) -> None:
            nonlocal has_raised
            if os.getpid() != own_pid or not (has_news or no_news.acquire(timeout=SAME_STOP)):
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            self.was_signalled = self.was_signalled or self.reason is None
            if self.reason is not None and not has_raised:
                has_raised = True
                raise AbortedError(self.reason)

        _thread.start_new_thread(listen, ())
        signal.signal(signal.SIGTERM, on_sigterm)
