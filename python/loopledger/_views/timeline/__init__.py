"""Draws a run as a timeline: in one HTML file that needs no network, or as data for the server's page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._core import load_json
from ..._results import Difference, Result, RunHeader
from ..._stores import StoredRun
from ..documents import document
from .background import Background, background_of
from .data import ValuePages, chart_data, graph_data

__all__ = ["TIMELINE_ASSETS", "Drawn", "drawn", "graph_data", "timeline_data", "timeline_html"]

_SCRIPTS = ("model", "plot", "details", "pen", "chart", "pane", "pair")
TIMELINE_ASSETS = (
    "timeline/pane.html",
    "timeline/timeline.css",
    *(f"timeline/{name}.js" for name in _SCRIPTS),
)

Drawn = tuple[Mapping[str, Any], Background | None]
"""The data of `Result.to_json()`, and what else is known of the run."""


def drawn(result: Result, stored: StoredRun | None = None) -> Drawn:
    """Reads all that the timeline shows of a saved run, or of one that is `stored`."""
    definitions = [
        (start.counter, start.definition, frozenset(RunHeader.from_json(start.header).user_types))
        for start in (stored.starts if stored else ())
    ]
    return load_json(result.to_json()), background_of(result, definitions)


def timeline_data(*runs: Drawn, differences: Sequence[Difference] = ()) -> dict[str, Any]:
    """Returns what the scripts need to draw one run, or two side by side."""
    values = ValuePages()
    charts = [chart_data(*run, values) for run in runs]
    return {
        "runs": charts,
        "differences": differences,
        "pages": values.finish(),
        "starts": values.page_starts,
    }


def timeline_html(*runs: Drawn, differences: Sequence[Difference] = ()) -> str:
    """Returns the file for one run, or for two side by side."""
    data = timeline_data(*runs, differences=differences)
    return document(*TIMELINE_ASSETS, "timeline/main.js", value_pages=data.pop("pages"), data=data)
