"""A node's chat: its `messages`, what one execution adds, and the part of both that is sent."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._core import digest, extend_digest
from ..._per_run import run_local
from ..._providers.protocol import Message, ModelError

if TYPE_CHECKING:
    from ..._compile import NodeSetup

_INSTRUCTING = ("system", "developer")
_SPEAKING = ("user", "assistant")
_ROLES = (*_INSTRUCTING, *_SPEAKING, "tool")
_MOST_HISTORIES = 256  # of one run
_OF_NOTHING = digest([])


class History(NamedTuple):
    messages: list[Message]
    digest: str  # empty if there are none
    waiting_calls: list[Mapping[str, str]]  # earlier turns' tool calls that are paused


class Chat:
    def __init__(self, system: str, history: History, added: list[Message], limit: int | None) -> None:
        self._system = [{"role": "system", "content": system}] if system else []
        self._earlier, self.history_digest, self.waiting_calls = history
        self._limit = limit
        self._sent = 0  # of the added messages
        self.added = added

    def __len__(self) -> int:
        return len(self._system) + len(self._earlier) + len(self.added)

    def __getitem__(self, index: int) -> Message:
        """Counted without the system prompt."""
        return self._earlier[index] if index < len(self._earlier) else self.added[index - len(self._earlier)]

    def to_send(self, extra: list[Message]) -> list[Message]:
        end = len(self._earlier) + len(self.added)
        if self._limit is None or end <= self._limit:
            return [*self._system, *self._earlier, *self.added, *extra]
        instructions = list(takewhile(lambda message: message["role"] in _INSTRUCTING, self._earlier))
        start = max(end - self._limit, len(instructions))
        while start > len(instructions) and self[start]["role"] == "tool":
            start -= 1
        # Services want a user's message first, and a model in a tool loop needs its task. Only the
        # first of the added messages can be the user's.
        before = range(min(start, len(self._earlier), end - 1), len(instructions) - 1, -1)
        asked = next((index for index in before if self[index]["role"] == "user"), start)
        question = [self[asked]] if asked < start else []
        return [*self._system, *instructions, *question, *map(self.__getitem__, range(start, end)), *extra]

    def news_in(self, messages: list[Message], extra: list[Message]) -> dict[str, Any]:
        """What the journal keeps of the messages that were sent. All of them would fill it too quickly."""
        count = len(messages) - len(self._system)
        new = min(max(len(self.added) - self._sent + len(extra), 1), count)
        self._sent = len(self.added)
        system = self._system[0]["content"] if self._system else ""
        return {"system": system, "earlier": count - new, "messages": messages[len(messages) - new :]}


def bind_history(setup: NodeSetup) -> None:
    if "messages" in setup.config:
        setup.bind("@messages", setup.config["messages"], "messages")


def history(variables: Mapping[str, Any], reader: Hashable) -> History:
    """The checked messages, not to be changed, and their digest. It looks only at what `reader` lacks."""
    bound = variables.get("@messages")
    if bound is None or bound == []:
        return History([], "", [])
    items = bound if isinstance(bound, list) else [bound]
    latest: dict[Hashable, tuple[list[Any], History]] = run_local(history, dict)
    seen, (messages, so_far, waiting) = latest.pop(reader, ([], ([], _OF_NOTHING, [])))
    # Lists compare their items by identity first, so for a chat that has only grown this is quick.
    known = len(seen)
    seen += items[known:]
    if seen != items:
        known, seen, messages, so_far, waiting = 0, list(items), [], _OF_NOTHING, []
    count = len(messages)
    _add_checked(items[known:], messages)
    new = messages[count:]
    so_far = extend_digest(so_far, new)
    waiting += [
        call["function"]
        for message in new
        if "_waiting" in message
        for call in message.get("tool_calls") or ()
        if call["id"] in message["_waiting"]
    ]
    if len(latest) >= _MOST_HISTORIES:
        del latest[next(iter(latest))]
    latest[reader] = seen, History(messages, so_far, waiting)
    return History(messages, so_far if messages else "", waiting)


def _add_checked(items: list[Any], messages: list[Message]) -> None:
    """`chat[*]._messages` is a list of lists, with null for a round that failed."""
    for item in items:
        if isinstance(item, dict) and type(item.get("content")) is str and item.get("role") in _SPEAKING:
            messages.append(item)
        elif isinstance(item, list):
            _add_checked(item, messages)
        elif item is not None:
            messages.append(_checked(item, len(messages)))


def _checked(message: Any, index: int) -> Message:
    checked: Message = message
    match message:
        case {"role": "tool"} if "tool_call_id" not in message:
            pass
        case {"role": "assistant", "tool_calls": [_, *_]}:
            return checked
        case {"role": role, "content": str() | [*_]} if role in _ROLES:
            return checked
    raise ModelError(
        f"item {index} of `messages` is {message!r:.80}: a message has a `role` "
        f"({', '.join(_ROLES)}) and a `content`, and a tool's also has a `tool_call_id`"
    )
