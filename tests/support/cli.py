"""Runs the `zenzip` command as a real process."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress


def cli(*arguments, **options):
    environment = {**os.environ, "COLUMNS": "80", "PYTHONUTF8": "1", **options.pop("env", {})}
    command = [sys.executable, "-m", "zenzip", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", env=environment, timeout=60, **options
    )


def at_terminal(*arguments, typed="", env=()):
    """All that it shows, without colours."""
    environment = {**os.environ, "COLUMNS": "80", "PYTHONUTF8": "1", "TERM": "xterm", **dict(env)}
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-m", "zenzip", *map(str, arguments)], b""
    with subprocess.Popen(
        command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment
    ):
        os.close(terminal)
        os.write(screen, typed.encode())
        with suppress(OSError):
            while more := os.read(screen, 65_536):
                shown += more
    os.close(screen)
    return re.sub(r"\x1b\[[\d;]*m|\r", "", shown.decode())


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
