"""Runs the `zenzip` command as a real process."""

import os
import subprocess
import sys


def cli(*arguments, **options):
    environment = {**os.environ, "COLUMNS": "80", "PYTHONUTF8": "1", **options.pop("env", {})}
    command = [sys.executable, "-m", "zenzip", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", env=environment, timeout=60, **options
    )


def printed(*arguments, **options):
    result = cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def complaint(*arguments, **options):
    result = cli(*arguments, **options)
    assert result.returncode != 0
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line
