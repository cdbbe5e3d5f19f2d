"""A chat's turn in the AG-UI 1.0 protocol, with pauses as its interrupts.

Of the messages that a client sends, only the last is read. Each stream ends with a snapshot of the stored
chat, which replaces the client's copy. That also removes the words of a reply that broke off.
"""

import base64
import logging
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

from ag_ui import core as ag
from fastapi import APIRouter, Depends, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from .._chats import is_for_user, reply_in, text_of
from .._core import keep
from .._errors import InputError, StoreError
from .._results import FINISHED
from .._values import readable_json
from . import actions, reading
from .access import Caller, Calling
from .bodies import Event, Pause, Run, to_json

router = APIRouter(generate_unique_id_function=lambda route: route.name)

_STORED = "stored-"  # begins the id of each message in a snapshot


async def _accept(caller: Calling, workflow: str, body: ag.RunAgentInput) -> dict[str, int]:
    """Acts on a request's answers or message. Returns the runs to follow, each with its last old event."""
    caller.workflow(workflow)
    entries = {entry.interrupt_id: entry for entry in body.resume or ()}
    last = body.messages[-1] if body.messages else None
    message = last if isinstance(last, ag.UserMessage) and not last.id.startswith(_STORED) else None
    pauses = await caller.on_thread(_open_pauses, caller, workflow, body.thread_id)
    old_events = {run_id: await _last_event(caller, run_id) for run_id in {each["run_id"] for each in pauses}}

    decided = [(pause, entry) for pause in pauses if (entry := entries.get(_interrupt_id(pause)))]
    abandoned = {pause["run_id"] for pause, entry in decided if entry.status == "cancelled"}
    answers = [(pause, entry.payload) for pause, entry in decided if pause["run_id"] not in abandoned]
    for run_id in abandoned:
        await caller.on_thread(actions.cancel, caller, run_id)
    for pause, payload in answers:
        answer = {"message": payload} if isinstance(payload, str) else payload
        if not isinstance(answer, dict):
            raise HTTPException(422, "body.resume.payload: it must be an object, or the text of a message")
        await caller.on_thread(actions.answer, caller, pause["run_id"], pause["id"], answer)

    run_ids = [pause["run_id"] for pause, _ in answers]
    if message and not answers:
        run_ids = [await actions.send(caller, workflow, body.thread_id, _said(message), message.id)]
    turns = run_ids or [*abandoned] or await caller.on_thread(_settled, caller, body.thread_id, entries)
    if not turns:
        if entries:
            raise HTTPException(409, "body.resume: none of these interrupts is yours to answer")
        raise HTTPException(422, "body.messages: the last one must be a new message of the user")
    return {run_id: old_events.get(run_id, 0) for run_id in turns}


@router.post("/ag-ui/{workflow:path}", response_class=EventSourceResponse)
async def ag_ui_turn(
    caller: Calling,
    workflow: str,
    body: ag.RunAgentInput,
    turns: Annotated[dict[str, int], Depends(_accept)],
) -> AsyncIterator[ServerSentEvent]:
    """Takes a turn in the chat `threadId`, or answers its interrupts, and streams AG-UI 1.0 events."""
    try:
        async for event in _events(caller, workflow, body, turns):
            yield _encoded(event)
    except (StoreError, HTTPException) as error:
        logging.getLogger("loopledger").warning("a stream of events ends early: %s", error)
        yield _encoded(ag.RunErrorEvent(message="the turn can no longer be read from the store"))


def _encoded(event: ag.BaseEvent) -> ServerSentEvent:
    """AG-UI's own encoder fails on a text with half a surrogate pair, which a run may hold."""
    return ServerSentEvent(raw_data=to_json(event.model_dump(by_alias=True)))


async def _events(
    caller: Caller, workflow: str, body: ag.RunAgentInput, turns: dict[str, int]
) -> AsyncIterator[ag.BaseEvent]:
    ids: dict[str, Any] = {"thread_id": body.thread_id, "run_id": body.run_id}
    yield ag.RunStartedEvent(**ids, protocol_version=ag.PROTOCOL_VERSION)
    translation = _Translation()
    for run_id, after in turns.items():
        async for _, event in reading.follow(caller, await caller.on_thread(caller.run, run_id), after):
            for each in translation.of(event):
                yield each
        run: Run = event["data"]  # the last event is `end`
        for each in translation.finish(_reply(run)):
            yield each

    if run["status"] not in (*FINISHED, "Paused", "Cancelled"):
        # With no snapshot the client keeps its message's id, by which it can try the turn again.
        yield ag.RunErrorEvent(message=run["error"] or "the turn failed", code=run["status"])
        return
    chat = await caller.on_thread(reading.read_chat, caller, body.thread_id)
    messages: list[Any] = [
        {"id": f"{_STORED}{number}", "role": message["role"], "content": text_of(message)}
        for number, message in enumerate(chat["messages"])
    ]
    yield ag.MessagesSnapshotEvent(messages=messages)
    if run["status"] == "Cancelled":
        yield ag.RunFinishedEvent(**ids, outcome=ag.RunFinishedCancelledOutcome())
    elif pauses := await caller.on_thread(_open_pauses, caller, workflow, body.thread_id):
        outcome = ag.RunFinishedInterruptOutcome(interrupts=[*map(_interrupt, pauses)])
        yield ag.RunFinishedEvent(**ids, outcome=outcome)
    else:
        yield ag.RunFinishedEvent(**ids, outcome=ag.RunFinishedSuccessOutcome(), result=run)


