"""What a caller may do: start a run, send a message, answer a pause, and cancel a run."""

import hashlib
from collections.abc import Mapping
from typing import Any

from fastapi import HTTPException
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from .._chats import Said
from .._definition import input_reads
from .._flows import Flow, bad_arguments
from .._stores import repository_of
from .._workflow import Workflow, compiled_of
from .access import Caller
from .bodies import NewRun
from .reading import open_question, visible_pauses


async def start(caller: Caller, new: NewRun) -> str:
    workflow, access = caller.workflow(new.workflow), caller.access
    if not access.operator:
        if new.run_id is not None or new.tags is not None:
            raise HTTPException(403, "only an operator may give `run_id` or `tags`")
        # A step can read the input in ways that no definition shows, so the input is looked at too.
        if new.input.keys() & {"messages", "previous"} or is_chat(workflow):
            reason = "`messages` and `previous` come only from a stored chat"
            raise HTTPException(403, f"{reason}: post to /chats/{{id}}/messages")
    for name, error in bad_arguments(workflow, new.input):
        if isinstance(error, ValidationError):  # any other is a fault of the flow, and fails the run
            at = ("body", "input", name)
            raise RequestValidationError([{**each, "loc": (*at, *each["loc"])} for each in error.errors()])
    tags = new.tags or access.tags
    return await workflow.astart(
        new.input, store=caller.store, run_id=new.run_id, tags=tags, group=caller.group
    )


def is_chat(workflow: Workflow) -> bool:
    """Tells whether a workflow's definition shows that it reads `input.messages`."""
    compiled = compiled_of(workflow)
    graph, input_class = compiled.definition.graph, compiled.input_class
    return (
        any(field.name == "messages" for field in compiled.definition.input_fields)
        or bool(input_class and input_class.has_field("messages"))
        or "messages" in input_reads(graph)
        or any("input.messages" in str(node.config.get("messages")) for node in graph.nodes)
    )


async def send(caller: Caller, workflow: str, own_id: str, message: Said, message_id: str | None) -> str:
    """Queues a turn in one of the caller's chats, and returns its run id."""
    agent, id = caller.workflow(workflow).as_agent(), own_id and caller.chat_id(own_id)  # "" is refused
    # In a run, a pause without fields is for operators. As a chat, the caller could answer it.
    if not (caller.access.operator or is_chat(agent.workflow)) and _may_pause_without_fields(agent.workflow):
        reason = "it does not read `messages`, and has a flow or a checkpoint without fields"
        raise HTTPException(403, f"only an operator may chat with `{workflow}`: {reason}")
    session = agent.session(id=id, store=caller.store, tags=caller.access.tags)
    return await session.astart(message, message_id=message_id, group=caller.group)


def _may_pause_without_fields(workflow: Workflow) -> bool:
    """Any flow may, since it can make a checkpoint as it runs."""
    compiled = compiled_of(workflow)
    has_flow = any(isinstance(each, Flow) for each in compiled.roster.registered.values())
    return has_flow or not all(compiled.pause_fields.values())


def answer(caller: Caller, run_id: str, pause: str, given: Mapping[str, Any]) -> None:
    """Answers a pause, and blocks. A user's answer to a chat's question becomes a message of that chat."""
    run = caller.run(run_id)
    chat_id, is_message = run.found.row.chat, given.keys() == {"message"} and type(given["message"]) is str
    is_served = caller.owns_chat(chat_id) and run.workflow in caller.workflows
    if is_served and is_message and open_question(caller, chat_id, run.workflow) == (run_id, pause):
        session = caller.workflow(run.workflow).as_agent().session(id=chat_id, store=caller.store)
        # With an id, the second of two clicks that race does not begin another turn.
        message_id = hashlib.sha256(ascii((run_id, pause)).encode()).hexdigest()
        session.start(given["message"], message_id=message_id, group=caller.group)
    elif caller.access.operator:
        caller.store.answer(run_id, given, pause=pause)
    elif not (pending := [each for each in caller.store.pending(run_id) if each.id == pause]):
        raise HTTPException(409, f"the run does not wait at `{pause:.80}`; it may have been answered already")
    elif not any(visible_pauses(caller, pending)):
        raise HTTPException(403, "only an operator may answer this pause")
    elif not is_message:
        raise HTTPException(422, 'answer: a question of a chat takes `{"message": "..."}` and nothing else')
    else:
        raise HTTPException(409, "the chat waits for the answer to another question first")


def cancel(caller: Caller, run_id: str) -> None:
    """Cancels a run, and blocks."""
    repository_of(caller.store).cancel(caller.run(run_id).run_id, by_its_user=not caller.access.operator)
