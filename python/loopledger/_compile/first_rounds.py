"""Refuses a loop that can't get through its first round, because a node needs what only a later one gives."""

from __future__ import annotations

import re
from itertools import count

from .._core import path_source
from .._definition import Binding, Faults, quote
from .scope import GraphScope
from .states import Arcs, arcs_of, reach

_MANY_RECORDS = re.compile(r"\[(\*|-?\d*:-?\d*)\]")  # these read `[]` before the first round


def check_first_rounds(scope: GraphScope, entries: list[str]) -> None:
    """Notes the first variable that has no default, and whose sources all run only after its node has.

    `entries` are the nodes that start the run. Mending one such fault often changes the others.
    """
    graph, (after, _) = scope.graph, arcs_of(scope.graph)
    entered, left = _search_times(entries, after)
    ids = {node.at: node.id for node in graph.nodes}
    for binding in (
        *(each for node in graph.nodes for each in node.variables.values()),
        *scope.other_bindings,
    ):
        node, sources = ids[binding.at[: len(graph.at) + 2]], _needed_nodes(binding)
        # A quick test first: a node that every way to a source passes is above that source in any search.
        is_above = (entered[node] <= entered[source] < left[node] for source in sources)
        if sources and all(is_above) and reach(entries, after, {node}).isdisjoint(sources):
            _report(node, binding, sources[0], node in entries, scope.file.faults)
            return


def _needed_nodes(binding: Binding) -> list[str]:
    """Lists the nodes of which one must have run for `binding` to have a value. Empty if none need have."""
    nodes = [] if binding.has_default else [path_source(path) for path in binding.sources]
    reads_many = (
        _MANY_RECORDS.match(path, len(node)) for node, path in zip(nodes, binding.sources, strict=False)
    )
    return [] if "input" in nodes or any(reads_many) else nodes


def _search_times(entries: list[str], after: Arcs) -> tuple[dict[str, int], dict[str, int]]:
    """Returns when a depth-first search enters each node, and when it leaves it."""
    entered: dict[str, int] = {}
    left: dict[str, int] = {}
    clock, waiting = count(), [(node, False) for node in entries]
    while waiting:
        node, is_done = waiting.pop()
        if is_done:
            left[node] = next(clock)
        elif node not in entered:
            entered[node] = next(clock)
            waiting += [(node, True), *((target, False) for target in after[node])]
    return entered, left


def _report(node: str, binding: Binding, source: str, is_entry: bool, faults: Faults) -> None:
    path = binding.sources[0]
    message = f"node `{node}` needs {quote(path)} in its first round, before `{source}` has run"
    fix = f"give the first round a value, as in `{{from: {path}, default: ...}}`"
    if is_entry and source != node:
        message = f"the loop begins at `{node}`, which needs {quote(path)} before `{source}` has run"
        fix = f"to begin at `{source}`, put it first in `nodes`; or {fix}"
    faults.add_ignored(binding.at, message, fix, mark=path)
