"""Walks a workflow, its subgraphs and its child workflows, and makes a program of each graph."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from .. import _core
from .._definition import ErrorHandling, Faults, Graph, Location, Node, Source, parse
from .._driving import MAX_THREADS, executor_threads
from .._errors import DefinitionError
from .._executors import Callee, Executors, Leased, Roster
from .._results import ROOT, EdgeSpec, NodeSpec, is_flow
from .checks import check_reads, report_plan_faults, warn_of_single_use
from .compiled import Compiled, Options
from .first_rounds import check_first_rounds
from .nodes import ENGINE_TYPES, NodeCompiler, binding_specs
from .part import Child, Part
from .scope import GraphScope, Load, SelfCompiling
from .states import check_pauses_keep_state

if TYPE_CHECKING:
    from pathlib import Path

MAX_NESTING = 32
_STEM = r"[^/\\\0:]+"


class Instruments(Protocol):
    """Watches a workflow's runs and calls, as tracing does."""

    def around_calls(self, callee: Callee) -> Callee: ...
    def hooks(self) -> Iterable[Callable[[], Any]]: ...


def compile_workflow(
    source: Source, executors: Executors | None, options: Options, instruments: Instruments | None
) -> Compiled:
    """Compiles a definition with its executors. Raises `DefinitionError` with every fault."""
    load = Load(source, Roster(executors, instruments.around_calls if instruments else None), options)
    load.hooks += instruments.hooks() if instruments else ()
    if options.max_threads > MAX_THREADS:
        executor_threads.grow_to(options.max_threads)
    file = FileCompiler(load, source, ROOT)
    load.definition = file.definition
    flows = (load.roster.registered.get(n.type) for n in file.definition.graph.nodes if is_flow(n.id, n.type))
    if isinstance(flow := next(flows, None), SelfCompiling):
        flow.compile_as_workflow(load)
    else:
        file.compile()
    if load.pause_fields:
        check_pauses_keep_state(load.parts[ROOT], load.roster, file.faults)
    file.faults.raise_if_any()
    warn_of_single_use(load.roster)
    return load.finish(file.input_class)


def bindings_plan(source: Source, user_types: frozenset[str]) -> _core.Plan:
    """Returns the top graph with its bindings, for a run of format 1, which noted none."""
    faults = Faults(source)
    graph = parse(source, faults, user_types).graph
    faults.raise_if_any()
    specs = [
        NodeSpec(node.id, node.type if node.type in ENGINE_TYPES else "", binding_specs(node))
        for node in graph.nodes
    ]
    return _core.Plan(specs, _edge_specs(graph))


