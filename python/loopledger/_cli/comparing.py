"""The commands for a workflow that changes: rerun, diff and save."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Any

import click

from .._errors import InputError
from .._results import (
    Difference,
    Result,
    Steps,
    contents_of,
    differences,
    recorded,
    stored_result,
)
from .._views.wording import counted
from .._workflow import Workflow
from . import options
from .inputs import typed_values, warn_of_misspellings
from .launch import Launch
from .output import Exit, integers_of_any_size, printable, say, take_stdout, write_json
from .run_command import RunCommand
from .storage import store_to_read

_SHOWN_NODES = 20
_CAUSES = {
    "version": "its version changed",
    "variables": "its variables changed",
    None: "with the same version and variables",
}


@click.command()
@options.run
@click.option("--node", "nodes", multiple=True, metavar="ID", help="Run this node again, changed or not.")
@options.pairs("-i", "values", help="Change a field of the input.")
@click.option("--file", type=options.EXISTING_FILE, help="The workflow's file, if it has moved.")
@options.executors
@options.providers
@options.mcp
@options.store
@options.timeout
@options.token_budget
@options.tags
@options.whole_result
@click.pass_context
def rerun(
    ctx: click.Context,
    /,
    run: str | None,
    nodes: tuple[str, ...],
    values: dict[str, str],
    file: str | None,
    modules: tuple[str, ...],
    providers: dict[str, str | None],
    mcp: dict[str, str],
    where: str | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Run the file and the code as they are now, and call only the steps that have changed.

    RUN, whose input and results are taken, is a run's id or the start of it. Default: the last run.
    """
    out = take_stdout()
    store = store_to_read(where)
    stored = store._load(store.find(run))
    launch = Launch.of(stored, where).changed(file, modules, providers, mcp)
    if launch.file is None:
        raise InputError(f"run `{stored.run_id}` was started from Python; name its workflow with --file")
    workflow, earlier = launch.load(), stored_result(stored, store)
    fields = workflow._definition.input_fields
    warn_of_misspellings(values, fields)
    input = workflow._compiled.checked_again(
        contents_of(earlier).report.input(), typed_values(values, fields)
    )
    command = RunCommand(out, as_json, where, store=store, reuse=stored.run_id, rerun=nodes, **limits)
    command.remarks = lambda result: _what_ran(workflow, result, stored.run_id)
    ctx.exit(command.run(workflow, input))


def _what_ran(workflow: Workflow, result: Result, earlier: str) -> list[str]:
    graphs = workflow._compiled.header.graphs.values()
    types = {pair for graph in graphs for pair in graph["nodes"].items()}
    free = {id for id, _ in types} - {id for id, kind in types if kind not in ("start", "response")}
    ran, reused = Counter[str](), Counter[str]()
    for step in sorted(Steps(result).by_key.values(), key=lambda step: step.number):
        if step.node not in free:
            (reused if step.record.reused else ran)[step.node] += 1
    return [
        f"Ran {_listed(ran)}",
        f"Reused {_listed(reused)}",
        f"This is run {result.run_id}; it reused {earlier}.",
    ]


def _listed(steps: Counter[str]) -> str:
    names = [name if count == 1 else f"{name} ({count:,})" for name, count in steps.items()]
    more = [f"and {len(names) - _SHOWN_NODES:,} more"] if len(names) > _SHOWN_NODES else []
    return counted(steps.total(), "step") + (f": {', '.join(names[:_SHOWN_NODES] + more)}" if names else "")


@click.command()
@click.argument("a", callback=options.not_empty)
@click.argument("b", callback=options.not_empty)
@click.option(
    "-n", "--limit", type=options.COUNT, metavar="N", help="At most N. Default: 10, and all with --json."
)
@options.store
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@click.pass_context
@integers_of_any_size()
def diff(ctx: click.Context, /, a: str, b: str, limit: int | None, where: str | None, as_json: bool) -> None:
    """Show the records that differ between two runs, first one first. The exit status is 1 if any does.

    Each is a run's id, the start of it, or a file that `save` wrote.
    """
    out = take_stdout()
    then, now = (Steps(saved_or_stored(each, where)) for each in (a, b))
    found = [difference for _, difference in sorted(differences(then, now), key=lambda pair: pair[0])]
    shown = found[: limit or (None if as_json else 10)]
    if as_json:
        write_json(out, [difference._asdict() for difference in shown])
    for difference in () if as_json else shown:
        print(printable("\n".join(_described(difference, then, now))), file=out)
    if len(shown) < len(found):
        say(f"These are the first {len(shown):,} of {len(found):,}; --limit shows more.")
    elif not found:
        say("The runs have the same records.")
    ctx.exit(Exit.FAILED if found else Exit.SUCCESS)


def _described(difference: Difference, then: Steps, now: Steps) -> list[str]:
    from .._views.changes import changed_fields

    key, kind, _, cause = difference
    if kind != "changed":
        return [f"{key} {kind}"]
    lines = changed_fields(then.by_key[key].record._kept, now.by_key[key].record._kept)
    return [f"{key} changed ({_CAUSES[cause]})", *(f"  {line}" for line in lines)]


@click.command()
@options.run
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The file to write.",
)
@options.store
@integers_of_any_size()
def save(run: str | None, output: Path, where: str | None) -> None:
    """Write a whole run to a file, for `loopledger.testing.replay`, `diff` and `timeline`.

    RUN is a run's id or the start of it. Default: the last run.
    """
    store = store_to_read(where)
    try:
        store.result(store.find(run)).save(output)
    except OSError as error:
        raise InputError(f"{output} can't be written: {error.strerror}") from error
    say(f"Wrote {output}")


def names_a_file(run: str) -> bool:
    return run.endswith(".json") or os.path.isfile(run)


def saved_or_stored(run: str, where: str | None) -> Result:
    if names_a_file(run):
        return recorded(run, "RUN")
    store = store_to_read(where)
    return store.result(store.find(run))
