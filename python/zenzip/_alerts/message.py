"""Words a digest of events as one message, in plain text."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from zenzip import _wording as wording

if TYPE_CHECKING:
    from zenzip.values import Run

_VERBS = {
    "run:failed": "failed",
    "run:hung": "hung",
    "run:missed": "missed",
    "run:late": "late",
    "run:recovered": "recovered",
}
_MOST_LINES = 20
_MOST_CHARACTERS = 1_500


@dataclass(frozen=True)
class Notice:
    kind: str
    schedule: str
    """For a one-off, its handler."""
    run: Run
    is_reminder: bool


@dataclass(frozen=True)
class Digest:
    notices: list[Notice]
    """The first few, which are told in full."""
    names: list[str]
    """The schedules of some of the rest."""
    counts: dict[str, int]
    """How many notices of each kind there are in all."""


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    tone: Literal["info", "success", "warning", "failure"]


def compose(digest: Digest, store: str, output_of: Callable[[int], str]) -> Message:
    """Services cut long messages short, so what matters most comes first."""
    counts = {kind: count for kind in _VERBS if (count := digest.counts.get(kind))}
    parts = ["\n".join(_account(it, store, output_of)) for it in digest.notices]
    if sum(counts.values()) == len(digest.notices) == 1:
        title = _headline(digest.notices[0])
    else:
        title = ", ".join(f"{count:,} {_VERBS[kind]}" for kind, count in counts.items())
        parts.insert(0, "\n".join(_overview(digest, store)))
    return Message(_safe(f"zenzip: {title}"), _safe("\n\n".join(parts)), _tone(counts))


def _tone(counts: dict[str, int]) -> Literal["success", "warning", "failure"]:
    if counts.keys() & {"run:failed", "run:hung"}:
        return "failure"
    return "success" if counts.keys() == {"run:recovered"} else "warning"


def _overview(digest: Digest, store: str) -> Iterator[str]:
    yield from dict.fromkeys(map(_headline, digest.notices))
    yield f"Look further: {_command(store, 'status', '--troubled')}"
    if (rest := sum(digest.counts.values()) - len(digest.notices)) > 0:
        names = ", ".join(map(repr, digest.names))
        among = ", among them" if rest > len(digest.names) else ":"
        yield f"And {rest:,} more{among} {names}" if names else f"And {rest:,} more."


def _headline(notice: Notice) -> str:
    match notice.kind, notice.is_reminder:
        case "run:failed", is_reminder:
            news = "is still failing" if is_reminder else "failed"
        case "run:missed", is_reminder:
            news = f"missed {wording.counted(notice.run.count, 'tick')}"
            news += " earlier, and has not succeeded since" if is_reminder else ""
        case "run:late", is_reminder:
            news = "is still late" if is_reminder else "is late"
        case "run:hung", _:
            news = "is hanging"
        case _:
            news = "recovered"
    is_backfill = (notice.run.cause, notice.kind) == ("backfill", "run:failed")
    noun = "one-off" if notice.run.cause == "enqueued" else "schedule"
    noun = f"a backfill of {noun}" if is_backfill else noun
    return f"{noun} {notice.schedule!r} {news}"


def _account(notice: Notice, store: str, output_of: Callable[[int], str]) -> Iterator[str]:
    run = notice.run
    is_one_off = run.cause == "enqueued"
    headline = _headline(notice)
    yield f"{headline[0].upper()}{headline[1:]}."
    yield f"{'Due' if is_one_off else 'Tick'}: {wording.absolute(run.scheduled_at)}"
    if notice.kind != "run:missed":
        yield f"Run: {run.id} ({wording.origin(run)}), {run.state}"
    if reason := wording.last_line(run.error):
        yield f"{'Reason' if notice.kind == 'run:missed' else 'Error'}: {reason[:_MOST_CHARACTERS]}"
    verb = "history" if is_one_off else "status"
    yield f"Look further: {_command(store, verb, name=notice.schedule)}"
    if notice.kind in ("run:failed", "run:hung", "run:late"):
        if run.error and "\n" in run.error.strip():
            yield f"\nThe end of the error:\n{_end_of(run.error)}"
        if output := _end_of(output_of(run.id)):
            yield f"\nThe end of the output:\n{output}"


def _command(store: str, *words: str, name: str | None = None) -> str:
    if name is None:
        return shlex.join(["zenzip", *words, "--store", store])
    if name.startswith("-"):
        return shlex.join(["zenzip", *words, "--store", store, "--", name])
    return _command(store, *words, name)


def _end_of(text: str) -> str:
    whole = text.rstrip()
    end = "\n".join(whole[-_MOST_CHARACTERS:].split("\n")[-_MOST_LINES:])
    return end if end == whole else f"[...]\n{end}"


def _safe(text: str) -> str:
    """A lone surrogate cannot be encoded, and would fail every delivery of the message."""
    return wording.printable(text.replace("\r\n", "\n")).encode(errors="backslashreplace").decode()
