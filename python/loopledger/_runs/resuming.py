"""From a checkpoint or a stored run to a job that goes on with it. Every check comes before anything runs."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from contextvars import Context
from dataclasses import replace
from typing import Any, NamedTuple

from .. import _core
from .._compile import Compiled
from .._definition import did_you_mean, field_changes
from .._definition.model import Field
from .._driving import GRACE_SECONDS
from .._errors import InputError, ResumeError, RunMovedOn
from .._results import (
    Checkpoint,
    JournaledRun,
    Journals,
    JournalWriter,
    LiveContents,
    Result,
    RunContents,
    SavedContents,
    SavedPause,
    States,
    Status,
    StoredContents,
    Terms,
    Upgrade,
    contents_of,
)
from .._results.stages import before_upgrades
from .._results.starts import with_start
from .job import Job
from .options import names_in
from .recorder import Recorder
from .reusing import resumed_reusing, take_steps_from
from .rules import node_ids
from .upgrading import Position, obstacles_to, upgrades_after_resume


class Changes(NamedTuple):
    """What a resume brings to the run."""

    answer: Any = None
    pause: Any = None  # its id, or an object that has it
    input: Any = None
    fresh: Collection[str] = ()
    answers: Mapping[str, Any] | None = None
    revives: bool = True  # a run that `store.cancel` has ended
    deps: Any = None
    upgrade: bool = False
    restart: Collection[str] = ()
    reuse: object = None  # None keeps what the run reuses
    rerun: object = None


class _Destination(NamedTuple):
    """Where a run goes on. It has a `writer` if the store has it already."""

    store: Journals
    terms: Terms
    writer: JournalWriter | None = None


def resumed_job(
    compiled: Compiled,
    origin: object,
    changes: Changes,
    store: Journals | None,
    run_id: str | None,
    terms: Terms,
    context: Context,
) -> Job:
    at_hand = _at_hand(compiled, origin, changes)
    if isinstance(origin, str):
        if origin.lstrip().startswith("{"):
            raise ResumeError("this is a checkpoint's text; pass `Checkpoint.from_json(text)`")
        if store is None:
            raise ResumeError(f"to resume the run `{origin}` by its id, pass the `store` that it is in")
        if run_id not in (None, origin):
            raise ResumeError("a stored run keeps its id; leave `run_id` out")
        run_id = origin
    else:
        contents = at_hand or _contents(origin)
        own_id = contents.run_id
        if not (store and run_id is None and own_id and store._status_of(own_id, compiled.name)):
            return _job(
                compiled, contents, changes, context, run_id, _Destination(store, terms) if store else None
            )
        run_id = own_id

    def rehearse(stored: JournaledRun) -> None:
        run = _job(compiled, _agreed(stored, origin), changes._replace(reuse=False, rerun=None), context).run
        run.try_answers()
        if refusal := run.take_raised():
            raise refusal

    patience = None if terms.timeout is None else terms.timeout + GRACE_SECONDS / 2
    writer, stored = store._take_over(run_id, revives=changes.revives, patience=patience, rehearse=rehearse)
    try:
        if not (at_hand and writer.follows(at_hand.last_commit)):
            at_hand = None
        return _job(
            compiled,
            at_hand or _agreed(stored, origin),
            changes,
            context,
            None,
            _Destination(store, terms, writer),
        )
    except BaseException:
        writer.release()
        raise


def taken_job(
    compiled: Compiled,
    store: Journals,
    writer: JournalWriter,
    stored: JournaledRun,
    context: Context,
    deps: Any,
    upgrade: bool,
) -> Job:
    """For a worker, which has taken the run over."""
    place = _Destination(store, stored.terms._replace(graph=compiled.fit(deps is not None)), writer)
    job = _job(compiled, StoredContents(stored), Changes(deps=deps, upgrade=upgrade), context, None, place)
    assert job.recorder
    job.recorder.hands_on = job.is_patient = True
    job.run.pause_for_waits()
    job.run.fail_for_dropped_answers()
    job.limit(stored.terms.timeout, stored.terms.token_budget)
    return job


def obstacles_of(compiled: Compiled, origin: object, store: Journals | None, restart: object) -> list[str]:
    if not isinstance(origin, str):
        contents = _contents(origin)
    elif store is None:
        raise ResumeError(f"to look at the run `{origin}` by its id, pass the `store` that it is in")
    elif (stored := store._load_if_there(origin)) is None:
        raise ResumeError(f"the store has no run `{origin}`")
    else:
        contents = StoredContents(stored)
    return obstacles_to(compiled, contents, node_ids(compiled, restart, "restart"))


def _job(
    compiled: Compiled,
    past: RunContents,
    changes: Changes,
    context: Context,
    run_id: str | None = None,
    place: _Destination | None = None,
) -> Job:
    saved = past.run if isinstance(past, LiveContents) else past.saved
    if type(changes.upgrade) is not bool:
        raise InputError(f"`upgrade` must be True or False, not {changes.upgrade!r}")
    restart = node_ids(compiled, changes.restart, "restart")
    upgrades, restarted = past.header.upgrades, []
    if isinstance(saved, _core.Saved):
        upgrades = upgrades_after_resume(compiled, past, changes.upgrade, restart)
    job = _replayed(compiled, saved, past, upgrades, changes.fresh, context)
    if restart and isinstance(saved, _core.Saved):
        restarted = Position(compiled, past).unfinished(restart)
    if changes.deps is not None:
        job.run.set_deps(changes.deps)
    elif past.header.has_deps:
        raise ResumeError("the run was given `deps`, which are never stored. Pass `deps=` again to resume it")
    job.notes = past.summary.notes
    noted = compiled.versions_now().text
    reusing = resumed_reusing(compiled, past, changes.reuse, changes.rerun, place and place.store)
    job.reusing = reusing
    if reusing:
        take_steps_from(compiled, job.run, reusing, noted)
    if run_id := run_id or past.run_id:
        job.run.set_id(run_id)
    job.header = header = replace(
        compiled.header,
        launch=compiled.launch or past.header.launch,
        key_scope=past.header.key_scope,
        has_deps=changes.deps is not None,
        starts=with_start(past.header.starts, saved.counter, noted),
        upgrades=upgrades,
        reuse=reusing.note(job.run.id, place.store) if reusing and place else None,
    )
    if place:
        job.recorder = Recorder(compiled, job.run, place.store, header, place.terms, place.writer)
        kept = compiled.roster.states(job.run.seats())
        job.recorder.dropped_states = [(name, "null") for name in past.states if name not in kept]
    for execution in restarted:
        job.run.restart(execution)
    _change(job, saved, past.summary.pending, changes, restarted)
    return job


def _at_hand(compiled: Compiled, origin: object, changes: Changes) -> LiveContents | None:
    """A pause in this very workflow needs no checkpoint, which takes time for each record."""
    if not isinstance(origin, Result) or origin.status is not Status.Paused or changes.restart:
        return None
    past = contents_of(origin)
    return past if isinstance(past, LiveContents) and past.workflow is compiled and not past.reused else None


def _contents(origin: object) -> RunContents:
    if isinstance(origin, Result):
        origin = origin.checkpoint
    if origin is None:
        raise ResumeError("there is no checkpoint to resume: a finished run has none, but can `rewind`")
    if not isinstance(origin, Checkpoint):
        raise ResumeError(f"`resume` takes a Checkpoint or a run's id, not {type(origin).__name__}")
    return contents_of(origin)


def _agreed(stored: JournaledRun, origin: object) -> RunContents:
    own = StoredContents(stored)
    if isinstance(origin, str):
        return own
    given = _contents(origin)
    if not own.saved.is_same_as(given.saved):
        raise RunMovedOn(
            f"the store's run `{stored.run_id}` is not where this checkpoint is. Resume it by its id, or "
            "pass a new `run_id` to go on from the checkpoint as another run"
        )
    # The store's own form of the run tells which large values it has.
    return SavedContents(own.saved, given.run_id, given.header, given.summary, given.states)


def _replayed(
    compiled: Compiled,
    saved: _core.Saved | _core.Run,
    past: RunContents,
    upgrades: Sequence[Upgrade],
    fresh: Collection[str],
    context: Context,
) -> Job:
    job = Job(
        compiled,
        _core.Run(compiled.program, saved.input, context, compiled.max_threads, past.header.key_scope),
        context,
    )
    states = _states_by_seat(compiled, past.states, fresh)
    job.run.replay(
        saved,
        [
            {
                "seat": seat,
                "first_record": first,
                "last_record": last,
                "snapshot": _core.keep(kept) if kept else None,
            }
            for seat, (first, last, kept) in states.items()
        ],
        before_upgrades(upgrades) if upgrades else None,
    )
    job.snapshots = {seat: kept[0] for seat, (_, _, kept) in states.items() if kept}
    if lost := states.keys() - job.snapshots.keys():
        lost &= compiled.seats_used_by(job.run.report.live_nodes())
    if lost:
        names = [compiled.roster.seats[seat].name for seat in sorted(lost)]
        raise ResumeError(
            f"the executor `{names[0]}` holds state and may be called again, but no snapshot of it matches "
            "this point of the run. Give it `snapshot()` and `restore(data)`, "
            f"or pass fresh={names} to let it start empty"
        )
    return job


def _states_by_seat(compiled: Compiled, states: States, fresh: Collection[str]) -> dict[int, Any]:
    fresh = names_in(fresh, "fresh")
    for name in fresh:
        if name not in compiled.roster.registered:
            hint = did_you_mean(name, compiled.roster.registered) or "it takes names from `executors`"
            raise ResumeError(f"`fresh` names `{name}`, which is no executor; {hint}")
    left_out = {None, *map(compiled.roster.seat_named, fresh)}
    seats = ((compiled.roster.seat_named(name), state) for name, state in states.items())
    return {seat: state for seat, state in seats if seat is not None and seat not in left_out}


def _change(
    job: Job,
    saved: _core.Saved | _core.Run,
    pending: Sequence[SavedPause],
    changes: Changes,
    restarted: list[str],
) -> None:
    compiled = job.compiled
    if job.recorder and not pending and (changes.answer is not None or changes.answers):
        pending = job.recorder.pauses.waiting()  # it was stopped before it could come to rest
    for pause, answer in _answers(pending, changes):
        if pause.id.startswith(tuple(f"{execution}/" for execution in restarted)):
            continue  # its question is void
        if job.recorder:
            job.recorder.claim(pause)
        node = pause.graph, pause.node
        fields, schema = compiled.pause_fields[node], compiled.answer_schemas.get(node)
        job.run.answer(pause.id, checked_answer(fields, pause.output, answer, compiled.classes, schema))
    fields, before = compiled.definition.input_fields, saved.input.outline()
    given = _core.keep_mapping(changes.input, "the input", compiled.classes)
    if compiled.input_class:
        if given.outline() or any(field.name not in before for field in fields):
            job.run.change_input(compiled.input_class.changed(saved.input, given.fields()))
    elif outline := given.outline():
        job.run.change_input(given.updated(field_changes(fields, before | outline, "input")))
    elif new := [field for field in fields if _lacks(before, field)]:
        job.run.change_input(field_changes(new, before, "input"))


def _lacks(input: Mapping[str, Any], field: Field) -> bool:
    return field.name not in input or (input[field.name] is None and field.default is not None)


def _answers(pending: Sequence[SavedPause], changes: Changes) -> list[tuple[SavedPause, Any]]:
    """Each with its pause."""
    by_id = {pause.id: pause for pause in pending}
    if changes.answer is not None or changes.pause is not None:
        if changes.answers is not None:
            raise InputError("give `answers`, or one answer with its `pause`, but not both")
        pause = _chosen(by_id, changes.pause)
        if changes.answer is None:
            raise InputError("`pause` is given, but no answer to it; `{}` is an empty one")
        return [(pause, changes.answer)]
    if not isinstance(changes.answers, Mapping | None):
        raise InputError(f"`answers` maps pauses' ids to answers, and is no {type(changes.answers).__name__}")
    return [(_chosen(by_id, str(id)), answer) for id, answer in (changes.answers or {}).items()]


def _chosen(pending: Mapping[str, SavedPause], wanted: str | None) -> SavedPause:
    wanted = getattr(wanted, "id", wanted)
    if isinstance(wanted, str) and wanted in pending:
        return pending[wanted]
    ids = list(pending)
    if not pending:
        raise ResumeError(
            "the run waits for no answer: it has finished, or stopped and must be resumed without one"
        )
    if wanted is not None:
        raise InputError(f"no pause `{wanted}` is pending; these are: {ids[:20]}")
    if len(pending) > 1:
        raise InputError(f"{len(ids)} pauses are pending; say which this answers with `pause`: {ids[:20]}")
    return pending[ids[0]]


def checked_answer(
    fields: Sequence[Field],
    question: Container[str],
    answer: Any,
    classes: _core.Classes | None = None,
    schema: Mapping[str, Any] | None = None,
) -> _core.Kept:
    if answer is None:
        raise InputError("the answer must be a mapping, not None; `{}` is an empty one")
    given = _core.keep_mapping(answer, "the answer", classes)
    changes = field_changes(fields, given.outline(), "answer", closed=bool(fields))
    if schema:
        from .._values import schema_checker

        present = {name: value for name, value in _core.strict(given.plain()).items() if value is not None}
        if problem := schema_checker(schema, broken=InputError)(present):
            raise InputError(f"the answer is refused: {problem}")
    # A field that was left out must not blank the question's output of the same name.
    return given.updated(
        {name: value for name, value in changes.items() if value is not None or name not in question}
    )
