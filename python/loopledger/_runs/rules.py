"""How each node is treated by a run that reuses an earlier one, replays it, or is a backtest of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, lru_cache, partial
from typing import Literal, NamedTuple

from .. import _core
from .._compile import Compiled
from .._definition import Node, did_you_mean
from .._errors import InputError
from .._executors import Leased
from .._results import NodeSpec, Noted, hashes_of, read_noted
from .requests import names_in

Treatment = Literal["afresh", "live", "opened", "usual"]
"""As in `rust/core/src/run/precedent.rs`."""

SERVER, SERVER_TOOL = "@server", "@tool"
"""These stand for a graph's name where `live` names an MCP server, or a tool that one offers a model."""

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

    def own(graph: str, node: Node, spec: NodeSpec) -> Treatment:
        if node.id in rerun or node.reuse is False or node.type == "checkpoint":
            return "afresh"
        return "opened" if isinstance(spec.executor, Leased) else "usual"

    rules = _rules(compiled, read_noted(noted), own)
    compiled.versions.last_rules = key, rules
    return rules


def replay_rules(compiled: Compiled, noted: str, live: Collection[str]) -> _core.Rules:
    def own(graph: str, node: Node, spec: NodeSpec) -> Treatment:
        if node.id in live:
            return "live"
        return "opened" if spec.is_inert and node.type in _TRANSPARENT else "usual"

    return _rules(compiled, read_noted(noted), own, lambda treatment: treatment == "live")


class Permits:
    """What the runs of a backtest may really call.

    `live` has pairs of a graph's name and a node's id. None stands for everything but checkpoints.
    """

    def __init__(self, compiled: Compiled, live: object, is_dry: bool) -> None:
        self.is_dry = is_dry
        self.live = None if live is True else _live_pairs(compiled, names_in(live or (), "live"))
        self._pairs = frozenset(self.live or ())
        seats = {
            spec.executor.seat
            for graph, part in (compiled.parts | compiled.tools).items()
            for spec in part.nodes
            if isinstance(spec.executor, Leased) and self.covers(graph, spec) and not is_dry
        }
        self.roster = compiled.roster.narrowed(seats)
        self.rules = lru_cache(maxsize=32)(partial(self._rules, compiled))

    def covers(self, graph: str, spec: NodeSpec) -> bool:
        """Returns whether a node has an executor that is live."""
        is_named = self.live is None or (graph, spec.id) in self._pairs
        return is_named and spec.executor is not None and not spec.is_inert

    def _rules(self, compiled: Compiled, then: str, noted: str) -> _core.Rules:
        layouts = {name: graph["layout"]["nodes"] for name, graph in read_noted(then)["graphs"].items()}
        kinds = {(name, id): kind for name, nodes in layouts.items() for id, kind, *_ in nodes}

        def own(graph: str, node: Node, spec: NodeSpec) -> Treatment:
            # What an executor returned is no answer to a checkpoint that has taken its id.
            if kinds.get((graph, node.id), spec.kind) != spec.kind:
                return "afresh"
            if not self.covers(graph, spec):
                return "usual"
            return "opened" if node.reuse is False or isinstance(spec.executor, Leased) else "live"

        return _rules(compiled, read_noted(noted), own)


def _live_pairs(compiled: Compiled, names: list[str]) -> list[tuple[str, str]]:
    """Finds all that each name stands for: nodes, steps, tools and MCP servers."""
    known: dict[str, set[tuple[str, str]]] = defaultdict(set)
    tool_names: dict[str, set[str]] = defaultdict(set)  # by their executor
    questions, offers_servers = set(), False
    for graph, part in (compiled.parts | compiled.tools).items():
        for node, spec in zip(part.graph.nodes, part.nodes, strict=True):
            known[node.id].add((graph, node.id))
            if spec.executor is None and node.type == "checkpoint":
                questions.add((graph, node.id))
            elif node.type in compiled.roster.registered:
                continue
            elif node.type in ("mcp", "mcp_tools"):
                known[node.config["server"]] |= {(graph, node.id), (SERVER, node.config["server"])}
            elif node.type == "generate":
                offers_servers |= bool(node.config.get("mcp_tool_sets"))
                for tool in node.config.get("tools") or ():
                    known[tool["name"]].add((f"tool `{tool['ref']}`", tool["ref"]))
                    tool_names[tool["ref"]].add(tool["name"])
    for ref, tools in tool_names.items():
        # The engine knows a tool's call only by its executor.
        if (named := tools.intersection(names)) and (others := tools - named):
            raise InputError(
                f"`live` names the tool `{min(named)}`, but its executor `{ref}` is also the tool "
                f"`{min(others)}`, which would be live too. Name both, or give each its own executor"
            )
    for name in names:
        if name in known and known[name] <= questions:
            raise InputError(f"`live` names the checkpoint `{name}`, but a backtest asks nobody")
        # Only a server knows which tools it has.
        if name not in known and not offers_servers:
            hint = did_you_mean(name, known) or "it takes nodes, steps, tools and MCP servers"
            raise InputError(f"`live` names `{name}`, which the workflow does not have; {hint}")
    return sorted({pair for name in names for pair in known.get(name, [(SERVER_TOOL, name)])})


def _rules(
    compiled: Compiled,
    noted: Noted,
    own: Callable[[str, Node, NodeSpec], Treatment],
    must_be_reached: Callable[[Treatment], bool] = lambda treatment: treatment != "usual",
) -> _core.Rules:
    """A node is opened if one that `must_be_reached` is beneath it."""
    parts = compiled.parts | compiled.tools

    def own_treatments(graph: str) -> list[tuple[Node, Treatment]]:
        pairs = zip(parts[graph].graph.nodes, parts[graph].nodes, strict=True)
        # A flow's body always runs, and its calls are treated on their own.
        return [(node, "live" if spec.kind == "flow" else own(graph, node, spec)) for node, spec in pairs]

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
