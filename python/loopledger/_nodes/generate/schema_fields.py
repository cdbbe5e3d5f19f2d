"""`output_schema` as a list of fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..._providers.protocol import to_json
from .output_schema import BrokenAnswer, OutputSchema

if TYPE_CHECKING:
    from ..._definition import Location

Field = Mapping[str, Any]
Fault = Callable[[str, "Location"], None]

_TYPES = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}


def build(fields: Sequence[Field], keys: Location, fault: Fault) -> OutputSchema:
    _check(fields, keys, fault)
    for index, field in enumerate(fields):
        if field["name"].startswith("_"):
            fault(
                "outputs that start with `_` are the engine's own: rename this field", (*keys, index, "name")
            )
    lines = [
        "Answer with one JSON object and nothing else. It must have all these fields:",
        *_outline(fields, ""),
    ]
    whole = {"type": "object", "children": fields}
    return OutputSchema(_schema(whole), "\n".join(lines), partial(_fit, field=whole, path=""))


def _check(fields: Sequence[Field], keys: Location, fault: Fault) -> None:
    names = set()
    for index, field in enumerate(fields):
        kind = field["type"].removesuffix("[]")
        if field["name"] in names:
            fault(f"there are two fields named `{field['name']}`", (*keys, index, "name"))
        names.add(field["name"])
        if field.get("children") and kind != "object":
            fault("only a field of type `object` or `object[]` has `children`", (*keys, index, "children"))
        if "enum" in field and not (
            field["enum"] and all(type(each) in _TYPES[kind] for each in field["enum"])
        ):
            fault(f"`enum` must list one or more values of type {kind}", (*keys, index, "enum"))
        _check(field.get("children") or (), (*keys, index, "children"), fault)


def _schema(field: Field) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": field["type"].removesuffix("[]")}
    if children := field.get("children"):
        properties = {child["name"]: _schema(child) for child in children}
        schema.update(properties=properties, required=[*properties], additionalProperties=False)
    if "enum" in field:
        schema["enum"] = field["enum"]
    if field["type"].endswith("[]"):
        schema = {"type": "array", "items": schema}
    if not field.get("required", True):  # strict servers demand every field, so null stands for none
        schema = {"anyOf": [schema, {"type": "null"}]}
    if field.get("description"):
        schema["description"] = field["description"]
    return schema


def _outline(fields: Sequence[Field], indent: str) -> Iterator[str]:
    for field in fields:
        kind = field["type"] + (f", one of {to_json(field['enum'])}" if "enum" in field else "")
        line = (
            f"{indent}- {to_json(field['name'])} ({kind}{'' if field.get('required', True) else ', or null'})"
        )
        if field.get("description"):
            line += f": {field['description']}"
        if (example := field.get("example")) is not None:
            line += f" (for example: {example if isinstance(example, str) else to_json(example)})"
        yield line
        yield from _outline(field.get("children") or (), indent + "  ")


def _fit(value: Any, field: Field, path: str) -> Any:
    """`value` without the fields that the schema lacks."""
    if value is None and not field.get("required", True):
        return None
    kind = "array" if field["type"].endswith("[]") else field["type"]
    if kind == "integer" and type(value) is float and value.is_integer():  # the same number, in JSON
        value = int(value)
    if type(value) not in _TYPES[kind]:
        raise BrokenAnswer(
            f"{f'`{path}`' if path else 'it'} must be of type {kind}, not {to_json(value)[:60]}"
        )
    if kind == "array":
        item = {**field, "type": field["type"].removesuffix("[]"), "required": True}
        return [_fit(each, item, f"{path}[{index}]") for index, each in enumerate(value)]
    if "enum" in field and value not in field["enum"]:
        raise BrokenAnswer(f"`{path}` must be one of {to_json(field['enum'])}, not {to_json(value)[:60]}")
    if not (children := field.get("children")):
        return value
    prefix = f"{path}." if path else ""
    missing = [
        child["name"] for child in children if child["name"] not in value and child.get("required", True)
    ]
    if missing:
        raise BrokenAnswer(f"it lacks {', '.join(f'`{prefix}{name}`' for name in missing)}")
    return {
        child["name"]: _fit(value.get(child["name"]), child, prefix + child["name"]) for child in children
    }
