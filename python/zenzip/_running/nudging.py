"""What `app.nudge()` does in each state of an app."""

import threading
from collections.abc import Callable


def _do_nothing() -> None:
    pass


class Nudger:
    """`nudge` is called on every web request, so it is swapped rather than made to test a state."""

    def __init__(self, start_app: Callable[[], None]) -> None:
        self.nudge: Callable[[], None] = _do_nothing
        self._start_app = start_app

    def disable(self) -> None:
        self.nudge = _do_nothing

    def start_on_next_nudge(self) -> None:
        """For a forked worker, which has none of the threads of the app that it inherited."""
        self.nudge = self._start_in_background

    def _start_in_background(self) -> None:
        self.disable()
        try:
            threading.Thread(target=self._start, name="zenzip-start", daemon=True).start()
        except RuntimeError:
            self.start_on_next_nudge()

    def _start(self) -> None:
        from zenzip import _logs

        try:
            self._start_app()
            self.nudge()
        except Exception as error:
            _logs.failure("starting in a forked process", error)
            threading.Event().wait(1)
            self.start_on_next_nudge()
