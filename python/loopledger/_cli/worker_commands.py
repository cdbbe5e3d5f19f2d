"""The commands for runs that outlive their caller: worker, start, cancel, pending and upkeep."""

from __future__ import annotations

import signal
from typing import Any, BinaryIO

import click

from .._driving import Promise, Soon, block
from .._stores import STATUSES, repository_of
from .._worker import Worker
from .._workflow import compiled_of
from . import options
from .inputs import given_input
from .launch import Launch, launching
from .options import store_exists, store_to_read, store_to_write
from .output import printable, say, take_stdout, write_json
from .single_run import question_and_command


@click.command()
@click.argument("files", nargs=-1, required=True, type=options.EXISTING_FILE)
@launching
@options.store
@click.option("--concurrency", type=options.COUNT, metavar="N", help="How many runs at once. Default: 32.")
@click.option(
    "--max-recoveries",
    type=options.COUNT,
    metavar="N",
    help="Give a run up when it is interrupted N times with no progress. Default: 3.",
)
@click.option(
    "--group-limit", type=options.COUNT, metavar="N", help="At most N runs of one group, over all workers."
)
@click.option(
    "--grace",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="On leaving, cancel the steps that take longer than this. Default: wait for them.",
)
@click.option("--upgrade", is_flag=True, help="Also take the runs of older graphs that have no obstacles.")
def worker(files: tuple[str, ...], launch: Launch, where: str | None, **limits: Any) -> None:
    """Drive these workflows' runs that are queued, interrupted, answered or due.

    On SIGTERM or Ctrl-C, steps under way finish and their runs are handed on. A second one leaves at once.
    """
    take_stdout()
    workflows = [launch._replace(file=file).load() for file in files]
    given = {name: value for name, value in limits.items() if value is not None}
    worker = Worker(store_to_write(where), workflows, **given)

    told_to_leave = Promise()

    def leave(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        told_to_leave.keep(None)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, leave)
    with worker:
        say(f"Working on {', '.join(workflow.name for workflow in workflows)}.")
        block(Soon(told_to_leave, None))
        say("Waiting for the steps under way to end. Ctrl-C again leaves at once.")


@click.command()
@options.file
@options.input_values
@options.input_file
@launching
@options.once("--run-id", metavar="ID", help="The run's id. Default: a random one.")
@options.once(
    "--at",
    type=options.TIME,
    metavar="DELAY|DATE",
    help="Not before this: in 30m or 2h, or at 2030-01-31T09:00.",
)
@options.once("--group", metavar="NAME", help="Workers take turns between groups. Default: the workflow.")
@options.tags
@options.store
@options.timeout
@options.token_budget
def start(
    values: dict[str, str], input_file: BinaryIO | None, launch: Launch, where: str | None, **run_options: Any
) -> None:
    """Queue a run for a worker, and print its id."""
    out = take_stdout()
    workflow = launch.load()
    input = given_input(compiled_of(workflow).definition.input_fields, values, input_file)
    print(workflow.start(input, store=store_to_write(where), **run_options), file=out)


@click.command()
@click.argument("run", callback=options.not_empty)
@options.store
def cancel(run: str, where: str | None) -> None:
    """End a queued, running or paused run, wherever it is driven.

    RUN is a run's id or the start of it.
    """
    store = store_to_read(where)
    store.cancel(run_id := store.find(run))
    say(f"Cancelled {run_id}.")


@click.command()
@options.run
@options.once("--workflow", metavar="NAME", help="Only the pauses of this workflow.")
@options.tag_filter
@options.first_twenty
@options.store
@options.json_list
def pending(run: str | None, limit: int, where: str | None, as_json: bool, **filters: Any) -> None:
    """List the pauses that wait for an answer, oldest first.

    RUN is a run's id or the start of it. Default: all runs.
    """
    out, found = take_stdout(), []
    if run or where is not None or store_exists(where):
        store = store_to_read(where)
        found = store.pending(run and store.find(run), limit=limit + 1, **filters)
    if as_json:
        fields = ([field._asdict() for field in pause.fields] for pause in found)
        write_json(out, [pause._asdict() | {"fields": next(fields)} for pause in found[:limit]])
    elif found:
        texts = ("\n".join(question_and_command(pause, where)) for pause in found[:limit])
        print(printable("\n\n".join(texts)), file=out)
    else:
        say("No pauses.")
    if len(found) > limit:
        say(f"These are the oldest {limit:,}; --limit shows more.")


@click.command()
@options.once(
    "--before",
    type=options.TIME,
    metavar="AGE|DATE",
    help="Only runs last changed before: 30d, 12h or 2030-01-31.",
)
@click.option(
    "--status",
    multiple=True,
    type=click.Choice(STATUSES, case_sensitive=False),
    metavar="STATUS",
    help="Only runs with this status; may be repeated. Default: those that have ended.",
)
@options.once("--workflow", metavar="NAME", help="Only runs of this workflow.")
@options.tag_filter
@options.once("--backtest", metavar="NAME", help="Delete this backtest whole, in place of real runs.")
@options.store
def prune(status: tuple[str, ...], where: str | None, **filters: Any) -> None:
    """Delete the runs that match all the options."""
    if not status and all(value in (None, {}) for value in filters.values()):
        raise click.UsageError("say which runs to delete: give --before, --status, --workflow or --tag")
    count = store_to_read(where).prune(status=status or None, **filters)
    say(f"Deleted {count:,} {'run' if count == 1 else 'runs'}.")


@click.command()
@options.file
@options.executors
@options.store
def promote(file: str, modules: tuple[str, ...], where: str | None) -> None:
    """Make this workflow's release the latest, so that its workers take every run after a rollback."""
    take_stdout()
    workflow = Launch(file, modules, {}, beside_store=where is None, mcp={}).load()
    store_to_read(where).promote(workflow)
    say(f"This release of `{workflow.name}` is now the latest.")


@click.command()
@options.store
def migrate(where: str | None) -> None:
    """Bring a store of an older release up to date. That release can't use it afterwards."""
    was_old = repository_of(options.existing_store(where)).database.migrate()
    say("The store has been migrated." if was_old else "The store is up to date.")
