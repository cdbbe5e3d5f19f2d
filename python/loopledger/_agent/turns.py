"""Decides which run a message begins or resumes, in the same way for a chat in memory and one in a store.

Each decision is made from the chat as it was read. If the chat changes before the message is accepted, the
message is refused and nothing has happened: `send` then raises `WorkflowBusy`, and `start` decides again.
"""

from __future__ import annotations

import logging
import uuid
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from typing import Any

from .._chats import FAILED, OPEN, PAUSED, Arrival, Chat, ChatMoved, Message, Standing, Turn, text_of
from .._compile import Compiled
from .._core import keep
from .._driving import Promise, Soon, block
from .._errors import InputError, ResumeError
from .._results import Change, History, Result, Terms, contents_of
from .._runs import (
    Job,
    Origin,
    RunRequest,
    assemble,
    fit_of,
    make_job,
    queued_run,
    resume_request,
    run_request,
    start_request,
)
from .._stores import Repository, RunTaken, StoredChat, StoredRun, Writer
from .homes import Home, InStore

_log = logging.getLogger("loopledger")

# A step that ends the process must not do so at each later message.
_MAX_RECOVERIES = 2


@dataclass
class Call:
    """One call of a session's method. It makes the jobs of the chat's runs, with the caller's options."""

    compiled: Compiled
    home: Home
    options: Mapping[str, Any]
    context: Context

    def resumed(
        self, standing: Standing, origin: Origin, answer: object, arrival: Arrival | None, **more: Any
    ) -> Job:
        options = {**self.options, **self.home.options(standing), "run_id": None, **more}
        request = resume_request(self.context.copy(), origin, answer, options, revives=False, is_patient=True)
        try:
            return self._entered(make_job(self.compiled, request), standing, arrival)
        except RunTaken:
            raise self.home.busy() from None

    def begun(self, standing: Standing, arrival: Arrival) -> Job:
        assert arrival.message
        earlier = standing.chat.context()
        input = _turn_input(self.compiled, standing.chat, earlier, arrival.message)
        options = {**self.options, **self.home.options(standing)}
        job = make_job(self.compiled, run_request(self.context, input, options, is_patient=True))
        share_history(job, len(earlier))
        return self._entered(job, standing, arrival)

    def asked_again(self, standing: Standing, failed: Turn) -> Job | None:
        """Returns the job of a new run that stands at the question whose answer made the last run fail."""
        try:
            more = {"run_id": uuid.uuid4().hex, "reuse": False, "rerun": None}
            job = self.resumed(standing, failed.asking, None, Arrival(standing.revision), **more)
        except ResumeError as error:
            return self.given_up(failed, error)
        share_history(job, -1)
        return job

    def given_up(self, turn: Turn, why: object) -> Job | None:
        """Ends a turn that can't go on. There is then no job, and the chat must be read again."""
        _log.warning("a chat gives up the turn of run `%s`: %s", turn.run_id, why)
        self.home.give_up(turn)
        return None

    def _entered(self, job: Job, standing: Standing, arrival: Arrival | None) -> Job:
        try:
            self.home.enter(job, standing, arrival)
        except BaseException:
            job.discard()
            raise
        return job


@dataclass
class Deciding(Call):
    """Somebody else's answer on its way to the run that waits for it."""

    answer: object
    comes_first = False

    def next_step(self) -> Job:
        self.home.prepare(self.options)
        standing = self.home.standing(None, False)
        run_id = getattr(self.options.get("pause"), "run_id", self.options.get("run_id"))
        turns = [
            turn for turn in standing.chat.in_state(PAUSED, OPEN, FAILED) if run_id in (None, turn.run_id)
        ]
        fitting = [turn for turn in turns if turn.state == PAUSED] or turns
        if not fitting:
            raise ResumeError(f"the chat has no paused run{'' if run_id is None else f' `{run_id}`'}")
        if len(fitting) > 1:
            raise InputError(
                f"the chat has {len(fitting)} paused runs; give one of `session.pending` as `pause`"
            )
        return self.resumed(standing, self.home.origin_of(fitting[0]), self.answer, None)


