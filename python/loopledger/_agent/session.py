"""`Agent` and `Session`, through which users chat with a workflow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar, Unpack

from .._chats import Chat, Said, from_json, is_for_user, reply_in, to_json, user_message
from .._driving import asyncio_part, blocking_context, loop_of_this_thread
from .._errors import DefinitionError, InputError
from .._results import Result, Status, contents_of, output_of, raise_if_failed, usage_of
from .._runs import (
    RESUME_OPTIONS,
    RUN_OPTIONS,
    AsyncStream,
    Hook,
    Job,
    ResumeOptions,
    RunOptions,
    StartOptions,
    Stream,
    Where,
    check_options,
    checked_tags,
    made_on_thread,
)
from .._stores import CHAT_TAG, PendingPause, RunSet, Selection, repository_of
from .._workflow import Workflow, compiled_of
from .homes import Home, InMemory, InStore
from .turns import Call, Deciding, Sending, queue

T = TypeVar("T")

_LONGEST_ID = 300  # a chat's is a tag's value too


class Agent:
    """A workflow as a chat partner, from `Workflow.as_agent`. Each of its sessions is one conversation."""

    def __init__(self, workflow: Workflow) -> None:
        compiled = compiled_of(workflow)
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
        """Opens a conversation. Without arguments, it is a new one that is kept in memory.

        Args:
            saved: The text from `Session.to_json`, to go on with that chat in memory.
            id: The chat's id in `store`. A new id begins a new chat.
            store: A `Store`, the path of a SQLite file, or a `postgresql://` URL.
            tags: Labels for the stored chat and its runs, such as its user.

        Raises:
            InputError: The stored chat has another value for one of the `tags`.
            ResumeError: `saved` is damaged.
        """
        if id is None and store is None and tags is None:
            return Session(self.workflow, InMemory(Chat() if saved is None else from_json(saved)))
        if saved is not None:
            raise InputError(
                "a session is read from `saved` text or from a store, but not from both. To open a stored "
                "chat, pass its id as `id=`"
            )
        id, tags = _checked_id(id, "a chat's `id`"), checked_tags(tags)
        if store is None:
            raise InputError("a chat's `id` finds it in a store, so it needs `store`")
        if tags.get(CHAT_TAG, id) != id:
            raise InputError(f"a stored chat sets the tag `{CHAT_TAG}` to its id; give yours another name")
        stored = InStore(repository_of(store), id, self.workflow.name, checked_tags({**tags, CHAT_TAG: id}))
        # An event loop must not wait for the store. There, a wrong tag is refused at the first use.
        if tags and not loop_of_this_thread():
            stored.read(len)
        return Session(self.workflow, stored)


class Session:
    """One conversation, from `Agent.session`."""

    def __init__(self, workflow: Workflow, home: Home) -> None:
        self._compiled, self._home = compiled_of(workflow), home
        self._last_turn = _LastTurn()

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The chat so far as its user has seen it, as `{role, content}`."""
        return self._home.read(Chat.seen)

    @property
    def reply(self) -> str | None:
        """What the workflow said in the last turn, or None if it said nothing."""
        return self._home.read(self._last_turn.reply_in)

    @property
    def pending(self) -> list[PendingPause]:
        """The pauses that wait for somebody other than the chat's user."""
        return [pause for pause in self._home.pending() if not is_for_user(pause.fields)]

    @property
    def usage(self) -> dict[str, Any]:
        """The tokens and the cost of all turns, as `Result.usage` has them for one."""
        turns = self._home.read(lambda chat: [*chat.turns.values()], whole=True)
        return usage_of(dict(spent) for turn in turns for spent in turn.spendings)

    @property
    def turns(self) -> RunSet:
        """The runs of a stored chat, oldest first.

        Raises:
            InputError: The chat is not in a store.
        """
        if not isinstance(home := self._home, InStore):
            raise InputError(
                "`turns` reads a chat's runs from its store, so it needs a session with `id` and `store`"
            )
        return RunSet(Selection(home.repository, ids=home.stored_ids))

    def send(
        self, text: Said, *, message_id: str | None = None, check: bool = True, **options: Unpack[RunOptions]
    ) -> Result:
        """Sends the user's message, runs the workflow for one turn, and returns the run's result.

        Args:
            text: The message, or a list of its text and the bytes of images and PDFs.
            message_id: An idempotency key. Sending the same id again gives the same turn.
            check: As for `Workflow.run`, whose other options this takes too.

        Raises:
            WorkflowBusy: Another turn of this chat is under way.
        """
        return _driven(self._turn(self._sending(text, message_id, options, blocking_context())), check)

    async def asend(
        self, text: Said, *, message_id: str | None = None, check: bool = True, **options: Unpack[RunOptions]
    ) -> Result:
        """The async form of `send`."""
        turn = await self._aturn(self._sending(text, message_id, options, copy_context()))
        return await turn.adrive(check) if isinstance(turn, Job) else _driven(turn, check)

    def stream(
        self,
        text: Said,
        *,
        message_id: str | None = None,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[RunOptions],
    ) -> Stream:
        """Runs a turn as `send` does, and gives its events as `Workflow.stream` does."""
        sending = self._sending(text, message_id, options, blocking_context())
        return Stream(partial(self._turn, sending), kinds, check)

    def astream(
        self,
        text: Said,
        *,
        message_id: str | None = None,
        kinds: Collection[str] | None = None,
        check: bool = True,
        **options: Unpack[RunOptions],
    ) -> AsyncStream:
        """The async form of `stream`."""
        sending = self._sending(text, message_id, options, copy_context())
        return AsyncStream(partial(self._aturn, sending), kinds, check)

    def start(
        self,
        message: Said,
        *,
        message_id: str | None = None,
        interrupt: bool = False,
        **options: Unpack[StartOptions],
    ) -> str:
        """Queues a turn for a `Worker`, and returns its run id.

        Args:
            message: As the `text` of `send`.
            message_id: As for `send`.
            interrupt: Whether to stop the turn under way first.
            **options: Those of `Workflow.start`.

        Raises:
            InputError: The chat is not in a store.
        """
        return self._starting(message, message_id, interrupt, options)()

    async def astart(
        self,
        message: Said,
        *,
        message_id: str | None = None,
        interrupt: bool = False,
        **options: Unpack[StartOptions],
    ) -> str:
        """The async form of `start`."""
        return await self._later(self._starting(message, message_id, interrupt, options))

    def resume(self, answer: Any = None, *, check: bool = True, **options: Unpack[ResumeOptions]) -> Result:
        """Answers one of the `pending` pauses, continues its run, and adds the run's reply to the chat.

        It takes the arguments of `Workflow.resume`, without the run.

        Raises:
            InputError: The answer is not acceptable. The run stays paused.
            ResumeError: The chat has no paused run.
        """
        return _driven(self._turn(self._resuming(answer, options, blocking_context())), check)

    async def aresume(
        self, answer: Any = None, *, check: bool = True, **options: Unpack[ResumeOptions]
    ) -> Result:
        """The async form of `resume`."""
        job = await self._aturn(self._resuming(answer, options, copy_context()))
        assert isinstance(job, Job)
        return await job.adrive(check)

    def cancel(self) -> None:
        """Stops the turn under way and the queued ones.

        A turn goes on if it waits for somebody else's decision, or is running its tools after that decision.
        """
        self._home.cancel()

    async def acancel(self) -> None:
        """The async form of `cancel`."""
        await self._later(self.cancel)

    def to_json(self) -> str:
        """Returns the whole chat as text, from which `agent.session` goes on without a store."""
        return to_json(self._home.portable())

    def delete(self) -> None:
        """Empties the chat. A stored one is removed from its store, with its runs.

        Raises:
            WorkflowBusy: A turn is under way.
        """
        self._home.delete()
        self._last_turn = _LastTurn()

    def _sending(self, text: Said, message_id: str | None, options: RunOptions, context: Context) -> Sending:
        check_options(options, RUN_OPTIONS)
        return Sending(
            self._compiled, self._home, options, context, user_message(text), _message_id(message_id)
        )

    def _resuming(self, answer: Any, options: ResumeOptions, context: Context) -> Deciding:
        check_options(options, RESUME_OPTIONS)
        return Deciding(self._compiled, self._home, options, context, answer)

    def _starting(
        self, said: Said, message_id: str | None, interrupt: bool, options: StartOptions
    ) -> Callable[[], str]:
        if not isinstance(home := self._home, InStore):
            raise InputError(
                "a worker finds a turn in a store, so `start` needs a session with `id` and `store`"
            )
        call, self._last_turn = Call(self._compiled, home, options, Context()), _LastTurn()
        return partial(queue, call, home, user_message(said), _message_id(message_id), interrupt)

    def _turn(self, call: Sending | Deciding) -> Job | Result:
        while isinstance(step := call.next_step(), Job) and call.comes_first:
            step.drive(False)
        return self._watched(step)

    async def _aturn(self, call: Sending | Deciding) -> Job | Result:
        while True:
            if self._home.may_wait() or call.options.get("reuse"):
                step = await made_on_thread(call.next_step, call.options.get("timeout"))
            else:
                step = call.next_step()
            if not (isinstance(step, Job) and call.comes_first):
                return self._watched(step)
            await step.adrive(False)

    def _watched(self, step: Job | Result) -> Job | Result:
        self._last_turn = _LastTurn()
        if isinstance(step, Job):
            step.add_hook(self._last_turn)
        return step

    async def _later(self, work: Callable[[], T]) -> T:
        outcome: T = await asyncio_part().on_store_thread(work)
        return outcome


class _LastTurn(Hook):
    """Checks that a turn's output is a reply, and keeps that: another process may soon take the next turn."""

    _run_id: str | None = None
    _reply: str | None = None

    def end(self, job: Job, result: Result, raised: BaseException | None) -> None:
        if result.status is Status.Success and not raised:
            self._run_id, self._reply = result.run_id, reply_in(output_of(result))
        elif result.status is Status.Paused:
            for pause in contents_of(result).summary.pending:
                if is_for_user(pause.fields):
                    reply_in(pause.output)

    def reply_in(self, chat: Chat) -> str | None:
        return chat.reply() if self._run_id in (None, chat.last_run) else self._reply


def _driven(turn: Job | Result, check: bool) -> Result:
    if isinstance(turn, Job):
        return turn.drive(check)
    if check:
        raise_if_failed(turn)
    return turn


def _message_id(id: object) -> str | None:
    return None if id is None else _checked_id(id, "a `message_id`")


def _checked_id(id: object, what: str) -> str:
    if not (isinstance(id, str) and id.isprintable() and 0 < len(id) <= _LONGEST_ID):
        raise InputError(f"{what} is printable text of 1 to {_LONGEST_ID} characters, not {id!r:.80}")
    return str.__str__(id)
