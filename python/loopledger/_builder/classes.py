"""Describes a dataclass, pydantic model or TypedDict as an input, an answer or a tool's parameters."""

from __future__ import annotations

import dataclasses
import enum
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .._values import (
    Hint,
    Option,
    annotations_of,
    field_hints,
    for_pydantic,
    hints_with_stand_ins,
    is_required_key,
    loaded_class,
)
from .drafts import Entries, Site, refusal
from .expressions import json_form

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", tuple: "array"}
_NONE: Any = dataclasses.MISSING

_VALIDATORS = ("validators", "field_validators", "root_validators", "model_validators")
_ANNOTATED_VALIDATORS = ("AfterValidator", "BeforeValidator", "PlainValidator", "WrapValidator")


class _Declared(NamedTuple):
    name: str
    is_required: bool
    default: Any = _NONE
    factory: Callable[[], Any] = _NONE
    description: str | None = None


def fields_of(kind: Any, keyword: str) -> list[Entries]:
    """Lists a class's fields, as the file writes them."""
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
    """Calls a field's default factory. All runs share the default, so it must be a fixed container."""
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
    """Returns the JSON Schema of the `fields` of `kind`."""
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


def has_rules(kind: Any) -> bool:
    """Tells whether a class checks or changes values beyond its fields' names, types and defaults."""
    kind = for_pydantic(kind)
    if _runs_code(kind) or getattr(kind, "model_config", None):
        return True
    infos = getattr(kind, "__pydantic_fields__", {})
    if any(info.metadata or info.validation_alias for info in infos.values()):
        return True
    hints = {name: info.annotation for name, info in infos.items()}
    hints = hints or hints_with_stand_ins(kind, include_extras=True)
    for field in _declared(kind, "input"):
        hint, has_default = hints.get(field.name, Any), not field.is_required and field.default is not None
        if _narrows(hint) or (has_default and Hint(hint).fits(None)):  # `fields` would replace a None
            return True
    return False


def _narrows(hint: Any) -> bool:
    """Tells whether an annotation says more than a JSON type. A TypedDict inside is not validated."""
    hint = getattr(hint, "__value__", hint)  # of a `type` statement
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if Hint(hint).has_members:
        return False
    if origin in (typing.Union, types.UnionType):
        others = [each for each in arguments if each is not type(None)]
        return len(others) > 1 or _narrows(others[0])
    if origin:
        return arguments not in ((), (Any,), (str, Any), (dict[str, Any],))
    return Hint(hint).needed_for == "anything" and not hint.__module__.startswith("numpy")


def _runs_code(kind: Any) -> bool:
    """Tells whether making an instance runs a validator or a `__post_init__`."""
    decorators = getattr(kind, "__pydantic_decorators__", None)
    infos = getattr(kind, "__pydantic_fields__", {}).values()
    hints = [*hints_with_stand_ins(kind, include_extras=True).values()]
    hints += [hint for info in infos for hint in (info.annotation, *info.metadata)]
    return bool(
        hasattr(kind, "__post_init__")
        or (getattr(kind, "__pydantic_post_init__", None) and not kind.__private_attributes__)
        or any(getattr(decorators, each, None) for each in _VALIDATORS)
        or any(map(_has_validator, hints))
    )


def _has_validator(hint: Any) -> bool:
    validators = tuple(loaded_class("pydantic.functional_validators", name) for name in _ANNOTATED_VALIDATORS)
    return isinstance(hint, validators) or any(map(_has_validator, typing.get_args(hint)))


def require_no_code(kind: Any, why: str, site: Site | None = None) -> None:
    """Refuses a class that has validators or `__post_init__`. The classes inside it may have them."""
    if _runs_code(for_pydantic(kind)):
        raise refusal(
            f"the validators and `__post_init__` of `{kind.__name__}` would not run: {why}",
            "give it a class without them; an executor whose parameter has this class still runs them",
            keyword="answer",
            site=site,
        )


def answer_schema(kind: Any) -> Entries | None:
    """Returns an answer's rules as a JSON Schema, by which a store can check it without the class."""
    require_no_code(kind, "an answer may be given where the class is not loaded")
    if not has_rules(kind):
        return None
    from pydantic import PydanticUserError, TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class AsRecorded(GenerateJsonSchema):
        def timedelta_schema(self, schema: Any) -> Entries:
            return {"type": ["number", "string"]}

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Entries:
            return {}

    items: Any = list.__class_getitem__(for_pydantic(kind))  # a class's own adapter takes no settings
    try:
        adapter = TypeAdapter(items, config={"arbitrary_types_allowed": True})
        schema = adapter.json_schema(by_alias=False, schema_generator=AsRecorded)
    except PydanticUserError as error:
        message = f"pydantic can't describe `{kind.__name__}`"
        raise refusal(message, error.message.splitlines()[0], keyword="answer") from None
    definitions = schema["$defs"]
    name = schema["items"]["$ref"].rpartition("/")[2]
    properties = definitions[name]["properties"]
    if f"'{schema['items']['$ref']}'" not in repr(definitions):  # unless it holds itself
        del definitions[name]
    return {"properties": properties, **({"$defs": definitions} if definitions else {})}
