"""Runs programs as containers would, in namespaces of their own."""

import shutil
import subprocess
import sys

import pytest


def unshare(*options, setup=":"):
    """The start of a command that runs the rest in new namespaces, after the shell line `setup`."""
    command = ["unshare", "--map-root-user", "--mount", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], check=False).returncode:
        pytest.skip("it needs unshare, and the right to make namespaces")
    return [*command, "sh", "-ec", f'{setup}; exec "$@"', "sh"]


def container():
    """Killing the command kills the program."""
    options = ["--pid", "--fork", "--kill-child", "--mount-proc", "--time", "--boottime=999"]
    return unshare(*options, setup="mount -t tmpfs tmpfs /dev/shm")


def launch_under(launch, prefix, source, store, *arguments):
    return launch.command([*prefix, sys.executable, launch.write(source, store), *arguments])
