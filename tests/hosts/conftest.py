import contextlib
import os
import urllib.request

import psutil
import pytest

from support import eventually, free_port
from zenzip import Client


@pytest.fixture
def client(sqlite_store):
    with Client(sqlite_store) as client:
        yield client


class Server:
    def __init__(self, program, port):
        self.program, self.port = program, port

    def get(self, path=""):
        """The body, or `None` while the server is not answering."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/{path}", timeout=5) as reply:
                return reply.read().decode()
        except OSError:
            return None

    def wait_until_up(self):
        return eventually(self.get, within=40)


@pytest.fixture
def serve(launch):
    """Starts a command that has `{port}` in it, and afterwards ends it with all its children."""
    servers = []

    def start(*command, **variables):
        port = free_port()
        environment = os.environ | {"HOME": str(launch.folder)} | variables
        program = launch.command([str(it).format(port=port) for it in command], env=environment)
        servers.append(psutil.Process(program.pid))
        return Server(program, port)

    yield start
    for server in servers:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [server, *server.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
