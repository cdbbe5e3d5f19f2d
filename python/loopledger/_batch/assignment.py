"""What a batch's workers do with the chunks that they are handed. `map` and backtests each have a kind."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._compile import Versions
from .._driving import StopSignal, blocking_context
from .._errors import InputError, LoopledgerError, ResumeError, StoreError
from .._results import Result, contents_of
from .._runs import Job
from .._stores import Repository
from .._workflow import Workflow, compiled_of

Usage = Mapping[str, Any]
"""As `Result.usage`."""
NOTHING: Usage = {}


class Item(NamedTuple):
    """One input. If it was refused before it reached a worker, `input` is the LoopledgerError."""

    number: int
    run_id: str | None
    input: Any
    tokens_left: int | None = None  # of the whole batch's budget


class ItemOutcome(NamedTuple):
    result: Any  # what the assignment makes of an item: for `map`, a Result
    spent: Usage = NOTHING
    was_finished: bool = False
    stale: ResumeError | None = None  # ends the batch, in place of the result
    stored_id: int = 0  # the store's own for the run, which a later redo does not change


class ChunkResults(NamedTuple):
    """The outcomes of a chunk's first items."""

    outcomes: list[ItemOutcome]
    seconds: float


class Assignment(ABC):
    """All that the runs of a batch have in common. It is pickled for workers in other processes."""

    def __init__(self, workflow: Workflow, store: Repository | None, options: dict[str, Any]) -> None:
        """`store` is the one that the runs are written to, and `options` are those of each run."""
        self.workflow, self.compiled = workflow, compiled_of(workflow)
        self.store, self.options = store, options
        self._context = blocking_context()
        self._stop = StopSignal()
        self._stopped = threading.Event()

    @abstractmethod
    def look_up(self, items: Sequence[Item]) -> Any:
        """Reads what a chunk needs from a store, all at once."""

    @abstractmethod
    def outcome(self, item: Item, found: Any) -> ItemOutcome:
        """Does one item's work. `found` is what `look_up` gave, or None if that failed."""

    @abstractmethod
    def refusal(self, item: Item, error: Exception) -> ItemOutcome:
        """Returns the outcome of an item whose work could not be done."""

    def begin(self) -> Versions:
        """Looks for changes in all that the steps name, once for the whole batch."""
        return self.compiled.versions.before_run(compares=True)

    def end(self, versions: Versions, is_sure: bool) -> None:
        self.compiled.versions.after_runs(versions, is_sure)

    def stop(self) -> None:
        self._stopped.set()
        self._stop.set()

    def run(self, items: Iterable[Item], time_limit: float) -> ChunkResults:
        """Hands back the rest of a chunk that turns out slow, so that other workers can share it."""
        started, items, found = time.perf_counter(), list(items), None
        with suppress(LoopledgerError):  # each item is then looked up alone, and only its own fault fails it
            found = self.look_up(items)
        outcomes, failed_sync = [], self.store and self.store.database.failed_sync
        for item in items:
            outcomes.append(self._context.copy().run(self.outcome, item, found))
            if self._stopped.is_set() or outcomes[-1].stale or time.perf_counter() - started > time_limit:
                break
        if self.store and (failure := _sync(self.store, failed_sync)):
            pairs = zip(items, outcomes, strict=False)
            outcomes = [each._replace(result=self.refusal(item, failure).result) for item, each in pairs]
        return ChunkResults(outcomes, time.perf_counter() - started)

    def wait_for_owner(self, run_id: str, last_pause: float) -> float:
        """Waits a moment for a run that another worker has, and returns for how long."""
        if self._stopped.wait(pause := min(max(2 * last_pause, 0.005), 0.5)):
            raise ResumeError(f"the batch was stopped while it waited for run `{run_id}`")
        return pause

    def options_for(self, item: Item, spent_before: Usage) -> dict[str, Any]:
        """Returns a run's options, with no more of a budget than the batch has left."""
        if item.tokens_left is None:
            return self.options
        if item.tokens_left <= 0:
            raise InputError("this input was not run: the batch has spent its `total_token_budget`")
        budgets = self.options["token_budget"], tokens_in(spent_before) + item.tokens_left
        return self.options | {"token_budget": min(each for each in budgets if each is not None)}

    def drive(self, job: Job, spent_before: Usage | None) -> tuple[Result, Usage]:
        """Returns a job's result, and what it has spent beyond `spent_before`, unless that is None."""
        if job.recorder:
            job.recorder.is_synced_later = True
        self._stop.add(job.run)
        try:
            result = job.drive(False)
        finally:
            self._stop.remove(job.run)
        if spent_before:
            return result, combined(result.usage, spent_before, -1)
        return result, result.usage if spent_before is not None and contents_of(
            result
        ).may_have_spent() else NOTHING


def _sync(store: Repository, earlier_failure: object) -> StoreError | None:
    """Makes a chunk's results safe from a power cut. Returns the error of any sync since the chunk began."""
    try:
        store.database.sync()
    except StoreError as error:
        return error
    return None if store.database.failed_sync is earlier_failure else store.database.failed_sync


def combined(total: Usage, more: Usage, sign: int = 1) -> dict[str, Any]:
    """Adds two usages, or subtracts with `sign=-1`. An unknown amount (None) makes the sum unknown."""
    summed = dict(total)
    for name, amount in more.items():
        if isinstance(amount, Mapping):
            summed[name] = combined(total.get(name, {}), amount, sign)
        else:
            before = total.get(name, 0)
            summed[name] = None if amount is None or before is None else before + sign * amount
    return summed


def tokens_in(usage: Usage) -> int:
    return int(usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
