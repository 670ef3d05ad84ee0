"""The pages of schedules. A name goes in the query, since a path cannot hold one such as `..`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from zenzip import _facts
from zenzip import _wording as wording
from zenzip.django.admin.base import PAGE, StoreAdmin, client
from zenzip.django.admin.forms import ScheduleForm
from zenzip.django.models import Run
from zenzip.values import Status


class ScheduleAdmin(StoreAdmin):
    def pages(self) -> dict[str, tuple[str, Callable[..., HttpResponse]]]:
        return {
            "changelist": ("", self.list_page),
            "detail": ("show/", self.schedule_page),
            "add": ("add/", self.add_page),
            "edit": ("edit/", self.edit_page),
            "remove": ("delete/", self.delete_page),
        }

    def _row(self, status: Status) -> dict[str, object]:
        return {
            "status": status,
            "url": self.link("schedule_detail", name=status.name),
            "state": ", ".join(wording.conditions(status)),
            "timing": wording.timing(status.description, status.timezone),
            "last": wording.relative(status.last_started),
            "next": wording.relative(status.next_fire),
        }

    def _steer(self, request: HttpRequest, names: list[str]) -> HttpResponse:
        self.require(self.has_change_permission(request))
        if not names:
            messages.warning(request, "Select some schedules first.")
        if action := _ACTIONS.get(request.POST.get("action", "")):
            for name in names:
                self.act(request, name, partial(action, name, self.asker(request)))
        return redirect(request.get_full_path())

    def list_page(self, request: HttpRequest) -> HttpResponse:
        if request.method == "POST":
            return self._steer(request, request.POST.getlist("selected"))
        search, troubled = request.GET.get("q", "").strip(), bool(request.GET.get("troubled"))
        page = client.status(
            search=search, troubled=troubled, after=request.GET.get("after"), limit=PAGE + 1
        )
        query = {"q": search, "troubled": "1" * troubled}
        return self.show(
            request,
            "schedules",
            "Schedules",
            rows=list(map(self._row, page[:PAGE])),
            search=search,
            troubled=troubled,
            has_worker=bool(client.processes()),
            more=page[PAGE:] and self.link("schedule_changelist", **query, after=page[-2].name),
        )

    def schedule_page(self, request: HttpRequest) -> HttpResponse:
        status = client.status(request.GET.get("name", ""))
        name = status.name
        if request.method == "POST":
            return self._steer(request, [name])
        may_see_runs = self.admin_site.get_model_admin(Run).has_view_or_change_permission(request)
        return self.show(
            request,
            "schedule",
            name,
            row=self._row(status),
            options=_facts.of_options(status.options).items(),
            upcoming=list(map(wording.absolute, client.upcoming(name, 5))),
            rows=self.run_rows(client.history(name, limit=20)) if may_see_runs else None,
            all_runs=self.link("run_changelist", q=name),
            edit_url=self.link("schedule_edit", name=name),
            delete_url=self.link("schedule_remove", name=name),
        )

    def add_page(self, request: HttpRequest) -> HttpResponse:
        self.require(self.has_add_permission(request))
        return self._form_page(request, None)

    def edit_page(self, request: HttpRequest) -> HttpResponse:
        self.require(self.has_change_permission(request))
        status = client.status(request.GET.get("name", ""))
        if status.handler is None:
            return redirect(self.link("schedule_detail", name=status.name))
        return self._form_page(request, status)

    def _form_page(self, request: HttpRequest, status: Status | None) -> HttpResponse:
        form = ScheduleForm(request.POST if request.method == "POST" else None, status)
        if form.is_valid() and "preview" not in request.POST:
            name = form.cleaned_data["name"]
            if self.act(request, name, form.save):
                may_look = self.has_view_or_change_permission(request)
                return redirect(
                    self.link("schedule_detail", name=name) if may_look else request.path
                )
        return self.show(
            request, "form", f"Change {status.name}" if status else "Add schedule", form=form
        )

    def delete_page(self, request: HttpRequest) -> HttpResponse:
        self.require(self.has_delete_permission(request))
        name = client.status(request.GET.get("name", "")).name
        if request.method == "POST" and self.act(request, name, partial(_remove, name)):
            return redirect(self.link("schedule_changelist"))
        return self.show(
            request, "delete", f"Delete {name}?", back=self.link("schedule_detail", name=name)
        )


def _trigger(name: str, by: str) -> str:
    return f"Queued run {client.trigger(name, by=by).id} of {name}."


def _pause(name: str, by: str) -> str:
    client.pause(name, by=by)
    return f"Paused {name}."


def _resume(name: str, by: str) -> str:
    client.resume(name)
    return f"Resumed {name}."


def _remove(name: str) -> str:
    client.remove(name)
    return f"Deleted {name}."


_ACTIONS = {"trigger": _trigger, "pause": _pause, "resume": _resume}
