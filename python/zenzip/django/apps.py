"""Its label would otherwise be "django"."""

from django.apps import AppConfig


class ZenzipConfig(AppConfig):
    name = "zenzip.django"
    label = "zenzip"
