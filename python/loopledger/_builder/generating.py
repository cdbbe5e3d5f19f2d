"""The `config` of a `generate` node, and its templates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._executors import name_of_executor
from .conditions import condition
from .drafts import Draft, Entries
from .fields import parameters_of
from .later import Later, json_form, require_executor, require_own
from .nodes import Node, Tool
from .options import ModelSettings, taken, written
from .paths import binding
from .sites import refusal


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


def _node_id(node: object, owner: Draft) -> object:
    if not isinstance(node, Node):
        return node
    require_own([node._read.owner], owner, "mcp_tool_sets")
    return node.id


def _tool(given: object, owner: Draft) -> Entries:
    tool = given if isinstance(given, Tool) else Tool(given)
    ref = None if isinstance(tool._ref, Later) else getattr(tool._ref, "_draft", None)
    if isinstance(ref, Draft):
        entries = {"name": ref.name, "ref": ref, "description": ref.top.entries.get("description")}
        if ref.input and "parameters" not in tool._entries:
            offered = [field for field in ref.fields if field["name"] not in tool._variables]
            entries["parameters"] = parameters_of(ref.input, offered)
    elif isinstance(tool._ref, str):
        entries = {"name": tool._ref, "ref": tool._ref}
    else:
        require_executor(tool._ref, "tools")
        entries = {"name": name_of_executor(tool._ref), "ref": tool._ref}
    entries |= tool._entries
    if tool._variables:
        entries["variables"] = {name: binding(each, owner, "tools") for name, each in tool._variables.items()}
    if entries["name"] is None:
        raise refusal("this tool has no name", 'write `Tool(it, name="...")`', keyword="tools")
    return {key: value for key, value in entries.items() if value is not None}
