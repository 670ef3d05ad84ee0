"""Lets in those who have the token, without letting other servers on the host learn it.

A browser sends a host's cookies to all its ports, but only for paths under the cookie's own. So a
browser is led into a folder whose name is a secret, and its cookie is for that folder alone.
Neither the name nor the cookie is enough by itself, and neither gives the token away.
"""

import hashlib
from base64 import b64encode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zenzip.dashboard.guard import is_same

_REFUSAL = "Open the link that zenzip printed as it started."
# A browser that has been let in before knows the folder. That is kept for this port alone.
_FIND_FOLDER = (
    'const folder = localStorage.getItem("zenzip-folder"), { pathname, search, hash } = location;'
    "if (folder && !pathname.startsWith(folder)) "
    'location.replace(folder + "/" + pathname.split("/").pop() + search + hash)'
)
_SCRIPT_HASH = b64encode(hashlib.sha256(_FIND_FOLDER.encode()).digest()).decode()


class TokenGate:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token, self._cookie = app, token, f"zenzip_session_{port}"
        # It is slow on purpose, since a token that a person chose may be weak.
        key = hashlib.pbkdf2_hmac(
            "sha256", token.encode(errors="replace"), b"zenzip dashboard", 20_000, 48
        ).hex()
        self._folder, self._session = f"/{key[:24]}", key[24:]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)
        # A plus sign that is pasted into a link arrives as a space.
        offered = request.query_params.get("token", "")
        has_token = any(is_same(it, self._token) for it in (offered, offered.replace(" ", "+")))
        folder = self._folder if scope["path"].startswith(f"{self._folder}/") else ""
        is_browser = "text/html" in request.headers.get("accept", "")
        if has_token and is_browser and not folder:
            query = scope["query_string"].decode("latin-1")
            answer: Response = RedirectResponse(
                f".{self._folder}/{scope['path'].rpartition('/')[2]}?{query}", 303
            )
        elif has_token or is_same(request.cookies.get(self._cookie), self._session):
            state = {**scope.get("state", {}), "zenzip_token_kept": has_token and bool(folder)}
            inner = {**scope, "root_path": scope.get("root_path", "") + folder, "state": state}
            return await self._app(inner, receive, self._with_cookie(send) if has_token else send)
        elif is_browser:
            policy = (
                f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; frame-ancestors 'none'"
            )
            page = f"<!doctype html><title>zenzip</title><script>{_FIND_FOLDER}</script>{_REFUSAL}"
            answer = HTMLResponse(page, 403, {"Content-Security-Policy": policy})
        else:
            answer = PlainTextResponse(_REFUSAL, 403)
        answer.headers["Cache-Control"] = "no-store"
        await answer(scope, receive, send)

    def _with_cookie(self, send: Send) -> Send:
        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Without a path it is for the folder of this page, even behind a proxy's prefix. A
                # strict one would be withheld if the link was followed from another site.
                cookie = f"{self._cookie}={self._session}; HttpOnly; SameSite=Lax"
                MutableHeaders(scope=message).append("set-cookie", cookie)
            await send(message)

        return send_with_cookie
