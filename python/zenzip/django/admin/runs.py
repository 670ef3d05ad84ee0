"""The pages of runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, get_args

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from zenzip import _facts
from zenzip import _wording as wording
from zenzip.django.admin.base import PAGE, StoreAdmin, client
from zenzip.values import Run, State


class RunAdmin(StoreAdmin):
    def pages(self) -> dict[str, tuple[str, Callable[..., HttpResponse]]]:
        return {"changelist": ("", self.list_page), "detail": ("<int:run_id>/", self.run_page)}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def list_page(self, request: HttpRequest) -> HttpResponse:
        name, count = request.GET.get("q", "").strip(), request.GET.get("count", "")
        state: Any = request.GET.get("state") or None
        limit = min(int(count), 100 * PAGE) if count.isdecimal() else PAGE
        try:
            runs = client.history(name or None, state=state, limit=limit)
        except LookupError:
            runs = []
        more = self.link("run_changelist", q=name, state=state or "", count=limit * 2)
        return self.show(
            request,
            "runs",
            "Runs",
            rows=self.run_rows(runs),
            search=name,
            state=state,
            states=get_args(State),
            more=more if len(runs) == limit else None,
        )

    def run_page(self, request: HttpRequest, run_id: int) -> HttpResponse:
        run = client.run(run_id)
        if request.method == "POST":
            self.require(self.has_change_permission(request))
            action = _cancel if request.POST.get("action") == "cancel" else _rerun
            self.act(
                request, f"run {run.id} of {run.schedule}", lambda: action(run, self.asker(request))
            )
            return redirect(request.path)
        return self.show(
            request,
            "run",
            f"Run {run.id} of {run.schedule}",
            row=self.run_rows([run])[0],
            facts=_facts.of_run(run),
            attempts=client.attempts(run.id),
            schedule_url=run.cause != "enqueued"
            and self.link("schedule_detail", name=run.schedule),
        )


def _cancel(run: Run, by: str) -> str:
    return (
        wording.cancelled(run) if client.cancel(run.id, by=by) else wording.too_late_to_cancel(run)
    )


def _rerun(run: Run, by: str) -> str:
    return f"Queued run {client.rerun(run.id, by=by).id} of {run.schedule}."
