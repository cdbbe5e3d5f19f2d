"""Draws a run as one HTML file that needs no network: its data, scripts and styles are all inside it."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from ..._results import Difference
from .background import Background
from .data import ValuePages, chart_data

_SCRIPTS = (
    "format.js",
    "values.js",
    "model.js",
    "changes.js",
    "plot.js",
    "details.js",
    "pen.js",
    "chart.js",
    "pane.js",
    "pair.js",
    "main.js",
)


Drawn = tuple[Mapping[str, Any], Background | None]
"""The data of `Result.to_json()`, and what else is known of the run."""


def timeline_html(*runs: Drawn, differences: Sequence[Difference] = ()) -> str:
    """Returns the page for one run, or for two side by side."""
    values = ValuePages()
    data: dict[str, Any] = {"runs": [chart_data(*run, values) for run in runs], "differences": differences}
    pages = values.finish()
    data["pageStarts"] = values.page_starts
    script = "\n".join(['"use strict"; {', *map(_asset, _SCRIPTS), "}"])
    style = _asset("page.css")
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        pages="\n".join(f'<script type="text/plain" class="values">{page}</script>' for page in pages),
    )


def _asset(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
