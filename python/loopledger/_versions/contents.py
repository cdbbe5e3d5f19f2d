"""Hashes any object by its value. The walk is in Rust, and this takes objects apart as `pickle` would.

The user's functions, classes and modules stand in the hash by name. They are listed for `reach` to follow.
"""

import copyreg
import gc
import os
from contextlib import suppress
from functools import cached_property
from inspect import unwrap
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, Self

from .._core import buffer_digest, file_digest, walk_value
from .bytecode import code_digest, names_in
from .origins import Project, module_of, package_of
from .spelling import SECRET_KEYS, is_secret_entry, without_credentials

ATOMS: frozenset[type] = frozenset({type(None), bool, int, float, complex, str, bytes})
_SHORTEST_SECRET_IN_TEXT = 8

# Objects of these modules, and pools of connections, hold the state of a process and no settings.
_OF_THE_PROCESS = {
    *("_thread", "threading", "queue", "_queue", "asyncio", "_asyncio", "concurrent", "multiprocessing"),
    *("subprocess", "socket", "ssl", "selectors", "weakref", "_weakrefset", "_contextvars", "logging"),
    *("os", "tempfile", "itertools"),
}
_PROGRESS_BARS = ("tqdm.", "rich.progress")
_POOLS = ("Pool", "PoolManager", "Connector")
# A class with one of these does its work when it is pickled: a proxy, or Django's `QuerySet`.
_OF_THE_LAZY = ("__class__", "_fetch_all")

_Parts = tuple[str, list[Any], dict[str, Any] | None]
"""What kind of thing an object is, the values that it is made of, and its attributes."""


