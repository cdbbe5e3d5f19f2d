"""Tells what steps write to their data from what the user edits, for the life of the process.

What changes while runs are watched was written by steps, and the data goes on counting as it was before.
Any other change is an edit.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from types import CellType
from typing import Any
from weakref import WeakValueDictionary, finalize

from .._core import Watch
from .._driving import RLock, after_fork
from .contents import ATOMS, Reading, cell_contents
from .origins import Project
from .spelling import is_secret_variable, secrets_in_environment

Holder = dict[str, Any] | CellType | Callable[[str], Any]
"""A namespace, or a function that gives the value for a name."""


class Lock:
    """Guards all tracking. A forked process gets a new one, since its holder may not have come along."""

    current = RLock()


after_fork(lambda: setattr(Lock, "current", RLock()))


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
        self.is_variable = place is os.environ
        self.value = self._get()
        self._entry: Written | None = None
        self.offered: dict[str, int] = {}  # the files that calls under way have read, and may put here

    def _get(self) -> Any:
        if isinstance(self.holder, CellType):
            return cell_contents(self.holder)
        return self.holder.get(self.name) if isinstance(self.holder, dict) else self.holder(self.name)

    @property
    def written(self) -> Written | None:
        return _written.get(self.key) or _written.get((id(self.value), self.name))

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
            if not reading.is_like(entry.last):
                entry.steady = reading.pieces - (entry.last.pieces - entry.steady)
                entry.counted = entry.last = reading
            self.counted = entry.counted
            self._anchor(entry)

    def settle(self, survey: Survey, is_sure: bool) -> None:
        """Puts a change down to steps. Only names that their code assigns can have got another object.

        Unless `is_sure`, the user's code has run too, so what steps had left alone must still be there.
        """
        value, entry = self._get(), self.written
        is_rebound = value is not self.value
        if not (
            (self.is_variable or self.name in survey.assigned) if is_rebound else self.can_change or entry
        ):
            return
        reading = survey.read(self.name, value)
        if reading.is_like(entry.last if entry else self.first):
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


class Survey:
    """The slots that a workflow's executors name, as they are at one time. Each is read once."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.slots: dict[tuple[int, str], Slot] = {}
        self.variables_set: set[str] = set()  # the globals that the code assigns
        self.assigned: set[str] = set()  # those, and the attributes that it assigns
        self._secrets = secrets_in_environment()
        self.none = self.read("", None).digest

    def read(self, name: str, value: Any) -> Reading:
        return Reading("secret" if is_secret_variable(name, value) else value, self.project, self._secrets)

    def slot(self, label: str, holder: Holder, name: str, place: object, owner: object) -> Slot:
        if (slot := self.slots.get((id(place), name))) is None:
            slot = Slot(label, holder, name, place, owner)
            slot.begin(self.read(name, slot.value))
            self.slots[slot.key] = slot
        return slot

    def fixed(self, label: str, value: Any, owner: object, name: str) -> Slot:
        """Returns a slot for a part of `owner` that can change only in place, such as a default."""
        slot = self.slot(label, {f"<{name}>": value}, f"<{name}>", owner, owner)
        slot.is_watched = False
        return slot

    def settle(self, is_sure: bool) -> None:
        """Puts down to steps what has changed since the survey, as `Slot.settle` does."""
        for slot in list(self.slots.values()):
            if is_sure or (not slot.is_variable and (slot.written or slot.name in self.variables_set)):
                slot.settle(self, is_sure)
                slot.value = os.environ.get(slot.name) if slot.is_variable else slot.value

    def watch(self) -> Watch:
        """Returns a check that the environment, and the globals that no step assigns, are as they were."""
        slots = (
            each for each in self.slots.values() if each.is_watched and each.name not in self.variables_set
        )
        return Watch([(s.holder, s.name, s.value) for s in slots if s.is_variable or s.key not in _written])
