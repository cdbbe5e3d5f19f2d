"""Reads annotations, and tells which values they ask for."""

from __future__ import annotations

import collections
import dataclasses
import datetime
import enum
import inspect
import re
import sys
import types
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from keyword import iskeyword
from typing import Any, Literal, NamedTuple

from .names import loaded_class

if sys.version_info >= (3, 14):
    # Annotations are evaluated when they are read, and may name what only type checkers know.
    from annotationlib import Format, get_annotations

    def annotations_of(holder: Any) -> Any:
        """Returns a function's or class's annotations. If one can't be evaluated, all are given as text."""
        try:
            return holder.__annotations__
        except (NameError, AttributeError):
            return get_annotations(holder, format=Format.STRING)

    def signature_of(function: Any) -> inspect.Signature:
        """Returns a callable's signature, with a `ForwardRef` for each name that is not defined."""
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

else:

    def annotations_of(holder: Any) -> Any:
        return holder.__annotations__

    def signature_of(function: Any) -> inspect.Signature:
        return inspect.signature(function)


class Dumped(NamedTuple):
    """A model's field, with the form that the model's own serializer gives it."""

    form: Any
    value: Any


class StandIn(type):
    """Stands for a class that an annotation names but its module lacks, as under `TYPE_CHECKING`.

    An object counts as an instance if its class, or a base of that, has the same name.
    """

    def __instancecheck__(cls, value: object) -> bool:
        return cls is Anything or any(base.__name__ == cls.__name__ for base in type(value).__mro__)

    def __getitem__(cls, _: object) -> StandIn:
        return cls

    def __getattr__(cls, name: str) -> StandIn:
        """Gives another stand-in, since this one may stand for a module."""
        if name.startswith("_"):
            raise AttributeError(name)
        return StandIn(name, (), {})

    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, str]:
        return {"type": "any"}


Anything = StandIn("Anything", (), {})
"""Stands for a protocol, whose instances can't be recognised: everything counts as one."""


def hints_with_stand_ins(owner: Any, names: dict[str, Any] | None = None, **options: bool) -> dict[str, Any]:
    """Returns `typing.get_type_hints` with stand-ins for undefined names, or nothing if that still fails."""
    missing: dict[str, Any] = {}
    while True:
        try:
            return typing.get_type_hints(owner, names, missing or None, **options)
        except NameError as error:
            if not error.name or error.name in missing:
                return {}
            standard = getattr(abc, error.name, None) or getattr(typing, error.name, None)
            missing[error.name] = standard or StandIn(error.name, (), {})
        except Exception:
            return {}


Need = Literal["array", "binary", "notes", "anything"]
"""Which values must be converted: an array; whatever holds one; whatever holds an object; or all."""

_NEEDS: list[Need | None] = [None, "array", "binary", "notes", "anything"]
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_PLAIN = (object, Any, type(None), bool, int, float, str, bytes, type, abc.Callable, *_LISTS, *_MAPPINGS)
_VALIDATED = (
    *(tuple, set, frozenset, collections.deque, collections.Counter, enum.Enum),
    *(datetime.date, datetime.time, datetime.timedelta),
)
_WRAPPERS = ("Annotated", "Required", "NotRequired", "ReadOnly", "Final")
_DEEPEST = 8


def resolved(annotation: Any, names: dict[str, Any]) -> Any:
    """Evaluates the text in an annotation, with the global `names` of the module that it was written in."""
    if isinstance(annotation, type):
        return annotation

    def holder() -> None: ...

    holder.__annotations__ = {"value": annotation}
    return hints_with_stand_ins(holder, names, include_extras=True).get("value", Any)


