"""Writes the `config` of a `generate` node, with its tools and templates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from .._executors import name_of_executor
from .classes import parameters_of
from .drafts import Draft, Drafted, Entries, draft_of, refusal
from .expressions import Later, condition, json_form, require_executor, require_own
from .nodes import Node, read_of
from .options import ModelSettings, ToolOptions, checked, taken, written
from .paths import binding


class Tool:
    """A tool with options. To offer a function, flow or `Graph` as it is, list it in `tools` directly.

    Args:
        ref: The function, flow or `Graph`.
        variables: Bindings for further arguments, which the model can neither see nor set.
        **options: `name`, `description`, `parameters`, `on_error` and `ends_turn`.

    Raises:
        DefinitionError: An option is unknown.
    """

    def __init__(
        self, ref: object, /, *, variables: Mapping[str, object] | None = None, **options: Unpack[ToolOptions]
    ) -> None:
        if not isinstance(variables, Mapping | None):
            raise refusal(
                "`variables` must be a mapping", 'write `variables={"name": ...}`', keyword="variables"
            )
        self._given = ref, dict(variables or {}), written(checked(options, ToolOptions, "Tool"))


def template_entries(options: Entries, output_schema: object = None) -> Entries:
    settings = written(taken(options, ModelSettings))
    return written(options) | ({"config": settings} if settings else {}) | schema_entry(output_schema)


def schema_entry(schema: object) -> Entries:
    if schema is None:
        return {}
    is_written_out = isinstance(schema, str | list | tuple | dict)
    return {"output_schema": json_form(schema, "output_schema") if is_written_out else schema}


def generate_config(options: Entries, owner: Draft) -> Entries:
    config: Entries = {}
    cases = _listed(options.pop("templates_when", []), "templates_when")
    for key, value in options.items():
        if key == "messages":
            config[key] = binding(value, owner, key)
        elif key == "model":
            config[key] = _model(value, owner, key)
        elif key == "fallbacks":
            config[key] = [_fallback(each, owner) for each in _listed(value, key)]
        elif key in ("images", "files"):
            bound = [value] if isinstance(value, Later) else _listed(value, key)
            config[key] = [binding(each, owner, key) for each in bound]
        elif key == "tools":
            config[key] = [_tool(each, owner) for each in _listed(value, key)]
        elif key == "mcp_tool_sets":
            config[key] = [_node_id(each, owner) for each in _listed(value, key)]
        else:
            config[key] = json_form(value, key)
    if cases:
        if "template" not in config or not all(isinstance(case, tuple) and len(case) == 2 for case in cases):
            fix = 'write `template="usual", templates_when=[(node.out.score < 5, "strict")]`'
            message = "`templates_when` takes pairs, and needs a template for when no condition holds"
            raise refusal(message, fix, keyword="templates_when")
        conditions = [{"when": condition(when, owner, "templates_when"), "use": id} for when, id in cases]
        config["template"] = {"default": config["template"], "conditions": conditions}
    return config


def _listed(value: object, keyword: str) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    raise refusal(f"`{keyword}` must be a list", f"write `{keyword}=[...]`", keyword=keyword)


def _model(given: object, owner: Draft, keyword: str) -> Any:
    if not isinstance(given, Later):
        return json_form(given, keyword)
    bound = binding(given, owner, keyword)
    return bound if isinstance(bound, dict) else {"from": bound}


def _fallback(given: object, owner: Draft) -> Any:
    if not isinstance(given, dict):
        return json_form(given, "fallbacks")
    return {key: _model(value, owner, "fallbacks") for key, value in given.items()}


def _node_id(node: object, owner: Draft) -> object:
    if not isinstance(node, Node):
        return node
    require_own([read_of(node).owner], owner, "mcp_tool_sets")
    return node.id


def _tool(given: object, owner: Draft) -> Entries:
    ref, variables, options = (given if isinstance(given, Tool) else Tool(given))._given  # noqa: SLF001
    entries: Entries
    if isinstance(ref, Drafted):
        draft = draft_of(ref)
        entries = {"name": draft.name, "ref": draft, "description": draft.top.entries.get("description")}
        if draft.input and "parameters" not in options:
            offered = [field for field in draft.fields if field["name"] not in variables]
            entries["parameters"] = parameters_of(draft.input, offered)
    elif isinstance(ref, str):
        entries = {"name": ref, "ref": ref}
    else:
        require_executor(ref, "tools")
        entries = {"name": name_of_executor(ref), "ref": ref}
    entries |= options
    if variables:
        entries["variables"] = {name: binding(each, owner, "tools") for name, each in variables.items()}
    if entries["name"] is None:
        raise refusal("this tool has no name", 'write `Tool(it, name="...")`', keyword="tools")
    return {key: value for key, value in entries.items() if value is not None}
