"""Hashes any object by its value, by taking it apart as `pickle` would.

The user's functions, classes and modules stand in the hash by name. They are listed for `reach` to follow.
"""

import copyreg
import gc
import marshal
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from inspect import unwrap
from itertools import chain, pairwise
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from .._core import buffer_digest, file_digest, plain_digest
from .bytecode import code_digest
from .origins import Project, module_of, package_of
from .spelling import SECRET_KEYS, is_secret_entry, without_credentials

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CONTAINERS = (dict, list, tuple, set, frozenset)
_TEXTS = frozenset({str})
_LARGE = 64
_SHORTEST_SECRET_IN_TEXT = 8
_SECRET_HEADERS = (b"authorization", b"x-api-key", b"api-key")
_NUMBER = r"(?<![0-9a-zA-Z])[0-9]{7,20}(?![0-9])"

# Objects of these modules, and pools of connections, hold the state of a process and no settings.
_OF_THE_PROCESS = {
    *("_thread", "threading", "queue", "_queue", "asyncio", "_asyncio", "concurrent", "multiprocessing"),
    *("subprocess", "socket", "ssl", "selectors", "weakref", "_weakrefset", "_contextvars", "logging"),
    *("os", "tempfile", "itertools"),
}
_POOLS = ("Pool", "PoolManager", "Connector")
# A class with one of these does its work when it is pickled: a proxy, or Django's `QuerySet`.
_OF_THE_LAZY = ("__class__", "_fetch_all")

_Parts = tuple[str, list[Any]]
"""What kind of thing an object is, and the values that it is made of."""


class Reading(NamedTuple):
    """What one value held at one time."""

    digest: int
    pieces: frozenset[int]  # a hash of each two plain values that stand side by side in it
    definitions: list[Any]  # the user's functions, classes and modules
    cached: list[FunctionType]  # the functions whose results it keeps
    packages: set[str]
    trusted: list[str]  # the classes of the objects that can't be looked into
    capitals: set[str]  # its texts that look like the names of environment variables
    cost: int  # roughly, in microseconds
    paths: set[tuple[str, str]]  # each `Path` with its key or attribute, or with "" if it is the value


class _Node:
    __slots__ = ("digest", "kind", "parts")

    def __init__(self, kind: str, depth: int) -> None:
        self.kind = kind
        self.parts: list[Any] = []
        self.digest: Any = kind, depth  # this stands for the node where it contains itself


def read(value: Any, project: Project, secrets: list[str]) -> Reading:
    """Reads a value. Neither the project's folder nor any of `secrets` counts where it stands in a text."""
    return _Reader(project, secrets).read(value)


