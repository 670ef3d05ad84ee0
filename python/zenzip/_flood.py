"""Decides which log records to leave out when there are too many alike."""

import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from zenzip._wording import counted

_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_NUMBER = re.compile(r"\d[\w,.]*")
_PLACE = re.compile(r'^ +File ".*", line \d+.*\n(?: .*\n)*([\w.]*)', re.MULTILINE)

_SECONDS = 10.0
# In one period: of one kind from one schedule, of one kind from all schedules, and of all kinds.
_FROM_ONE, _OF_A_KIND, _IN_ALL = 20, 100, 500


class _Period:
    """A few seconds of the log. A flood uses up only its own share, so rare records get through."""

    def __init__(self, previous: "_Period | None" = None) -> None:
        self._admitted: Counter[object] = Counter()
        self._flooding: set[object] = set()
        # A flood that goes on gets one record a period.
        self._was_flooding: set[object] = previous._flooding if previous else set()
        self._total = 0
        self._example = ""
        self._level = logging.NOTSET
        self.left_out = 0

    def admits(self, level: int, text: str) -> bool:
        headline = text.partition("\n")[0][:500]
        # Errors are alike if they have the same type, and were raised on the same line.
        last_frame = _PLACE.search(text, text.rfind("\n", 0, max(text.rfind('File "'), 0)) + 1)
        kind = _NUMBER.sub("", _QUOTED.sub("", headline)), last_frame and last_frame[0]
        name = _QUOTED.search(headline)
        shares = {(name and name[0], kind): _FROM_ONE, kind: _OF_A_KIND}
        for key, share in shares.items():
            if self._admitted[key] >= (1 if key in self._was_flooding else share):
                self._flooding.add(key)
                break
        else:
            if self._total < _IN_ALL:
                self._total += 1
                self._admitted.update(shares.keys())
                return True
        self.left_out += 1
        self._example, self._level = headline, max(level, self._level)
        return False

    def summary(self) -> tuple[int, str]:
        """The level and text of a record about those left out."""
        count = counted(self.left_out, "record")
        return (
            self._level,
            f"left {count} out of the log, as too many came at once; the last: {self._example}",
        )


class Limiter:
    """Ends each period of the log with a count of the records that were left out of it."""

    def __init__(self, write: Callable[[int, str], None]) -> None:
        self._write = write
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._period, self._ends = _Period(), 0.0
        self._timer: threading.Timer | None = None

    def admits(self, level: int, text: str) -> bool:
        if level >= logging.CRITICAL:
            return True
        self._end_period_if_due()
        with self._lock:
            if self._period.admits(level, text):
                return True
            if self._timer is None:
                self._timer = threading.Timer(
                    self._ends - time.monotonic(), self._end_period_if_due
                )
                self._timer.name, self._timer.daemon = "zenzip-log-flood", True
                # Without a thread, the count comes with the next record or at exit.
                with suppress(RuntimeError):
                    self._timer.start()
        return False

    def flush(self) -> None:
        """Logs the count now, and forgets the flood."""
        with self._lock:
            ended = self._replace(_Period())
        self._report(ended)

    def _end_period_if_due(self) -> None:
        with self._lock:
            overdue = time.monotonic() - self._ends
            if overdue < 0 and threading.current_thread() is not self._timer:
                return
            ended = self._replace(_Period(self._period if overdue < _SECONDS else None))
        self._report(ended)

    def _replace(self, period: _Period) -> _Period:
        if self._timer is not None:
            self._timer.cancel()
        ended, self._period = self._period, period
        self._ends, self._timer = time.monotonic() + _SECONDS, None
        return ended

    def _report(self, ended: _Period) -> None:
        if ended.left_out:
            self._write(*ended.summary())
