"""A copy of all that some values name, as it is now. None of the user's code is run for it."""

from __future__ import annotations

import marshal
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any
from weakref import WeakKeyDictionary

from .._values import annotations_of
from .origins import Written, assigns_globals, names_in, package_of

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...), range})
CONTAINERS = (dict, list, tuple, set, frozenset, deque, MappingProxyType)
_DEFINITIONS = ATOMS | {FunctionType, type, ModuleType, BuiltinFunctionType}
_METHODS = (FunctionType, classmethod, staticmethod)
_PLAIN = ATOMS.union(CONTAINERS)
_LARGE = 256
_PYDANTIC_ATTRIBUTES = ("__pydantic_extra__", "__pydantic_private__")

# An edit of the file after this changes nothing that runs, so a later load must not read it again.
_written: WeakKeyDictionary[object, Written] = WeakKeyDictionary()


class Seen:
    """One value. `about` is plain data, and each of its `parts` is an atom or another `Seen`.

    The kinds are function, class, module, instance, method, container, packed, value, wrapper and opaque.
    A function's parts have keys such as `("global", name)`.
    """

    about: Any = None
    of: Any = None  # an instance's class
    code: CodeType
    qualified_name: str  # of a function or a class
    namespace: Mapping[str, Any]  # a function's or a module's globals, only to tell it from others
    cells: dict[str, int]
    written: Written | None = None

    def __init__(self, kind: str = "opaque") -> None:
        self.kind = kind
        self.parts: dict[Any, Any] = {}


