"""One turn of a chat: which run it starts or resumes, and what becomes of the chat when that has ended."""

from __future__ import annotations

import logging
import math
import time
import uuid
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .._core import keep
from .._definition import whole_number
from .._errors import AnswerRefused, InputError, ResumeError, RunCalledOff, RunMovedOn
from .._results import WENT_WELL, Checkpoint, History, Result, Status, Terms, contents_of
from .._runs import Job, make_job, resume_request, run_request
from .._workflow import Workflow
from .chat import Chat, Waiting
from .lookup import checkpoint_of, result_of, stored_of

if TYPE_CHECKING:
    from .._stores import Store
    from .stored import Hold


_log = logging.getLogger("loopledger")

# A step that ends the process must not do so at each later message.
_MAX_RECOVERIES = 2


def caught_up(workflow: Workflow, chat: Chat, store: Store | None, but: Waiting | None = None) -> Chat:
    """With what others have made of its runs."""
    for run in chat.waiting:
        if run is but:
            continue
        home: Any = run.checkpoint and run.checkpoint._store
        if not (result := (store and result_of(store, run.run_id)) or (home and result_of(home, run.run_id))):
            # Somebody may have decided before it was deleted, and must not be asked again.
            is_gone = not run.checkpoint or (home and not run.asked)
            chat = chat.without(workflow, run, None) if is_gone else chat
        elif stored_of(result).is_cancelled or result.status is Status.Partial:
            chat = chat.without(workflow, run, result)
        elif result.status in WENT_WELL:
            chat = _with_news(workflow, chat, run, result)
    return chat


def _with_news(workflow: Workflow, chat: Chat, run: Waiting, result: Result) -> Chat:
    if _lacks_answer(run, result):
        chat = chat.with_run(run, run := run._replace(message=None))
    if (
        run.message is None
        and result.status is Status.Paused
        and contents_of(result).summary.records == run.seen
    ):
        return chat
    try:
        return chat.with_result(workflow, run.message, result, run)
    except InputError:  # its output is no reply, and never will be
        return chat.without(workflow, run, result)


def _lacks_answer(run: Waiting, result: Result) -> bool:
    """Whether its turn was cut off before the message got to the question."""
    if run.message is None or run.asked is None:
        return False
    return contents_of(result).summary.records == run.seen or any(
        pause.id == run.asked for pause in result.pending
    )