class Option(NamedTuple):
    """One member of a union."""

    kind: type | None  # None for anything
    arguments: tuple[Hint, ...] = ()
    members: dict[str, Hint] | None = None  # of a TypedDict
    repeats: bool = True  # its one argument is that of all its items
    typed_dict: type | None = None

    @property
    def name(self) -> str:
        return "None" if self.kind is type(None) else getattr(self.typed_dict or self.kind, "__name__", "Any")

    @property
    def key(self) -> Hint:
        return self.arguments[0] if self.arguments else _ANY

    def member(self, key: Any) -> Hint:
        return self.arguments[-1] if self.arguments else (self.members or {}).get(key, _ANY)

    def fits(self, value: Any) -> bool:
        if self.kind is None:
            return True
        is_instance = isinstance(value, int | float if self.kind is float else self.kind)
        if not is_instance:
            return False
        if not self.arguments and not self.members:
            return True
        if isinstance(value, abc.Mapping):
            if isinstance(value, collections.Counter):
                return all(map(self.key.fits, value))
            return all(self.key.fits(key) and self.member(key).fits(item) for key, item in value.items())
        if self.repeats:
            return all(map(self.arguments[0].fits, value))
        return len(value) == len(self.arguments) and all(map(Hint.fits, self.arguments, value))


class Hint:
    """An annotation, taken apart into its options, which tells whether a value fits or must be converted."""

    def __init__(self, annotation: Any, depth: int = _DEEPEST) -> None:
        self._annotation = annotation
        self.options = _options(annotation, depth) if depth else [Option(None)]
        self.inner = [
            each for option in self.options for each in (*option.arguments, *(option.members or {}).values())
        ]
        kinds = [option.kind for option in self.options if option.kind]
        self.takes_arrays = any(issubclass(kind, loaded_class("numpy", "ndarray")) for kind in kinds)
        self.has_members: bool = any(option.members for option in self.options) or any(
            each.has_members for each in self.inner
        )
        self.has_lists: bool = any(kind in _LISTS for kind in kinds) and not self.takes_arrays
        needs = [
            *map(_need_of, kinds),
            *("binary" if each.needed_for == "array" else each.needed_for for each in self.inner),
        ]
        need = max(needs, key=_NEEDS.index, default=None)
        # A TypedDict is not validated, so that plain data goes on as it is.
        self.needed_for: Need | None = "notes" if need == "anything" and self._is_only_typed_dicts() else need
        self._bare = tuple(
            option.kind
            for option in self.options
            if option.kind and not option.arguments and not option.members
        )

    def _is_only_typed_dicts(self) -> bool:
        others = [option for option in self.options if not option.members]
        return self.has_members and not any(
            (option.kind and _need_of(option.kind) == "anything")
            or any(each.needed_for == "anything" for each in option.arguments)
            for option in others
        )

    def fits(self, value: Any) -> bool:
        return isinstance(value, self._bare) or any(option.fits(value) for option in self.options)

    @cached_property
    def item(self) -> Hint | None:
        """The hint for a list's items, if exactly one of the options is a kind of list."""
        option = self._only(_LISTS)
        return option and (option.arguments[0] if option.arguments else _ANY)

    @cached_property
    def mapping(self) -> Option | None:
        return self._only(_MAPPINGS)

    def _only(self, kinds: tuple[Any, ...]) -> Option | None:
        found = [option for option in self.options if option.kind in kinds]
        return found[0] if len(found) == 1 else None

    @cached_property
    def validate(self) -> Callable[[Any], Any]:
        """A function that makes a value of this annotation from plain data."""
        kinds = [option.kind for option in self.options if option.kind and option.kind is not type(None)]
        of_numpy = (*loaded_class("numpy", "ndarray"), *loaded_class("numpy", "generic"))
        if ours := [kind for kind in kinds if issubclass(kind, of_numpy)]:
            return partial(self._into_numpy, ours[0], len(ours) == len(kinds))
        return self._by_pydantic

    def _into_numpy(self, kind: type, is_all: bool, value: Any) -> Any:
        """Converts to an array or a numpy scalar, which pydantic can't, unless another option is meant."""
        import numpy

        if self.fits(value):
            return value
        if self.takes_arrays and (is_all or isinstance(value, list)):
            return numpy.asarray(value)
        return kind(value) if is_all else self._by_pydantic(value)

    @cached_property
    def _by_pydantic(self) -> Callable[[Any], Any]:
        import pydantic  # slow to import, and most runs validate nothing

        with suppress(pydantic.PydanticUserError):
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(self._annotation)
            return lambda value: adapter.validate_python(value, strict=False, by_name=True)
        # A class's own adapter takes no settings, but it inherits those of a list's.
        items: Any = list.__class_getitem__(self._annotation)
        lenient = pydantic.TypeAdapter(items, config={"arbitrary_types_allowed": True})
        return lambda value: lenient.validate_python([value], strict=False, by_name=True)[0]


