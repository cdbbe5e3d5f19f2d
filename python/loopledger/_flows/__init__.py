"""Flows: plain functions whose calls to steps are recorded. They run on the engine that graphs run on."""

from .decorators import flow, step
from .flows import Flow, bad_arguments, class_of_input

__all__ = ["Flow", "bad_arguments", "class_of_input", "flow", "step"]
