"""Models with no tables. They give the admin its entries and its permissions."""

from typing import Any

from django.db import models


class _Nothing(models.Manager[Any]):
    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().none()


class _Placeholder(models.Model):
    objects = _Nothing()

    class Meta:
        abstract = True
        managed = False
        base_manager_name = "objects"


class Schedule(_Placeholder):
    class Meta(_Placeholder.Meta):
        abstract = False


class Run(_Placeholder):
    class Meta(_Placeholder.Meta):
        abstract = False
        default_permissions = ("view", "change")
