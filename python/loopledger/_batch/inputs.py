"""The assignment of `map`: it runs each input, or finds its result in the store."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from .._compile import Versions
from .._driving import blocking_context
from .._errors import LoopledgerError, StoreError
from .._once import shared_property
from .._results import FINISHED, refused_result, stored_result
from .._runs import Reusing, make_job, resume_request, run_request
from .._stores import KeyRuns, Repository, RunTaken, StoredRun
from .._workflow import Workflow
from .assignment import NOTHING, Assignment, Item, ItemOutcome, Usage
from .staleness import Judge, StaleRun, other_input, other_workflow

Changed = Literal["keep", "redo"] | None

_KEY_SCOPE_BYTES = 6


class InputRuns(Assignment):
    """Makes a run for each input. With a store, a key's run is taken, resumed or redone."""

    def __init__(
        self,
        workflow: Workflow,
        store: Repository | None,
        options: dict[str, Any],
        changed: Changed,
        rerun: list[str],
        deps_digest: str | None = None,
    ) -> None:
        super().__init__(workflow, store, options)
        self._changed, self._rerun = changed, rerun
        self._deps_digest = deps_digest
        self._has_begun = False
        # With the old runs' `ctx.key`s, a service would take a redo's calls for repeats of the old ones.
        self._key_scope = int.from_bytes(os.urandom(_KEY_SCOPE_BYTES))

    def __reduce__(self) -> tuple[Any, ...]:
        return InputRuns, (
            self.workflow,
            self.store,
            self.options,
            self._changed,
            self._rerun,
            self._deps_digest,
        )

    def begin(self) -> Versions:
        self._has_begun = True
        versions = super().begin()
        if self.store and (deps := self.options["deps"]) is not None:
            self._deps_digest = versions.deps_digest(deps)
        return versions

    @shared_property
    def _judge(self) -> Judge:
        versions = self.compiled.versions.before_run()
        if not self._has_begun and (deps := self.options["deps"]) is not None:
            versions.deps_digest(deps)  # this is another process, which must learn what caches they hold
        return Judge(self.compiled, self._rerun, self._deps_digest)

    def look_up(self, items: Sequence[Item]) -> dict[str, KeyRuns]:
        keys = [item.run_id for item in items if item.run_id is not None]
        if not (self.store and keys):
            return {}
        return self.store.look_up(keys, self.workflow.name, self._judge.will_read)

    def outcome(self, item: Item, found: dict[str, KeyRuns] | None) -> ItemOutcome:
        if isinstance(item.input, LoopledgerError):
            return self.refusal(item, item.input)
        try:
            if self.store and item.run_id is not None:
                return self._stored_outcome(self.store, item.run_id, item, found)
            return self._run(item)
        except LoopledgerError as error:
            return self.refusal(item, error)

    def refusal(self, item: Item, error: Exception) -> ItemOutcome:
        return ItemOutcome(refused_result(error), stale=error if isinstance(error, StaleRun) else None)

    def _stored_outcome(
        self, store: Repository, key: str, item: Item, found: dict[str, KeyRuns] | None
    ) -> ItemOutcome:
        """Waits while another worker has the run, which may be a twin input's or a dead worker's."""
        item = item._replace(input=self.compiled.checked_input(item.input))
        pause = 0.0
        while True:
            runs, found = (self.look_up([item]) if found is None else found).get(key), None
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
            pause = self.wait_for_owner(key, pause)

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
        context = blocking_context()
        options = self.options_for(item, spent_before) | {"store": self.store, "run_id": item.run_id}
        key_scope = self._key_scope + len(reuse.older) if reuse else None
        if resume:
            request = resume_request(context, item.run_id, None, options, revives=False, is_patient=True)
        else:
            request = run_request(
                context, item.input, options | {"reuse": reuse}, is_patient=True, key_scope=key_scope
            )
        job = make_job(self.compiled, request)
        if job.recorder:
            job.recorder.replaces = replaces
            input, may_be_stale = None if resume else item.input, resume and self._changed == "keep"
            job.annotate = partial(self._judge.notes, input=input, may_be_stale=may_be_stale)
        result, spent = self.drive(job, spent_before)
        return ItemOutcome(result, spent, stored_id=job.recorder.stored_id if job.recorder else 0)
