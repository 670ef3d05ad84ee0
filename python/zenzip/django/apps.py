"""The Django app's configuration. Without it, the app's label would be "django"."""

from django.apps import AppConfig


class ZenzipConfig(AppConfig):
    name = "zenzip.django"
    label = "zenzip"
