"""Writes to the terminal, escaping control characters.

Rich is slow to import, so only the commands that draw with it load it.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from datetime import datetime, timedelta
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from zenzip._wording import printable

if TYPE_CHECKING:
    from rich.console import Console

_GAP = "  "
# These wrap, down to this width. Names, ids and times are never split.
_WRAPPING = {"TIMING": 20, "VALUE": 20}
# In the order in which a narrow terminal does without them.
_SPARE = [
    "VERSION",
    "TIMER",
    "THREADS",
    "TOOK",
    "STARTED",
    "LAST RUN",
    "CAUSE",
    "TIMING",
    "SEEN",
    "NEXT",
    "SCHEDULED",
]
_COLORS = {
    **dict.fromkeys(["ok", "succeeded"], "green"),
    **dict.fromkeys(["error", "failed", "failing", "stuck", "blocked", "overdue"], "red"),
    **dict.fromkeys(["crontab", "upstream", "calendar", "refused", "dropped"], "red"),
    **dict.fromkeys(["warning", "missed", "late", "skipped", "paused", "dormant"], "yellow"),
    **dict.fromkeys(["running", "pending"], "cyan"),
}


class Row(NamedTuple):
    cells: Sequence[str]
    note: str = ""
    """Shown under the cells, across the whole width."""


@cache
def console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def say(text: str = "") -> None:
    click.echo(printable(text))


def aside(text: str = "") -> None:
    """A line that is no record. It stays out of a pipe."""
    click.echo(printable(text), err=not sys.stdout.isatty())


def remark(kind: str, text: str) -> None:
    """Goes to standard error, so that it never mixes with JSON."""
    label = click.style(f"{kind}:", fg=_COLORS.get(kind), bold=True)
    click.echo(f"{label} {printable(text)}", err=True)


def table(headings: Sequence[str], rows: Sequence[Row], *, headed: bool = True) -> None:
    """In a pipe, each row is one line with its note at the end."""
    rows = [Row(headings), *rows] if headed else rows
    if sys.stdout.isatty():
        return _draw(headings, rows, headed)
    cells = [[_one_line(text) for text in (*row.cells, row.note)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join(_GAP.join(map(str.ljust, row, widths)).rstrip() for row in cells))


def facts(values: Mapping[str, str]) -> None:
    table(["LABEL", "VALUE"], [Row(pair) for pair in values.items()], headed=False)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def _draw(all_headings: Sequence[str], rows: Sequence[Row], headed: bool) -> None:
    """Rich's own table has no row-wide notes."""
    from rich.text import Text

    terminal = console()
    cells = [[Text(printable(cell).expandtabs()) for cell in row.cells] for row in rows]
    natural = [max(cell.cell_len for cell in column) or 1 for column in zip(*cells, strict=True)]
    fitted = _fit(dict(zip(all_headings, natural, strict=True)), terminal.width)
    headings, widths = list(fitted), list(fitted.values())
    cells = [[row[all_headings.index(heading)] for heading in headings] for row in cells]
    lines = []
    for index, (row, texts) in enumerate(zip(rows, cells, strict=True)):
        for heading, text in zip(headings, texts, strict=True):
            if headed and index == 0:
                text.stylize("bold")
            elif heading == "STATE":
                text.stylize(_COLORS.get(text.plain.partition(",")[0], ""))
        wrapped = [
            [text] if text.cell_len <= width else text.wrap(terminal, width, overflow="fold")
            for text, width in zip(texts, widths, strict=True)
        ]
        for parts in zip_longest(*wrapped, fillvalue=Text()):
            line = Text()
            for part, width in zip(parts, widths, strict=True):
                line.append(part).append(" " * (width - part.cell_len) + _GAP)
            lines.append(line)
        if row.note:
            note = Text(printable(row.note).expandtabs(), "dim")
            note.truncate(3 * terminal.width, overflow="ellipsis")
            lines += [Text(_GAP) + it for it in note.wrap(terminal, terminal.width - len(_GAP))]
    for line in lines:
        line.rstrip()
    terminal.print(Text("\n").join(lines), soft_wrap=True)


def _fit(widths: dict[str, int], room: int) -> dict[str, int]:
    """The columns that stay, with their widths."""

    def least(heading: str) -> int:
        return min(widths[heading], _WRAPPING.get(heading, widths[heading]))

    room += len(_GAP)
    for heading in _SPARE:
        if sum(least(it) + len(_GAP) for it in widths) > room:
            widths.pop(heading, None)
    for heading in widths.keys() & _WRAPPING:
        excess = sum(width + len(_GAP) for width in widths.values()) - room
        widths[heading] = max(widths[heading] - max(excess, 0), least(heading))
    return widths


def csv(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    from csv import QUOTE_NONNUMERIC, writer

    def cell(value: object) -> object:
        if isinstance(value, int):
            return value
        text = value.isoformat() if isinstance(value, datetime) else _one_line(str(value or ""))
        # Some locales split at semicolons, whatever the quotes.
        return re.sub(r"(^|;)(?=[\s\"]*[-+=@\uff1d\uff0b\uff0d\uff20])", r"\1'", text)

    lines = writer(sys.stdout, quoting=QUOTE_NONNUMERIC, lineterminator="\n")
    sys.stdout.write(",".join(headings) + "\n")
    lines.writerows(map(cell, row) for row in rows)


def json_array(records: Iterable[object]) -> None:
    """One record a line, written as they come. Nothing is written if the first one fails."""
    separator = "[\n  "
    for record in records:
        sys.stdout.write(separator + as_json(record))
        separator = ",\n  "
    click.echo("[]" if separator.startswith("[") else "\n]")


def as_json(value: object) -> str:
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return fields_of(value)


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}
