"""Finds the steps that a flow's code names, before it runs.

A run takes ownership of its stateful steps, checks its providers' keys and notes its versions before
anything is called. A step that is not found here can still be called, unless it holds state.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from .._versions import Project, cell_contents, names_in
from .steps import Step

_ATOMS = frozenset({str, bytes, int, float, bool, type(None), ModuleType})


def steps_named_by(function: Any) -> list[Step[..., Any]]:
    """Returns the steps in a function's globals, closure and defaults, and in the helpers and data there."""
    project, found, waiting, seen = Project.of([function]), [], [function], {id(function)}
    for value in waiting:
        if issubclass(type(value), Step):
            found.append(value)
            continue
        for part in _parts(value, project):
            if type(part) not in _ATOMS and id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)
    return found


def _parts(value: Any, project: Project) -> Iterable[Any]:
    kind = type(value)  # `isinstance` would wake a lazy proxy
    if issubclass(kind, dict):
        return list(dict.values(value))
    if issubclass(kind, list | tuple):
        return list((list if issubclass(kind, list) else tuple).__iter__(value))
    if kind is partial:
        return value.func, value.args, value.keywords
    if kind in (MethodType, staticmethod, classmethod):
        return value.__func__, getattr(value, "__self__", None)
    if kind is FunctionType:
        return _named_by(value, project)
    own, is_class = _attributes(value), issubclass(kind, type)
    home = sys.modules.get(str((value if is_class else kind).__module__))
    if kind is SimpleNamespace or (home and project.owns(_attributes(home))):
        return [*own.values(), *(value.__bases__ if is_class else [kind])]
    return [own.get("__wrapped__")]


def _named_by(function: FunctionType, project: Project) -> list[Any]:
    values = [function.__defaults__, function.__kwdefaults__, vars(function).get("__wrapped__")]
    values += map(cell_contents, function.__closure__ or ())
    if project.owns(function.__globals__):
        names, modules = names_in(function.__code__), set()
        values += [function.__globals__.get(name) for name in names.globals]
        attributes = [word for word in names.words if word not in names.globals]
        for module in values:  # this takes in the modules that it adds
            if type(module) is ModuleType and module not in modules and project.owns(vars(module)):
                modules.add(module)
                values += [vars(module).get(name) for name in attributes]
    return values


def _attributes(value: object) -> dict[str, Any]:
    """Returns a copy of an object's `__dict__`, past any `__getattribute__` of its own."""
    with suppress(AttributeError, TypeError):
        return dict((type if issubclass(type(value), type) else object).__getattribute__(value, "__dict__"))
    return {}
