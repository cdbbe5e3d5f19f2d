"""Finds everything that an executor can reach: functions, classes, data, variables and packages."""

from __future__ import annotations

import builtins
import os
import re
import sys
import types
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .._core import Step, file_digest
from .._values import annotations_of
from .bytecode import code_digest, names_in
from .contents import defaults_of
from .origins import module_of, package_of, package_version
from .spelling import digest, is_secret_name, is_secret_variable, spell
from .statements import Setup
from .tracking import Slot, Survey

PYTHON = "the version of Python"
STATEMENTS = "the statements that set up its libraries"

_OF_THE_MODULE = ("__name__", "__file__", "__package__", "__spec__", "__loader__", "__builtins__", "__path__")
# Python and libraries keep what they derive from a class, and their caches, in members that begin like this.
_DERIVED = (
    *("__module__", "__firstlineno__", "__doc__", "__static_attributes__", "__annotat", "__dict__"),
    *("__weakref__", "__slotnames__", "__signature__", "__mapper__", "__pydantic_", "_abc_", "_is_protocol"),
)
_DECLARED = ("__pydantic_fields__", "__pydantic_decorators__", "__pydantic_config__")
_LOOKING_UP = ("globals", "eval", "exec")
_ENVIRONMENT = ("environ", "getenv", "environb", "expandvars")
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # a `lazy import` that has not happened yet


class Hashed(NamedTuple):
    """The hash of a reach, and one of each part by the name that messages give it."""

    whole: str
    code: dict[str, str]
    data: dict[str, str]


