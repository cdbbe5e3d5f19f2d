"""Copies a workflow that was given as a Python mapping to plain data, within the limits of a file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from .model import (
    MAX_BYTES,
    MAX_DIGITS,
    MAX_NESTING,
    TOO_BIG,
    TOO_BIG_FIX,
    TOO_DEEP,
    Location,
    Mistake,
    Unreadable,
)
from .wording import kind_of

_JSON_ONLY = "use text, finite numbers, true, false, null, lists and mappings"
_TOO_MANY_DIGITS = 10**MAX_DIGITS
_CONTAINERS = (dict, list, tuple, Mapping)


def read_python(value: object) -> tuple[Any, list[Mistake]]:
    """Returns a copy of `value`, with null for what has no JSON form, and the mistakes in it."""
    copier = _Copier()
    return copier.copy(value, ())[0], copier.mistakes


class _Copier:
    def __init__(self) -> None:
        self.mistakes: list[Mistake] = []
        self._size = 0
        # Like an anchor, a container that is used twice is copied once. Holding it keeps its id unique.
        self._copied: dict[int, tuple[object, Any, int, int]] = {}

    def copy(self, value: object, at: Location) -> tuple[Any, int]:
        """Returns the copy of `value`, and how deep it nests."""
        if isinstance(value, str) or not isinstance(value, _CONTAINERS):
            return self._scalar(value, at), 0
        copy: Any
        if id(value) in self._copied:
            _, copy, size, height = self._copied[id(value)]
            self._grow(size, at)
            self._check_depth(at, height)
            return copy, height
        self._check_depth(at, 1)
        size_before, tallest = self._size, 0
        self._grow(2, at)
        if isinstance(value, (dict, Mapping)):  # the first is quicker to tell
            copy = {}
            for key, item in value.items():
                if type(key) is str and type(item) is str and key.isascii() and item.isascii():  # as most are
                    copy[key] = item
                    self._grow(len(key) + len(item) + 2, (*at, key))
                elif not isinstance(key, str):
                    self.mistakes.append(
                        Mistake(f"a key must be text, not {kind_of(key)}", "use `str(key)`", at)
                    )
                elif (name := self._scalar(key, at)) is not None:
                    copy[name], height = self.copy(item, (*at, name))
                    tallest = max(tallest, height)
        else:
            copy = [None] * len(value)
            for index, item in enumerate(value):
                copy[index], height = self.copy(item, (*at, index))
                tallest = max(tallest, height)
        self._copied[id(value)] = (value, copy, self._size - size_before, tallest + 1)
        return copy, tallest + 1

    def _scalar(self, value: object, at: Location) -> Any:
        if isinstance(value, str):
            try:
                self._grow(len(value.encode()) + 1, at)
                return str.__str__(value)  # also of a subclass, such as an enum
            except UnicodeEncodeError:
                problem = "text with a lone surrogate"
        elif value is None or isinstance(value, bool):
            self._grow(4, at)
            return value
        elif isinstance(value, int) and abs(value) < _TOO_MANY_DIGITS:
            self._grow(value.bit_length() // 4 + 2, at)
            return int(value)
        elif isinstance(value, float) and math.isfinite(value):
            self._grow(4, at)
            return float(value)
        elif isinstance(value, int | float):
            problem = f"a number that is not finite, or has more than {MAX_DIGITS:,} digits,"
        else:
            problem = kind_of(value)
        self.mistakes.append(Mistake(f"{problem} can't be part of a workflow", _JSON_ONLY, at))
        return None

    def _grow(self, size: int, at: Location) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise Unreadable(Mistake(TOO_BIG, TOO_BIG_FIX, at))

    def _check_depth(self, at: Location, height: int) -> None:
        if len(at) + height > MAX_NESTING:
            raise Unreadable(Mistake(TOO_DEEP, "does one of them contain itself?", at))
