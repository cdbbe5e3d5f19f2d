"""What a caller sees of runs, pauses, events and chats. All that is hidden from tenants is hidden here.

The plain functions wait for the store, so routes call them on a thread.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import HTTPException

from .._chats import OPEN, is_for_user
from .._errors import InputError
from .._results import FINISHED, StoredContents
from .._stores import CHAT_TAG, PendingPause, RunInfo, StoredChat, StoredEvent, StoredRun, repository_of
from .access import Caller
from .bodies import AnswerField, Chat, Event, ListedRun, Pause, Run

# The keys of an event's data that a tenant gets. It also gets tokens, and no other kind of event.
_FOR_TENANTS = {"retry": ["discard"], "tool_call": ["id", "name"], "tool_error": ["id", "name"], "paused": []}
_UNDER_WAY = ("Queued", "Running", "Interrupted")


def listed_run(caller: Caller, info: RunInfo) -> ListedRun:
    tags = dict(info.tags)
    if CHAT_TAG in tags:
        tags[CHAT_TAG] = tags[CHAT_TAG].removeprefix(caller.chat_id(""))
    return ListedRun(
        run_id=info.run_id,
        workflow=info.workflow,
        status=info.status,
        started_at=info.started_at,
        updated_at=info.updated_at,
        tags=tags,
        note=info.note if caller.access.operator else None,
    )


def read_run(caller: Caller, run_id: str) -> Run:
    stored = caller.run(run_id)
    contents, is_finished = StoredContents(stored), stored.status in FINISHED
    has_stopped = stored.status not in _UNDER_WAY
    pending = () if is_finished or stored.status == "Queued" else caller.store.pending(run_id)
    return Run(
        **listed_run(caller, stored.info),
        output=contents.output().plain() if is_finished else None,
        error=contents.summary.error if has_stopped and caller.access.operator else None,
        pending=[*visible_pauses(caller, pending)],
    )


async def run_at_rest(caller: Caller, run_id: str, timeout: float | None = None) -> Run:
    """Waits as `Store.await_result` does, but does not read the run's journal. Raises `TimeoutError`."""
    watcher = repository_of(caller.store).watcher
    return await watcher.aresult(run_id, timeout, partial(read_run, caller, run_id))


def visible_pauses(caller: Caller, pauses: Iterable[PendingPause]) -> Iterator[Pause]:
    """Gives an operator all the pauses, and a tenant only its chats' questions to their users."""
    is_operator = caller.access.operator
    for pause in pauses:
        if is_operator or (is_for_user(pause.fields) and caller.owns_chat(chat_of(caller, pause.run_id))):
            yield Pause(
                run_id=pause.run_id,
                id=pause.id,
                node=pause.node,
                output=pause.output,
                fields=[
                    AnswerField(name=each.name, type=each.type, required=each.required, default=each.default)
                    for each in pause.fields
                ],
                deadline=pause.deadline,
                refusal=pause.refusal if is_operator else None,
            )


def chat_of(caller: Caller, run_id: str) -> str | None:
    """Returns the stored id of a run's chat. Any run may have the tag `chat`, so only its row tells."""
    stored = repository_of(caller.store).find(run_id)
    return stored.found.row.chat if stored else None


async def follow(caller: Caller, run: StoredRun, after: int) -> AsyncIterator[tuple[int | None, Event]]:
    """Gives a run's events with their ids, until it has ended or waits only for answers, and then `end`."""
    now = None
    # An answer may move the run on before it is read, so it is read until no event has come since.
    while True:
        before = after
        async for after, event in _events(caller, run, before):
            if caller.access.operator or event["kind"] == "token":
                yield after, event
            elif (keys := _FOR_TENANTS.get(event["kind"])) is not None:
                yield after, {**event, "data": {key: event["data"][key] for key in keys}}
        if now and after == before and now["status"] not in _UNDER_WAY:
            break
        now = await caller.on_thread(read_run, caller, run.run_id)
    yield None, Event(kind="end", node=None, execution_index=None, attempt=None, frame=None, data=now)


async def _events(caller: Caller, run: StoredRun, after: int) -> AsyncIterator[tuple[int, Event]]:
    if not run.found.row.keeps_events:  # `start` did not begin it
        await run_at_rest(caller, run.run_id)
        return
    events: AsyncIterator[StoredEvent[Any, Any]] = caller.store.aevents(run.run_id, after=after)
    async for id, kind, node, index, attempt, frame, data in events:
        yield id, Event(kind=kind, node=node, execution_index=index, attempt=attempt, frame=frame, data=data)


def read_chat(caller: Caller, own_id: str) -> Chat:
    id, store = caller.chat_id(own_id), caller.store
    found = []
    with suppress(InputError):  # no chat can have this id
        found = store.chats(tags={**caller.access.tags, CHAT_TAG: id})
    if not found:
        raise HTTPException(404, f"there is no chat `{own_id:.80}`")
    stored = StoredChat(repository_of(store), id, found[0].workflow, caller.access.tags)
    # In one transaction, so that a reply is either among the messages or still under way.
    messages, turns = stored.read(lambda chat: (chat.seen(), chat.in_state(OPEN)))
    return Chat(
        workflow=found[0].workflow,
        messages=[{"role": each["role"], "content": each["content"]} for each in messages],
        under_way=[turn.run_id for turn in turns],
        pending=[*visible_pauses(caller, stored.pending())],
    )


def open_question(caller: Caller, chat_id: str, workflow: str) -> tuple[str, str | None] | None:
    """Returns the ids of the run and the pause that a chat's next message would answer."""
    turn = StoredChat(repository_of(caller.store), chat_id, workflow, {}).standing(None, False).asking
    return (turn.run_id, turn.question) if turn else None
