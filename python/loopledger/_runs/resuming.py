"""Finds the run that a resume goes on with, and checks that it can go on as the caller asks."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .. import _core
from .._compile import Compiled
from .._definition import Field, did_you_mean, field_changes
from .._errors import InputError, ResumeError, RunMovedOn
from .._results import (
    Checkpoint,
    JournaledRun,
    Journals,
    JournalWriter,
    LiveContents,
    Result,
    RunContents,
    RunHeader,
    SavedContents,
    SavedPause,
    States,
    Status,
    StoredContents,
    before_upgrades,
    contents_of,
    with_start,
)
from .._values import schema_checker
from .job import Job
from .requests import Origin, Resume, RunRequest, names_in
from .rules import node_ids
from .upgrading import Position, last_change_of_flows, obstacles_to, upgrades_after_resume


def with_own_store(request: RunRequest, resume: Resume) -> RunRequest:
    """Gives a request the store that its run came from, which would otherwise keep offering the pause."""
    if resume.keeps_store and isinstance(resume.origin, Result | Checkpoint):
        return replace(request, store=contents_of(resume.origin).store)
    return request


def at_hand(compiled: Compiled, resume: Resume) -> LiveContents | None:
    """Returns the run if it paused in this very workflow. It can then be copied, which beats a replay."""
    if not isinstance(resume.origin, Result) or resume.origin.status is not Status.Paused or resume.restart:
        return None
    past = contents_of(resume.origin)
    return past if isinstance(past, LiveContents) and past.workflow is compiled and not past.reused else None


def checkpoint_contents(origin: object) -> RunContents:
    """Returns the contents of a checkpoint, or of a result's."""
    if isinstance(origin, Result):
        origin = origin.checkpoint
    if origin is None:
        raise ResumeError("there is no checkpoint to resume: a finished run has none, but can `rewind`")
    if not isinstance(origin, Checkpoint):
        raise ResumeError(f"`resume` takes a Checkpoint or a run's id, not {type(origin).__name__}")
    return contents_of(origin)


def stored_id(
    compiled: Compiled, request: RunRequest, origin: Origin, recent: RunContents | None
) -> str | None:
    """Returns the id of the stored run that a resume must take over, or None if no store has the run."""
    store = request.store
    if not isinstance(origin, str):
        run_id = (recent or checkpoint_contents(origin)).run_id
        is_stored = store and request.run_id is None and run_id and store.status_of(run_id, compiled.name)
        return run_id if is_stored else None
    if origin.lstrip().startswith("{"):
        raise ResumeError("this is a checkpoint's text; pass `Checkpoint.from_json(text)`")
    if store is None:
        raise ResumeError(f"to resume the run `{origin}` by its id, pass the `store` that it is in")
    if request.run_id not in (None, origin):
        raise ResumeError("a stored run keeps its id; leave `run_id` out")
    return origin


def stored_contents(
    stored: JournaledRun, writer: JournalWriter, recent: LiveContents | None, origin: Origin
) -> RunContents:
    """Returns the contents of a run that was taken over. Raises if it is not where the checkpoint is."""
    if recent and writer.follows(recent.last_commit):
        return recent
    own = StoredContents(stored)
    if isinstance(origin, str):
        return own
    given = checkpoint_contents(origin)
    if not own.saved.is_same_as(given.saved):
        raise RunMovedOn(
            f"the store's run `{stored.run_id}` is not where this checkpoint is. Resume it by its id, or "
            "pass a new `run_id` to go on from the checkpoint as another run"
        )
    # The store's own form of the run tells which large values it has.
    return SavedContents(own.saved, given.run_id, given.header, given.summary, given.states)


def obstacles_of(compiled: Compiled, origin: object, store: Journals | None, restart: object) -> list[str]:
    """Returns the reasons why a run could not be upgraded to this workflow."""
    if not isinstance(origin, str):
        past = checkpoint_contents(origin)
    elif store is None:
        raise ResumeError(f"to look at the run `{origin}` by its id, pass the `store` that it is in")
    elif (stored := store.find(origin)) is None:
        raise ResumeError(f"the store has no run `{origin}`")
    else:
        past = StoredContents(stored)
    return obstacles_to(compiled, past, node_ids(compiled, restart, "restart"))