class Reading:
    """What one value held at one time. Neither the project's folder nor `secrets` count in its texts."""

    def __init__(self, value: Any, project: Project, secrets: list[str]) -> None:
        self.definitions: list[Any] = []  # the user's functions, classes and modules
        self.cached: list[FunctionType] = []  # the functions whose results it keeps
        self.packages: set[str] = set()
        self.trusted: list[str] = []  # the classes of the objects that can't be looked into
        self.has_paths = False  # it holds a `Path`, or that class
        self._project, self._secrets, self._bytes = project, list(secrets), 0
        self._memos: dict[type, set[str]] = {}  # of each ordinary class, the names of its cached properties
        self.digest, self._pieces, self.capitals = walk_value(value, self, SECRET_KEYS)
        self.size = len(self._pieces) // 8 + self._bytes // 1000  # roughly the microseconds that it took

    @cached_property
    def pieces(self) -> frozenset[int]:
        """A hash of each two plain values that stand side by side, and the id of each definition."""
        return frozenset(memoryview(self._pieces).cast("Q")).union(map(id, self.definitions))

    def is_like(self, other: Self) -> bool:
        """Compares two readings. The digest has only the names of definitions, and two may share one."""
        return (self.digest, *map(id, self.definitions)) == (other.digest, *map(id, other.definitions))

    def hides(self, key: str, value: object) -> bool:
        """Tells the walk whether an entry is a secret, which then is left out of other texts too."""
        if is_secret_entry(key, value) and type(value) is str and len(value) >= _SHORTEST_SECRET_IN_TEXT:
            self._secrets.append(value)
        return is_secret_entry(key, value)

    def needles(self) -> list[str]:
        """Tells the walk what a text must contain, if not a URL, for `cleaned` to change it."""
        return [*self._secrets, self._project.folder]

    def cleaned(self, text: str) -> str:
        for secret in self._secrets:
            if text == secret or len(secret) >= _SHORTEST_SECRET_IN_TEXT:
                text = text.replace(secret, "<secret>")
        text = without_credentials(text) + os.sep
        return text.replace(self._project.folder + os.sep, f"<project>{os.sep}").removesuffix(os.sep)

    def parts(self, value: Any) -> _Parts:
        """Takes apart, for the walk, what is no list, tuple or dict."""
        try:
            return self._reduced(value) if type(value) in self._memos else self._special(value)
        except Exception:  # it refuses to be pickled
            return self._on_trust(value, self._without_memos(type(value), attributes_of(value)))

    def _special(self, value: Any) -> _Parts:
        kind = type(value)
        name, module = kind.__name__, str(kind.__module__).partition(".")[0]
        if kind is FunctionType or issubclass(kind, type | ModuleType):
            return self._definition(value)
        if kind is MethodType or kind is type(len):
            return self._method(value)
        if kind is CodeType:
            return "code", [code_digest(value)], None
        if kind is MappingProxyType or (name, module) == ("frozendict", "builtins"):
            return "mapping", [dict(value)], None
        if kind in (property, classmethod, staticmethod):
            return name, [getattr(value, each, None) for each in ("__func__", "fget", "fset", "fdel")], None
        if kind is memoryview or (name, module) == ("PickleBuffer", "pickle"):
            view = value.raw() if kind is not memoryview else value if value.c_contiguous else value.tobytes()
            self._bytes += len(view)
            return "buffer", [buffer_digest(view)], None
        if issubclass(kind, set | frozenset) or name.startswith("HashTrie"):  # as in jsonschema
            members = list(value.items() if name == "HashTrieMap" else value)
            members = members if ATOMS.issuperset(map(type, members)) else sorted(members, key=_sketch)
            return f"{name} set", [*members, kind, attributes_of(value)], None
        is_display = "Logger" in name or str(kind.__module__).startswith(_PROGRESS_BARS)
        if hasattr(kind, "get_secret_value") or (is_display and not self._is_own(kind)):
            return "left out", [], None
        if module == "loopledger" and (versioned := getattr(kind, "_versioned", None)):
            return name, [versioned(value)], None
        if module == "pathlib":
            self.has_paths = True
            return "path", [str(value)], None
        if (module in _OF_THE_PROCESS or name.endswith(_POOLS)) and not self._is_own(kind):
            return self._on_trust(value, None)
        if any(sign in vars(base) for base in kind.__mro__[:-1] for sign in _OF_THE_LAZY):
            raise TypeError("a lazy object is never forced")
        if hasattr(kind, "__array_interface__"):
            return self._memory_map(value) or self._reduced(value)
        if callable(value) or _is_memo(value):
            label, parts, attributes = self._reduced(value)
            return label, parts + self._cached_results(value), attributes
        self._memos[kind] = self._memos_of(kind)
        return self._reduced(value)

    def _is_own(self, definition: Any) -> bool:
        return self._project.owns(attributes_of(module_of(definition)))

    def _definition(self, value: Any) -> _Parts:
        is_module, is_function = isinstance(value, ModuleType), type(value) is FunctionType
        home = attributes_of(value if is_module else module_of(value))
        name = home.get("__name__", "") if is_module else value.__qualname__
        namespace = value.__globals__ if is_function else home
        is_named = is_module or home.get(name) is value
        is_made = not is_named and any(hasattr(value, f"__{of}_fields__") for of in ("dataclass", "pydantic"))
        if is_made or self._project.owns(namespace):
            self.definitions.append(value)
            return "own", [name], None
        if not is_function or (is_named and not self._is_own(value)):
            return self._installed(namespace, name)
        # A library has made this function, usually as the wrapper of one of the user's.
        held = [cell_contents(cell) for cell in value.__closure__ or ()]
        held += [value.__defaults__, self._cached_results(value)]
        return "wrapper", [self._installed(namespace, value.__code__.co_qualname), *held], vars(value)

    def _method(self, method: Any) -> _Parts:
        owner, name = method.__self__, getattr(method, "__name__", "")
        home = attributes_of(owner if isinstance(owner, ModuleType) else module_of(type(owner)))
        if owner is None or (home.get(name) is method and not self._project.owns(home)):
            return self._installed(home, name)  # such as `random.choice`, whose generator is seeded anew
        return "method", [getattr(method, "__func__", name), owner], None

    def _installed(self, namespace: dict[str, Any], name: str) -> _Parts:
        self.packages.update(filter(None, [package_of(namespace)]))
        self.has_paths |= str(module := namespace.get("__name__")).startswith("pathlib")
        return "installed", [module, name], None

    def _reduced(self, value: Any) -> _Parts:
        kind: Any = type(value)
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else kind.__reduce_ex__(value, 5)
        if type(reduced) is str:  # it is pickled by its name, which does not tell what it wraps
            aliased = [getattr(value, each) for each in ("__value__", "__bound__") if hasattr(kind, each)]
            self._installed(attributes_of(module_of(value)), reduced)
            return "named", [kind, reduced, *aliased], attributes_of(value)
        make, arguments, state, items, entries = (tuple(reduced) + (None,) * 3)[:5]
        parts = [kind, make, *arguments, items and list(items), entries and dict(entries)]
        if type(state) is tuple and len(state) == 2 and type(state[1]) is dict:  # its `__dict__` and slots
            state = {"__dict__": state[0], **state[1]}
        if type(state) is not dict:
            return "instance", [*parts, state], None
        if type(inner := state.get("__dict__")) is dict:  # also in pydantic
            state = state | inner | {"__dict__": None}
        return "instance", [*parts, None], self._without_memos(kind, state)

    def _without_memos(self, kind: type, state: dict[str, Any]) -> dict[str, Any]:
        memos = self._memos[kind] if kind in self._memos else self._memos_of(kind)
        return {name: each for name, each in state.copy().items() if name not in memos} if memos else state

    def _memos_of(self, kind: type) -> set[str]:
        members = (each for base in kind.__mro__[:-1] for each in list(vars(base).items()))
        return {name for name, each in members if _is_memo(each) and not self._loads(_function_in(each))}

    def _loads(self, function: FunctionType | None) -> bool:
        """Returns whether a function of the user's seems to read a file, as it may have before any run."""
        words = names_in(function.__code__).words if function and self._is_own(function) else ()
        return any(word.partition("_")[0] in ("open", "read", "load") for word in words)

    def _cached_results(self, value: Any) -> list[Any]:
        """Returns what a function's cache holds, if the function loads settings or has no parameters."""
        if not (function := _function_in(value)):
            return []
        self.cached.append(function)
        is_wanted = not function.__code__.co_argcount or self._loads(function)
        if not (is_wanted and hasattr(type(value), "cache_clear")):
            return []
        held = (each for each in gc.get_referents(value) if each is not vars(value))
        results = (result for each in held for result in (each.values() if type(each) is dict else [each]))
        return [each for each in results if type(each).__name__ != "_lru_list_elem"]

    def _memory_map(self, array: Any) -> _Parts | None:
        """Describes an array that lies on a file by that file, without touching its memory."""
        base = array
        while type(getattr(base, "base", None)).__name__ not in ("mmap", "NoneType"):
            base = base.base
        if getattr(base, "base", None) is None:
            return None
        layout = [str(array.dtype), array.shape, array.strides]
        if not getattr(base, "filename", None):
            return self._on_trust(base.base, {"layout": layout})
        start = base.offset + array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
        return "memory map", [*layout, start, file_digest(os.fspath(base.filename))], None

    def _on_trust(self, value: Any, attributes: dict[str, Any] | None) -> _Parts:
        kind = type(value)
        self.trusted.append(f"{str(kind.__module__).lstrip('_')}.{kind.__qualname__}")
        return "trusted", [kind], attributes


