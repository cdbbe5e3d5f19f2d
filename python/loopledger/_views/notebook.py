"""Shows results and graphs in Jupyter, with no script and in the notebook's own colours."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from . import wording
from .mermaid import flowchart
from .summary import summarise

if TYPE_CHECKING:
    from .._definition import Definition
    from .._results import Result

_COLOURS = {"Success": "#187a43", "Paused": "#a86400", "Partial": "#8445cf", "Running": "#3f6fdb"}
_FAILED = "#cf2f3a"
_SHOWN_PAUSES = 10
_CELL = "padding:2px 14px 2px 0;text-align:left;vertical-align:top"


def diagram(definition: Definition) -> dict[str, str]:
    """Returns a flowchart as Mermaid and as Markdown, since some front ends draw only the second."""
    chart = flowchart(definition)
    return {"text/vnd.mermaid": chart, "text/markdown": f"```mermaid\n{chart}\n```"}


def summary_html(result: Result) -> str:
    summary = summarise(result, preview_width=100)
    colour = _COLOURS.get(result.status, _FAILED)
    badge = _tag("b", result.status, f"background:{colour};color:#fff;padding:1px 9px;border-radius:10px")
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
    # The two classes keep MathJax from reading a value's dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="border-left:3px solid {colour};padding:2px 12px">'
        f"{badge} {_tag('span', summary.facts, 'opacity:.7')}"
        f'<table style="margin:6px 0;border-collapse:collapse">{rows}</table>'
        + "".join(_tag("div", line, "white-space:pre-wrap;overflow-wrap:anywhere") for line in lines)
        + "</div>"
    )


def _tag(name: str, text: str, style: str) -> str:
    # Half a surrogate pair could not be sent to the notebook.
    return f'<{name} style="{style}">{escape(text.encode(errors="backslashreplace").decode())}</{name}>'
