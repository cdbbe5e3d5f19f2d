"""The version of each node of a loaded workflow, and the digest of its graph."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cached_property, partial
from threading import RLock
from typing import Any

from .. import _core
from .._definition.model import Binding, Graph, Location, Node
from .._executors import Roster
from .._results.stages import layout_of
from .._results.starts import NodeVersion, Noted, NotedGraph, bindings_of
from .._versions.code import Code
from .._versions.hashing import Hashed
from .._versions.spelling import digest, spell
from .ingredients import Built, Ingredients, Key
from .part import Part

_NOT_BUILT = Built()
_VERSION_DIGITS = 16
# A mark only serves to name what changed. It is too short to tell a value by.
_MARK_DIGITS = 4
# What decides a model's or a server's reply, beside the request.
_SERVICE_PARTS = (
    "its `provider`",
    "its `model`",
    "its `fallbacks`",
    "its `version`",
    "the provider ",
    "the MCP server ",
)


class Wiring:
    """The graphs apart from what their nodes do: types, bindings, edges, conditions and limits."""

    def __init__(
        self,
        graphs: Mapping[str, Graph],
        shapes: Mapping[str, Any],
        built: Mapping[Any, Built],
        layouts: Mapping[str, Any],
    ) -> None:
        self.graphs, self.built, self.layouts = graphs, built, layouts
        self.lines = {name: self._lines(name, graph, shapes[name]) for name, graph in graphs.items()}
        self.digests = {name: digest(spell(sorted(lines.items()))) for name, lines in self.lines.items()}
        self.digest = digest(spell(sorted(self.digests.items())))

    def _lines(self, name: str, graph: Graph, shape: Mapping[str, Any]) -> dict[str, str]:
        lines = {"the heads of the loops": spell(sorted(shape["heads"]))}
        for node in graph.nodes:
            bound = [_at(node.config, place) for place in self.built.get((name, node.id), _NOT_BUILT).bound]
            bindings = node.type, _bindings(node.variables), node.output and _bindings(node.output), bound
            lines[bindings_of(node.id)] = ascii(bindings)
        for edge, (_, _, ordinal, _, limit) in zip(graph.edges, shape["edges"], strict=True):
            label = f"the edge {edge.source} -> {edge.target}" + (
                f" (number {ordinal + 1})" if ordinal else ""
            )
            lines[label] = ascii(
                (edge.condition, edge.is_default, edge.on_error, limit, edge.limit_is_per_run)
            )
        return lines


class Versions:
    def __init__(self, wiring: Wiring, ingredients: Ingredients, assignments: Mapping[str, str]) -> None:
        self._wiring = wiring
        self.code = Code(
            list(ingredients.snapshots.values()), ingredients.seen, ingredients.stateful, assignments
        )
        self._graphs: dict[str, NotedGraph] = {}
        self._marks: dict[str, dict[str, dict[str, str]]] = {}
        graphs = {name: self._graph(name) for name in wiring.graphs}
        noted = Noted(graph=wiring.digest, graphs=graphs, code=self._marks)
        self.text = json.dumps(noted, separators=(",", ":"), sort_keys=True)
        """As a run notes it. It holds names, hashes and bindings, and no value that the code reads."""

    def _graph(self, name: str) -> NotedGraph:
        if name not in self._graphs:
            self._graphs[name] = NotedGraph(
                layout=self._wiring.layouts[name],
                wiring={label: _mark(line) for label, line in self._wiring.lines[name].items()},
                nodes={node.id: self._node(name, node) for node in self._wiring.graphs[name].nodes},
            )
        return self._graphs[name]

    def _node(self, graph: str, node: Node) -> NodeVersion:
        built = self._wiring.built.get((graph, node.id), _NOT_BUILT)
        parts = {"its type": node.type}
        for key, value in _without(node.config, built.bound).items():
            parts[f"its `{key}`"] = spell({key: value})
        if node.fields:
            parts["its `fields`"] = spell(node.fields)
        for label, value in built.values.items():
            parts[label] = spell(value) if type(value) is str else self.code.of(id(value), label).whole
        code: dict[str, Key] = {}
        if node.version is not None:
            parts["its `version`"] = node.version
        elif node.type in self.code:
            code[node.type] = node.type
            if built.executor is not None:
                code[f"{graph}/{node.id}"] = id(built.executor)
        marks = {label: _mark(text) for label, text in parts.items()}
        whole: list[Any] = [sorted(parts.items())]
        for name, source in code.items():
            hashed = self.code.of(source, "its executor's arguments or attributes")
            if name not in self._marks:
                self._marks[name] = _marks_of(hashed)
            whole.append(hashed.whole)
        for child in built.children:
            versions = sorted((id, each["version"]) for id, each in self._graph(child)["nodes"].items())
            whole.append((self._wiring.digests[child], versions))
        version = digest(spell(whole))[:_VERSION_DIGITS]
        services = sorted(part for part in parts.items() if part[0].startswith(_SERVICE_PARTS))
        model = digest(spell(services))[:_VERSION_DIGITS] if services else ""
        return NodeVersion(
            version=version, model=model, parts=marks, code=list(code), children=built.children
        )


class Versioner:
    """Works out a workflow's versions when they are first needed, and again when its code has changed."""

    assignments: Mapping[str, str] = {}  # from the process that pickled the workflow
    last_rules: tuple[object, _core.Rules] | None = None  # of reuse, with what they were made for
    _loaded: Versions | None = None
    _current: Versions | None = None

    def __init__(
        self,
        roster: Roster,
        parts: Mapping[str, Part],
        built: Mapping[tuple[str, str], Built],
        hashed_executors: set[str],
        classes: _core.Classes | None,
    ) -> None:
        self._parts, self._built, self._classes = parts, built, classes
        self.take_ingredients = partial(Ingredients, roster, hashed_executors, built)
        self._ingredients = self.take_ingredients()
        self._hashing = RLock()

    @cached_property
    def wiring(self) -> Wiring:
        parts = self._parts
        shapes = {name: part.shape() for name, part in parts.items()}
        layouts = {name: layout_of(part.nodes, part.edges, self._classes) for name, part in parts.items()}
        return Wiring({name: part.graph for name, part in parts.items()}, shapes, self._built, layouts)

    def at_load(self) -> Versions:
        with self._hashing:
            self._loaded = self._loaded or Versions(self.wiring, self._ingredients, self.assignments)
            return self._loaded

    def now(self) -> Versions:
        """Returns the versions of the load, unless a global that the code reads has been assigned since."""
        with self._hashing:
            self._current = self._current or self.at_load()
            if self._current.code.is_outdated():
                self._current = Versions(self.wiring, self.take_ingredients(), self.assignments)
            return self._current


def _marks_of(hashed: Hashed) -> dict[str, dict[str, str]]:
    """Those of data are salted with the code, which no store has, so that a guess can't be tried on them."""
    salt = spell(sorted(hashed.code.items()))
    return {
        "code": {label: _mark(text) for label, text in hashed.code.items()},
        "data": {label: _mark(salt + text) for label, text in hashed.data.items()},
    }


def _mark(text: str) -> str:
    return digest(text)[:_MARK_DIGITS]


def _bindings(bindings: Mapping[str, Binding]) -> list[tuple[Any, ...]]:
    return [(name, each.sources, each.has_default, each.default) for name, each in sorted(bindings.items())]


def _at(value: Any, place: Location) -> Any:
    """None if a node type named a place that is not there."""
    try:
        return _at(value[place[0]], place[1:]) if place else value
    except (LookupError, TypeError):
        return None


def _without(value: Any, places: list[Location]) -> Any:
    """A binding in a `config` gives a variable, so it is no part of the version."""
    if not places or not isinstance(value, dict | list):
        return value
    return {
        key: _without(item, [place[1:] for place in places if place[:1] == (key,)])
        for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
        if (key,) not in places
    }
