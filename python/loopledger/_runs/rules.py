"""How each node is treated by a run that reuses an earlier one, or replays it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache
from typing import Literal, NamedTuple

from .. import _core
from .._compile import Compiled
from .._definition import Node, did_you_mean
from .._errors import InputError
from .._executors import Leased
from .._results import Noted, hashes_of, read_noted
from .requests import names_in

Treatment = Literal["afresh", "live", "opened", "usual"]
"""As in `rust/core/src/run/precedent.rs`."""

# All that they do is to ask their models and children.
_TRANSPARENT = ("generate", "iterator", "workflow")


class ReuseRule(NamedTuple):
    id: str
    treatment: Treatment
    is_trusted: bool
    version: int
    model: int


def node_ids(compiled: Compiled, given: object, option: str) -> list[str]:
    """An option that names nodes of any of the workflow's graphs, or executors that are tools."""
    ids = names_in(given, option)
    known = (
        {node.id for part in (compiled.parts | compiled.tools).values() for node in part.nodes} if ids else ()
    )
    for id in ids:
        if id not in known:
            hint = did_you_mean(id, known) or "it takes the ids of nodes"
            raise InputError(f"`{option}` names `{id}`, which is no node of the workflow; {hint}")
    return ids


def reuse_rules(compiled: Compiled, noted: str, rerun: Collection[str]) -> _core.Rules:
    key = noted, frozenset(rerun)
    if (last := compiled.versions.last_rules) and last[0] == key:
        return last[1]

    def own(node: Node, is_stateful: bool) -> Treatment:
        if node.id in rerun or node.reuse is False or node.type == "checkpoint":
            return "afresh"
        return "opened" if is_stateful else "usual"

    rules = _rules(compiled, read_noted(noted), own)
    compiled.versions.last_rules = key, rules
    return rules


def replay_rules(compiled: Compiled, noted: str, live: Collection[str]) -> _core.Rules:
    def own(node: Node, is_stateful: bool) -> Treatment:
        if node.id in live:
            return "live"
        return (
            "opened" if node.type in _TRANSPARENT and node.type not in compiled.roster.registered else "usual"
        )

    return _rules(compiled, read_noted(noted), own, lambda treatment: treatment == "live")


def _rules(
    compiled: Compiled,
    noted: Noted,
    own: Callable[[Node, bool], Treatment],
    must_be_reached: Callable[[Treatment], bool] = lambda treatment: treatment != "usual",
) -> _core.Rules:
    """A node is opened if one that `must_be_reached` is beneath it."""
    parts = compiled.parts | compiled.tools

    def own_treatments(graph: str) -> list[tuple[Node, Treatment]]:
        pairs = zip(parts[graph].graph.nodes, parts[graph].nodes, strict=True)
        # A flow's body always runs, and its calls are treated on their own.
        return [
            (node, "live" if spec.kind == "flow" else own(node, isinstance(spec.executor, Leased)))
            for node, spec in pairs
        ]

    def has_one_beneath(graph: str, node: Node) -> bool:
        return any(map(has_one_within, noted["graphs"][graph]["nodes"][node.id]["children"]))

    @cache
    def has_one_within(graph: str) -> bool:
        return any(
            must_be_reached(how) or has_one_beneath(graph, node) for node, how in own_treatments(graph)
        )

    def rule(graph: str, node: Node, treatment: Treatment) -> ReuseRule:
        if treatment == "usual" and has_one_beneath(graph, node):
            treatment = "opened"
        return ReuseRule(
            node.id, treatment, node.reuse is True, *hashes_of(noted["graphs"][graph]["nodes"][node.id])
        )

    return _core.Rules({graph: [rule(graph, *each) for each in own_treatments(graph)] for graph in parts})
