"""Lists what each node's version is made of, beside its own definition."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from .._core import Classes
from .._definition import Location, Node
from .._executors import Roster, bare_executor, without_partials
from .._versions import Probe, Project, Subject, files_digest, is_secret_name, package_version
from .part import Part


class Built:
    """What a node type said of one node."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}  # by what messages call them
        self.children: list[str] = []  # the names of the graphs that it runs
        self.bound: list[Location] = []  # the places in its `config` that are bindings
        self.executor: Any = None  # unless its code does not count


NOT_BUILT = Built()


class Gathered(NamedTuple):
    """What a load has gathered for the versions of its nodes."""

    roster: Roster
    parts: Mapping[str, Part]
    built: Mapping[tuple[str, str], Built]
    hashed_executors: Collection[str]
    classes: Classes | None
    codecs: object
    folder: str  # in which the patterns of `depends_on` are looked up


class Recipe(NamedTuple):
    """The keys of the subjects that count for one node."""

    values: dict[str, Hashable]  # by what messages call them
    code: list[str]


class Ingredients:
    """The subjects of a workflow's snapshots. Nodes that have the same executor share one."""

    def __init__(self, gathered: Gathered) -> None:
        roster, parts, built, hashed_executors, _, self._codecs, self._folder = gathered
        self._executors = {name: bare_executor(roster.registered[name]) for name in sorted(hashed_executors)}
        self.project = Project.of(map(without_partials, self._executors.values()))
        self.subjects: dict[Hashable, Subject] = {}
        self.recipes: dict[tuple[str, str], Recipe] = {}
        for name, part in parts.items():
            for number, node in enumerate(part.graph.nodes):
                own = built.get((name, node.id), NOT_BUILT)
                values = dict(self._values(node, own))
                self.recipes[name, node.id] = Recipe(values, list(self._code(part, number, node, own)))

    def _values(self, node: Node, built: Built) -> Iterator[tuple[str, Hashable]]:
        for label, value in {**built.values, **dict(_declared(node, self._folder))}.items():
            if type(value) is not str:
                key = label, node.ignores, value if type(value) is Probe else id(value)
                self.subjects.setdefault(key, Subject(label, value, node.ignores))
                yield label, key

    def _code(self, part: Part, number: int, node: Node, built: Built) -> Iterator[str]:
        if node.version is not None or node.type not in self._executors:
            return
        found = {" without ".join((node.type, *node.ignores)): self._executors[node.type]}
        if built.executor is not None:
            found[f"{part.name}/{node.id}"] = built.executor
        for key, executor in found.items():
            label = "its executor's arguments or attributes"
            subject = self.subjects.setdefault(key, Subject(label, executor, node.ignores, []))
            yield key
        assert isinstance(subject.calls, list)
        subject.calls.append((part.program, number))
        if self._codecs:
            self.subjects["the codecs"] = Subject("the codecs", self._codecs)
            yield "the codecs"


def _declared(node: Node, folder: str) -> Iterator[tuple[str, Probe]]:
    """Yields what the node's `depends_on` names."""
    for pattern in node.depends_on.get("files", ()):
        yield f"the files `{pattern}`", Probe(partial(files_digest, folder), pattern)
    for name in node.depends_on.get("env", ()):
        if not is_secret_name(name):
            yield f"the variable {name}", Probe(os.environ.get, name)
    for name in node.depends_on.get("packages", ()):
        yield f"the package {name}", Probe(package_version, name, is_watched=False)
