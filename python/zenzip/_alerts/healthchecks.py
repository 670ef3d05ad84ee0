"""Posts one ping, in healthchecks.io's protocol."""

from __future__ import annotations

import base64
import ssl
import string
import urllib.request
from functools import cache
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit, urlunsplit

from zenzip import _core
from zenzip._alerts.silence import silenced


class Failure(NamedTuple):
    reason: str
    """A status code or an exception's name. An exception's text may hold the URL."""
    may_pass: bool


def post(url: str, signal: str, rid: str | None, body: bytes, timeout: float) -> Failure | None:
    try:
        with silenced():
            _opener().open(_request(url, signal, rid, body), timeout=timeout).close()
    except HTTPError as error:
        error.close()
        return Failure(f"HTTP {error.code}", error.code >= 500 or error.code in (408, 429))
    except Exception as error:
        cause = error.reason if isinstance(error, URLError) else error
        name = type(cause if isinstance(cause, Exception) else error).__name__
        return Failure(name, not isinstance(cause, ValueError))
    return None


def _request(url: str, signal: str, rid: str | None, body: bytes) -> urllib.request.Request:
    scheme, authority, path, query, _ = urlsplit(url)
    login, _, host = authority.rpartition("@")
    if signal != "success":
        path = f"{path.rstrip('/')}/{signal}"
    if rid is not None:
        query = f"{query}&rid={rid}".removeprefix("&")
    path, query = (quote(it, safe=string.punctuation) for it in (path, query))
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "User-Agent": f"zenzip/{_core.VERSION}",
    }
    address = urlunsplit((scheme, host, path, query, ""))
    request = urllib.request.Request(address, body, headers, method="POST")
    if login:
        credentials = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
        request.add_unredirected_header("Authorization", f"Basic {credentials.decode()}")
    return request


@cache
def _opener() -> urllib.request.OpenerDirector:
    """Shared, because loading the trusted certificates is slow."""
    context = ssl.create_default_context()
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
