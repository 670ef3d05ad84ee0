"""Turns templates into responses."""

from urllib.parse import urlencode

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from zenzip import _facts
from zenzip import _wording as wording
from zenzip._wording import printable
from zenzip.errors import NotStartedError, StoreError, UnknownScheduleError


def link(page: str, **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value})
    return f"./{page}?{given}" if given else f"./{page}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("zenzip.dashboard"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_templates.globals.update(link=link, wording=wording, facts=_facts)
_templates.filters.update(
    printable=printable,
    grouped="{:,}".format,
)


def page(request: Request, name: str, code: int = 200, /, **values: object) -> Response:
    html = _templates.get_template(f"{name}.html").render(
        page=name,
        store=request.app.state.client.store,
        read_only=request.app.state.read_only,
        csrf=request.state.zenzip_csrf,
        forget_token=getattr(request.state, "zenzip_token_kept", False),
        **values,
    )
    return HTMLResponse(html.encode(errors="backslashreplace"), code)


def wants_text(request: Request) -> bool:
    """The page's script asks for a sentence; a plain form gets a page."""
    return request.headers.get("accept") == "text/plain"


def failure(request: Request, error: Exception) -> Response:
    if isinstance(error, UnknownScheduleError):
        code, title = 404, "Not found"
    elif isinstance(error, StoreError | NotStartedError):
        code, title = 503, "The store is unavailable"
    else:
        code, title = 409, "That cannot be done"
    if wants_text(request):
        return PlainTextResponse(str(error), code)
    return page(request, "failure", code, title=title, message=str(error))
