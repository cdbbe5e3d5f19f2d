"""Arranges a result for the chart: a tree of rows, and the records in columns, which parse quickly.

Rows alternate between nodes and the frames that they ran. A row's parent always comes before it, and a
node's records are adjacent in the columns, oldest first.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from ..._core import dump_plain_json
from ..._definition import Graph
from ..._values import readable
from .. import wording
from .background import Background, Era

_OPENED_BY = re.compile(r"\[(\d+)\]/([^/]+)$")
_ITERATOR_OUTPUTS = {"results", "count", "success_count", "error_count", "errors"}
_PARENT_END = re.compile(r"\[\d+\]/\d+(?=/)")

_PAGE_CHARACTERS = 256 * 1024
_LARGE = 200


def chart_data(
    result: Mapping[str, Any], background: Background | None, values: ValuePages
) -> dict[str, Any]:
    timing = result.get("timing") or {}
    node_types, reads, eras, changes, input, graph = background or Background({}, {}, [], [])
    tree = _Tree(values, reads, timing.get("started_at") or 0)
    for node, kind in node_types.items():
        tree.rows[tree.node_row(None, node)]["type"] = kind
    era_data = [_era(era, tree, values) for era in eras]
    for frame, executions in [(None, result["executions"]), *result.get("frames", {}).items()]:
        for node, records in executions.items():
            tree.add_records(tree.node_row(frame, node), records)
            tree.add_failed_items(node if frame is None else f"{frame}/{node}", records)
    parts = [values.add(part) if part else None for part in result.get("model_call_parts", ())]
    for call in result.get("model_calls", ()):
        tree.add_call(call, wording.call_headline(call, result["status"]), parts)
    notices = _notices(result, tree, values)
    notices += [{"kind": "changed", "text": text, "row": None} for text in changes]
    return {
        "title": result.get("workflow") or "Workflow",
        "status": result["status"],
        "runId": result.get("run_id"),
        "origin": tree.origin,
        "duration": timing.get("duration_ms") or 0,
        "tokens": wording.tokens(result.get("usage") or {}),
        "output": values.add(result["output"]),
        "input": background and values.add(input),
        "graph": graph and graph_data(graph, result["edge_counts"]),
        "knowsReads": background is not None,
        "eras": era_data,
        "notices": notices,
        "rows": tree.rows,
        "records": tree.columns,
    }


def graph_data(graph: Graph, edge_counts: Sequence[Mapping[str, Any]] = ()) -> dict[str, Any]:
    """Returns a graph's nodes and edges, and how often a run took each edge."""
    counts = {(each["from"], each["to"], each["ordinal"]): each["count"] for each in edge_counts}
    ordinals: dict[tuple[str, str], Iterator[int]] = defaultdict(count)
    edges = [
        {
            "from": edge.source,
            "to": edge.target,
            "notes": wording.edge_notes(edge),
            "count": counts.get((edge.source, edge.target, next(ordinals[edge.source, edge.target])), 0),
        }
        for edge in graph.edges
    ]
    return {"nodes": [{"id": node.id, "type": node.type} for node in graph.nodes], "edges": edges}


def _era(era: Era, tree: _Tree, values: ValuePages) -> dict[str, Any]:
    histories = [
        {
            "reader": tree.node_row(None, reader),
            "name": name,
            "source": tree.node_row(None, source),
            "range": bounds,
            "items": values.add(items),
        }
        for reader, name, source, bounds, items in era.histories
    ]
    written = {"nodes": era.nodes, "subgraphs": era.subgraphs}
    return {"since": era.since, "written": values.add(written), "histories": histories}


def _notices(result: Mapping[str, Any], tree: _Tree, values: ValuePages) -> list[dict[str, Any]]:
    """Lists a run's error, pauses and limits. Each is a line above the chart and a mark on a row."""
    notices: list[dict[str, Any]] = []

    def notice(kind: str, text: str, row: int | None, **more: Any) -> None:
        notices.append({"kind": kind, "text": text, "row": row, **more})

    if result.get("error") and result["status"] != "Running":
        node = result.get("failed_node")
        kind = {"Partial": "limit", "Queued": "changed"}.get(result["status"], "failed")
        notice(kind, result["error"], None if node is None else tree.node_row(None, node))
    for pause in result.get("pending", ()):
        own_part = pause["id"].rfind(f"/{pause['node']}[")
        row = tree.node_row(pause["id"][:own_part] if own_part > 0 else None, pause["node"])
        notice("paused", f"{pause['id']} is waiting for an answer", row, question=values.add(pause["output"]))
    for hit in result.get("limits_hit", ()):
        text = wording.limit_reached(hit["from"], hit["to"], hit["limit"], hit["by_default"])
        notice("limit", text, tree.node_row(None, hit["from"]))
    for node in result.get("dead_nodes", ()):
        tree.rows[tree.node_row(None, node)]["dead"] = True
    return notices


