"""Every key of a workflow file. The loader's checks and the JSON Schema both come from this table."""

from __future__ import annotations

from .fields import FIELD_TYPES
from .model import COMPATIBLE_KIND, PROVIDER_URLS
from .rules import Choice, Either, Flag, Keys, ListOf, MapOf, Named, Number, Rule, Schema, Text

ANY = Rule()
NAME = Text()
PROSE = Text(may_be_empty=True)
FLAG = Flag()
COUNT = Number(0, whole=True)
POSITIVE_COUNT = Number(1, whole=True)
CONDITION = Text(fix="put the whole condition in quotes")

_PYTHON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
}
_SAMPLING_HINTS = dict.fromkeys(
    ("temperature", "max_tokens", "top_p"), "move it under the template's `config`"
)

BINDING_KEYS = Keys(
    "a binding",
    {"from": Either(NAME, ListOf(NAME)), "default": ANY, "value": ANY},
    fix="write `{from: node.field, default: ...}`, or `{value: {...}}` for a mapping as it is",
)


class _Binding(Rule):
    """`parse_binding` checks it, once the graph's nodes are known."""

    def schema(self) -> Schema:
        scalar = {"type": ["number", "boolean", "null", "string"]}
        return {"anyOf": [scalar, ListOf(NAME).schema(), BINDING_KEYS.schema()]}


class _Node(Keys):
    """`parse` checks its `config`, once it knows which types the user's executors have taken."""

    def schema(self) -> Schema:
        by_type = [
            {
                "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
                "then": self._with(config),
            }
            for name, config in CONFIGS.items()
        ]
        return super().schema() | {"allOf": [self._with(EXECUTOR_CONFIG), *by_type]}

    def _with(self, config: Keys) -> Schema:
        required = ("config",) if config.required or config.one_of else ()
        return Keys(self.what, {"config": config}, required=required, open=True).schema()


class _Workflow(MapOf):
    """It is checked when it is loaded as a child."""

    def schema(self) -> Schema:
        return {"$ref": "#"}


_DEFINITIONS: dict[str, Rule] = {"binding": _Binding()}
BINDING = Named("binding", _DEFINITIONS)
BINDINGS = MapOf(BINDING)

FIELDS = ListOf(
    Keys(
        "a field",
        {
            "name": NAME,
            "type": Choice(*FIELD_TYPES, mistaken=_PYTHON_TYPES),
            "required": FLAG,
            "default": ANY,
            "description": PROSE,
        },
        required=("name",),
    )
)

_SCHEMA_TYPES = ("string", "number", "integer", "boolean", "object")
_OUTPUT_FIELDS = Named("output_schema", _DEFINITIONS, like=ListOf)
_DEFINITIONS["output_schema"] = ListOf(
    Keys(
        "a field of `output_schema`",
        {
            "name": NAME,
            "type": Choice(*_SCHEMA_TYPES, *(f"{name}[]" for name in _SCHEMA_TYPES)),
            "description": PROSE,
            "example": ANY,
            "enum": ListOf(ANY),
            "required": FLAG,
            "children": _OUTPUT_FIELDS,
        },
        required=("name", "type"),
    )
)
OUTPUT_SCHEMA = Either(_OUTPUT_FIELDS, MapOf(ANY), NAME)

_STOP = Text(may_be_empty=True)  # a line break is a common one
TEMPLATE = Keys(
    "a template",
    {
        "system_prompt": PROSE,
        "user_prompt": PROSE,
        "config": Keys(
            "a template's `config`",
            {
                "temperature": Number(0),
                "max_tokens": POSITIVE_COUNT,
                "top_p": Number(0, 1),
                "top_k": COUNT,
                "reasoning_effort": NAME,
                "thinking_budget": COUNT,
                "enable_search": FLAG,
                "tool_choice": NAME,
                "seed": COUNT,
                "stop": Either(_STOP, ListOf(_STOP)),
                "extra_body": MapOf(ANY),
            },
        ),
        "output_schema": OUTPUT_SCHEMA,
    },
    hints=_SAMPLING_HINTS,
)

