"""Finds each node's executor, and checks the node against it."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from importlib import import_module

from .. import _values
from .._core import Lane
from .._definition import (
    ErrorHandling,
    Node,
    check_nothing_is_left_out,
    check_unread_config,
    listed,
    without_secrets,
)
from .._executors import Callee, Entry, Leased, NodeType, Shape
from .._results import BindingSpec, NodeSpec
from .scope import GraphScope, SelfCompiling
from .setup import NodeDraft, NodeSetup

ENGINE_TYPES = frozenset({"start", "response", "checkpoint"})
_MODULES = {
    "generate": "generate",
    "iterator": "children",
    "mcp": "mcp",
    "mcp_tools": "mcp",
    "transform": "transform",
    "workflow": "children",
}
# A backtest calls these unasked. Every other type, and any executor that replaces one, must be `live`.
_INERT = frozenset({"generate", "iterator", "transform", "workflow"})
_NO_HANDLING = ErrorHandling()


def binding_specs(node: Node) -> list[BindingSpec] | None:
    bindings = node.output if node.type in ENGINE_TYPES else node.variables
    if bindings is None:
        return None
    return [
        BindingSpec(name, each.sources, each.has_default, each.default) for name, each in bindings.items()
    ]


class NodeCompiler:
    """Turns the nodes of one graph into what `_core.Program` takes."""

    def __init__(self, graph: GraphScope) -> None:
        self._graph = graph
        self._faults = graph.file.faults
        self._load = graph.file.load
        self._roster = self._load.roster
        self.seats_by_node: dict[str, set[int]] = {}
        self.annotated: dict[str, Shape] = {}  # by node
        self.height = 0

    def spec(self, node: Node) -> NodeSpec:
        spec = self._spec(node)
        for binding in spec.bindings or ():
            if binding.has_default and without_secrets(binding.name, binding.default) is not binding.default:
                self._load.secrets[self._graph.name, node.id, binding.name] = binding.default
        if node.reuse is not None:
            self._check_reuse(node, spec)
        return spec

    def _check_reuse(self, node: Node, spec: NodeSpec) -> None:
        if node.type in ENGINE_TYPES:
            why = f"a `{node.type}` node"
        elif node.reuse and isinstance(spec.executor, Leased):
            why = "an executor that holds state"
        else:
            return
        self._faults.add(
            (*node.at, "reuse"),
            f"`reuse` has no effect, since {why} always runs again",
            suggestion="remove it",
            on_key=True,
        )

    def _spec(self, node: Node) -> NodeSpec:
        bindings = binding_specs(node)
        check_nothing_is_left_out(node, self._faults)
        if "]/" in node.id:
            message = "an id can't hold `]/`, which marks a child frame in a pause's id"
            self._faults.add((*node.at, "id"), message, suggestion="rename the node")
        if node.type in ENGINE_TYPES:
            return self._engine_spec(node, bindings)
        declared = self._roster.registered.get(node.type)
        if declared is None and node.type == "wait":
            return NodeSpec(node.id, node.type, bindings)
        if declared is not None and node.version is None:
            self._load.hashed_executors.add(node.type)
        is_inert = node.type in _INERT if declared is None else isinstance(declared, SelfCompiling)
        if declared is None and node.type in _MODULES:
            declared = getattr(import_module(f".._nodes.{_MODULES[node.type]}", __package__), node.type)
        if isinstance(declared, SelfCompiling):
            declared = declared.as_node_type()
        entry, alias = None, None
        seats: set[int] = set()
        if isinstance(declared, NodeType):
            draft = NodeDraft()
            entry = self._built(declared, draft, node)
            bindings, alias = [*(bindings or ()), *draft.bindings], draft.alias
            if draft.children and node.type in self._roster.registered:
                # One that awaits its children may cancel them. The built-in types never do.
                self._load.may_give_up_calls |= not (entry and entry.shape and entry.shape.is_generator)
            for child in draft.children:
                self.height = max(self.height, child.height + 1)
                seats.update(*child.seats_by_node.values())
        elif node.type in self._roster.registered:
            entry = self._registered(node)
            if entry and (shape := entry.shape):
                if shape.returns and not shape.is_decorated:
                    self.annotated[node.id] = shape
                if node.config and not shape.wants_context:
                    check_unread_config(node, self._faults)
        else:
            fix = f'pass `executors={{"{node.type}": function}}` to `load`, or `-x steps.py` to the command'
            message = f"there is no executor for the type `{node.type}`"
            self._faults.add((*node.at, "type"), message, suggestion=fix, near=(node.type, self._types))
        if entry and entry.shape:
            self._check_variables(node, entry.shape, [binding.name for binding in bindings or ()])
        if entry and isinstance(entry.executor, Leased):
            seats.add(entry.executor.seat)
        if seats:
            self.seats_by_node[node.id] = seats
        return NodeSpec(
            node.id, "", bindings, entry and entry.executor, node.config, self._policy(node), alias, is_inert
        )

    @cached_property
    def _types(self) -> list[str]:
        return [*self._roster.registered, *sorted(ENGINE_TYPES), *_MODULES, "wait"]

    def _engine_spec(self, node: Node, bindings: list[BindingSpec] | None) -> NodeSpec:
        if node.type in self._roster.registered:
            message = (
                f"the type `{node.type}` is the engine's own, and an executor of that name can't replace it"
            )
            self._faults.add((*node.at, "type"), message, suggestion="rename the executor")
        if node.type == "checkpoint":
            self._load.pause_fields[self._graph.name, node.id] = node.fields
            if schema := node.config.get("answer_schema"):
                self._add_answer_schema(node, schema)
            if node.error_handling.timeout_ms is not None:
                return NodeSpec(node.id, node.type, bindings, policy=node.error_handling)
        return NodeSpec(node.id, node.type, bindings)

    def _add_answer_schema(self, node: Node, schema: dict[str, object]) -> None:
        try:
            _values.schema_checker(schema, broken=ValueError)
        except ValueError as error:
            self._faults.add((*node.at, "config", "answer_schema"), f"this is no valid JSON Schema: {error}")
        self._load.answer_schemas[self._graph.name, node.id] = schema

    def _registered(self, node: Node) -> Entry | None:
        try:
            return self._roster.entry(node.type)
        except TypeError as error:
            self._report_flaw(node, error)
            return None

    def _built(self, declared: NodeType, draft: NodeDraft, node: Node) -> Entry | None:
        faults_before = len(self._faults)
        executor = declared.build(NodeSetup(self._graph, node, draft))
        if len(self._faults) > faults_before:
            return None
        self._load.built[self._graph.name, node.id] = draft.built
        if self._roster.registered.get(node.type) is declared and node.version is None:
            draft.built.executor = executor
        try:
            entry = self._roster.admit(" of ".join(filter(None, (node.id, self._graph.name))), executor)
        except TypeError as error:
            self._report_flaw(node, error)
            return None
        if (
            not declared.blocking
            and isinstance(entry.executor, Callee)
            and entry.executor.lane == Lane.Thread
        ):
            return entry._replace(executor=entry.executor._replace(lane=Lane.Any))
        return entry

    def _report_flaw(self, node: Node, error: TypeError) -> None:
        problem, _, fix = str(error).partition(". ")
        suggestion = fix[:1].lower() + fix[1:]
        self._faults.add((*node.at, "type"), f"the executor `{node.type}` {problem}", suggestion=suggestion)

    def _check_variables(self, node: Node, shape: Shape, names: Collection[str]) -> None:
        if shape.names.keys() == set(names):
            return
        unknown = list(shape.unknown(names))
        for name in unknown:
            takes = f"it takes {listed(list(shape.names), 'and')}" if shape.names else "it takes none"
            self._faults.add(
                (*node.at, "config", "variables", name),
                f"the executor `{node.type}` has no parameter `{name}`"
                if name != "ctx"
                else "`ctx` is given by the engine, and can't be a variable",
                suggestion=f"{takes}; rename the variable, or add the parameter",
                on_key=True,
                near=(name, shape.names),
            )
        if not unknown and (missing := shape.missing(names)):
            self._faults.add(
                (*node.at, "type"),
                f"the executor `{node.type}` needs {listed(missing, 'and')}, "
                f"which node `{node.id}` doesn't bind",
                suggestion=f"add `{missing[0]}: ...` under `config.variables`, "
                "or give the parameter a default",
            )

    def _policy(self, node: Node) -> ErrorHandling | None:
        self._load.may_give_up_calls |= node.error_handling.timeout_ms is not None
        return None if node.error_handling == _NO_HANDLING else node.error_handling
