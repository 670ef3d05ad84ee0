"""Time events: one job for each, which tells every listener."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from zenzip._handlers import Function, Handler, ReportedError
from zenzip._tick import Tick
from zenzip.errors import InvalidScheduleError

if TYPE_CHECKING:
    from zenzip._catalog import Catalog

# The star in the hour field makes both passes of a repeated hour count.
CRONS = {"cron:hour": "0 * * * *", "cron:day": "0 0 * * *"}
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Subscription:
    """What `app.on` returns."""

    __slots__ = ("_listener", "_remove", "event")

    def __init__(self, event: str, listener: Function, remove: Callable[[Subscription], None]):
        self.event = event
        self._listener = Handler(listener, f"event {event!r}", parameter="event")
        self._remove = remove

    def off(self) -> None:
        """Removes the listener. Doing it again does nothing."""
        self._remove(self)

    def __repr__(self) -> str:
        return f"Subscription({self.event!r}, {self._listener.function!r})"


def check_event(event: str) -> None:
    if not isinstance(event, str) or event not in CRONS:
        raise InvalidScheduleError(f"unknown event {event!r:.200}; use 'cron:hour' or 'cron:day'")


def broadcaster(subscriptions: list[Subscription], catalog: Catalog) -> Handler:
    """The handler of an event's job. Each listener has its own thread or task."""

    async def broadcast(tick: Tick) -> None:
        import asyncio

        from zenzip.values import TimeEvent

        time = tick.scheduled_at
        event = TimeEvent(time, time.date(), _WEEKDAYS[time.weekday()], time.hour)
        # Threads start first, in case an async listener blocks the loop.
        listeners = sorted((it._listener for it in subscriptions), key=lambda it: it.is_async)
        errors = await asyncio.gather(*(tell(it, event, tick) for it in listeners))
        if any(errors):
            raise ReportedError("\n".join(filter(None, errors)))

    async def tell(listener: Handler, event: object, tick: Tick) -> str | None:
        import asyncio

        from zenzip import _bridge, _report

        try:
            if listener.is_async:
                await listener.acall_wrapped(event, tick, catalog.wrappers)
            else:
                finish = partial(_bridge.block_on, asyncio.get_running_loop())
                await _bridge.in_thread(
                    listener.call_wrapped, event, tick, catalog.wrappers, finish
                )
        except BaseException as error:
            if _bridge.is_being_cancelled(error):
                raise
            subject = f"event {tick.schedule!r}: the listener {listener.function!r:.200}"
            return _report.failure(subject, error)
        return None

    handler = Handler(broadcast, "a time event")
    handler.wraps_itself = True
    return handler
