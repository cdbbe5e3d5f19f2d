"""Finds the top-level statements that set up what can't be hashed, such as `random.seed(1)`."""

from __future__ import annotations

import ast
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from .contents import ATOMS, attributes_of
from .origins import Project, module_of
from .paths import WRITERS
from .spelling import is_secret_variable, secrets_in_environment, spell

Source = list[tuple[str | bytes, bool]]
"""A module's text, or a notebook's cells, each with whether its last statement only showed a value."""

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_WITHOUT_EFFECT_ON_RESULTS = ("logging", "warnings", "loopledger")
_OUTPUTS = (*WRITERS, "dump")  # a statement that calls one of these sets nothing up

# An edit of the file after this changes nothing that runs, so it is read only once.
_sources: WeakKeyDictionary[object, Source] = WeakKeyDictionary()


class Setup:
    """The trusted objects and the libraries that a step names in one module."""

    def __init__(self, namespace: Mapping[str, Any], project: Project) -> None:
        self._namespace, self._project = namespace, project
        self._trusted: set[str] = set()
        self._libraries: set[str | None] = set()
        self._source: Source = []

    def add(self, name: str, is_trusted: bool) -> Setup:
        if is_trusted:
            self._trusted.add(name)
        elif library := self._library_of(name):
            self._libraries.add(library)
        if self._trusted or self._libraries:
            self._source = self._source or _source_of(self._namespace)
        return self

    def _library_of(self, name: str) -> str | None:
        """Returns the library that a global belongs to, if the global is a module or can be called."""
        if not isinstance(module := (value := self._namespace.get(name)), ModuleType):
            module = callable(value) and (module_of(value) or module_of(type(getattr(value, "__self__", 0))))
        library = module and not self._project.owns(vars(module)) and module.__name__.partition(".")[0]
        return library if library and library not in _WITHOUT_EFFECT_ON_RESULTS else None

    def statements(self, with_imports: bool = True) -> Iterator[str]:
        """Yields each statement that begins with one of them, and the constants that it uses."""
        namespace, found = self._namespace, {}
        imported: dict[int, dict[str, Any]] = {}
        for text, shows_a_value in self._source:
            for number, (head, tree) in enumerate(_statements(text)[: -1 if shows_a_value else None]):
                # In a notebook, a later statement replaces an earlier one that begins in the same way.
                found[head if "_ih" in namespace else number] = head, tree
        for head, tree in found.values():
            name, is_output = head.partition(".")[0], any(w.startswith(_OUTPUTS) for w in head.split(".")[1:])
            if isinstance(tree, ast.ImportFrom):
                base = str(namespace.get("__package__")).rsplit(".", tree.level - 1)[0] if tree.level else ""
                home = attributes_of(sys.modules.get(".".join(filter(None, (base, tree.module)))))
                if name in self._trusted and home is not namespace and self._project.owns(home):
                    yield from Setup(home, self._project).add(tree.names[0].name, True).statements()
                if with_imports and self._libraries and name in namespace:
                    member = attributes_of(namespace[name]) if type(namespace[name]) is ModuleType else {}
                    imported |= {id(each): each for each in (home, member) if each}
            elif name in self._trusted or (
                self._library_of(name) in self._libraries and not _binds(tree, name) and not is_output
            ):
                yield _spelt(tree)
                for used in (node.id for node in ast.walk(tree) if isinstance(node, ast.Name)):
                    if type(value := namespace.get(used)) in ATOMS or isinstance(value, os.PathLike):
                        yield from (_spelt(each) for _, each in found.values() if _binds(each, used))
                        if used.isupper() and not is_secret_variable(used, value):
                            yield spell(str(value).replace(self._project.folder, ""))
        for home in filter(
            self._project.owns, imported.values()
        ):  # a module of settings may set a library up
            other = Setup(home, self._project)
            other._libraries, other._source = self._libraries, _source_of(home)
            yield from other.statements(with_imports=False)


