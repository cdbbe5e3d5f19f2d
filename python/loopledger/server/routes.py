"""The routes for runs, pauses and chats. Their docstrings are the descriptions in the OpenAPI document."""

import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Field

from .._core import Status
from .._errors import StoreError
from .._results import FINISHED
from .._stores import CHAT_TAG, StoredRun
from . import actions, reading
from .access import Calling
from .bodies import (
    Accepted,
    Answer,
    Chat,
    ListedRun,
    NewMessage,
    NewRun,
    Pause,
    Run,
    json_response,
    to_json,
)

router = APIRouter(generate_unique_id_function=lambda route: route.name)

Limit = Annotated[int, Query(ge=1, le=1000)]
Time = Annotated[int | None, Query(ge=10**11, le=10**15, description="In ms since the epoch.")]
TagFilter = Annotated[str, Field(pattern="^[^=]+=.", description="As `name=value`.")]
_EVENT_ID = "^[0-9]{0,9}$"


async def _wanted_tags(
    caller: Calling, tag: Annotated[list[TagFilter], Query(default_factory=list)]
) -> dict[str, str]:
    tags = dict(caller.access.tags)
    for name, _, value in (each.partition("=") for each in tag):
        value = caller.chat_id(value) if name == CHAT_TAG else value
        if tags.setdefault(name, value) != value:
            raise HTTPException(422, f"query.tag: `{name:.80}` already has another value")
    return tags


async def _visible_run(caller: Calling, run_id: str) -> StoredRun:
    """As a dependency, this refuses a request before its stream has begun."""
    return await caller.on_thread(caller.run, run_id)


Tags = Annotated[dict[str, str], Depends(_wanted_tags)]


@router.post("/runs", response_model=Accepted)
async def start_run(caller: Calling, body: NewRun) -> Response:
    """Checks the input, and queues a run for a worker."""
    return json_response({"run_id": await actions.start(caller, body)})


@router.get("/runs", response_model=list[ListedRun])
async def list_runs(
    caller: Calling,
    tags: Tags,
    status: Status | None = None,
    workflow: str | None = None,
    since: Time = None,
    until: Time = None,
    after: str | None = None,
    limit: Limit = 100,
) -> Response:
    """Lists runs, newest first. For the next page, pass the last run's id as `after`."""
    if after is not None:
        await caller.on_thread(caller.info, after)
    runs = await caller.store.aruns(
        status=status, workflow=workflow, tags=tags, since=since, until=until, after=after, limit=limit
    )
    return json_response([reading.listed_run(caller, run) for run in runs])


# An id may hold slashes, so this route must come before the one that reads a run.
@router.get("/runs/{run_id:path}/events", response_class=EventSourceResponse)
async def follow_run(
    caller: Calling,
    run: Annotated[StoredRun, Depends(_visible_run)],
    last_event_id: Annotated[str, Header(pattern=_EVENT_ID)] = "",
    after: Annotated[str, Query(pattern=_EVENT_ID, description="Used if there is no `Last-Event-ID`.")] = "",
) -> AsyncIterator[ServerSentEvent]:
    """Streams a run's events, until it has ended or waits only for answers.

    Each message's data is a JSON object with `kind`, `node`, `execution_index`, `attempt`, `frame` and
    `data`. The last has the kind `end`, and the run as its `data`.
    """
    try:
        async for id, event in reading.follow(caller, run, int(last_event_id or after or 0)):
            yield ServerSentEvent(id=None if id is None else str(id), raw_data=to_json(event))
    except (StoreError, HTTPException) as error:  # the client connects again, and is then told why
        logging.getLogger("loopledger").warning("a stream of events ends early: %s", error)


@router.get("/runs/{run_id:path}", response_model=Run)
async def read_run(caller: Calling, run_id: str, wait: Annotated[float, Query(ge=0, le=60)] = 0) -> Response:
    """Reads a run. With `wait`, it first waits up to that many seconds for the run to end or pause."""
    if wait and (await caller.on_thread(caller.info, run_id)).status not in FINISHED:
        with suppress(TimeoutError):
            return json_response(await reading.run_at_rest(caller, run_id, wait))
    return json_response(await caller.on_thread(reading.read_run, caller, run_id))


@router.post("/runs/{run_id:path}/answer", response_model=Accepted)
async def answer_pause(caller: Calling, run_id: str, body: Answer) -> Response:
    """Answers one of a run's pauses. A worker then goes on with the run."""
    await caller.on_thread(actions.answer, caller, run_id, body.pause, body.answer)
    return json_response({"run_id": run_id})


@router.post("/runs/{run_id:path}/cancel", response_model=Accepted)
async def cancel_run(caller: Calling, run_id: str) -> Response:
    """Ends a queued, running or paused run as `Cancelled`."""
    await caller.on_thread(actions.cancel, caller, run_id)
    return json_response({"run_id": run_id})


@router.get("/pending", response_model=list[Pause])
async def list_pauses(
    caller: Calling, tags: Tags, workflow: str | None = None, limit: Limit = 100
) -> Response:
    """Lists the pauses that the caller can answer now, oldest first."""
    most = limit if caller.access.operator else None  # a tenant sees only some of them
    pauses = await caller.store.apending(workflow=workflow, tags=tags, limit=most)
    return json_response(await caller.on_thread(list, islice(reading.visible_pauses(caller, pauses), limit)))


@router.post("/chats/{chat_id:path}/messages", response_model=Accepted)
async def send_message(caller: Calling, chat_id: str, body: NewMessage) -> Response:
    """Adds a message to a chat, which is made if it is new, and queues its turn.

    A chat's id is printable text of up to 300 characters, or 267 for a caller with tags.
    """
    run_id = await actions.send(caller, body.workflow, chat_id, body.message, body.message_id)
    return json_response({"run_id": run_id})


@router.get("/chats/{chat_id:path}", response_model=Chat)
async def read_chat(caller: Calling, chat_id: str) -> Response:
    """Reads a chat's messages, and tells which of its turns are under way."""
    return json_response(await caller.on_thread(reading.read_chat, caller, chat_id))
