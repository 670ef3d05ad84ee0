"""Copies one of a child's output streams to its attempt, and on to this process's own."""

import codecs
import os
import threading
from contextlib import suppress

from zenzip import _core
from zenzip._children import system
from zenzip._hosts import green


class Relay:
    """`stream` is 1 or 2. The child writes to `pipe`."""

    def __init__(self, attempt: _core.Attempt, stream: int) -> None:
        reading, self.pipe = os.pipe()
        self._attempt, self._stream = attempt, stream
        self._end_mark = os.urandom(16)
        self._caught_up = threading.Event()
        try:
            threading.Thread(target=self._copy, args=[reading], daemon=True).start()
        except BaseException:
            os.close(reading)
            os.close(self.pipe)
            raise

    def mark_end(self) -> None:
        """Call it once the child has ended. What the child started may keep the pipe open."""
        with suppress(OSError):
            green.write(self.pipe, self._end_mark)
        os.close(self.pipe)

    def wait_for_end(self, timeout: float) -> None:
        self._caught_up.wait(timeout)

    def _copy(self, reading: int) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for data in system.chunks(reading):
            before, mark, after = data.partition(self._end_mark)
            self._attempt.write(decoder.decode(before, final=bool(mark)))
            self._pass_on(before + after)
            if mark:
                self._caught_up.set()
        self._caught_up.set()

    def _pass_on(self, data: bytes) -> None:
        with suppress(OSError):
            green.write(self._stream, data)
