"""What `app.nudge()` does in each state of an app, and starting an app that a fork inherited."""

import threading
import time
from collections.abc import Callable

_LONGEST_PAUSE = 30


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

    def start_now(self) -> None:
        """It never raises: a store that is down must not keep a worker from serving requests."""
        if not self._try_to_start():
            self._start_in_background()

    def _start_in_background(self) -> None:
        self.disable()
        try:
            threading.Thread(target=self._keep_trying, name="zenzip-start", daemon=True).start()
        except RuntimeError:
            self.start_on_next_nudge()

    def _keep_trying(self) -> None:
        pause = 1
        while not self._try_to_start():
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
        self.nudge()

    def _try_to_start(self) -> bool:
        from zenzip import _logs

        try:
            self._start_app()
        except Exception as error:
            _logs.failure("starting in a forked process", error)
            return False
        return True
