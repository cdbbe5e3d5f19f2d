"""The shape of a workflow, as checkpoints and stores keep it.

It is enough to rebuild a result without the workflow, and to tell whether a run can go on in another.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, NotRequired, TypedDict

from .. import _core
from .._definition import ErrorHandling

ROOT = ""
_SHOWN = 10


class GraphShape(TypedDict):
    nodes: dict[str, str]  # id: type
    edges: list[list[Any]]  # from, to, ordinal, max_iterations, the limit that applies
    per_run: NotRequired[list[int]]  # the edges with `limit_per: run`; in format 1, all were so
    heads: list[str]
    aliases: dict[str, list[str]]


Shapes = Mapping[str, GraphShape]
"""A workflow's graphs by name: `ROOT`, and one for each subgraph, child workflow and tool."""


class BindingSpec(NamedTuple):
    """A binding as `_core.Program` takes it."""

    name: str
    sources: tuple[str, ...] = ()
    has_default: bool = False
    default: Any = None
    condition: str | None = None


class Alias(NamedTuple):
    """Makes paths read the field `other` where a record lacks the field `name`."""

    name: str
    other: str


class NodeSpec(NamedTuple):
    """A node as `_core.Program` takes it."""

    id: str
    kind: str
    bindings: list[BindingSpec] | None = None
    executor: object = None
    config: object = None
    policy: ErrorHandling | None = None
    alias: Alias | None = None
    is_inert: bool = False  # its executor is ours, and acts only through models and children


class EdgeSpec(NamedTuple):
    """An edge as `_core.Program` takes it. Its ends are numbers of nodes."""

    source: int
    target: int
    max_iterations: int | None
    limit_is_per_run: bool
    condition: str | None = None
    is_default: bool = False
    on_error: bool = False


def is_flow(id: str, type: str) -> bool:
    """Whether a node is the body of a flow. It then has the flow's name with brackets as its id and type."""
    return id == type and id.endswith("()")


def skeleton(graph: GraphShape, window_only: bool) -> _core.Program:
    """Returns a program that can replay a run of this graph, but not go on with it."""
    return _skeleton(_core.dump_json(graph), window_only)


def bare_plan(graph: GraphShape) -> _core.Plan:
    """Returns the plan of a graph, without bindings or conditions."""
    return _bare_plan(_core.dump_json(graph))


@lru_cache(maxsize=32)
def _skeleton(text: str, window_only: bool) -> _core.Program:
    return _core.Program(ROOT, *_specs(text), 0, window_only)


@lru_cache(maxsize=32)
def _bare_plan(text: str) -> _core.Plan:
    return _core.Plan(*_specs(text))


def _specs(text: str) -> tuple[list[NodeSpec], list[EdgeSpec]]:
    graph = _core.load_json(text)
    numbers = {node: number for number, node in enumerate(graph["nodes"])}
    nodes = [
        NodeSpec(
            node,
            "flow" if is_flow(node, kind) else "response" if kind == "response" else "",
            alias=Alias(*graph["aliases"][node]) if node in graph["aliases"] else None,
        )
        for node, kind in graph["nodes"].items()
    ]
    per_run = set(graph.get("per_run", range(len(graph["edges"]))))
    edges = [
        EdgeSpec(numbers[a], numbers[b], limit, limit is not None and number in per_run)
        for number, (a, b, _, limit, _) in enumerate(graph["edges"])
    ]
    return nodes, edges


def digest_of(graphs: Shapes) -> int:
    """Returns a hash that is equal for graphs between which `graph_changes` finds no change."""
    parts = [(name, sorted(_parts(g).items()), sorted(g["heads"])) for name, g in sorted(graphs.items())]
    return _core.checksum(_core.dump_json(parts).encode(errors="surrogatepass")) % 2**63


def graph_changes(then: Shapes, now: Shapes) -> str:
    """Says how the graphs differ. The text is empty if a run can go on without an upgrade."""
    return "" if then == now else "; ".join(shortened(_differences(then, now)))


def shortened(reasons: Iterable[str]) -> list[str]:
    """Returns the first few reasons for a message, and a count of the rest."""
    found = list(dict.fromkeys(reasons))
    return found if len(found) <= _SHOWN + 1 else [*found[:_SHOWN], f"and {len(found) - _SHOWN:,} more"]


def _differences(then: Shapes, now: Shapes) -> Iterator[str]:
    yield from _added_and_removed(then, now)
    for name in then:
        if name in now:
            before, after = _parts(then[name]), _parts(now[name])
            found = list(_added_and_removed(before, after))
            found += [
                f"{part} was of type `{kind}` and is now `{after[part]}`"
                for part, kind in before.items()
                if after.get(part, kind) != kind
            ]
            if not found and set(then[name]["heads"]) != set(now[name]["heads"]):
                found = ["the order of the nodes now gives a loop another head"]
            yield from (difference + (f" in {name}" if name else "") for difference in found)


def _parts(graph: GraphShape) -> dict[str, str]:
    nodes = {f"node `{node}`": kind for node, kind in graph["nodes"].items()}
    edges = (f"the edge {a} -> {b}" + (f" (number {n + 1})" if n else "") for a, b, n, _, _ in graph["edges"])
    return nodes | dict.fromkeys(edges, "edge")


def _added_and_removed(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    yield from (f"{part} was removed" for part in before if part not in after)
    yield from (f"{part} was added" for part in after if part not in before)
