"""Takes apart and rebuilds the classes whose form is a scalar, a list or a dict, such as enums and times."""

from __future__ import annotations

import datetime as dt
import enum
import math
import sys
from collections import OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import methodcaller, or_
from pathlib import PurePath
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from .._errors import NotLoaded, NotRebuilt, Unkeepable
from .models import no_default
from .names import loaded_class, loaded_classes, noted_name

Details = dict[str, Any]
_LONGEST_RANGE = 50_000_000
_TEXTS = (
    ("uuid", "UUID"),
    ("pydantic.networks", "AnyUrl"),
    *(("ipaddress", f"IPv{version}{kind}") for version in "46" for kind in ("Address", "Network")),
)


class Way(NamedTuple):
    """The functions that take a class's instances apart and rebuild them."""

    form: Callable[[Any], Any]
    rebuild: Callable[[Any, Any, Details], Any]  # from the class, the form and the details
    details: Callable[[Any], Details] | None = None
    is_dumped_alike: bool = False  # pydantic gives it the same form
    base: type | None = None  # what a subclass adds to this is no part of the form, and must come back


def way_of(kind: type) -> Way | None:
    ways: list[tuple[Any, Way | None]] = [
        *((base, Way(_as_array, _as_subclass, base=base)) for base in loaded_class("numpy", "ndarray")),
        *((base, Way(_members_of, _filled_set, base=base)) for base in (set, frozenset)),
        (enum.Enum, Way(lambda member: member._value_, _member, _member_name, is_dumped_alike=True)),
        (loaded_class("numpy", "generic"), _numpy_scalars(kind)),
        (
            (*loaded_class("pandas.api.typing", "NAType"), *loaded_class("pandas.api.typing", "NaTType")),
            _MISSING,
        ),
        (float, _built_in(float, float.__float__)),
        (int, _built_in(int, int.__int__)),
        (str, _built_in(str, str.__str__)),
        (bytes, _built_in(bytes, bytes.__bytes__)),
        (bytearray, Way(bytes, _called)),
        (tuple, Way(list, _tuple, _field_names(kind), base=tuple)),
        (deque, Way(list, _deque, _longest, base=deque)),
        (range, Way(_members, lambda _, __, details: range(*details["range"]), _bounds)),
        (defaultdict, Way(dict, _defaultdict, _factory, base=defaultdict)),
        *((base, Way(dict, _filled, base=base)) for base in (dict, UserDict)),
        (Mapping, Way(dict, _filled)),
        *((base, Way(list, _filled, base=base)) for base in (list, UserList)),
        *(
            (base, Way(methodcaller("isoformat"), _moment, _zone, base=base))
            for base in (dt.datetime, dt.time)
        ),
        (
            dt.date,
            Way(
                dt.date.isoformat,
                lambda kind, text, _: kind.fromisoformat(text),
                is_dumped_alike=True,
                base=dt.date,
            ),
        ),
        (dt.timedelta, Way(lambda span: span.total_seconds(), _span, _exact_span)),
        (
            (PurePath, *(each for name in _TEXTS for each in loaded_class(*name))),
            Way(str, _called, is_dumped_alike=True),
        ),
        (loaded_class("decimal", "Decimal"), Way(_decimal_form, _decimal, _unless_finite)),
    ]
    return next((way for classes, way in ways if issubclass(kind, classes)), None)


def _called(kind: Any, form: Any, _: Details) -> Any:
    return kind(form)


_MISSING = Way(
    lambda _: None, lambda kind, *_: getattr(sys.modules["pandas"], kind.__name__.removesuffix("Type"))
)


def _built_in(base: Any, form: Callable[[Any], Any]) -> Way:
    def rebuild(kind: type, form: Any, details: Details) -> Any:
        return _called(kind, form, details) if "attributes" in details else base.__new__(kind, form)

    return Way(form, rebuild, is_dumped_alike=True, base=base)


