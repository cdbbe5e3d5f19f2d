"""`-x`: the executors in a Python file or module."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from .._definition import CONFIGS
from .._errors import DefinitionError, InputError
from .._executors import NodeType, PerRun, Pool, Roster, Shareable
from .output import user_traceback

_DECLARATIONS = (NodeType, PerRun, Pool, Shareable)


def import_all(specs: Sequence[str], directory: Path) -> list[ModuleType]:
    return [import_one(spec, directory, f"-x {spec}") for spec in specs]


def names_a_file(spec: str) -> bool:
    return spec.endswith(".py") or "/" in spec or os.sep in spec


def import_one(spec: str, directory: Path, given: str) -> ModuleType:
    """`given` is what messages call it."""
    is_file = names_a_file(spec)
    path = (directory / spec).absolute()
    if is_file and not path.is_file():
        raise InputError(f"{given}: there is no such file")
    _make_importable(str(path.parent if is_file else directory.absolute()))
    try:
        return _import_file(path) if is_file else importlib.import_module(spec)
    except (Exception, SystemExit) as error:
        if isinstance(error, DefinitionError) and error.line:
            raise
        if isinstance(error, ModuleNotFoundError) and f"{spec}.".startswith(f"{error.name}."):
            raise InputError(f"{given}: there is no such module; a file's name ends in .py") from None
        raise InputError(f"{user_traceback(error)}\n{given}: it could not be imported") from error


def _make_importable(folder: str) -> None:
    """Before installed packages, as under `python steps.py`, but a `queue.py` must not hide Python's own."""
    if folder not in sys.path:
        installed = (place for place, entry in enumerate(sys.path) if entry.endswith("-packages"))
        sys.path.insert(next(installed, len(sys.path)), folder)


def _import_file(path: Path) -> ModuleType:
    """Under its own name, so that its neighbours get the same module, unless that name is taken."""
    name = path.stem
    found = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    if found and found.origin and os.path.realpath(found.origin) == os.path.realpath(path):
        return importlib.import_module(name)
    name = f"loopledger_executors_{zlib.crc32(os.fsencode(path)):08x}"
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


def executors_in(modules: Sequence[ModuleType]) -> dict[str, Any]:
    """A later module wins. What a module merely imports gives way to any other, and to built-in types."""
    own: dict[str, Any] = {}
    imported: dict[str, Any] = {}
    for module in modules:
        declared = getattr(module, "executors", None)
        if isinstance(declared, Mapping | list | tuple):
            own.update(Roster(declared, None).registered)
            continue
        for name, value in vars(module).items():
            if name.startswith("_") or not (callable(value) or isinstance(value, _DECLARATIONS)):
                continue
            is_definition = inspect.isfunction(value) or inspect.isclass(value)
            if not is_definition or value.__module__ == module.__name__:
                own[name] = value
            elif name not in CONFIGS:
                imported[name] = value
    return imported | own


def declared_in(modules: Sequence[ModuleType], name: str, own: Mapping[str, Any]) -> dict[Any, Any] | None:
    """The option `name` of `load`, with what the modules' mappings of that name add to it."""
    declared = (own.get(name), *(getattr(module, name, None) for module in modules))
    return {
        key: value for each in declared if isinstance(each, Mapping) for key, value in each.items()
    } or None
