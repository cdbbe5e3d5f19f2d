"""The command that tries a changed workflow on stored runs, and can gate a deploy."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from .._backtest import BacktestReport, run_backtest
from .._errors import InputError
from .._views.wording import counted
from . import options
from .batches import on_workers
from .launch import Launch, function_at, launching
from .output import Exit, fail, interruptible, printable, stderr_is_terminal, take_stdout, writing
from .progress import BatchDisplay


@click.command()
@options.file
@options.run_filters
@click.option("-n", "--limit", type=options.COUNT, metavar="N", help="Only the newest N runs.")
@click.option("--live", multiple=True, metavar="NAME", help="Really call this node, tool or MCP server.")
@click.option("--all-live", is_flag=True, help="Really call all of them.")
@click.option(
    "--score", "scores", multiple=True, metavar="MODULE:FUNCTION", help="Score each run, before and after."
)
@click.option(
    "--dry-run", is_flag=True, help="Call nothing: only tell what the change reaches, and the cost."
)
@options.once("--name", metavar="NAME", help="Store the runs under this name, so that a restart is free.")
@options.output("Write the report as an HTML page.")
@launching
@options.store
@options.timeout
@options.token_budget
@click.option(
    "--total-token-budget", type=options.COUNT, metavar="N", help="The same, for all runs together."
)
@click.option("--workers", type=options.COUNT, metavar="N", help="How many runs at once. Default: 8.")
@click.option("--processes", type=options.COUNT, metavar="N", help="Run on N processes, not threads.")
@options.once("--dask", metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.")
def backtest(launch: Launch, where: str | None, output: Path | None, **given: Any) -> None:
    """Run a changed workflow on stored runs, and compare. Only models and what is --live are called.

    The exit status is 1 if a run stopped or failed, or a score's mean fell.
    """
    out, take = take_stdout(), given.pop
    if output and (not output.parent.is_dir() or options.is_store(output, where)):
        raise click.UsageError("--output must name a file in a folder that exists, and not the store")
    workflow, specs = launch.load(), take("scores")
    scores = {spec.rpartition(":")[2]: function_at(spec, "--score") for spec in specs}
    if len(scores) < len(set(specs)):
        raise click.UsageError("two --score functions have the same name; rename one")
    filters = {
        name: take(name) for name in ("status", "workflow", "tags", "since", "until", "backtest", "limit")
    }
    if not filters["backtest"]:
        filters["workflow"] = filters["workflow"] or workflow.name
    runs = options.store_to_read(where).select(**filters)
    if not (total := len(runs)):
        of = f" of the workflow `{filters['workflow']}`" if filters["workflow"] else ""
        raise InputError(f"no runs{of} match; `loopledger runs` lists them, and --workflow chooses another's")
    given["live"] = take("all_live") or given["live"]
    done = 0

    def note_progress(report: BacktestReport) -> None:
        nonlocal done
        done = report.counts.total() + report.unusable.total()

    modules = [spec.rpartition(":")[0] for spec in specs]
    with (
        on_workers(
            launch._replace(modules=(*launch.modules, *modules)),
            *map(take, ("workers", "processes", "dask")),
            uses_sqlite=not options.is_url(where),
        ) as place,
        interruptible("Run the same command again to go on." if given["name"] else ""),
        BatchDisplay(lambda: min(done / total, 1), lambda: counted(done, "run"))
        if stderr_is_terminal()
        else nullcontext(),
    ):
        report = run_backtest(workflow, runs, score=scores, on_progress=note_progress, **place, **given)
    print(printable(str(report)), file=out, flush=True)
    if output:
        with writing(output):
            report.save(output)
    if not report.counts:
        fail("None of the runs could be used, so nothing was tested.", Exit.BAD_INPUT)
    click.get_current_context().exit(Exit.SUCCESS if report.passed else Exit.FAILED)
