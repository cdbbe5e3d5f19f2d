"""The commands that look at stored runs: runs, show, read, timeline, diff and save."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from .._errors import InputError
from .._results import (
    Difference,
    Result,
    Steps,
    differences,
    recorded,
    stored_result,
)
from .._results import diff as diff_of
from .._views.changes import changed_fields
from .._views.timeline import Drawn, drawn, timeline_html
from . import options
from .inputs import read_object
from .options import store_exists, store_to_read, stored_run
from .output import Exit, integers_of_any_size, printable, say, take_stdout, write_json, write_result, writing
from .tables import print_calls, print_result, print_runs

_CAUSES = {
    "version": "its version changed",
    "variables": "its variables changed",
    None: "with the same version and variables",
}


@click.command()
@options.run_filters
@options.first_twenty
@options.store
@options.json_list
def runs(limit: int, where: str | None, as_json: bool, **filters: Any) -> None:
    """List the stored runs, newest first."""
    out = take_stdout()
    found = []
    if where is not None or store_exists(where):
        found = store_to_read(where).runs(limit=limit + 1, **filters)
    if as_json:
        write_json(out, [run._asdict() for run in found[:limit]])
    elif found:
        print_runs(out, found[:limit])
    else:
        say("No runs.")
    if len(found) > limit:
        say(f"These are the latest {limit:,}; --limit shows more.")


@click.command()
@options.run
@options.store
@options.whole_result
@options.once(
    "--definition", "record", metavar="SHORT_ID", help="Print the workflow as it was for this record."
)
@click.option("--calls", is_flag=True, help="Print what each model call was sent, and its cost.")
@integers_of_any_size()
def show(run: str | None, where: str | None, as_json: bool, calls: bool, record: str | None) -> None:
    """Summarise a run: its nodes, its output, and what stopped it.

    RUN is a run's id or the start of it. Default: the last run.
    """
    out = take_stdout()
    if calls and (as_json or record is not None):
        raise click.UsageError("give --calls alone; --json has the calls too")
    if record is not None:
        if as_json:
            raise click.UsageError("give --definition or --json, not both")
        store, stored = stored_run(run, where)
        print(printable(store.definition(stored.run_id, record)).rstrip("\n"), file=out, flush=True)
    elif calls:
        print_calls(out, _stored_result(run, where))
    elif as_json:
        write_result(out, _stored_result(run, where))
    else:
        print_result(out, _stored_result(run, where), where)


@click.command()
@click.argument("words", nargs=-1, metavar="[RUN] PATH")
@options.store
def read(words: tuple[str, ...], where: str | None) -> None:
    """Print a value from a run's ledger, such as 'think[*].thought'.

    RUN is a run's id or the start of it. Default: the last run.
    """
    if len(words) not in (1, 2) or not all(words):
        raise click.UsageError("give a PATH, or a RUN and a PATH; put the path in quotes")
    result = _stored_result(words[0] if len(words) == 2 else None, where)
    write_json(take_stdout(), result.read(words[-1]))


@click.command()
@options.run
@click.argument("other", required=False, callback=options.not_empty)
@options.output("The HTML file to write. Default: timeline.html.", default="timeline.html")
@options.store
@integers_of_any_size()
def timeline(run: str | None, other: str | None, output: Path, where: str | None) -> None:
    """Draw a run as an HTML page that works offline, or two side by side at their first difference.

    Each is a run's id, the start of it, or a file that `save` wrote. One run may also be a file that `--json`
    wrote. Default: the last run.
    """
    given = [run] if other is None else [run, other]
    if options.is_typed("where") and all(each and _is_saved_run(each) for each in given):
        raise click.UsageError(f"{run} is a file, so no store is read; leave out --store, or give a run's id")
    if other is None and run and _is_saved_run(run) and "format" not in (data := _read_json(run)):
        page = _timeline_of_json(run, data)
    else:
        results, runs = zip(*(_drawn(each, where) for each in given), strict=True)
        page = timeline_html(*runs, differences=diff_of(*results) if other else ())
    with writing(output):
        output.write_text(page, encoding="utf-8")


def _stored_result(run: str | None, where: str | None) -> Result:
    return stored_result(stored_run(run, where)[1], None)


def _drawn(run: str | None, where: str | None) -> tuple[Result, Drawn]:
    stored = None if run and _is_saved_run(run) else stored_run(run, where)[1]
    result = stored_result(stored, None) if stored else recorded(run, "RUN")
    return result, drawn(result, stored)


def _read_json(name: str) -> dict[str, Any]:
    try:
        with open(name, "rb") as file:
            return read_object(file)
    except OSError as error:
        raise InputError(f"{name} can't be read: {error.strerror}") from error


def _timeline_of_json(name: str, result: dict[str, Any]) -> str:
    try:
        return timeline_html((result, None))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not a run's whole result ({fault}); write one with --json") from error


@click.command()
@click.argument("a", callback=options.not_empty)
@click.argument("b", callback=options.not_empty)
@click.option(
    "-n", "--limit", type=options.COUNT, metavar="N", help="At most N. Default: 10, and all with --json."
)
@options.store
@options.json_list
@click.pass_context
@integers_of_any_size()
def diff(ctx: click.Context, /, a: str, b: str, limit: int | None, where: str | None, as_json: bool) -> None:
    """Show the records that differ between two runs, first one first. The exit status is 1 if any does.

    Each is a run's id, the start of it, or a file that `save` wrote.
    """
    out = take_stdout()
    then, now = (
        Steps(recorded(each, "RUN") if _is_saved_run(each) else _stored_result(each, where))
        for each in (a, b)
    )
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
    key, kind, _, cause = difference
    if kind != "changed":
        return [f"{key} {kind}"]
    lines = changed_fields(then.by_key[key].outputs, now.by_key[key].outputs)
    return [f"{key} changed ({_CAUSES[cause]})", *(f"  {line}" for line in lines)]


@click.command()
@options.run
@options.output("The file to write.", required=True)
@options.store
@integers_of_any_size()
def save(run: str | None, output: Path, where: str | None) -> None:
    """Write a whole run to a file, for `loopledger.testing.replay`, `diff` and `timeline`.

    RUN is a run's id or the start of it. Default: the last run.
    """
    result = _stored_result(run, where)
    with writing(output):
        result.save(output)


def _is_saved_run(run: str) -> bool:
    return run.endswith(".json") or os.path.isfile(run)
