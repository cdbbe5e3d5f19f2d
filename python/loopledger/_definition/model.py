"""A workflow file after it has been read and checked: plain data that says where each part stood."""

from typing import Any, NamedTuple

Location = tuple[str | int, ...]
"""The keys and indexes that lead from the top of the file to a value."""

Span = tuple[int, int]
"""The offsets of a first character and of the one after the last."""


class Binding(NamedTuple):
    """The first of `sources` (paths) with a value, else the default. A literal has no sources."""

    sources: tuple[str, ...]
    has_default: bool
    default: Any
    at: Location


class Field(NamedTuple):
    """A field of a run's input, or of the answer to a pause."""

    name: str
    type: str | None
    required: bool
    default: Any


class ErrorHandling(NamedTuple):
    retry: int = 0
    retry_delay_ms: float = 1000
    timeout_ms: float | None = None
    on_exhausted: str = "fail"
    has_retry: bool = False  # `retry` is written, if only as 0


class Node(NamedTuple):
    id: str
    type: str
    label: str | None
    variables: dict[str, Binding]
    output: dict[str, Binding] | None  # of `start`, `response` and `checkpoint` nodes
    fields: tuple[Field, ...]  # of `checkpoint` nodes
    error_handling: ErrorHandling
    config: dict[str, Any]  # the keys of `config` that are not above
    at: Location
    version: str | None = None  # stands for its executor's code
    reuse: bool | None = None


class Edge(NamedTuple):
    source: str
    target: str
    label: str | None
    condition: str | None
    is_default: bool
    max_iterations: int | None
    on_error: bool
    at: Location
    limit_is_per_run: bool = False


class Graph(NamedTuple):
    """The file's own nodes and edges, or those of a subgraph."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    templates: dict[str, Any]
    at: Location
    has_all_edges: bool = True  # false once a faulty edge was left out: its loops can't be trusted then


class Definition(NamedTuple):
    name: str | None
    input_fields: tuple[Field, ...]
    graph: Graph
    subgraphs: dict[str, Graph]
    providers: dict[str, Any]
    mcp_servers: dict[str, Any]
    transforms: dict[str, str]
    workflows: tuple[str, ...]  # the ids of the children that are written in it
    input_schema: str | None = None
