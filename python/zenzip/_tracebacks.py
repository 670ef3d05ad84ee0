"""Formats errors without zenzip's own frames."""

import os
import traceback

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


def format_error(error: BaseException) -> str:
    """Its traceback, from the first frame that is the user's."""
    frames = error.__traceback__
    while (
        frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(error.with_traceback(frames))).rstrip()
