"""Faults and warnings that concern a graph as a whole."""

from __future__ import annotations

import sys
import warnings
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from .. import _core
from .._definition import Faults
from .._definition.model import Graph, Location
from .._executors import WAYS_OUT, Roster, Tenancy, keeps_state
from .._results.shape import ROOT
from .scope import Load


def report_plan_faults(found: list[_core.PlanFault], graph: Graph, faults: Faults) -> None:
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


def check_pauses_keep_state(load: Load, faults: Faults) -> None:
    """Refuses an executor whose state every resume from some pause would need, and could never have."""
    seats = enumerate(load.roster.seats)
    forgetful = [
        (number, seat) for number, seat in seats if seat.kind and not keeps_state(seat.instance or seat.kind)
    ]
    if not (forgetful and load.pause_fields):
        return
    part = load.parts[ROOT]
    nodes = part.graph.nodes
    after, before = defaultdict(list), defaultdict(list)
    for edge in part.graph.edges:
        after[edge.source].append(edge.target)
        before[edge.target].append(edge.source)
    entries = part.program.entries()
    for number, seat in forgetful:
        users = {node for node, used in part.seats_by_node.items() if number in used}
        callers = {node.id for node in nodes if node.id in users and node.type in load.roster.registered}
        reached_without = _reach(entries, after, callers)
        lead_to_it = _reach(users, before, ())
        for node in nodes:
            if node.type == "checkpoint" and node.id not in reached_without and node.id in lead_to_it:
                faults.add(
                    node.at,
                    f"the executor `{seat.name}` holds state and is called both before and after the pause "
                    f"`{node.id}`, which that state would not survive",
                    suggestion="give it `snapshot()` and `restore(data)`, or if it holds no state of a run, "
                    "mark it `shareable`",
                )
                break


def _reach(starts: Iterable[str], arcs: Mapping[str, list[str]], barred: Container[str]) -> set[str]:
    reached, frontier = set(), list(starts)
    while frontier:
        node = frontier.pop()
        if node not in reached and node not in barred:
            reached.add(node)
            frontier += arcs[node]
    return reached


def warn_of_single_use(roster: Roster) -> None:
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
