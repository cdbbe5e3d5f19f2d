"""A tool's `parameters`: derived from a function's signature, and held against a model's arguments."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from ..._errors import ToolError
from ..._providers import ModelError, to_json
from ..._values import schema_checker, signature_of
from .output_schema import problems_of

Arguments = dict[str, Any]

_VALIDATORS = ("function-before", "function-after", "function-wrap", "function-plain")


class Signature:
    """The parameters that a model may fill in, as pydantic reads them. Raises ValueError if it can't."""

    def __init__(
        self, function: Callable[..., Any] | None, only: Collection[str] | None, hidden: Collection[str]
    ) -> None:
        """`only` has the parameters that the file lists, if it does, and `hidden` those that it binds."""
        if function is None:
            raise ValueError("a factory hides it")
        try:
            offered = list(_offered(function, hidden))
            if only is not None:
                offered = [
                    each
                    for each in offered
                    if each.name in only
                    or isinstance(each.default, FieldInfo)
                    or each.kind is each.VAR_KEYWORD
                ]
            self._adapter: pydantic.TypeAdapter[Arguments] = pydantic.TypeAdapter(_echo(offered))
            self.schema = self._adapter.json_schema() if only is None else {}
        except (pydantic.PydanticUserError, NameError, TypeError) as error:
            raise ValueError(str(error).partition("\n")[0]) from None
        self.has_validators = _calls_functions(self._adapter.core_schema)
        self._own_defaults = {
            each.name
            for each in offered
            if each.default is not each.empty and not isinstance(each.default, FieldInfo)
        }
        if any(typing.get_origin(each.annotation) is typing.Unpack for each in offered) and self.schema:
            self._spread_keywords()
        if clash := self.schema.get("properties", {}).keys() & hidden:
            raise ValueError(
                f"`{min(clash)}` is a variable, but also an alias or a key of its `**` parameter"
            )
        for part in self.schema.get("properties", {}).values():
            part.pop("title", None)
        if self.schema.get("additionalProperties") is False:
            del self.schema["additionalProperties"]

    def _spread_keywords(self) -> None:
        """Offers the keys of `**keywords: Unpack[...]` as parameters. pydantic's schema nests them."""
        reference = self.schema.pop("additionalProperties")["$ref"]
        keywords = self.schema["$defs"][reference.rpartition("/")[2]]
        self.schema["properties"].update(keywords["properties"])
        self.schema["required"] = [*self.schema.get("required", ()), *keywords.get("required", ())]

    def complete(self, arguments: Arguments) -> Arguments:
        """Applies aliases, validators and `Field` defaults. The engine builds classes from the result."""
        completed = {}
        for name, value in self._adapter.validate_json(to_json(arguments)).items():
            if name not in arguments:
                if name not in self._own_defaults or self._is_aliased(name):
                    completed[name] = to_jsonable_python(value)
            elif _is_plain(value) and (value != arguments[name] or type(value) is int):
                completed[name] = value
            else:
                completed[name] = arguments[name]
        return {name: completed[name] for name in (*arguments, *completed) if name in completed}

    def _is_aliased(self, name: str) -> bool:
        return name not in self.schema.get("properties", (name,))


def _calls_functions(schema: Any) -> bool:
    """Whether a core schema of pydantic's has a validator anywhere in it."""
    if isinstance(schema, dict):
        return schema.get("type") in _VALIDATORS or any(map(_calls_functions, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_calls_functions, schema))


def has_pydantic_defaults(function: Callable[..., Any] | None) -> bool:
    with suppress(TypeError, ValueError):  # there is no signature
        return any(isinstance(each.default, FieldInfo) for each in _parameters(function))
    return False


def keywords_of(function: Callable[..., Any] | None) -> list[str] | None:
    """The keywords that a function takes. None if it takes any, or has no signature."""
    with suppress(TypeError, ValueError):
        parameters = _parameters(function)
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            return [each.name for each in parameters if each.name != "ctx"]
    return None


def _parameters(function: Any) -> list[Parameter]:
    is_class = inspect.isclass(function)
    return list(signature_of(function.__call__ if is_class else function).parameters.values())[is_class:]


def _offered(function: Any, hidden: Collection[str]) -> Iterator[Parameter]:
    """The parameters that a model may set, with their annotations resolved."""
    code = inspect.unwrap(getattr(function, "func", function))
    names = getattr(code, "__globals__", None) or getattr(code.__call__, "__globals__", {})
    bound = {*hidden, *(function.keywords if isinstance(function, partial) else ())}  # a key, perhaps
    for each in _parameters(function):
        if each.name == "ctx" or each.name in bound or each.kind is each.VAR_POSITIONAL:
            continue
        holder = SimpleNamespace(
            __annotations__={"hint": Any if each.annotation is each.empty else each.annotation}
        )
        hint = typing.get_type_hints(holder, names, include_extras=True)["hint"]
        yield each.replace(
            annotation=hint, kind=each.kind if each.kind is each.VAR_KEYWORD else each.KEYWORD_ONLY
        )


def _echo(parameters: list[Parameter]) -> Any:
    """A function with these parameters that returns what it gets, so that validating calls no tool."""

    def echo(**arguments: Any) -> Arguments:
        return arguments

    echo.__annotations__ = {each.name: each.annotation for each in parameters}
    echo.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return echo


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(name) is str and _is_plain(item) for name, item in value.items())
    return (
        all(map(_is_plain, value))
        if type(value) is list
        else type(value) in (str, int, float, bool, type(None))
    )


def preparer(
    schema: Mapping[str, Any], signature: Signature | None, *, closed: bool
) -> Callable[[Arguments], Arguments]:
    """Makes a function from a model's arguments to a tool's input, which raises `ToolError` for bad ones.

    Raises ValueError if the schema is not valid.
    """
    check = schema_checker(schema, broken=ModelError, closed=closed)
    # An executor has its own defaults. A subgraph has only those of the schema.
    parts = {} if closed else schema.get("properties", {})
    defaults = {
        name: part["default"]
        for name, part in parts.items()
        if isinstance(part, Mapping) and "default" in part
    }

    def prepare(arguments: Arguments) -> Arguments:
        if not (problem := check(arguments)):
            try:
                return signature.complete(arguments) if signature else defaults | arguments
            except pydantic.ValidationError as error:
                problem = problems_of(error)
        raise ToolError(f"the arguments don't fit the tool's parameters: {problem}")

    return prepare