class Snapshot:
    """Follows the user's modules, and also the installed `package`."""

    def __init__(self, package: str | None = None) -> None:
        self._followed = (None, package or None)
        self._seen: dict[int, tuple[Seen, object]] = {}  # with the value, so that its id stays its own
        self._waiting: list[tuple[Seen, Any]] = []
        # A package may be vast, and is not edited while it runs. So its code waits until it is needed.
        self._installed: list[tuple[Seen, Any]] | None = [] if package else None
        self._sources: dict[int, Written] = {}
        self._globals: list[tuple[Mapping[str, Any], str, object]] = []
        self.unimported: list[tuple[Seen, str, tuple[str, ...]]] = []  # function, module, the names it uses

    def take(self, value: object) -> Any:
        seen = self._see(value)
        self.finish()
        return seen

    def finish(self) -> None:
        while self._waiting:  # no recursion, since data may be nested to any depth
            seen, value = self._waiting.pop()
            try:
                self._fill(seen, value)
            except Exception:  # an object that can't be looked into must not keep a workflow from loading
                seen.kind, seen.about, seen.parts = "opaque", type(value).__qualname__, {}

    def reopen(self) -> None:
        """Goes on into the installed package."""
        self._waiting, self._installed = self._installed or [], None
        self.finish()

    def close(self) -> None:
        """Lets go of the originals, unless code that is yet to be looked at may name them too."""
        if not self.unimported and not self._installed:
            self._seen = {}

    def has_seen(self, value: object) -> bool:
        return id(value) in self._seen

    def rebound(self) -> list[tuple[int, str]]:
        """The globals that have been given another value since, each with the id of its namespace."""
        return [(id(held), name) for held, name, value in self._globals if held.get(name) is not value]

    def follows(self, namespace: Mapping[str, Any]) -> bool:
        return package_of(namespace) in self._followed

    def add_import(self, function: Seen, module: ModuleType, names: tuple[str, ...]) -> None:
        """Its submodules come by their own names: whether they are there yet depends on who imported them."""
        if self._is_own_module(module):
            own = tuple(name for name in names if type(vars(module).get(name)) is not ModuleType)
            function.parts["import", module.__name__] = self._view(module, own, ())

    def _see(self, value: object) -> Any:
        if type(value) in ATOMS:
            return value
        if (known := self._seen.get(id(value))) is None:
            known = self._seen[id(value)] = Seen(), value
            self._waiting.append(known)
        return known[0]

    def _see_all(self, parts: dict[Any, Any]) -> dict[Any, Any]:
        if ATOMS.issuperset(map(type, parts.values())):
            return parts
        return {key: self._see(value) for key, value in parts.items()}

    def _fill(self, seen: Seen, value: Any) -> None:
        kind = type(value)
        if self._installed is not None and self._is_installed(value):
            self._installed.append((seen, value))
        elif kind is FunctionType:
            self._function(seen, value)
        elif issubclass(kind, type):
            self._class(seen, value)
        elif issubclass(kind, ModuleType):
            seen.about = value.__name__
            seen.kind = "value"
            if self.follows(vars(value)):
                vars(seen).update(vars(self._view(value, ("getattr",), ())))
        elif kind is MethodType:
            seen.kind = "method"
            seen.parts = self._see_all({"function": value.__func__, "self": value.__self__})
        elif issubclass(kind, partial):
            seen.kind, seen.about = "wrapper", "partial"
            arguments: dict[Any, Any] = dict([("function", value.func), *enumerate(value.args)])
            seen.parts = self._see_all(arguments | {("argument", k): v for k, v in value.keywords.items()})
        elif issubclass(kind, CONTAINERS):
            self._container(seen, value)
        elif issubclass(kind, Enum):
            seen.kind, seen.of = "value", self._see(kind)
            seen.parts = self._see_all({"value": value._value_})
        elif self._is_users(kind):
            seen.kind, seen.of = "instance", self._see(kind)
            seen.parts = self._see_all(_attributes(value))
        else:
            from .foreign import describe

            seen.kind, seen.about, parts = describe(value)
            seen.parts = self._see_all(parts)

    def _is_installed(self, value: Any) -> bool:
        if type(value) is FunctionType and not value.__closure__:
            return package_of(value.__globals__) == self._followed[1]
        module = issubclass(type(value), type) and sys.modules.get(value.__module__)
        return bool(module and package_of(vars(module)) == self._followed[1])

    def _is_users(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__) if isinstance(kind.__module__, str) else None
        return module is None or self.follows(vars(module))

    def _function(self, seen: Seen, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        held = {}
        for name, cell in cells.items():
            with suppress(ValueError):  # it has no value yet
                held["closure variable", name] = cell.cell_contents
        if not self.follows(namespace):
            # Another package's decorator: what it wraps counts, and the texts that it was given.
            seen.kind, seen.about = "wrapper", f"{namespace.get('__name__')}.{code.co_qualname}"
            held = {k: v for k, v in held.items() if type(v) in (FunctionType, MethodType, partial, str)}
            seen.parts = self._see_all(held | {"wraps": vars(function).get("__wrapped__")})
            if type(registry := vars(function).get("registry")) is MappingProxyType:  # of `singledispatch`
                seen.parts["registry"] = self._see(registry)
            return
        seen.kind, seen.code, seen.namespace, seen.about = "function", code, namespace, function.__doc__
        seen.qualified_name = code.co_qualname
        seen.cells = {name: id(cell) for name, cell in cells.items()}
        read, names, imports = names_in(code)
        if defaults := function.__defaults__:
            parameters = reversed(code.co_varnames[: code.co_argcount])
            held |= {("default", n): v for n, v in zip(parameters, reversed(defaults), strict=False)}
        held |= {("default", name): value for name, value in (function.__kwdefaults__ or {}).items()}
        held |= {("attribute", k): v for k, v in vars(function).items() if not k.startswith("__")}
        held |= _annotations(function, namespace)
        needs_source = namespace.get(code.co_name, function) is not function  # it is decorated
        needs_source |= assigns_globals(code)
        needs_source |= any(type(v) not in _DEFINITIONS for k, v in held.items() if k[0] == "default")
        for name in read:
            if name in namespace:
                value = held["global", name] = namespace[name]
                self._globals.append((namespace, name, value))
                needs_source |= type(value) not in _DEFINITIONS
        seen.parts = {
            key: self._view(value, names, ()) if self._is_own_module(value) else self._see(value)
            for key, value in held.items()
        }
        if needs_source:
            seen.written = self._source(function, namespace)
        for level, name in imports:
            base = str(namespace.get("__package__")).rsplit(".", level - 1)[0] if level else ""
            if (module := sys.modules.get(name := ".".join(filter(None, (base, name))))) is None:
                self.unimported.append((seen, name, names))
            else:
                self.add_import(seen, module, names)

    def _is_own_module(self, value: object) -> bool:
        return type(value) is ModuleType and self.follows(vars(value))

    def _view(self, module: ModuleType, names: tuple[str, ...], around: tuple[ModuleType, ...]) -> Seen:
        """As much of a module as code with these names can reach."""
        seen, namespace = Seen("module"), vars(module)
        seen.namespace = namespace
        for name in list(namespace) if "getattr" in names else names:
            if name not in namespace or name.startswith("__"):
                continue
            value = namespace[name]
            if not self._is_own_module(value):
                seen.parts["global", name] = self._see(value)
                self._globals.append((namespace, name, value))
                if type(value) not in _DEFINITIONS:
                    seen.written = self._source(module, namespace)
            elif value not in around and name in names:
                seen.parts["global", name] = self._view(value, names, (*around, module))
        return seen

    def _source(self, holder: FunctionType | ModuleType, namespace: Mapping[str, Any]) -> Written:
        # A module stays the same object when it is reloaded, but its functions don't.
        key = holder if type(holder) is FunctionType else _first_function(namespace)
        written = (key and _written.get(key)) or self._sources.get(id(namespace)) or Written(namespace)
        self._sources[id(namespace)] = written
        if key and not written.is_notebook:
            _written[key] = written
        return written

    def _class(self, seen: Seen, kind: type) -> None:
        if not self._is_users(kind):
            seen.kind, seen.about = "value", f"{kind.__module__.partition('.')[0]}.{kind.__qualname__}"
            return
        seen.kind, seen.about, seen.qualified_name = "class", kind.__name__, kind.__qualname__
        members: dict[Any, Any] = {("base", n): base for n, base in enumerate(kind.__bases__)}
        is_enum = issubclass(kind, Enum)
        for name, member in list(vars(kind).items()):
            if name.startswith("__"):
                # The function that evaluates annotations holds the class's whole namespace.
                if (
                    type(member) in _METHODS and not name.startswith("__annotate")
                ) or name == "__pydantic_fields__":
                    members[name] = member
            elif not (name.startswith(("_abc_", "_is_protocol")) or (is_enum and name.startswith("_"))):
                members[name] = member
        if is_enum:
            members |= {name: member._value_ for name, member in vars(kind)["_member_map_"].items()}
        if isinstance(text := vars(kind).get("__doc__"), str) and not text.startswith(f"{kind.__name__}("):
            members["__doc__"] = " ".join(text.split())  # a dataclass makes up one with addresses in it
        module = sys.modules.get(kind.__module__)
        members |= _pydantic_members(kind)
        seen.parts = self._see_all(members | _annotations(kind, vars(module) if module else {}))
        if module and not _DEFINITIONS.issuperset(map(type, members.values())):
            seen.written = self._source(module, vars(module))

    def _container(self, seen: Seen, value: Any) -> None:
        kind = type(value)
        base = next(each for each in CONTAINERS if issubclass(kind, each))
        seen.kind, seen.about = "container", base.__name__
        if kind is not base:
            seen.of = self._see(kind)
        elif len(value) > _LARGE and _PLAIN.issuperset(map(type, value.values() if kind is dict else value)):
            with suppress(ValueError):  # it holds more than plain data
                seen.kind, seen.about = "packed", marshal.dumps(value)
                return
        if base in (dict, MappingProxyType):
            parts = dict(base.items(value))
            if not ATOMS.issuperset(map(type, parts)):
                seen.about, parts = "pairs", dict(enumerate(parts.items()))
        else:
            parts = dict(enumerate(list(base.__iter__(value))))
        if issubclass(kind, defaultdict):
            parts["attribute", "default_factory"] = value.default_factory
        seen.parts = self._see_all(parts)


def _first_function(namespace: Mapping[str, Any]) -> FunctionType | None:
    functions = (each for each in list(namespace.values()) if type(each) is FunctionType)
    return next((each for each in functions if each.__globals__ is namespace), None)


def _pydantic_members(kind: type) -> dict[Any, Any]:
    """What pydantic has moved out of a class's namespace: private defaults, and its decorators' settings."""
    private = vars(kind).get("__private_attributes__") or {}
    found = {name: each.default_factory or each.default for name, each in private.items()}
    decorators = vars(kind).get("__pydantic_decorators__")
    for group in getattr(decorators, "__dataclass_fields__", ()):
        for name, each in getattr(decorators, group).items():
            settings = each.info.__dataclass_fields__
            found[f"the decorator of {name}"] = tuple(getattr(each.info, key) for key in settings)
    return found


def _annotations(holder: FunctionType | type, namespace: Mapping[str, Any]) -> dict[Any, Any]:
    """They decide what a parameter gets. One that is text brings the classes that it names."""
    try:
        written = annotations_of(holder)
    except AttributeError:
        return {}
    found: dict[Any, Any] = {}
    for name, annotation in written.items() if isinstance(written, dict) else ():
        if type(annotation) is str:
            words = "".join(each if each.isalnum() or each in "_." else " " for each in annotation).split()
            for word in words:
                first, *rest = word.split(".")
                named = namespace.get(first)
                for attribute in rest:
                    named = vars(named).get(attribute) if type(named) is ModuleType else None
                if named is not None and type(named) not in ATOMS:
                    found["annotation", f"{name} {word}"] = named
        found["annotation", name] = annotation
    return found


def _attributes(instance: object) -> dict[Any, Any]:
    kind = type(instance)
    try:
        found = dict(object.__getattribute__(instance, "__dict__"))
    except AttributeError:
        found = {}
    for base in kind.__mro__[:-1]:
        for name, member in list(vars(base).items()):
            if type(member) is MemberDescriptorType and not name.startswith("__"):
                with suppress(AttributeError):
                    found[name] = member.__get__(instance)
            elif type(member) is MemberDescriptorType and name in _PYDANTIC_ATTRIBUTES:
                with suppress(AttributeError):
                    found |= member.__get__(instance) or {}
            elif type(member) is cached_property:
                found.pop(name, None)
    for atom in (str, bytes, int, float):
        if issubclass(kind, atom):
            found["__value__"] = atom.__repr__(instance)
    return dict(sorted(found.items(), key=lambda item: str(item[0])))
