"""Lays out the output of `runs`, `stats` and `show` for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from .._results import Result, output_of
from .._stores import UNDER_WAY, RunInfo
from .._values import readable_json
from .._views import wording
from .._views.summary import changes_at_resumes, summarise
from .output import printable
from .single_run import next_steps

_STYLES = {"Success": "green", "Paused": "yellow", "Partial": "magenta", "Running": "cyan", "Queued": "cyan"}
_PIPE_WIDTH = 1000
_OUTPUT_CHARACTERS = 4000


def print_runs(out: TextIO, runs: Sequence[RunInfo]) -> None:
    # An id is typed again, so it is folded rather than cut.
    table = _table(
        Column("RUN", overflow="fold"),
        Column("WORKFLOW"),
        Column("STATUS", no_wrap=True),
        Column("STARTED", no_wrap=True),
        Column("TOOK", justify="right", no_wrap=True),
    )
    for run in runs:
        unfinished = run.status in UNDER_WAY
        took = "" if unfinished else wording.duration(run.updated_at - run.started_at)
        table.add_row(
            _text(run.run_id), _text(run.workflow), _status(run.status), wording.date(run.started_at), took
        )
    console = _console(out)
    console.print(table)
    for run in runs:
        if run.note:
            console.print(_text(f"{run.run_id}: {run.note}", "yellow"), soft_wrap=True)


def print_nodes(out: TextIO, nodes: Sequence[Mapping[str, Any]]) -> None:
    (first, *others), *rows = wording.node_table(nodes)
    numbers = [Column(heading.upper(), justify="right", no_wrap=True) for heading in others]
    table = _table(Column(first.upper(), overflow="fold", min_width=8), *numbers)
    for row in rows:
        table.add_row(*map(_text, row))
    _console(out).print(table)


def print_result(out: TextIO, result: Result, where: str | None) -> None:
    console, status = _console(out), result.status
    widest = max(map(len, ["NODE", *result.executions]))
    summary = summarise(result, preview_width=max(20, min(console.width, 120) - widest - len("  ROUNDS  ")))
    console.print(_status(status), _text(f"run {result.run_id}"), _text(summary.facts, "dim"), sep="  ")
    table = _table(
        Column("NODE", overflow="fold"), Column("ROUNDS", justify="right"), Column("LATEST OUTPUTS")
    )
    for node in summary.nodes:
        table.add_row(_text(node.name), f"{node.rounds:,}", _text(node.latest, "red" if node.failed else ""))
    console.print()
    if summary.nodes:
        console.print(table)
        console.print()
    for remark in (*summary.remarks, *changes_at_resumes(result)):
        console.print(_text(remark), soft_wrap=True)
    if by_model := result.usage["by_model"]:
        for name, usage in by_model.items():
            console.print(_text(f"{name}: {wording.tokens(usage) or 'no tokens reported'}"), soft_wrap=True)
        console.print(_text("--calls prints what each model call was sent, and its cost.", "dim"))
    if result.error and status != "Running":
        console.print(_text(result.error, "red"), soft_wrap=True)
    if result.output:
        output = readable_json(output_of(result), 2)
        if len(output) > _OUTPUT_CHARACTERS:
            output = output[:_OUTPUT_CHARACTERS] + "… (--json prints all of it)"
        console.print(_text("Output:", "bold"), _text(output), soft_wrap=True)
    for line in () if status in ("Queued", "Running") else next_steps(result, where):
        console.print(_text(line), soft_wrap=True)


def print_calls(out: TextIO, result: Result) -> None:
    console, first_sent = _console(out), dict[tuple[str, str], int]()
    if not result.model_calls:
        console.print("The run has no recorded call to a model.")
    for number, call in enumerate((each._asdict() for each in result.model_calls), 1):
        console.print(
            _text(f"{number}. {call['key']}  {wording.call_headline(call, result.status)}", "bold"),
            soft_wrap=True,
        )
        sent = []
        for name in filter(call.get, wording.RECURRING_PARTS):
            text = call[name] if name == "system" else readable_json(call[name])
            first = first_sent.setdefault((name, text), number)
            sent.append((name, text if first == number else f"as in call {first}"))
        for label, text in (*sent, *wording.call_messages(call)):
            console.print(_text(f"  {label}:", "dim"), _text(text.replace("\n", "\n    ")), soft_wrap=True)


def _console(out: TextIO) -> Console:
    return Console(file=out, width=None if out.isatty() else _PIPE_WIDTH, highlight=False)


def _table(*columns: Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _status(status: str) -> Text:
    return Text(str(status), f"bold {_STYLES.get(status, 'red')}")
