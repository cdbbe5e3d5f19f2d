"""Reads from a turn's journal what its models and tools did, without the workflow.

A `generate` node that takes part in a chat leaves memos whose names start with `chat `. The memo of a *round*
has a model's tool calls, and says where the journal will have the outcome of each. So a call is known to
have finished from the commit of its own record on, whatever then becomes of its node.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .._core import Kept, digest
from .._results import ROOT, RunContents, skeleton
from .messages import UNSEEN, WAITING, Message, returned_value, tool_error_in, tool_failure, tool_result

Memos = Sequence[tuple[str, str, Kept]]
"""Each with its execution and its name."""

_MEMOS = "chat "
ROUND_MEMO = "chat round"
"""With a number: `message`, and for each call its result, its child frame's number, or a memo's name."""
ANSWER_MEMO = "chat answer"
"""The node's last message, if it has something that the model's service wants back."""
TRIMMING_MEMO = "chat trimming"
"""How the node shortened its messages. Its `summary` stands for those `left_out`, which have a `digest`."""

_NOT_IN_THE_CHAT = ("generate", "iterator")  # node types whose children talk to their models in private
_FINAL = "final"  # the origin of a result that no later attempt replaces
_CUT_OFF = tool_failure(
    "this call was cut off before it gave a result. It may or may not have taken effect: check before you "
    "make it again"
)
_WAITS = (
    "No result yet: this call has been made, and waits for someone's decision. Do not make it again. "
    "The user will be told when it is decided."
)
_HELD_UP = "No result yet: this call goes on when the call that waits has been decided."


class Call(NamedTuple):
    """A tool call, and what the journal has of it."""

    key: str  # tells it from all other calls of its run
    request: Mapping[str, Any]
    result: Message | None
    origin: str  # the frame that has the result, or `_FINAL`; empty while there is no result
    is_paused: bool

    def has_news(self, told: Mapping[str, str]) -> bool:
        """Whether it has a result that its chat lacks. A tool that failed its node is called again."""
        return bool(self.origin) and told.get(self.key) not in (self.origin, _FINAL)


class Round(NamedTuple):
    """The tool calls of one reply."""

    message: Message
    calls: Sequence[Call]

    @property
    def waits(self) -> bool:
        return any(call.is_paused for call in self.calls)

    def news(self, told: Mapping[str, str]) -> list[Message]:
        """Returns the messages for the calls that a model does not know of, or knows no result of.

        `told` has the origin of what the chat has of each call, by its key.
        """
        new = [c for c in self.calls if c.key not in told or c.has_news(told) or c.is_paused]
        if not new:
            return []
        # Services refuse an id that stands twice in a chat.
        ids = [f"call_{digest([c.key, c.origin])[:20]}" if c.key in told else c.request["id"] for c in new]
        message = self.message
        if any(call.key in told for call in self.calls):  # signed reasoning fits only the whole reply
            requests = [{**call.request, "id": id} for call, id in zip(new, ids, strict=True)]
            message = {"role": "assistant", "content": None, "tool_calls": requests}
        results = [
            {"role": "tool", "tool_call_id": id, **(call.result or self._stand_in(call))}
            for call, id in zip(new, ids, strict=True)
        ]
        if not self.waits:
            return [message, *results]
        paused = [id for call, id in zip(new, ids, strict=True) if call.is_paused]
        return [{**each, UNSEEN: True} for each in ({**message, WAITING: paused}, *results)]

    def _stand_in(self, call: Call) -> Message:
        return {"content": _WAITS if call.is_paused else _HELD_UP} if self.waits else _CUT_OFF


def given_up(waiting: Sequence[Message]) -> list[Message]:
    """Returns the messages of rounds that waited, as a model is told of them once they no longer do."""
    plain = ({name: each[name] for name in each if name not in (UNSEEN, WAITING)} for each in waiting)
    return [each | _CUT_OFF if each["content"] in (_WAITS, _HELD_UP) else each for each in plain]


class Journal:
    """What a run's journal has for its chat. `pauses` are the ids of those that are open."""

    def __init__(self, run: RunContents, pauses: Sequence[str] = (), memos: Memos | None = None) -> None:
        self._run, self._report, self._pauses = run, run.report, pauses
        memos = self._report.memos(_MEMOS) if memos is None else memos
        self._memos = [memo for memo in memos if self._is_in_chat(memo[0])]

    def rounds(self) -> list[Round]:
        return [
            Round(memo["message"], [*self._calls(execution, name, memo)])
            for execution, name, memo in self._named(ROUND_MEMO)
        ]

    def native_of(self, reply: str) -> Message:
        """Returns what the model's service wants back with this reply, as a part of its message."""
        answers = (memo for _, _, memo in self._named(ANSWER_MEMO)[::-1] if memo["content"] == reply)
        return next(({"_native": answer["_native"]} for answer in answers), {})

    def summaries(self) -> list[Mapping[str, Any]]:
        """Returns the trimming memos that have a summary, with the one that covers most first."""
        found = (memo for _, _, memo in self._named(TRIMMING_MEMO) if memo["summary"])
        return sorted(found, key=lambda memo: -memo["left_out"])

    def _named(self, prefix: str) -> list[tuple[str, str, Any]]:
        return [(owner, name, memo.plain()) for owner, name, memo in self._memos if name.startswith(prefix)]

    def _is_in_chat(self, execution: str) -> bool:
        parts, graphs = execution.split("/"), self._run.workflow_header.graphs
        for end in range(0, len(parts) - 1, 2):
            graph = self._report.graph_of("/".join(parts[:end])) if end else ROOT
            shape = None if graph is None else graphs.get(graph)
            if shape and shape["nodes"].get(parts[end].split("[")[0], "") in _NOT_IN_THE_CHAT:
                return False
        return True

    def _calls(self, execution: str, name: str, memo: Mapping[str, Any]) -> Iterator[Call]:
        for request, where in zip(memo["message"]["tool_calls"], memo["calls"], strict=True):
            result, origin, is_paused = where, _FINAL, False
            if isinstance(where, int):
                origin = f"{execution}/{where}"
                result = self._result_of(origin)
                is_paused = any(pause.startswith(f"{origin}/") for pause in self._pauses)
            elif isinstance(where, str):
                found = self._report.memo(execution, where)
                result = None if found is None else found.plain()
            yield Call(
                digest([execution, name, request]), request, result, origin if result else "", is_paused
            )

    def _result_of(self, frame: str) -> Message | None:
        if (failure := self._report.memo(frame, "failed")) is not None:
            return tool_failure(tool_error_in(failure.plain()) or "")
        output = self._output_of(frame)
        return None if output is None else tool_result(returned_value(output))

    def _output_of(self, frame: str) -> Kept | None:
        graph, graphs = self._report.graph_of(frame), self._run.workflow_header.graphs
        if graph is None:
            return None
        # An executor that is a tool has no shape in the header: it is a graph of one node.
        shape = graphs.get(graph) or {
            "nodes": {graph.split("`")[1]: "response"},
            "edges": [],
            "heads": [],
            "aliases": {},
        }
        return self._report.output_of(frame, skeleton(shape, False))
