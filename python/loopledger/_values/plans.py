"""Works out, once for each class, how its instances are kept and rebuilt. The extension calls these."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, MappingView, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

from .._core import Layout
from .._errors import NotRebuilt, Unkeepable, UnknownType
from .attributes import (
    added_attributes,
    attributes_beyond,
    require_equal,
    signature,
    slots_of,
)
from .codecs import Codecs, decoded
from .hints import Dumped
from .models import DataclassWay, ModelWay
from .names import Finder, loaded_class, noted_name
from .standard_types import Details, Way, way_of
from .tables import ArrowSource, write_table

Parts = tuple[str, object, object]
"""A value's kind, its note and its form."""

_WAYS_OUT: list[tuple[type | tuple[type, ...], str]] = [
    (memoryview, "Make it `bytes(value)`"),
    ((Iterator, MappingView), "Make it a list: `list(value)`"),
    (complex, "Write it as `[value.real, value.imag]`"),
    (
        object,
        "If it is data, make it a dataclass, or pass `codecs={Class: (encode, decode)}` to `load` or "
        "`build`. A client or a connection belongs in `deps`",
    ),
]


class ClassPlan(NamedTuple):
    """Tells the extension how to keep the instances of one class."""

    kind: type
    layout: Layout
    take_apart: Callable[[Any], Parts] | None = None
    is_dumped_alike: bool = False  # pydantic gives an instance the same form
    # The rest is for dataclasses and models.
    name: str = ""
    fields: Sequence[str] = ()
    attribute_count: int | None = None  # of an instance that has only its fields; None without `__dict__`
    is_regular: bool = False  # such an instance needs no details
    details: Callable[[Any], dict[str, Any]] | None = None
    always_dumps: bool = False
    dump: Callable[..., Any] | None = None


def plan_for(kind: type, codecs: Codecs | None) -> ClassPlan:
    """Returns the plan for a class. For one that can't be kept, `take_apart` raises with advice."""
    other = partial(ClassPlan, kind, Layout.Other)
    if codec := codecs and codecs.of(kind):
        return other(codec.take_apart)
    if kind is Dumped:
        name = noted_name(kind)
        return other(lambda field: ("object", [name, {"value": field.value}], field.form))
    if hasattr(kind, "get_secret_value"):
        return other(_refuse_secret)
    if way := _way_with_fields(kind):
        plan = ClassPlan(
            kind,
            Layout.Dataclass,
            None,
            False,
            noted_name(kind, with_bases=True),
            [*map(sys.intern, way.fields)],
            way.attribute_count,
            way.is_regular,
            way.details,
        )
        if isinstance(way, ModelWay):
            return plan._replace(layout=Layout.Model, always_dumps=way.always_dumps, dump=way.dump)
        return plan
    is_masked = issubclass(kind, loaded_class("numpy.ma", "MaskedArray"))
    if is_masked or kind in (*loaded_class("numpy", "ndarray"), *loaded_class("numpy", "memmap")):
        from .arrays import take_apart

        return ClassPlan(kind, Layout.Other if is_masked else Layout.Array, take_apart)
    if kind in (*loaded_class("pandas", "DataFrame"), *loaded_class("pandas", "Series")):
        from .frames import parts_of

        return ClassPlan(kind, Layout.Table, lambda table: ("table", parts_of(table), len(table)))
    if kind in (*loaded_class("pyarrow", "Table"), *loaded_class("pyarrow", "RecordBatch")):
        type_name = "arrow" if kind.__name__ == "Table" else "batch"
        return ClassPlan(
            kind,
            Layout.Table,
            lambda table: ("table", {"type": type_name, "ipc": write_table(table)}, len(table)),
        )
    if simple := way_of(kind):
        return other(_by_way(kind, simple), simple.is_dumped_alike)
    return other(_refuse)


def _way_with_fields(kind: type) -> DataclassWay | ModelWay | None:
    if issubclass(kind, loaded_class("pydantic.main", "BaseModel")):
        return ModelWay(kind)
    # An enum's members may be dataclasses, and a few dataclasses are mappings of their own fields.
    return DataclassWay(kind) if dataclasses.is_dataclass(kind) and not hasattr(kind, "__members__") else None


def _by_way(kind: type, way: Way) -> Callable[[Any], Parts]:
    tag, name, form = "set" if way.base in (set, frozenset) else "object", noted_name(kind), way.form
    added = way.base and added_attributes(kind, way.base)
    if not way.details and not added:
        return lambda value: (tag, name, form(value))

    def take_apart(value: Any) -> Parts:
        details = way.details(value) if way.details else {}
        if added and (attributes := added(value)):
            details["attributes"] = signature(attributes)
        return tag, [name, details] if details else name, form(value)

    return take_apart


def _refuse_secret(value: object) -> NoReturn:
    raise Unkeepable(
        "is a secret, and the ledger keeps and shows all that it is given. Pass it in `deps`, or encrypt it "
        "with a codec in `load(codecs=...)`"
    )


def _refuse(value: object) -> NoReturn:
    way_out = next(way for classes, way in _WAYS_OUT if isinstance(value, classes))
    if hasattr(value, "__await__"):
        way_out = "Await it first"
    raise UnknownType(f"is of type {type(value).__name__}, which the ledger can't keep. {way_out}")


def rebuild(kind: type, details: Details | None, form: Any) -> Any:
    """Makes an instance from its form and the details of its note."""
    try:
        return _rebuilder(kind)(form, details or {})
    except NotRebuilt:
        raise
    except Exception as error:
        raise NotRebuilt(f"a {kind.__name__} could not be rebuilt: {error!r}") from error


@lru_cache(maxsize=1024)
def _rebuilder(kind: type) -> Callable[[Any, Details], Any]:
    if kind is Dumped:
        return lambda _, details: details["value"]
    if with_fields := _way_with_fields(kind):
        return with_fields.rebuild
    if way := way_of(kind):
        return partial(_checked, way.rebuild, kind)
    raise NotRebuilt(f"{kind.__name__} is no longer a class that the ledger can rebuild")


def _checked(build: Callable[[type, Any, Details], Any], kind: type, form: Any, details: Details) -> Any:
    made = build(kind, form, details)
    if "attributes" in details:
        require_equal(kind, details["attributes"], signature(attributes_beyond(made, (), [*slots_of(kind)])))
    return made


def rebuild_set(note: str | list[Any], members: list[Any], finder: Finder) -> Any:
    if note == "set":
        return set(members)
    name, details = (note, None) if isinstance(note, str) else note
    return rebuild(finder[name], details, members)


def decode(note: list[Any], form: Any, codecs: Codecs | None, purpose: str) -> Any:
    """Rebuilds what a codec or `arrays` encoded. `purpose` is "read_only", "own" or "lists"."""
    if note[0] == "codec":
        return decoded(note[1], note[2], form, codecs)
    import numpy

    from . import arrays

    array = numpy.ma.MaskedArray(**note[1]) if note[0] == "masked" else arrays.rebuild(note[1], form)
    array.flags.writeable = purpose != "read_only"
    return array.tolist() if purpose == "lists" else array


def open_table(parts: dict[str, Any]) -> object:
    """Returns the source from which a kept table is handed out."""
    if "ipc" in parts:
        return ArrowSource(parts)
    from .frames import PandasSource

    return PandasSource(parts)
