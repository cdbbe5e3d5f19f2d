"""`Agent` and `Session`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from .._driving import blocking_context
from .._errors import DefinitionError, InputError, WorkflowBusy
from .._results import Result, contents_of, pause_of
from .._runs import (
    RESUME_OPTIONS,
    RUN_OPTIONS,
    AsyncStream,
    Hook,
    Job,
    ResumeOptions,
    RunOptions,
    Stream,
    Where,
    check_options,
    made_on_thread,
)
from .._workflow import Workflow
from .chat import Chat, is_users
from .lookup import checkpoint_of, result_of
from .turns import TurnUnderWay, caught_up

if TYPE_CHECKING:
    from .._stores import PendingPause
    from .stored import Hold, StoredChat

Begin = Callable[[TurnUnderWay], Job]


class _TurnEnd(Hook):
    def __init__(self, end: Callable[[Result, BaseException | None], None], blocks: bool) -> None:
        self._end, self.blocks = end, blocks

    def end(self, job: Job, result: Result, raised: BaseException | None) -> None:
        self._end(result, raised)


class Agent:
    def __init__(self, workflow: Workflow) -> None:
        compiled = workflow._compiled
        for graph, node in compiled.answer_schemas:
            if not compiled.pause_fields[graph, node]:
                raise DefinitionError(
                    f"the checkpoint `{node}` has only an `answer_schema`. Give it `fields` too: "
                    "a chat tells by those whether a question is for its user"
                )
        self.workflow = workflow

    def session(
        self,
        saved: str | bytes | None = None,
        *,
        id: str | None = None,
        store: Where = None,
        tags: Mapping[str, str] | None = None,
    ) -> Session:
        """A new conversation, one that `Session.to_json` saved, or the one with this `id` in a `store`."""
        if id is None and store is None and tags is None:
            return Session(self.workflow, Chat() if saved is None else Chat.from_json(saved), None)
        if saved is not None:
            raise InputError("a session is read from `saved` text or from a store, but not from both")
        from .stored import StoredChat

        return Session(self.workflow, None, StoredChat(self.workflow, id, store, tags))


class Session:
    """One conversation. A turn that fails or is cancelled adds nothing that its user sees."""

    def __init__(self, workflow: Workflow, chat: Chat | None, place: StoredChat | None) -> None:
        self._workflow = workflow
        self._chat = chat  # of a stored one, as this object's last turn left it
        self._place = place
        self._store = place.store if place else None
        self._in_turn = threading.Lock()
        self._earlier_job: Job | None = (
            None  # it finishes a turn that a crash cut off, before the next begins
        )

    @property
    def messages(self) -> list[dict[str, str]]:
        """The chat so far as its user has seen it, as `{role, content}`."""
        return self._now().said()

    @property
    def reply(self) -> str | None:
        """What the workflow said in the last turn."""
        return (self._chat if self._chat and not self._chat.waiting else self._now()).reply

    @property
    def pending(self) -> list[PendingPause]:
        """The pauses that wait for somebody other than the chat's user."""
        from .._stores import PendingPause

        found = []
        for run in self._now().waiting:
            if self._store:
                found += self._store.pending(run.run_id)
            elif run.checkpoint:
                pauses = map(pause_of, contents_of(run.checkpoint).summary.pending)
                found += [PendingPause._of(run.run_id, pause) for pause in pauses]
        return [pause for pause in found if not is_users(pause.fields)]

    def send(self, text: str, *, check: bool = True, **options: Unpack[RunOptions]) -> Result:
        return self._turn(_sending(text, options), blocking_context(), options).drive(check)

    async def asend(self, text: str, *, check: bool = True, **options: Unpack[RunOptions]) -> Result:
        return await (await self._aturn(_sending(text, options), copy_context(), options)).adrive(check)

    def stream(
        self,
        text: str,
        *,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[RunOptions],
    ) -> Stream:
        return Stream(partial(self._turn, _sending(text, options), blocking_context(), options), kinds, check)

    def astream(
        self,
        text: str,
        *,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[RunOptions],
    ) -> AsyncStream:
        return AsyncStream(
            partial(self._aturn, _sending(text, options), copy_context(), options), kinds, check
        )

    def resume(self, answer: Any = None, *, check: bool = True, **options: Unpack[ResumeOptions]) -> Result:
        """Answers a pause that is not the user's, and adds what the run then says to the chat."""
        return self._turn(_resuming(answer, options), blocking_context(), options).drive(check)

    async def aresume(
        self, answer: Any = None, *, check: bool = True, **options: Unpack[ResumeOptions]
    ) -> Result:
        return await (await self._aturn(_resuming(answer, options), copy_context(), options)).adrive(check)

    def to_json(self) -> str:
        chat = self._now()
        for run in chat.waiting:
            if run.message is not None and self._store:
                chat = chat.without(self._workflow, run, result_of(self._store, run.run_id))
        runs = (
            run._replace(checkpoint=run.checkpoint or checkpoint_of(self._store, run.run_id))
            for run in chat.waiting
        )
        return chat._replace(waiting=[run for run in runs if run.checkpoint]).to_json()

    def delete(self) -> None:
        """Empties the chat. A stored one is removed from its store, with its runs."""
        if self._in_turn.locked():
            raise _busy()
        if self._place:
            self._place.delete()
        self._chat = None

    def _now(self) -> Chat:
        chat = self._place.read() if self._place else self._chat or Chat()
        return caught_up(self._workflow, chat, self._store)

    async def _aturn(self, begin: Begin, context: Context, options: RunOptions) -> Job:
        make = partial(self._next_job, begin, context, options)
        if not (self._place or (self._chat and self._chat.waiting) or options.get("reuse")):
            return make()
        while (job := await made_on_thread(make, options.get("timeout"))) is self._earlier_job:
            await job.adrive(False)
        return job

    def _turn(self, begin: Begin, context: Context, options: RunOptions) -> Job:
        while (job := self._next_job(begin, context, options)) is self._earlier_job:
            job.drive(False)
        return job

    def _next_job(self, begin: Begin, context: Context, options: RunOptions) -> Job:
        if self._place and (own := [name for name in ("store", "tags") if options.get(name) is not None]):
            raise InputError(
                f"a stored chat has its own `{own[0]}`: give it to `agent.session`, not to a turn"
            )
        if not self._in_turn.acquire(blocking=False):
            raise _busy()
        with ExitStack() as undo:
            undo.callback(self._in_turn.release)
            if hold := self._place.take() if self._place else None:
                undo.callback(hold.end)
            chat = hold.chat if hold else self._chat or Chat()
            turn = TurnUnderWay(self._workflow, chat, hold, options, context)
            job = begin(turn)
            undo.pop_all()
        job.is_patient, self._earlier_job = True, job if turn.comes_first else None
        end = partial(self._end_stored_turn, turn, hold) if hold else partial(self._end_turn, turn)
        job.add_hook(_TurnEnd(end, blocks=hold is not None))
        return job

    def _end_turn(self, turn: TurnUnderWay, result: Result, raised: BaseException | None) -> None:
        try:
            self._chat = turn.outcome(result, raised)
        finally:
            self._in_turn.release()

    def _end_stored_turn(
        self, turn: TurnUnderWay, hold: Hold, result: Result, raised: BaseException | None
    ) -> None:
        with ExitStack() as afterwards:
            afterwards.callback(self._in_turn.release)
            afterwards.callback(hold.end)
            self._chat = turn.save(result, raised)


def _sending(text: str, options: RunOptions) -> Begin:
    if not isinstance(text, str):
        raise InputError(f"a message is text, not {type(text).__name__}")
    check_options(options, RUN_OPTIONS)
    return lambda turn: turn.send(text)


def _resuming(answer: Any, options: ResumeOptions) -> Begin:
    check_options(options, RESUME_OPTIONS)
    return lambda turn: turn.resume(answer)


def _busy() -> WorkflowBusy:
    return WorkflowBusy("this session is in the middle of a turn; wait for it, or use another session")
