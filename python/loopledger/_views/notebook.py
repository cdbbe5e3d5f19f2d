"""Shows results, sets of runs and graphs in Jupyter, with no script and in the notebook's own colours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from . import wording
from .mermaid import flowchart
from .summary import summarise

if TYPE_CHECKING:
    from .._definition import Definition
    from .._results import Result

_COLOURS = {"Success": "#187a43", "Paused": "#a86400", "Partial": "#8445cf", "Running": "#3f6fdb"}
_COLOURS |= {"same": "#187a43", "stopped": "#a86400", "route": "#8445cf"}
_COLOURS |= dict.fromkeys(("output", "affected"), "#3f6fdb")
_FAILED = "#cf2f3a"
_SHOWN_PAUSES = 10
_SHOWN_NODES = 40
_CELL = "padding:2px 14px 2px 0;text-align:left;vertical-align:top"


def diagram(definition: Definition) -> dict[str, str]:
    """Returns a flowchart as Mermaid and as Markdown, since some front ends draw only the second."""
    chart = flowchart(definition)
    return {"text/vnd.mermaid": chart, "text/markdown": f"```mermaid\n{chart}\n```"}


def summary_html(result: Result) -> str:
    summary = summarise(result, preview_width=100)
    rows = "".join(
        "<tr>"
        + _tag("td", node.name, f"{_CELL};font-weight:600")
        + _tag("td", f"\N{MULTIPLICATION SIGN}{node.rounds:,}", f"{_CELL};text-align:right;opacity:.7")
        + _tag(
            "td", node.latest, f"{_CELL};font-family:monospace{f';color:{_FAILED}' if node.failed else ''}"
        )
        + "</tr>"
        for node in summary.nodes
    )
    lines = [*summary.remarks, *filter(None, [result.error])]
    lines += [
        f"Paused at {pause.id}: {wording.preview(pause.output, 500)}"
        for pause in result.pending[:_SHOWN_PAUSES]
    ]
    if result.output:
        lines.append(f"Output: {wording.preview(result.output, 1000)}")
    heading = f"{_badge(result.status, result.status)} {_tag('span', summary.facts, 'opacity:.7')}"
    return _box(_COLOURS.get(result.status, _FAILED), heading, rows, lines)


def runs_html(statuses: Mapping[str, int], nodes: Sequence[Mapping[str, Any]], most: int) -> str:
    """Shows how many runs have each status, and the summary of the first `most` of them."""
    total = sum(statuses.values())
    badges = " ".join(_badge(status, f"{count:,} {status}") for status, count in statuses.items())
    header, *rows = wording.node_table(nodes[:_SHOWN_NODES])
    lines = ["".join(_tag("th", cell, f"{_CELL};opacity:.7") for cell in header)]
    lines += ["".join(_tag("td", cell, _CELL) for cell in row) for row in rows]
    notes = [f"{len(nodes) - _SHOWN_NODES:,} more nodes ran"] * (len(nodes) > _SHOWN_NODES)
    notes += [f"The table covers the first {most:,} runs; summary() covers all"] * (total > most)
    table = "".join(f"<tr>{line}</tr>" for line in lines if rows)
    return _box("#888", f"{_tag('b', wording.counted(total, 'run'), '')} {badges}", table, notes)


def backtest_html(totals: Mapping[str, Any]) -> str:
    """Shows a backtest's counts, causes, scores and cost."""
    badges = " ".join(_badge(outcome, f"{count:,} {outcome}") for outcome, count in totals["counts"].items())
    heading = f"{_tag('b', 'Dry run' if totals['dry_run'] else 'Backtest', '')} {badges}"
    return _box("#888", heading, "", wording.backtest_lines(totals)[1:])


def _box(colour: str, heading: str, rows: str, lines: Sequence[str]) -> str:
    # The two classes keep MathJax from reading a value's dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="border-left:3px solid {colour};padding:2px 12px">'
        f'{heading}<table style="margin:6px 0;border-collapse:collapse">{rows}</table>'
        + "".join(_tag("div", line, "white-space:pre-wrap;overflow-wrap:anywhere") for line in lines)
        + "</div>"
    )


def _badge(status: str, text: str) -> str:
    colour = _COLOURS.get(status, _FAILED)
    return _tag("b", text, f"background:{colour};color:#fff;padding:1px 9px;border-radius:10px")


def _tag(name: str, text: str, style: str) -> str:
    # Half a surrogate pair could not be sent to the notebook.
    return f'<{name} style="{style}">{escape(text.encode(errors="backslashreplace").decode())}</{name}>'
