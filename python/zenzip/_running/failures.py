"""Records an attempt whose handler raised."""

from zenzip import _core, _logs
from zenzip._declaring.handlers import ReportedError
from zenzip._tracebacks import format_error


def fail_attempt(attempt: _core.Attempt, error: BaseException) -> None:
    """Fails the attempt and logs the error. After an abort an error is expected, and not logged."""
    if isinstance(error, ReportedError):
        attempt.fail(str(error))
    elif attempt.reason is None:
        attempt.fail(_logs.failure(_logs.subject_of(attempt), error))
    else:
        attempt.fail(format_error(error))
