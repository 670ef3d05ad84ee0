"""What is wrong, for the top of the overview."""

import time
from typing import NamedTuple

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.values import Summary

_OF_EACH_KIND = 4
_DAY = 86_400


class Concern(NamedTuple):
    kind: str
    schedule: str | None
    text: str


class Concerns(NamedTuple):
    shown: list[Concern]
    has_more: bool


def gather(client: Client, summary: Summary) -> Concerns:
    """The problems from `health()`, plus first failures and missed ticks, which it leaves out."""
    problems = client.health().problems
    found = [Concern(it.kind, None, it) for it in problems if it.kind == "no_process"]
    if summary.failing:
        for status in client.status(troubled=True, limit=_OF_EACH_KIND + 1):
            text = wording.last_line(status.last_error)
            found.append(Concern(wording.conditions(status)[0], status.name, text))
    told = {(it.kind, it.schedule) for it in found}
    for problem in problems:
        if (problem.kind, problem.schedule) not in told:
            found.append(Concern(problem.kind, problem.schedule, problem.detail))

    named = {it.schedule for it in found}
    for run in client.history(state="missed", limit=10 * _OF_EACH_KIND):
        noticed = run.finished_at or run.scheduled_at
        if run.schedule not in named and time.time() - noticed.timestamp() < _DAY:
            named.add(run.schedule)
            text = f"{wording.relative(run.scheduled_at)}, {wording.reason(run)}"
            found.append(Concern("missed", run.schedule, text))
    shown = _some_of_each_kind(found)
    return Concerns(shown, len(found) > len(shown))


def _some_of_each_kind(found: list[Concern]) -> list[Concern]:
    """A flood of one kind must not hide another."""
    kinds: dict[str, list[Concern]] = {}
    for concern in found:
        kinds.setdefault(concern.kind, []).append(concern)
    return [it for alike in kinds.values() for it in alike[:_OF_EACH_KIND]]
