"""Faults and warnings that concern a graph as a whole: its order, its pauses, and what its paths read."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping

from .. import _core, _values
from .._definition import Faults, Graph, Location, listed, quote
from .._executors import WAYS_OUT, Roster, Shape, Tenancy
from .scope import GraphScope

# For paths that the core has accepted. A key with an escape ends the part that is checked.
_ACCESS = re.compile(r"""\.([^\s.\[\]()!=<>&|,'"]+)|\[(?:"([^"\\]*)"|'([^'\\]*)'|(-?\d+))\]""")
_MOST_LISTED = 12


def report_plan_faults(found: list[_core.PlanFault], graph: Graph, faults: Faults) -> None:
    """Words the faults that the planner found: reads of nodes that run later, and cycles nested too deep."""
    places = _places_of_reads(graph)
    for fault in found:
        reader, source_number = graph.nodes[fault["reader"]], fault["source"]
        if source_number is None:
            message = f"cycles lie within cycles more than {_core.MAX_CYCLE_DEPTH} deep at node `{reader.id}`"
            faults.add(reader.at, message, suggestion="lead the transitions through one routing node")
            continue
        source = graph.nodes[source_number].id
        at, mark = places.get((reader.id, source), (reader.at, None))
        if source == reader.id:
            message = f"node `{source}` reads itself, but is in no loop, so it has no earlier round"
            fix = f"add an edge that leads back to `{source}`, or read another node"
        else:
            message = f"node `{reader.id}` reads `{source}`, which runs after it, and no loop holds both"
            fix = f"read a node that runs earlier, or add an edge that leads back from `{source}`"
        faults.add(at, message, suggestion=fix, mark=mark)


def _places_of_reads(graph: Graph) -> dict[tuple[str, str], tuple[Location, str | int | None]]:
    places: dict[tuple[str, str], tuple[Location, str | int | None]] = {}
    for edge in graph.edges:
        for source, offset in _core.condition_sources(edge.condition) if edge.condition else ():
            places[edge.source, source] = (*edge.at, "condition"), offset
    for node in graph.nodes:
        for binding in (*node.variables.values(), *(node.output or {}).values()):
            for path in binding.sources:
                places[node.id, _core.path_source(path)] = binding.at, path
    return places


def warn_of_single_use(roster: Roster) -> None:
    """Warns of each stateful instance that can't be reset, at the line that loads the workflow."""
    for name, resource in roster.resources:
        if isinstance(resource, Tenancy) and not resource.is_resettable:
            level = 1
            while sys._getframe(level).f_globals.get("__name__", "").startswith("loopledger._"):
                level += 1
            warnings.warn(
                f"the executor `{name}` is an instance of {resource.kind} that can't be reset, so it will "
                f"serve only one run. {WAYS_OUT}",
                stacklevel=level + 1,
            )


def check_reads(scope: GraphScope, shapes: Mapping[str, Shape]) -> None:
    """Checks each path against the return annotation of the executor that it reads. `shapes` is by node."""
    codecs = scope.file.load.codecs
    has_codec: Callable[[type], object] = codecs.of if codecs else lambda _: False
    known: dict[tuple[Shape, tuple[_values.Access, ...]], _values.Misread | None] = {}
    for text, source, start, at in _reads(scope):
        if (shape := shapes.get(source)) and shape.returns:
            accesses, end = _accesses(text, start + len(source))
            if (key := (shape, tuple(accesses))) not in known:
                known[key] = _values.misread_output(shape.returns, accesses, has_codec)
            if found := known[key]:
                _report(found, text[start:end], scope.nodes[source].type, at, scope.file.faults)


def _reads(scope: GraphScope) -> Iterator[tuple[str, str, int, Location]]:
    """Yields each path: the text that holds it, its node, its offset in the text, and the text's place."""
    conditions = [(edge.condition, (*edge.at, "condition")) for edge in scope.graph.edges if edge.condition]
    for condition, at in (*conditions, *scope.other_conditions):
        yield from ((condition, source, start, at) for source, start in _core.condition_sources(condition))
    of_nodes = (each for node in scope.graph.nodes for each in (node.output or node.variables).values())
    for binding in (*of_nodes, *scope.other_bindings):
        yield from ((path, _core.path_source(path), 0, binding.at) for path in binding.sources)


def _accesses(text: str, position: int) -> tuple[list[_values.Access], int]:
    if text.startswith("[", position):  # which records
        position = text.index("]", position) + 1
    accesses: list[_values.Access] = []
    while found := _ACCESS.match(text, position):
        accesses.append(int(found[4]) if found[4] else found[1] or found[2] or found[3] or "")
        position = found.end()
    return accesses, position


def _report(found: _values.Misread, path: str, executor: str, at: Location, faults: Faults) -> None:
    message = (
        f"{quote(path)} reads a field that is never there: "
        f"the {quote(found.owner)} from the executor `{executor}` has no {quote(found.field)}"
    )
    if found.fields == ["result"]:
        fix = "a value that is no mapping, dataclass or model is the output `result`"
    elif found.fields:
        fix = f"it has {listed(found.fields[:_MOST_LISTED], 'and')}"
    else:
        fix = found.form or "return the field, and say so in the executor's annotation"
    faults.add_ignored(at, message, fix, mark=found.field, near=(found.field, found.fields))
