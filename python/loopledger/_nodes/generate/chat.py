"""A node's chat: its `messages`, what one execution adds, and the part of both that is sent."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextvars import ContextVar
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._chats import SUMMARY, UNSEEN, WAITING, summary_message
from ..._compile import scope_of
from ..._core import digest, extend_digest
from ..._per_run import run_local
from ..._providers import Message, ModelError
from ..._runs import Hook, Job

if TYPE_CHECKING:
    from ..._compile import NodeSetup

_INSTRUCTING = ("system", "developer")
_SPEAKING = ("user", "assistant")
_ROLES = (*_INSTRUCTING, *_SPEAKING, "tool")
_MOST_HISTORIES = 256  # of one run
_OF_NOTHING = digest([])
# It follows a summary, since some models want the user and the assistant to take turns.
_NOTED = {"role": "assistant", "content": "Noted."}
_IS_TURN = ContextVar("is a chat's turn", default=False)


class History(NamedTuple):
    """A node's `messages`, checked and flattened."""

    messages: list[Message]
    digest: str  # empty if there are none
    waiting_calls: list[Mapping[str, str]]  # earlier turns' tool calls that are paused


class Chat:
    """The messages of one execution: the system prompt, the node's `messages`, and those that it adds."""

    def __init__(self, system: str, history: History, added: list[Message], limit: int | None) -> None:
        self._system = [{"role": "system", "content": system}] if system else []
        self._earlier, self.history_digest, self.waiting_calls = history
        self.is_in_session = bool(self._earlier) and _IS_TURN.get()
        self._limit = limit
        self._sent = 0  # of the added messages
        self.added = added
        self._instructions = [*takewhile(lambda message: message["role"] in _INSTRUCTING, self._earlier)]
        self._summary = [each for each in self.oldest(1) if SUMMARY in each]

    def __len__(self) -> int:
        return len(self._system) + len(self._earlier) + len(self.added)

    def __getitem__(self, index: int) -> Message:
        """Counted without the system prompt."""
        return self._earlier[index] if index < len(self._earlier) else self.added[index - len(self._earlier)]

    def oldest(self, count: int) -> list[Message]:
        """Returns the first of the node's `messages` that are not instructions."""
        return self._earlier[len(self._instructions) : len(self._instructions) + count]

    def head(self, summary: str | None = None) -> list[Message]:
        """Returns what is always sent: the instructions, and this summary or else the chat's own."""
        summaries = [summary_message(summary)] if summary else self._summary
        return [*self._system, *self._instructions, *summaries, *[_NOTED] * len(summaries)]

    def to_send(self, extra: list[Message]) -> list[Message]:
        if not self._summary and (self._limit is None or len(self) <= self._limit):
            return [*self._system, *self._earlier, *self.added, *extra]
        return [*self.head(), *map(self.__getitem__, self._within_limit()), *extra]

    def split(self, left_out: int) -> tuple[dict[int, Message], list[Message]]:
        """Returns the earlier turns' messages, by their numbers in `oldest`, and those of this turn."""
        offset, begins = len(self._instructions), self._turn_begins()
        numbers = self._within_limit()
        past = {number - offset: self[number] for number in numbers if offset + left_out <= number < begins}
        return past, [self[number] for number in numbers if number >= begins]

    def _within_limit(self) -> list[int]:
        """The numbers of the messages after the head that `max_messages` lets through."""
        first, end = len(self._instructions) + len(self._summary), len(self._earlier) + len(self.added)
        start = first if self._limit is None else max(end - self._limit, first)
        while start > first and self[start]["role"] == "tool":
            start -= 1
        # Services want a user's message first, and a model in a tool loop needs its task. Only the
        # first of the added messages can be the user's.
        before = range(min(start, len(self._earlier), end - 1), first - 1, -1)
        asked = next((number for number in before if self[number]["role"] == "user"), start)
        return [asked] * (asked < start) + [*range(start, end)]

    def _turn_begins(self) -> int:
        """The number of the user's message that is being answered, or of the notes that stand before it."""
        earlier, has_prompt = self._earlier, bool(self.added) and self.added[0]["role"] == "user"
        if not earlier or (has_prompt and earlier[-1]["role"] == "assistant"):
            return len(earlier)
        users = (number for number in reversed(range(len(earlier))) if earlier[number]["role"] == "user")
        begins = next(users, len(earlier))
        while begins and UNSEEN in earlier[begins - 1] and earlier[begins - 1]["role"] != "user":
            begins -= 1
        return begins

    def news_in(self, messages: list[Message], extra: list[Message]) -> dict[str, Any]:
        """Returns what the journal keeps of a request's messages: those that the last request lacked."""
        count = len(messages) - len(self._system)
        new = min(max(len(self.added) - self._sent + len(extra), 1), count)
        system = self._system[0]["content"] if self._system else ""
        return {"system": system, "earlier": count - new, "messages": messages[len(messages) - new :]}

    def mark_sent(self) -> None:
        self._sent = len(self.added)


def bind_history(setup: NodeSetup) -> None:
    if "messages" in setup.config:
        setup.bind("@messages", setup.config["messages"], "messages")
        scope_of(setup).file.load.add_hook(_TurnMark)


class _TurnMark(Hook):
    """Notes whether a run is a chat's turn. Its input tells, so a resume or a replay of it is one too."""

    def begin(self, job: Job) -> None:
        input = job.run.report.input()
        job.context.run(_IS_TURN.set, "message" in input and "messages" in input)


def history(variables: Mapping[str, Any], reader: Hashable) -> History:
    """Checks a node's `messages`, or only those that are new since this `reader` last had them."""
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
        if WAITING in message
        for call in message.get("tool_calls") or ()
        if call["id"] in message[WAITING]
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
