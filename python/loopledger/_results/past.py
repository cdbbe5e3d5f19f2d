"""What a run's records were given and what made them. All is worked out when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from .. import _core
from .shape import ROOT
from .stages import whole_lineages
from .starts import Starts, read_noted, text_at


class Past:
    """It does not hold the result, so that a result is in no cycle with its records."""

    def __init__(self, report: _core.Report, about: Mapping[str, Any], starts: Callable[[], Starts]) -> None:
        self.report = report
        self._about = about
        self._starts = starts

    @cached_property
    def saved(self) -> _core.Saved:
        return self.report.saved()

    @cached_property
    def retracer(self) -> _core.Retracer:
        return _core.Retracer(self.saved, whole_lineages(self._about, self._starts()), self.report.classes)

    def version(self, frame: str, node: str, short_id: str) -> str | None:
        """None for a record of format 1."""
        if (noted := text_at(self._starts(), short_id)) is None:
            return None
        name = self.retracer.graph_of(frame) if frame else ROOT
        graphs = read_noted(noted)["graphs"]
        found = graphs[name]["nodes"].get(node) if name in graphs else None
        return found["version"] if found else None
