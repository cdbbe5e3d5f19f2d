"""A loaded workflow: everything that its runs share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING, Any

from .. import _core
from .._definition import Source, with_fields
from .._definition.model import Definition, Field
from .._driving import MAX_THREADS
from .._executors import Roster, qualified_name
from .._results import RunHeader
from .._results.shape import ROOT, digest_of
from .._types import CodecPairs
from .ingredients import Built, Ingredients
from .options import Options
from .part import Part

if TYPE_CHECKING:
    from .._values import Codecs
    from .input_class import InputClass
    from .versions import Versions, Wiring


class Compiled:
    definition: Definition
    ingredients: Ingredients
    assignments: Mapping[str, str] = {}  # from the process that pickled the workflow
    last_rules: tuple[object, _core.Rules] | None = None  # of reuse, with what they were made for
    _last_header: tuple[object, RunHeader] | None = None
    _loaded: Versions | None = None
    _current: Versions | None = None

    def __init__(self, source: Source, roster: Roster, options: Options) -> None:
        self.source = source
        self.roster = roster
        self.options = options
        self.max_threads = options.max_threads
        self.codecs = None if options.codecs is None else _codecs(options.codecs)
        self.classes = None if self.codecs is None else _core.Classes(self.codecs)
        if options.max_threads > MAX_THREADS:
            from .._driving import executor_threads

            executor_threads.grow_to(options.max_threads)
        self.parts: dict[str, Part] = {}
        self.pause_fields: dict[tuple[str, str], tuple[Field, ...]] = {}
        self.answer_schemas: dict[tuple[str, str], Mapping[str, Any]] = {}
        self.input_class: InputClass | None = None
        self.checks: list[Callable[[], object]] = []
        self.preparations: list[Callable[[Any], None]] = []  # each is given the job of every run
        self.may_give_up_calls = False  # a node has a timeout, or can stop waiting for its children
        self.tools: dict[str, Part] = {}
        self.built: dict[tuple[str, str], Built] = {}  # by graph and node
        self.hashed_executors: set[str] = set()
        self.secrets: dict[tuple[str, str, str], Any] = {}  # literals that hold one, by graph, node and name
        self._hashing = RLock()
        self.launch: Any = None  # what the command line needs to resume a stored run

    @cached_property
    def program(self) -> _core.Program:
        return self.parts[ROOT].program

    @cached_property
    def is_bare(self) -> bool:
        """Nothing comes before or after a run but what its options ask for."""
        return not (self.checks or self.preparations or self.roster.seats or self.may_give_up_calls)

    @cached_property
    def checks_input(self) -> bool:
        return bool(self.definition.input_fields or self.input_class)

    def checked_again(self, input: _core.Kept, changes: object = None) -> _core.Kept:
        """An earlier run's input, with these changes and the defaults of today."""
        given = _core.keep_mapping(changes, "the input", self.classes)
        if self.input_class:
            return self.input_class.changed(input, given.fields())
        return self.checked_input(input.updated(given) if given.outline() else input)

    def checked_input(self, input: object) -> _core.Kept:
        """As a run would get it. Raises InputError if it would be refused."""
        given = _core.keep_mapping(input, "the input", self.classes)
        if self.input_class:
            return self.input_class.check(given)
        return with_fields(self.definition.input_fields, given, "input")

    @cached_property
    def name(self) -> str:
        return self.definition.name or os.path.splitext(os.path.basename(self.source.file or "workflow"))[0]

    @cached_property
    def header(self) -> RunHeader:
        """The part of a header that all the workflow's runs have in common."""
        types = {node.type for node in self.definition.graph.nodes}
        graphs = _core.keep({name: part.shape() for name, part in self.parts.items()}).read_only()
        user_types = sorted(types & self.roster.registered.keys())
        return RunHeader(self.name, graphs, self.definition.name or None, self.options.history, user_types)

    def new_header(self, noted: str, key_scope: int | None, has_deps: bool) -> RunHeader:
        """Returns the header of a run that starts with these versions. Runs in a row get the same object."""
        key, last = (noted, key_scope, has_deps), self._last_header
        if last is None or last[0] != key:
            header = replace(
                self.header, launch=self.launch, key_scope=key_scope, has_deps=has_deps, starts=[[0, noted]]
            )
            last = self._last_header = key, header
        return last[1]

    def header_at_load(self, key_scope: int | None, has_deps: bool) -> RunHeader:
        return self.new_header(self.versions_at_load().text, key_scope, has_deps)

    @cached_property
    def shape_digest(self) -> int:
        """Workflows that have the same can go on with each other's runs."""
        return digest_of(self.header.graphs)

    def fit(self, has_deps: bool) -> int:
        """What a worker asks the store for. Runs that need `deps` wait apart, for one that has them."""
        return self.shape_digest ^ has_deps

    @cached_property
    def key_scope(self) -> int:
        """Tells its `ctx.key`s from other workflows'. A written name keeps them through any edit."""
        identity: object = self.definition.name or (
            self.source.text or self.source.data,
            [qualified_name(each) for _, each in sorted(self.roster.used().items())],
        )
        return _core.checksum(ascii(identity).encode()) % 2**53  # it is kept in JSON

    @property
    def graph_digest(self) -> str:
        """Tells the graph from others by its bindings and conditions too, but not by its name or its code."""
        return self._wiring.digest

    @cached_property
    def _wiring(self) -> Wiring:
        from .._results.stages import layout_of
        from .versions import Wiring

        parts = self.parts | self.tools
        shapes = {name: part.shape() for name, part in parts.items()}
        layouts = {name: layout_of(part.nodes, part.edges, self.classes) for name, part in parts.items()}
        return Wiring({name: part.graph for name, part in parts.items()}, shapes, self.built, layouts)

    def take_ingredients(self) -> Ingredients:
        return Ingredients(self.roster, self.hashed_executors, self.built)

    def versions_at_load(self) -> Versions:
        with self._hashing:
            self._loaded = self._loaded or self._versions(self.ingredients)
            return self._loaded

    def versions_now(self) -> Versions:
        """Those of the load, unless a global that the code reads has been given another value since."""
        with self._hashing:
            self._current = self._current or self.versions_at_load()
            if self._current.code.is_outdated():
                self._current = self._versions(self.take_ingredients())
            return self._current

    def _versions(self, ingredients: Ingredients) -> Versions:
        from .versions import Versions

        return Versions(self._wiring, ingredients, self.assignments)

    def seats_used_by(self, nodes: Iterable[str]) -> set[int]:
        return {seat for node in nodes for seat in self.parts[ROOT].seats_by_node.get(node, ())}


def _codecs(pairs: CodecPairs) -> Codecs:
    from .._values import Codecs

    return Codecs(pairs)
