"""Every use of Apprise. Nothing that it logs or raises gets out, since that may hold a URL."""

import re

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat
from apprise.utils.parse import parse_urls

from zenzip._alerts.message import Message
from zenzip._alerts.silence import Withheld, silenced

# Where chat services would see a mention: @name, <!channel>, <@id>, <#id> or <users/all>.
_MENTION = re.compile(r"(?<![^\W_])@(?=\S)|@(?=everyone|here)|<(?=[!#]|users/)", re.IGNORECASE)
# These have no mentions, and a program may read what they get.
_VERBATIM = ("NotifyEmail", "NotifyJSON", "NotifyXML", "NotifyForm")
_HTTP_STATUS = re.compile(r"error=([1-5]\d\d)\b")


def split(texts: list[str]) -> list[str]:
    return list(parse_urls(*texts))  # type: ignore[no-untyped-call]


def is_usable(url: str) -> bool:
    with silenced():
        try:
            return _service(url) is not None
        except Exception:
            return False


def deliver(url: str, message: Message) -> str | None:
    """Returns why it failed, if it did."""
    with silenced() as withheld:
        try:
            if (service := _service(url)) is None:
                return "Apprise cannot use it"
            title, body = (_as_text_for(service, it) for it in (message.title, message.body))
            sent = Apprise(service).notify(body, title, message.tone, body_format=NotifyFormat.TEXT)
            return None if sent else _reason(withheld)
        except Exception as error:
            return type(error).__name__


def _service(url: str) -> NotifyBase | None:
    # Apprise would otherwise use a pool of threads, which refuses work while the program exits.
    asset = AppriseAsset(async_mode=False, service_timeout=0)
    asset.app_id = asset.app_desc = "zenzip"
    return Apprise.instantiate(url, asset)


def _as_text_for(service: NotifyBase, text: str) -> str:
    """Apprise escapes text for HTML, Markdown, Slack and mail headers, but not every mention."""
    return text if type(service).__name__ in _VERBATIM else _MENTION.sub("\\g<0>\u200b", text)


def _reason(withheld: list[Withheld]) -> str:
    """Takes only a status code or an exception's name from what Apprise logged."""
    for record, error in withheld:
        if record.levelname in ("WARNING", "ERROR"):
            if status := _HTTP_STATUS.search(record.getMessage()):
                return f"HTTP {status[1]}"
            if error is not None:
                return error.__name__
    return "the service did not take it"
