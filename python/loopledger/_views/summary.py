"""Summarises a result for the terminal and for Jupyter. The cost does not grow with the run's rounds."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from .._results import Result, contents_of, read_noted, what_changed
from . import wording

_SHOWN = 40


class NodeSummary(NamedTuple):
    name: str
    rounds: int
    latest: str
    failed: bool


class Summary(NamedTuple):
    facts: str
    nodes: list[NodeSummary]
    remarks: list[str]


def summarise(result: Result, preview_width: int) -> Summary:
    executions = result.executions
    nodes = []
    for name in islice(executions, _SHOWN):
        last = executions[name][-1]
        preview = wording.preview(last.outputs, preview_width)
        nodes.append(NodeSummary(name, last.execution_index + 1, preview, last.outputs.get("_error") is True))

    remarks = []
    if len(executions) > _SHOWN:
        remarks.append(f"{len(executions) - _SHOWN:,} more nodes ran")
    for hit in result.limits_hit[:_SHOWN]:
        remarks.append(wording.limit_reached(hit.source, hit.target, hit.limit, hit.by_default))
    if dead := list(result.dead_nodes):
        more = f" and {len(dead) - _SHOWN:,} more" if len(dead) > _SHOWN else ""
        remarks.append(f"Never ran: {', '.join(dead[:_SHOWN])}{more}")

    took = contents_of(result).summary.finished_at - contents_of(result).summary.started_at
    facts = (
        contents_of(result).workflow_header.workflow,
        wording.duration(took),
        wording.tokens(result.usage),
    )
    return Summary(" · ".join(filter(None, facts)), nodes, remarks)


def changes_at_resumes(result: Result) -> Iterator[str]:
    """Says what had changed at each resume of a run."""
    for (_, before), (counter, after) in pairwise(contents_of(result).header.starts):
        changes = what_changed(read_noted(before), read_noted(after)) or ["the graph"]
        yield f"Resumed after {wording.counted(counter, 'record')} with changes: {'; '.join(changes)}"
