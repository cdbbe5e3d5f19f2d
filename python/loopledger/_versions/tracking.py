"""Tells what steps write to their data from what the user edits, for the life of the process.

What changes while runs are watched was written by steps, and the data goes on counting as it was before.
Any other change is an edit.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary, finalize

from .._driving import RLock
from .contents import ATOMS, Reading

Holder = dict[str, Any] | Callable[[str], Any]
"""A namespace, or a function that gives the value for a name."""


class Lock:
    """Guards all tracking. A forked process gets a new one, since its holder may not have come along."""

    current = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Lock, "current", RLock()))


class Written:
    """Data that steps have written to."""

    def __init__(self, before: Reading) -> None:
        self.counted = self.last = before
        self.steady = before.pieces  # what steps have left alone
        self.files: dict[str, int] = {}  # the digests of the files whose contents it may hold


# By the id of an object that was changed in place, or of the place that got another one; and by its name.
_written: WeakValueDictionary[tuple[int, str], Written] = WeakValueDictionary()
# By the id of a module, function or class. They keep the entries alive from one workflow to the next.
_anchors: dict[int, dict[str, Written]] = {}


class Slot:
    """A place that holds a value which counts, such as a global or a default."""

    is_watched = True  # each run checks that it holds the same object

    def __init__(self, label: str, holder: Holder, name: str, place: object, owner: object) -> None:
        """`place` is the object that has the name. Steps' writes are remembered while `owner` lives."""
        self.label, self.holder, self.name = label, holder, name
        self._place, self._owner, self.key = place, owner, (id(place), name)
        self.value = self._get()
        self._entry: Written | None = None

    def _get(self) -> Any:
        return self.holder.get(self.name) if isinstance(self.holder, dict) else self.holder(self.name)

    @property
    def written(self) -> Written | None:
        return _written.get(self.key) or _written.get((id(self.value), self.name))

    @property
    def is_rebound_by_steps(self) -> bool:
        return self.key in _written

    @property
    def holds_a_definition(self) -> bool:
        return bool(self.counted.definitions) and self.counted.definitions[0] is self.value

    @property
    def can_change(self) -> bool:
        return type(self.value) not in ATOMS and not self.holds_a_definition

    def begin(self, reading: Reading) -> None:
        """Takes the value's first reading. If steps have not left it like this, the user has edited it."""
        self.first = self.counted = reading
        if entry := self.written:
            if entry.last.digest != reading.digest:
                entry.steady = reading.pieces - (entry.last.pieces - entry.steady)
                entry.counted = entry.last = reading
            self.counted = entry.counted
            self._anchor(entry)

    def settle(self, read: Callable[[Slot, Any], Reading], assigned: Iterable[str], is_sure: bool) -> None:
        """Puts a change down to steps. Only names among `assigned` can have got another object from them.

        Unless `is_sure`, the user's code has run too, so what steps had left alone must still be there.
        """
        value, entry = self._get(), self.written
        is_rebound = value is not self.value
        if self.name not in assigned if is_rebound else not (self.can_change or entry):
            return
        reading = read(self, value)
        if reading.digest == (entry.last if entry else self.first).digest:
            return
        if is_sure or (entry.steady <= reading.pieces if entry else is_rebound):
            entry = entry or Written(self.first)
            entry.last, entry.steady = reading, entry.steady & reading.pieces
            _written[id(self._place if is_rebound or not self.is_watched else value), self.name] = entry
            self._anchor(entry)

    def _anchor(self, entry: Written) -> None:
        self._entry = entry
        with suppress(TypeError):  # the owner has no weak references
            if id(self._owner) not in _anchors:
                finalize(self._owner, _anchors.pop, id(self._owner))
            _anchors.setdefault(id(self._owner), {})[self.name] = entry


class Variable(Slot):
    """An environment variable. Steps hardly change one in every run, so each run goes on checking it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the variable {name}", os.environ.get, name, os.environ, os)

    @property
    def is_rebound_by_steps(self) -> bool:
        return False

    def settle(self, read: Callable[[Slot, Any], Reading], assigned: Iterable[str], is_sure: bool) -> None:
        if is_sure:
            super().settle(read, [self.name], is_sure)
            self.value = self._get()
