"""The geometry of the timeline and the plot of durations, in percent of their boxes."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from statistics import median
from typing import NamedTuple, TypeAlias

from zenzip import _wording as wording
from zenzip.values import Run

Activity: TypeAlias = tuple[list[Run], list[datetime]]

# Enough to fill a day for a schedule that fires every five minutes.
DEPTH = 300
_KEPT_BY_DEFAULT = 100
_DAY = 86_400
_SLOT = 900
_OVERDUE = 60
_WORST_FIRST = [
    "failed",
    "missed",
    "running",
    "cancelled",
    "skipped",
    "pending",
    "succeeded",
    "due",
]
_FEWEST_BARS = 20


class Mark(NamedTuple):
    left: float
    width: float
    state: str
    label: str


class Lane(NamedTuple):
    marks: list[Mark]
    summary: str


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    run: Run


class Plot(NamedTuple):
    bars: list[Bar]
    longest: float
    median: float


def _position(stamp: float, now: float) -> float:
    return round(min(max(50 + 50 * (stamp - now) / _DAY, 0), 100), 2)


def axis(now: float) -> list[tuple[str, datetime]]:
    steps = {-24: "24h ago", -12: "12h ago", 0: "now", 12: "in 12h", 24: "in 24h"}
    return [(label, datetime.fromtimestamp(now + n * 3_600, UTC)) for n, label in steps.items()]


def lane(activity: Activity, now: float) -> Lane:
    """One mark for each quarter of an hour in which something happens, coloured by the worst.

    Ticks that were passed over together, or that nobody has fired yet, are drawn as a band.
    """
    runs, fires = activity
    stretches = [run for run in runs if run.count > 1]
    events = [
        (run.started_at or run.scheduled_at, run.state, 1)
        for run in reversed(runs)
        if run.count == 1
    ]
    # A tick that was missed over a day ago shows when that was noticed.
    events += [
        (run.finished_at, run.state, 1)
        for run in runs
        if run.finished_at
        and run.count == 1
        and (run.started_at or run.scheduled_at).timestamp()
        < now - _DAY
        <= run.finished_at.timestamp()
    ]
    coming = [fire for fire in fires if fire.timestamp() > now - _OVERDUE]
    slots: defaultdict[float, list[tuple[datetime, str, int]]] = defaultdict(list)
    for event in [*events, *((fire, "due", 1) for fire in coming)]:
        if abs((stamp := event[0].timestamp()) - now) <= _DAY:
            slots[stamp // _SLOT].append(event)

    marks, totals = _beyond(runs, fires, now), Counter[str]()
    for run in stretches:
        if run.finished_at and run.finished_at.timestamp() >= now - _DAY:
            totals[run.state] += run.count
            when = f"{run.scheduled_at:%a %H:%M} to {run.finished_at:%a %H:%M %Z}"
            label = f"{run.count:,} {run.state}, {when}"
            marks.append(
                _band(run.scheduled_at, run.finished_at.timestamp(), run.state, label, now)
            )
    if len(coming) < len(fires):
        marks.append(
            _band(fires[0], now, "missed", f"Nothing has fired since {fires[0]:%a %H:%M %Z}", now)
        )
    for held in slots.values():
        counts: dict[str, int] = {}
        for _, state, count in held:
            counts[state] = counts.get(state, 0) + count
            totals[state] += count
        first, worst = held[0][0], min(counts, key=_WORST_FIRST.index)
        label = f"{first:%a %H:%M %Z}: {_tally(counts)}"
        marks.append(Mark(min(_position(first.timestamp(), now), 99.6), 0.4, worst, label))
    return Lane(marks, _tally(totals) or "nothing within a day")


def _band(start: datetime, end: float, state: str, label: str, now: float) -> Mark:
    left = _position(start.timestamp(), now)
    return Mark(left, max(round(_position(end, now) - left, 2), 0.4), state, label)


def _beyond(runs: list[Run], fires: list[datetime], now: float) -> list[Mark]:
    """Bands over what was not read, so that it does not look idle."""
    bands = []
    if len(runs) >= _KEPT_BY_DEFAULT:
        edge = _position(runs[-1].scheduled_at.timestamp(), now)
        bands.append(Mark(0, min(edge, 50), "beyond", "Earlier runs are not drawn"))
    if len(fires) == DEPTH:
        edge = max(_position(fires[-1].timestamp(), now), 50)
        bands.append(Mark(edge, round(100 - edge, 2), "beyond", "Later fires are not drawn"))
    return [band for band in bands if band.width]


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{counts[state]:,} {state}" for state in _WORST_FIRST if state in counts)


def durations(runs: list[Run]) -> Plot | None:
    timed = [(run, it) for run in reversed(runs) if (it := wording.seconds_taken(run)) is not None]
    if not timed:
        return None
    lengths = [seconds for _, seconds in timed]
    longest, pitch = max(lengths), 100 / max(len(timed), _FEWEST_BARS)
    bars = [
        Bar(
            left=round(100 - (len(timed) - index - 0.15) * pitch, 2),
            width=round(0.7 * pitch, 2),
            height=round(max(100 * seconds / (longest or 1), 2), 2),
            run=run,
        )
        for index, (run, seconds) in enumerate(timed)
    ]
    return Plot(bars, longest, median(lengths))
