"""Draws a run as a timeline: in one HTML file that needs no network, or as data for the server's page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._results import Difference
from ..documents import document
from .background import Background
from .data import ValuePages, chart_data

_SCRIPTS = ("model", "plot", "details", "pen", "chart", "pane", "pair")
TIMELINE_ASSETS = (
    "timeline/pane.html",
    "timeline/timeline.css",
    *(f"timeline/{name}.js" for name in _SCRIPTS),
)

Drawn = tuple[Mapping[str, Any], Background | None]
"""The data of `Result.to_json()`, and what else is known of the run."""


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
