"""The versions that were in force at a run's start, and at each resume that changed them.

A record needs no version of its own: its number says which start it came after.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypedDict, cast

from .._core import load_json
from .shape import ROOT

Starts = Sequence[Sequence[Any]]
"""Pairs of the number of the run's next record, and a `Noted` as JSON. Format 1 has none."""

_DIGITS = "abcdefghijklmnopqrstuvwxyz0123456789"
_SHOWN = 10


class NodeVersion(TypedDict):
    version: str
    model: str  # the part of it that stands for providers, models and servers; empty if there are none
    parts: dict[str, str]  # a short hash of each, by what messages call it
    code: list[str]  # keys of `Noted.code`
    children: list[str]  # names of graphs


class NotedGraph(TypedDict):
    layout: Any  # its bindings and edges, as `stages.layout_of` gives them
    wiring: dict[str, str]
    nodes: dict[str, NodeVersion]


class Noted(TypedDict):
    graph: str
    graphs: dict[str, NotedGraph]
    code: dict[str, dict[str, dict[str, str]]]  # by executor: the short hashes of its `code` and its `data`


@lru_cache(maxsize=32)
def read_noted(text: str) -> Noted:
    return cast(Noted, load_json(text))


def with_start(starts: Starts, counter: int, noted: str) -> Starts:
    """A start that no record came after, as when a run was rewound, is forgotten."""
    kept = [start for start in starts if start[0] < counter]
    return kept if kept and kept[-1][1] == noted else [*kept, [counter, noted]]


def record_number(short_id: str) -> int | None:
    number = 0
    for digit in short_id or "?":
        if digit not in _DIGITS:
            return None
        number = number * len(_DIGITS) + _DIGITS.index(digit)
    return number


def text_at(starts: Starts, short_id: str) -> str | None:
    """What was noted last before a record."""
    number = record_number(short_id) or 0
    return next((text for counter, text in reversed(starts) if counter <= number), None)


def bindings_of(node: str) -> str:
    return f"the bindings of `{node}`"


def what_changed(then: Noted, now: Noted, nodes: Collection[str] | None = None) -> list[str]:
    """Such as `price: the global RATES`. With `nodes`, only of these nodes of the top graph."""
    found = list(dict.fromkeys(_graph_changes(then, now, ROOT, nodes)))
    return found if len(found) <= _SHOWN else [*found[:_SHOWN], f"and {len(found) - _SHOWN:,} more"]


def _graph_changes(then: Noted, now: Noted, name: str, nodes: Collection[str] | None) -> Iterator[str]:
    before, after = then["graphs"][name], now["graphs"][name]
    rewired = _differing(before["wiring"], after["wiring"])
    if nodes is None:
        added_or_removed = before["nodes"].keys() ^ after["nodes"].keys()
        for id in sorted(added_or_removed):
            yield f"node `{id}` was {'added' if id in after['nodes'] else 'removed'}"
        said = set(map(bindings_of, added_or_removed))
        yield from (label for label in rewired if label not in said)
    else:
        yield from sorted(set(map(bindings_of, nodes)).intersection(rewired))
    for id, new in after["nodes"].items():
        old = before["nodes"].get(id)
        if old and old["version"] != new["version"] and (nodes is None or id in nodes):
            causes = list(_node_changes(then, now, old, new)) or ["what it runs"]
            yield from (f"{id}: {cause}" for cause in causes)


def _node_changes(then: Noted, now: Noted, old: NodeVersion, new: NodeVersion) -> Iterator[str]:
    yield from _differing(old["parts"], new["parts"])
    for key in (key for key in new["code"] if key in old["code"]):
        before, after = then["code"][key], now["code"][key]
        # The hashes of data can't be compared once the code differs.
        changed = _differing(before["code"], after["code"]) or _differing(before["data"], after["data"])
        yield from [label for label in changed if label == "the version of Python"] or changed
    for child in (child for child in new["children"] if child in old["children"]):
        yield from (f"{child}: {change}" for change in _graph_changes(then, now, child, None))


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [label for label in {**after, **before} if before.get(label) != after.get(label)]
