"""What an input's or an answer's class demands beyond the names, types and defaults of its fields."""

from __future__ import annotations

import dataclasses
import types
import typing
from typing import Any

from .._values import Hint, for_pydantic, hints_with_stand_ins
from .drafts import Entries
from .sites import Site, refusal

_VALIDATORS = ("validators", "field_validators", "root_validators", "model_validators")


def has_rules(kind: Any) -> bool:
    """Whether its fields alone would let more through than it does, or give other values."""
    kind = for_pydantic(kind)
    if _runs_code(kind) or getattr(kind, "model_config", None):
        return True
    if infos := getattr(kind, "__pydantic_fields__", None):
        fields = [
            (info.annotation, not info.is_required() and info.default is not None) for info in infos.values()
        ]
        if any(info.metadata or info.validation_alias for info in infos.values()):
            return True
    else:
        hints = hints_with_stand_ins(kind, include_extras=True)
        absent = None, dataclasses.MISSING
        fields = [
            (hints.get(each.name, Any), all(each.default is not it for it in absent))
            for each in dataclasses.fields(kind)
        ]
    return any(_narrows(hint) or (has_default and Hint(hint).fits(None)) for hint, has_default in fields)


def _narrows(hint: Any) -> bool:
    """Whether it says more than one JSON type does. A TypedDict inside is not validated."""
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
    decorators = getattr(kind, "__pydantic_decorators__", None)
    return bool(
        hasattr(kind, "__post_init__")
        or (getattr(kind, "__pydantic_post_init__", None) and not kind.__private_attributes__)
        or any(getattr(decorators, each, None) for each in _VALIDATORS)
        or "Validator("
        in repr(
            [
                hints_with_stand_ins(kind, include_extras=True),
                *getattr(kind, "__pydantic_fields__", {}).values(),
            ]
        )
    )


def require_no_code(kind: Any, why: str, site: Site | None = None) -> None:
    """A class inside it is made when a parameter asks for it."""
    if _runs_code(for_pydantic(kind)):
        raise refusal(
            f"the validators and `__post_init__` of `{kind.__name__}` would not run: {why}",
            "give it a class without them; an executor whose parameter has this class still runs them",
            keyword="answer",
            site=site,
        )


def answer_schema(kind: Any) -> Entries | None:
    """As a JSON Schema, which a store can hold an answer against with no class at hand."""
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
