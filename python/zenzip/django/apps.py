"""The Django app's configuration. Without it, the app's label would be "django"."""

from django.apps import AppConfig

from zenzip.django import _sandbox


class ZenzipConfig(AppConfig):
    name = "zenzip.django"
    label = "zenzip"
    verbose_name = "Scheduled jobs"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        if _sandbox.is_testing():
            _sandbox.isolate_test_cases()
