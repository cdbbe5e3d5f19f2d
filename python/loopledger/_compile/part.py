"""One graph of a workflow, compiled."""

from typing import NamedTuple

from .. import _core
from .._definition.model import Graph
from .._results.shape import EdgeSpec, GraphShape, NodeSpec


class Part(NamedTuple):
    """One graph of a workflow: its own, a subgraph, a child workflow, or a tool."""

    name: str
    program: _core.Program
    graph: Graph
    aliases: dict[str, list[str]]
    seats_by_node: dict[str, set[int]]  # the stateful executors that a node or its children may call
    height: int  # how many levels of children it has
    nodes: list[NodeSpec]
    edges: list[EdgeSpec]

    def shape(self) -> GraphShape:
        edges = zip(self.graph.edges, self.program.edges(), strict=True)
        return GraphShape(
            nodes={node.id: node.type for node in self.graph.nodes},
            edges=[
                [e.source, e.target, planned["ordinal"], e.max_iterations, planned["limit"]]
                for e, planned in edges
            ],
            per_run=[number for number, edge in enumerate(self.graph.edges) if edge.limit_is_per_run],
            heads=self.program.heads(),
            aliases=self.aliases,
        )
