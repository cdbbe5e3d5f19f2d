"""The versions that were in force at a run's start, and at each resume that changed them.

A record needs no version of its own: its number says which start it came after.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NotRequired, TypedDict, cast

from .._core import load_json
from .shape import ROOT, shortened

Starts = Sequence[Sequence[Any]]
"""Pairs of the number of the run's next record, and a `Noted` as JSON. Format 1 has none."""

_DIGITS = "abcdefghijklmnopqrstuvwxyz0123456789"

SCHEME = 2
"""Numbers the rules by which code is hashed. The versions that release 0.2.0 noted have no such number."""

_OLD_SCHEME = "its version is from loopledger 0.2.0, which missed some changes, so it can't be compared"
_OF_SERVICES = (
    "its `provider`",
    "its `model`",
    "its `fallbacks`",
    "its `version`",
    "the provider ",
    "the MCP server ",
)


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
    scheme: NotRequired[int]
    graph: str
    graphs: dict[str, NotedGraph]
    code: dict[str, dict[str, dict[str, str]]]  # by executor: the short hashes of its `code` and its `data`


@lru_cache(maxsize=32)
def read_noted(text: str) -> Noted:
    return cast(Noted, load_json(text))


def with_start(starts: Starts, counter: int, noted: str) -> Starts:
    """Adds a start. One that no record came after, as when a run was rewound, is forgotten."""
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
    """Returns what was noted last before a record."""
    number = record_number(short_id) or 0
    return next((text for counter, text in reversed(starts) if counter <= number), None)


def bindings_of(node: str) -> str:
    return f"the bindings of `{node}`"


def is_about_service(part: str) -> bool:
    """Returns whether a part of a version decides a model's or a server's reply, beside the request."""
    return part.startswith(_OF_SERVICES)


@lru_cache(maxsize=32)
def comparable(then: str, now: str) -> str:
    """Returns what a run noted, in a form whose hashes of models can be compared with today's.

    Release 0.2.0 hashed providers otherwise. Its nodes count as having today's models if all the parts
    that both releases know are the same.
    """
    if read_noted(then).get("scheme") == SCHEME:
        return then
    noted, graphs = cast(Noted, json.loads(then)), read_noted(now)["graphs"]
    for name in noted["graphs"].keys() & graphs.keys():
        for id in noted["graphs"][name]["nodes"].keys() & graphs[name]["nodes"].keys():
            old, new = noted["graphs"][name]["nodes"][id], graphs[name]["nodes"][id]
            changed = filter(is_about_service, _differing(old["parts"], new["parts"]))
            if not any(
                part.startswith("its") or part in old["parts"].keys() & new["parts"] for part in changed
            ):
                old["model"] = new["model"]
    return json.dumps(noted, separators=(",", ":"))


def what_changed(
    then: Noted, now: Noted, nodes: Collection[str] | None = None, graph: str = ROOT
) -> list[str]:
    """Lists changes such as `price: the global RATES`. With `nodes`, only of these nodes of the `graph`."""
    is_known = graph in then["graphs"] and graph in now["graphs"]
    return shortened(_graph_changes(then, now, graph, nodes)) if is_known else ["it was removed"]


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
    is_old = then.get("scheme") != SCHEME
    if is_old and (new["code"] or not new["children"]):
        known = (
            part
            for part in _differing(old["parts"], new["parts"])
            if part.startswith(("its", "the template"))
        )
        yield from list(known) or [_OLD_SCHEME]
    elif not is_old:
        yield from _differing(old["parts"], new["parts"])
        yield from (key for key in set(old["code"]) ^ set(new["code"]) if key == "the codecs")
    for key in (key for key in new["code"] if key in old["code"] and not is_old):
        before, after = then["code"][key], now["code"][key]
        # The hashes of data can't be compared once the code differs.
        changed = _differing(before["code"], after["code"]) or _differing(before["data"], after["data"])
        yield from [label for label in changed if label == "the version of Python"] or changed
    for child in (child for child in new["children"] if child in old["children"]):
        yield from (f"{child}: {change}" for change in _graph_changes(then, now, child, None))


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [label for label in {**after, **before} if before.get(label) != after.get(label)]
