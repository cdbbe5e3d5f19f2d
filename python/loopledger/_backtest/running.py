"""Checks a backtest's options, runs it as a batch, and gathers its report."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Executor
from contextlib import closing, suppress
from typing import Any

from .._batch import Item, checked_limits, outcomes_of
from .._compile import Compiled
from .._core import digest
from .._errors import InputError
from .._nodes.mcp import McpError
from .._runs import RUN_OPTIONS, check_options, names_in
from .._stores import Repository, RunSet, Store, repository_of, selection_of
from .._workflow import Workflow, compiled_of
from .findings import Compared, Finding
from .report import BacktestReport, add_to
from .trials import Plan, Scorer, Trials

_MAX_NAME = 300
_DRY_THREADS = 2  # it waits for nothing, so more would only contend


def run_backtest(
    workflow: Workflow,
    runs: RunSet,
    *,
    name: str | None = None,
    live: Collection[str] | bool = (),
    score: Mapping[str, Scorer] | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    on: Executor | None = None,
    total_token_budget: int | None = None,
    on_progress: Callable[[BacktestReport], object] | None = None,
    **options: Any,
) -> BacktestReport:
    """Does the work of `Workflow.backtest`. `on_progress` is given the report after each run."""
    if not isinstance(runs, RunSet):
        raise InputError(f"`backtest` takes stored runs, as from `store.select()`, not {type(runs).__name__}")
    if not isinstance(dry_run, bool):
        raise InputError(f"`dry_run` is True or False, not {dry_run!r:.80}")
    check_options(options, RUN_OPTIONS)
    workers, total_token_budget = checked_limits(workers, on, total_token_budget)
    compiled, selection = compiled_of(workflow), selection_of(runs)
    wanted, scorers = selection.wanted, _checked_scores(score)
    if name is not None and not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _MAX_NAME):
        raise InputError(f"`name` is printable text of 1 to {_MAX_NAME} characters, not {name!r:.80}")
    if name and name == wanted.backtest:
        raise InputError(f"the backtest `{name}` can't build on itself. Give the new one another name")
    if dry_run:
        name, scorers, total_token_budget = None, {}, None
        options["token_budget"] = None
        workers = workers or (None if on else _DRY_THREADS)
    versions = compiled.versions.before_run(compares=True)
    plan = Plan(
        name,
        live if isinstance(live, bool) else sorted(set(names_in(live or (), "live"))),
        dry_run,
        {
            title: (each, versions.deps_digest(each, f"the score `{title}`"))
            for title, each in scorers.items()
        },
        bool(wanted.workflow or wanted.backtest or selection.ids),
    )
    trials = Trials(workflow, selection.repository, options, plan)
    if not dry_run:
        _check_providers(compiled)
    if name:
        _claim_name(selection.repository, name, compiled.name, digest([versions.text, plan.live or []]))
    report = BacktestReport(name, compiled.name, dry_run, scorers)
    items = (Item(number, found.row.run_id, found.id) for number, found in enumerate(selection.listed()))
    with closing(outcomes_of(trials, items, on, workers, total_token_budget)) as outcomes:
        for outcome in outcomes:
            add_to(report, outcome.result, outcome.spent)
            if on_progress:
                on_progress(report)
    return report


def stored_report(store: Store | Repository, name: str) -> BacktestReport | None:
    """Returns the report of a stored backtest so far, without the runs' outputs. None if there is none."""
    backtests = (store if isinstance(store, Repository) else repository_of(store)).backtests
    if (info := next((each for each in backtests.listed() if each.name == name), None)) is None:
        return None
    report = BacktestReport(name, info.workflow, False, ())
    for _, run_id, text in backtests.findings(name):  # a batch may have moved a run since
        add_to(report, Compared(Finding.from_json(text)._replace(run_id=run_id)), {})
    return report


def _checked_scores(score: object) -> Mapping[str, Scorer]:
    if score is None:
        return {}
    if not isinstance(score, Mapping) or not all(
        isinstance(n, str) and callable(f) for n, f in score.items()
    ):
        raise InputError(
            f'`score` maps names to functions, such as {{"polite": is_polite}}, not {score!r:.80}'
        )
    for name, scorer in score.items():
        if name == "cost":
            raise InputError("the report has a `cost` of its own. Give the score another name")
        if inspect.iscoroutinefunction(scorer):
            raise InputError(f"the score `{name}` is async. Scores run on threads: make it a plain function")
    return score


def _check_providers(compiled: Compiled) -> None:
    """Raises once for a missing key. An MCP server needs its settings only when it is called."""
    for check in compiled.checks:
        with suppress(McpError):
            check()


def _claim_name(store: Repository, name: str, workflow: str, identity: str) -> None:
    if store.backtests.open(name, workflow, identity) != identity:
        raise InputError(
            f"the store's backtest `{name}` tried another workflow, or had other `live` nodes. Give this one "
            f'another name, or delete that one with `store.prune(backtest="{name}")`'
        )
