"""Helpers shared by the tests and the benchmarks."""

import socket
import time
from datetime import UTC, datetime


def at(text):
    """An instant from ISO text, in UTC unless it says otherwise."""
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def eventually(condition, within=20):
    """Waits for a state that no event announces, such as another process's, and returns it."""
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition did not hold within {within} s"
        time.sleep(0.005)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def states(client, name=None):
    """The states in history, oldest first."""
    return [run.state for run in reversed(client.history(name, limit=None))]
