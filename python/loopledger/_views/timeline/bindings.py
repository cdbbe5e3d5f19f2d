"""What a run's bindings read, worked out by replaying it."""

from __future__ import annotations

from typing import Any

from ... import _core
from ..._compile import bindings_plan
from ..._definition import Source
from ..._results import Result, contents_of, whole_lineages


def bindings_read(result: Result, first_definition: str | None) -> dict[str, dict[str, Any]]:
    """By short id. A run that began in format 1 noted no bindings, so its definition stands in for them."""
    starts, plan = contents_of(result).header.starts, None
    if first_definition and not (starts and starts[0][0] == 0):
        plan = bindings_plan(
            Source.from_store(first_definition), frozenset(contents_of(result).header.user_types)
        )
    retracer = _core.Retracer(
        contents_of(result).saved, whole_lineages(contents_of(result).header, first_plan=plan)
    )
    return dict(retracer.reads(["", *contents_of(result).report.frame_keys("")]))
