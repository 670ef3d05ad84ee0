"""A TCP proxy on loopback that can cut a host off, or lose the answer to a commit."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.flowing = threading.Event()
        self.flowing.set()
        self.requests = 0
        # What to do to the next COMMIT: "lose answer", "lose request" or "freeze".
        self.at_commit = None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for ends in [(client, server, True), (server, client, False)]:
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_request):
        with suppress(OSError):
            while data := source.recv(65_536):
                self.requests += is_request
                if is_request and b"COMMIT\0" in data and self.at_commit:
                    action, self.at_commit = self.at_commit, None
                    if action == "freeze":
                        self.flowing.clear()
                    else:
                        source.shutdown(socket.SHUT_RDWR)
                        sink.sendall(data if action == "lose answer" else b"")
                        break
                self.flowing.wait()
                sink.sendall(data)
        self.flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        self.flowing.set()
        for end in [self._listener, *self._sockets]:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
