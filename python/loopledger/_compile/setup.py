"""Node types: the decorator that makes one, and what it sees of the workflow while that is loaded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, overload

from .._definition import Location, Node, check_condition, parse_binding
from .._executors import NodeType
from .._results import Alias, BindingSpec
from .ingredients import Built
from .part import Child, Part, part_of
from .scope import GraphScope

if TYPE_CHECKING:
    from pathlib import Path


class NodeDraft:
    """What a node type has asked for, for one node."""

    def __init__(self) -> None:
        self.bindings: list[BindingSpec] = []
        self.children: list[Part] = []
        self.alias: Alias | None = None
        self.built = Built()  # what counts in the node's version


class NodeSetup:
    """What a node type's function gets at load, once for each node of that type.

    The methods' `keys` say which part of the node's `config` an error should point at, as in `"of", 1`.

    Attributes:
        id: The node's id.
        config: The node's `config`, without `variables` and `error_handling`.
        variables: The names of the node's variables.
    """

    def __init__(self, graph: GraphScope, node: Node, draft: NodeDraft) -> None:
        self._graph = graph
        self._file = file = graph.file
        self._node = node
        self._draft = draft
        options = file.load.options
        self.id = node.id
        self.config: Mapping[str, Any] = node.config
        self.variables: Collection[str] = node.variables.keys()
        self.providers: Mapping[str, Any] = file.definition.providers
        self.mcp_servers: Mapping[str, Any] = file.definition.mcp_servers
        self.provider_overrides: Mapping[str, Any] = options.providers or {}
        self.mcp_server_overrides: Mapping[str, Any] = options.mcp_servers or {}
        self.transforms: Mapping[str, str] = file.definition.transforms
        self.schemas: Mapping[str, Any] = options.schemas or {}
        self.shared: dict[Any, Any] = file.load.shared

    @property
    def directory(self) -> Path:
        """The folder of the workflow's file."""
        return self._file.load.directory

    @property
    def templates(self) -> Mapping[str, tuple[Any, Location]]:
        """The templates by id, each with where it stands. A subgraph's hide the file's."""
        return self._graph.templates

    def node(self, id: str) -> Node | None:
        """Returns another node of the same graph."""
        return self._graph.nodes.get(id)

    def fault(
        self, message: str, *keys: str | int, suggestion: str | None = None, at: Location | None = None
    ) -> None:
        """Adds a mistake to the `DefinitionError` that the load will raise."""
        self._file.faults.add(self._at(keys) if at is None else at, message, suggestion=suggestion)

    def bind(self, name: str, binding: Any, *keys: str | int) -> None:
        """Gives the executor one more variable."""
        parsed = parse_binding(binding, self._at(keys), self._graph.nodes, self._file.faults)
        self._graph.other_bindings.append(parsed)
        self._draft.bindings.append(BindingSpec(name, parsed.sources, parsed.has_default, parsed.default))
        if keys:
            self._draft.built.bound.append(keys)

    def bind_condition(self, name: str, condition: str, *keys: str | int) -> None:
        """Gives the executor a variable that says whether the condition holds."""
        is_sound = check_condition(condition, self._at(keys), self._graph.nodes, self._file.faults)
        if is_sound:
            self._graph.other_conditions.append((condition, self._at(keys)))
        self._draft.bindings.append(BindingSpec(name, condition=condition if is_sound else "false"))

    def alias(self, name: str, other: str) -> None:
        """Where a record of this node lacks the field `name`, paths read `other`."""
        self._draft.alias = Alias(name, other)

    def depends_on(self, name: str, value: object) -> None:
        """Makes `value` part of the node's version. Messages call it `name`, as in "its word list"."""
        self._draft.built.values[name] = value

    def before_run(self, check: Callable[[], object]) -> None:
        """Has `check` called before each run and resume. It may refuse the run by raising."""
        if check not in self._file.load.checks:
            self._file.load.checks.append(check)

    def has_subgraph(self, id: str) -> bool:
        """Returns whether the file has a subgraph with this id."""
        return id in self._file.definition.subgraphs

    def subgraph(self, id: str, *keys: str | int) -> Child | None:
        """Returns a subgraph as a child for `ctx.run`, or adds a fault and returns None."""
        return self._adopt(self._file.subgraph(id, self._at(keys)), keys)

    def workflow(self, stem: str, *keys: str | int) -> Child | None:
        """Returns a child workflow for `ctx.run`, or adds a fault and returns None."""
        return self._adopt(self._file.child_workflow(stem, self._at(keys)), keys)

    def executor(self, name: str, *keys: str | int) -> Child | None:
        """Returns a registered executor as a child of one step, whose input is its keywords."""
        return self._adopt(self._file.tool(name, self._at(keys)), keys)

    def _adopt(self, child: Child | None, keys: Location) -> Child | None:
        if child is None or not self._file.may_nest((part := part_of(child)).height, self._at(keys)):
            return None
        self._draft.children.append(part)
        self._draft.built.children.append(part.name)
        if part.input_fields:
            self.depends_on(f"the input fields of {part.name}", ascii(part.input_fields))
        if part.input_class:
            self.depends_on(f"the input's class of {part.name}", part.input_class.kind)
        return child

    def _at(self, keys: Location) -> Location:
        return (*self._node.at, "config", *keys)


def scope_of(setup: NodeSetup) -> GraphScope:
    """Returns the graph that a node is compiled in. Built-in node types need more of it than users' do."""
    return setup._graph  # noqa: SLF001


def adopt(setup: NodeSetup, child: Child) -> None:
    """Makes a child that the loader did not compile one that the node runs."""
    setup._adopt(child, ())  # noqa: SLF001


Builder = Callable[[NodeSetup], Callable[..., Any]]


@overload
def node_type(build: Builder, /) -> NodeType: ...
@overload
def node_type(*, blocking: bool = True) -> Callable[[Builder], NodeType]: ...
def node_type(build: Builder | None = None, /, *, blocking: bool = True) -> Any:
    """Makes `build(setup)` a node type: it is called at load for each node, and returns its executor.

    With `blocking=False` the executor promises to be quick, and may be called on an event loop.
    """
    return NodeType(build, blocking) if build else lambda build: NodeType(build, blocking)
