"""The URLs that an app was given. They are secrets, so this has no repr of its own."""

from zenzip._alerts.notifier import Notifier


class Recipients:
    def __init__(self, notifier: Notifier, ping_url: str | None, *, pings: bool = True) -> None:
        self.notifier = notifier
        self.ping_url = ping_url
        self.pings = pings
