"""The graphs as they were for each part of a run: between its starts, and before each upgrade."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .. import _core
from .._definition import without_secrets
from .headers import RunHeader, Upgrade
from .shape import ROOT, Alias, BindingSpec, EdgeSpec, NodeSpec, bare_plan
from .starts import NodeVersion, NotedGraph, read_noted

Secrets = Mapping[tuple[str, str, str], Any]
"""The literals that hold a secret, by graph, node and name."""


class Stage(NamedTuple):
    """A graph as it was up to the record `until`, in the form that `_core.Lineages` takes."""

    until: int | None
    plan: _core.Plan
    undecided: Sequence[int] = ()
    versions: Sequence[tuple[int, int]] = ()  # for each node; none if the plan has no bindings
    spreads_input: bool = False


def layout_of(nodes: Sequence[NodeSpec], edges: Sequence[EdgeSpec], classes: _core.Classes | None) -> Any:
    """Returns a graph as JSON data, from which each step's variables can be worked out again."""

    def binding(spec: BindingSpec) -> list[Any]:
        default = _spelt(spec.name, spec.default, classes) if spec.has_default else None
        return [spec.name, spec.sources, default, spec.condition]

    return {
        "nodes": [[node.id, node.kind, [*map(binding, node.bindings or ())], node.alias] for node in nodes],
        "edges": edges,
    }


def _spelt(name: str, literal: Any, classes: _core.Classes | None) -> str:
    return _core.dump_json(_core.keep(without_secrets(name, literal), "the value", classes))


def hashes_of(node: NodeVersion) -> tuple[int, int]:
    return int(node["version"], 16), int(node["model"] or "0", 16)


def before_upgrades(upgrades: Sequence[Upgrade]) -> _core.Lineages:
    """Returns the graphs that a run had before each upgrade, which is all that a replay needs."""
    stages = defaultdict(list)
    for upgrade in upgrades:
        for name, shape in upgrade["graphs"].items():
            stages[name].append(Stage(upgrade["counter"], bare_plan(shape), upgrade["undecided"]))
    return _core.Lineages(stages)


def whole_lineages(
    header: RunHeader,
    secrets: Secrets | None = None,
    classes: _core.Classes | None = None,
    first_plan: _core.Plan | None = None,
) -> _core.Lineages:
    """Returns every stage of a run's graphs, with their bindings and versions.

    `secrets` fill in the literals that were not saved. `first_plan` is the top graph for records of format 1.
    """
    starts, upgrades = header.starts, header.upgrades
    if len(starts) == 1 and starts[0][0] == 0 and not upgrades and not secrets:
        return _unchanged(starts[0][1])
    bounds = sorted({0, *(counter for counter, _ in starts), *(each["counter"] for each in upgrades)})
    stages = defaultdict(list)
    for since, until in zip(bounds, [*bounds[1:], None], strict=True):
        undecided = [number for each in upgrades if each["counter"] == until for number in each["undecided"]]
        if noted := next((text for counter, text in reversed(starts) if counter <= since), None):
            found = _noted_stages(noted, secrets, classes) if secrets else _plain_stages(noted)
        else:
            shapes = next((each["graphs"] for each in upgrades if each["counter"] > since), header.graphs)
            found = {name: Stage(None, bare_plan(shape)) for name, shape in shapes.items()}
            if first_plan:
                found[ROOT] = Stage(None, first_plan)
        for name, stage in found.items():
            stages[name].append(stage._replace(until=until, undecided=undecided))
    return _core.Lineages(stages)


@lru_cache(maxsize=32)
def _unchanged(noted: str) -> _core.Lineages:
    return _core.Lineages({name: [stage] for name, stage in _plain_stages(noted).items()})


@lru_cache(maxsize=32)
def _plain_stages(noted: str) -> dict[str, Stage]:
    return _noted_stages(noted, {}, None)


def _noted_stages(noted: str, secrets: Secrets, classes: _core.Classes | None) -> dict[str, Stage]:
    return {
        name: _stage(name, graph, secrets, classes) for name, graph in read_noted(noted)["graphs"].items()
    }


def _stage(graph: str, noted: NotedGraph, secrets: Secrets, classes: _core.Classes | None) -> Stage:
    def binding(
        node: str, name: str, sources: list[str], text: str | None, condition: str | None
    ) -> BindingSpec:
        default = text and _core.Kept.from_json(text)
        if (graph, node, name) in secrets and _spelt(name, secrets[graph, node, name], classes) == text:
            default = secrets[graph, node, name]
        return BindingSpec(name, tuple(sources), text is not None, default, condition)

    nodes = [
        NodeSpec(id, kind, [binding(id, *each) for each in bindings], alias=alias and Alias(*alias))
        for id, kind, bindings, alias in noted["layout"]["nodes"]
    ]
    plan = _core.Plan(nodes, [EdgeSpec(*edge) for edge in noted["layout"]["edges"]], classes)
    versions = [hashes_of(noted["nodes"][node.id]) for node in nodes]
    return Stage(None, plan, (), versions, any(node.kind in ("tool", "flow") for node in nodes))
