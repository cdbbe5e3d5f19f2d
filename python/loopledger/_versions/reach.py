"""Finds everything that an executor can reach: functions, classes, data, variables and packages."""

from __future__ import annotations

import builtins
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .._core import Watch
from .._values import annotations_of
from .bytecode import IMPORTERS, Names, code_digest, is_dotted_name, names_in
from .contents import ATOMS, Reading, cell_contents, is_lazy_import, read
from .origins import Project, module_of, namespace_of, package_of, package_version
from .spelling import digest, is_secret_name, is_secret_variable, secrets_in_environment, spell
from .statements import Source, library_of, source_of, statements_about
from .tracking import Holder, Slot, Variable

PYTHON = "the version of Python"
STATEMENTS = "the statements that set up its libraries"

_OF_THE_MODULE = ("__name__", "__file__", "__package__", "__spec__", "__loader__", "__builtins__", "__path__")
_OF_THE_INTERPRETER = ("__module__", "__firstlineno__", "__doc__", "__static_attributes__", "__annotate")
# The members with such names that say what a class is. Libraries keep their caches in the others,
# so those count only if the user's code names them.
_DECLARATIONS = (
    *("__dataclass_fields__", "__table__", "__pydantic_fields__", "__pydantic_decorators__"),
    *("__private_attributes__", "__pydantic_config__"),
)
_OF_EVERY_CLASS = ("__dict__", "__weakref__", "__annotations__")
_METHODS = (FunctionType, classmethod, staticmethod, property)
_OF_THREADS = {
    "Thread",
    "ThreadPool",
    "ThreadPoolExecutor",
    "run_in_executor",
    "submit",
    "aiofiles",
    "Parallel",
}
_OWN_MODULE = {"modules", "__name__"}  # as in `sys.modules[__name__]`
_OF_SETTINGS = "settings_customise_sources"
_ENVIRONMENT = ("environ", "getenv", "environb", "expandvars")


class Hashed(NamedTuple):
    """The hash of a reach, and one of each part by the name that messages give it."""

    whole: str
    code: dict[str, str]
    data: dict[str, str]


class Survey:
    """The values of all that a workflow's executors name, as they are at one time. Each is read once."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.slots: dict[tuple[int, str], Slot] = {}
        self.variables_set: set[str] = set()
        self.assigned: set[str] = set()  # those, and the attributes that the code assigns
        self._secrets = secrets_in_environment()
        self.none = read(None, project, []).digest

    def read(self, slot: Slot, value: Any) -> Reading:
        return read("secret" if is_secret_variable(slot.name, value) else value, self.project, self._secrets)

    def slot(self, label: str, holder: Holder, name: str, place: object, owner: object) -> Slot:
        return self.known(Slot(label, holder, name, place, owner))

    def known(self, new: Slot) -> Slot:
        """Returns the survey's slot for the same place. The first is read."""
        if (slot := self.slots.setdefault(new.key, new)) is new:
            slot.begin(self.read(slot, slot.value))
        return slot

    def fixed(self, label: str, value: Any, owner: object, name: str) -> Slot:
        """Returns a slot for a part of `owner` that can change only in place, such as a default."""
        slot = self.slot(label, {f"<{name}>": value}, f"<{name}>", owner, owner)
        slot.is_watched = False
        return slot

    def settle(self, is_sure: bool) -> None:
        """Puts down to steps what has changed since the survey, as `Slot.settle` does."""
        for slot in list(self.slots.values()):
            if is_sure or slot.written or slot.name in self.variables_set:
                slot.settle(self.read, self.assigned, is_sure)

    def watch(self) -> Watch:
        """Returns a check that the globals and variables which no step assigns are as they were."""
        return Watch(
            [
                (slot.holder, slot.name, slot.value)
                for slot in self.slots.values()
                if slot.is_watched and slot.name not in self.variables_set and not slot.is_rebound_by_steps
            ]
        )


