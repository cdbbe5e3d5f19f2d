"""What a load keeps, so that its nodes' versions can be worked out later as they were then."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from functools import partial
from types import FunctionType
from typing import Any

from .._definition.model import Location
from .._executors import NodeType, PerRun, Pool, Roster, Shareable
from .._versions import Snapshot, package_of

Key = str | int
"""An executor's name, or the id of a value that a node type gave."""


class Built:
    """What a node type said of one node."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}  # by what messages call them
        self.children: list[str] = []  # the names of the graphs that it runs
        self.bound: list[Location] = []  # the places in its `config` that are bindings
        self.executor: Any = None  # unless its code does not count


class Ingredients:
    def __init__(self, roster: Roster, names: Iterable[str], built: Mapping[Any, Built]) -> None:
        """`names` are those of the executors whose code counts."""
        self.snapshots: dict[str | None, Snapshot] = {}
        self.seen: dict[Key, Any] = {}
        for name in names:
            self._take(name, _inside(roster.registered[name]), is_executor=True)
        for each in built.values():
            for value in each.values.values():
                if type(value) is not str and id(value) not in self.seen:
                    self._take(id(value), value, is_executor=False)
            if each.executor is not None:
                self._take(id(each.executor), each.executor, is_executor=True)
        self.stateful = [
            snapshot.take(seat.instance)
            for seat in roster.seats
            for snapshot in self.snapshots.values()
            if snapshot.has_seen(seat.instance)
        ]
        for snapshot in self.snapshots.values():
            snapshot.close()

    def _take(self, key: Key, value: Any, *, is_executor: bool) -> None:
        package = _package(value) if is_executor else None
        if package not in self.snapshots:
            self.snapshots[package] = Snapshot(package)
        self.seen[key] = self.snapshots[package].take(value)


def _inside(executor: Any) -> Any:
    if isinstance(executor, PerRun | Shareable | NodeType):
        return executor[0]
    return executor.factory if isinstance(executor, Pool) else executor


def _package(executor: Any) -> str | None:
    while isinstance(executor, partial):
        executor = executor.func
    if type(executor) is FunctionType and not vars(executor):
        return package_of(executor.__globals__) or None
    module = sys.modules.get(str(getattr(executor, "__module__", None)))
    return (module and package_of(vars(module))) or None
