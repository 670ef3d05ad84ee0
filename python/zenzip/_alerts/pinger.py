"""Sends pings in the background, so that a slow or dead monitor holds up nothing else."""

from __future__ import annotations

import logging
import os
import re
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Literal, NamedTuple

from zenzip import _logs

_TIMEOUT = 5.0
# Before each try.
_PAUSES = (0, 0.25, 1.0)
_CLOSING_TIME = 2.0
_WARN_EVERY = 600.0
_LONGEST_BODY = 10_000
_THREADS_PER_HOST = 8
_WAITING_PER_URL = 100
_BYTES_PER_HOST = 16_000_000


class _Ping(NamedTuple):
    subject: str
    signal: str
    rid: str | None
    body: bytes

    @property
    def size(self) -> int:
        """Roughly the memory that it takes."""
        return len(self.body) + 500


class Pinger:
    """It has threads only while pings wait, and can be used again after `close` or a fork."""

    def __init__(self) -> None:
        # The process id is in the key, so that a forked child leaves its parent's pings alone.
        self._hosts: dict[tuple[int, str], _Host] = {}

    def send(
        self,
        url: str,
        signal: Literal["start", "success", "fail"],
        *,
        subject: str,
        rid: str | None = None,
        body: str = "",
    ) -> None:
        """Never blocks or raises. `subject` stands for the URL in the log."""
        end = body[-_LONGEST_BODY:].encode(errors="backslashreplace")[-_LONGEST_BODY:]
        # The cut may have split a character.
        ping = _Ping(subject, signal, rid, end.decode(errors="ignore").encode())
        key = os.getpid(), re.split("[/?#]", url.partition("://")[2])[0].rpartition("@")[2]
        host = self._hosts.get(key) or self._hosts.setdefault(key, _Host())
        host.add(url, ping)

    def close(self) -> None:
        """Gives waiting pings a moment, and drops the rest."""
        deadline = time.monotonic() + _CLOSING_TIME
        hosts, self._hosts = self._hosts, {}
        for (pid, _), host in list(hosts.items()):
            if pid == os.getpid():
                host.close(deadline)


class _Host:
    """The pings that wait for one server. Its URLs take turns, and each has one ping under way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A URL is here while it has a ping waiting or under way.
        self._waiting: dict[str, deque[_Ping]] = {}
        self._turns: deque[str] = deque()
        self._size = 0
        self._threads: set[threading.Thread] = set()
        self._warned_at: dict[str, float] = {}
        self._closed = threading.Event()

    def add(self, url: str, ping: _Ping) -> None:
        with self._lock:
            if url not in self._waiting:
                self._waiting[url] = deque()
                self._turns.append(url)
            waiting = self._waiting[url]
            waiting.append(ping)
            self._size += ping.size
            # The oldest go, because the newest says how things stand.
            while waiting and (len(waiting) > _WAITING_PER_URL or self._size > _BYTES_PER_HOST):
                self._size -= waiting.popleft().size
            if len(self._threads) >= min(len(self._waiting), _THREADS_PER_HOST):
                return
            thread = threading.Thread(target=self._work, name="zenzip-ping", daemon=True)
            # If the system refuses a thread, the next ping or `close` takes this one along.
            with suppress(RuntimeError):
                thread.start()
                self._threads.add(thread)

    def close(self, deadline: float) -> None:
        with self._lock:
            threads = list(self._threads)
        if not threads:
            self._work(deadline)
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        self._closed.set()
        with self._lock:
            unsent = [(url, pings[-1]) for url, pings in self._waiting.items() if pings]
        for url, ping in unsent:
            self._warn(url, ping, "the app stopped first")

    def _work(self, deadline: float = float("inf")) -> None:
        while True:
            with self._lock:
                if not self._turns or self._closed.is_set() or time.monotonic() >= deadline:
                    return self._threads.discard(threading.current_thread())
                url = self._turns.popleft()
                waiting = self._waiting[url]
                ping = waiting.popleft() if waiting else None
                self._size -= ping.size if ping else 0
            if ping is not None:
                self._deliver(url, ping, deadline)
            with self._lock:
                if waiting:
                    self._turns.append(url)
                else:
                    del self._waiting[url]

    def _deliver(self, url: str, ping: _Ping, deadline: float) -> None:
        from zenzip._alerts import healthchecks

        reason = "the app stopped first"
        for pause in _PAUSES:
            timeout = min(deadline - time.monotonic() - pause, _TIMEOUT)
            if timeout <= 0 or self._closed.wait(pause):
                break
            if (
                failure := healthchecks.post(url, ping.signal, ping.rid, ping.body, timeout)
            ) is None:
                return
            reason = failure.reason
            if not failure.may_pass:
                break
        self._warn(url, ping, reason)

    def _warn(self, url: str, ping: _Ping, reason: str) -> None:
        now = time.monotonic()
        if now - self._warned_at.get(url, -_WARN_EVERY) >= _WARN_EVERY:
            self._warned_at[url] = now
            _logs.write(logging.WARNING, f"{ping.subject}: a ping was not delivered: {reason}")
