"""Checks plain data and makes a `Definition` of it. A faulty part is left out, so that checking can go on."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .._errors import DefinitionError
from . import ignored
from .bindings import check_condition, parse_binding
from .fields import parse_fields
from .file_format import CONFIGS, EXECUTOR_CONFIG, FILE, PROVIDER, REFUSED_TYPES, STRUCTURAL_CONFIGS
from .model import Binding, Definition, Edge, ErrorHandling, Field, Graph, Location, Node
from .rules import Number, not_supported
from .source import Faults, Source
from .wording import quote

Entries = dict[str, Any]

_NO_ERROR_HANDLING = ErrorHandling()


def parse(source: Source, faults: Faults, user_types: Collection[str] = frozenset()) -> Definition:
    """Makes the definition, and adds its faults to `faults` without raising.

    `user_types` are the node types that the user gave an executor for, which wins over a built-in type.
    """
    file: Entries = {}
    if source.data is None:
        faults.add((), "the workflow is empty", suggestion="it needs at least `nodes`")
    elif isinstance(source.data, str) and source.file is None:
        faults.add((), "the workflow must be a mapping, not text", suggestion="to read a file, use `load`")
    else:
        file = FILE.check(source.data, (), faults) or {}

    subgraphs = file.get("subgraphs", {})
    sections = [file.get(name, {}) for name in ("templates", "providers", "mcp_servers", "subgraphs")]
    sections += [subgraph.get("templates", {}) for subgraph in subgraphs.values() if subgraph]
    faulty = {name for section in sections for name, entry in section.items() if entry is None}

    def graph(entries: Entries, at: Location) -> Graph:
        return _GraphParser(faults, user_types, faulty).parse(entries, at)

    definition = Definition(
        name=file.get("name"),
        input_fields=parse_fields(file.get("input", {}).get("fields", ()), ("input", "fields"), faults),
        graph=graph(file, ()),
        subgraphs={name: graph(entry, ("subgraphs", name)) for name, entry in _sound(subgraphs).items()},
        providers=_sound(file.get("providers", {})),
        mcp_servers={name: _server(entry) for name, entry in _sound(file.get("mcp_servers", {})).items()},
        transforms=_sound(file.get("transforms", {})),
        workflows=tuple(_sound(file.get("workflows", {}))),
        input_schema=file.get("input", {}).get("schema"),
    )
    if "generate" not in user_types:
        ignored.check_models(definition, faults)
    if "iterator" not in user_types:
        ignored.check_items_are_read(definition, faults)
    return definition


def flaw_in_provider(settings: Entries) -> str | None:
    """Checks a provider's settings by the rules for a file's entry, and describes the first fault."""
    try:
        faults = Faults(source := Source.from_mapping(settings))
        PROVIDER.check(source.data, (), faults)
        faults.raise_if_any()
    except DefinitionError as error:
        return "; ".join(filter(None, (error.faults[0].message, error.suggestion)))
    return None


def _sound(section: Entries) -> Entries:
    return {name: entry for name, entry in section.items() if entry is not None}


def _server(entry: Entries) -> Entries:
    """Drops an MCP server's `auth` if it has no token, as in a stored definition."""
    return entry if "token" in entry.get("auth", ()) else {"url": entry["url"]}


def _label(entry: Entries) -> str | None:
    label = entry.get("label")
    return None if label is None or isinstance(label, list | dict) else str(label)


def _check_wait(bindings: dict[str, Binding], faults: Faults) -> None:
    if (seconds := bindings.get("seconds")) and not seconds.sources and seconds.default is not None:
        Number(0).check(seconds.default, seconds.at, faults)


