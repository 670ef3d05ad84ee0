"""The plan command."""

from __future__ import annotations

import os
import sys
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zenzip import _facts
from zenzip import _wording as wording
from zenzip._app import App, lifecycle_of
from zenzip._client import Client
from zenzip._control.calls import options_of
from zenzip.cli import output
from zenzip.cli.crontabs import crontab_options, reporting_errors
from zenzip.cli.loading import load_app, own_app
from zenzip.cli.options import json_option
from zenzip.errors import StoreError

if TYPE_CHECKING:
    from zenzip._declaring.crontab.syntax import Dialect

_CHANGES = ["refused", "new", "changed", "dropped", "unchanged"]


@click.command()
@click.argument("targets", metavar="MODULE:APP | CRONTAB...", nargs=-1, required=True)
@crontab_options
@json_option
def plan(
    targets: tuple[str, ...],
    store: str | None,
    system: bool,
    dialect: Dialect,
    timezone: str | None,
    limits: dict[str, int],
    as_json: bool,
) -> int:
    """Show what starting this code now would change in the store. It changes nothing.

    The options, but for --store and --json, are for crontabs, as in `zenzip cron`.
    """
    if len(targets) == 1 and (own_app.get() or not _is_crontab(targets[0])):
        with redirect_stdout(sys.stderr) if as_json else nullcontext():
            app = load_app(targets[0])
    else:
        app = App(store, timezone=timezone, limits=limits)
        with reporting_errors():
            app.include_crontab(*targets, system=system, dialect=dialect)
    steps = sorted(
        map(_step, _compare(app, store)), key=lambda it: (_CHANGES.index(it["change"]), it["name"])
    )
    if as_json:
        output.json_array(steps)
    else:
        _show(steps)
    return int(any(step["refusal"] for step in steps))


def _is_crontab(target: str) -> bool:
    path = Path(target)
    if path.is_dir():
        return not any(path.glob("*.py"))
    return path.suffix != ".py" and (path.exists() or (os.sep in target and ":" not in target))


def _compare(app: App, store: str | None) -> list[dict[str, Any]]:
    declarations, lifecycle = app.check(), lifecycle_of(app)
    address = lifecycle.store.address.with_password() if store is None else store
    try:
        with Client(address, read_only=True) as client:
            return client._store.control.plan(declarations, lifecycle.has_timer)
    except StoreError as error:
        if not str(error).endswith("it does not exist") and "has no zenzip store" not in str(error):
            raise
        output.remark("warning", f"{error}; a start would create it")
    with Client(":memory:") as empty:
        return empty._store.control.plan(declarations, lifecycle.has_timer)


def _step(preview: dict[str, Any]) -> dict[str, Any]:
    old, new = preview.pop("old"), preview.pop("new")
    before, after = (
        _options(it) if it and preview["change"] == "changed" else {} for it in (old, new)
    )
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return {
        "name": (new or old)["name"],
        **preview,
        "description": (new or old)["description"],
        "paused": (new or old)["paused"],
        "options": {name: [before.get(name, "none"), after.get(name, "none")] for name in names},
        "old_next_fire": old and old["next_fire"],
        "next_fire": new and new["next_fire"],
    }


def _options(side: dict[str, Any]) -> dict[str, str]:
    return _facts.of_options(
        {"name": side["name"], **options_of(side["timing"]), "args": side["args"]}
    )


def _show(steps: list[dict[str, Any]]) -> None:
    for step in steps:
        if step["change"] != "unchanged" or step["caught_up"] or step["missed"]:
            output.say(f"{step['change']:<10} {step['name']}  ({step['description']})")
            output.say("\n".join(f"{'':<11}{line}" for line in _details(step)))
    counts = Counter(step["change"] for step in steps)
    totals = ", ".join(f"{counts[it]:,} {it}" for it in _CHANGES if counts[it])
    output.say(f"{totals or 'No schedules'}. The store was left as it is.")


def _details(step: dict[str, Any]) -> list[str]:
    if step["change"] in ("refused", "dropped"):
        return [step["refusal"] or "it stops firing; its history stays until it is pruned"]
    lines = [f"{name}: {old} -> {new}" for name, (old, new) in step["options"].items()]
    for count, fate in ((step["caught_up"], "caught up at once"), (step["missed"], "missed")):
        lines += [f"{wording.counted(count, 'tick')} would be {fate}"] * bool(count)
    old, new = step["old_next_fire"], step["next_fire"]
    coming = _facts.moment(new) if new else "none, as it is paused" if step["paused"] else "none"
    was = "" if not old else f"{wording.absolute(old)} -> " if old != new else "still "
    return [*lines, f"next fire: {was}{coming}"]