class _Translation:
    """Turns a run's events into AG-UI's. Each node that streams has at most one open message."""

    def __init__(self) -> None:
        self._open: dict[tuple[str | None, str | None], str] = {}  # the id of each node's message
        self._texts: dict[str, list[str]] = {}
        self._calls: list[str] = []

    def of(self, event: Event) -> Iterator[ag.BaseEvent]:
        speaker, data = (event["frame"], f"{event['node']}[{event['execution_index']}]"), event["data"]
        if event["kind"] == "token":
            yield from self._say(speaker, data)
        elif speaker in self._open and event["kind"] in ("retry", "tool_call"):
            yield ag.TextMessageEndEvent(message_id=self._open.pop(speaker))
        if event["kind"] == "tool_call":
            self._calls.append(id := uuid.uuid4().hex)  # some models use one id for many calls
            yield ag.ToolCallStartEvent(tool_call_id=id, tool_call_name=data["name"])
            yield ag.ToolCallArgsEvent(tool_call_id=id, delta=readable_json(data.get("arguments", {})))
            yield ag.ToolCallEndEvent(tool_call_id=id)

    def finish(self, reply: str | None) -> Iterator[ag.BaseEvent]:
        """Says the reply, unless it has been streamed, and closes all messages and tool calls."""
        if reply and reply.strip() not in ("".join(parts).strip() for parts in self._texts.values()):
            yield from self._say((None, None), reply)
        while self._open:
            yield ag.TextMessageEndEvent(message_id=self._open.popitem()[1])
        while self._calls:  # a client takes a call without a result for one that it must execute itself
            yield ag.ToolCallResultEvent(
                message_id=uuid.uuid4().hex, tool_call_id=self._calls.pop(0), content=""
            )

    def _say(self, speaker: tuple[str | None, str | None], text: str) -> Iterator[ag.BaseEvent]:
        if speaker not in self._open:
            self._open[speaker] = uuid.uuid4().hex
            yield ag.TextMessageStartEvent(message_id=self._open[speaker], role="assistant")
        self._texts.setdefault(self._open[speaker], []).append(text)
        yield ag.TextMessageContentEvent(message_id=self._open[speaker], delta=text)


def _open_pauses(caller: Caller, workflow: str, thread_id: str) -> list[Pause]:
    """Returns the pauses of a chat that the caller can answer. Its user is asked one question at a time."""
    try:
        pauses = reading.read_chat(caller, thread_id)["pending"]
    except HTTPException:  # the chat is new
        return []
    question = reading.open_question(caller, caller.chat_id(thread_id), workflow)
    return [each for each in pauses if not _is_question(each) or (each["run_id"], each["id"]) == question]


def _settled(caller: Caller, thread_id: str, interrupt_ids: Iterable[str]) -> list[str]:
    """Returns the turn of an interrupt that was answered before or has expired, to be streamed again.

    A client can't start a run without naming its open interrupts, so a refusal would leave it stuck.
    """
    run_id, _, pause = next(iter(interrupt_ids), "").partition(":")
    is_in_chat = thread_id and reading.chat_of(caller, run_id) == caller.chat_id(thread_id)
    return [run_id] if is_in_chat and pause not in (each.id for each in caller.store.pending(run_id)) else []


async def _last_event(caller: Caller, run_id: str) -> int:
    run = await caller.on_thread(caller.run, run_id)
    return max([id or 0 async for id, _ in reading.follow(caller, run, 0)])


def _said(message: ag.UserMessage) -> list[str | bytes]:
    if isinstance(message.content, str):
        return [message.content]
    return [part.text if isinstance(part, ag.TextPart) else _file(part.source) for part in message.content]


def _file(source: object) -> bytes:
    if isinstance(source, ag.DataSource):
        with suppress(ValueError):
            return base64.b64decode(source.value, validate=True)
    raise HTTPException(422, "body.messages.content.source: a file must be sent as base64 `data`")


def _reply(run: Run) -> str | None:
    """Returns what a turn says to its user: its output, or else its question."""
    questions = (pause["output"] for pause in run["pending"] if _is_question(pause))
    return _text_in(run["output"] or next(questions, {}))


def _text_in(output: dict[str, Any]) -> str | None:
    with suppress(InputError):  # it has several fields, and none is `reply`
        return reply_in(keep(output))
    return None


def _is_question(pause: Pause) -> bool:
    return is_for_user([*field.values()] for field in pause["fields"])


def _interrupt_id(pause: Pause) -> str:
    return f"{pause['run_id']}:{pause['id']}"


def _interrupt(pause: Pause) -> ag.Interrupt:
    deadline, is_question = pause["deadline"], _is_question(pause)
    schema: dict[str, Any] = {"properties": {"message": {"type": "string"}}, "required": ["message"]}
    if not is_question:
        fields = pause["fields"]
        schema = {
            "properties": {each["name"]: {"type": each["type"]} if each["type"] else {} for each in fields},
            "required": [each["name"] for each in fields if each["required"] and each["default"] is None],
        }
    return ag.Interrupt(
        id=_interrupt_id(pause),
        reason="input_required" if is_question else "confirmation",
        message=_text_in(pause["output"]) if is_question else readable_json(pause["output"]),
        response_schema={"type": "object", **schema},
        expires_at=None if deadline is None else datetime.fromtimestamp(deadline / 1000, UTC).isoformat(),
        metadata={"output": pause["output"]},
    )
