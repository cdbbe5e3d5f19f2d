"""Runs the inputs that one worker of a batch is handed, or finds their results in the store."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

from .._compile import Versions
from .._driving import StopSignal, blocking_context
from .._errors import InputError, LoopledgerError, ResumeError, StoreError
from .._once import shared_property
from .._results import FINISHED, Result, contents_of, refused_result, stored_result
from .._runs import Reusing, make_job, resume_request, run_request
from .._stores import KeyRuns, Repository, RunTaken, StoredRun
from .._workflow import Workflow, compiled_of
from .staleness import Judge, StaleRun, other_input, other_workflow

Usage = Mapping[str, Any]
"""As `Result.usage`."""
NOTHING: Usage = {}
Changed = Literal["keep", "redo"] | None

_KEY_SCOPE_BYTES = 6


class Item(NamedTuple):
    """One input. If it was refused before it reached a worker, `input` is the LoopledgerError."""

    number: int
    run_id: str | None
    input: Any
    tokens_left: int | None = None  # of the whole batch's budget


class ItemOutcome(NamedTuple):
    result: Result
    spent: Usage = NOTHING
    was_finished: bool = False
    stale: StaleRun | None = None  # ends the batch, in place of the result
    stored_id: int = 0  # the store's own for the run, which a later redo does not change


class ChunkResults(NamedTuple):
    """The outcomes of a chunk's first items."""

    outcomes: list[ItemOutcome]
    seconds: float


