"""From a checked definition to the programs that the extension runs."""

from .compiled import Compiled, LoadOptions, Options
from .compiler import bindings_plan, compile_workflow
from .part import Child
from .setup import NodeSetup, node_type, scope_of

__all__ = [
    "Child",
    "Compiled",
    "LoadOptions",
    "NodeSetup",
    "Options",
    "bindings_plan",
    "compile_workflow",
    "node_type",
    "scope_of",
]
