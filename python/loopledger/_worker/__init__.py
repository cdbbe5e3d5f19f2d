"""Workers drive the runs that wait in a store, and start those that are scheduled."""

from .schedules import Schedule
from .worker import Worker

__all__ = ["Schedule", "Worker"]
