"""From a checked definition to the programs that the extension runs."""

from .compiled import Compiled, LoadOptions, Options
from .compiler import bindings_plan, compile_workflow
from .part import Child
from .setup import NodeSetup, node_type, scope_of
from .versions import Dependencies, Versions

__all__ = [
    "Child",
    "Compiled",
    "Dependencies",
    "LoadOptions",
    "NodeSetup",
    "Options",
    "Versions",
    "bindings_plan",
    "compile_workflow",
    "node_type",
    "scope_of",
]
