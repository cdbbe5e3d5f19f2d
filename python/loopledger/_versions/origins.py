"""Where code comes from, and what it names. These are the few questions that a load has to ask."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from opcode import opmap
from types import CodeType
from typing import Any

_PYTHONS = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LOAD_GLOBAL, _LOAD_NAME, _IMPORT_NAME = opmap["LOAD_GLOBAL"], opmap["LOAD_NAME"], opmap["IMPORT_NAME"]
_MOST_NAMES_IN_A_BYTE = 127
_PYC_HEADER = 16


def package_of(namespace: Mapping[str, Any]) -> str | None:
    """The installed package that a module is part of: "" for Python's or ours, None for the user's own."""
    file, name = namespace.get("__file__"), str(namespace.get("__name__"))
    if isinstance(file, str):
        return _package_at(file, name)
    if (paths := namespace.get("__path__")) is not None:
        return _package_at(next(iter(paths), ""), name)
    return "" if name.partition(".")[0] in sys.stdlib_module_names else None


@lru_cache(maxsize=4096)
def _package_at(file: str, name: str) -> str | None:
    if file.startswith(_OURS):
        return ""
    if "site-packages" in file or "dist-packages" in file:
        return None if name in ("__main__", "__mp_main__") else name.partition(".")[0]
    return "" if file.startswith(_PYTHONS) else None


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """With the lambdas, comprehensions, functions and classes that are written inside it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from codes_in(constant)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...], tuple[tuple[int, str], ...]]:
    """The globals that it reads, all its names, and the level and name of each module that it imports."""
    read: list[str] = []
    names: list[str] = []
    imports: list[tuple[int, str]] = []
    for each in codes_in(code):
        own, operations = each.co_names, each.co_code[::2]
        names += own
        if len(own) > _MOST_NAMES_IN_A_BYTE or _LOAD_NAME in operations or _IMPORT_NAME in operations:
            from dis import get_instructions

            steps = [step for step in get_instructions(each) if step.opname != "EXTENDED_ARG"]
            read += [step.argval for step in steps if step.opcode in (_LOAD_GLOBAL, _LOAD_NAME)]
            for at, step in enumerate(steps):
                if step.opcode == _IMPORT_NAME:
                    level, members = steps[at - 2].argval, steps[at - 1].argval or ()
                    prefix = f"{step.argval}." if step.argval else ""
                    modules = (step.argval.partition(".")[0], step.argval, *(prefix + m for m in members))
                    imports += [(level, name) for name in dict.fromkeys(modules)]
            continue
        at = -1  # `dis` would take longer than the rest of a small load
        while (at := operations.find(_LOAD_GLOBAL, at + 1)) >= 0:
            read.append(own[each.co_code[2 * at + 1] >> 1])
    globals_read = [name for name in dict.fromkeys(read) if not name.startswith("__") or name == "__doc__"]
    return tuple(globals_read), tuple(dict.fromkeys(names)), tuple(imports)


def assigns_globals(code: CodeType) -> bool:
    return opmap["STORE_GLOBAL"] in code.co_code[::2]


class Written:
    """A module's source as it was when a load first met it. In a notebook, the cells that had been run."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self.texts: list[str | bytes] = []
        self.is_notebook = type(cells := namespace.get("_ih")) is list
        self.was_edited = False  # since it was imported
        if self.is_notebook:
            self.texts = list(cells or ())
            return
        try:
            with open(namespace["__file__"], "rb", buffering=0) as file:
                self.texts, now = [file.read()], os.fstat(file.fileno())
            if not sys.dont_write_bytecode:
                with open(namespace["__cached__"], "rb", buffering=0) as file:
                    header = file.read(_PYC_HEADER)
                stamp = (int(now.st_mtime) % 2**32 + (now.st_size << 32)).to_bytes(8, "little")
                self.was_edited = not any(header[4:8]) and header[8:] != stamp
        except (OSError, KeyError, TypeError, ValueError):  # there is no file, or no compiled copy of it
            pass
