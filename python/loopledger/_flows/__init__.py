"""Flows: plain functions whose calls to steps are recorded. They run on the engine that graphs run on."""

from .decorators import flow, step
from .flows import Flow

__all__ = ["Flow", "flow", "step"]
