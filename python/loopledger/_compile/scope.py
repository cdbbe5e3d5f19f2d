"""The part of a load that a node is compiled in."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from .. import _core
from .._definition import Faults, field_changes
from .._definition.model import Binding, Definition, Field, Graph, Location
from .compiled import Compiled
from .part import Part

if TYPE_CHECKING:
    from pathlib import Path

    from .input_class import InputClass


class Child:
    """A subgraph, workflow or executor that a node can run with `ctx.run`."""

    def __init__(
        self,
        part: Part,
        fields: tuple[Field, ...] = (),
        function: Any = None,
        input_class: InputClass | None = None,
    ) -> None:
        self._input_class = input_class
        self._part = part
        self._program = part.program
        self._fields = fields
        self.function = function
        """The executor's callable or class. None for a graph, or if a factory hides it."""

    def check_input(self, input: Mapping[str, Any]) -> dict[str, Any]:
        """The input with a workflow's defaults filled in. Raises `InputError` if it breaks its fields."""
        kept = _core.keep_mapping(input, "the input", self._program.classes)
        if self._input_class:
            return self._input_class.check(kept).fields()
        given = input if isinstance(input, Mapping) else kept.read_only()
        return {**given, **field_changes(self._fields, kept.outline(), "input")}


class Load:
    """What all the files of one workflow share while it is loaded."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        self.shared: dict[Any, Any] = {}
        self.children: dict[str, Child | None] = {}
        self.open: list[str] = []  # the graphs being compiled, outermost first

    @property
    def directory(self) -> Path:
        from pathlib import Path  # it takes longer to import than a small workflow to load

        return Path(self.compiled.source.directory)


class FileScope(Protocol):
    load: Load
    faults: Faults
    definition: Definition

    def subgraph(self, id: str, at: Location) -> Child | None: ...
    def child_workflow(self, stem: str, at: Location) -> Child | None: ...
    def tool(self, name: str, at: Location) -> Child | None: ...
    def may_nest(self, levels: int, at: Location) -> bool: ...


class GraphScope:
    def __init__(self, file: FileScope, graph: Graph, name: str) -> None:
        self.file = file
        self.graph = graph
        self.name = name
        self.nodes = {node.id: node for node in graph.nodes}
        # Those that node types find in their `config`.
        self.other_bindings: list[Binding] = []
        self.other_conditions: list[tuple[str, Location]] = []

    @cached_property
    def own_fields_read(self) -> set[str]:
        """The fields that start with `_`, of any node, that the graph's paths name."""
        bound = [(node.variables, node.output, node.config) for node in self.graph.nodes]
        return set(re.findall(r"[.'\"](_\w+)", repr((bound, [edge.condition for edge in self.graph.edges]))))

    @cached_property
    def templates(self) -> dict[str, tuple[Any, Location]]:
        graphs = (self.file.definition.graph, self.graph)
        return {
            id: (entry, (*each.at, "templates", id))
            for each in graphs
            for id, entry in each.templates.items()
        }