def _source_of(namespace: Mapping[str, Any]) -> Source:
    if type(cells := namespace.get("_ih")) is list:
        return [(cell, number in namespace.get("_oh", ())) for number, cell in enumerate(cells)]
    # A module stays the same object when it is reloaded, but its functions don't.
    functions = (each for each in list(namespace.values()) if type(each) is FunctionType)
    key = next((each for each in functions if each.__globals__ is namespace), None)
    source = _sources.setdefault(key, []) if key else []
    if not source:
        with suppress(OSError, KeyError, TypeError), open(namespace["__file__"], "rb") as file:
            source.append((file.read(), False))
    return source


@lru_cache(maxsize=256)
def _statements(text: str | bytes) -> list[tuple[str, ast.AST]]:
    """Returns the statements that run at import, each with the dotted name that it begins with."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the import has given them
            return [(_head(start), tree) for start, tree in _flattened(ast.parse(text).body)]
    except (SyntaxError, ValueError):
        return []


def _flattened(body: list[ast.stmt]) -> Iterator[tuple[ast.AST, ast.AST]]:
    for tree in body:
        if isinstance(tree, _DEFINITIONS):
            yield from ((decorator, tree) for decorator in tree.decorator_list)
        elif isinstance(tree, ast.ImportFrom):
            for alias in tree.names:
                yield ast.Name(alias.asname or alias.name), ast.ImportFrom(tree.module, [alias], tree.level)
        elif isinstance(tree, ast.Import):
            for alias in tree.names:
                yield (
                    ast.Name(alias.asname or alias.name.partition(".")[0]),
                    ast.ImportFrom(alias.name, [alias], 0),
                )
        elif isinstance(tree, ast.Assign):
            yield from ((each, tree) for target in tree.targets for each in getattr(target, "elts", [target]))
        elif isinstance(tree, ast.Expr | ast.AugAssign | ast.AnnAssign):
            yield getattr(tree, "target", tree.value), tree  # type: ignore[misc]
        else:
            for item in getattr(tree, "items", ()):  # of a `with`
                if item.optional_vars:
                    yield item.optional_vars, ast.Assign([item.optional_vars], item.context_expr)
            for block in (tree, *getattr(tree, "handlers", ()), *getattr(tree, "cases", ())):
                for part in ("body", "orelse", "finalbody"):
                    yield from _flattened(getattr(block, part, []))


def _head(tree: ast.AST) -> str:
    if isinstance(tree, ast.Attribute):
        return f"{_head(tree.value)}.{tree.attr}"
    if isinstance(tree, ast.Call | ast.Subscript | ast.Await):
        return _head(tree.func if isinstance(tree, ast.Call) else tree.value) + "."
    return tree.id if isinstance(tree, ast.Name) else ""


def _binds(tree: ast.AST, name: str) -> bool:
    targets = getattr(tree, "targets", None) or [getattr(tree, "target", None)]
    return any(isinstance(target, ast.Name) and target.id == name for target in targets)


def _spelt(tree: Any) -> str:
    if isinstance(tree, list):
        return f"[{','.join(map(_spelt, tree))}]"
    if not isinstance(tree, ast.AST):
        return "secret" if type(tree) is str and tree in secrets_in_environment() else spell(tree)
    if isinstance(tree, _DEFINITIONS):  # its body counts if the step can reach it
        return tree.name + _spelt(tree.decorator_list)
    if isinstance(tree, ast.Dict):
        names = [getattr(key, "value", None) for key in tree.keys]
        return _spelt([*tree.keys, *map(ast.keyword, names, tree.values)])
    target = getattr(tree, "targets", [tree])[0]
    name = getattr(getattr(target, "slice", None), "value", None) or getattr(target, "arg", _head(target))
    constant = getattr(getattr(tree, "value", None), "value", None)
    if is_secret_variable(str(name).rpartition(".")[2], constant):
        return "secret"
    return f"{type(tree).__name__}({','.join(_spelt(part) for _, part in ast.iter_fields(tree))})"
