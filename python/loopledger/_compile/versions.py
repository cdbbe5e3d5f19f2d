"""The version of each node of a loaded workflow, and the digest of its graph."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .. import _core
from .._definition import Binding, Graph, Location, Node
from .._driving import RLock
from .._once import shared_property
from .._results import SCHEME, NodeVersion, Noted, NotedGraph, bindings_of, is_about_service, layout_of
from .._versions import PYTHON, Hashed, Probe, Snapshot, Subject, current_file, digest, spell
from .ingredients import NOT_BUILT, Gathered, Ingredients

_VERSION_DIGITS = 16
# A mark only serves to name what changed. It is too short to tell a value by.
_MARK_DIGITS = 4


class Dependencies(NamedTuple):
    """What a node's version is made of, as `Workflow.dependencies` lists it.

    Attributes:
        counted: The things whose change gives the node a new version.
        trusted: The objects whose changes loopledger can't see, such as a connection.
    """

    counted: list[str]
    trusted: list[str]


class Wiring:
    """The graphs apart from what their nodes do: types, bindings, edges, conditions and limits."""

    def __init__(self, gathered: Gathered) -> None:
        parts, self.built = gathered.parts.items(), gathered.built
        self.graphs = {name: part.graph for name, part in parts}
        self.layouts = {name: layout_of(part.nodes, part.edges, gathered.classes) for name, part in parts}
        self.lines = {name: self._lines(name, part.graph, part.shape()) for name, part in parts}
        self.digests = {name: digest(spell(sorted(lines.items()))) for name, lines in self.lines.items()}
        self.digest = digest(spell(sorted(self.digests.items())))

    def _lines(self, name: str, graph: Graph, shape: Mapping[str, Any]) -> dict[str, str]:
        lines = {"the heads of the loops": spell(sorted(shape["heads"]))}
        for node in graph.nodes:
            bound = [_at(node.config, place) for place in self.built.get((name, node.id), NOT_BUILT).bound]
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


class Makeup:
    """What a workflow's versions are made from, whichever snapshot they are of."""

    statements: Mapping[str, str] = {}  # from the process that pickled the workflow

    def __init__(self, gathered: Gathered) -> None:
        self._gathered = gathered

    @shared_property
    def ingredients(self) -> Ingredients:
        return Ingredients(self._gathered)

    @shared_property
    def wiring(self) -> Wiring:
        return Wiring(self._gathered)

    def _versioned(self) -> None:
        """Nothing of this counts toward the version of a step that names one of the workflow's results."""


