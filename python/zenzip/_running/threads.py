"""Starts a runtime's threads. Those that it cannot do without are set aside before it starts."""

import threading
from collections.abc import Callable
from contextlib import suppress


class _Spare:
    """A thread that waits to be told what to run."""

    def __init__(self) -> None:
        self._told = threading.Event()
        self._targets: list[Callable[[], object]] = []
        self.thread = threading.Thread(target=self._run, name="zenzip-spare", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        self._told.wait()
        if self._targets:
            self._targets.pop()()

    def run(self, name: str, target: Callable[[], object]) -> None:
        self.thread.name = name
        self._targets.append(target)
        self._told.set()

    def end(self) -> None:
        self._told.set()
        self.thread.join()


class Threads:
    """`reserve` and `start` raise `RuntimeError` if the system refuses a thread."""

    def __init__(self) -> None:
        self._spares: list[_Spare] = []

    def reserve(self, count: int) -> None:
        for _ in range(count):
            self._spares.append(_Spare())

    def release(self, count: int | None = None) -> None:
        """Ends that many of the reserved threads, or all that are left."""
        with suppress(IndexError):
            for _ in range(count or len(self._spares)):
                self._spares.pop().end()

    def start(self, name: str, target: Callable[[], object]) -> None:
        try:
            spare = self._spares.pop()
        except IndexError:
            threading.Thread(target=target, name=name, daemon=True).start()
        else:
            spare.run(name, target)
