"""The commands that look at a workflow file and run nothing: check, graph and schema."""

from __future__ import annotations

import os
from pathlib import Path

import click

from .._definition import Faults, json_schema, parse
from .._views.wording import counted
from . import options
from .launch import Launch
from .modules import executors_in, import_all
from .output import say, take_stdout, write_json
from .targets import read_target

_USUAL_STORE = "\0"


@click.command()
@options.file
@options.executors
@options.providers
@options.mcp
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
def check(
    ctx: click.Context,
    /,
    file: str,
    modules: tuple[str, ...],
    providers: dict[str, str | None],
    mcp: dict[str, str],
    where: str | None,
) -> None:
    """Report every mistake in a workflow, without running it.

    With --store, the exit status is 1 if a run can't be taken over even with --upgrade.
    """
    out = take_stdout()
    workflow = Launch(file, modules, providers, mcp=mcp).load()
    loaded = workflow._definition.graph
    say(f"{file}: ok ({counted(len(loaded.nodes), 'node')}, {counted(len(loaded.edges), 'edge')})")
    if where is not None:
        from .takeover import report_takeover

        where = (os.environ.get("LOOPLEDGER_STORE") or None) if where == _USUAL_STORE else where
        ctx.exit(report_takeover(out, workflow, where))


@click.command()
@options.file
@options.executors
def graph(file: str, modules: tuple[str, ...]) -> None:
    """Print a workflow as a Mermaid flowchart.

    -x is needed only for executors that replace a built-in node type.
    """
    from .._views.mermaid import flowchart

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