class Reach:
    """Everything that one value leads to. `ignores` names globals and variables that are left out.

    With `may_import`, modules that a function imports when it is called are imported now. Otherwise they
    are left out, and the reach is not `is_whole`.
    """

    def __init__(self, survey: Survey, root: Slot, ignores: Collection[str], may_import: bool) -> None:
        self.survey, self._ignores, self._may_import = survey, ignores, may_import
        self.is_whole = True
        self.uses_threads = False
        self.slots: dict[Slot, None] = {}
        self.definitions: list[Any] = []
        self.packages: set[str] = set()
        self._numbers: dict[int, int] = {}
        self._parts: list[tuple[object, Slot]] = []  # each with the definition that names it
        self._setups: dict[int, tuple[Mapping[str, Any], Source, set[str], set[str]]] = {}
        self._unnamed: dict[str, list[type]] = {}  # the classes with a `__member__` that does not count yet
        self._add(None, root)
        for definition in self._each_definition():
            if type(definition) is FunctionType:
                self._function(definition)
            elif isinstance(definition, ModuleType):
                self._module(definition, definition, ["getattr"], ())
            else:
                self._class(definition)
        for name in sorted(set(self._variables()).difference(ignores)):
            if not is_secret_name(name):
                self._add(None, survey.known(Variable(name)))

    def _each_definition(self) -> Iterator[Any]:
        """Yields the definitions, also those that are found meanwhile. Subclasses count if code lists any."""
        classes = []
        words: set[str] = set()
        for definition in self.definitions:
            yield definition
            if type(definition) is FunctionType:
                words.update(names_in(definition.__code__).words, names_in(definition.__code__).texts)
            elif isinstance(definition, type):
                classes.append(definition)
            for name in sorted(self._unnamed.keys() & words):
                for kind in self._unnamed.pop(name):
                    self._add(kind, self._member(kind, name))
            while "__subclasses__" in words and classes:
                kind = classes.pop()
                # A class that was defined anew stays in the list until the collector finds it.
                found: list[type] = type.__subclasses__(kind)
                latest = {(each.__module__, each.__qualname__): each for each in found}
                label = f"the subclasses of {kind.__name__}"
                self._add(kind, self.survey.fixed(label, list(latest.values()), kind, "subclasses"))

    def _add(self, user: object, slot: Slot) -> None:
        self._parts.append((user, slot))
        self.slots[slot] = None
        self.packages |= slot.counted.packages
        self.uses_threads |= any(kind.endswith("ThreadPoolExecutor") for kind in slot.counted.trusted)
        for definition in slot.counted.definitions:
            if id(definition) not in self._numbers:
                self._numbers[id(definition)] = len(self.definitions)
                self.definitions.append(definition)

    def _function(self, function: FunctionType) -> None:
        code, namespace, survey = function.__code__, function.__globals__, self.survey
        names = names_in(code)
        self.uses_threads |= not _OF_THREADS.isdisjoint(names.words)
        survey.variables_set |= names.variables_set
        survey.assigned |= names.variables_set | names.attributes_set
        for name in dict.fromkeys(names.globals):
            if name in namespace or not hasattr(builtins, name):
                self._global(function, namespace, name, names.words + names.texts, ())
        held = self._texts_in_globals(function)
        if not {"globals", "eval", "exec"}.isdisjoint(names.globals) or _OWN_MODULE.issubset(names.words):
            self._members(function, namespace, ["getattr"], (), only=FunctionType)
            self._members(function, namespace, re.findall(r"\w+", " ".join(names.prose + held)), ())
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name not in self._ignores:
                label, holder = f"the closure variable {name}", partial(cell_contents, cell)
                self._add(function, survey.slot(label, holder, name, cell, function))
        parameters = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            value = None if is_secret_variable(name, value) else value
            self._add(function, survey.fixed(f"the default of {name}", value, function, f"default {name}"))
        self._add(function, survey.fixed(_label(function), vars(function), function, "attributes"))
        self._annotations(function, namespace)
        for level, name in dict.fromkeys(names.imports):
            base = str(namespace.get("__package__")).rsplit(".", level - 1)[0] if level else ""
            self._import(function, ".".join(filter(None, (base, name))), names)
        if any(word in IMPORTERS for word in names.words):
            beginnings = [f"{text}*" for text in names.beginnings if "." in text]
            for pattern in dict.fromkeys([*beginnings, *filter(is_dotted_name, held)]):
                if sources := survey.project.sources(pattern):
                    label = "the modules that it imports by a computed name"
                    self._add(function, survey.fixed(label, sources, function, pattern))

    def _texts_in_globals(self, function: FunctionType) -> list[str]:
        """Returns the texts in the globals that a function names, unless steps put them there."""
        names = names_in(function.__code__)
        left_out = {*self._ignores, *_OF_THE_MODULE, *names.variables_set}
        values = (function.__globals__.get(name) for name in names.globals if name not in left_out)
        return [each for each in values if type(each) is str]

    def _global(
        self, user: object, namespace: Any, name: str, words: list[str], around: tuple[Any, ...]
    ) -> None:
        if name in self._ignores or name in _OF_THE_MODULE:
            return
        if is_lazy_import(value := namespace.get(name)):
            self.is_whole &= self._may_import
            if not self._may_import:
                return
            with suppress(Exception):  # if it matters, the function's own use will raise it again
                value = namespace[name] = value.resolve()
        project = self.survey.project
        if type(value) is ModuleType and project.owns(vars(value)):
            if value not in around:
                self._module(user, value, words + _words_if_passed_on(user, name), around)
            return
        module = sys.modules.get(str(namespace.get("__name__")))
        owner = module if getattr(module, "__dict__", None) is namespace else user
        self._add(user, slot := self.survey.slot(f"the global {name}", namespace, name, namespace, owner))
        if slot.counted.trusted or (not slot.counted.definitions and library_of(value, project)):
            if id(namespace) not in self._setups:
                self._setups[id(namespace)] = namespace, source_of(namespace), set(), set()
            *_, trusted, libraries = self._setups[id(namespace)]
            if slot.counted.trusted:
                trusted.add(name)
            else:
                libraries.add(library_of(value, project) or "")

    def _module(self, user: object, module: ModuleType, words: list[str], around: tuple[Any, ...]) -> None:
        self._members(user, vars(module), [*words, "__getattr__"], (*around, module))

    def _members(
        self, user: object, namespace: Any, words: list[str], around: tuple[Any, ...], only: type = object
    ) -> None:
        """Adds as much of a module as code with these words can reach."""
        public = [
            name
            for name, value in (list(namespace.items()) if "getattr" in words else ())
            if issubclass(type(value), only) and not name.startswith("__") and type(value) is not ModuleType
        ]
        for name in dict.fromkeys(words + public):
            if name in namespace:
                self._global(user, namespace, name, words, around)

    def _import(self, function: FunctionType, name: str, names: Names) -> None:
        self.is_whole &= self._may_import
        with suppress(Exception):  # if it matters, the function's own import will raise it again
            top = name.partition(".")[0]
            if top in sys.modules:
                namespace = vars(sys.modules[top])
            elif self._may_import and (spec := find_spec(top)):
                namespace = namespace_of(spec)
            else:
                return
            if not self.survey.project.owns(namespace):
                self.packages.update(filter(None, [package_of(namespace)]))
            elif module := sys.modules.get(name) or (self._may_import and import_module(name)):
                # Whether a submodule is there yet depends on who imported it, so each comes by its own name.
                members = vars(module)
                words = [w for w in names.words + names.texts if type(members.get(w)) is not ModuleType]
                self._module(function, module, words + _words_if_passed_on(function, name), ())

    def _class(self, kind: type) -> None:
        survey, members = self.survey, dict(vars(kind))
        methods = (getattr(each, "__func__", each) for each in members.values() if type(each) in _METHODS)
        set_later = {n for each in methods if type(each) is FunctionType for n in _attributes_set(each)}
        is_enum = "_member_map_" in members
        for name in sorted(members.keys() | set_later):
            if name.startswith(("_abc_", "_is_protocol", *_OF_THE_INTERPRETER)):
                continue
            is_plain = type(members.get(name)) in (*ATOMS, *_METHODS, tuple)
            if is_plain or name in _DECLARATIONS or not name.startswith("_" if is_enum else "__"):
                slot = self._member(kind, name)
                if slot.counted.digest != survey.none or name not in set_later:
                    self._add(kind, slot)
                self.slots[slot] = None
            elif name.startswith("__") and name not in _OF_EVERY_CLASS:
                self._unnamed.setdefault(name, []).append(kind)
        described = kind.__bases__, type(kind), list(members.get("_member_map_", ()))
        self._add(kind, survey.fixed(_label(kind), described, kind, "bases"))
        self._annotations(kind, getattr(module_of(kind), "__dict__", {}))

    def _member(self, kind: type, name: str) -> Slot:
        slot = self.survey.slot(f"{kind.__name__}.{name}", vars(kind).get, name, kind, kind)
        slot.is_watched = False
        return slot

    def _annotations(self, definition: Any, namespace: dict[str, Any]) -> None:
        """Adds annotations, which decide what a parameter gets. One that is text brings what it names."""
        with suppress(Exception):  # from Python 3.14, to ask for them evaluates them
            if type(written := annotations_of(definition)) is dict and written:
                self._add(
                    definition, self.survey.fixed(_label(definition), dict(written), definition, "hints")
                )
                texts = " ".join(each for each in written.values() if type(each) is str)
                words = "".join(each if each.isalnum() or each == "_" else " " for each in texts).split()
                self._members(definition, namespace, words, ())

    def _variables(self) -> Iterator[str]:
        """Yields the names of the environment variables that the code may read."""
        named = [names_in(each.__code__) for each in self.definitions if type(each) is FunctionType]
        readers = [names for names in named if any(word in _ENVIRONMENT for word in names.words)]
        users = [user for user, slot in self._parts if slot.value is os.environ or slot.value is os.getenv]
        readers += [names_in(each.__code__) for each in users if type(each) is FunctionType]
        if readers or users:
            texts = {text for names in readers for text in names.texts if text.strip("_")}
            endings = tuple(text for text in texts if text.startswith("_"))
            # A name may be handed to a function that reads it, or be kept in a global.
            values = [slot.value for slot in self.slots if type(slot.value) is str]
            others = (*values, *(text for names in named for text in names.texts))
            texts.update(text for text in others if text.isupper() and text.isidentifier())
            yield from texts
            # Each run checks each variable, so of all the codes in a table only those that are set count.
            present = set(os.environ)
            yield from (text for slot in self.slots for text in slot.counted.capitals & present)
            # Or it is put together, as in f"RATE_{currency}".
            beginnings = tuple(text for text in texts if text.endswith("_"))
            yield from (each for each in present if each.startswith(beginnings) or each.endswith(endings))
            if any("expandvars" in names.words for names in readers):
                prose = " ".join(values + [text for names in named for text in names.prose])
                yield from re.findall(r"\$\{?(\w+)", prose)
        classes = (each for each in self.definitions if isinstance(each, type))
        for kind in (each for each in classes if any(_OF_SETTINGS in vars(base) for base in each.__mro__)):
            config = getattr(kind, "model_config", {})
            for name, field in getattr(kind, "model_fields", {}).items():  # of a class of pydantic-settings
                choices = getattr(field.validation_alias, "choices", [field.validation_alias])
                names = [f"{config.get('env_prefix', '')}{name}", *filter(None, choices)]
                yield from (spelt for each in map(str, names) for spelt in (each, each.upper()))
                if delimiter := config.get("env_nested_delimiter"):
                    nested = tuple(f"{each}{delimiter}".upper() for each in names)
                    yield from (each for each in list(os.environ) if each.upper().startswith(nested))

    def mentions(self, word: str) -> bool:
        """Returns whether any of its functions has a global or an attribute of this name."""
        functions = (each for each in self.definitions if type(each) is FunctionType)
        return any(word in names_in(each.__code__).words for each in functions)

    def statements(self) -> str:
        """Returns the hash of the top-level statements that set up its libraries and trusted objects."""
        project = self.survey.project
        found = [line for setup in self._setups.values() for line in statements_about(*setup, project)]
        return digest(spell(found)) if found else ""

    def trusted(self) -> list[str]:
        """Describes each object that it can't look into."""
        found = ((slot.label, kind) for slot in self.slots for kind in slot.counted.trusted)
        return [f"{label} ({kind})" for label, kind in dict.fromkeys(found)]

    def hashed(self, statements: str) -> Hashed:
        lines: list[tuple[bool, str, object]] = []  # whether it is code, its label, and what it is
        for each in self.definitions:
            text = "" if isinstance(each, ModuleType) else str(each.__doc__ or "")
            if type(each) is FunctionType:
                lines += [(True, PYTHON, sys.implementation.cache_tag)]
                lines += [(True, _label(each), (code_digest(each.__code__), text.split()))]
            elif not text.startswith(f"{each.__name__}("):  # a dataclass makes one up, with addresses in it
                lines += [(True, _label(each), text.split())]
        wiring = []
        for user, slot in self._parts:
            if type(slot) is not Variable or slot.counted.digest != self.survey.none:
                is_code = user is not None and (slot.label == _label(user) or slot.holds_a_definition)
                lines.append((is_code, _label(user) if is_code else slot.label, slot.counted.digest))
                numbers = [self._numbers[id(each)] for each in slot.counted.definitions]
                wiring.append((self._numbers.get(id(user)), slot.name, numbers))
        lines += [(False, f"the package {name}", package_version(name)) for name in sorted(self.packages)]
        lines += [(False, STATEMENTS, statements)] if statements else []
        parts: dict[bool, dict[str, set[str]]] = {True: {}, False: {}}
        for is_code, label, what in lines:
            parts[is_code].setdefault(label, set()).add(spell(what))
        code, data = ({label: spell(texts) for label, texts in each.items()} for each in parts.values())
        return Hashed(digest(spell([lines, wiring])), code, data)


def _words_if_passed_on(user: object, module: str) -> list[str]:
    """Returns the word that makes all of a module count, if a function hands the module to other code."""
    passed_on = names_in(user.__code__).passed_on if type(user) is FunctionType else ()
    return ["getattr"] if module.rpartition(".")[2] in passed_on else []


def _attributes_set(function: FunctionType) -> set[str]:
    return names_in(function.__code__).attributes_set


def _label(definition: Any) -> str:
    if type(definition) is not FunctionType:
        return f"the {'class' if isinstance(definition, type) else 'module'} {definition.__name__}"
    name = definition.__code__.co_qualname.rpartition("<locals>.")[2]
    return "a lambda" if name == "<lambda>" else f"the function {name}"