class _Reader:
    def __init__(self, project: Project, secrets: list[str]) -> None:
        self._project, self._secrets = project, list(secrets)
        self._folders = [project.folder] if os.path.dirname(project.folder) != project.folder else []
        self._nodes: dict[int, tuple[_Node, object]] = {}  # with the value, so that its id stays its own
        self._found = Reading(0, frozenset(), [], [], set(), [], set(), 0, set())
        self._varying: set[int] = set()  # the ids of its objects and the hashes of its texts
        self._found_secrets: set[str] = set()
        self._usual: set[type] = set()  # the classes whose instances need no special care
        self._memos: dict[type, set[str]] = {}  # the names of each class's cached properties
        self._texts: dict[str, str] = {}
        self._bytes = 0

    def read(self, root: Any) -> Reading:
        """Hashing comes after the walk, which finds more secrets and all the objects whose ids may occur."""
        pieces: set[int] = set()
        nodes = self._walk(root)
        self._varying = {hash(part) for node in nodes for part in node.parts if part and type(part) is str}
        self._varying.update(self._nodes)
        for node in nodes:
            parts = [(each.digest,) if type(each) is _Node else self._clean(each) for each in node.parts]
            plain = [None if type(each) is tuple else each for each in parts]
            pieces.update(map(hash, pairwise([node.kind, *plain])))
            if node.kind.endswith("set"):
                parts.sort(key=lambda part: marshal.dumps(part, 2))
            digest = node.digest = buffer_digest(marshal.dumps([node.kind, *parts], 2))
        self._found.capitals.update(text for text in self._texts if text.isupper() and text.isidentifier())
        if any(node.kind == "path" for node in nodes):
            entries = (pairwise(["", *node.parts]) for node in nodes if node.kind in ("dict", "value"))
            for key, part in chain.from_iterable(entries):
                if type(key) is str and type(part) is _Node and part.kind == "path":
                    self._found.paths.add((key, part.parts[0]))
        cost = 10 * len(self._nodes) + self._bytes // 1000
        return self._found._replace(digest=digest, pieces=frozenset(pieces), cost=cost)

    def _walk(self, root: Any) -> list[_Node]:
        """Returns each node after its parts. It does not recurse, since data may be nested to any depth."""
        done: list[_Node] = []
        stack: list[tuple[_Node, Iterator[Any]]] = [(_Node("value", 0), iter([root]))]
        while stack:
            node, remaining = stack[-1]
            for value in remaining:
                if type(value) in ATOMS:
                    node.parts.append(value)
                elif known := self._nodes.get(id(value)):
                    node.parts.append(known[0])
                else:
                    try:
                        kind, parts = self._parts(value)
                    except Exception:  # it refuses to be pickled
                        kind, parts = self._on_trust(value, _attributes(value))
                    node.parts.append(inner := _Node(kind, len(stack)))
                    self._nodes[id(value)] = inner, value
                    stack.append((inner, iter(parts)))
                    break
            else:
                done.append(stack.pop()[0])
        return done

    def _clean(self, atom: Any) -> Any:
        if type(atom) is int:
            return "an id" if atom in self._varying else atom
        if type(atom) is not str:
            return atom
        return self._texts.get(atom) or self._texts.setdefault(atom, self._clean_text(atom))

    def _clean_text(self, atom: str) -> str:
        if (last_word := atom.rpartition(" ")[2]) in self._found_secrets:
            atom = atom.removesuffix(last_word) + "<secret>"
        for secret in self._secrets:
            if atom == secret or (len(secret) >= _SHORTEST_SECRET_IN_TEXT and secret in atom):
                atom = atom.replace(secret, "<secret>")
        for folder in self._folders:
            atom = "<project>" if atom == folder else atom.replace(folder + os.sep, "<project>/")
        atom = re.sub(_NUMBER, lambda found: "an id" if int(found[0]) in self._varying else found[0], atom)
        return without_credentials(atom)

    def _parts(self, value: Any) -> _Parts:
        kind = type(value)
        if kind in _CONTAINERS:
            return self._container(value)
        if kind is FunctionType or issubclass(kind, type | ModuleType):
            return self._definition(value)
        if kind is CodeType:
            return "code", [code_digest(value)]
        if kind is MappingProxyType or (kind.__name__, kind.__module__) == ("frozendict", "builtins"):
            return self._container(dict(value))
        if kind in (property, classmethod, staticmethod):
            return kind.__name__, [
                getattr(value, name, None) for name in ("__func__", "fget", "fset", "fdel")
            ]
        if kind is memoryview or (kind.__name__, kind.__module__) == ("PickleBuffer", "pickle"):
            view = value.raw() if kind is not memoryview else value if value.c_contiguous else value.tobytes()
            self._bytes += len(view)
            return "buffer", [buffer_digest(view)]
        if kind is MethodType or kind is type(len):
            return self._method(value)
        return self._instance(value)

    def _container(self, value: Any) -> _Parts:
        kind = type(value)
        if kind is dict and "__builtins__" in value:  # kept to look names up in, as by a `ForwardRef`
            return "a module's globals", []
        if len(value) > _LARGE and (whole := plain_digest(value, SECRET_KEYS, self._folders + self._secrets)):
            self._bytes += 200 * len(value)
            return "plain data", [whole]
        if kind is dict:
            entries = list(value.items())
            shown = [entry for entry in entries if not is_secret_entry(*entry)]
            if len(shown) < len(entries):
                hidden = (each for key, each in entries if type(each) is str and is_secret_entry(key, each))
                self._found_secrets.update(each for each in hidden if len(each) >= _SHORTEST_SECRET_IN_TEXT)
            return "dict", list(chain.from_iterable(shown))
        if kind is tuple and value and type(value[0]) is bytes and value[0].lower() in _SECRET_HEADERS:
            return "secret", []
        return kind.__name__, list(value) if kind in (list, tuple) else sorted(value, key=_sketch)

    def _definition(self, value: Any) -> _Parts:
        module = value if isinstance(value, ModuleType) else module_of(value)
        name = _attributes(value).get("__name__", "") if module is value else value.__qualname__
        is_function = type(value) is FunctionType
        namespace = value.__globals__ if is_function else _attributes(module)
        is_named = module is value or _attributes(module).get(name) is value
        is_made = not is_named and any(hasattr(value, f"__{of}_fields__") for of in ("dataclass", "pydantic"))
        if is_made or self._project.owns(namespace):
            self._found.definitions.append(value)
            return "own", [name]
        self._note_package(namespace)
        home = str(namespace.get("__name__"))
        if not is_function or (is_named and not self._project.owns(_attributes(module))):
            return "installed", [home, name]
        # A library has made this function, usually as the wrapper of one of the user's.
        self._note_cache(value)
        held = [cell_contents(cell) for cell in value.__closure__ or ()]
        return "wrapper", [home, value.__code__.co_qualname, *held, value.__defaults__, vars(value)]

    def _method(self, method: Any) -> _Parts:
        owner, name = method.__self__, getattr(method, "__name__", "")
        home = _attributes(owner if isinstance(owner, ModuleType) else module_of(type(owner)))
        if owner is None or (home.get(name) is method and not self._project.owns(home)):
            # Such as `random.choice`, whose generator every process seeds anew.
            self._note_package(home)
            return "installed", [home.get("__name__"), name]
        return "method", [getattr(method, "__func__", name), owner]

    def _instance(self, value: Any) -> _Parts:
        kind = type(value)
        if kind in self._usual:
            return self._reduced(value)
        name, module = kind.__name__, str(kind.__module__).partition(".")[0]
        is_own = self._project.owns(_attributes(module_of(kind)))
        if hasattr(kind, "get_secret_value"):
            return "secret", []
        if module == "loopledger" and (versioned := getattr(kind, "_versioned", None)):
            return name, [versioned(value)]
        if module == "pathlib":
            return "path", [str(value)]
        if module == "logging" and name.endswith("Logger"):
            return "logger", []
        if not is_own and (module in _OF_THE_PROCESS or name.endswith(_POOLS)):
            return self._on_trust(value, {})
        if any(sign in vars(base) for base in kind.__mro__[:-1] for sign in _OF_THE_LAZY):
            return self._on_trust(value, _attributes(value))
        if hasattr(kind, "__array_interface__"):
            return self._memory_map(value) or self._reduced(value)
        if issubclass(kind, set | frozenset):
            return "instance", [kind, frozenset(value), _attributes(value)]
        if not is_own and name.startswith("HashTrie"):  # as in jsonschema; their order is a set's
            return "hashed set", sorted(value.items() if hasattr(kind, "items") else value, key=_sketch)
        if callable(value) or _is_memo(value):
            cached, (label, parts) = self._note_cache(value), self._reduced(value)
            return label, parts + cached
        self._usual.add(kind)
        return self._reduced(value)

    def _reduced(self, value: Any) -> _Parts:
        kind: Any = type(value)
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else kind.__reduce_ex__(value, 5)
        if isinstance(reduced, str):  # it is pickled by its name, which does not tell what it wraps
            self._note_package(_attributes(module_of(value)))
            aliased = [getattr(value, each) for each in ("__value__", "__bound__") if hasattr(kind, each)]
            return "named", [kind, reduced, _attributes(value), *aliased]
        make, arguments, state, items, entries = (tuple(reduced) + (None,) * 3)[:5]
        state, entries = self._settings(kind, state), dict(entries or ()) or None
        return "instance", [kind, make, state, list(items or ()) or None, entries, *arguments]

    def _settings(self, kind: type, state: Any) -> Any:
        """Returns an instance's state in a fixed order, without what its cached properties have put there."""
        if type(state) is tuple and len(state) == 2 and type(state[1]) is dict:  # its `__dict__` and slots
            return self._settings(kind, state[0]), self._settings(kind, state[1])
        if type(state) is not dict or not _TEXTS.issuperset(map(type, state := state.copy())):
            return state
        if (memos := self._memos.get(kind)) is None:
            members = (each for base in kind.__mro__[:-1] for each in list(vars(base).items()))
            memos = self._memos[kind] = {name for name, member in members if _is_memo(member)}
        if "__dict__" in state:  # as in pydantic
            state["__dict__"] = self._settings(kind, state["__dict__"])
        return {name: state[name] for name in sorted(state.keys() - memos)} or None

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
        return "memory map", [*layout, start, file_digest(os.fspath(base.filename))]

    def _note_cache(self, value: Any) -> list[Any]:
        """Returns what a cache holds if its function has no parameters, as one that loads settings."""
        members = _attributes(value)
        is_cache = "cache_clear" in members or hasattr(type(value), "cache_clear")
        function = members.get("__wrapped__" if is_cache else "func" if _is_memo(value) else "")
        if function is None or type(function := unwrap(function)) is not FunctionType:
            return []
        self._found.cached.append(function)
        if not is_cache or function.__code__.co_argcount:
            return []
        held = (
            each.values() if type(each) is dict and () in each else [each] for each in gc.get_referents(value)
        )
        return [each for each in chain.from_iterable(held) if type(each).__name__ != "_lru_list_elem"]

    def _note_package(self, namespace: dict[str, Any]) -> None:
        if package := package_of(namespace):
            self._found.packages.add(package)

    def _on_trust(self, value: Any, attributes: dict[str, Any]) -> _Parts:
        kind = type(value)
        self._found.trusted.append(f"{str(kind.__module__).lstrip('_')}.{kind.__qualname__}")
        return "trusted", [kind, self._settings(kind, attributes)]


def cell_contents(cell: Any, _name: object = None) -> Any:
    """Returns a closure variable's value, or None if it has none yet."""
    with suppress(ValueError):
        return cell.cell_contents


def _attributes(value: object) -> dict[str, Any]:
    """Returns an object's `__dict__` past any `__getattribute__`, which in a proxy would do work."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return found if type(found) is dict else {}


def _is_memo(member: object) -> bool:
    name = type(member).__name__.lower()
    return "cached" in name or "memoized" in name


def _sketch(value: Any, depth: int = 2) -> str:
    """Returns a text by which a set's members are visited in the same order in every process."""
    if type(value) in ATOMS:
        return ""  # they hold nothing to visit
    if type(value) is FunctionType or issubclass(type(value), type):
        return str(value.__qualname__)
    if type(value) is tuple and depth:
        return repr([each if type(each) is str else _sketch(each, depth - 1) for each in value])
    return type(value).__name__ + repr([item for item in _attributes(value).items() if type(item[1]) is str])


def is_lazy_import(value: object) -> bool:
    """Returns whether a global stands for a `lazy import` of Python 3.15 that has not happened yet."""
    return type(value) is getattr(sys.modules["types"], "LazyImportType", None)
