"""Tells the user's code from that of Python and of installed packages, and finds a package's version."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_PYTHONS = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ROOT_MARKERS = ("pyproject.toml", ".git")


class Project(NamedTuple):
    """The code that belongs to the user."""

    folder: str
    installed: tuple[str, ...]  # installed packages and modules that hold an executor, each with a dot

    @classmethod
    def of(cls, executors: Iterable[Any]) -> Project:
        homes = (
            each.__globals__ if _is_plain(each) else getattr(module_of(each), "__dict__", None)
            for each in executors
        )
        namespaces = list(filter(None, homes))
        installed = [each for each in namespaces if package_of(each)]
        files = [each for each in namespaces if package_of(each) is None and each.get("__file__")]
        folder = _root_of(files[0]["__file__"], files[0].get("__package__") or "") if files else os.getcwd()
        return cls(folder, tuple({f"{_followed(each['__name__'])}." for each in installed}))

    def owns(self, namespace: Mapping[str, Any]) -> bool:
        """Returns whether the code of a module counts, and not just its package's version."""
        return package_of(namespace) is None or f"{namespace.get('__name__')}.".startswith(self.installed)


def _is_plain(executor: object) -> bool:
    """Returns whether it is a function that no decorator has wrapped."""
    return type(executor) is FunctionType and not vars(executor)


def module_of(definition: Any) -> Any:
    """Returns the module that a function, a class or an instance says it comes from, or None."""
    name = getattr(definition, "__module__", None)
    return sys.modules.get(name) if isinstance(name, str) else None


def package_of(namespace: Mapping[str, Any]) -> str | None:
    """Returns the installed package of a module: "" for Python's or ours, and None for the user's own."""
    file, name = namespace.get("__file__"), str(namespace.get("__name__"))
    top = name.partition(".")[0]
    if not isinstance(file, str):
        if (paths := namespace.get("__path__")) is None:  # it is built in, or a package has made it
            if top != name and top in sys.modules:
                return package_of(vars(sys.modules[top]))
            return "" if top in sys.stdlib_module_names else None
        file = next(iter(paths), "")
    if name in ("__main__", "__mp_main__") or not is_installed(file):
        return None
    return top if "-packages" in file and not file.startswith(_OURS) else ""


def is_installed(file: str) -> bool:
    """Returns whether a file belongs to Python or to an installed package."""
    return "site-packages" in file or "dist-packages" in file or file.startswith((_PYTHONS, _OURS))


def package_version(name: str) -> str:
    """Returns the version of a package, given the name by which it is imported or installed."""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return _version(name, file[: file.rfind("-packages") + len("-packages")] if "-packages" in file else "")


@cache
def _version(name: str, folder: str) -> str:
    """The packages that it requires count too, and so do the files of one from a folder or a repository."""
    found, waiting, seen = [], _distributions(name, folder), {name}
    for each in waiting:
        files = (each.read_text("direct_url.json") and each.read_text("RECORD")) or ""
        found += [each.version, *sorted(line for line in files.splitlines() if ".py," in line)]
        required = {re.split(r"[^\w.-]", line)[0] for line in each.requires or () if ";" not in line} - seen
        seen |= required
        waiting += [package for other in sorted(required) for package in _distributions(other)]
    return " ".join(found)


def _distributions(name: str, folder: str = "") -> list[Distribution]:
    from importlib import metadata  # it takes longer to import than a small workflow takes to load and run

    path = [folder] if folder else sys.path
    if named := next(iter(metadata.distributions(name=name, path=path)), None):
        return [named]

    def provides(each: Distribution) -> bool:
        files = f"\n{each.read_text('RECORD') or each.read_text('top_level.txt')}"
        return any(f"\n{name}{end}" in files for end in "/.\n")

    return sorted(filter(provides, metadata.distributions(path=path)), key=lambda each: each.name)


@cache
def _followed(module: str) -> str:
    """Of an installed executor's package, all counts if the user built it, and else only the module."""
    top = module.partition(".")[0]
    return top if all(each.read_text("direct_url.json") for each in _distributions(top)) else module


@lru_cache(maxsize=256)
def _root_of(file: str, package: str) -> str:
    """Returns the nearest folder that is marked as a project, or else the root of a file's package."""
    folders = [os.path.dirname(os.path.abspath(file))]
    while (above := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(above)
    marked = (each for each in folders if any(os.path.exists(os.path.join(each, m)) for m in _ROOT_MARKERS))
    return next(marked, folders[min(len(package.split(".")) if package else 0, len(folders) - 1)])