_PRICE = Keys(
    "a price",
    dict.fromkeys(("input", "output", "cached_input", "cache_write"), Number(0)),
    required=("input", "output"),
)
PROVIDER = Keys(
    "a provider",
    {
        "kind": Choice(COMPATIBLE_KIND, *PROVIDER_URLS),
        "api": Choice("chat", "responses"),
        "base_url": NAME,
        "api_key": PROSE,
        "default_model": NAME,
        "region": NAME,
        "project": NAME,
        "requests_per_minute": Number(0.001),
        "tokens_per_minute": POSITIVE_COUNT,
        "max_concurrency": POSITIVE_COUNT,
        "prices": MapOf(_PRICE),
    },
)

MCP_SERVER = Keys(
    "an MCP server",
    {"url": NAME, "auth": Keys("`auth`", {"type": Choice("bearer", "api_key"), "token": PROSE})},
    required=("url",),
    hints=dict.fromkeys(
        ("command", "args", "env"),
        "a file runs no program: remove this entry, and give it to `load(mcp_servers=...)` or `--mcp`",
    ),
)

_DEFINITIONS["error_handling"] = Keys(
    "`error_handling`",
    {
        "retry": COUNT,
        "retry_delay_ms": Number(0),
        "timeout_ms": Number(0.001),
        "on_exhausted": Choice("fail", "continue"),
    },
)
_ANY_NODE = {"error_handling": Named("error_handling", _DEFINITIONS, like=Keys)}
_CALLED_NODE = {"variables": BINDINGS, **_ANY_NODE}
EXECUTOR_CONFIG = Keys("`config`", _CALLED_NODE, open=True)


def _structural(kind: str, **rules: Rule) -> Keys:
    hints = {"variables": f"a `{kind}` node has its bindings under `output`"}
    if kind == "checkpoint":
        hints["timeout_ms"] = "move it under `error_handling`"
    return Keys(f"a `{kind}` node's `config`", {"output": BINDINGS, **rules, **_ANY_NODE}, hints=hints)


def _called(kind: str, rules: dict[str, Rule], *required: str, one_of: tuple[str, ...] = ()) -> Keys:
    return Keys(f"a `{kind}` node's `config`", rules | _CALLED_NODE, required=required, one_of=one_of)


STRUCTURAL_CONFIGS = {
    "start": _structural("start"),
    "response": _structural("response"),
    "checkpoint": _structural("checkpoint", fields=FIELDS, answer_schema=MapOf(ANY), message=PROSE),
}

_TEMPLATE_CASE = Keys("a template's condition", {"when": CONDITION, "use": NAME}, required=("when", "use"))
_TEMPLATE_CHOICE = Keys(
    "`template`", {"default": NAME, "conditions": ListOf(_TEMPLATE_CASE)}, required=("default",)
)
_TOOL = Keys(
    "a tool",
    {
        "name": NAME,
        "description": PROSE,
        "ref": NAME,
        "parameters": MapOf(ANY),
        "variables": BINDINGS,
        "on_error": Choice("report", "fail"),
        "ends_turn": FLAG,
    },
    required=("name", "ref"),
)
_MODEL = Either(NAME, BINDING_KEYS)
_GENERATE = Keys(
    "a `generate` node's `config`",
    {
        "provider": NAME,
        "model": _MODEL,
        "fallbacks": ListOf(Keys("a fallback", {"provider": NAME, "model": _MODEL}, required=("provider",))),
        "template": Either(NAME, _TEMPLATE_CHOICE),
        "messages": BINDING,
        "max_messages": POSITIVE_COUNT,
        "max_context_tokens": POSITIVE_COUNT,
        "summarize": FLAG,
        "output_schema": OUTPUT_SCHEMA,
        "stream": FLAG,
        "cache": FLAG,
        "images": ListOf(BINDING),
        "files": ListOf(BINDING),
        "tools": ListOf(_TOOL),
        "max_tool_rounds": POSITIVE_COUNT,
        "mcp_tool_sets": ListOf(NAME),
        **_CALLED_NODE,
    },
    required=("provider",),
    hints={
        **_SAMPLING_HINTS,
        **dict.fromkeys(("prompt", "user_prompt", "system_prompt"), "prompts go under `templates`"),
    },
    refused={"skill_sets": "offer the skills as `tools`"},
)

