"""Makes a job from a request. Every run with options is put together here."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._compile import Compiled
from .._core import Run
from .._driving import GRACE_SECONDS, asyncio_part
from .._errors import InputError, ResumeError, StoreError
from .._results import (
    Fit,
    JournalWriter,
    NewRun,
    RunContents,
    RunHeader,
    Terms,
    contents_of,
)
from .job import Job
from .recorder import Recorder
from .requests import RunRequest, check_tags_are_kept
from .resuming import (
    Past,
    Resumption,
    at_hand,
    checkpoint_contents,
    stored_contents,
    stored_id,
    with_own_store,
)
from .reusing import ReusePlan, Reusing, given_reusing, replay_of, resumed_reusing, reuse_of

if TYPE_CHECKING:
    import asyncio
from .upgrading import flows_differ

T = TypeVar("T")


@dataclass(slots=True)
class RunSettings:
    """What `_core.Run` is made with, beside its program and input."""

    id: str | None
    deps: Any
    token_budget: int | None
    is_workers: bool  # it fails where a resume would be refused
    pauses_for_waits: bool  # where it would only wait
    past: Past | None
    reuse: ReusePlan | None


def make_job(compiled: Compiled, request: RunRequest) -> Job:
    """Returns a job that is ready to be driven. Every check comes first, and no executor is called."""
    resume = request.resume
    # A worker has checked keys and servers when it started, and a replay needs none.
    if not (request.replay or (resume and resume.taken)):
        compiled.check_settings()
    if request.reuse and not isinstance(request.reuse, Reusing):  # a batch compares once for all its runs
        compiled.versions.anew()
    elif compiled.versions.current is None:
        compiled.versions.before_run()
    if resume is None:
        return assemble(compiled, request).arm(request.timeout)
    request, recent = with_own_store(request, resume), at_hand(compiled, resume)
    check_tags_are_kept(request.tags, request.store)
    if resume.taken:
        writer, stored = resume.taken
        past = stored_contents(stored, writer, recent, stored.run_id)
        return assemble(compiled, request, past, writer).arm(request.timeout)
    if (run_id := stored_id(compiled, request, resume.origin, recent)) is None:
        return assemble(compiled, request, recent or checkpoint_contents(resume.origin)).arm(request.timeout)
    assert request.store
    patience = None if request.timeout is None else request.timeout + GRACE_SECONDS / 2
    writer, stored = request.store.take_over(
        run_id, revives=resume.revives, patience=patience, trial=request.trial
    )
    try:
        past = stored_contents(stored, writer, recent, resume.origin)
        return assemble(compiled, request, past, writer).arm(request.timeout)
    except BaseException:
        writer.release(True)
        raise


async def amake_job(compiled: Compiled, request: RunRequest) -> Job:
    """`make_job` for a task. It uses a thread if the job needs an earlier run, which takes time to read."""
    if request.resume is None and request.reuse is None:
        return make_job(compiled, request)
    return await made_on_thread(partial(make_job, compiled, request), request.timeout)


def queued_run(compiled: Compiled, request: RunRequest) -> NewRun:
    """Returns the run that a request asks for as a store keeps it, for a worker to drive later."""
    fit_of(compiled)
    recorder = assemble(compiled, request).recorder
    assert recorder
    return recorder.new_run(request.due_in)


def terms_of(compiled: Compiled, request: RunRequest) -> Terms:
    """Returns what a store notes of a request, so that a worker can go on with the run."""
    fit = compiled.fits[request.deps is not None]
    if request.trial:  # what is only tried out is no release
        fit = Fit(fit.graph, 0)
    return Terms(fit, request.timeout, request.token_budget, request.tags, request.group, request.trial)


def fit_of(compiled: Compiled, has_deps: bool = False) -> Fit:
    """Returns what workers know a workflow's runs by, beside its name. Raises if it has no name."""
    if not compiled.definition.name:
        raise InputError(
            "a worker knows a run's workflow by its name, and this one has none. Add `name:` to its file"
        )
    return compiled.fits[has_deps]


