"""The phrases that the command line and the dashboard share."""

import traceback
from datetime import UTC, datetime, timedelta

import pytest

from zenzip import _wording as wording


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "<1ms"), (0.25, "250ms"), (1.26, "1.3s"), (59.9, "59s"), (3_605, "1h"), (93_900, "1d 2h")],
)
def test_span(seconds, text):
    assert wording.brief_duration(seconds) == text


@pytest.mark.parametrize(
    ("minutes", "text"), [(5, "in 5m"), (-90, "1h 30m ago"), (30 * 24 * 60, "in 30d")]
)
def test_relative(minutes, text):
    assert wording.relative(datetime.now(UTC) + timedelta(minutes=minutes)) == text


def test_the_last_line_of_an_exception_group_is_its_last_error():
    text = "".join(traceback.format_exception(ExceptionGroup("both", [OSError(), KeyError(1)])))
    assert wording.last_line(text) == "KeyError: 1"
