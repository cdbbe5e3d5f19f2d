"""Checks paths against annotations: it tells which fields a value of an annotation can have."""

import dataclasses
import datetime
import enum
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .hints import Hint, Option, field_hints
from .models import ModelWay
from .names import loaded_class

Access = str | int
Fields = dict[str, list[Option]]

_LIBRARIES = {
    "builtins",
    "collections",
    "datetime",
    "decimal",
    "pathlib",
    "uuid",
    "numpy",
    "pandas",
    "pyarrow",
}
_NOTHING = type(None)


class Misread(NamedTuple):
    """A field that a path reads, and that the annotated value can't have."""

    field: str
    owner: str  # the class or classes that lack it
    fields: list[str]
    form: str | None = None  # how paths see a value that has no fields at all


def is_put_under_result(hint: Hint) -> bool:
    """Whether an executor that returns such a value, unless it is None, outputs `{"result": value}`."""
    options = [option for option in hint.options if option.kind is not _NOTHING]
    return bool(options) and all(option.kind and _has_no_fields(option.kind) for option in options)


def is_blurred(hint: Hint) -> bool:
    """Whether such a value is sometimes the outputs themselves, and sometimes None or put under `result`."""
    kinds = [option.kind for option in hint.options]
    return None not in kinds and len({_has_no_fields(kind) for kind in kinds if kind}) > 1


def misread_output(
    hint: Hint, accesses: Sequence[Access], has_codec: Callable[[type], object]
) -> Misread | None:
    """Returns the first access that can't be made to the outputs of an executor that returns `hint`."""
    if not is_put_under_result(hint):
        return misread(hint.options, accesses, has_codec)
    if (
        accesses
        and isinstance(accesses[0], str)
        and accesses[0] != "result"
        and not accesses[0].startswith("_")
    ):
        return Misread(accesses[0], _names(hint.options), ["result"])
    return misread(hint.options, accesses[1:], has_codec) if accesses[:1] == ["result"] else None


def misread(
    options: list[Option], accesses: Iterable[Access], has_codec: Callable[[type], object] = lambda _: False
) -> Misread | None:
    """Returns the first access that no value of these options allows, as far as that can be known."""
    for access in accesses:
        if any(option.kind and has_codec(option.kind) for option in options):
            return None
        present = [option for option in options if option.kind is not _NOTHING]
        if isinstance(access, int):
            if not present or not all(map(_is_uniform_list, present)):
                return None
            options = [each for option in present for each in option.arguments[0].options]
            continue
        forms = [_plain_form(option.kind) for option in present]
        if forms and all(forms) and not access.startswith("_"):
            return Misread(
                access, _names(options), [], f"a path sees {forms[0]}; leave the rest to an executor"
            )
        fields = _fields_of_any(present)
        if fields is None or (access not in fields and access.startswith("_")):
            return None
        if access not in fields:
            return Misread(access, _names(options), [*fields])
        options = fields[access]
    return None


def _has_no_fields(kind: type) -> bool:
    if issubclass(kind, enum.Enum | str | bytes | int | float | list | tuple):
        return True
    if kind is object or issubclass(kind, abc.Mapping | abc.Awaitable | abc.Iterator):
        return False
    if kind.__module__ == abc.__name__:  # a mapping is a `Collection` too
        return issubclass(kind, abc.Sequence | abc.Set)
    return kind.__module__.partition(".")[0] in _LIBRARIES


def _plain_form(kind: type | None) -> str | None:
    """Says how paths see an instance of a class that is kept without fields, as a date is."""
    if kind is None:
        return None
    if issubclass(kind, enum.Enum):
        is_plain = len(kind) and all(isinstance(member.value, str | int | float) for member in kind)
        return "an enum's member as its value" if is_plain else None
    if kind is list or issubclass(kind, tuple):
        return "it as a list, which takes an index"
    is_scalar = kind in (
        str,
        bool,
        int,
        float,
        datetime.date,
        datetime.datetime,
        datetime.time,
        datetime.timedelta,
    )
    is_text = kind.__module__.partition(".")[0] in ("decimal", "pathlib", "uuid")
    return "it as text or a number" if is_scalar or is_text else None


def _is_uniform_list(option: Option) -> bool:
    return option.kind in (list, tuple, abc.Sequence) and option.repeats and bool(option.arguments)


def _fields_of_any(options: Iterable[Option]) -> Fields | None:
    fields: Fields = {}
    for option in options:
        if _has_extra_items(option.typed_dict):
            return None
        members = [option.members] if option.members else map(_members, _family(option.kind))
        for each in members:
            if each is None:
                return None
            for name, hint in each.items():
                fields.setdefault(name, []).extend(hint.options)
    return fields


def _has_extra_items(typed_dict: type | None) -> bool:
    """Whether a TypedDict allows keys beyond its members, by PEP 728's `extra_items`."""
    none = (*loaded_class("typing", "NoExtraItems"), *loaded_class("typing_extensions", "NoExtraItems"))
    return getattr(typed_dict, "__extra_items__", ...) not in (..., *none)


def _family(kind: type | None) -> Iterator[type | None]:
    """Yields a class and then all its subclasses, whose instances are kept with their own fields."""
    yield kind
    subclasses: list[type] = type.__subclasses__(kind) if kind else []
    for subclass in subclasses:
        yield from _family(subclass)


@lru_cache(maxsize=1024)
def _members(kind: Any) -> dict[str, Hint] | None:
    """Returns the hints of a class's fields, or None if its instances may have other fields."""
    if kind is None or issubclass(kind, enum.Enum | abc.Mapping):
        return None
    if issubclass(kind, loaded_class("pydantic.main", "BaseModel")):
        if not kind.model_fields or not (way := ModelWay(kind)).has_fixed_fields:
            return None
        hints = {name: hint for name, hint in field_hints(kind).items() if name not in way.serialized}
        names = [*way.fields, *kind.model_computed_fields]
    elif hasattr(kind, "__dataclass_fields__"):
        hints, names = field_hints(kind), [field.name for field in dataclasses.fields(kind)]
    else:
        return None
    return {name: Hint(hints.get(name, Any)) for name in names}


def _names(options: Iterable[Option]) -> str:
    return " | ".join(dict.fromkeys(option.name for option in options))