def assemble(
    compiled: Compiled,
    request: RunRequest,
    past: RunContents | None = None,
    writer: JournalWriter | None = None,
) -> Job:
    """Makes the run, its header and its recorder. `writer` is given if the store has the run already."""
    resume, replay, store = request.resume, request.replay, request.store
    has_deps, resumption = request.deps is not None, None
    if resume and past:
        if past.header.is_backtest and not request.trial:
            raise ResumeError(
                "this run is part of a backtest: its steps were not really done, so it can't go on"
            )
        resumption = Resumption(compiled, past, resume, has_deps)
        input, run_id, key_scope = resumption.input, request.run_id or past.run_id, past.header.key_scope
        reusing = resumed_reusing(compiled, past, request.reuse, request.rerun, store)
    else:
        input, run_id, key_scope = request.input, request.run_id, request.key_scope or compiled.key_scope
        if replay:
            input = compiled.checked_again(contents_of(replay.earlier).report.input())
        elif compiled.checks_input:
            input = compiled.checked_input(input)
        reusing = None
        if request.reuse is not None or request.rerun is not None:
            reusing = given_reusing(compiled, request.reuse, request.rerun, store)

    header, reuse, versions = None, None, compiled.versions.now()
    if store or past or reusing or replay:
        noted = versions.text
        header = compiled.new_header(noted, key_scope, has_deps)
        if resumption:
            header = resumption.header(header, noted)
        if replay and replay.permits:
            header = _of_backtest(header)
        if replay:
            reuse = replay_of(compiled, replay, versions)
        elif reusing:
            reuse = reuse_of(compiled, reusing, versions)

    is_workers = bool(resume and resume.taken)
    # A flow whose code has changed may no longer fit its run, which another worker can then go on with.
    may_not_fit = resume and past and is_workers and not resume.upgrade and flows_differ(past, versions.text)
    settings = RunSettings(
        run_id,
        request.deps,
        request.token_budget,
        is_workers and not may_not_fit,
        is_workers and compiled.survives_waits,
        resumption.past if resumption else None,
        reuse,
    )
    run = Run(compiled.program, input, request.context, compiled.max_threads, key_scope, settings)
    if header and reusing and store:
        header = _with_note(header, reusing.note(run.id, store))
    job = Job(compiled, run, request.context, versions)
    job.header, job.reusing, job.notes = header, reusing, past.summary.notes if past else request.notes
    job.has_deps, job.is_patient = has_deps, request.is_patient or is_workers
    if replay and replay.permits:
        job.roster = replay.permits.roster
    if resumption:
        job.snapshots = resumption.snapshots(run)
    if header and store:
        job.recorder = Recorder(compiled, run, store, header, terms_of(compiled, request), writer)
        job.recorder.history, job.recorder.arrival = request.history, request.arrival
        job.recorder.hands_on = is_workers
    if resumption:
        resumption.amend(job, request.input)
    return job


@lru_cache(maxsize=8)
def _of_backtest(header: RunHeader) -> RunHeader:
    return replace(header, is_backtest=True)


def _with_note(header: RunHeader, note: dict[str, Any]) -> RunHeader:
    """Adds how a resume finds the reused run. The runs of a batch that is redone share one header."""
    if "suffix" in note:
        return _shared_with_note(header, tuple(note["rerun"]), note["suffix"])
    return replace(header, reuse=note)


@lru_cache(maxsize=8)
def _shared_with_note(header: RunHeader, rerun: tuple[str, ...], suffix: str) -> RunHeader:
    return replace(header, reuse={"rerun": list(rerun), "suffix": suffix})


async def made_on_thread(make: Callable[[], T], timeout: float | None) -> T:
    """Calls `make` on a thread. If the caller is cancelled or times out first, its job is discarded."""
    import asyncio  # a program without it is spared its import

    tasks = asyncio_part()
    making: asyncio.Future[T] = tasks.on_store_thread(make)
    try:
        await asyncio.wait([making], timeout=None if timeout is None else timeout + GRACE_SECONDS)
    except asyncio.CancelledError:
        with tasks.Uninterrupted() as waiting:
            await waiting.surely(asyncio.wait([tasks.keep_running(_discard(making))], timeout=GRACE_SECONDS))
        raise
    if not making.done():
        tasks.keep_running(_discard(making))
        raise StoreError(f"the store did not give the run within the timeout of {timeout} s. It is as it was")
    return making.result()


async def _discard(making: asyncio.Future[Any]) -> None:
    with suppress(Exception):
        if isinstance(made := await making, Job):
            await made.adiscard()
