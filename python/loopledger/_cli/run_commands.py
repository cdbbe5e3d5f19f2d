"""The commands that drive a run: run, resume and rerun."""

from __future__ import annotations

from collections import Counter
from typing import Any, BinaryIO

import click

from .._errors import DefinitionError, GraphChanged, InputError, ResumeError
from .._results import (
    FINISHED,
    Result,
    RunHeader,
    Steps,
    contents_of,
    shortened,
    stored_result,
)
from .._stores import StoredRun, repository_of
from .._views.wording import counted
from .._workflow import Workflow, compiled_of
from . import options
from .inputs import given_input, typed_values
from .launch import Launch, launching
from .options import is_url, store_to_write, stored_run
from .output import Exit, say, take_stdout
from .single_run import RunCommand, option_for_code

_AS_IT_BEGAN = "so the run goes on with the definition that it began with."
_OR_UPGRADE = "To go on in the new graph, add --upgrade."
_OR_ORIGINAL = "To go on with the definition that the run began with, add --original."

_SHOWN_NODES = 20


@click.command()
@options.file
@options.input_values
@options.input_file
@launching
@options.store
@click.option("--no-store", is_flag=True, help="Keep nothing. The run can't be shown or resumed.")
@options.timeout
@options.token_budget
@options.tags
@options.whole_result
@options.once(
    "--each",
    type=click.File("rb"),
    metavar="FILE",
    help="Run once for each input in JSON lines, a JSON array, CSV or TSV; - is stdin.",
)
@options.once("--key", metavar="FIELD", help="With --each: the field that is each run's id.")
@options.once(
    "--changed",
    type=click.Choice(["keep", "redo"]),
    help="With --each: take or redo the stored runs of another input or an older workflow.",
)
@click.option(
    "--workers", type=options.COUNT, metavar="N", help="With --each: how many runs at once. Default: 8."
)
@click.option(
    "--processes", type=options.COUNT, metavar="N", help="With --each: run on N processes, not threads."
)
@options.once("--dask", metavar="ADDRESS", help="With --each: run on the cluster of this Dask scheduler.")
@click.pass_context
def run(
    ctx: click.Context,
    /,
    values: dict[str, str],
    input_file: BinaryIO | None,
    launch: Launch,
    where: str | None,
    no_store: bool,
    as_json: bool,
    each: BinaryIO | None,
    key: str | None,
    changed: str | None,
    workers: int | None,
    processes: int | None,
    dask: str | None,
    **limits: Any,
) -> None:
    """Run a workflow and print its output as JSON."""
    if no_store and options.is_typed("where"):
        raise click.UsageError("give --store or --no-store, not both")
    if each is None and (workers or processes or dask):
        raise click.UsageError("--workers, --processes and --dask need --each")
    if (key or changed) and (each is None or no_store):
        raise click.UsageError(
            "--key and --changed are about stored runs: they need --each, and no --no-store"
        )
    if each is not None and each is input_file:
        raise click.UsageError("--input and --each can't both read standard input; give one of them a file")

    out = take_stdout()
    workflow = launch.load()
    input = given_input(compiled_of(workflow).definition.input_fields, values, input_file)
    store = None if no_store else store_to_write(where)
    if each is None:
        ctx.exit(RunCommand(out, as_json, where, store=store, **limits).run(workflow, input))

    from .batches import Each, on_workers

    uses_sqlite = store is not None and not is_url(where)
    with on_workers(launch, workers, processes, dask, uses_sqlite=uses_sqlite) as map_options:
        status = Each(workflow, each, input, where, key).run(
            out, as_json, store=store, changed=changed, **map_options, **limits
        )
    ctx.exit(status)


