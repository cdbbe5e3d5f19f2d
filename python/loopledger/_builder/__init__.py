"""Graphs in typed Python. The builder only writes a definition, which the one loader then reads."""

from .expressions import contains, empty, exists, length, matches
from .generating import Tool
from .graph import Graph
from .nodes import ModelNode, Node
from .paths import first, history
from .writer import loadable

__all__ = [
    "Graph",
    "ModelNode",
    "Node",
    "Tool",
    "contains",
    "empty",
    "exists",
    "first",
    "history",
    "length",
    "loadable",
    "matches",
]
