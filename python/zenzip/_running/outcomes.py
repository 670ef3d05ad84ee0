"""Ends an attempt as its handler did."""

from zenzip import _core, _logs
from zenzip._declaring.handlers import ReportedError, is_clean_exit
from zenzip._declaring.wrappers import handlers_own
from zenzip._tracebacks import format_error
from zenzip.errors import Skip


def end_with_result(attempt: _core.Attempt, result: object) -> None:
    """Raises if the result is to be kept, and cannot be."""
    if result is None or not attempt.keeps_result:
        attempt.succeed()
    else:
        attempt.succeed(_core.result_json(result))


def end_with_exception(attempt: _core.Attempt, raised: BaseException) -> None:
    """A failure is logged, unless it follows an abort and so is expected."""
    error = handlers_own(raised)
    # The core fails an attempt that has timed out, even if its handler returned.
    if error is None or is_clean_exit(error):
        attempt.succeed()
    elif isinstance(error, Skip):
        attempt.skip(error.reason)
    elif isinstance(error, ReportedError):
        attempt.fail(str(error))
    elif attempt.reason is None:
        attempt.fail(_logs.failure(_logs.subject_of(attempt), error))
    else:
        attempt.fail(format_error(error))