def _numpy_scalars(kind: type) -> Way | None:
    if not issubclass(kind, loaded_class("numpy", "generic")):
        return None
    import numpy

    def as_bytes(scalar: Any) -> Details:
        return {"dtype": scalar.dtype.str, "bytes": scalar.tobytes().hex()}

    def from_bytes(_: type, __: Any, details: Details) -> Any:
        return numpy.frombuffer(bytes.fromhex(details["bytes"]), details["dtype"])[0]

    if issubclass(kind, numpy.void | numpy.clongdouble):
        return None
    if issubclass(kind, numpy.complexfloating):
        return Way(lambda z: [float(z.real), float(z.imag)], lambda kind, form, _: kind(complex(*form)))
    if issubclass(kind, numpy.longdouble):
        return Way(
            float, lambda kind, _, details: kind(details["text"]), lambda number: {"text": str(number)}
        )
    if issubclass(kind, numpy.datetime64 | numpy.timedelta64):
        return Way(str if issubclass(kind, numpy.datetime64) else numpy.generic.item, from_bytes, as_bytes)
    return Way(float if issubclass(kind, float) else numpy.generic.item, _called)


def _member_name(member: enum.Enum) -> Details:
    """Notes a member's name, since its number may mean another member after a deploy, as with `auto()`."""
    return {"name": member._name_} if member._name_ and not isinstance(member._value_, str) else {}


def _member(kind: Any, value: Any, details: Details) -> Any:
    name, members = details.get("name"), kind.__members__
    if name is None:
        return kind(value)
    if name in members:
        return members[name]
    if all(part in members for part in name.split("|")):
        return reduce(or_, (members[part] for part in name.split("|")))
    with suppress(ValueError):  # one that its class makes on demand
        if (made := kind(value)).name == name:
            return made
    raise NotRebuilt(f"{kind.__name__} no longer has the member `{name}`. Keep that name as an alias")


def _field_names(kind: type) -> Callable[[Any], Details] | None:
    names = " ".join(getattr(kind, "_fields", ()))
    return (lambda _: {"names": names}) if names else None


def _tuple(kind: Any, items: list[Any], details: Details) -> Any:
    fields = getattr(kind, "_fields", ())
    if fields and details.get("names") not in (None, " ".join(fields)):
        known = getattr(kind, "_field_defaults", {}) | dict(zip(details["names"].split(), items, strict=True))
        if gained := [name for name in fields if name not in known]:
            raise no_default(kind, gained[0])
        items = [known[name] for name in fields]
    with suppress(TypeError):  # one that is written in C has only its constructor
        if "attributes" not in details:
            return tuple.__new__(kind, items)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _as_array(array: Any) -> Any:
    return sys.modules["numpy"].asarray(array)


def _as_subclass(kind: type, array: Any, _: Details) -> Any:
    return array.view(kind)


def _members_of(members: set[Any]) -> list[Any]:
    """Lists a set's members, with those that have a natural order sorted. The extension orders the rest."""
    if set(map(type, members)) in ({str}, {int}, {bytes}):
        return sorted(members)
    numbers: list[Any] = []
    others: list[Any] = []
    for each in members:
        is_number = type(each) in (int, float) and each == each
        (numbers if is_number else others).append(each)
    return sorted(numbers) + others


def _filled_set(kind: Any, members: list[Any], details: Details) -> Any:
    if "attributes" in details:
        return kind(members)
    if issubclass(kind, frozenset):
        return frozenset.__new__(kind, members)
    made: set[Any] = set.__new__(kind)
    set.update(made, members)
    return made


def _longest(queue: deque[Any]) -> Details:
    return {} if queue.maxlen is None else {"maxlen": queue.maxlen}


def _deque(kind: type[deque[Any]], items: list[Any], details: Details) -> Any:
    queue = kind() if "attributes" in details else deque.__new__(kind)
    deque.__init__(queue, items, details.get("maxlen"))
    return queue


def _members(numbers: range) -> list[int]:
    if numbers[_LONGEST_RANGE:]:
        raise Unkeepable("is a range too long to keep as a list. Pass on its start and its stop")
    return list(numbers)


