"""Schedules and runs in Django's admin, under its login and permissions."""

from django.contrib import admin

from zenzip.django.admin.runs import RunAdmin
from zenzip.django.admin.schedules import ScheduleAdmin
from zenzip.django.models import Run, Schedule

admin.site.register(Schedule, ScheduleAdmin)
admin.site.register(Run, RunAdmin)
