"""A node's `output_schema`: what the request demands, and whether a reply meets it.

It is written as a list of fields, a JSON Schema, or the name of a class. No field is ever made up.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pydantic

from ..._compile import scope_of
from ..._core import Classes, Kept, keep_mapping, thaw
from ..._definition import did_you_mean
from ..._providers import ModelError, to_json
from ..._values import finite_number, schema_checker

if TYPE_CHECKING:
    from ..._compile import NodeSetup
    from ..._definition import Location

Outputs = dict[str, Any] | Kept
Field = Mapping[str, Any]
Fault = Callable[[str, "Location"], None]

_FENCE = re.compile(r"^[ \t]*```(?:json)?\s*(?=\{)", re.I | re.M)
_INSTRUCTION = "Answer with one JSON object and nothing else. It must fit this JSON Schema:\n"
_MOST_PROBLEMS = 5
_TYPES = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}


STRICT_JSON = json.JSONDecoder(parse_float=finite_number, parse_constant=finite_number, strict=False)


class BrokenAnswer(Exception):
    """Why a reply does not fit, in words for the model and for the user."""


class OutputSchema(NamedTuple):
    """A schema as a service is sent it, as a model is told it, and as an answer is checked."""

    json_schema: dict[str, Any]
    instruction: str
    fit: Callable[[Any], Outputs]  # an answer's outputs; raises `BrokenAnswer`

    def read(self, text: str) -> Outputs:
        return self.fit(_find_json(text))


def _find_json(text: str) -> Any:
    """The reply's JSON, which may follow a model's reasoning or stand in a code fence or in prose."""
    text = text.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].lstrip()
    if text.startswith(("{", "[")):
        start = 0
    else:
        fence = _FENCE.search(text)
        start = fence.end() if fence else text.find("{")
    if start < 0:
        raise BrokenAnswer("it holds no JSON object")
    try:
        return STRICT_JSON.raw_decode(text, start)[0]
    except (ValueError, RecursionError) as error:
        raise BrokenAnswer(f"it is not valid JSON ({error})") from None


def build_schema(
    setup: NodeSetup, written: Any, keys: Location, template_at: Location | None
) -> OutputSchema | None:
    """Builds the schema of a node, or of the template at `template_at`. None if it has none, or a fault."""

    def fault(message: str, place: Location = keys, suggestion: str | None = None) -> None:
        at = None if template_at is None else (*template_at, *place)
        setup.fault(message, *place, suggestion=suggestion, at=at)

    if not written:
        return None
    if isinstance(written, list):
        return _of_fields(written, keys, fault)
    if isinstance(written, str):
        if written not in setup.schemas:
            fix = (
                did_you_mean(written, setup.schemas) or f"pass `schemas={{{written!r}: YourClass}}` to `load`"
            )
            fault(f"there is no schema `{written}`", keys, fix)
            return None
        setup.depends_on(f"the schema `{written}`", setup.schemas[written])
        written = setup.schemas[written]
    try:
        if isinstance(written, Mapping):
            return _of_json_schema(thaw(dict(written)))
        return _of_class(written, scope_of(setup).file.load.classes)
    except ValueError as error:
        fault(f"this `output_schema` can't be used: {error}")
        return None


def problems_of(error: pydantic.ValidationError) -> str:
    """Describes pydantic's complaints for the model."""
    problems = error.errors()[:_MOST_PROBLEMS]
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ") for each in problems
    )


def _of_json_schema(schema: dict[str, Any]) -> OutputSchema:
    check = schema_checker(schema, broken=ModelError)
    names = _output_names(schema)
    keeps_others = (
        not names
        or schema.get("additionalProperties")
        or "patternProperties" in schema
        or schema.keys() & {"allOf", "anyOf", "oneOf", "if"}
    )

    def fit(answer: Any) -> dict[str, Any]:
        if problem := check(answer):
            raise BrokenAnswer(problem[:500])
        if not keeps_others:
            return {name: answer.get(name) for name in names}
        _refuse_reserved(answer)
        return {**dict.fromkeys(names), **answer}

    return OutputSchema(schema, _INSTRUCTION + to_json(schema), fit)


def _of_class(kind: Any, classes: Classes | None) -> OutputSchema:
    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
        schema = adapter.json_schema()
    except (pydantic.PydanticUserError, NameError, TypeError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    if reference := schema.pop("$ref", None):  # a class that contains itself
        schema = {**schema["$defs"][reference.rpartition("/")[2]], **schema}
    if not _output_names(schema):
        raise ValueError("the class must have fields, as a dataclass, a pydantic model or a TypedDict has")
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)

    def fit(answer: Any) -> Kept:
        try:
            built = adapter.validate_json(to_json(answer))
        except pydantic.ValidationError as error:
            raise BrokenAnswer(problems_of(error)) from None
        outputs = keep_mapping(built, "the model's answer", classes)
        _refuse_reserved(outputs.outline())
        return outputs

    return OutputSchema(schema, _INSTRUCTION + to_json(schema), fit)


def _refuse_reserved(names: Iterable[str]) -> None:
    """Refuses names that start with `_`, so that a model can't set `_error`."""
    if reserved := [name for name in names if name.startswith("_")]:
        raise BrokenAnswer(f"no field may start with `_`, as `{reserved[0]:.60}` does")


def _output_names(schema: Mapping[str, Any]) -> list[str]:
    if schema.get("type") != "object":
        raise ValueError("it must have `type: object`, since its fields become the node's outputs")
    names = list(schema.get("properties", ()))
    if any(name.startswith("_") for name in names):
        raise ValueError("outputs that start with `_` are the engine's own")
    return names


def _of_fields(fields: Sequence[Field], keys: Location, fault: Fault) -> OutputSchema:
    _check_fields(fields, keys, fault)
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
    return OutputSchema(_schema_of(whole), "\n".join(lines), partial(_fit, field=whole, path=""))


def _check_fields(fields: Sequence[Field], keys: Location, fault: Fault) -> None:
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
        _check_fields(field.get("children") or (), (*keys, index, "children"), fault)


def _schema_of(field: Field) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": field["type"].removesuffix("[]")}
    if children := field.get("children"):
        properties = {child["name"]: _schema_of(child) for child in children}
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
    """Checks `value`, and returns it without the fields that the schema lacks."""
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