class Past(NamedTuple):
    """The run that another goes on from, as `_core.Run` takes it."""

    source: _core.Saved | _core.Run
    seats: list[dict[str, Any]]
    upgrades: _core.Lineages | None


class Resumption:
    """Brings a new run to where an earlier one stood. Its methods are called in the order written here."""

    def __init__(self, compiled: Compiled, past: RunContents, resume: Resume, has_deps: bool) -> None:
        if type(resume.upgrade) is not bool:
            raise InputError(f"`upgrade` must be True or False, not {resume.upgrade!r}")
        self._compiled, self._earlier, self._resume = compiled, past, resume
        restart = node_ids(compiled, resume.restart, "restart")
        source: _core.Run | _core.Saved
        if isinstance(past, LiveContents):
            source, self.input, self._counter = past.run, past.report.input(), past.report.counter
            self._upgrades = past.header.upgrades
        else:
            source, self.input, self._counter = past.saved, past.saved.input, past.saved.counter
            self._upgrades = upgrades_after_resume(compiled, past, resume.upgrade, restart)
        self._states = _states_by_seat(compiled, past.states, resume.fresh)
        self._restarted = Position(compiled, past).unfinished(restart) if restart else []
        if past.header.has_deps and not has_deps:
            raise ResumeError(
                "the run was given `deps`, which are never stored. Pass `deps=` again to resume it"
            )
        seats = [
            {
                "seat": seat,
                "first_record": first,
                "last_record": last,
                "snapshot": _core.keep(kept) if kept else None,
            }
            for seat, (first, last, kept) in self._states.items()
        ]
        self.past = Past(source, seats, before_upgrades(self._upgrades) if self._upgrades else None)

    def header(self, new: RunHeader, noted: str) -> RunHeader:
        """Returns the resumed run's header, given that of a new run with today's versions."""
        earlier = self._earlier.header
        starts, launch = with_start(earlier.starts, self._counter, noted), new.launch or earlier.launch
        if len(starts) == 1 and starts[0][0] == 0 and not self._upgrades and launch is new.launch:
            return new  # its JSON is known already
        return replace(new, launch=launch, starts=starts, upgrades=self._upgrades)

    def snapshots(self, run: _core.Run) -> dict[int, Any]:
        """Returns the stateful executors' snapshots by seat. Raises if one that may be called has none."""
        snapshots = {seat: kept[0] for seat, (_, _, kept) in self._states.items() if kept}
        if lost := self._states.keys() - snapshots.keys():
            lost &= self._compiled.seats_used_by(run.report.live_nodes())
        if lost:
            names = [self._compiled.roster.seats[seat].name for seat in sorted(lost)]
            raise ResumeError(
                f"the executor `{names[0]}` holds state and may be called again, but no snapshot of it "
                "matches this point of the run. Give it `snapshot()` and `restore(data)`, "
                f"or pass fresh={names} to let it start empty"
            )
        return snapshots

    def amend(self, job: Job, input_changes: object) -> None:
        """Gives the run its restarts, answers and input. Its recorder must be there, to store them."""
        compiled, recorder, resume = self._compiled, job.recorder, self._resume
        pending = self._earlier.summary.pending
        if recorder:
            if states := self._earlier.states:
                kept = compiled.roster.states(job.run.report.seats())
                recorder.dropped_states = [(name, "null") for name in states if name not in kept]
            if not pending and (resume.answer is not None or resume.answers):
                pending = recorder.pauses.waiting()  # it was stopped before it could come to rest
        answers, void = [], tuple(f"{execution}/" for execution in self._restarted)
        for pause, answer in _answers(pending, resume):
            if not pause.id.startswith(void):
                if recorder:
                    recorder.claim(pause)
                node = pause.graph, pause.node
                fields, schema = (
                    compiled.pause_fields.get(node, pause.fields),
                    compiled.answer_schemas.get(node),
                )
                answers.append((pause.id, checked_answer(fields, pause, answer, compiled.classes, schema)))
        if resume.upgrade:
            # A worker upgrades every run, and so must not pass over a flow that has only read the clock.
            until = self._counter
            if resume.taken and job.header:
                until = last_change_of_flows(self._earlier.header.starts, until, job.header.starts[-1][1])
            if until >= 0:
                _core.upgrade_flows(job.run, until)
        job.run.amend(self._restarted, answers, self._checked(input_changes))

    def _checked(self, input_changes: object) -> object:
        """Returns the fields to change in the input, with any defaults that are new, or None."""
        compiled = self._compiled
        fields, before = compiled.definition.input_fields, self.input.outline()
        given = _core.keep_mapping(input_changes, "the input", compiled.classes)
        outline = given.outline()
        if compiled.input_class:
            is_changed = outline or any(field.name not in before for field in fields)
            return compiled.input_class.changed(self.input, given.fields()) if is_changed else None
        if outline:
            return given.updated(field_changes(fields, before | outline, "input"))
        new = [field for field in fields if _lacks(before, field)]
        return field_changes(new, before, "input") if new else None


