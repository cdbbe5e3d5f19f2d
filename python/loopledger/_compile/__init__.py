"""From a checked definition to the programs that the extension runs."""

from .compiled import Compiled, LoadOptions, Options
from .compiler import bindings_plan, compile_workflow
from .flows import compile_body, compile_step, link_flow, load_apart
from .part import Child, Part
from .scope import Load, SelfCompiling
from .setup import NodeSetup, adopt, node_type, scope_of
from .versions import Dependencies, Versions

__all__ = [
    "Child",
    "Compiled",
    "Dependencies",
    "Load",
    "LoadOptions",
    "NodeSetup",
    "Options",
    "Part",
    "SelfCompiling",
    "Versions",
    "adopt",
    "bindings_plan",
    "compile_body",
    "compile_step",
    "compile_workflow",
    "link_flow",
    "load_apart",
    "node_type",
    "scope_of",
]