def _options(hint: Any, depth: int) -> list[Option]:
    for _ in range(_DEEPEST):
        if getattr(typing.get_origin(hint), "__name__", None) in _WRAPPERS:
            hint = typing.get_args(hint)[0]
        hint = (
            getattr(hint, "__value__", None)
            or getattr(hint, "__supertype__", None)
            or getattr(hint, "__bound__", None)
            or hint
        )
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [option for each in arguments for option in Hint(each, depth - 1).options]
    if origin is Literal:
        return [Option(kind) for kind in dict.fromkeys(map(type, arguments))]
    if hint is None:
        return [Option(type(None))]
    if not isinstance(origin, type) or origin in (Any, object):
        return [Option(None)]
    if issubclass(origin, dict) and hasattr(origin, "__required_keys__"):
        members = {name: Hint(each, depth // 2) for name, each in field_hints(origin).items()}
        return [Option(dict, members=members, typed_dict=origin)]
    if any(base.__name__ == "Protocol" for base in origin.__bases__):
        return [Option(Anything)]
    if origin.__module__ not in ("builtins", "collections", abc.__name__) or origin in (type, abc.Callable):
        return [Option(origin)]
    repeats = origin is not tuple or ... in arguments
    return [
        Option(origin, tuple(Hint(each, depth - 1) for each in arguments if each is not ...), None, repeats)
    ]


def _need_of(kind: type) -> Need | None:
    if kind in _PLAIN:
        return "array" if kind in (list, abc.Sequence, abc.MutableSequence) else None
    libraries = (
        *loaded_class("pydantic.main", "BaseModel"),
        *loaded_class("pathlib", "PurePath"),
        *loaded_class("uuid", "UUID"),
        *loaded_class("decimal", "Decimal"),
        *loaded_class("numpy", "ndarray"),
        *loaded_class("numpy", "generic"),
    )
    return (
        "anything"
        if hasattr(kind, "__dataclass_fields__") or issubclass(kind, _VALIDATED + libraries)
        else "notes"
    )


def field_hints(kind: type) -> dict[str, Any]:
    """Returns the annotations of a class's fields, by name."""
    if issubclass(kind, loaded_class("pydantic.main", "BaseModel")):
        return {name: info.annotation for name, info in kind.model_fields.items()}  # type: ignore[attr-defined]
    return hints_with_stand_ins(kind)


def for_pydantic(kind: Any) -> Any:
    """Returns the class for pydantic to validate with: `kind` itself, or a dataclass for a TypedDict.

    The dataclass lacks the members that hold a TypedDict, since those are not validated.
    """
    if not hasattr(kind, "__required_keys__"):
        return kind
    fields = []
    for name, hint in hints_with_stand_ins(kind, include_extras=True).items():
        while getattr(typing.get_origin(hint), "__name__", None) in ("Required", "NotRequired", "ReadOnly"):
            hint = typing.get_args(hint)[0]
        if name.isidentifier() and not iskeyword(name) and not Hint(hint).has_members:
            default: Any = dataclasses.MISSING if is_required_key(kind, name) else None
            fields.append((name, hint, dataclasses.field(default=default)))
    return dataclasses.make_dataclass(kind.__name__, fields, kw_only=True)


def is_required_key(typed_dict: Any, name: str) -> bool:
    # Python overlooks `Required` and `NotRequired` in an annotation that is text.
    marked = re.search(r"\b(Not)?Required\[", str(annotations_of(typed_dict)[name]))
    return not marked[1] if marked else name in typed_dict.__required_keys__


def classes_within(hint: Hint) -> list[type]:
    """Returns the classes that an annotation names, and those of their fields at any depth."""
    found: dict[type, None] = {}
    unvisited = [hint]
    while unvisited:
        hint = unvisited.pop()
        unvisited += hint.inner
        for kind in (option.kind for option in hint.options):
            if kind and kind not in _PLAIN and kind not in found and not isinstance(kind, StandIn):
                found[kind] = None
                if any(
                    hasattr(kind, name) for name in ("__dataclass_fields__", "__pydantic_fields__", "_fields")
                ):
                    unvisited += map(Hint, field_hints(kind).values())
    return [*found]


_ANY = Hint(Any)