class TurnUnderWay:
    """`hold` is given for a stored chat."""

    comes_first = False  # it finishes an earlier turn, and the message is still to be sent
    _message: str | None = None
    _resumed: Waiting | None = None

    def __init__(
        self, workflow: Workflow, chat: Chat, hold: Hold | None, options: Any, context: Context
    ) -> None:
        self._workflow, self._hold, self._options, self._context = workflow, hold, options, context
        self._store = hold.store if hold else _store_in(options) if chat.waiting else None
        self.chat = chat

    def send(self, message: str) -> Job:
        # Whoever sends it again has not had the reply, even if a worker has made one since.
        repeated = next((run for run in self.chat.waiting if run.message == message), None)
        self.chat = caught_up(self._workflow, self.chat, self._store, but=repeated)
        for run in self.chat.waiting:
            if run.message is not None and (job := self._go_on(run, message)):
                return job
        self._message = message
        for run in [each for each in self.chat.waiting if each.asked][::-1]:
            if job := self._answer(run, message):
                return job
            self.chat = self.chat.with_run(run, run._replace(asked=None) if self._hold else None)
        options = self._options
        if hold := self._hold:
            if self.chat != hold.chat:
                self.chat = hold.save(self.chat)
            options = options | hold.options_of_new_run()
        messages = [*self.chat.messages, *self.chat.undecided(), {"role": "user", "content": message}]
        request = run_request(self._context, {"message": message, "messages": messages}, options)
        job = make_job(self._workflow._compiled, request)
        self._share_history(job, len(self.chat.messages))
        return job

    def _share_history(self, job: Job, count: int) -> None:
        """The first `count` messages of its input are the chat's, which a store keeps only once."""
        if not (job.recorder and count):
            return
        if self._hold:
            job.recorder.history = self._hold.history(self.chat.messages)
            return
        # As the run has them: the class of the input may have made them objects.
        given = job.run.report.input().fields().get("messages")
        if given and (earlier := (given.items() or [])[:count]):
            job.recorder.history = History(keep(earlier))

    def _go_on(self, run: Waiting, message: str) -> Job | None:
        """With a turn that has not ended, so that none of its tools runs twice. None if it is given up."""
        assert self._hold
        result = result_of(self._hold.store, run.run_id)
        status = result and stored_of(result).status
        if status == "Running":
            raise self._hold.busy()
        if result and _lacks_answer(run, result):
            asking = run._replace(run_id=run.spare or run.run_id, message=None, spare=None)
            self.chat = self.chat.with_run(run, asking)
            return None
        comes_first = run.message != message
        # One that failed or was stopped goes on only if the user asks for it again.
        is_owed = status not in (Status.Error, Status.Timeout, Status.Cancelled)
        is_due = is_owed and run.recoveries < _MAX_RECOVERIES if comes_first else status != Status.Partial
        if result and is_due:
            if comes_first:
                run = run._replace(recoveries=run.recoveries + 1)
                self.chat = self._hold.save(self.chat.with_run(run, run))
            try:
                job = self._job(run, run.run_id, None, self._options | {"run_id": None})
            except ResumeError as error:
                _log.warning("a chat gives up the turn of run `%s`: %s", run.run_id, error)
            else:
                self.comes_first = comes_first
                return job
        self.chat = self.chat.without(self._workflow, run, result)
        return None

    def resume(self, answer: Any) -> Job:
        options, self.chat = self._options, caught_up(self._workflow, self.chat, self._store)
        run_id = getattr(options.get("pause"), "run_id", options.get("run_id"))
        fitting = [each for each in self.chat.waiting if run_id in (None, each.run_id)]
        fitting = [each for each in fitting if each.message is None] or fitting
        if not fitting:
            raise ResumeError(f"the chat has no paused run{'' if run_id is None else f' `{run_id}`'}")
        if len(fitting) > 1:
            raise InputError(
                f"the chat has {len(fitting)} paused runs; give one of `session.pending` as `pause`"
            )
        run = fitting[0]
        origin = (
            run.checkpoint
            if self._store is None or not self._store._load_if_there(run.run_id)
            else run.run_id
        )
        return self._job(run, origin, answer, options | {"run_id": None})

    def _answer(self, run: Waiting, message: str) -> Job | None:
        """None if the question has lapsed, so that the message begins a new run."""
        paused = run.checkpoint or checkpoint_of(self._store, run.run_id)
        pending = contents_of(paused).summary.pending if paused else ()
        pause = next((each for each in pending if each.id == run.asked), None)
        if not pause or (pause.deadline or math.inf) <= time.time() * 1000:
            return None
        run, answer = run._replace(checkpoint=paused), {"message": message}
        options = self._options | {"pause": run.asked}
        try:
            if self._hold:
                self._hold.save(self.chat.with_run(run, run._replace(message=message)))
            return self._job(run, run.run_id if self._hold else paused, answer, options)
        except (RunCalledOff, AnswerRefused):
            return None
        except RunMovedOn:  # a turn that failed took the stored run further than the session
            job = self._job(run, paused, answer, options | {"run_id": uuid.uuid4().hex})
            self._share_history(job, -1)  # all but the message that began the run
            return job

    def _job(self, run: Waiting, origin: Checkpoint | str | None, answer: Any, options: Any) -> Job:
        from .._stores import RunTaken

        if self._hold:
            options = options | {"store": self._store}
        try:
            request = resume_request(self._context.copy(), origin, answer, options, revives=False)
            job = make_job(self._workflow._compiled, request)
        except RunTaken as error:
            raise (self._hold.busy() if self._hold else error) from None
        self._resumed = run
        return job

    def outcome(self, result: Result, raised: BaseException | None) -> Chat:
        run = self._resumed
        if raised is None and result.status in WENT_WELL:
            message = run.message if run and self._message is None else self._message
            return self.chat.with_result(self._workflow, message, result, run)
        if run or self._hold:  # the run can go on
            return self.chat
        return self.chat.without(self._workflow, Waiting("", message=self._message), result)

    def save(self, result: Result, raised: BaseException | None) -> Chat | None:
        """For a stored chat. None if the turn failed."""
        hold, run = self._hold, self._resumed
        assert hold
        if raised is None and result.status in WENT_WELL:
            return hold.save(self.outcome(result, raised), str(result.run_id))
        if not (stored := hold.store._load_if_there(str(result.run_id))):
            return None
        if stored.is_cancelled:  # its store has not heard of the last calls
            ended = run or Waiting(stored.run_id)
            ended = ended if self._message is None else ended._replace(message=self._message)
            hold.save(self.chat.without(self._workflow, ended, result), stored.run_id)
        elif run and run.checkpoint and self._message is not None and stored.status != Status.Paused:
            spare = hold.keep_copy(
                run.checkpoint,
                Terms(None, self._options.get("timeout"), whole_number(self._options.get("token_budget"))),
            )
            hold.save(self.chat.with_run(run, run._replace(message=self._message, spare=spare)))
        return None


def _store_in(options: Any) -> Store | None:
    if options.get("store") is None:
        return None
    from .._stores import open_store

    return open_store(options["store"], connect=False)