class _Tree:
    def __init__(self, values: ValuePages, reads: Mapping[str, Mapping[str, Any]], origin: int) -> None:
        self.origin = origin
        self.rows: list[dict[str, Any]] = []
        self.columns: dict[str, list[Any]] = {
            name: [] for name in ("id", "start", "end", "outputs", "reads", "failed", "reused")
        }
        self._values = values
        self._reads = reads
        self._nodes: dict[tuple[str | None, str], int] = {}
        self._frames: dict[str, int] = {}

    def node_row(self, frame: str | None, node: str) -> int:
        if (frame, node) not in self._nodes:
            parent = -1 if frame is None else self._frame_row(frame)
            self._nodes[frame, node] = self._add_row(name=node, parent=parent)
        return self._nodes[frame, node]

    def add_records(self, row: int, records: Sequence[Mapping[str, Any]]) -> None:
        columns, add = self.columns, self._values.add
        if records:
            self.rows[row].update(
                first=len(columns["id"]), count=len(records), firstRound=records[0]["execution_index"]
            )
        for record in records:
            read = self._reads.get(record["short_id"])
            columns["id"].append(record["short_id"])
            columns["start"].append(record["started_at"] - self.origin)
            columns["end"].append(record["timestamp"] - self.origin)
            columns["outputs"].append(add(record["outputs"]))
            columns["reads"].append(add([[name, add(value)] for name, value in read.items()]) if read else -1)
            columns["failed"].append(int(record["outputs"].get("_error") is True))
            columns["reused"].append(int(record.get("reused") is True))

    def add_failed_items(self, iterator: str, records: Sequence[Mapping[str, Any]]) -> None:
        """Marks an iterator's failed items from its outputs, since a step that fails leaves no record."""
        for record in records:
            outputs = record["outputs"]
            if outputs.keys() >= _ITERATOR_OUTPUTS and isinstance(outputs["errors"], list):
                for item in outputs["errors"]:
                    if isinstance(item, dict) and isinstance(item.get("index"), int):
                        row = self._frame_row(f"{iterator}[{record['execution_index']}]/{item['index']}")
                        self.rows[row]["failure"] = str(item.get("error"))

    def add_call(self, call: Mapping[str, Any], headline: str, parts: Sequence[int | None]) -> None:
        """Adds a model call to its row's `calls`, by round: its headline, and what it sent."""
        path, _, round = call["key"].removesuffix("]").rpartition("[")
        sent = [
            [name, parts[call[name]]] for name in wording.RECURRING_PARTS if parts[call[name]] is not None
        ]
        sent += [[label, self._values.add(text)] for label, text in wording.call_messages(call)]
        rounds = self.rows[self._row_at(path)].setdefault("calls", {})
        rounds.setdefault(int(round), []).append(self._values.add([headline, sent]))

    def _row_at(self, path: str) -> int:
        """Returns the row of a node that is named as `<frame's key>/<id>`."""
        cut = max((match.end() for match in _PARENT_END.finditer(path)), default=None)
        return self.node_row(None, path) if cut is None else self.node_row(path[:cut], path[cut + 1 :])

    def _frame_row(self, key: str) -> int:
        """Returns the row of the frame `<parent frame>/<node>[<round>]/<child>`, and adds missing rows."""
        if key not in self._frames:
            opened_by = _OPENED_BY.search(key)
            if opened_by is None:
                raise ValueError(f"`{key}` is not the key of a frame")
            owner = self._row_at(key[: opened_by.start()])
            self._frames[key] = self._add_row(name=opened_by[2], parent=owner, round=int(opened_by[1]))
        return self._frames[key]

    def _add_row(self, **row: Any) -> int:
        self.rows.append(row)
        return len(self.rows) - 1


class ValuePages:
    """Numbers values and packs them into compressed pages of JSON lines; `values.js` unpacks them.

    A large value is kept once, however many records read it.
    """

    def __init__(self) -> None:
        self.page_starts: list[int] = []
        self._pages: list[str] = []
        self._lines: list[str] = []
        self._characters = 0
        self._count = 0
        self._by_text: dict[str, int] = {}
        self._by_identity: dict[int, tuple[int, Any]] = {}  # holds the value, so that its id stays its own
        self._encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=readable).encode

    def add(self, value: Any) -> int:
        if known := self._by_identity.get(id(value)):
            return known[0]
        try:
            text = self._encode(value)
        except (TypeError, ValueError):  # NaN, keys that are not text, or more digits than Python prints
            text = dump_plain_json(readable(value))
        if len(text) < _LARGE:
            return self._append(text)
        if text not in self._by_text:
            self._by_text[text] = self._append(text)
            self._by_identity[id(value)] = (self._by_text[text], value)
        return self._by_text[text]

    def finish(self) -> list[str]:
        if self._lines:
            self._close_page()
        return self._pages

    def _append(self, text: str) -> int:
        if self._characters > _PAGE_CHARACTERS:
            self._close_page()
        self._lines.append(text)
        self._characters += len(text)
        self._count += 1
        return self._count - 1

    def _close_page(self) -> None:
        self.page_starts.append(self._count - len(self._lines))
        self._pages.append(base64.b64encode(zlib.compress("\n".join(self._lines).encode())).decode())
        self._lines, self._characters = [], 0
