"""Writes to the terminal, escaping control characters.

Rich is slow to import, so only the commands that draw with it load it.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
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
# Columns that wrap well, and how far they narrow before a name or an id has to break.
_YIELDING = [("TIMING", 20), ("CAUSE", 9), ("STATE", 9), ("TIMING", 12)]
_COLORS = {
    **dict.fromkeys(["ok", "succeeded"], "green"),
    **dict.fromkeys(["error", "failed", "failing", "stuck", "blocked", "overdue"], "red"),
    **dict.fromkeys(["crontab", "upstream", "calendar", "refused"], "red"),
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


def remark(kind: str, text: str) -> None:
    """Goes to standard error, so that it never mixes with JSON."""
    label = click.style(f"{kind}:", fg=_COLORS.get(kind), bold=True)
    click.echo(f"{label} {printable(text)}", err=True)


def table(headings: Sequence[str], rows: Sequence[Row], *, headed: bool = True) -> None:
    """Wraps cells to fit the terminal, and cuts none. Rich's own table has no row-wide notes."""
    from rich.text import Text

    terminal = console()
    rows = [Row(headings), *rows] if headed else rows
    cells = [[Text(printable(cell).expandtabs()) for cell in row.cells] for row in rows]
    natural = [max(cell.cell_len for cell in column) or 1 for column in zip(*cells, strict=True)]
    widths = _fit(headings, natural, terminal.width - len(_GAP) * (len(headings) - 1))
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


def _fit(headings: Sequence[str], widths: list[int], room: int) -> list[int]:
    for heading, narrowest in _YIELDING:
        if heading in headings:
            column, spare = headings.index(heading), room - sum(widths)
            widths[column] = min(widths[column], max(widths[column] + spare, narrowest))
    while sum(widths) > room and max(widths) > 2:
        widths[widths.index(max(widths))] -= 1
    return widths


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
    return {field.name: getattr(value, field.name) for field in fields(value)}