class Assignment:
    """All that the runs of a batch have in common."""

    def __init__(
        self,
        workflow: Workflow,
        store: Repository | None,
        changed: Changed,
        rerun: list[str],
        options: dict[str, Any],
        deps_digest: str | None = None,
    ) -> None:
        self._workflow, self._compiled = workflow, compiled_of(workflow)
        self._store = store
        self._changed, self._rerun = changed, rerun
        self._options = options
        self._deps_digest = deps_digest
        self._has_begun = False
        # With the old runs' `ctx.key`s, a service would take a redo's calls for repeats of the old ones.
        self._key_scope = int.from_bytes(os.urandom(_KEY_SCOPE_BYTES))
        self._context = blocking_context()
        self._stop = StopSignal()
        self._stopped = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return Assignment, (
            self._workflow,
            self._store,
            self._changed,
            self._rerun,
            self._options,
            self._deps_digest,
        )

    def begin(self) -> Versions:
        """Looks for changes in all that the steps name, once for the whole batch."""
        self._has_begun = True
        versions = self._compiled.versions.before_run(compares=True)
        if self._store and (deps := self._options["deps"]) is not None:
            self._deps_digest = versions.deps_digest(deps)
        return versions

    def end(self, versions: Versions, is_sure: bool) -> None:
        self._compiled.versions.after_runs(versions, is_sure)

    @shared_property
    def _judge(self) -> Judge:
        versions = self._compiled.versions.before_run()
        if not self._has_begun and (deps := self._options["deps"]) is not None:
            versions.deps_digest(deps)  # this is another process, which must learn what caches they hold
        return Judge(self._compiled, self._rerun, self._deps_digest)

    def stop(self) -> None:
        self._stopped.set()
        self._stop.set()

    def run(self, items: Iterable[Item], time_limit: float) -> ChunkResults:
        """Hands back the rest of a chunk that turns out slow, so that other workers can share it."""
        started, items = time.perf_counter(), list(items)
        found: dict[str, KeyRuns] | None = None
        with suppress(LoopledgerError):  # each key is then looked up alone, and only its own fault fails it
            found = self._look_up([item.run_id for item in items if item.run_id is not None])
        outcomes, failed_sync = [], self._store and self._store.database.failed_sync
        for item in items:
            outcomes.append(self._context.copy().run(self._outcome, item, found))
            if self._stopped.is_set() or outcomes[-1].stale or time.perf_counter() - started > time_limit:
                break
        if self._store and (failure := _sync(self._store, failed_sync)):
            outcomes = [each._replace(result=refused_result(failure)) for each in outcomes]
        return ChunkResults(outcomes, time.perf_counter() - started)

    def _look_up(self, keys: list[str]) -> dict[str, KeyRuns]:
        if not (self._store and keys):
            return {}
        return self._store.look_up(keys, self._workflow.name, self._judge.will_read)

    def _outcome(self, item: Item, found: dict[str, KeyRuns] | None) -> ItemOutcome:
        if isinstance(item.input, LoopledgerError):
            return ItemOutcome(refused_result(item.input))
        try:
            if self._store and item.run_id is not None:
                return self._stored_outcome(self._store, item.run_id, item, found)
            return self._run(item)
        except LoopledgerError as error:
            return ItemOutcome(refused_result(error), stale=error if isinstance(error, StaleRun) else None)

    def _stored_outcome(
        self, store: Repository, key: str, item: Item, found: dict[str, KeyRuns] | None
    ) -> ItemOutcome:
        """Waits while another worker has the run, which may be a twin input's or a dead worker's."""
        item = item._replace(input=self._compiled.checked_input(item.input))
        pause = 0.005
        while True:
            runs, found = (self._look_up([key]) if found is None else found).get(key), None
            stored = runs.stored if runs else None
            try:
                if runs is None:
                    return self._run(item)
                if stored is None:
                    return self._replace(store, runs, item)
                if stored.status != "Running":
                    if outcome := self._go_on(store, stored, item):
                        return outcome._replace(stored_id=stored.found.id)
                    return self._replace(store, runs, item)
            except RunTaken:
                continue  # another worker got there between the look and the start
            except StoreError:
                if stored and stored.has_moved():  # another worker is redoing it
                    continue
                raise
            if self._stopped.wait(pause):
                raise ResumeError(f"the batch was stopped while it waited for run `{key}`")
            pause = min(2 * pause, 0.5)

    def _replace(self, store: Repository, runs: KeyRuns, item: Item) -> ItemOutcome:
        """Makes a new run that reuses the key's earlier ones."""
        earlier = list(runs.to_replace(store.database))
        if not earlier:
            return self._run(item)
        newest, *older = (stored_result(stored, store) for _, stored in earlier)
        reusing = Reusing(newest, self._rerun, store)
        reusing.stored_as, reusing.older = earlier[0][0], older
        return self._run(item, reuse=reusing, replaces=runs if runs.stored else None)

    def _go_on(self, store: Repository, stored: StoredRun, item: Item) -> ItemOutcome | None:
        """Takes or resumes a key's stored run. Returns None if it is to be redone."""
        judge, is_finished, is_redo = self._judge, stored.status in FINISHED, self._changed == "redo"
        earlier = stored_result(stored, store, output_only=is_finished)
        if self._changed != "keep" and (fields := judge.input_changes(earlier, item.input)):
            if is_redo:
                return None
            raise other_input(stored.run_id, fields)
        if stored.is_cancelled and not is_finished:  # only `resume` takes it up again
            return ItemOutcome(earlier)
        if self._changed != "keep" and (changes := judge.changes(stored, earlier, is_redo)):
            if not is_redo:
                raise other_workflow(earlier, changes)
            # A question that was put stays open. The run is redone once it has finished.
            is_asking = stored.status == "Paused" and earlier.pending and not judge.must_run_again(earlier)
            return ItemOutcome(earlier) if is_asking else None
        if is_redo and judge.must_run_again(earlier):
            return None
        if is_finished:
            return ItemOutcome(earlier, was_finished=True)
        return self._run(item, earlier.usage, resume=True)

    def _run(
        self,
        item: Item,
        spent_before: Usage = NOTHING,
        resume: bool = False,
        reuse: Reusing | None = None,
        replaces: KeyRuns | None = None,
    ) -> ItemOutcome:
        options = self._options
        if item.tokens_left is not None:
            _require_tokens(item)
            budgets = options["token_budget"], tokens_in(spent_before) + item.tokens_left
            options = options | {"token_budget": min(each for each in budgets if each is not None)}
        context, options = blocking_context(), options | {"store": self._store, "run_id": item.run_id}
        key_scope = self._key_scope + len(reuse.older) if reuse else None
        if resume:
            request = resume_request(context, item.run_id, None, options, revives=False, is_patient=True)
        else:
            request = run_request(
                context, item.input, options | {"reuse": reuse}, is_patient=True, key_scope=key_scope
            )
        job = make_job(self._compiled, request)
        if job.recorder:
            job.recorder.replaces, job.recorder.is_synced_later = replaces, True
            input, may_be_stale = None if resume else item.input, resume and self._changed == "keep"
            job.annotate = partial(self._judge.notes, input=input, may_be_stale=may_be_stale)
        self._stop.add(job.run)
        try:
            result = job.drive(False)
        finally:
            self._stop.remove(job.run)
        spent = result.usage if spent_before or contents_of(result).may_have_spent() else NOTHING
        spent = combined(spent, spent_before, -1) if spent_before else spent
        return ItemOutcome(result, spent, stored_id=job.recorder.stored_id if job.recorder else 0)


def _sync(store: Repository, earlier_failure: object) -> StoreError | None:
    """Makes a chunk's results safe from a power cut. Returns the error of any sync since the chunk began."""
    try:
        store.database.sync()
    except StoreError as error:
        return error
    return None if store.database.failed_sync is earlier_failure else store.database.failed_sync


def _require_tokens(item: Item) -> None:
    if item.tokens_left is not None and item.tokens_left <= 0:
        raise InputError("this input was not run: the batch has spent its `total_token_budget`")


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
