"""Finds the Python program to start a child with."""

import os
import sys


def find() -> str | None:
    """`None` if there is none. Inside a server such as uWSGI, `sys.executable` is the server."""
    if getattr(sys, "frozen", False):
        return None
    name = os.path.basename(sys.executable or "").lower()
    if "python" in name and "uwsgi" not in name:
        return sys.executable
    program = "python{}.{}".format(*sys.version_info)
    paths = (os.path.join(it, "bin", program) for it in (sys.exec_prefix, sys.base_exec_prefix))
    return next((path for path in paths if os.access(path, os.X_OK)), None)
