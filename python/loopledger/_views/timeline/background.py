"""What the timeline shows beyond a result: the nodes as they were written, and what their bindings read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from ..._compile import bindings_plan
from ..._core import Retracer, path_source
from ..._definition import Faults, Graph, Source, parse, template_ids
from ..._errors import PathError
from ..._results import Result, contents_of, whole_lineages
from ..summary import changes_at_resumes

_RANGE = re.compile(r"\[(?:\*|(-?\d*):(-?\d*))\]")


class History(NamedTuple):
    """A binding that reads many rounds, such as `think[*].thought`.

    Its value in every round would grow with the square of the run. So the page gets `items`, one for each of
    the source's records, and cuts a round's value from it.
    """

    reader: str
    name: str
    source: str
    range: tuple[int | None, int | None]
    items: list[Any]


class Era(NamedTuple):
    """A definition, which was in force from the record with the number `since` until the next era."""

    since: int
    nodes: dict[str, Any]  # as written, with their templates
    subgraphs: dict[str, dict[str, Any]]  # the same of each subgraph
    histories: list[History]


class Background(NamedTuple):
    node_types: Mapping[str, str]
    reads: Mapping[str, Mapping[str, Any]]  # by short id
    eras: list[Era]
    changes: list[str]
    input: Any = None
    graph: Graph | None = None  # the latest


def background_of(result: Result, definitions: Sequence[tuple[int, str, frozenset[str]]]) -> Background:
    """Works out what the timeline shows beyond `result`.

    `definitions` are those of the run's start and of each resume, with the record counter and the types that
    had executors then. A saved run has none.
    """
    node_types: dict[str, str] = {} if definitions else dict(contents_of(result).header.graphs[""]["nodes"])
    eras: list[Era] = []
    last = graph = None
    for since, text, user_types in definitions:
        if text == last:
            continue
        source, last = Source.from_store(text), text
        graph = parse(source, Faults(source), user_types).graph
        node_types |= {node.id: node.type for node in graph.nodes}
        templates = source.data.get("templates") or {}
        subgraphs = {
            id: _written(each, templates) for id, each in (source.data.get("subgraphs") or {}).items() if each
        }
        eras.append(Era(since, _written(source.data, templates), subgraphs, list(_histories(graph, result))))
    reads = _bindings_read(result, definitions[0][1] if definitions else None)
    return Background(node_types, reads, eras, list(changes_at_resumes(result)), result.read("input"), graph)


def _written(graph: Mapping[str, Any], templates: Mapping[str, Any]) -> dict[str, Any]:
    templates = {**templates, **(graph.get("templates") or {})}
    nodes = {}
    for node in graph["nodes"]:
        config = dict(node.get("config") or {})
        for id in template_ids(config) if node["type"] == "generate" else ():
            if id in templates:
                config |= {f"{id}.{part}": value for part, value in templates[id].items()}
        nodes[node["id"]] = config
    return nodes


def _histories(graph: Graph, result: Result) -> Iterator[History]:
    read = cache(result.read)
    for node in graph.nodes:
        for name, binding in (node.variables or node.output or {}).items():
            if not binding.sources:
                continue
            path = binding.sources[0]
            source = path_source(path)
            if found := _RANGE.match(path, len(source)):
                try:
                    items = read(f"{source}[*]{path[found.end() :]}")
                except PathError:  # no record has the field
                    continue
                first, last = (int(bound) if bound else None for bound in found.groups())
                yield History(node.id, name, source, (first, last), items)


def _bindings_read(result: Result, first_definition: str | None) -> dict[str, dict[str, Any]]:
    """Replays a run to find what each record's bindings read, by short id.

    A run that began in format 1 noted no bindings, so they are taken from `first_definition`.
    """
    starts, plan = contents_of(result).header.starts, None
    if first_definition and not (starts and starts[0][0] == 0):
        plan = bindings_plan(
            Source.from_store(first_definition), frozenset(contents_of(result).header.user_types)
        )
    retracer = Retracer(
        contents_of(result).saved, whole_lineages(contents_of(result).header, first_plan=plan)
    )
    return dict(retracer.reads(["", *contents_of(result).report.frame_keys("")]))