def cell_contents(cell: Any) -> Any:
    """Returns a closure variable's value, or None if it has none yet."""
    with suppress(ValueError):
        return cell.cell_contents


def defaults_of(function: FunctionType) -> dict[str, Any]:
    """Returns the defaults of a function's parameters, by name."""
    parameters = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
    defaults = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
    return defaults | (function.__kwdefaults__ or {})


def attributes_of(value: object) -> dict[str, Any]:
    """Returns an object's `__dict__` past any `__getattribute__`, which in a proxy would do work."""
    with suppress(Exception):
        if type(found := object.__getattribute__(value, "__dict__")) is dict:
            return found
    return {}


def _is_memo(member: object) -> bool:
    name = type(member).__name__.lower()
    return "cached" in name or "memoized" in name


def _function_in(cache: object) -> FunctionType | None:
    """Returns the function behind `functools.cache`, `cached_property` or their like."""
    members = attributes_of(cache)
    is_cache = "cache_clear" in members or hasattr(type(cache), "cache_clear")
    function = unwrap(members.get("__wrapped__" if is_cache else "func" if _is_memo(cache) else ""))  # type: ignore[arg-type]
    return function if type(function) is FunctionType else None


def _sketch(value: Any, depth: int = 2) -> str:
    """Returns a text by which a set's members are visited in the same order in every process."""
    if type(value) in ATOMS:
        return ""  # they hold nothing to visit
    if type(value) is FunctionType or issubclass(type(value), type):
        return str(value.__qualname__)
    if type(value) is tuple and depth:
        return repr([each if type(each) is str else _sketch(each, depth - 1) for each in value])
    return type(value).__name__ + repr(
        [item for item in attributes_of(value).items() if type(item[1]) is str]
    )
