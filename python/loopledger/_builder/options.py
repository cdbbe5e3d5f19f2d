"""The keywords of the builder's calls. Each has the name of the file's key, unless it says otherwise."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from .._definition import listed
from .drafts import Entries, refusal
from .expressions import json_form

_HINTS = {"condition": "write `when`", "variables": "bind them with `.takes(name=...)` on the node"}


class Notes(TypedDict, total=False):
    label: str
    description: str
    position: Any
    layer: Any
    x: Mapping[str, Any]  # the keys that start with `x-`, less that


class GraphOptions(Notes, total=False):
    version: str | float


class ErrorHandling(TypedDict, total=False):
    retry: int
    retry_delay_ms: float
    timeout_ms: float
    on_exhausted: Literal["fail", "continue"]


class DependsOn(TypedDict, total=False):
    files: Sequence[str]
    env: Sequence[str]
    packages: Sequence[str]


class NodeOptions(Notes, ErrorHandling, total=False):
    version: str | float
    reuse: bool
    depends_on: DependsOn
    ignores: Sequence[str]


class ExecutorOptions(NodeOptions, total=False):
    type: str
    config: Mapping[str, Any]


class EdgeOptions(Notes, total=False):
    max_iterations: int | None
    limit_per: Literal["loop", "run"]
    is_default: bool
    on_error: bool


class IteratorOptions(NodeOptions, total=False):
    item_var: str
    index_var: str
    parallel: bool
    max_concurrency: int
    max_iterations: int
    on_error: Literal["fail_fast", "collect"]


class ModelSettings(TypedDict, total=False):
    temperature: float
    max_tokens: int
    top_p: float
    top_k: int
    reasoning_effort: str
    thinking_budget: int
    enable_search: bool
    tool_choice: str
    seed: int
    stop: str | Sequence[str]
    extra_body: Mapping[str, Any]


class TemplateOptions(ModelSettings, total=False):
    system_prompt: str
    user_prompt: str


class _Provided(TypedDict):
    provider: str


class Fallback(_Provided, total=False):
    model: str


class GenerateOptions(NodeOptions, TemplateOptions, total=False):
    model: str
    fallbacks: Sequence[Fallback]
    templates_when: Sequence[tuple[object, str]]  # conditions, each with the template to use if it holds
    messages: Sequence[Any]
    max_messages: int
    max_context_tokens: int
    summarize: bool
    stream: bool
    cache: bool
    images: Sequence[object]
    files: Sequence[object]
    tools: Sequence[object]
    max_tool_rounds: int
    mcp_tool_sets: Sequence[object]


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    parameters: Mapping[str, Any]
    on_error: Literal["report", "fail"]
    ends_turn: bool


class Price(TypedDict):
    """In US dollars for a million tokens."""

    input: float
    output: float
    cached_input: NotRequired[float]
    cache_write: NotRequired[float]


class ProviderOptions(TypedDict, total=False):
    kind: str
    api: Literal["chat", "responses"]
    base_url: str
    api_key: str
    default_model: str
    region: str
    project: str
    requests_per_minute: float
    tokens_per_minute: int
    max_concurrency: int
    prices: Mapping[str, Price]


class Auth(TypedDict, total=False):
    type: Literal["bearer", "api_key"]
    token: str


def checked(options: Mapping[str, Any], kind: Any, call: str) -> Entries:
    """Refuses the options that `kind` does not have, and returns those that are not None."""
    for name in options:
        if name not in kind.__optional_keys__:
            known = [*kind.__annotations__, *(["when"] if kind is EdgeOptions else [])]
            fix = _HINTS.get(name) or f"it takes {listed(known, 'and')}"
            near = (name, () if name in _HINTS else known)
            raise refusal(f"`{name}` is not an option of `{call}`", fix, keyword=name, near=near)
    return {name: value for name, value in options.items() if value is not None}


def taken(options: Entries, kind: Any) -> Entries:
    """Removes the options of `kind` from `options`, and returns them."""
    return {name: options.pop(name) for name in [*options] if name in kind.__optional_keys__}


def written(options: Entries) -> Entries:
    entries = {name: json_form(value, name) for name, value in options.items() if value is not None}
    if not isinstance(extra := entries.pop("x", {}), dict):
        raise refusal("`x` must be a mapping", 'write `x={"owner": "billing"}`', keyword="x")
    return entries | {f"x-{name}": value for name, value in extra.items()}
