"""The commands that look at stored runs: runs, show, read and timeline."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._core import load_json
from .._errors import InputError
from .._results import Result, RunHeader, diff, recorded, stored_result
from .._stores import STATUSES
from . import options
from .comparing import names_a_file
from .inputs import read_object
from .output import integers_of_any_size, printable, say, take_stdout, write_json, write_result
from .storage import store_exists, store_to_read

if TYPE_CHECKING:
    from .._views.timeline import Drawn


@click.command()
@options.once(
    "--status",
    type=click.Choice(STATUSES, case_sensitive=False),
    metavar="STATUS",
    help=f"Only runs that are: {', '.join(STATUSES)}.",
)
@options.once("--workflow", metavar="NAME", help="Only runs of this workflow.")
@options.tag_filter
@click.option("-n", "--limit", type=options.COUNT, default=20, metavar="N", help="At most N. Default: 20.")
@options.store
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def runs(limit: int, where: str | None, as_json: bool, **filters: Any) -> None:
    """List the stored runs, newest first."""
    out = take_stdout()
    found = []
    if where is not None or store_exists(where):
        found = store_to_read(where).runs(limit=limit + 1, **filters)
    if as_json:
        write_json(out, [run._asdict() for run in found[:limit]])
    elif found:
        from .tables import print_runs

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
        store = store_to_read(where)
        print(printable(store.definition(store.find(run), record)).rstrip("\n"), file=out, flush=True)
        return
    result, status = _stored_result(run, where)
    if calls:
        from .tables import print_calls

        print_calls(out, result)
    elif not as_json:
        from .tables import print_result

        print_result(out, result, status, where)
    elif status == result.status:
        write_result(out, result)
    else:
        write_json(out, _as_data(result, status))


@click.command()
@click.argument("words", nargs=-1, metavar="[RUN] PATH")
@options.store
def read(words: tuple[str, ...], where: str | None) -> None:
    """Print a value from a run's ledger, such as 'think[*].thought'.

    RUN is a run's id or the start of it. Default: the last run.
    """
    if len(words) not in (1, 2) or not all(words):
        raise click.UsageError("give a PATH, or a RUN and a PATH; put the path in quotes")
    result, _ = _stored_result(words[0] if len(words) == 2 else None, where)
    write_json(take_stdout(), result.read(words[-1]))


@click.command()
@options.run
@click.argument("other", required=False, callback=options.not_empty)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="timeline.html",
    help="The HTML file to write. Default: timeline.html.",
)
@options.store
@integers_of_any_size()
def timeline(run: str | None, other: str | None, output: Path, where: str | None) -> None:
    """Draw a run as an HTML page that works offline, or two side by side at their first difference.

    Each is a run's id, the start of it, or a file that `save` wrote. One run may also be a file that `--json`
    wrote. Default: the last run.
    """
    from .._views.timeline import timeline_html

    given = [run] if other is None else [run, other]
    if options.is_typed("where") and all(each and names_a_file(each) for each in given):
        raise click.UsageError(f"{run} is a file, so no store is read; leave out --store, or give a run's id")
    if other is None and run and names_a_file(run) and "format" not in (data := _read_json(run)):
        page = _timeline_of_json(run, data)
    else:
        results, drawn = zip(*(_drawn(each, where) for each in given), strict=True)
        page = timeline_html(*drawn, differences=diff(*results) if other else ())
    try:
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output} can't be written: {error.strerror}") from error
    say(f"Wrote {output}")


def _stored_result(run: str | None, where: str | None) -> tuple[Result, str]:
    """With the store's status, which tells a running or interrupted run from a cancelled one."""
    store = store_to_read(where)
    stored = store._load(store.find(run))
    return stored_result(stored, None), stored.status


def _as_data(result: Result, status: str) -> dict[str, Any]:
    return {**load_json(result.to_json()), "status": status}


def _drawn(run: str | None, where: str | None) -> tuple[Result, Drawn]:
    from .._views.timeline.background import background_of

    if run and names_a_file(run):
        result = recorded(run, "RUN")
        return result, (_as_data(result, result.status), background_of(result, []))
    store = store_to_read(where)
    stored = store._load(store.find(run))
    result = stored_result(stored, None)
    definitions = [
        (start.counter, start.definition, frozenset(RunHeader.from_json(start.header).user_types))
        for start in stored.starts
    ]
    return result, (_as_data(result, stored.status), background_of(result, definitions))


def _read_json(name: str) -> dict[str, Any]:
    try:
        with open(name, "rb") as file:
            return read_object(file)
    except OSError as error:
        raise InputError(f"{name} can't be read: {error.strerror}") from error


def _timeline_of_json(name: str, result: dict[str, Any]) -> str:
    from .._views.timeline import timeline_html

    try:
        return timeline_html((result, None))
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not a run's whole result ({fault}); write one with --json") from error
