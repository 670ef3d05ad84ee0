"""For tests of your own schedules."""

from zenzip._clock import Clock

__all__ = ["Clock"]
