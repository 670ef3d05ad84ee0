"""The form for an added schedule. The core checks every value, and its errors are the form's."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django import forms

from zenzip import _core, _zones
from zenzip import _wording as wording
from zenzip._app import lifecycle_of
from zenzip._client import Client
from zenzip.django._site import get_app
from zenzip.django.admin.base import client
from zenzip.errors import InvalidScheduleError, UnknownScheduleError
from zenzip.values import Status

_KINDS = {
    "cron": "Cron expression",
    "every": "Interval or period",
    "once": "Once",
    "rrule": "Recurrence rule",
    "after": "After other schedules",
}
_TIME = "Such as 2027-06-01 09:00, in the time zone above."


def _text(help_text: str = "", *, required: bool = False, **options: Any) -> forms.CharField:
    widget = forms.TextInput({"class": "vTextField"})
    return forms.CharField(required=required, help_text=help_text, **{"widget": widget, **options})


def _choice(**labels: str) -> forms.ChoiceField:
    return forms.ChoiceField(choices=list(labels.items()))


class ScheduleForm(forms.Form):
    name = _text(required=True)
    handler = forms.ChoiceField(help_text="The handlers that cron.py names with app.handler.")
    kind = _choice(**_KINDS)
    timing = _text(
        "Cron: 0 9 * * MON-FRI · Interval: 15m · Period: week · Once: 2027-06-01 09:00 · "
        "Rule: FREQ=DAILY;BYHOUR=9 · After: one name a line",
        required=True,
        widget=forms.Textarea({"rows": 2, "class": "vLargeTextField"}),
    )
    at = _text('For a period: a time such as 09:30, or fields such as {"weekday": "monday"}.')
    step = forms.IntegerField(
        required=False, min_value=1, help_text="For a period: 2 is every other one."
    )
    timezone = _text(required=True, label="Time zone")
    args = forms.JSONField(
        required=False,
        label="Arguments",
        help_text='A JSON object, such as {"customer": 7}.',
        widget=forms.Textarea({"rows": 3, "class": "vLargeTextField"}),
    )
    start = _text(_TIME)
    end = _text(_TIME)
    timeout = _text("Such as 10m.")
    retries = _text("A number, or inf.")
    overlap = _choice(skip="Skip the tick", queue="Wait for it", allow="Run beside it")
    catchup = _choice(skip="Skip them", run_once="Run once", all="Run each")

    def __init__(self, data: Mapping[str, Any] | None, status: Status | None) -> None:
        self._status = status
        self.preview: tuple[str, list[str]] | None = None
        zone = client._store.declarer.timezone
        super().__init__(
            data, initial=_initial(status) if status else {"timezone": zone, "args": {}}
        )
        named = lifecycle_of(get_app()).registry.named
        names = {name for name, it in named.items() if not hasattr(it.function, "is_task")}
        names |= {status.handler} if status and status.handler else set()
        self.fields["handler"].choices = [(it, it) for it in sorted(names)]  # type: ignore[attr-defined]
        self.fields["name"].disabled = status is not None
        self.fields["overlap"].label = "If a run is still going"
        self.fields["catchup"].label = "If ticks were missed"

    def clean(self) -> None:
        if self.errors:
            return
        name, store = self.cleaned_data["name"], client._store
        try:
            self._options = self._changes()
            if self._status:
                declaration = store.control.update(name, None, self._options, store.declarer, False)
            else:
                _refuse_taken(name)
                declaration = store.declarer.declare(name, None, self._options, "added")
        except InvalidScheduleError as error:
            raise forms.ValidationError(str(error).removeprefix(f"schedule {name!r}: ")) from None
        fires = list(map(wording.absolute, _first_fires(declaration)))
        self.preview = wording.timing(declaration.description, declaration.timezone), fires

    def _changes(self) -> dict[str, Any]:
        """An edit gives only what has changed, so options that the form lacks are kept."""
        data = self.cleaned_data
        changed = set(self.changed_data if self._status else data) - {"name"}
        zone = _zones.tzinfo(_core.Declarer(data["timezone"], None).timezone)
        if "timezone" in changed:
            changed |= {"start", "end"} | ({"kind"} if data["kind"] == "once" else set())
        options = {key: data[key] or None for key in changed - {"kind", "timing"}}
        if changed & {"kind", "timing"}:
            is_list = data["kind"] == "after"
            options[data["kind"]] = data["timing"].splitlines() if is_list else data["timing"]
        try:
            for key in options.keys() & {"once", "start", "end"}:
                if text := options[key]:
                    moment = datetime.fromisoformat(text)
                    options[key] = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        except ValueError:
            raise InvalidScheduleError(
                f"{key} is not a time; write one such as 2027-06-01 09:00"
            ) from None
        if (options.get("at") or "").startswith("{"):
            options["at"] = forms.JSONField().to_python(options["at"])
        if text := options.get("retries"):
            options["retries"] = (
                int(text) if text.isdecimal() else {"inf": math.inf}.get(text, text)
            )
        return options

    def save(self) -> str:
        name = self.cleaned_data["name"]
        (client.update if self._status else client.add)(name, **self._options)
        return f"Saved {name}."


def _initial(status: Status) -> dict[str, Any]:
    def shown(value: object) -> object:
        if isinstance(value, datetime):
            return value.replace(tzinfo=None).isoformat(" ")
        if isinstance(value, dict):
            return json.dumps(value)
        return "\n".join(value) if isinstance(value, list) else value

    options = {key: shown(value) for key, value in status.options.items()}
    kind = next(kind for kind in _KINDS if kind in options)
    own = {"name": status.name, "handler": status.handler, "kind": kind, "timing": options[kind]}
    return {**options, **own, "args": status.args}


def _refuse_taken(name: str) -> None:
    try:
        client.status(name)
    except UnknownScheduleError:
        return
    raise InvalidScheduleError("a schedule has that name already")


def _first_fires(declaration: _core.Declaration) -> list[datetime]:
    """Those that it would have as a new schedule."""
    with Client(":memory:") as scratch:
        scratch._add([declaration], None)
        return scratch.upcoming(declaration.name, 5)
