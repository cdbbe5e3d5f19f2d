"""The commands that look at a workflow file and run nothing: check, graph and schema."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import TextIO

import click

from .._definition import Faults, json_schema, parse
from .._errors import LoopledgerError
from .._results import FINISHED, RunHeader, StoredContents, graph_changes
from .._runs import obstacles_to
from .._stores import STATUSES, Store, repository_of
from .._views.mermaid import flowchart
from .._views.wording import counted
from .._workflow import Workflow, compiled_of
from . import options
from .launch import Launch, executors_in, import_all, launching, read_target
from .options import store_to_read
from .output import Exit, printable, say, take_stdout, write_json

_USUAL_STORE = "\0"

_AS_IT_IS, _UPGRADED, _BLOCKED = "can be resumed", "can be upgraded", "can't be taken over"


@click.command()
@options.file
@launching
@click.option(
    "--store",
    "where",
    is_flag=False,
    flag_value=_USUAL_STORE,
    metavar="[WHERE]",
    callback=options.not_empty,
    help="Also say which unfinished runs of this store the file can take over, and why not.",
)
@click.pass_context
def check(ctx: click.Context, /, launch: Launch, where: str | None) -> None:
    """Report every mistake in a workflow, without running it.

    With --store, the exit status is 1 if a run can't be taken over even with --upgrade.
    """
    out = take_stdout()
    workflow = launch.load()
    loaded = compiled_of(workflow).definition.graph
    say(f"{launch.file}: ok ({counted(len(loaded.nodes), 'node')}, {counted(len(loaded.edges), 'edge')})")
    if where is not None:
        where = (os.environ.get("LOOPLEDGER_STORE") or None) if where == _USUAL_STORE else where
        ctx.exit(report_takeover(out, workflow, where))


@click.command()
@options.file
@options.executors
def graph(file: str, modules: tuple[str, ...]) -> None:
    """Print a workflow as a Mermaid flowchart.

    -x is needed only for executors that replace a built-in node type.
    """
    out = take_stdout()
    source, own = read_target(file, Path())
    faults = Faults(source)
    definition = parse(
        source, faults, {*own.get("executors", ()), *executors_in(import_all(modules, Path()))}
    )
    faults.raise_if_any()
    print(flowchart(definition), file=out)


@click.command()
def schema() -> None:
    """Print the JSON Schema of workflow files, for editors."""
    write_json(take_stdout(), json_schema())


def report_takeover(out: TextIO, workflow: Workflow, where: str | None) -> Exit:
    store, counts = store_to_read(where), Counter[str]()
    for status in (status for status in STATUSES if status not in FINISHED):
        for run in store.runs(status=status, workflow=workflow.name):
            verdict, reasons = _judged(workflow, store, run.run_id)
            counts[verdict] += 1
            lines = [f"{run.run_id} ({status}) {verdict}", *(f"  {reason}" for reason in reasons)]
            print(printable("\n".join(lines)), file=out)
    parts = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items())
    say(f"{counted(counts.total(), 'unfinished run')} of `{workflow.name}`{': ' if parts else ''}{parts}")
    return Exit.FAILED if counts[_BLOCKED] else Exit.SUCCESS


def _judged(workflow: Workflow, store: Store, run_id: str) -> tuple[str, list[str]]:
    try:
        stored = repository_of(store).load(run_id)
        if obstacles := obstacles_to(compiled_of(workflow), StoredContents(stored)):
            return _BLOCKED, obstacles
    except LoopledgerError as error:  # one damaged run must not hide the others
        return _BLOCKED, [str(error)]
    changes = graph_changes(RunHeader.from_json(stored.header).graphs, compiled_of(workflow).header.graphs)
    return _UPGRADED if changes else _AS_IT_IS, []
