"""Does the telling for a started app: listeners, messages and pings. No job waits for any of it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Queue
from typing import TYPE_CHECKING, Any

from zenzip import _core, _logs
from zenzip._alerts.notifier import DeliveryError
from zenzip._alerts.pinger import Pinger
from zenzip._alerts.recipients import Recipients
from zenzip._control.calls import Controls, runs_from
from zenzip._declaring.handlers import Handler, is_clean_exit, left_to_await
from zenzip._declaring.registry import Registry
from zenzip.errors import ZenzipError

if TYPE_CHECKING:
    from zenzip.values import RunEvent


class Alerting:
    def __init__(
        self,
        app: Controls,
        registry: Registry,
        recipients: Recipients,
        finish: Callable[[Awaitable[Any]], object],
        context: Context,
    ) -> None:
        """`finish` awaits on the app's event loop. Listeners run in copies of `context`."""
        self._app = app
        self._registry = registry
        self._recipients = recipients
        self._finish = finish
        self._context = context
        self._pinger = Pinger()
        self._backlog: Queue[Callable[[], None] | None] = Queue()
        self._health_check: Future[None] | None = None

    def deliver(self, attempts: list[_core.Attempt]) -> None:
        for attempt in attempts:
            self._start(partial(self._deliver, attempt))

    def _start(self, work: Callable[[], object], *, may_block: bool = False) -> Future[None]:
        """At a limit on threads, the reserved thread does the work, or this one if it may block."""
        done = Future[None]()

        def run() -> None:
            try:
                self._context.copy().run(work)
            finally:
                done.set_result(None)

        try:
            threading.Thread(target=run, name="zenzip-alert", daemon=True).start()
        except RuntimeError:
            if may_block:
                run()
            else:
                self._backlog.put(run)
        return done

    def serve_backlog(self) -> None:
        """Runs on the reserved thread, until `close`."""
        while work := self._backlog.get():
            work()

    def _deliver(self, attempt: _core.Attempt) -> None:
        try:
            if attempt.channel == "notify":
                self._send_message(attempt)
            else:
                self._call_listeners(attempt)
        except DeliveryError as error:
            _logs.write(logging.ERROR, f"a message was not sent, in try {attempt.number}: {error}")
            attempt.fail(str(error))
        except BaseException as error:
            attempt.fail(_logs.failure(f"a delivery of {attempt.channel!r}", error))
        else:
            attempt.succeed()

    def _call_listeners(self, attempt: _core.Attempt) -> None:
        from zenzip.values import RunEvent

        fields = attempt.event()
        [run] = runs_from(self._app, [fields["run"]])
        event = RunEvent(fields["kind"], run.schedule, run)
        if listeners := self._registry.listeners.get(event.kind):
            others = [
                self._start(partial(self._call, it, event), may_block=True) for it in listeners[1:]
            ]
            self._call(listeners[0], event)
            for other in others:
                other.result()

    def _call(self, listener: Handler, event: RunEvent) -> None:
        try:
            if (awaitable := left_to_await(listener.call(event))) is not None:
                self._finish(awaitable)
        except BaseException as error:
            if not is_clean_exit(error):
                subject = f"event {event.kind!r}: the listener {listener.function!r:.200}"
                _logs.failure(subject, error)

    def _send_message(self, attempt: _core.Attempt) -> None:
        from zenzip._alerts.message import Digest, Notice

        fields = attempt.digest()
        runs = runs_from(self._app, [it["run"] for it in fields["notices"]])
        notices = [
            Notice(it["kind"], run.schedule, run, it["is_reminder"])
            for it, run in zip(fields["notices"], runs, strict=True)
        ]
        self._recipients.notifier.send(
            Digest(notices, fields["names"], fields["counts"]),
            delivery=attempt.run_id,
            store=self._app.store,
            output_of=self._output_of,
        )

    def _output_of(self, run_id: int) -> str:
        with suppress(ZenzipError):
            return self._app.output(run_id)
        return ""

    def ping(self, pings: list[dict[str, Any]]) -> None:
        for ping in pings if self._recipients.pings else ():
            if url := self._registry.ping_urls.get(ping["schedule"]):
                subject, body = f"schedule {ping['schedule']!r}", ping["error"] or ""
                self._pinger.send(url, ping["signal"], subject=subject, rid=ping["key"], body=body)

    def heartbeat(self, then: Callable[[], object]) -> None:
        self._health_check = self._start(self._ping_if_healthy)
        self._health_check.add_done_callback(lambda _: then())

    def _ping_if_healthy(self) -> None:
        # A store that cannot be read is not healthy, and the silence says so.
        with suppress(ZenzipError):
            if (url := self._recipients.ping_url) and self._app.health().ok:
                self._pinger.send(url, "success", subject="the app")

    def close(self) -> None:
        if self._health_check is not None:
            wait([self._health_check], timeout=1)
        self._backlog.put(None)
        self._pinger.close()
