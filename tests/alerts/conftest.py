"""Real HTTP and SMTP servers on loopback, which keep what they are sent."""

import email
import email.policy
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest
from aiosmtpd.controller import Controller

from support import free_port


class Request(NamedTuple):
    target: str
    headers: object
    body: bytes
    status: int

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


class Inbox:
    def __init__(self):
        self.received = []
        self._arrived = threading.Condition()

    def put(self, item):
        with self._arrived:
            self.received.append(item)
            self._arrived.notify_all()

    def wait_until(self, condition):
        with self._arrived:
            assert self._arrived.wait_for(lambda: condition(self.received), 30), self.received[-5:]
            return list(self.received)

    def expect(self, count):
        return self.wait_until(lambda received: len(received) >= count)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        web = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = web.statuses.pop(0) if web.statuses else web.status
        web.put(Request(self.path, self.headers, body, status))
        web.answering.wait()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"ok")

    def log_message(self, *arguments):
        pass


class Web(Inbox, ThreadingHTTPServer):
    """It answers with each of `statuses`, and then with `status`."""

    request_queue_size = 128

    def __init__(self):
        Inbox.__init__(self)
        ThreadingHTTPServer.__init__(self, ("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.statuses, self.status = [], 200
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


@pytest.fixture
def new_web():
    made = []
    yield lambda: made.append(Web()) or made[-1]
    for web in made:
        web.answering.set()
        web.shutdown()
        web.server_close()


@pytest.fixture
def web(new_web):
    return new_web()


class Mailbox(Inbox):
    def __init__(self):
        super().__init__()
        self.port = free_port()
        self.url = f"mailto://127.0.0.1:{self.port}?from=jobs@example.com&to=ops@example.com"

    async def handle_DATA(self, server, session, envelope):
        self.put(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost")
    server.start()
    yield mailbox
    server.stop()
