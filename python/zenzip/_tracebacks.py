"""Formats errors without zenzip's own frames."""

import os
import re
import traceback

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep

# A traceback quotes source lines, and a lambda may share its line with a secret URL.
_SECRET = re.compile(r"""(\b(?:ping|notify)["']?\s*[=:]\s*[\[(]?\s*f?["'])\w+://.*(["'])""")


def format_error(error: BaseException) -> str:
    """Its traceback, from the first frame that is the user's."""
    frames = error.__traceback__
    while (
        frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
    ):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(error.with_traceback(frames))).rstrip()
    return _SECRET.sub(r"\1…\2", text) if "://" in text else text
