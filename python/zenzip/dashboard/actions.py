"""What the buttons do. Each action returns the page to go to, and a sentence for the person."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.dashboard import guard, rendering
from zenzip.errors import ZenzipError

Action: TypeAlias = Callable[[Client, str], tuple[str, str]]

_LARGEST_FORM = 8_192


def _page_of(name: str) -> str:
    return rendering.link("schedule", name=name)


def trigger(client: Client, name: str) -> tuple[str, str]:
    is_served = client.status(name).active
    queued = f"Queued run {client.trigger(name).id} of {name}"
    return _page_of(
        name
    ), f"{queued}." if is_served else f"{queued}, but {wording.nobody_runs(name)}."


def pause(client: Client, name: str) -> tuple[str, str]:
    client.pause(name)
    return _page_of(name), f"Paused {name}."


def resume(client: Client, name: str) -> tuple[str, str]:
    client.resume(name)
    return _page_of(name), f"Resumed {name}."


def cancel(client: Client, run_id: str) -> tuple[str, str]:
    run = client.run(run_id)
    if not client.cancel(run_id):
        raise ZenzipError(wording.too_late_to_cancel(run))
    page = rendering.link("runs") if run.cause == "enqueued" else _page_of(run.schedule)
    return page, wording.cancelled(run)


def endpoint(action: Action) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        if request.app.state.read_only:
            raise HTTPException(403, "This dashboard is read-only.")
        form = await _read_form(request)
        if not guard.is_from_own_page(request, form.get("csrf")):
            raise HTTPException(403, "That did not come from this dashboard. Reload and try again.")
        client, target = request.app.state.client, form.get("target", "")
        page, message = await run_in_threadpool(action, client, target)
        if rendering.wants_text(request):
            return PlainTextResponse(message)
        return RedirectResponse(page, 303)

    return respond


async def _read_form(request: Request) -> dict[str, str]:
    # Starlette's own parser would need one more dependency, for two fields.
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_FORM:
            raise HTTPException(413)
    return dict(parse_qsl(body.decode(errors="replace")))
