"""The graphs of a workflow, compiled: as the package sees one, and as a node type does."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from .. import _core
from .._definition import Field, Graph, field_changes
from .._results import EdgeSpec, GraphShape, NodeSpec


class InputCheck(Protocol):
    """Validates an input with a class. `InputClass` does, and is imported late for its pydantic."""

    kind: Any

    def has_field(self, name: str) -> bool: ...
    def check(self, given: _core.Kept) -> _core.Kept: ...
    def changed(self, before: _core.Kept, changes: Mapping[str, _core.Kept]) -> _core.Kept: ...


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
    input_fields: tuple[Field, ...] = ()  # only the `Child` of a workflow has these two
    input_class: InputCheck | None = None

    def shape(self) -> GraphShape:
        """Returns the graph as checkpoints and stores keep it."""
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


class Child:
    """A subgraph, workflow or executor that a node can run with `ctx.run`."""

    def __init__(self, part: Part, function: Any = None) -> None:
        self._part = part
        self._program = part.program  # the extension reads this attribute
        self.function = function
        """The executor's callable or class. None for a graph, or if a factory hides it."""

    def check_input(self, input: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the input with a workflow's defaults. Raises `InputError` if it breaks its fields."""
        if type(input) is dict and not (self._part.input_class or self._part.input_fields):
            return input.copy()
        kept = _core.keep_mapping(input, "the input", self._program.classes)
        if self._part.input_class:
            return self._part.input_class.check(kept).fields()
        given = input if isinstance(input, Mapping) else kept.read_only()
        return {**given, **field_changes(self._part.input_fields, kept.outline(), "input")}


def part_of(child: Child) -> Part:
    return child._part  # noqa: SLF001