def _states_by_seat(compiled: Compiled, states: States, fresh: Collection[str]) -> dict[int, Any]:
    fresh = names_in(fresh, "fresh")
    for name in fresh:
        if name not in compiled.roster.registered:
            hint = did_you_mean(name, compiled.roster.registered) or "it takes names from `executors`"
            raise ResumeError(f"`fresh` names `{name}`, which is no executor; {hint}")
    left_out = {None, *map(compiled.roster.seat_named, fresh)}
    seats = ((compiled.roster.seat_named(name), state) for name, state in states.items())
    return {seat: state for seat, state in seats if seat is not None and seat not in left_out}


def _lacks(input: Mapping[str, Any], field: Field) -> bool:
    return field.name not in input or (input[field.name] is None and field.default is not None)


def _answers(pending: Sequence[SavedPause], resume: Resume) -> list[tuple[SavedPause, Any]]:
    """Pairs each of a resume's answers with its pause."""
    by_id = {pause.id: pause for pause in pending}
    if resume.answer is not None or resume.pause is not None:
        if resume.answers is not None:
            raise InputError("give `answers`, or one answer with its `pause`, but not both")
        pause = _chosen(by_id, resume.pause)
        if resume.answer is None:
            raise InputError("`pause` is given, but no answer to it; `{}` is an empty one")
        return [(pause, resume.answer)]
    if not isinstance(resume.answers, Mapping | None):
        raise InputError(f"`answers` maps pauses' ids to answers, and is no {type(resume.answers).__name__}")
    return [(_chosen(by_id, str(id)), answer) for id, answer in (resume.answers or {}).items()]


def _chosen(pending: Mapping[str, SavedPause], wanted: str | None) -> SavedPause:
    wanted = getattr(wanted, "id", wanted)
    if isinstance(wanted, str) and wanted in pending:
        return pending[wanted]
    ids = list(pending)
    if not pending:
        raise ResumeError(
            "the run waits for no answer: its question has been answered already, or it has asked none. If "
            "the run has failed or was stopped, resume it without an answer"
        )
    if wanted is not None:
        raise InputError(f"no pause `{wanted}` is pending; these are: {ids[:20]}")
    if len(pending) > 1:
        raise InputError(f"{len(ids)} pauses are pending; say which this answers with `pause`: {ids[:20]}")
    return pending[ids[0]]


def checked_answer(
    fields: Sequence[Field],
    pause: SavedPause,
    answer: Any,
    classes: _core.Classes | None = None,
    schema: Mapping[str, Any] | None = None,
) -> _core.Kept:
    """Returns an answer with its defaults, or raises `InputError` if the pause does not accept it."""
    if answer is None:
        raise InputError("the answer must be a mapping, not None; `{}` is an empty one")
    given = _core.keep_mapping(answer, "the answer", classes)
    changes = field_changes(fields, given.outline(), "answer", closed=bool(fields))
    if schema:
        present = {name: value for name, value in _core.strict(given.plain()).items() if value is not None}
        if problem := schema_checker(schema, broken=InputError)(present):
            raise InputError(f"the answer is refused: {problem}")
    if pause.graph == f"step `{pause.node}`":
        return given.updated(changes)  # a flow has its question already, and gets the answer alone
    # A field that was left out must not blank the question's output of the same name.
    return given.updated(
        {name: value for name, value in changes.items() if value is not None or name not in pause.output}
    )
