"""Makes a workflow's jobs: new, resumed, replayed, queued, or taken by a worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast

from .._compile import Compiled
from .._core import Run
from .._definition import whole_number
from .._driving import blocking_context
from .._errors import InputError
from .._results import Checkpoint, Journals, Result, RunHeader, StoredContents, contents_of
from .._results.journals import JournaledRun, JournalWriter, NewRun, Terms
from .job import Job
from .options import (
    RESUME_OPTIONS,
    RUN_OPTIONS,
    Origin,
    ResumeOptions,
    RunOptions,
    check_options,
    check_tags_are_kept,
    checked_tags,
    store_in,
)
from .recorder import Recorder, new_run
from .resuming import Changes, resumed_job, taken_job
from .reusing import Reusing, given_reusing, replay_steps_of, take_steps_from
from .upgrading import Position, obstacles_to

if TYPE_CHECKING:
    from .._driving import StopSignal
    from .._stores import Store


class Jobs:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled

    def new(self, input: Any, context: Context, options: RunOptions, key_scope: int | None = None) -> Job:
        compiled = self._compiled
        if options:
            check_options(options, RUN_OPTIONS)
        if compiled.checks_input:
            input = compiled.checked_input(input)
        for check in compiled.checks:
            check()
        job = Job(
            compiled,
            Run(compiled.program, input, context, compiled.max_threads, key_scope or compiled.key_scope),
            context,
        )
        if options:
            if run_id := options.get("run_id"):
                job.run.set_id(run_id)
            if (deps := options.get("deps")) is not None:
                job.run.set_deps(deps)
            store = store_in(options)
            if store or "reuse" in options or "rerun" in options:
                job.header, job.reusing = self._new_header(options, store, job.run)
                if store:
                    job.recorder = Recorder(compiled, job.run, store, job.header, self.terms(options))
            check_tags_are_kept(options, store)
            job.limit(options.get("timeout"), options.get("token_budget"))
        for prepare in compiled.preparations:
            prepare(job)
        return job

    async def areusing(self, input: Any, context: Context, options: RunOptions) -> Job:
        """To read the earlier run may take a while."""
        from .elsewhere import made_elsewhere

        check_options(options, RUN_OPTIONS)
        return await made_elsewhere(partial(self.new, input, context, options), options.get("timeout"))

    def _new_header(
        self, options: RunOptions, store: Store | None, run: Run
    ) -> tuple[RunHeader, Reusing | None]:
        compiled, noted = self._compiled, self._compiled.versions_now().text
        if reusing := given_reusing(compiled, options.get("reuse"), options.get("rerun"), store):
            take_steps_from(compiled, run, reusing, noted)
        header = compiled.new_header(noted, run.key_scope, run.has_deps)
        return replace(header, reuse=reusing.note(run.id, store)) if reusing and store else header, reusing

    def replaying(self, earlier: Result, live: object, deps: Any) -> Job:
        """It skips the checks of keys and servers, which a replay does not need."""
        compiled, context = self._compiled, blocking_context()
        input = compiled.checked_again(contents_of(earlier).report.input())
        job = Job(
            compiled, Run(compiled.program, input, context, compiled.max_threads, compiled.key_scope), context
        )
        noted = compiled.versions_now().text
        job.header = compiled.new_header(noted, compiled.key_scope, deps is not None)
        replay_steps_of(compiled, job.run, earlier, noted, live)
        if deps is not None:
            job.run.set_deps(deps)
        for prepare in compiled.preparations:
            prepare(job)
        return job

    def due_in(self, run: Result) -> set[str]:
        return Position(self._compiled, contents_of(run)).due()

    def check_settings(self) -> None:
        for check in self._compiled.checks:
            check()

    def terms(self, options: RunOptions) -> Terms:
        budget, tags = whole_number(options.get("token_budget")), checked_tags(options.get("tags"))
        fit = self._compiled.fit(options.get("deps") is not None)
        return Terms(fit, options.get("timeout"), budget, tags)

    def fit(self, has_deps: bool = False) -> tuple[str, int]:
        """What a stored run must have for a worker to drive it with this workflow."""
        if not self._compiled.definition.name:
            raise InputError(
                "a worker knows a run's workflow by its name, and this one has none. Add `name:` to its file"
            )
        return self._compiled.definition.name, self._compiled.fit(has_deps)

    def starting(self, input: Any, options: RunOptions) -> Callable[[], str]:
        """All of a start but its wait for the store."""
        check_options(options, RUN_OPTIONS)
        if (store := store_in(options)) is None:
            raise InputError("`start` needs the `store` from which a worker will take the run")
        if options.get("deps") is not None:
            raise InputError(
                "`start` takes no `deps`, since they are never stored. Give them to the `Worker`"
            )
        self.fit()
        return partial(store._enqueue, self.new_run(input, options, store))

    def new_run(self, input: Any, options: RunOptions, store: Store) -> NewRun:
        compiled = self._compiled
        run = Run(compiled.program, compiled.checked_input(input), Context(), 1, compiled.key_scope)
        if run_id := options.get("run_id"):
            run.set_id(run_id)
        header, _ = self._new_header(options, store, run)
        return new_run(compiled, run, header, self.terms(options))

    async def aresumed(self, origin: Origin, answer: Any, context: Context, options: ResumeOptions) -> Job:
        from .elsewhere import made_elsewhere

        check_options(options, RESUME_OPTIONS)
        make_job = partial(self.resumed, origin, answer, context, options)
        return await made_elsewhere(make_job, options.get("timeout"))

    def obstacles(self, stored: JournaledRun) -> list[str]:
        return obstacles_to(self._compiled, StoredContents(stored))

    def taken(
        self,
        store: Store,
        writer: JournalWriter,
        stored: JournaledRun,
        context: Context,
        deps: Any,
        upgrade: bool,
    ) -> Job:
        job = taken_job(self._compiled, store, writer, stored, context, deps, upgrade)
        for prepare in self._compiled.preparations:
            prepare(job)
        return job

    def resumed(
        self, origin: Origin, answer: Any, context: Context, options: ResumeOptions, revives: bool = True
    ) -> Job:
        compiled = self._compiled
        check_options(options, RESUME_OPTIONS)
        store: Journals | None
        store, run_id = store_in(options), options.get("run_id")
        if "store" not in options and isinstance(origin, Result | Checkpoint):
            store = contents_of(origin).store  # or it would go on offering a pause that was answered
        check_tags_are_kept(options, store)
        self.check_settings()
        changes = Changes(
            answer,
            options.get("pause"),
            options.get("input"),
            options.get("fresh") or (),
            options.get("answers"),
            revives,
            options.get("deps"),
            options.get("upgrade", False),
            options.get("restart") or (),
            options.get("reuse"),
            options.get("rerun"),
        )
        job = resumed_job(
            compiled, origin, changes, store, run_id, self.terms(options) if store else Terms(), context
        )
        job.limit(options.get("timeout"), options.get("token_budget"))
        for prepare in compiled.preparations:
            prepare(job)
        return job

    def run_queued(
        self,
        input: Any,
        *,
        stop: StopSignal,
        resume: bool = False,
        key_scope: int | None = None,
        notes: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions[Any]],
    ) -> Result:
        """For batches: waits for shared executors, and gives a failed run's result instead of raising.

        `notes` are kept in the run's summary.
        """
        context = blocking_context()
        if resume:
            job = self.resumed(options["run_id"], None, context, cast(ResumeOptions, options), False)
        else:
            job = self.new(input, context, options, key_scope)
        job.is_patient, job.notes = True, notes
        stop.add(job.run)
        try:
            return job.drive(False)
        finally:
            stop.remove(job.run)