class _GraphParser:
    def __init__(self, faults: Faults, user_types: Collection[str], faulty_names: set[str]) -> None:
        self._faults = faults
        self._user_types = user_types
        self._faulty_names = faulty_names
        self._ids: dict[str, int] = {}

    def parse(self, graph: Entries, at: Location) -> Graph:
        entries = graph.get("nodes")
        if entries == []:
            self._faults.add(
                (*at, "nodes"), "`nodes` is empty", suggestion="add a node: `- {id: ..., type: ...}`"
            )
        for index, entry in enumerate(entries or ()):
            if entry and "id" in entry:
                self._declare(entry["id"], index, at)
        nodes = tuple([self._node(graph["nodes"][i], (*at, "nodes", i)) for i in self._ids.values()])
        # With no nodes, every edge would repeat that fault.
        written = graph.get("edges", ()) if nodes else ()
        sound = [self._edge(entry, (*at, "edges", i)) for i, entry in enumerate(written) if entry]
        edges = tuple(filter(None, sound))
        return Graph(nodes, edges, _sound(graph.get("templates", {})), at, len(edges) == len(written))

    def _declare(self, node: str, index: int, at: Location) -> None:
        if node == "input":
            message = "`input` can't be a node's id, because paths use it for the run's input"
        elif node in self._ids:
            message = f"two nodes have the id {quote(node)}"
        else:
            self._ids[node] = index
            return
        self._faults.add((*at, "nodes", index, "id"), message, suggestion="give this one another id")

    def _node(self, entry: Entries, at: Location) -> Node:
        faults, kind, inside = self._faults, entry.get("type"), (*at, "config")
        built_in = None if kind in self._user_types else CONFIGS.get(kind or "")
        before = len(faults)
        if kind in REFUSED_TYPES and kind not in self._user_types:
            faults.add((*at, "type"), not_supported(kind), suggestion=REFUSED_TYPES[kind])
            kind = None
        config = (built_in or EXECUTOR_CONFIG).check(entry.get("config", {}), inside, faults)

        output = None
        fields: tuple[Field, ...] = ()
        if built_in and kind in STRUCTURAL_CONFIGS:
            if "message" in config:
                if "message" in config.get("output", ()):
                    faults.add((*inside, "message"), "`output` has a `message` too", suggestion="remove one")
                config["output"] = {"message": {"value": config.pop("message")}, **config.get("output", {})}
            if "output" in config:
                output = self._bindings(config.pop("output"), (*inside, "output"), whole_node=True)
            fields = parse_fields(config.pop("fields", ()), (*inside, "fields"), faults)
        elif len(faults) > before or (built_in and self._names_a_faulty_entry(config)):
            kind = None
        variables = self._bindings(config.pop("variables", {}), (*inside, "variables"), whole_node=False)
        if built_in and kind == "wait":
            variables, config = self._bindings(config, inside, whole_node=False), {}
            _check_wait(variables, faults)
        handling = config.pop("error_handling", None)
        error_handling = _NO_ERROR_HANDLING
        if handling and kind:
            error_handling = ErrorHandling(**handling, has_retry="retry" in handling)
            ignored.check_error_handling(kind, handling, (*inside, "error_handling"), faults)
        if kind is None:
            # Edges and paths still name this node. As a `start` it needs no executor and adds no faults.
            kind, variables, config = "start", {}, {}
        version = str(entry["version"]) if "version" in entry else None
        node = Node(
            entry["id"],
            kind,
            _label(entry),
            variables,
            output,
            fields,
            error_handling,
            config,
            at,
            version,
            entry.get("reuse"),
            entry.get("depends_on", {}),
            tuple(entry.get("ignores", ())),
        )
        if built_in:
            ignored.check_built_in(node, faults)
        return node

    def _names_a_faulty_entry(self, config: Entries) -> bool:
        return any(isinstance(value, str) and value in self._faulty_names for value in config.values())

    def _bindings(self, entries: Entries, at: Location, *, whole_node: bool) -> dict[str, Binding]:
        ids, faults = self._ids, self._faults
        return {
            name: parse_binding(raw, (*at, name), ids, faults, whole_node=whole_node)
            for name, raw in entries.items()
        }

    def _edge(self, entry: Entries, at: Location) -> Edge | None:
        get, ids = entry.get, self._ids
        condition = get("condition")
        if condition is not None and not check_condition(condition, (*at, "condition"), ids, self._faults):
            condition = "false"
        source, target = get("from", ""), get("to", "")
        if source in ids and target in ids:
            is_default, limit, on_error = (
                get("is_default", False),
                get("max_iterations"),
                get("on_error", False),
            )
            if limit is None and "limit_per" in entry:
                message = "`limit_per` says how `max_iterations` is counted, and this edge has none"
                self._faults.add((*at, "limit_per"), message, suggestion="add `max_iterations`", on_key=True)
            per_run = get("limit_per") == "run"
            edge = Edge(source, target, _label(entry), condition, is_default, limit, on_error, at, per_run)
            ignored.check_edge(edge, self._faults)
            return edge
        for key, node in (("from", source), ("to", target)):
            if node and node not in ids:
                message = f"the edge leads {key} {quote(node)}, a node that does not exist"
                self._faults.add((*at, key), message, suggestion="add it under `nodes`", near=(node, ids))
        return None
