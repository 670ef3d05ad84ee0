"""Crontab files: their syntax, the names of their lines, and the schedules that they declare."""