def _bounds(numbers: range) -> Details:
    return {"range": [numbers.start, numbers.stop, numbers.step]}


def _factory(mapping: defaultdict[Any, Any]) -> Details:
    factory = mapping.default_factory
    return {} if factory is None else {"factory": noted_name(factory) if isinstance(factory, type) else None}


def _defaultdict(kind: Any, entries: dict[Any, Any], details: Details) -> Any:
    mapping: defaultdict[Any, Any] = kind() if "attributes" in details else defaultdict.__new__(kind)
    mapping.clear()
    mapping.update(entries)
    with suppress(NotLoaded):  # without one it is still equal
        mapping.default_factory = loaded_classes()[details["factory"]] if details.get("factory") else None
    return mapping


def _filled(kind: Any, form: Any, details: Details) -> Any:
    base: Any = next((base for base in (OrderedDict, dict, list) if issubclass(kind, base)), None)
    if base and "attributes" not in details:
        made = base.__new__(kind)
        base.__init__(made, form)
        return made
    made = kind(form)
    if len(made) != len(form):
        raise NotRebuilt(f"a {kind.__name__} is rebuilt by its constructor, and came out with other items")
    return made


def _decimal_form(number: Any) -> str | float:
    return str(number) if number.is_finite() else math.nan if number.is_nan() else float(number)


def _unless_finite(number: Any) -> Details:
    return {} if number.is_finite() else {"text": str(number)}


def _decimal(kind: Any, form: str | float, details: Details) -> Any:
    return kind(details.get("text", form))


def _zone(moment: dt.datetime | dt.time) -> Details:
    """Notes what ISO 8601 text leaves out: the zone's name, the fold, and pandas' unit."""
    found: dict[str, Any] = {"fold": 1} if moment.fold else {}
    tz = moment.tzinfo
    # zoneinfo and pytz tell a zone's name. dateutil has no public way, so its file's name is read.
    # Should that go, the time is kept with its offset.
    key = (
        getattr(tz, "key", None)
        or getattr(tz, "zone", None)
        or getattr(tz, "_filename", "").partition("zoneinfo/")[2]
    )
    if key:
        found["zone"] = key
    elif isinstance(tz, dt.timezone) and tz.tzname(None) != dt.timezone(tz.utcoffset(None)).tzname(None):
        found["zone_name"] = tz.tzname(None)
    if unit := getattr(moment, "unit", None):
        found["unit"] = unit
    return found


def _moment(kind: Any, text: str, details: dict[str, Any]) -> Any:
    # pandas' `fromisoformat` drops the nanoseconds.
    read = kind(text).as_unit(details["unit"]) if "unit" in details else kind.fromisoformat(text)
    fold = details.get("fold", 0)
    if "zone_name" in details:
        return read.replace(tzinfo=dt.timezone(read.utcoffset(), details["zone_name"]), fold=fold)
    if "zone" not in details:
        return read.replace(fold=fold) if fold else read
    try:
        tz = ZoneInfo(details["zone"])
    except (KeyError, ValueError):
        raise NotRebuilt(
            f"this machine doesn't know the time zone {details['zone']!r}. Install `tzdata`"
        ) from None
    placed = read.replace(tzinfo=tz, fold=fold)
    return placed if placed.utcoffset() == read.utcoffset() else read.astimezone(tz)


def _exact_span(span: dt.timedelta) -> dict[str, Any]:
    if unit := getattr(span, "unit", None):
        return {"count": int(span.asm8.view("i8")), "unit": unit}  # type: ignore[attr-defined]
    is_exact = abs(span.days) < 10_000 and dt.timedelta(seconds=span.total_seconds()) == span
    return {} if is_exact else {"parts": [span.days, span.seconds, span.microseconds]}


def _span(kind: Any, seconds: float, details: dict[str, Any]) -> Any:
    if "unit" in details:
        import numpy

        return kind(numpy.timedelta64(details["count"], details["unit"]))
    return kind(*details["parts"]) if "parts" in details else kind(seconds=seconds)
