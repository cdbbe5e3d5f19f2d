"""Names classes in notes, and finds them again. Nothing is ever imported because a note names it."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from weakref import ref
from zlib import crc32

from .._errors import NotLoaded, NotRebuilt

_ROOT_MODULES = ("builtins", "abc", "enum", "typing", "pydantic.main", "pydantic.root_model")
_SIGNS = re.compile("#|<(?!locals>)")
_FIELDS = ("__pydantic_fields__", "__dataclass_fields__", "_fields", "__members__")
_seen: dict[str, list[tuple[ref[type], str]]] = {}  # the latest last, each with its mark


def loaded_class(module: str, name: str) -> tuple[type, ...]:
    """Returns a library's class in a tuple for `issubclass`, or () if the library is not imported."""
    found = getattr(sys.modules.get(module), name, None)
    return () if found is None else (found,)


def name_of(kind: type) -> str:
    if kind.__module__ == "builtins":
        return kind.__qualname__
    # A worker process knows the main module by another name, and private modules move between releases.
    module = "__main__" if kind.__module__ == "__mp_main__" else kind.__module__.partition("._")[0]
    # A generic model's name spells out its arguments, with signs that have a meaning in notes.
    return f"{module}:{_SIGNS.sub('', kind.__qualname__)}"


def _mark(kind: type) -> str:
    """Returns a checksum of a class's field names, if its name alone doesn't find it, as for local ones."""
    fields = next(filter(None, (getattr(kind, name, None) for name in _FIELDS)), None)
    if not isinstance(fields, Collection) or _found_under(name_of(kind)) is kind:
        return ""
    return f"{crc32(ascii([*fields]).encode()):x}"


def noted_name(kind: type, *, with_bases: bool = False) -> str:
    """Returns the name for a class's notes. By its bases, a reader that lacks it can still match it."""
    name, mark = name_of(kind), _mark(kind)
    namesakes = _seen.setdefault(name, [])  # changed in place, since other threads may add theirs
    outdated = [each for each in namesakes.copy() if each[0]() in (None, kind)]
    namesakes.append((ref(kind), mark))
    for each in outdated:
        with suppress(ValueError):
            namesakes.remove(each)
    bases = [base for base in kind.__mro__[1:] if with_bases and base.__module__ not in _ROOT_MODULES]
    own = name.replace("<locals>", "()") + (mark and f"#{mark}")
    return "<".join([own, *(base.__name__ for base in bases)])


class Finder(dict[str, type]):
    """Maps noted names to classes. Of several with one name, it prefers those that an annotation asks for."""

    def __init__(self, wanted: Collection[type] = ()) -> None:
        self.wanted = tuple(wanted)
        self._chosen: dict[str, tuple[object, ref[type]]] = {}  # each until another namesake is seen

    def __missing__(self, noted: str) -> type:
        name, _, mark = noted.partition("<")[0].replace("()", "<locals>").partition("#")
        latest = _seen.get(name, [])[-1:]
        then, chosen = self._chosen.get(noted, (None, None))
        if chosen and then == latest and (kind := chosen()):
            return kind
        kind = self._choose(noted, name, mark)
        if latest:
            self._chosen[noted] = latest, ref(kind)
        return kind

    def _choose(self, noted: str, name: str, mark: str) -> type:
        if asked := [kind for kind in self.wanted if name_of(kind) == name]:
            if len(asked) > 1 and len(asked := [kind for kind in asked if _mark(kind) == mark]) != 1:
                raise NotRebuilt(
                    f"its annotation has several classes named `{name}`, and their fields don't tell which "
                    "one this was. Give each a `__qualname__` of its own"
                )
            return self.setdefault(noted, asked[0])
        seen = [(kind, its_mark) for each, its_mark in _seen.get(name, [])[::-1] if (kind := each())]
        seen = seen or [(kind, _mark(kind)) for kind in _defined(name)]
        known = [kind for kind, _ in sorted(seen, key=lambda each: each[1] != mark)]
        related = (kind for kind in known if self.wants(kind))
        # A class may have moved to another module since, as a script's does when it is imported.
        moved = (kind for kind in self.wanted if kind.__qualname__ == name.partition(":")[2])
        if found := next(related, None) or next(iter(known), None) or next(moved, None):
            return found
        raise NotLoaded(f"its class `{name}` is not loaded in this process. Import it first")

    def wants(self, kind: type) -> bool:
        return any(base in self.wanted for base in kind.__mro__[:-1])

    def wants_a_base_of(self, noted: str) -> bool:
        return any(kind.__name__ in noted.split("<")[1:] for kind in self.wanted)


_ANY_CLASS = Finder()


def loaded_classes() -> Finder:
    return _ANY_CLASS


def _found_under(name: str) -> object:
    module, _, path = name.rpartition(":")
    found: object = sys.modules.get(module or "builtins")
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr` may import
    return found


def _defined(name: str) -> Iterator[type]:
    if isinstance(found := _found_under(name), type):
        yield found
        return
    path = name.rpartition(":")[2]
    unvisited, visited = [object], set[int]()
    while unvisited:
        for kind in type.__subclasses__(unvisited.pop()):
            if id(kind) not in visited:
                visited.add(id(kind))
                unvisited.append(kind)
                if kind.__qualname__ == path and name_of(kind) == name:
                    yield kind
