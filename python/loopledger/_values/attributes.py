"""Finds the attributes that an object has beyond its fields or items.

They may be private, so they are never stored. Their digests are, to check a rebuilt object against.
"""

from __future__ import annotations

import pickle
from collections import UserDict, UserList
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from types import FunctionType
from typing import Any
from zlib import crc32

from .. import _core
from .._errors import InputError, NotRebuilt

_NO_STATE = ("__dict__", "__weakref__", "__orig_class__")
_MOST_PARTS = 10_000_000  # without a memo, parts that are shared count each time


def slots_of(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        slots = vars(base).get("__slots__", ())
        yield from (name for name in ([slots] if isinstance(slots, str) else slots) if name not in _NO_STATE)


def attributes_beyond(value: object, known: Collection[str], slots: Collection[str] = ()) -> dict[str, Any]:
    found = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {
        name: attribute
        for name, attribute in (found | getattr(value, "__dict__", {})).items()
        if name not in known
        and name not in _NO_STATE
        and not isinstance(getattr(type(value), name, None), cached_property)
    }


def added_attributes(kind: type, base: type) -> Callable[[Any], dict[str, Any]] | None:
    """Returns a function that finds the attributes which `kind` adds to `base`, or None if it adds none."""
    known = {*slots_of(base), *(["data"] if base in (UserDict, UserList) else ())}
    slots = [name for name in slots_of(kind) if name not in known]

    def find(value: Any) -> dict[str, Any]:
        has_any = slots or (value.__dict__ and value.__dict__ is not value)
        return attributes_beyond(value, known, slots) if has_any else {}

    return find if slots or kind.__dictoffset__ else None


def signature(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {name: digest_or_class(attribute) for name, attribute in attributes.items()}


def digest_or_class(value: object) -> str:
    """Returns a value's digest or, if the ledger can't keep it, its class and a checksum of its state."""
    try:
        return _core.digest(value)
    except InputError:
        return f"{type(value).__name__} {_StateChecksum.of(value)}"


class _StateChecksum(pickle.Pickler):
    """Sums up the pickled state of an object of an unknown class, such as a fitted estimator."""

    def __init__(self) -> None:
        super().__init__(self, protocol=4)
        self.fast = True  # so that it doesn't matter which equal parts are one object
        self._sum = self._parts = 0

    @classmethod
    def of(cls, value: object) -> int | None:
        """Returns the checksum, or None if the object can't be pickled. Such a resource equals a new one."""
        checksum = cls()
        try:
            checksum.dump(value)
        except Exception:
            return None
        return checksum._sum

    def write(self, data: bytes) -> None:
        self._sum = crc32(data, self._sum)

    def persistent_id(self, part: Any) -> str | None:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise pickle.PicklingError
        if type(part) in (set, frozenset):  # their order differs between processes
            return str(sorted(map(digest_or_class, part)))
        return part.__qualname__ if isinstance(part, type | FunctionType) else None


def require_equal(kind: type, then: Mapping[str, str], now: Mapping[str, str]) -> None:
    if differing := [name for name in then if then[name] != now.get(name)]:
        raise NotRebuilt(
            f"a {kind.__name__} is rebuilt by its constructor, and its attribute `{differing[0]}` came out "
            "different. Make that a field, or give the class a codec in `load(codecs=...)`"
        )
