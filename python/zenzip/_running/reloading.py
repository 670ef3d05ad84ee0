"""Keeps a started app in step with its crontab files."""

from __future__ import annotations

import logging

from zenzip import _core, _logs
from zenzip._alerts.message import Message
from zenzip._alerts.notifier import Notifier
from zenzip._control.context import StoreHandle
from zenzip._declaring.registry import Publisher, Registry, Source
from zenzip._hosts import green
from zenzip._running.runtime import Runtime
from zenzip.errors import StoreError


class Reloader:
    def __init__(
        self,
        crontab: Source,
        registry: Registry,
        publisher: Publisher,
        runtime: Runtime,
        store: StoreHandle,
        notifier: Notifier,
    ) -> None:
        self._crontab, self._registry, self._publisher = crontab, registry, publisher
        self._runtime, self._store, self._notifier = runtime, store, notifier
        self._watch = _core.FileWatch(crontab.paths)
        self._reported: str | None = None

    def start(self) -> None:
        self._runtime.on_stop.append(self._watch.close)
        self._runtime.reloads.append(self._watch.announce)
        self._runtime.start_thread("zenzip-crontab", self._follow)

    def _follow(self) -> None:
        while not self._runtime.stopping.is_set():
            if (change := green.call(self._watch.wait)) == "closed":
                return
            try:
                if not self._reload(is_announced=change == "announced"):
                    self._watch.forget()
            except StoreError:
                # The scheduler reports a store that is out of reach.
                self._watch.forget()
            except Exception as error:
                _logs.failure("reloading the crontab", error)

    def _reload(self, *, is_announced: bool) -> bool:
        """Returns false if it is worth trying again, even if the files stay as they are."""
        registry = self._registry
        with registry.lock:
            if self._runtime.stopping.is_set():
                return True
            is_final = self._crontab.reload(registry, self._publisher, is_announced=is_announced)
            if (problem := self._crontab.problem) == self._reported:
                return is_final
            problems = "; ".join(filter(None, (it.problem for it in registry.crontabs)))
            self._runtime.engine.complain(self._store.control, _core.printable(problems) or None)
        self._reported = problem
        if problem:
            _logs.write(logging.ERROR, problem)
        if problem and is_final and self._notifier:
            self._tell(Message("zenzip: a crontab was not reloaded", problem, "failure"))
        return is_final

    def _tell(self, message: Message) -> None:
        for name, failure in self._notifier.send_to_each(message):
            if failure:
                _logs.write(logging.WARNING, f"could not notify {name}: {failure}")