@dataclass
class Sending(Call):
    """A message on its way to a run that its caller will drive."""

    message: Message
    message_id: str | None
    comes_first = False  # the last step is another run's job, which must be driven before the next step
    _tried: set[str] = field(default_factory=set)  # the earlier turns that it has tried to finish
    _sent_at: int | None = None  # the chat's revision; the user had seen no later question

    def next_step(self) -> Job | Result:
        """Returns the message's job, one that comes first, or the result that the message has had before."""
        self.home.prepare(self.options)
        while (step := self._step(self.home.standing(self.message_id, True))) is None:
            pass
        return step

    def _step(self, standing: Standing) -> Job | Result | None:
        """None means that the chat must be read again."""
        home, chat, self.comes_first = self.home, standing.chat, False
        self._sent_at = standing.revision if self._sent_at is None else self._sent_at
        repeated, last = chat.repeated(self.message, self.message_id), chat.last
        same = last if last and last.run_id == repeated and last.state in (OPEN, FAILED) else None
        if repeated and not same:
            return self._earlier_result(repeated)
        if standing.is_busy:
            raise home.busy()
        for turn in (*standing.crashed, *standing.answered):
            if turn is not same and turn.run_id not in self._tried:
                self._tried.add(turn.run_id)
                self.comes_first = True
                return self._finishing(standing, turn)
        if same and same is not standing.asking:
            try:
                return self.resumed(standing, home.origin_of(same), None, None)
            except ResumeError as error:
                return self.given_up(same, error)
        if last and last.state == FAILED and last.asking:
            self.comes_first, self._sent_at = True, standing.revision + 1
            return self.asked_again(standing, last)
        arrival = Arrival(standing.revision, self.message, self.message_id)
        if (asking := standing.asking) and asking.order <= self._sent_at:
            # If it is the same, the chat has the message, but a crash kept it from its run.
            origin, new = home.origin_of(asking), None if asking is same else arrival
            return self.resumed(standing, origin, _answer(self.message), new, pause=asking.question)
        return self.begun(standing, arrival)

    def _earlier_result(self, run_id: str) -> Result:
        if (result := self.home.result_of(run_id)) is None:
            raise ResumeError(
                f"the message `{self.message_id}` has had its turn, and run `{run_id}` is no longer kept. "
                "Its reply is in `session.messages`"
            )
        return result

    def _finishing(self, standing: Standing, turn: Turn) -> Job | None:
        """Returns the job of an earlier turn that can go on, unless it can't do so here."""
        has_crashed = turn in standing.crashed
        if has_crashed and turn.recoveries >= _MAX_RECOVERIES:
            return self.given_up(turn, "it keeps ending its process")
        if has_crashed:
            self.home.count_recovery(turn)
        try:
            return self.resumed(standing, self.home.origin_of(turn), None, None, reuse=None, rerun=None)
        except ResumeError as error:  # what somebody has decided is left to a worker
            return self.given_up(turn, error) if has_crashed and not turn.is_for_others else None


def queue(call: Call, home: InStore, message: Message, message_id: str | None, interrupt: bool) -> str:
    """Leaves a message to a worker, and returns the id of its run."""
    fit_of(call.compiled)
    home.prepare(call.options)
    while True:
        standing = home.standing(message_id, False)
        request = start_request(None, {**call.options, **home.options(standing)})
        if interrupt and message_id not in standing.chat.message_ids:
            home.cancel(only_first=True)
            interrupt = False
            continue
        arrival = Arrival(standing.revision, message, message_id, home.id)
        with suppress(ChatMoved):
            if run_id := _queued(call, home, standing, request, arrival):
                return run_id


def _queued(
    call: Call, stored: StoredChat, standing: Standing, request: RunRequest, arrival: Arrival
) -> str | None:
    """None means that the chat must be read again."""
    chat, last, message = standing.chat, standing.chat.last, arrival.message
    assert message
    terms = Terms(None, request.timeout, request.token_budget)
    failed = last if last and last.state == FAILED else None
    if repeated := chat.repeated(message, arrival.message_id):
        if failed and failed.run_id == repeated:
            stored.queue_again(failed, arrival, terms, request.due_in or 0)
        return repeated
    if failed and failed.asking and not standing.is_busy:
        # No step is called before it pauses again, so any `deps` will do.
        deps = object() if contents_of(failed.asking).header.has_deps else None
        if earlier := replace(call, options={"deps": deps}).asked_again(standing, failed):
            earlier.drive(False)
        return None
    if turn := standing.asking:
        stored.answer(turn, _answer(message), arrival, terms)
        return turn.run_id
    # Its real input is known only when the turns before it have ended. See `with_history`.
    request = replace(request, input=_turn_input(call.compiled, Chat(), [], message), arrival=arrival)
    new = queued_run(call.compiled, request)
    _wait_for(stored.repository.begin(new, True).last)
    return new.run_id


def with_history(compiled: Compiled, store: Repository, writer: Writer, run: StoredRun) -> StoredRun:
    """Gives a queued turn the chat as its input when a worker first takes it, and returns the run anew."""
    if (chat := StoredChat(store, run.found.row.chat, run.workflow, {}).earlier_than(run.found)) is None:
        return run
    *earlier, message = chat.context(chat.turns[run.run_id].position + 1)
    input = _turn_input(compiled, chat, earlier, message)
    job = assemble(compiled, RunRequest(Context(), input, store=store, run_id=run.run_id))
    share_history(job, len(earlier))
    assert job.recorder
    new = job.recorder.new_run(None)
    _wait_for(writer.write(Change(new.facts, history=new.history), True))
    return store.load(run.run_id)


def _turn_input(compiled: Compiled, chat: Chat, earlier: list[Message], message: Message) -> dict[str, Any]:
    input: dict[str, Any] = {"message": text_of(message), "messages": [*earlier, *chat.undecided(), message]}
    # A field that the input's class lacks would turn the input into a mapping, or have it refused.
    takes_previous = compiled.input_class is None or compiled.input_class.has_field("previous")
    return input | {"previous": chat.previous} if takes_previous else input


def _answer(message: Message) -> dict[str, str]:
    return {"message": text_of(message)}


def share_history(job: Job, count: int) -> None:
    """Has a store keep the first `count` messages of a new run's input only once, for all runs."""
    if job.recorder and count:
        # As the run has them: the input's class may have made them objects.
        messages = job.run.report.input().fields().get("messages")
        if messages and (earlier := (messages.items() or [])[:count]):
            job.recorder.history = History(keep(earlier))


def _wait_for(commit: Promise) -> None:
    block(Soon(commit, None))
    if commit.outcome:
        raise commit.outcome