class Reach:
    """Everything that one value leads to. `ignores` names globals and variables that are left out.

    With `may_import`, modules that a function imports when it is called are imported now. Otherwise they
    are left out, and the reach is not `is_whole`.
    """

    def __init__(self, survey: Survey, root: Slot, ignores: Collection[str], may_import: bool) -> None:
        self.survey, self._ignores, self._may_import = survey, ignores, may_import
        self.is_whole = True
        self.slots: dict[Slot, None] = {}
        self.functions: list[FunctionType] = []
        self.words: set[str] = set()  # the globals and attributes that its functions name
        self._definitions: list[Any] = []
        self._packages: set[str] = set()
        self._numbers: dict[int, int] = {}
        self._parts: list[tuple[object, Slot]] = []  # each with the definition that names it
        self._setups: dict[int, Setup] = {}
        self._add(None, root)
        classes: list[type] = []
        for definition in self._definitions:  # this takes in those that it adds
            if type(definition) is FunctionType:
                self._function(definition)
            elif isinstance(definition, ModuleType):
                self._members(definition, vars(definition), ["getattr"], (definition,))
            else:
                self._class(definition)
                classes.append(definition)
            while "__subclasses__" in self.words and classes:
                self._subclasses(classes.pop())
        for name in sorted(set(self._variables()).difference(ignores)):
            if not is_secret_name(name):
                self._add(None, survey.slot(f"the variable {name}", os.environ.get, name, os.environ, os))

    def _add(self, user: object, slot: Slot) -> None:
        self._parts.append((user, slot))
        self.slots[slot] = None
        self._packages |= slot.counted.packages
        for definition in slot.counted.definitions:
            if self._numbers.setdefault(id(definition), len(self._definitions)) == len(self._definitions):
                self._definitions.append(definition)

    def _function(self, function: FunctionType) -> None:
        code, namespace, survey = function.__code__, function.__globals__, self.survey
        names = names_in(code)
        self.functions.append(function)
        self.words.update(names.words)
        survey.variables_set |= names.variables_set
        survey.assigned |= names.variables_set | names.attributes_set
        for name in dict.fromkeys(names.globals):
            if name in namespace or not hasattr(builtins, name):
                self._global(function, namespace, name, names.words + names.texts, ())
        if not set(names.globals).isdisjoint(_LOOKING_UP) or {"modules", "__name__"}.issubset(names.words):
            # The code looks globals up by a text, so all functions count, and each word in its texts.
            held = [
                namespace.get(each)
                for each in names.globals
                if each not in (*names.variables_set, *_OF_THE_MODULE)
            ]
            found = [name for name, value in list(namespace.items()) if type(value) is FunctionType]
            self._members(function, namespace, found + _words_in([*names.texts, *held]), ())
        if "query" in names.words or "eval" in names.words:  # pandas finds `@name` among its caller's globals
            self._members(function, namespace, re.findall(r"(?<!\w)@(\w+)", " ".join(names.texts)), ())
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name not in self._ignores:
                self._add(function, survey.slot(f"the closure variable {name}", cell, name, cell, function))
        for name, value in defaults_of(function).items():
            value = None if is_secret_variable(name, value) else value
            self._add(function, survey.fixed(f"the default of {name}", value, function, f"default {name}"))
        self._add(function, survey.fixed(_label(function), vars(function), function, "attributes"))
        self._annotations(function, namespace)
        for level, module in dict.fromkeys(names.imports):
            if module is None:  # any of the project's modules may be meant, and to import a script runs it
                sources = file_digest(os.path.join(survey.project.folder, "*.py"))
                label = "the modules that it imports by a computed name"
                self._add(function, survey.fixed(label, str(sources), function, "imports"))
            else:
                base = str(namespace.get("__package__")).rsplit(".", level - 1)[0] if level else ""
                self._import(function, ".".join(filter(None, (base, module))))

    def _global(
        self, user: Any, namespace: Any, name: str, words: list[str], around: tuple[Any, ...]
    ) -> None:
        if name in self._ignores or name in _OF_THE_MODULE:
            return
        if type(value := namespace.get(name)) is _LAZY_IMPORT:
            self.is_whole &= self._may_import
            if not self._may_import:
                return
            with suppress(Exception):  # if it matters, the function's own use will raise it again
                value = namespace[name] = value.resolve()
        if type(value) is ModuleType and self.survey.project.owns(vars(value)):
            if value not in around:
                self._members(user, vars(value), words + _if_passed_on(user, name), (*around, value))
            return
        module = sys.modules.get(str(namespace.get("__name__")))
        owner = module if getattr(module, "__dict__", None) is namespace else user
        self._add(user, slot := self.survey.slot(f"the global {name}", namespace, name, namespace, owner))
        if slot.counted.trusted or not slot.counted.definitions:
            setup = self._setups.setdefault(id(namespace), Setup(namespace, self.survey.project))
            setup.add(name, is_trusted=bool(slot.counted.trusted))

    def _members(self, user: object, namespace: Any, words: list[str], around: tuple[Any, ...]) -> None:
        """Adds as much of a module as code with these words can reach. `around` are the modules passed."""
        members = list(namespace.items()) if "getattr" in words and around else ()
        public = [name for name, value in members if name[:2] != "__" and type(value) is not ModuleType]
        for name in dict.fromkeys([*words, *public, "__getattr__"]):
            if name in namespace:
                self._global(user, namespace, name, words, around)

    def _import(self, function: FunctionType, name: str) -> None:
        self.is_whole &= self._may_import
        top, names = name.partition(".")[0], names_in(function.__code__)
        with suppress(Exception):  # if it matters, the function's own import will raise it again
            if top in sys.modules:
                namespace = vars(sys.modules[top])
            elif self._may_import and (spec := find_spec(top)):
                file = spec.origin if spec.has_location else None
                namespace = {"__name__": top, "__file__": file, "__path__": spec.submodule_search_locations}
            else:
                return
            if not self.survey.project.owns(namespace):
                self._packages.update(filter(None, [package_of(namespace)]))
            elif module := sys.modules.get(name) or (self._may_import and import_module(name)):
                # Whether a submodule is there yet depends on who imported it, so each comes by its own name.
                words = [w for w in names.words + names.texts if type(vars(module).get(w)) is not ModuleType]
                self._members(function, vars(module), words + _if_passed_on(function, name), (module,))

    def _class(self, kind: type) -> None:
        survey, members = self.survey, dict(vars(kind))
        methods = (
            each.__func__ if type(each) in (classmethod, staticmethod) else each for each in members.values()
        )
        codes = (each.__code__ for each in methods if type(each) is FunctionType)
        set_later = {name for code in codes for name in names_in(code).attributes_set}
        for name in sorted(members.keys() | set_later):
            is_of_an_enum = "_member_map_" in members and name[0] == "_" and not callable(members.get(name))
            if name in _DECLARED or not (name.startswith(_DERIVED) or is_of_an_enum):
                slot = survey.slot(f"{kind.__name__}.{name}", vars(kind).get, name, kind, kind)
                slot.is_watched, self.slots[slot] = False, None
                if slot.counted.digest != survey.none or name not in set_later:
                    self._add(kind, slot)
        described = kind.__bases__, type(kind), list(members.get("_member_map_", ()))
        self._add(kind, survey.fixed(_label(kind), described, kind, "bases"))
        self._annotations(kind, getattr(module_of(kind), "__dict__", {}))

    def _subclasses(self, kind: type) -> None:
        # A class that was defined anew stays in the list until the collector finds it.
        found: list[type] = type.__subclasses__(kind)
        latest = list({(each.__module__, each.__qualname__): each for each in found}.values())
        self._add(kind, self.survey.fixed(f"the subclasses of {kind.__name__}", latest, kind, "subclasses"))

    def _annotations(self, definition: Any, namespace: dict[str, Any]) -> None:
        """Adds annotations, which decide what a parameter gets. One that is text brings what it names."""
        with suppress(Exception):  # from Python 3.14, to ask for them evaluates them
            if hints := dict(annotations_of(definition)):
                self._add(definition, self.survey.fixed(_label(definition), hints, definition, "hints"))
                self._members(definition, namespace, _words_in(hints.values()), ())

    def _variables(self) -> Iterator[str]:
        """Yields the names of the environment variables that the code may read."""
        values, present = [slot.value for slot in self.slots], set(os.environ)
        if not self.words.isdisjoint(_ENVIRONMENT) or any(v is os.environ or v is os.getenv for v in values):
            texts = [text for each in self.functions for text in names_in(each.__code__).texts]
            texts += [each for each in values if type(each) is str]
            capitals = {text for text in texts if text.isupper() and text.isidentifier()}
            yield from capitals
            yield from re.findall(r"\$\{?(\w+)", " ".join(texts)) if "expandvars" in self.words else ()
            # Each run checks each variable, so of all other texts only those count that are set.
            others = {text for slot in self.slots for text in slot.counted.capitals}.union(texts) - {"_"}
            others |= {text.upper() for text in others} if "upper" in self.words else set()
            for name in present:  # as in f"{PREFIX}_{name}"
                cuts = (at for at, letter in enumerate(name) if letter == "_")
                yield from (name for at in cuts if name[:at] in others and name[at + 1 :] in others)
            beginnings = tuple(text for text in capitals if text.endswith("_"))  # as in f"RATE_{code}"
            endings = tuple(text for text in capitals if text.startswith("_"))
            yield from (v for v in present if v in others or v.startswith(beginnings) or v.endswith(endings))
        for kind in (each for each in self._definitions if isinstance(each, type)):
            if any("settings_customise_sources" in vars(base) for base in kind.__mro__):  # pydantic-settings
                config, fields = getattr(kind, "model_config", {}), getattr(kind, "model_fields", {})
                names = [f"{config.get('env_prefix', '')}{name}".upper() for name in fields]
                names += map(
                    str.upper, re.findall(r"'(\w+)'", repr([f.validation_alias for f in fields.values()]))
                )
                nested = tuple(f"{name}{config.get('env_nested_delimiter')}" for name in names)
                yield from names + [v for v in present if v.upper() in names or v.upper().startswith(nested)]

    def without_steps(self) -> tuple[list[FunctionType], list[Slot]]:
        """Returns its functions and slots without those of a flow's steps, which note their own files."""
        if not self.words.isdisjoint(("fn", "build")):  # it may run a step's code within its own call
            return self.functions, list(self.slots)
        named: dict[int, list[Slot]] = {}
        for user, slot in self._parts:
            if user is None or not issubclass(type(slot.value), Step):
                named.setdefault(id(user), []).append(slot)
        slots = named.pop(id(None))
        for slot in slots:
            slots += [part for each in slot.counted.definitions for part in named.pop(id(each), ())]
        kept = {id(each) for slot in slots for each in slot.counted.definitions}
        return [each for each in self.functions if id(each) in kept], slots

    def statements(self) -> str:
        """Returns the hash of the top-level statements that set up its libraries and trusted objects."""
        found = [line for setup in self._setups.values() for line in setup.statements()]
        return digest(spell(found)) if found else ""

    def trusted(self) -> list[str]:
        """Describes each object that it can't look into."""
        found = ((slot.label, kind) for slot in self.slots for kind in slot.counted.trusted)
        return [f"{label} ({kind})" for label, kind in dict.fromkeys(found)]

    def hashed(self, statements: str) -> Hashed:
        lines: list[tuple[bool, str, object]] = []  # whether it is code, its label, and what it is
        for each in self._definitions:
            text = "" if isinstance(each, ModuleType) else str(each.__doc__ or "")
            if type(each) is FunctionType:
                lines += [(True, PYTHON, sys.implementation.cache_tag)]
                lines += [(True, _label(each), (code_digest(each.__code__), text.split()))]
            elif not text.startswith(f"{each.__name__}("):  # a dataclass makes one up, with addresses in it
                lines += [(True, _label(each), text.split())]
        wiring = []
        for user, slot in self._parts:
            if not slot.is_variable or slot.counted.digest != self.survey.none:
                is_code = user is not None and (slot.label == _label(user) or slot.holds_a_definition)
                lines.append((is_code, _label(user) if is_code else slot.label, slot.counted.digest))
                numbers = [self._numbers[id(each)] for each in slot.counted.definitions]
                wiring.append((self._numbers.get(id(user)), slot.name, numbers))
        lines += [(False, f"the package {name}", package_version(name)) for name in sorted(self._packages)]
        lines += [(False, STATEMENTS, statements)] if statements else []
        parts: dict[bool, dict[str, set[str]]] = {True: {}, False: {}}
        for is_code, label, what in lines:
            parts[is_code].setdefault(label, set()).add(spell(what))
        code, data = ({label: spell(texts) for label, texts in each.items()} for each in parts.values())
        return Hashed(digest(spell([lines, wiring])), code, data)


def _words_in(values: Collection[object]) -> list[str]:
    return re.findall(r"\w+", " ".join(each for each in values if type(each) is str))


def _if_passed_on(user: object, module: str) -> list[str]:
    """Returns the word that makes all of a module count, if a function hands the module to other code."""
    passed_on = names_in(user.__code__).passed_on if type(user) is FunctionType else ()
    return ["getattr"] if module.rpartition(".")[2] in passed_on else []


def _label(definition: Any) -> str:
    if type(definition) is not FunctionType:
        return f"the {'class' if isinstance(definition, type) else 'module'} {definition.__name__}"
    name = definition.__code__.co_qualname.rpartition("<locals>.")[2]
    return "a lambda" if name == "<lambda>" else f"the function {name}"
