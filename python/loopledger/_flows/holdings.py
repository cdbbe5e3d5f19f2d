"""Hashes what a step holds, such as its closure, so that a resume compares it as it does arguments."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from .. import _core
from .._errors import InputError
from .._versions import cell_contents, defaults_of, names_in
from .steps import Step

_ATOMS = (type(None), bool, int, float, str, bytes)


def holdings_of(step: Step[..., Any]) -> dict[str, Any]:
    """Returns what may differ between this step and another of its name, apart from a model's options."""
    _, kind, subject, options, written = step.recipe
    original, held = step.original.recipe, {}
    if original.written.is_by_flow and kind in ("executor", "flow", "graph", "mcp"):
        held["@closure"] = subject
    if "config" in options and (held or options["config"] is not original.options.get("config")):
        held["@option config"] = options["config"]
    if tools := [
        each for each in written.by_flow.get("tools", ()) if isinstance(each, FunctionType | partial)
    ]:
        held["@closure"] = tools
    return held


def hashed(holdings: dict[str, Any], classes: _core.Classes | None) -> dict[str, str]:
    """Returns the hash of each holding as it is now. The values themselves may be large, or secret."""
    body: Any = _core.Body.current()
    outliner = _Outliner(body.function, classes)
    return {name: _core.digest(outliner.outline(value, "it")) for name, value in holdings.items()}


class _Outliner:
    """Describes values as data that is the same in every process.

    What the calling flow itself has from outside is the same for all its calls, and counts by its name.
    """

    def __init__(self, flow: Any, classes: _core.Classes | None) -> None:
        self._classes = classes
        self._open: set[int] = set()
        while hasattr(flow, "__wrapped__"):
            flow = flow.__wrapped__
        flow = getattr(flow, "__func__", flow)
        self._cells = {id(cell) for cell in getattr(flow, "__closure__", None) or ()}
        outside = {}
        if isinstance(flow, FunctionType):
            outside = {
                name: flow.__globals__.get(name) for name in sorted(set(names_in(flow.__code__).globals))
            }
            outside |= _closure(flow, set())
        self._names = {id(value): name for name, value in outside.items()}

    def outline(self, value: Any, label: str) -> Any:
        if type(value) in _ATOMS:
            return value
        if name := self._names.get(id(value)) or _name_in_module(value):
            return ["named", name]
        if id(value) in self._open or isinstance(value, _core.Context):
            return ["known"]
        with suppress(InputError):
            return ["data", _core.digest(_core.keep(value, label, self._classes))]
        self._open.add(id(value))
        parts = self._parts(value, label)
        outline = {
            key: self.outline(each, f"`{key}`" if isinstance(value, FunctionType) else label)
            for key, each in parts.items()
        }
        self._open.remove(id(value))
        return outline

    def _parts(self, value: Any, label: str) -> dict[str, Any]:
        if isinstance(value, Step):
            return {"step": value.name, "options": value.recipe.written.by_flow, **holdings_of(value)}
        if isinstance(value, FunctionType):
            return {"": value.__name__, **_closure(value, self._cells), **defaults_of(value)}
        if isinstance(value, partial):
            return {"function": value.func, "args": value.args, "keywords": value.keywords}
        if isinstance(value, MethodType | BuiltinMethodType):
            return {"method": value.__name__, "of": value.__self__}
        if isinstance(value, dict):
            return {"entries": list(value.items())}
        if isinstance(value, list | tuple):
            return {str(place): each for place, each in enumerate(value)}
        if callable(value) and hasattr(value, "__dict__"):
            return {"class": type(value), "attributes": vars(value)}
        raise ValueError(
            f"the step was made in the flow, so what it holds counts as an argument, and {label} holds an "
            f"object of type {type(value).__name__}, which a resume can't compare"
        )


def _closure(function: FunctionType, left_out: set[int]) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell_contents(cell) for name, cell in cells if id(cell) not in left_out}


def _name_in_module(value: Any) -> str | None:
    """Returns the name of a module, a class, or a function that its module holds."""
    if isinstance(value, type | ModuleType):
        return value.__name__
    if not callable(value) or not isinstance(name := getattr(value, "__name__", None), str):
        return None
    home = str(getattr(value, "__module__", None))
    # A worker process knows the main module by another name.
    is_there = getattr(sys.modules.get(home), name, None) is value
    return f"{home.replace('__mp_main__', '__main__')}:{name}" if is_there else None
