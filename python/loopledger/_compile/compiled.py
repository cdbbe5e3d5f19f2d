"""A loaded workflow: the options that it was loaded with, and everything that its runs share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, NamedTuple, TypedDict

from .. import _core, _results, _values
from .._definition import Definition, Field, Source, with_fields, without_secrets
from .._driving import MAX_THREADS
from .._errors import DefinitionError
from .._executors import Executors, Roster, qualified_name
from .._results import ROOT, RunHeader, Secrets, digest_of
from .._types import CodecPairs
from .part import InputCheck, Part
from .states import forgetful_seats, is_used_across
from .versions import Versioner

NodeKey = tuple[str, str]
"""The name of a graph, and the id of one of its nodes."""

# These differ between the machines of one deployment.
_ADDRESSES = ("providers", "mcp_servers", "workflows")  # each of the `workflows` counts as a file


class LoadOptions(TypedDict, total=False):
    """The keywords of `load`, for type checkers."""

    executors: Executors | None
    max_iterations: int
    history: Literal["all", "window"]
    max_threads: int
    providers: Mapping[str, Any] | None
    mcp_servers: Mapping[str, Any] | None
    schemas: Mapping[str, Any] | None
    tracing: Any
    codecs: CodecPairs | None


class Options(NamedTuple):
    """The options of a load, apart from its executors."""

    max_iterations: int = 100
    history: str = "all"
    max_threads: int = MAX_THREADS
    providers: Mapping[str, Any] | None = None
    mcp_servers: Mapping[str, Any] | None = None
    tracing: Any = False
    schemas: Mapping[str, Any] | None = None
    codecs: CodecPairs | None = None

    def check(self) -> None:
        """Raises `DefinitionError` for an option of the wrong kind."""
        for name, least in (("max_iterations", 0), ("max_threads", 1)):
            value = getattr(self, name)
            if type(value) is not int or not least <= value < 2**63:
                raise DefinitionError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
        if self.history not in ("all", "window"):
            raise DefinitionError(f'`history` must be "all" or "window", not {self.history!r}')
        for name in ("providers", "mcp_servers"):
            given = getattr(self, name)
            if not isinstance(given, Mapping | None) or not all(isinstance(id, str) for id in given or ()):
                raise DefinitionError(f"`{name}` must be a mapping of ids to settings")
        if not isinstance(self.schemas, Mapping | None):
            raise DefinitionError("`schemas` must be a mapping of names to classes")
        if not isinstance(self.tracing, bool | None) and not hasattr(self.tracing, "get_tracer"):
            raise DefinitionError(f"`tracing` must be True, False or a tracer provider, not {self.tracing!r}")


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    """What a load makes, and all of a workflow's runs share."""

    source: Source
    files: Sequence[Source]  # that, and those of its child workflows
    options: Options
    definition: Definition
    roster: Roster
    codecs: _values.Codecs | None
    classes: _core.Classes | None
    input_class: InputCheck | None
    parts: dict[str, Part]  # the workflow's own graph, its subgraphs and its child workflows, by name
    tools: dict[str, Part]  # the executors that nodes run as children
    children: Mapping[NodeKey, Sequence[str]]  # the names of the graphs that each node runs
    pause_fields: Mapping[NodeKey, tuple[Field, ...]]
    answer_schemas: Mapping[NodeKey, Mapping[str, Any]]
    secrets: Secrets
    checks: Sequence[Callable[[], object]]  # each may refuse a run by raising
    hooks: Sequence[Callable[[], Any]]  # each makes a `Hook` for a job
    may_give_up_calls: bool  # a node has a timeout, or can stop waiting for its children
    versions: Versioner

    @cached_property
    def max_threads(self) -> int:
        return self.options.max_threads

    @cached_property
    def program(self) -> _core.Program:
        return self.parts[ROOT].program

    @cached_property
    def is_bare(self) -> bool:
        """Whether a run with no options needs nothing done before or after it."""
        return not (self.checks or self.hooks or self.roster.seats or self.may_give_up_calls)

    def to_load(self) -> tuple[Source, dict[str, Any]]:
        """Returns the definition, and the options that load it again."""
        return self.source, {**self.options._asdict(), "executors": self.roster.used()}

    def check_settings(self) -> None:
        """Raises if a key, a server or anything else that a node type needs for a run is missing."""
        for check in self.checks:
            check()

    @cached_property
    def checks_input(self) -> bool:
        return bool(self.definition.input_fields or self.input_class)

    def checked_again(self, input: _core.Kept, changes: object = None) -> _core.Kept:
        """Returns an earlier run's input, with these changes and the defaults of today."""
        given = _core.keep_mapping(changes, "the input", self.classes)
        if self.input_class:
            return self.input_class.changed(input, given.fields())
        return self.checked_input(input.updated(given) if given.outline() else input)

    def checked_input(self, input: object) -> _core.Kept:
        """Returns the input as a run gets it, or raises `InputError`."""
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
        return RunHeader(
            self.name,
            graphs,
            self.definition.name or None,
            self.options.history,
            user_types,
            self.source.launch,
        )

    @cached_property
    def new_header(self) -> Callable[[str, int | None, bool], RunHeader]:
        """Returns a new run's header, given its versions, its key scope and whether it has `deps`."""
        return lru_cache(maxsize=4)(partial(_new_header, self.header))

    def plain_header(self, noted: str, has_deps: bool) -> RunHeader:
        return self.new_header(noted, self.key_scope, has_deps)

    @cached_property
    def release(self) -> int:
        """A hash of all that the workflow's files say, apart from secrets and the addresses of services."""
        said = [
            {key: part for key, part in file.data.items() if key not in _ADDRESSES} for file in self.files
        ]
        return _core.checksum(_core.digest([self.name, without_secrets(None, said)]).encode())

    @cached_property
    def fits(self) -> tuple[_results.Fit, _results.Fit]:
        """What workers know its runs by, without and with `deps`. Runs of one graph can go on in another."""
        graph = digest_of(self.header.graphs)
        return _results.Fit(graph, self.release), _results.Fit(graph ^ 1, self.release)

    @cached_property
    def key_scope(self) -> int:
        """A hash that tells its `ctx.key`s from other workflows'. With a written name, no edit changes it."""
        identity: object = self.definition.name or (
            self.source.text or self.source.data,
            [qualified_name(each) for _, each in sorted(self.roster.used().items())],
        )
        return _core.checksum(ascii(identity).encode()) % 2**53  # it is kept in JSON

    def seats_used_by(self, nodes: Iterable[str]) -> set[int]:
        """Returns the stateful executors that these nodes of the top graph, or their children, may call."""
        return {seat for node in nodes for seat in self.parts[ROOT].seats_by_node.get(node, ())}

    def would_lose_state(self, nodes: Iterable[str]) -> bool:
        """Tells whether these nodes of the top graph may call a stateful executor that has no snapshots."""
        return bool(self.roster.seats and self.seats_used_by(nodes) & forgetful_seats(self.roster))

    @cached_property
    def survives_waits(self) -> bool:
        """Whether a run can be put away during a `wait`, and resumed with its executors' states."""
        waiting = {
            name for name, part in self.parts.items() if any(n.type == "wait" for n in part.graph.nodes)
        }
        root = self.parts[ROOT]
        waits = [
            node.id
            for node in root.graph.nodes
            if node.type == "wait" or (waiting - {ROOT} and self.children.get((ROOT, node.id)))
        ]
        return not any(is_used_across(root, seat, waits) for seat in forgetful_seats(self.roster))


def _new_header(common: RunHeader, noted: str, key_scope: int | None, has_deps: bool) -> RunHeader:
    return replace(common, key_scope=key_scope, has_deps=has_deps, starts=[[0, noted]])
