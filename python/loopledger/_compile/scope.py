"""What the compiler knows while it works: of the whole load, of one file, and of one graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from .. import _core, _values
from .._definition import Binding, Definition, Faults, Field, Graph, Location, Source
from .._executors import NodeType, Roster
from .compiled import Compiled, NodeKey, Options
from .ingredients import Built, Gathered
from .part import Child, InputCheck, Part
from .versions import Versioner

if TYPE_CHECKING:
    from pathlib import Path


class Load:
    """What the compiler gathers from all the files of one workflow. It becomes a `Compiled`."""

    definition: Definition  # of the file that is loaded

    def __init__(self, source: Source, roster: Roster, options: Options) -> None:
        self.source = source
        self.files: list[Source] = []
        self.roster = roster
        self.options = options
        self.codecs = None if options.codecs is None else _values.Codecs(options.codecs)
        self.classes = None if self.codecs is None else _core.Classes(self.codecs)
        self.parts: dict[str, Part] = {}
        self.tools: dict[str, Part] = {}
        self.pause_fields: dict[NodeKey, tuple[Field, ...]] = {}
        self.answer_schemas: dict[NodeKey, Mapping[str, Any]] = {}
        self.secrets: dict[tuple[str, str, str], Any] = {}
        self.checks: list[Callable[[], object]] = []
        self.hooks: list[Callable[[], Any]] = []
        self.may_give_up_calls = False
        self.built: dict[NodeKey, Built] = {}
        self.hashed_executors: set[str] = set()  # the names of those whose code counts in a version
        self.shared: dict[Any, Any] = {}  # for node types
        self.children: dict[str, Child | None] = {}  # by the graph's name
        self.open: list[str] = []  # the graphs being compiled, outermost first

    @property
    def directory(self) -> Path:
        from pathlib import Path  # few workflows need it, and it takes longer to import than they to load

        return Path(self.source.directory)

    def add_hook(self, make_hook: Callable[[], Any]) -> None:
        """Gives each of the workflow's jobs a `Hook`, once however many nodes ask for it."""
        if make_hook not in self.hooks:
            self.hooks.append(make_hook)

    def finish(self, input_class: InputCheck | None) -> Compiled:
        graphs, codecs, folder = self.parts | self.tools, self.options.codecs, self.source.directory
        gathered = Gathered(
            self.roster, graphs, self.built, self.hashed_executors, self.classes, codecs, folder
        )
        return Compiled(
            source=self.source,
            files=self.files,
            options=self.options,
            definition=self.definition,
            roster=self.roster,
            codecs=self.codecs,
            classes=self.classes,
            input_class=input_class,
            parts=self.parts,
            tools=self.tools,
            children={node: built.children for node, built in self.built.items()},
            pause_fields=self.pause_fields,
            answer_schemas=self.answer_schemas,
            secrets=self.secrets,
            checks=self.checks,
            hooks=self.hooks,
            may_give_up_calls=self.may_give_up_calls,
            versions=Versioner(gathered),
        )


class SelfCompiling:
    """An executor that has a program of its own, as a flow does."""

    def compile_as_workflow(self, load: Load) -> None:
        raise NotImplementedError

    def as_child(self, load: Load) -> Child:
        raise NotImplementedError

    def as_node_type(self) -> NodeType:
        raise NotImplementedError


class FileScope(Protocol):
    """One file of a workflow. It compiles the children that nodes ask for."""

    load: Load
    faults: Faults
    definition: Definition

    def subgraph(self, id: str, at: Location) -> Child | None: ...
    def child_workflow(self, stem: str, at: Location) -> Child | None: ...
    def tool(self, name: str, at: Location) -> Child | None: ...
    def may_nest(self, levels: int, at: Location) -> bool: ...


class GraphScope:
    """One graph, while its nodes are compiled."""

    def __init__(self, file: FileScope, graph: Graph, name: str) -> None:
        self.file = file
        self.graph = graph
        self.name = name
        self.nodes = {node.id: node for node in graph.nodes}
        # The bindings and conditions that node types find in their `config`.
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
