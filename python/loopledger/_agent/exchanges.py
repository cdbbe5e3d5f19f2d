"""What a run's models and tools have said to each other, as far as its chat needs to know."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, takewhile
from typing import Any

from .._providers.protocol import ModelReply, assistant_message
from .._results import Result, Status, contents_of, record_number
from .._workflow import Workflow

Message = Mapping[str, Any]

UNSEEN = "_unseen"  # marks a message that only the model gets
_STILL_WAITING: Message = {
    "role": "assistant",
    "content": "(The user has not seen this note. An earlier request of theirs has been passed on, and waits "
    "for someone's decision. It must not be made again.)",
    UNSEEN: True,
}
_WAITING = (
    "No result yet: this call has been made, and waits for someone's decision. Do not make it again. "
    "The user will be told when it is decided."
)
_HELD_UP = "This call has been made. Its result comes with that of the call that waits."


def is_said(message: Message) -> bool:
    return message["role"] != "tool" and not message.get("tool_calls") and UNSEEN not in message


def _added(
    workflow: Workflow, graph: str, executions: Mapping[str, Sequence[Any]], since: int
) -> Iterator[Message]:
    """The messages of the nodes that take part in the chat."""
    nodes = _nodes_in_chat(workflow, graph)
    records = [
        (record_number(each.short_id) or 0, id, each) for id in nodes for each in executions.get(id, ())
    ]
    for number, id, record in sorted(records):
        if number < since:
            continue
        if nodes[id].type == "generate":
            yield from (each for each in record.outputs.get("_messages") or () if each["role"] != "user")
            continue
        for child in _children(workflow, graph, id):
            for frame in record.frames.values():
                yield from _added(workflow, child, frame, 0)


def tools_in(workflow: Workflow, result: Result, since: int, chat: Sequence[Message]) -> list[Message]:
    """A node that failed or was stopped has no `_messages`, but has sent its tool rounds to its model."""
    tools = [each for each in _added(workflow, "", result.executions, since) if not is_said(each)]
    if result.status is Status.Paused:  # such nodes may yet finish
        return tools
    known = {_calls_of(each) for each in (*tools, *(chat if since else ()))}
    for spent in contents_of(result).report.spendings(True):
        sent = spent["sent"].read_only()["messages"] if spent["sent"] is not None else ()
        round = [each for each in sent if not is_said(each)]
        calls = _calls_of(round[0]) if round else ()
        if calls and calls not in known and _is_in_chat(workflow, "", spent["execution"].split("/")[::2]):
            known.add(calls)
            tools += round
    return tools


def native_of(reply: str, workflow: Workflow, result: Result, since: int) -> Any:
    """What the model's service wants back with the reply."""
    added = list(_added(workflow, "", result.executions, since))[::-1]
    return next((each.get("_native") for each in added if each["content"] == reply and is_said(each)), None)


def undecided_in(workflow: Workflow, result: Result, pauses: Iterable[str]) -> list[Message]:
    """The tool rounds of the nodes that these pauses hold up. The last has stand-ins for its results."""
    held_up: dict[str, set[str | None]] = {}  # by execution, the graphs of its tools that wait
    for pause in pauses:
        parts = pause.split("/")
        for end in range(1, len(parts) - 1, 2):
            if _is_in_chat(workflow, "", parts[:end:2]):
                graph = contents_of(result).retracer.graph_of("/".join(parts[: end + 1]))
                held_up.setdefault("/".join(parts[:end]), set()).add(graph)
    rounds = (_rounds_of(workflow, result, execution, graphs) for execution, graphs in held_up.items())
    return [{**message, UNSEEN: True} for each in rounds for message in each] or [_STILL_WAITING]


def _rounds_of(workflow: Workflow, result: Result, execution: str, paused: set[str | None]) -> list[Message]:
    found = takewhile(
        bool, (contents_of(result).report.memo(execution, f"reply {number}") for number in count())
    )
    memos = [memo.read_only() for memo in found if memo]
    if not memos:
        return []
    # Each has the messages that were new in its request. A request that was made again has them again.
    rounds = {_calls_of(sent[0]): sent for memo in memos[1:] if (sent := memo.get("messages"))}
    messages = [each for calls, sent in rounds.items() if calls for each in sent if not is_said(each)]
    reply = ModelReply(**{name: memos[-1][name] for name in ModelReply._fields if name in memos[-1]})
    names = _tools_that_are(paused, workflow, result, execution)
    waiting = [call["id"] for call in reply.tool_calls if call["name"] in names]
    results = (
        {
            "role": "tool",
            "tool_call_id": call["id"],
            "content": _WAITING if call["id"] in waiting else _HELD_UP,
        }
        for call in reply.tool_calls
    )
    return [*messages, assistant_message(reply) | {"_waiting": waiting}, *results] if reply.tool_calls else []


def _tools_that_are(graphs: set[str | None], workflow: Workflow, result: Result, execution: str) -> set[str]:
    frame, _, own = execution.rpartition("/")
    graph, id = (contents_of(result).retracer.graph_of(frame) or "") if frame else "", own.partition("[")[0]
    node = _nodes_in_chat(workflow, graph).get(id)
    tools = node.config.get("tools") or () if node else ()
    children = _children(workflow, graph, id)
    return {tool["name"] for tool, child in zip(tools, children, strict=True) if child in graphs}


def _calls_of(message: Message) -> tuple[tuple[str, str, str], ...]:
    calls = message.get("tool_calls") or ()
    return tuple((each["id"], each["function"]["name"], each["function"]["arguments"]) for each in calls)


def _is_in_chat(workflow: Workflow, graph: str, executions: Sequence[str]) -> bool:
    """Each of the `executions` is within the one before."""
    id = executions[0].partition("[")[0]
    node = _nodes_in_chat(workflow, graph).get(id)
    if node is None or node.type == "generate":
        return node is not None and len(executions) == 1
    children = _children(workflow, graph, id) if executions[1:] else ()
    return any(_is_in_chat(workflow, child, executions[1:]) for child in children)


def _nodes_in_chat(workflow: Workflow, graph: str) -> dict[str, Any]:
    """Those that have `messages`, and child workflows."""
    return {
        node.id: node
        for node in workflow._compiled.parts[graph].graph.nodes
        if node.type == "workflow" or (node.type == "generate" and "messages" in node.config)
    }


def _children(workflow: Workflow, graph: str, id: str) -> Iterable[str]:
    return workflow._compiled.children.get((graph, id), ())
