"""Sends messages to an app's notification URLs, which it names only by position and scheme."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from zenzip.errors import InvalidScheduleError, ZenzipError

if TYPE_CHECKING:
    from zenzip._alerts.message import Digest, Message

# How many unfinished deliveries are remembered. One that is forgotten may be sent twice.
_REMEMBERED = 1_000


class DeliveryError(ZenzipError):
    """Some URL did not get a message. Its text holds no secret."""


class Notifier:
    """`None` means `$ZENZIP_NOTIFY`. A string may hold several URLs."""

    def __init__(self, urls: str | Iterable[str] | None) -> None:
        if urls is None:
            urls = os.environ.get("ZENZIP_NOTIFY", "")
        texts = list(urls) if isinstance(urls, Iterable) and not isinstance(urls, str) else [urls]
        if not all(isinstance(text, str) for text in texts):
            raise InvalidScheduleError("notify is a URL or a list of URLs, as strings")
        self._texts = [text.strip() for text in texts if text.strip(" \t\r\n,;")]
        self._reached: dict[int, set[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._texts)

    def check(self) -> None:
        """Raises if the extra is missing, or Apprise cannot use a URL."""
        if not self:
            return
        urls = self._urls()
        from zenzip._alerts import services

        if unusable := [name for name, url in urls.items() if not services.is_usable(url)]:
            raise InvalidScheduleError(
                f"notify: Apprise cannot use {', '.join(unusable)}; check the scheme, and the "
                "parts that Apprise's page for that service asks for"
            )

    def send(
        self, digest: Digest, *, delivery: int, store: str, output_of: Callable[[int], str]
    ) -> None:
        """Blocks. After a `DeliveryError`, the same `delivery` goes only to those that failed."""
        from zenzip._alerts.message import compose

        message = compose(digest, store, output_of)
        reached, failures = self._reached.pop(delivery, set()), []
        for name, failure in self.send_to_each(message, skip=frozenset(reached)):
            if failure is None:
                reached.add(name)
            else:
                failures.append(f"{name}: {failure}")
        if failures:
            self._reached[delivery] = reached
            if len(self._reached) > _REMEMBERED:
                del self._reached[next(iter(self._reached))]
            raise DeliveryError(f"could not notify {'; '.join(failures)}")

    def send_to_each(
        self, message: Message, skip: frozenset[str] = frozenset()
    ) -> Iterator[tuple[str, str | None]]:
        """Yields each URL's name, with why it failed if it did."""
        urls = self._urls()
        from zenzip._alerts import services

        for name, url in urls.items():
            if name not in skip:
                yield name, services.deliver(url, message)

    def _urls(self) -> dict[str, str]:
        """Each under a name that is safe to show. Raises if the extra is missing."""
        try:
            from zenzip._alerts import services
        except ModuleNotFoundError:
            raise InvalidScheduleError(
                "notify needs an extra: pip install 'zenzip[notify]'"
            ) from None
        return {_name(at, url): url for at, url in enumerate(services.split(self._texts), 1)}


def _name(position: int, url: str) -> str:
    scheme = re.match(r"[A-Za-z0-9]{1,20}://", url)
    return f"URL {position} ({scheme[0] if scheme else 'no scheme'})"
