"""Compiles the parts of a flow: its body, and each of its steps. Each is a program of one node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any

from .. import _core
from .._definition import ErrorHandling, Graph, Node, Source
from .._executors import Callee, Roster
from .._results import ROOT, NodeSpec
from .compiler import FileCompiler, compile_graph
from .ingredients import Built
from .part import Part
from .scope import Load


def load_apart(load: Load) -> Load:
    """Returns a load for a step that turns up during a run. It changes neither versions nor seats."""
    apart = Load(load.source, Roster(None, load.roster.decorate), load.options)
    apart.shared, apart.pause_fields, apart.answer_schemas = (
        load.shared,
        load.pause_fields,
        load.answer_schemas,
    )
    return apart


def compile_body(load: Load, name: str, id: str, executor: Any, is_async: bool) -> Part:
    """Returns the program whose node `id` is a flow's body. The roster has the flow under that id."""
    callee = load.roster.admit(id, executor).executor
    assert isinstance(callee, Callee)
    spec = NodeSpec(
        id,
        "flow",
        executor=callee._replace(lane=_core.Lane.Any) if is_async else callee,
        config={},
        is_inert=True,
    )
    graph = Graph((Node(id, id, None, {}, None, (), ErrorHandling(), {}, ()),), (), {}, ())
    part = Part(name, _core.Program(name, [spec], [], 0, False, load.classes), graph, {}, {}, 0, [spec], [])
    (load.parts if name == ROOT else load.tools)[name] = part
    load.hashed_executors.add(id)
    load.may_give_up_calls |= is_async  # it may cancel a blocking step
    return part


def link_flow(load: Load, flow: Part, steps: list[Part]) -> None:
    """Makes the steps that a flow may come to part of its version, and their seats its own."""
    built = load.built[flow.name, flow.nodes[0].id] = Built()
    # A model may have the flow that calls it as a tool, and a version can't include itself.
    built.children += [step.name for step in steps if flow.name not in _beneath(load, step.name)]
    seats = (seat for step in steps for used in step.seats_by_node.values() for seat in used)
    flow.seats_by_node[flow.nodes[0].id] = set(seats)


def _beneath(load: Load, name: str) -> Iterator[str]:
    part = load.tools.get(name) or load.parts[name]
    for node in part.nodes:
        for child in load.built.get((name, node.id), Built()).children:
            yield child
            yield from _beneath(load, child)


def compile_step(
    load: Load,
    name: str,
    source: Source,
    options: Mapping[str, Any],
    kind: str,
    shared: object,
    hidden: Collection[str],
) -> tuple[Part, dict[str, Any]]:
    """Compiles a graph of one node into a program that takes its variables from its input.

    `options` has the graph's `executors` and `schemas`, and `shared` replaces its executor if given.
    The variables in `hidden` only tell calls apart, and are kept from the executor.
    Also returns the node's fixed variables that no executor is given, such as a question's `message`.
    """
    for type, executor in options["executors"].items():
        load.roster.adopt(type, executor)
    own = copy(load)  # it adds to the load's tables, but has its own file
    own.source, own.open = source, [name]
    own.options = load.options._replace(schemas={**options["schemas"], **(load.options.schemas or {})})
    file = FileCompiler(own, source, name)
    own.definition = file.definition
    part = compile_graph(file, file.definition.graph, name)
    file.faults.raise_if_any()
    assert part
    load.may_give_up_calls |= own.may_give_up_calls
    [spec], [node] = part.nodes, part.graph.nodes
    fixed = {each.name: each.default for each in spec.bindings or () if each.name not in node.variables}
    executor = shared or spec.executor
    if isinstance(executor, Callee) and fixed:
        kept = {
            key: _core.keep(fixed[key], key, load.classes) for key, _ in executor.converters if key in fixed
        }
        executor, fixed = executor._replace(function=partial(executor.function, **fixed | kept)), {}
    if isinstance(executor, Callee) and hidden:
        executor = executor._replace(function=partial(_call_without, hidden, executor.function))
    spec = spec._replace(kind=kind, bindings=None, executor=executor)
    program = _core.Program(name, [spec], [], 0, False, load.classes)
    # Not among the parts, whose shapes a resume compares: a flow's journal says whether it still fits.
    load.tools[name] = load.parts.pop(name)._replace(program=program, nodes=[spec])
    return load.tools[name], fixed


def _call_without(
    hidden: Collection[str], function: Callable[..., Any], /, *args: Any, **variables: Any
) -> Any:
    return function(*args, **{name: value for name, value in variables.items() if name not in hidden})
