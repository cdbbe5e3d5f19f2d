"""What a node type sees of the workflow while it is loaded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from .._definition import check_condition, parse_binding
from .._definition.model import Location, Node
from .._results.shape import Alias, BindingSpec
from .ingredients import Built
from .scope import Child, GraphScope

if TYPE_CHECKING:
    from pathlib import Path


class NodeSetup:
    """Given to a node type once for each of its nodes. `keys` lead from the node's `config` to a value."""

    def __init__(self, graph: GraphScope, node: Node) -> None:
        self._graph = graph
        self._file = file = graph.file
        self._node = node
        self._bindings: list[BindingSpec] = []
        self._children: list[Child] = []
        self._alias: Alias | None = None
        self._built = Built()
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
        self._tracing = options.tracing
        self._classes = file.load.classes
        self.shared: dict[Any, Any] = file.load.shared

    @property
    def directory(self) -> Path:
        return self._file.load.directory

    @property
    def templates(self) -> Mapping[str, tuple[Any, Location]]:
        """By id, with where each stands. A subgraph's hide the file's."""
        return self._graph.templates

    def node(self, id: str) -> Node | None:
        """Another node of the same graph."""
        return self._graph.nodes.get(id)

    def _is_read(self, field: str) -> bool:
        """Whether a binding or a condition of the graph may read this field, which starts with `_`."""
        return field in self._graph.own_fields_read

    def fault(
        self, message: str, *keys: str | int, suggestion: str | None = None, at: Location | None = None
    ) -> None:
        """Adds a mistake to the `DefinitionError` that the load will raise."""
        self._file.faults.add(self._at(keys) if at is None else at, message, suggestion=suggestion)

    def bind(self, name: str, binding: Any, *keys: str | int) -> None:
        """Gives the executor one more variable."""
        parsed = parse_binding(binding, self._at(keys), self._graph.nodes, self._file.faults)
        self._graph.other_bindings.append(parsed)
        self._bindings.append(BindingSpec(name, parsed.sources, parsed.has_default, parsed.default))
        if keys:
            self._built.bound.append(keys)

    def bind_condition(self, name: str, condition: str, *keys: str | int) -> None:
        """Gives the executor a variable that says whether the condition holds."""
        is_sound = check_condition(condition, self._at(keys), self._graph.nodes, self._file.faults)
        if is_sound:
            self._graph.other_conditions.append((condition, self._at(keys)))
        self._bindings.append(BindingSpec(name, condition=condition if is_sound else "false"))

    def alias(self, name: str, other: str) -> None:
        """Where a record of this node lacks the field `name`, paths read `other`."""
        self._alias = Alias(name, other)

    def depends_on(self, name: str, value: object) -> None:
        """Makes `value` part of the node's version. Messages call it `name`, as in "its word list"."""
        self._built.values[name] = value

    def before_run(self, check: Callable[[], object]) -> None:
        """`check` is called before each run and resume, and may refuse it by raising."""
        if check not in self._file.load.checks:
            self._file.load.checks.append(check)

    def _prepare_runs(self, make_hook: Callable[[], Any]) -> None:
        if make_hook not in self._file.load.hooks:
            self._file.load.hooks.append(make_hook)

    def has_subgraph(self, id: str) -> bool:
        return id in self._file.definition.subgraphs

    def subgraph(self, id: str, *keys: str | int) -> Child | None:
        """None if there is a fault, which has then been added. Likewise below."""
        return self._adopt(self._file.subgraph(id, self._at(keys)), keys)

    def workflow(self, stem: str, *keys: str | int) -> Child | None:
        return self._adopt(self._file.child_workflow(stem, self._at(keys)), keys)

    def executor(self, name: str, *keys: str | int) -> Child | None:
        """A registered executor as a child of one step, whose input is its keywords."""
        return self._adopt(self._file.tool(name, self._at(keys)), keys)

    def _adopt(self, child: Child | None, keys: Location) -> Child | None:
        if child is None or not self._file.may_nest(child._part.height, self._at(keys)):
            return None
        self._children.append(child)
        self._built.children.append(child._part.name)
        if child._fields:
            self.depends_on(f"the input fields of {child._part.name}", ascii(child._fields))
        if child._input_class:
            self.depends_on(f"the input's class of {child._part.name}", child._input_class.kind)
        return child

    def _at(self, keys: Location) -> Location:
        return (*self._node.at, "config", *keys)
