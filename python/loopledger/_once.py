"""Attributes that are found on first use: those of objects that threads share, and those of packages."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    shared_property = cached_property
else:

    class shared_property(cached_property):
        """Threads that ask at once get the same value. From Python 3.12, `cached_property` has no lock."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))


def imported_on_use(package: dict[str, Any], **names_by_module: str) -> Callable[[str], object]:
    """Returns a `__getattr__` for the package with these globals. It imports a name on first use."""

    def find(name: str) -> object:
        for module, names in names_by_module.items():
            if name in names.split():
                value = package[name] = getattr(import_module(f".{module}", package["__name__"]), name)
                return value
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return find