class FileCompiler:
    """Compiles one file. Its methods add a fault and return None for a child that can't be compiled."""

    def __init__(self, load: Load, source: Source, name: str) -> None:
        self.load = load
        self.name = name
        load.files.append(source)
        self.is_graph = source.is_graph
        self.faults = Faults(source)
        self.definition = parse(source, self.faults, frozenset(load.roster.registered.keys() - ENGINE_TYPES))
        self.input_class = None
        if schema := self.definition.input_schema:
            from .input_class import input_class  # it needs pydantic

            fields, schemas = self.definition.input_fields, load.options.schemas or {}
            self.input_class = input_class(schema, schemas, fields, load.classes, self.faults)

    def compile(self) -> Part | None:
        self.load.open.append(self.name)
        part = compile_graph(self, self.definition.graph, self.name)
        self.load.open.pop()
        for id, graph in self.definition.subgraphs.items():  # those that no node uses have faults too
            self.subgraph(id, graph.at)
        for id in self.definition.workflows:
            if self.name == ROOT:
                self.child_workflow(id, ("workflows", id))
            else:
                fix = "move it to the `workflows` of the file that is loaded, which all children see"
                self.faults.add(("workflows", id), "a child workflow can't have `workflows`", suggestion=fix)
        self.faults.raise_if_any()
        return part

    def subgraph(self, id: str, at: Location) -> Child | None:
        if id not in self.definition.subgraphs:
            self._no_such("subgraph", id, self.definition.subgraphs, at, "define it under `subgraphs`")
            return None
        name = f"subgraph `{id}`" + (f" of {self.name}" if self.name else "")

        def make() -> Child | None:
            self.load.open.append(name)
            part = compile_graph(self, self.definition.subgraphs[id], name)
            self.load.open.pop()
            return part and Child(part)

        return self._child(name, at, make)

    def child_workflow(self, stem: str, at: Location) -> Child | None:
        root, name = self.load.source, f"workflow `{stem}`"
        inline = self.load.definition.workflows
        endings = (".yaml", ".yml") if re.fullmatch(_STEM, stem) else ()
        paths = [self.load.directory / f"{stem}{end}" for end in endings]
        if stem in inline:
            read = partial(root.child, stem)
        elif path := next(filter(_is_file, paths), None):
            read = partial(Source.from_file, path)
            if root.file and os.path.basename(root.file) == path.name:
                name = ROOT
        else:
            beside = [each.stem for end in ("*.yaml", "*.yml") for each in self.load.directory.glob(end)]
            fix = "name a `.yaml` file in the same folder, without its ending"
            self._no_such("workflow file", stem, [*inline, *beside], at, fix)
            return None

        def make() -> Child | None:
            try:
                file = FileCompiler(self.load, read(), name)
                part = file.compile()
            except DefinitionError as error:
                indented = re.sub(r"(?m)^(?=.*\S)", "    ", str(error))
                self.faults.add(at, f"the workflow `{stem}` can't be loaded:\n{indented}")
                return None
            fields = file.definition.input_fields
            return part and Child(part._replace(input_fields=fields, input_class=file.input_class))

        return self._child(name, at, make)

    def tool(self, name: str, at: Location) -> Child | None:
        roster = self.load.roster
        if name not in roster.registered:
            known = [*roster.registered, *self.definition.subgraphs]
            self._no_such("subgraph or executor", name, known, at, "add it to `executors` or `subgraphs`")
            return None

        if isinstance(flow := roster.registered[name], SelfCompiling):
            return flow.as_child(self.load)

        def make() -> Child | None:
            try:
                entry = roster.entry(name)
            except TypeError as error:
                self.faults.add(at, f"the executor `{name}` {error}")
                return None
            graph = Graph((Node(name, name, None, {}, None, (), ErrorHandling(), {}, at),), (), {}, at)
            spec = NodeSpec(name, "tool", executor=entry.executor, config={})
            program = _core.Program(f"tool `{name}`", [spec], [], 0, False, self.load.classes)
            seats = {name: {entry.executor.seat}} if isinstance(entry.executor, Leased) else {}
            part = Part(f"tool `{name}`", program, graph, {}, seats, 0, [spec], [])
            self.load.tools[part.name] = part
            self.load.hashed_executors.add(name)
            return Child(part, function=entry.function)

        return self._child(f"tool `{name}`", at, make)

    def _child(self, name: str, at: Location, make: Callable[[], Child | None]) -> Child | None:
        load = self.load
        if name in load.open or name == ROOT:
            circle = [
                each or "this file"
                for each in (*load.open[load.open.index(name) if name in load.open else 0 :], name)
            ]
            message = f"a graph can't include itself: {' -> '.join(circle)}"
            self.faults.add(at, message, suggestion="repeat work with an edge that leads back")
            return None
        if name not in load.children:
            if not self.may_nest(len(load.open) - 1, at):
                return None
            load.children[name] = make()
        return load.children[name]

    def may_nest(self, levels: int, at: Location) -> bool:
        if levels >= MAX_NESTING:
            self.faults.add(at, f"subgraphs and workflows nest more than {MAX_NESTING} deep here")
        return levels < MAX_NESTING

    def _no_such(self, what: str, name: str, known: Collection[str], at: Location, fix: str) -> None:
        self.faults.add(at, f"there is no {what} `{name}`", suggestion=fix, near=(name, known))


def compile_graph(file: FileCompiler, graph: Graph, name: str) -> Part | None:
    load, scope = file.load, GraphScope(file, graph, name)
    nodes = NodeCompiler(scope)
    specs = [nodes.spec(node) for node in graph.nodes]
    if nodes.annotated:
        check_reads(scope, nodes.annotated)
    if not graph.has_all_edges or len(scope.nodes) < len(specs):
        return None
    options, edges = load.options, _edge_specs(graph)
    try:
        program = _core.Program(
            name,
            specs,
            edges,
            options.max_iterations,
            options.history == "window",
            load.classes,
            list(load.secrets.values()) if name == ROOT else (),
            file.is_graph,
        )
    except ValueError as error:
        report_plan_faults(error.args[0], graph, file.faults)
        return None
    if program.heads():
        check_first_rounds(scope, program.entries())
    aliases = {spec.id: list(spec.alias) for spec in specs if spec.alias}
    part = load.parts[name] = Part(
        name, program, graph, aliases, nodes.seats_by_node, nodes.height, specs, edges
    )
    return part


def _edge_specs(graph: Graph) -> list[EdgeSpec]:
    numbers = {node.id: number for number, node in enumerate(graph.nodes)}
    return [
        EdgeSpec(
            numbers[edge.source],
            numbers[edge.target],
            edge.max_iterations,
            edge.limit_is_per_run,
            edge.condition,
            edge.is_default,
            edge.on_error,
        )
        for edge in graph.edges
    ]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long
        return False
