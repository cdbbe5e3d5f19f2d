"""From a checked definition to the programs that the extension runs."""

from .compiled import Compiled
from .compiler import bindings_plan, compile_workflow
from .node_types import node_type
from .options import LoadOptions, Options
from .scope import Child
from .setup import NodeSetup

__all__ = [
    "Child",
    "Compiled",
    "LoadOptions",
    "NodeSetup",
    "Options",
    "bindings_plan",
    "compile_workflow",
    "node_type",
]
