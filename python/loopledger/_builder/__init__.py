"""Graphs in typed Python. The builder only writes a definition, which the one loader then reads."""

from .classes import fields_of, parameters_of
from .drafts import Site, Sites, draft_of, here, refusal
from .expressions import contains, empty, exists, length, matches, require_executor
from .graph import Graph
from .model_nodes import Tool
from .nodes import Calls, ModelNode, Node
from .options import ExecutorOptions, GenerateOptions, NodeOptions, checked
from .paths import first, history
from .writer import loadable

__all__ = [
    "Calls",
    "ExecutorOptions",
    "GenerateOptions",
    "Graph",
    "ModelNode",
    "Node",
    "NodeOptions",
    "Site",
    "Sites",
    "Tool",
    "checked",
    "contains",
    "draft_of",
    "empty",
    "exists",
    "fields_of",
    "first",
    "here",
    "history",
    "length",
    "loadable",
    "matches",
    "parameters_of",
    "refusal",
    "require_executor",
]
