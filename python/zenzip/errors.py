"""Every error that zenzip raises on purpose, and `Skip`, which handlers raise."""


class ZenzipError(Exception):
    """The base of them all."""


class InvalidScheduleError(ZenzipError, ValueError):
    """A definition, setting or argument cannot be used. Nothing was stored."""


class UnknownScheduleError(ZenzipError, LookupError):
    """The store has no schedule of that name."""


class UnknownRunError(UnknownScheduleError):
    """The store has no run with that id."""


class AlreadyRunningError(ZenzipError):
    """A schedule that may not overlap was triggered while it had a run."""


class NotStartedError(ZenzipError):
    """The call needs an app that is started."""


class StoreError(ZenzipError):
    """The store cannot be opened, read or written."""


class BlockingCallError(ZenzipError, RuntimeError):
    """A call would block the very event loop that it waits for."""


class AbortedError(ZenzipError):
    """Raised by `tick.signal.raise_if_aborted()`. Its text is the reason."""


class Skip(Exception):
    """Raise it from a handler that has nothing to do. The run ends `skipped`, with the reason."""

    @property
    def reason(self) -> str:
        return str(self) or "the handler skipped it"
