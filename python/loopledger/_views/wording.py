"""Phrases that the terminal, the notebook and the timeline share."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._definition import Edge
from .._results import CUT_OFF
from .._values import readable, readable_json

RECURRING_PARTS = ("settings", "system", "tools", "schema")  # of a model call
_SHOWN_CAUSES = 10


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def date(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ms / 1000))


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f} ms"
    if ms < 60_000:
        return f"{ms / 1000:.1f} s"
    minutes, seconds = divmod(int(ms // 1000), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


def tokens(usage: Mapping[str, Any]) -> str:
    """Describes tokens and their cost. The text is empty for a run that called no model."""
    if not any(map(usage.get, ("input_tokens", "output_tokens", "cost"))):
        return ""
    cached = f" ({usage['cached_tokens']:,} cached)" if usage.get("cached_tokens") else ""
    cost = "" if usage.get("cost") is None else f", {dollars(usage['cost'])}"
    return f"{usage['input_tokens']:,} tokens in{cached}, {usage['output_tokens']:,} out{cost}"


def dollars(amount: float) -> str:
    """Formats an amount with at least two significant digits."""
    return f"${amount:,.{max(2, 1 - math.floor(math.log10(amount))) if amount else 2}f}"


def node_table(nodes: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Returns the rows of `RunSet.summary` as texts, after a row of headings."""
    has_several = len({node["workflow"] for node in nodes}) > 1
    counts = ["calls", "reused", "retries", "failures"]
    table = [["node", *counts, "median", "95%", "tokens", "cost"]]
    for node in nodes:
        name = f"{node['workflow']}: {node['node']}" if has_several else node["node"]
        times = ["" if node[each] is None else duration(node[each]) for each in ("median_ms", "p95_ms")]
        used = node["input_tokens"] + node["output_tokens"]
        cost = "unknown" if node["cost"] is None else dollars(node["cost"]) if node["cost"] else ""
        table.append(
            [name, *(f"{node[each]:,}" for each in counts), *times, f"{used:,}" if used else "", cost]
        )
    return table


def backtest_costs(totals: Mapping[str, Any]) -> list[str]:
    """Says what a backtest spends, and what its runs cost before and after the change."""
    spent, is_dry = tokens(totals["spent"]) or "nothing", totals["dry_run"]
    lines = [
        f"The backtest would spend {'about ' * (spent != 'nothing')}{spent}" if is_dry else f"Spent {spent}"
    ]
    if totals["costs"]:
        runs, before, after = totals["costs"]
        changed = f"would cost {'about ' * is_dry}{dollars(after)} with the change"
        lines.append(f"{counted(runs, 'run')} cost {dollars(before)}, and {changed}")
    return lines


def backtest_lines(totals: Mapping[str, Any]) -> list[str]:
    """Sums up a backtest. The first line has the counts."""
    counts, causes = totals["counts"], totals["causes"]
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items())
    lines = [f"{counted(sum(counts.values()), 'run')}{outcomes and ': '}{outcomes}"]
    for outcome, node, cause, count in causes[:_SHOWN_CAUSES]:
        lines.append(f"  {count:,} {outcome}{f', first difference at {node}' if node else ''} ({cause})")
    if more := causes[_SHOWN_CAUSES:]:
        lines.append(f"  and {counted(len(more), 'more cause')}")
    if totals["first_error"]:
        lines.append(f"The first error: {totals['first_error']}")
    lines += [f"Left out {counted(count, 'run')}: {reason}" for reason, count in totals["unusable"].items()]
    if totals["untested"]:
        lines.append(f"Untested, since they changed but were not live: {', '.join(totals['untested'])}")
    for name, score in totals["scores"].items():
        means = f"{score['before']:.4g} → {score['after']:.4g} over " if score["runs"] else ""
        remarks = [counted(score["runs"], "run"), *["fell"] * score["fell"]]
        remarks += [counted(score["errors"], "error")] * bool(score["errors"])
        lines.append(f"Score {name}: {means}{', '.join(remarks)}")
    return lines + backtest_costs(totals)


def preview(value: Any, width: int) -> str:
    """Returns the start of a value's JSON, on one line."""

    def start_of(part: Any) -> Any:
        shape = getattr(part, "shape", None)
        if isinstance(shape, tuple) and math.prod(shape) > width:
            return f"<{type(part).__name__} {'x'.join(map(str, shape))}>"
        return readable(part[:width] if isinstance(part, bytes) else part)

    text = ""
    # An integer may have more digits than Python will print, and a key may be a tuple.
    with suppress(TypeError, ValueError):
        for piece in json.JSONEncoder(ensure_ascii=False, default=start_of).iterencode(value):
            text += piece
            if len(text) > width:
                break
        else:
            return text
    return text[: width - 1] + "…"


def edge_notes(edge: Edge) -> list[str]:
    """Returns what a diagram writes beside an edge."""
    per = " per run" if edge.limit_is_per_run else ""
    limit = None if edge.max_iterations is None else f"max {edge.max_iterations}{per}"
    kinds = "on error" if edge.on_error else None, "default" if edge.is_default else None
    return [note for note in (edge.label, *kinds, edge.condition, limit) if note]


def limit_reached(source: str, target: str, limit: int | None, by_default: bool) -> str:
    return f"{source} → {target} stopped at {'the default' if by_default else 'its'} limit of {limit:,}"


def call_headline(call: Mapping[str, Any], status: str) -> str:
    """Says whom a model call asked and what it spent. `call` is a `ModelCall` as a mapping."""
    who = "/".join(filter(None, (call["provider"], call["model"])))
    if call["error"] == CUT_OFF and status == "Running":  # the journal has only the request so far
        return f"{who}: no reply yet"
    if call["error"] is not None:
        return f"{who} failed: {call['error']}"
    spent = tokens(call) or "no tokens reported"
    return f"{who}: {spent}{', cost unknown' if call['cost'] is None else ''}"


def call_messages(call: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the label and the text of each message that a model call sent."""
    if call["earlier"]:
        yield "earlier", counted(call["earlier"], "message")
    for message in call["messages"]:
        content = message.get("content") or ""
        lines = [content] if isinstance(content, str) else [*map(_part, content)]
        lines += [
            f"calls {readable_json(each.get('function', each))}" for each in message.get("tool_calls") or ()
        ]
        yield message["role"], "\n".join(filter(None, lines))


def _part(part: Any) -> str:
    """Shows a part of a message. An image or a file is cut short, or its base64 would bury the text."""
    text = part.get("text") if isinstance(part, Mapping) else None
    return text if isinstance(text, str) else preview(part, 120)
