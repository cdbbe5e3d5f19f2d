"""A class as the fields of an input or an answer, or as a tool's parameters."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._values import Hint, Option, annotations_of, field_hints, for_pydantic, is_required_key, loaded_class
from .drafts import Entries
from .later import json_form
from .sites import refusal

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", tuple: "array"}
_NONE: Any = dataclasses.MISSING


class _Declared(NamedTuple):
    name: str
    is_required: bool
    default: Any = _NONE
    factory: Callable[[], Any] = _NONE
    description: str | None = None


def fields_of(kind: Any, keyword: str) -> list[Entries]:
    """As the file lists them."""
    declared = list(_declared(kind, keyword))
    hints, fields = field_hints(kind), []
    for each in declared:
        options = Hint(hints.get(each.name, Any)).options
        may_be_null = any(option.kind is type(None) for option in options)
        default = each.default if each.factory is _NONE else _made_once(kind, each, keyword)
        entries = {
            "name": each.name,
            "type": _type(options),
            "required": (each.is_required and not may_be_null) or None,  # null counts as absent
            "default": None if default is _NONE else json_form(default, keyword),
            "description": each.description,
        }
        fields.append({key: value for key, value in entries.items() if value is not None})
    return fields


def _declared(kind: Any, keyword: str) -> Iterator[_Declared]:
    if isinstance(kind, type) and (infos := getattr(kind, "__pydantic_fields__", None)) is not None:
        for name, info in infos.items():
            default = _NONE if info.is_required() else info.default
            yield _Declared(
                name, info.is_required(), default, info.default_factory or _NONE, info.description
            )
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            is_required = field.init and field.default is _NONE and field.default_factory is _NONE
            yield _Declared(field.name, is_required, field.default, field.default_factory)  # type: ignore[arg-type]
    elif isinstance(kind, type) and hasattr(kind, "__required_keys__"):
        for name in annotations_of(kind):
            yield _Declared(name, is_required_key(kind, name))
    else:
        fix = "pass a dataclass, a pydantic model or a TypedDict: the class, not an instance"
        raise refusal(f"`{keyword}` must be a class with fields", fix, keyword=keyword)


def _made_once(kind: type, field: _Declared, keyword: str) -> Any:
    """A definition holds one default for all runs, so a factory may only serve to make a container."""
    try:
        made = [json_form(field.factory(), keyword) for _ in range(2)]
    except TypeError:  # it wants the other fields
        made = []
    if made and made[0] == made[1] and isinstance(made[0], list | dict):
        return made[0]
    raise refusal(
        f"the default of `{kind.__name__}.{field.name}` would be made once, for all runs",
        "give it a fixed default in place of the factory, or make the value in an executor",
        keyword=keyword,
    )


def _type(options: list[Option]) -> str | None:
    types = {_type_of(option.kind) for option in options if option.kind is not type(None)}
    return "number" if types == {"integer", "number"} else types.pop() if len(types) == 1 else None


def _type_of(kind: Any) -> str | None:
    if kind is None or getattr(kind, "__pydantic_root_model__", False):
        return None
    if plain := next((name for base, name in _TYPES.items() if issubclass(kind, base)), None):
        return plain
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, loaded_class("pydantic.main", "BaseModel"))
    return "object" if issubclass(kind, Mapping) or (is_record and not issubclass(kind, enum.Enum)) else None


def parameters_of(kind: type, fields: list[Entries]) -> Entries:
    """The JSON Schema of the `fields` of `kind`."""
    import pydantic

    try:
        schema = pydantic.TypeAdapter(for_pydantic(kind)).json_schema(by_alias=False)
    except pydantic.PydanticUserError:  # a field has a class that it does not know
        schema = {}
    described, properties = schema.get("properties", {}), {}
    for field in fields:
        own = {key: field[key] for key in ("type", "description") if key in field}
        part = properties[field["name"]] = described.get(field["name"], own)
        part.pop("title", None)
        if not field.get("required"):
            part["default"] = field.get("default")
    required = [field["name"] for field in fields if field.get("required")]
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    return {"type": "object", "properties": properties, "required": required, **definitions}
