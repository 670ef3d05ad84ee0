"""What the buttons do. Each action returns the page to go to, and a sentence for the person."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias, TypedDict
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from zenzip import _typed_times
from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.dashboard import guard, rendering
from zenzip.errors import ZenzipError

_LARGEST_FORM = 8_192


class Asker(TypedDict):
    by: str
    reason: str | None


@dataclass(frozen=True)
class Form:
    target: str
    """A schedule's name, or a run's id."""
    asker: Asker
    fields: dict[str, str]


Action: TypeAlias = Callable[[Client, Form], tuple[str, str]]


def _page_of(name: str) -> str:
    return rendering.link("schedule", name=name)


def trigger(client: Client, form: Form) -> tuple[str, str]:
    name = form.target
    warning = "" if client.status(name).active else f", but {wording.nobody_runs(name)}"
    return _page_of(name), f"Queued run {client.trigger(name, **form.asker).id} of {name}{warning}."


def pause(client: Client, form: Form) -> tuple[str, str]:
    client.pause(form.target, **form.asker)
    return _page_of(form.target), f"Paused {form.target}."


def resume(client: Client, form: Form) -> tuple[str, str]:
    client.resume(form.target)
    return _page_of(form.target), f"Resumed {form.target}."


def pause_all(client: Client, form: Form) -> tuple[str, str]:
    client.pause_all(**form.asker)
    return rendering.link(""), "Paused everything."


def resume_all(client: Client, form: Form) -> tuple[str, str]:
    client.resume_all()
    return rendering.link(""), "Ended the maintenance."


def cancel(client: Client, form: Form) -> tuple[str, str]:
    run = client.run(form.target)
    if not client.cancel(run.id, **form.asker):
        raise ZenzipError(wording.too_late_to_cancel(run))
    page = rendering.link("runs") if run.cause == "enqueued" else _page_of(run.schedule)
    return page, wording.cancelled(run)


def rerun(client: Client, form: Form) -> tuple[str, str]:
    run = client.rerun(form.target, **form.asker)
    return rendering.link("run", id=run.id), f"Queued run {run.id} of {run.schedule}."


def remove(client: Client, form: Form) -> tuple[str, str]:
    client.remove(form.target)
    return rendering.link(""), f"Removed {form.target}."


def backfill(client: Client, form: Form) -> tuple[str, str]:
    """`last` is the last day, and is included. `end` is left out, as in `Client.backfill`."""
    status, given = client.status(form.target), form.fields
    start, end = _typed_times.span(given.get("start", ""), given.get("end"), status.timezone)
    if last := given.get("last"):
        end = _typed_times.span(last, None, status.timezone)[1]
    if end < start:
        raise ZenzipError("the last day is before the first")
    if not (count := client.backfill(status.name, start, end, **form.asker)):
        raise ZenzipError(wording.no_ticks(status, start, end))
    return _page_of(status.name), f"Queued {wording.counted(count, 'run')} of {status.name}."


ALL = [trigger, pause, resume, pause_all, resume_all, cancel, rerun, remove, backfill]


def endpoint(action: Action) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        if request.app.state.read_only:
            raise HTTPException(403, "This dashboard is read-only.")
        fields = await _read_form(request)
        if not guard.is_from_own_page(request, fields.get("csrf")):
            raise HTTPException(403, "That did not come from this dashboard. Reload and try again.")
        # The page's script asks by itself, and takes the question out.
        if question := fields.pop("question", None):
            return rendering.page(
                request, "confirm", question=question, action=action.__name__, fields=fields
            )
        asker = Asker(by=_visitor(request), reason=fields.get("reason"))
        form = Form(fields.get("target", ""), asker, fields)
        page, message = await run_in_threadpool(action, request.app.state.client, form)
        if rendering.wants_text(request):
            return PlainTextResponse(message, headers={"x-next-page": page})
        return RedirectResponse(page, 303)

    return respond


def _visitor(request: Request) -> str:
    """The user whom the host's authentication has named, or else an address."""
    user = request.scope.get("user")
    name = user if isinstance(user, str) else getattr(user, "display_name", None)
    return f"{name or (request.client.host if request.client else 'someone')} (dashboard)"


async def _read_form(request: Request) -> dict[str, str]:
    # Starlette's own parser would need one more dependency, for a few fields.
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_FORM:
            raise HTTPException(413)
    return dict(parse_qsl(body.decode(errors="replace")))
