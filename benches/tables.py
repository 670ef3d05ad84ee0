"""What is measured, at which sizes, and against which goals."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benches.loads import KINDS
from benches.runner import has_honker, measure

IN_MEMORY, IN_SQL = "APScheduler, memory", "APScheduler, SQL"
EXPRESSIONS = ["* * * * *", "*/5 * * * *", "0 * * * *", "0 9 * * *", "0 8 * * MON-FRI", "0 0 1 * *"]
LADDER = [
    200_000,
    150_000,
    100_000,
    50_000,
    30_000,
    20_000,
    10_000,
    5_000,
    3_000,
    2_000,
    1_000,
    500,
]


@dataclass
class Duel:
    label: str
    unit: str
    figures: dict[str, float]
    """By contender. The first is zenzip."""

    @property
    def lead(self) -> float | None:
        """How many times better zenzip is than the best peer."""
        ours, *peers = self.figures.values()
        if not peers or 0 in self.figures.values():
            return None
        return ours / max(peers) if self.unit in ("/s", "") else min(peers) / ours


@dataclass
class Growth:
    label: str
    unit: str
    figures: dict[int, float] = field(default_factory=dict)
    """By size."""


def duels(short: bool, server: str | None) -> Iterator[Duel]:
    honker = ["honker"] if has_honker() else []
    peers = [*honker, IN_MEMORY, IN_SQL]
    seconds, many, most = (3, 2_000, 10_000) if short else (20, 10_000, 100_000)

    def duel(
        label: str, unit: str, figure: str, whos: list[str], ours: str = "zenzip", **how: Any
    ) -> Duel:
        scenario, _, key = figure.partition(":")
        figures = {who: measure(f"duels.{scenario}", who=who, **how)[key] for who in [ours, *whos]}
        return Duel(label, unit, figures)

    bursts = {}
    for count, whos in [(many, peers), (most, peers[:-1])]:
        yield (row := duel(f"{count:,} due at once", "/s", "burst:rate", whos, count=count))
        yield duel(
            f"{count:,} due at once, async", "/s", "burst:rate", whos, "zenzip, async", count=count
        )
        bursts |= row.figures
    if not short:
        yield Duel(
            "every-second schedules held",
            "",
            {who: _held(who, rate) for who, rate in bursts.items()},
        )
    yield duel("lateness p50, one schedule", "s", "lateness:p50", peers, count=1, seconds=seconds)
    yield duel(
        "lateness p99, 100 schedules", "s", "lateness:p99", peers, count=100, seconds=seconds
    )
    for label, exists in [("new", False), ("existing", True)]:
        yield duel(
            f"declare and start {many:,}, {label} store",
            "s",
            "start_up:time",
            peers,
            count=many,
            exists=exists,
        )
    yield duel("import", "s", "importing:time", peers[:-1])
    for label, key in [("in Python", "python"), ("in all", "all")]:
        yield duel(
            f"idle wake-ups {label}, {most:,} schedules",
            "wakes",
            f"idle:{key}",
            peers[:-1],
            count=most,
            seconds=seconds // 2 + 1,
        )
    for label, differ in [("one expression", False), ("all different", True)]:
        yield duel(
            f"memory per schedule, {label}",
            "B",
            "memory:bytes",
            [IN_MEMORY],
            count=most,
            all_differ=differ,
        )
    for expression in EXPRESSIONS:
        yield duel(
            f"next fire of `{expression}`",
            "s",
            "next_fire:time",
            ["cronsim"],
            expression=expression,
        )
    if server:
        count = many // 4 if short else many
        yield duel(
            f"PostgreSQL, {count:,} due at once",
            "/s",
            "burst:rate",
            [IN_SQL, "DBOS"],
            count=count,
            server=server,
        )
        yield duel(
            "PostgreSQL, lateness p50",
            "s",
            "lateness:p50",
            [IN_SQL, "DBOS"],
            count=1,
            seconds=seconds,
            server=server,
        )


def _held(who: str, burst_rate: float) -> float:
    """The highest rung that holds: for six seconds, or for zenzip a minute with history full."""
    warm_up, seconds = (100, 60) if who == "zenzip" else (1, 6)
    rungs = [count for count in LADDER if count <= burst_rate * (0.7 if who == "zenzip" else 1.2)]
    for count in rungs:
        if measure("duels.sustained", who=who, count=count, warm_up=warm_up, seconds=seconds)[
            "schedules"
        ]:
            return count
    return 0


def loads(short: bool, server: str | None) -> Iterator[Growth]:
    """Seconds per run, at a usual size and at ten times that."""
    usual = 500 if short else 10_000

    def growth(label: str, scenario: str, size: int = usual, **how: Any) -> Growth:
        runs = {
            count: measure(f"loads.{scenario}", server, count=count, **how)
            for count in (size, size * 10)
        }
        return Growth(label, "s", {count: figures["time"] for count, figures in runs.items()})

    for kind, (label, _, _) in KINDS.items():
        if not short or kind in ("plain", "group"):
            yield growth(
                label,
                "due_at_once",
                usual // 10 if kind in ("blocking", "group") else usual,
                kind=kind,
            )
    yield growth("one `queue` backlog", "backlog", usual // 10)
    yield growth("one-offs, all due", "one_offs")
    for label, is_heard in [("one-offs that fail", False), ("the same, with a listener", True)]:
        yield growth(label, "failures", usual // 10, is_heard=is_heard)
    yield growth("`enqueue_many`", "enqueueing")
    yield growth("catch-up after a day down", "catch_up")
    for count in (1, 4):
        yield growth(f"{count} process{'es' * (count > 1)}", "processes", processes=count)


def sizes(scenario: str, counts: list[int], server: str | None) -> Iterator[Growth]:
    runs = {count: measure(f"sizes.{scenario}", server, count=count) for count in counts}
    for key in runs[counts[0]]:
        yield Growth(
            key, "B" if key == "memory" else "s", {count: runs[count][key] for count in counts}
        )
