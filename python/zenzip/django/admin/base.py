"""What the admin pages share. They read the store, and never the database."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from zenzip import _wording as wording
from zenzip.django._site import SiteClient
from zenzip.errors import UnknownScheduleError, ZenzipError
from zenzip.values import Run

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = admin.ModelAdmin

PAGE = 100
# Its changes must show at once, even with ATOMIC_REQUESTS.
client = SiteClient(joins_transactions=False)


class StoreAdmin(_ModelAdmin):
    def pages(self) -> dict[str, tuple[str, Callable[..., HttpResponse]]]:
        """The route and the view for each URL name."""
        raise NotImplementedError

    def get_urls(self) -> list[URLPattern]:
        prefix = f"zenzip_{self.opts.model_name}"
        return [
            path(route, self.admin_site.admin_view(self._guarded(view)), name=f"{prefix}_{name}")
            for name, (route, view) in self.pages().items()
        ]

    def _guarded(self, view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
        def guarded(request: HttpRequest, **parts: Any) -> HttpResponse:
            is_adding = view.__name__ == "add_page"
            self.require(is_adding or self.has_view_or_change_permission(request))
            try:
                return view(request, **parts)
            except UnknownScheduleError as error:
                raise Http404(str(error)) from None
            except ZenzipError as error:
                messages.error(request, str(error))
                return self.show(request, "base", str(self.opts.verbose_name_plural).capitalize())

        return guarded

    def require(self, is_allowed: bool) -> None:
        if not is_allowed:
            raise PermissionDenied

    def link(self, page: str, *parts: object, **query: object) -> str:
        url = reverse(f"{self.admin_site.name}:zenzip_{page}", args=parts)
        return f"{url}?{urlencode(query)}" if query else url

    def show(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "title": title,
            "may_add": self.has_add_permission(request),
            "may_change": self.has_change_permission(request),
            "may_delete": self.has_delete_permission(request),
            **context,
        }
        request.current_app = self.admin_site.name
        return TemplateResponse(request, f"admin/zenzip/{template}.html", context)

    def act(self, request: HttpRequest, subject: str, action: Callable[[], str]) -> bool:
        """Tells the user how it went, and notes a success in the admin's log."""
        try:
            outcome = action()
        except ZenzipError as error:
            messages.error(request, str(error))
            return False
        messages.success(request, outcome)
        LogEntry.objects.create(
            user_id=request.user.pk,
            content_type=get_content_type_for_model(self.model),
            object_repr=subject[:200],
            action_flag=CHANGE,
            change_message=outcome,
        )
        return True

    def asker(self, request: HttpRequest) -> str:
        return f"{request.user.get_username()} (admin)"

    def run_rows(self, runs: list[Run]) -> list[dict[str, object]]:
        return [
            {
                "run": run,
                "url": self.link("run_detail", run.id),
                "origin": wording.origin(run),
                "took": wording.took(run),
                "reason": wording.reason(run),
            }
            for run in runs
        ]
