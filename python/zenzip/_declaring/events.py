"""Listeners. A time event is one schedule, whose handler calls every listener. A run event comes
from the store, for as long as it has any.
"""

from __future__ import annotations

from collections.abc import Callable

from zenzip import _core
from zenzip._declaring.handlers import Function, Handler, ReportedError, is_clean_exit
from zenzip._declaring.registry import Publisher, Registry
from zenzip._tick import Tick
from zenzip.errors import InvalidScheduleError, Skip

# With `*` as its hour, the hourly event fires twice when a clock change repeats an hour.
_CRONS = {"cron:hour": "0 * * * *", "cron:day": "0 0 * * *"}
_RUN_EVENTS = ("run:failed", "run:recovered", "run:missed", "run:late")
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
    known = (*_CRONS, *_RUN_EVENTS)
    if not isinstance(event, str) or event not in known:
        *others, last = map(repr, known)
        raise InvalidScheduleError(
            f"unknown event {event!r:.200}; use {', '.join(others)} or {last}"
        )


class Listeners:
    """An app's listeners. The store knows of an event for as long as it has any."""

    def __init__(self, declarer: _core.Declarer, registry: Registry, publisher: Publisher) -> None:
        self._declarer = declarer
        self._registry = registry
        self._publisher = publisher
        self._subscriptions: dict[str, list[Subscription]] = {}

    def subscribe(self, event: str, listener: Function) -> Subscription:
        subscription = Subscription(event, listener, self._unsubscribe)
        with self._registry.lock:
            subscriptions = self._subscriptions.setdefault(event, [])
            subscriptions.append(subscription)
            try:
                self._announce(event, subscriptions, was_heard=len(subscriptions) > 1)
            except BaseException:
                subscriptions.remove(subscription)
                raise
        return subscription

    def _unsubscribe(self, subscription: Subscription) -> None:
        with self._registry.lock:
            subscriptions = self._subscriptions[subscription.event]
            if subscription in subscriptions:
                others = [it for it in subscriptions if it is not subscription]
                self._announce(subscription.event, others, was_heard=True)
                subscriptions.remove(subscription)

    def _announce(self, event: str, subscriptions: list[Subscription], *, was_heard: bool) -> None:
        """Tells the store of an event's first listener, or that its last has gone."""
        registry = self._registry
        if event in _RUN_EVENTS:
            before = registry.listeners
            # Listeners come first, since an event that is waiting is delivered at once.
            new = {**before, event: tuple(it._listener for it in subscriptions)}
            registry.listeners = {kind: some for kind, some in new.items() if some}
            try:
                if bool(subscriptions) != was_heard:
                    self._publisher.listen(event, bool(subscriptions))
            except BaseException:
                registry.listeners = before
                raise
        elif not was_heard:
            declaration = self._declarer.declare(event, _CRONS[event], {}, "event")
            registry.add([(declaration, _broadcaster(subscriptions, registry))], self._publisher)
        elif not subscriptions:
            registry.replace([event], [], self._publisher)


def _broadcaster(subscriptions: list[Subscription], registry: Registry) -> Handler:
    """The handler of an event's schedule. Each listener has its own thread or task."""

    async def broadcast(tick: Tick) -> None:
        import asyncio

        from zenzip.values import TimeEvent

        time = tick.scheduled_at
        event = TimeEvent(time, time.date(), _WEEKDAYS[time.weekday()], time.hour)
        # Threads start first, in case an async listener blocks the loop.
        listeners = sorted((it._listener for it in subscriptions), key=lambda it: it.is_async)
        errors = await asyncio.gather(*(notify(it, event, tick) for it in listeners))
        if any(errors):
            raise ReportedError("\n".join(filter(None, errors)))

    async def notify(listener: Handler, event: object, tick: Tick) -> str | None:
        import asyncio

        from zenzip import _bridge, _logs

        try:
            if listener.is_async:
                await listener.acall_wrapped(event, tick, registry.wrappers)
            else:
                loop = _bridge.OnLoop(asyncio.get_running_loop())
                await _bridge.in_thread(listener.call_wrapped, event, tick, registry.wrappers, loop)
        except BaseException as error:
            if _bridge.is_being_cancelled(error):
                raise
            if is_clean_exit(error) or isinstance(error, Skip):
                return None
            subject = f"event {tick.schedule!r}: the listener {listener.function!r:.200}"
            return _logs.failure(subject, error)
        return None

    handler = Handler(broadcast, "a time event")
    handler.wraps_itself = True
    return handler
