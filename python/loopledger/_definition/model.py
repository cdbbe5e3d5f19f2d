"""The plain data of a checked workflow, its limits, and the notes that loading takes of its faults."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

# Below these limits, loading takes linear time and memory.
MAX_BYTES = 16 * 1024 * 1024
MAX_NODES = 100_000
MAX_NESTING = 200
MAX_DIGITS = 4000  # Python refuses to convert much longer integers to or from text.

TOO_BIG = f"the workflow is larger than the limit of {MAX_BYTES >> 20} MB"
TOO_BIG_FIX = "pass large data in the run's input"
TOO_DEEP = f"lists and mappings are nested deeper than the limit of {MAX_NESTING}"


# The providers that a file may name without an entry, or as an entry's `kind`.
COMPATIBLE_KIND = "openai_compatible"

PROVIDER_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "deepseek": "https://api.deepseek.com",
    "qwen": "https://dashscope.aliyuncs.com/compatible-mode/v1",
    "xai": "https://api.x.ai/v1",
    "zhipu": "https://open.bigmodel.cn/api/paas/v4",
    "moonshot": "https://api.moonshot.cn/v1",
    "minimax": "https://api.minimax.io/v1",
    "huoshan": "https://ark.cn-beijing.volces.com/api/v3",
    "ollama": "http://localhost:11434/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "mistral": "https://api.mistral.ai/v1",
    "azure": "",  # each customer has their own
    "bedrock": "https://bedrock-runtime.{region}.amazonaws.com",
    "vertex": "https://{region}-aiplatform.googleapis.com",
}


Location = tuple[str | int, ...]
"""The keys and indexes that lead from the top of the file to a value."""

Span = tuple[int, int]
"""The offsets of a first character and of the one after the last."""


class Binding(NamedTuple):
    """Gives a variable the first of its `sources` (paths) that has a value, or else the default.

    A literal has no sources.
    """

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
    """A node with its bindings and settings."""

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
    depends_on: Mapping[str, Sequence[str]] = {}  # its `files`, `env` and `packages`
    ignores: tuple[str, ...] = ()


def template_ids(config: Mapping[str, Any]) -> list[str]:
    """Lists the templates among which a `generate` node with this `config` chooses."""
    ids = [choice := config.get("template")]
    if isinstance(choice, dict):
        ids = [choice.get("default"), *(case.get("use") for case in choice.get("conditions") or ())]
    return [id for id in ids if isinstance(id, str)]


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
    """A whole workflow after it has been read and checked."""

    name: str | None
    input_fields: tuple[Field, ...]
    graph: Graph
    subgraphs: dict[str, Graph]
    providers: dict[str, Any]
    mcp_servers: dict[str, Any]
    transforms: dict[str, str]
    workflows: tuple[str, ...]  # the ids of the children that are written in it
    input_schema: str | None = None


QUOTE_IT = "if it is text, put it in quotes"


class Mistake(NamedTuple):
    """A fault whose line is not known yet. It is at `span` in the text, or else at `at` in the data."""

    message: str
    suggestion: str | None = None
    at: Location = ()
    span: Span | None = None
    mark: str | int | None = None
    on_key: bool = False
    near: tuple[str, Collection[str]] | None = None


Place = tuple[str, int, str | None, Span]
"""Where a mistake stands in Python's source: the file, the line, its text, and what to mark in that."""

Locate = Callable[[Mistake, bool], Place]
"""Finds the line of Python that made a mistake. The flag says whether it is shown, and so needs a marker."""


class Unreadable(Exception):
    """Raised for a mistake that stops the reading, so that there is no data to check."""

    def __init__(self, mistake: Mistake) -> None:
        self.mistake = mistake
