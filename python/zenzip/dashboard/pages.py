"""What each page reads. Each shows a bounded part of the store, however large that is."""

import time
from dataclasses import dataclass
from typing import cast, get_args

from starlette.requests import Request
from starlette.responses import Response

from zenzip._client import Client
from zenzip._control.calls import neighbours
from zenzip.dashboard import charts, concerns
from zenzip.dashboard.rendering import page
from zenzip.errors import UnknownScheduleError
from zenzip.values import Run, State, Status

_OVERVIEW_ROWS = 50
_TIMELINE_ROWS = 25
_STRIP = 20
_RUNS = 50
_MOST_RUNS = 500
_COMING = 8


@dataclass(frozen=True)
class Listing:
    """One page of schedules, and what was asked for."""

    statuses: list[Status]
    search: str
    troubled: bool
    after: str
    has_more: bool


def _client(request: Request) -> Client:
    return cast(Client, request.app.state.client)


def _listing(request: Request, size: int) -> Listing:
    query = request.query_params
    search, after, troubled = (
        query.get("q", "").strip(),
        query.get("after", ""),
        "troubled" in query,
    )
    found = _client(request).status(search=search, troubled=troubled, after=after, limit=size + 1)
    return Listing(found[:size], search, troubled, after, len(found) > size)


def _runs_and_fires(client: Client, name: str, runs: int, fires: int) -> charts.Activity:
    try:
        return client.history(name, limit=runs), client.upcoming(name, fires) if fires else []
    except UnknownScheduleError:  # It was removed after it was listed.
        return [], []


def _history(request: Request, name: str | None) -> dict[str, object]:
    asked = request.query_params.get("state")
    state = cast(State, asked) if asked in get_args(State) else None
    limit = _MOST_RUNS if "more" in request.query_params else _RUNS
    found = _client(request).history(name, state=state, limit=limit + 1)
    return {
        "runs": found[:limit],
        "state": state,
        "states": get_args(State),
        "has_older": len(found) > limit,
        "can_show_more": limit < _MOST_RUNS,
    }


def overview(request: Request) -> Response:
    client, listing = _client(request), _listing(request, _OVERVIEW_ROWS)
    strips: dict[str, list[Run]] = {
        it.name: _runs_and_fires(client, it.name, _STRIP, 0)[0] for it in listing.statuses
    }
    summary = client.summary()
    return page(
        request,
        "overview",
        listing=listing,
        strips=strips,
        summary=summary,
        concerns=concerns.gather(client),
    )


def timeline(request: Request) -> Response:
    client, listing, now = _client(request), _listing(request, _TIMELINE_ROWS), time.time()
    lanes = {
        it.name: charts.lane(_runs_and_fires(client, it.name, charts.DEPTH, charts.DEPTH), now)
        for it in listing.statuses
    }
    return page(request, "timeline", listing=listing, lanes=lanes, axis=charts.axis(now))


def schedule(request: Request) -> Response:
    client, name = _client(request), request.query_params.get("name", "")
    status = client.status(name)
    recent, fires = _runs_and_fires(client, name, _RUNS, _COMING)
    return page(
        request,
        "schedule",
        status=status,
        fires=fires,
        plot=charts.durations(recent),
        # A long backlog would push these off the list of runs.
        running=client.history(name, state="running", limit=_COMING) if status.running else [],
        **_history(request, name),
    )


def run(request: Request) -> Response:
    client = _client(request)
    found = client.run(request.query_params.get("id", ""))
    before, after = neighbours(client, found.id)
    return page(
        request, "run", run=found, attempts=client.attempts(found.id), before=before, after=after
    )


def runs(request: Request) -> Response:
    return page(request, "runs", **_history(request, None))


def processes(request: Request) -> Response:
    return page(request, "processes", processes=_client(request).processes())
