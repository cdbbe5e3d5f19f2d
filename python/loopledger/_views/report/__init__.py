"""Draws a backtest's report: in one HTML file that needs no network, or as data for the server's page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from .. import wording
from ..documents import document
from ..timeline.data import ValuePages

REPORT_ASSETS = ("report/report.css", "report/report.js")

_DETAILS = ("run_id", "stored_as", "error", "call", "changes", "scores")


def report_data(totals: Mapping[str, Any], findings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Groups the runs by cause. Their details are packed, and the page unpacks those that it shows."""
    values, members = ValuePages(), defaultdict(list)
    for finding in findings:
        members[finding["outcome"], finding["node"], finding["cause"]].append(
            values.add({name: finding[name] for name in _DETAILS})
        )
    first = [tuple(cause[:3]) for cause in totals["causes"]]
    groups = [[*cause, members[cause]] for cause in dict.fromkeys([*first, *members])]
    about = {name: totals[name] for name in ("name", "workflow", "dry_run", "counts", "untested")}
    return about | {
        "scores": [*totals["scores"].items()],
        "costs": wording.backtest_costs(totals),
        "groups": groups,
        "pages": values.finish(),
        "starts": values.page_starts,
    }


def report_html(data: dict[str, Any]) -> str:
    """Returns the file for what `report_data` gave."""
    return document(*REPORT_ASSETS, "report/main.js", value_pages=data.pop("pages"), data=data)