CONFIGS = {
    **STRUCTURAL_CONFIGS,
    "generate": _GENERATE,
    "iterator": _called(
        "iterator",
        {
            "items": BINDING,
            "subgraph": NAME,
            "subgraph_ref": NAME,
            "item_var": NAME,
            "index_var": NAME,
            "parallel": FLAG,
            "max_concurrency": POSITIVE_COUNT,
            "max_iterations": POSITIVE_COUNT,
            "on_error": Choice("fail_fast", "collect"),
        },
        "items",
        one_of=("subgraph", "subgraph_ref"),
    ),
    "workflow": _called("workflow", {"workflow": NAME, "output": MapOf(NAME)}, "workflow"),
    "transform": _called("transform", {"script": NAME, "file": NAME}, one_of=("script", "file")),
    "mcp": _called("mcp", {"server": NAME, "tool": NAME}, "server", "tool"),
    "wait": Keys(
        "a `wait` node's `config`", {"seconds": BINDING, "until": BINDING}, one_of=("seconds", "until")
    ),
    "mcp_tools": _called("mcp_tools", {"server": NAME}, "server"),
}

REFUSED_TYPES = {
    "supervisor": "use a `generate` node with `tools`",
    "skill_set": "offer the skills as a `generate` node's `tools`",
    **dict.fromkeys(
        (
            "data_connector",
            "keyword_search",
            "text_chunk",
            "rank_fusion",
            "csv_table",
            "reconcile_tables",
            "jsonl_events",
            "sessionize_events",
        ),
        "register a Python executor under this name",
    ),
}

_DEFINITIONS["node"] = _Node(
    "a node",
    {
        "id": NAME,
        "type": NAME,
        "config": MapOf(ANY),
        "version": Either(NAME, Number(0)),
        "reuse": FLAG,
        "depends_on": Keys("`depends_on`", dict.fromkeys(("files", "env", "packages"), ListOf(NAME))),
        "ignores": ListOf(NAME),
    },
    required=("id", "type"),
    annotated=True,
    hints={
        "name": "a node is named by its `id`",
        "next": "connect nodes under `edges`",
        **{key: "move it under `config`" for config in CONFIGS.values() for key in config.own_keys},
    },
)

_END = Text(fix="write one edge for each pair of nodes")
_DEFINITIONS["edge"] = Keys(
    "an edge",
    {
        "from": _END,
        "to": _END,
        "condition": CONDITION,
        "is_default": FLAG,
        "max_iterations": COUNT,
        "limit_per": Choice("loop", "run"),
        "on_error": FLAG,
    },
    required=("from", "to"),
    annotated=True,
    hints={
        "source": "write `from`",
        "target": "write `to`",
        **dict.fromkeys(("if", "when"), "write `condition`"),
    },
    refused={"exit_reason": "use a `condition`"},
)

_DEFINITIONS["template"] = TEMPLATE
_GRAPH = {
    "nodes": ListOf(Named("node", _DEFINITIONS, like=Keys)),
    "edges": ListOf(Named("edge", _DEFINITIONS, like=Keys)),
    "templates": MapOf(Named("template", _DEFINITIONS, like=Keys), all_or_none=True),
}

FILE = Keys(
    "a workflow",
    {
        "name": PROSE,
        "version": Either(PROSE, Number(0)),
        "input": Keys("`input`", {"fields": FIELDS, "schema": NAME}),
        **_GRAPH,
        "providers": MapOf(PROVIDER, all_or_none=True),
        "subgraphs": MapOf(Keys("a subgraph", _GRAPH, required=("nodes",), annotated=True)),
        "workflows": MapOf(_Workflow(ANY)),
        "transforms": MapOf(NAME),
        "mcp_servers": MapOf(MCP_SERVER, all_or_none=True),
    },
    required=("nodes",),
    annotated=True,
    refused={
        "harness": "put its instructions in a `system_prompt`",
        "data_sources": "reach them from a Python executor",
    },
)


def json_schema() -> Schema:
    """For editors. It knows keys and types; only loading checks names, paths and conditions."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "loopledger workflow",
        **FILE.schema(),
        "$defs": {name: rule.schema() for name, rule in _DEFINITIONS.items()},
    }
