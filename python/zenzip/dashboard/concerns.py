"""What is wrong, for the top of the overview."""

from collections import Counter
from typing import NamedTuple

from zenzip._client import Client
from zenzip.values import Problem

_OF_EACH_KIND = 4


class Concerns(NamedTuple):
    shown: list[Problem]
    has_more: bool


def gather(client: Client) -> Concerns:
    """A few of each kind of problem in `health()`, so that a flood of one does not hide another."""
    problems, seen, shown = client.health().problems, Counter[str](), []
    for problem in problems:
        seen[problem.kind] += 1
        if seen[problem.kind] <= _OF_EACH_KIND:
            shown.append(problem)
    return Concerns(shown, len(problems) > len(shown))