class Versions:
    """The versions of a workflow's nodes at the time of one snapshot."""

    def __init__(self, makeup: Makeup) -> None:
        self._makeup = makeup
        self.has_run = self.is_in_first_run = False
        self._folders: dict[str, int] = {}
        self.snapshot = Snapshot(makeup.ingredients.subjects, makeup.ingredients.project)

    @shared_property
    def text(self) -> str:
        """The versions as a run notes them: names, hashes and bindings, and no value that the code reads."""
        wiring, code = self._makeup.wiring, self._makeup.ingredients.subjects
        noted = Noted(scheme=SCHEME, graph=wiring.digest, graphs={}, code={})
        noted["code"] = {key: _marks_of(self._hashed(key)) for key in code if isinstance(key, str)}
        for name in wiring.graphs:
            self._graph(name, noted["graphs"])
        return json.dumps(noted, separators=(",", ":"), sort_keys=True)

    def admits_run(self) -> bool:
        """Returns whether the globals and variables are as they were, but for the steps' writes."""
        if self.is_in_first_run and not self.snapshot.watch.admits_run():
            self.snapshot.settle(is_sure=True)
        return self.snapshot.watch.admits_run()

    def statements(self) -> dict[str, str]:
        """Returns the hashes that need the source of modules, for a process that may not have it."""
        keys = [key for key in self._makeup.ingredients.subjects if isinstance(key, str)]
        return {key: self.snapshot.statements(key) for key in keys} | dict(self._makeup.statements)

    def deps_digest(self, deps: object, label: str = "`deps`") -> str:
        """Returns the version of a batch's `deps`, or of a score. From now on the snapshot follows it too."""
        owner = deps if hasattr(type(deps), "__weakref__") else Versions
        self.snapshot.add(key := (label, id(deps)), Subject(label, deps, owner=owner), "deps")
        salts = sorted(reader.salt for reader in self.snapshot.readers.values())
        return digest(spell([salts, self.snapshot.hashed(key).whole]))[:_VERSION_DIGITS]

    def current_file(self, path: str, noted: str) -> tuple[str, int] | None:
        """Returns where a file that a step noted is now, and its digest. None if it has changed."""
        salts = {reader.salt for reader in self.snapshot.readers.values()}
        return current_file(path, noted, self.snapshot.folder, salts, self._folders)

    def dependencies(self, graph: str, id: str) -> Dependencies:
        node = next(each for each in self._makeup.wiring.graphs[graph].nodes if each.id == id)
        counted = list(self._parts(graph, node))
        for key in self._makeup.ingredients.recipes[graph, id].code:
            counted += [*self._hashed(key).code, *self._hashed(key).data]
        counted += self._makeup.wiring.built.get((graph, id), NOT_BUILT).children
        counted.sort(key=PYTHON.__eq__)
        return Dependencies(list(dict.fromkeys(counted)), self._trusted(graph, id))

    def trusted(self, ids: Collection[str] | None = None) -> list[str]:
        """Describes the objects that the nodes with these ids, or all, name and that can't be looked into."""
        nodes = [node for node in self._makeup.ingredients.recipes if ids is None or node[1] in ids]
        return list(dict.fromkeys(f"{node[1]}: {each}" for node in nodes for each in self._trusted(*node)))

    def _trusted(self, graph: str, id: str) -> list[str]:
        values, code = self._makeup.ingredients.recipes[graph, id]
        return [each for key in (*values.values(), *code) for each in self.snapshot.reaches[key].trusted()]

    def _hashed(self, key: str) -> Hashed:
        return self.snapshot.hashed(key, self._makeup.statements.get(key))

    def _graph(self, name: str, graphs: dict[str, NotedGraph]) -> NotedGraph:
        wiring = self._makeup.wiring
        if name not in graphs:
            graphs[name] = NotedGraph(
                layout=wiring.layouts[name],
                wiring={label: _mark(line) for label, line in wiring.lines[name].items()},
                nodes={node.id: self._node(name, node, graphs) for node in wiring.graphs[name].nodes},
            )
        return graphs[name]

    def _parts(self, graph: str, node: Node) -> dict[str, str]:
        """Returns all that counts of a node but its executor's code, as text."""
        built = self._makeup.wiring.built.get((graph, node.id), NOT_BUILT)
        ingredients = self._makeup.ingredients
        parts = {"its type": node.type}
        for key, value in _without(node.config, built.bound).items():
            parts[f"its `{key}`"] = spell({key: value})
        if node.fields:
            parts["its `fields`"] = spell(node.fields)
        parts |= {label: spell(value) for label, value in built.values.items() if type(value) is str}
        for label, subject in ingredients.recipes[graph, node.id].values.items():
            if type(ingredients.subjects[subject].value) is not Probe:
                parts[label] = self.snapshot.hashed(subject).whole
            elif (text := self.snapshot.value_of(subject)) is not None:
                parts[label] = spell(text)
        if node.version is not None:
            parts["its `version`"] = node.version
        return parts

    def _node(self, graph: str, node: Node, graphs: dict[str, NotedGraph]) -> NodeVersion:
        wiring, parts = self._makeup.wiring, self._parts(graph, node)
        children = wiring.built.get((graph, node.id), NOT_BUILT).children
        code = self._makeup.ingredients.recipes[graph, node.id].code
        whole: list[Any] = [sorted(parts.items()), *(self._hashed(key).whole for key in code)]
        for child in children:
            nodes = self._graph(child, graphs)["nodes"]
            whole.append((wiring.digests[child], sorted((id, each["version"]) for id, each in nodes.items())))
        services = sorted(part for part in parts.items() if is_about_service(part[0]))
        return NodeVersion(
            version=digest(spell(whole))[:_VERSION_DIGITS],
            model=digest(spell(services))[:_VERSION_DIGITS] if services else "",
            parts={label: _mark(text) for label, text in parts.items()},
            code=code,
            children=children,
        )


class Versioner:
    """Keeps a workflow's versions up to date.

    Every run checks that the globals which its steps name are the same objects. Their contents are read
    only for a new snapshot, after which the caller has the snapshot `settle` what its runs wrote.
    """

    current: Versions | None = None  # the latest, if they were taken for a run
    last_rules: tuple[object, _core.Rules] | None = None  # of reuse, with what they were made for
    _latest: Versions | None = None

    def __init__(self, gathered: Gathered) -> None:
        self.makeup = Makeup(gathered)
        self._lock = RLock()

    def now(self) -> Versions:
        """Returns the latest versions, or new ones if a global has been given another value since."""
        latest = self._latest
        if latest and latest.admits_run():
            return latest
        return self.before_run() if self.current else self.anew()

    def anew(self) -> Versions:
        """Takes a new snapshot, and returns its versions. The next plain run is then a first one."""
        with self._lock:
            if self._latest:
                self._latest.snapshot.is_retired = True
            self.current, self._latest = None, Versions(self.makeup)
            return self._latest

    def before_run(self, compares: bool = False) -> Versions:
        """Returns the versions for a run. They are new for the first run, after a change, or if asked."""
        if (last := self.current) and not compares and last.admits_run():
            return last
        with self._lock:
            versions = self.current
            if compares or versions is None or versions is last:  # else another thread came first
                versions = self.current = self.anew()
            versions.admits_run()
            return versions

    def after_runs(self, versions: Versions, is_sure: bool) -> None:
        """Settles a batch's versions. Its steps may all have been reused, so the next run is a first one."""
        versions.snapshot.settle(is_sure)
        self.current = None

    def _versioned(self) -> None:
        """Nothing of this counts toward the version of a step that names the workflow."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.now().statements(),)


def _marks_of(hashed: Hashed) -> dict[str, dict[str, str]]:
    """Returns the marks of an executor's parts. Those of data are salted with code, which no store has."""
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
    """Returns the value at a place in a `config`, or None if a node type named one that is not there."""
    try:
        return _at(value[place[0]], place[1:]) if place else value
    except (LookupError, TypeError):
        return None


def _without(value: Any, places: list[Location]) -> Any:
    """Returns a `config` without its bindings, which give variables and are no part of the version."""
    if not places or not isinstance(value, dict | list):
        return value
    return {
        key: _without(item, [place[1:] for place in places if place[:1] == (key,)])
        for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
        if (key,) not in places
    }