@click.command()
@options.run
@options.pairs("-a", "answers", help="A field of the answer to a pause.")
@options.once("--pause", metavar="ID", help="Which pause to answer. Without -a, the answer is empty.")
@options.pairs("-i", "values", help="Change a field of the run's input.")
@click.option("--file", type=options.EXISTING_FILE, help="The workflow's file, if it has moved.")
@click.option("--upgrade", is_flag=True, help="Go on in the file's graph, though it has changed.")
@click.option("--restart", multiple=True, metavar="NODE", help="Start this unfinished node afresh.")
@click.option("--original", is_flag=True, help="Use the definition that the run began with, not the file.")
@launching
@click.option("--fresh", multiple=True, metavar="EXECUTOR", help="Let this stateful executor start empty.")
@options.store
@options.timeout
@options.token_budget
@options.tags
@options.whole_result
@click.pass_context
def resume(
    ctx: click.Context,
    /,
    run: str | None,
    answers: dict[str, str],
    pause: str | None,
    values: dict[str, str],
    upgrade: bool,
    restart: tuple[str, ...],
    original: bool,
    launch: Launch,
    fresh: tuple[str, ...],
    where: str | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Answer a pause, or go on with a run that stopped.

    RUN is a run's id or the start of it. Default: the last run. The file, the executors and the
    providers are those that the run began with, unless they are given again.
    """
    if upgrade and original:
        raise click.UsageError("give --upgrade or --original, not both")
    out = take_stdout()
    store, stored = stored_run(run, where)
    command = RunCommand(out, as_json, where, store=store, **limits)
    if stored.status in FINISHED:
        if answers or pause or values:
            raise ResumeError(f"run `{stored.run_id}` has finished, so it takes no answer and no input")
        say(f"Run {stored.run_id} had already finished.")
        ctx.exit(command.report(stored_result(stored, repository_of(store))))

    answer = _answer(stored, answers, pause) if answers or pause else None
    if answer is None:
        _refuse_answer_as_input(stored, values)
    elif run is None and len(store.runs(status="Paused", limit=2)) > 1:
        say(f"Several runs are paused. This answers the last one, {stored.run_id}.", "yellow")
    needed = option_for_code(RunHeader.from_json(stored.header))
    if needed and not (launch.file or launch.modules):
        go_on = options.command("resume", stored.run_id, where) + needed
        if answer is None or any([values, upgrade, restart, fresh, *limits.values()]):
            raise InputError(f"run `{stored.run_id}` was started from Python, so name its code: {go_on}")
        if pause is None and not (pauses := store.pending(stored.run_id)):
            raise ResumeError(f"run `{stored.run_id}` has no open question")
        store.answer(stored.run_id, answer, pause=pause or pauses[0].id)
        say(f"The answer is stored, and a worker will continue the run. Without a worker: {go_on}")
        ctx.exit(Exit.PAUSED)
    names_file, launch = launch.file is not None, Launch.of(stored, where).changed(launch)

    def resume_with(text: str | None) -> None:
        workflow = launch.load(text)
        input = given_input(compiled_of(workflow).definition.input_fields, values) or None
        changes = {"input": input, "fresh": fresh, "upgrade": upgrade, "restart": restart}
        ctx.exit(command.resume(workflow, stored.run_id, answer, pause=pause, **changes))

    if upgrade and launch.path is None:
        raise InputError(f"run `{stored.run_id}` was started from Python; name its new workflow with --file")
    if launch.path is not None and not original:
        if not (launch.module or launch.path.is_file() or upgrade):
            say(f"{launch.path} is gone, {_AS_IT_BEGAN}", "yellow")
        else:
            try:
                resume_with(None)
            except GraphChanged as error:
                if names_file or upgrade:
                    error.add_note(_OR_ORIGINAL if upgrade else f"{_OR_UPGRADE} {_OR_ORIGINAL}")
                    raise
                say(f"The graph of {launch.path} has changed, {_AS_IT_BEGAN} {_OR_UPGRADE}", "yellow")
            except DefinitionError as error:
                error.add_note(_OR_ORIGINAL)
                raise
    resume_with(_original(stored))


def _original(stored: StoredRun) -> str:
    """Returns the definition that the run began with, or that it was last upgraded to."""
    upgrades = [len(RunHeader.from_json(start.header).upgrades) for start in stored.starts]
    return stored.starts[upgrades.index(upgrades[-1])].definition


def _answer(stored: StoredRun, texts: dict[str, str], pause: str | None) -> dict[str, Any]:
    pending = stored_result(stored, None).pending
    if pause is None and len(pending) > 1:
        ids = ", ".join(each.id for each in pending[:10])
        raise InputError(f"{len(pending):,} pauses are waiting ({ids}); choose one with --pause ID")
    return typed_values(texts, next((each.fields for each in pending if pause in (None, each.id)), ()))


def _refuse_answer_as_input(stored: StoredRun, values: dict[str, str]) -> None:
    if values:
        result = stored_result(stored, None)
        asked = {field.name for pause in result.pending for field in pause.fields}
        for name in sorted(asked & values.keys() - result.read("input").keys()):
            raise InputError(f"`{name}` is a field of the answer, not of the input; give it with -a")


@click.command()
@options.run
@click.option("--node", "nodes", multiple=True, metavar="ID", help="Run this node again, changed or not.")
@options.pairs("-i", "values", help="Change a field of the input.")
@click.option("--file", type=options.EXISTING_FILE, help="The workflow's file, if it has moved.")
@launching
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
    launch: Launch,
    where: str | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Run the file and the code as they are now, and call only the steps that have changed.

    RUN, whose input and results are taken, is a run's id or the start of it. Default: the last run.
    """
    out = take_stdout()
    store, stored = stored_run(run, where)
    launch = Launch.of(stored, where).changed(launch)
    if launch.file is None:
        raise InputError(f"run `{stored.run_id}` was started from Python; name its workflow with --file")
    workflow, earlier = launch.load(), stored_result(stored, repository_of(store))
    changes = given_input(compiled_of(workflow).definition.input_fields, values)
    input = compiled_of(workflow).checked_again(contents_of(earlier).report.input(), changes)
    command = RunCommand(out, as_json, where, store=store, reuse=stored.run_id, rerun=nodes, **limits)
    command.remarks = lambda result: _what_ran(workflow, result, stored.run_id)
    ctx.exit(command.run(workflow, input))


def _what_ran(workflow: Workflow, result: Result, earlier: str) -> list[str]:
    graphs = compiled_of(workflow).header.graphs.values()
    types = {pair for graph in graphs for pair in graph["nodes"].items()}
    free = {id for id, _ in types} - {id for id, kind in types if kind not in ("start", "response")}
    ran, reused = Counter[str](), Counter[str]()
    for step in sorted(Steps(result).by_key.values(), key=lambda step: step.number):
        if step.node not in free:
            (reused if step.record.reused else ran)[step.node] += 1
    trusted = shortened(compiled_of(workflow).versions.now().trusted(reused))
    return [
        f"Ran {_listed(ran)}",
        f"Reused {_listed(reused)}",
        *([f"Took on trust: {'; '.join(trusted)}"] if trusted else []),
        f"This is run {result.run_id}; it reused {earlier}.",
    ]


def _listed(steps: Counter[str]) -> str:
    names = [name if count == 1 else f"{name} ({count:,})" for name, count in steps.items()]
    more = [f"and {len(names) - _SHOWN_NODES:,} more"] if len(names) > _SHOWN_NODES else []
    return counted(steps.total(), "step") + (f": {', '.join(names[:_SHOWN_NODES] + more)}" if names else "")
