"""A chat's state, and how messages and runs change it. Nothing here waits or does I/O.

A chat in memory is one `Chat` for life. A stored one is read into a `Chat` for each transaction, with only
the turns that matter to it, and its older messages are read when they are needed.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._core import Kept, Status, digest
from .._errors import InputError, WorkflowBusy
from .._results import Checkpoint, RunContents, SavedPause, contents_of
from .._values import readable_json
from .messages import UNSEEN, Message, is_seen, summary_message
from .rounds import Journal, Memos, given_up

# A turn's `state`.
OPEN = "open"  # it is queued or under way
PAUSED = "paused"
FAILED = "failed"  # it failed, timed out or was left by its caller, and can be resumed
ENDED = "ended"  # it was cancelled, or finished without success
SUCCEEDED = "succeeded"

_UNKNOWN = -1
_STILL_WAITING: Message = {
    "role": "assistant",
    "content": "(The user has not seen this note. An earlier request of theirs has been passed on, and waits "
    "for someone's decision. It must not be made again.)",
    UNSEEN: True,
}


@dataclass
class Turn:
    """What a chat knows of one of its runs."""

    run_id: str
    state: str = OPEN
    queued: Message | None = None  # its message, from when that is accepted until the run takes it up
    position: int = 0  # of a turn that was queued: how many messages came before its own, or _UNKNOWN
    places: list[int] = field(default_factory=list)  # of its user's messages and its replies, in the chat
    order: int = 0  # a later message or question has a higher one
    told: dict[str, str] = field(default_factory=dict)  # see `Round.news`
    question: str | None = None  # the id of the pause that the user was asked
    is_answered: bool = False
    is_for_others: bool = False  # when it last paused, it waited for somebody other than the user
    waiting: list[Message] = field(default_factory=list)  # the rounds that its pauses hold up
    deadline: int | None = None  # after which none of its pauses can be answered
    recoveries: int = 0  # how often other messages have had it go on after a crash
    spendings: list[dict[str, Any]] = field(default_factory=list)
    asking: Checkpoint | None = None  # from before the user's answer, to ask again if the run then fails
    checkpoint: Checkpoint | None = None  # where it goes on from, unless the chat is stored

    @property
    def has_lapsed(self) -> bool:
        return self.deadline is not None and self.deadline <= time.time() * 1000

    def is_spared(self, run: RunContents) -> bool:
        """Whether a stop must leave it alone, since it carries out what somebody else has decided."""
        if not (self.is_for_others and self.waiting):
            return self.is_for_others
        calls = [call for round in Journal(run).rounds() for call in round.calls]
        return not calls or any(not call.result and call.key not in self.told for call in calls)


@dataclass
class Chat:
    """The messages of one conversation, and its turns."""

    added: list[Message] = field(default_factory=list)  # the messages after the `stored` ones
    turns: dict[str, Turn] = field(default_factory=dict)  # by run id
    message_ids: dict[str, str] = field(default_factory=dict)  # each with its run's id
    previous: Kept | None = None  # the output of the last turn that had one
    summary: str | None = None
    summarized: int = 0  # how many messages the summary stands for
    last_run: str | None = None  # of the message that was accepted last
    last_digest: str | None = None  # of that message
    revision: int = 0  # counts the changes
    stored: int = 0
    read_stored: Callable[[int], list[Message]] = lambda start: []

    def __len__(self) -> int:
        return self.stored + len(self.added)

    def messages(self, start: int = 0) -> list[Message]:
        """Returns the messages from this number on, tool calls included."""
        earlier = self.read_stored(start) if start < self.stored else []
        return earlier + self.added[max(start - self.stored, 0) :]

    def read_context(self) -> None:
        """Reads the stored messages that a turn starts from, for use after the transaction has ended."""
        self.added, self.stored = self.messages(self.summarized), self.summarized

    def read_all(self) -> Chat:
        self.added, self.stored = self.messages(), 0
        return self

    def seen(self, start: int = 0) -> list[Message]:
        """Returns the messages that the user has seen, with those that are still queued last."""
        queued = (turn.queued for turn in self.in_state(OPEN) if turn.queued)
        seen = filter(is_seen, (*self.messages(start), *queued))
        return [{"role": each["role"], "content": _own(each["content"])} for each in seen]

    def seen_by_turn(self) -> list[tuple[Message, Turn | None]]:
        """Returns the same messages, each with its turn. Messages from older formats have none."""
        turns = {place: turn for turn in self.turns.values() for place in turn.places}
        taken_up = ((each, turns.get(place)) for place, each in enumerate(self.messages()))
        queued = ((turn.queued, turn) for turn in self.in_state(OPEN) if turn.queued)
        return [(message, turn) for message, turn in (*taken_up, *queued) if is_seen(message)]

    def reply(self) -> str | None:
        """Returns the last message that the user has seen, if that is the assistant's."""
        seen = self.seen(max(len(self) - 1, 0)) or self.seen(self.summarized)
        return seen[-1]["content"] if seen and seen[-1]["role"] == "assistant" else None

    def context(self, end: int | None = None) -> list[Message]:
        """Returns the messages, up to this number, that a turn starts from."""
        recent = self.messages(self.summarized)[: None if end is None else end - self.summarized]
        return [summary_message(self.summary), *recent] if self.summary else recent

    def undecided(self) -> list[Message]:
        """Returns what a model is told of the runs that wait, so that it does not ask for them again."""
        messages: list[Message] = []
        for turn in self.in_state(PAUSED, OPEN):
            if turn.has_lapsed:
                messages += ({**each, UNSEEN: True} for each in given_up(turn.waiting))
            else:
                messages += turn.waiting or [_STILL_WAITING] * turn.is_for_others
        return messages

    def in_state(self, *states: str) -> list[Turn]:
        """Returns these turns, oldest first."""
        return sorted((turn for turn in self.turns.values() if turn.state in states), key=lambda t: t.order)

    @property
    def last(self) -> Turn | None:
        return self.turns.get(self.last_run or "")

    def repeated(self, message: Message, message_id: str | None) -> str | None:
        """Returns the id of the run that has this message already, if it is sent a second time."""
        if message_id is not None:
            return self.message_ids.get(message_id)
        last = self.last
        is_unfinished = last and last.state in (OPEN, FAILED)
        return self.last_run if is_unfinished and self.last_digest == digest(message) else None

    def arrive(self, run_id: str, arrival: Arrival, is_queued: bool) -> Turn:
        """Accepts a message that begins the run, or that answers its question."""
        last = self.last
        if arrival.message is None and last and last.asking:  # the copy has these spendings too
            last.spendings = last.spendings[len(contents_of(last.asking).report.spendings(False)) :]
        for failed in self.in_state(FAILED):  # they are taken up again only until the chat has moved on
            self._close(failed, ENDED)
        if (turn := self.turns.get(run_id)) is None or turn.state not in (OPEN, PAUSED):
            turn = self.turns[run_id] = Turn(run_id, position=_UNKNOWN if is_queued else 0)
        turn.order = self.revision = self.revision + 1
        if arrival.message is None:
            assert last
            turn.told, turn.question = dict(last.told), last.question
            return turn
        turn.state, turn.queued, turn.is_answered = OPEN, arrival.message, turn.question is not None
        self.last_run, self.last_digest = run_id, digest(arrival.message)
        if arrival.message_id is not None:
            self.message_ids[arrival.message_id] = run_id
        if not is_queued:
            self.begin(turn)
        return turn

    def begin(self, turn: Turn) -> None:
        """Notes that a turn's run goes on. A message that was queued for it now joins the others."""
        self.revision += 1
        turn.state = OPEN if turn.state in (FAILED, ENDED) else turn.state
        if turn.queued:
            turn.position = len(self) if turn.position == _UNKNOWN else turn.position
            self._add_seen(turn, turn.queued)
            turn.queued = None

    def settle(
        self, turn: Turn, run: RunContents, status: str, is_called_off: bool, memos: Memos | None = None
    ) -> None:
        """Takes in what a run has done, when it pauses or ends. Doing so twice adds nothing."""
        if turn.state == SUCCEEDED:
            return
        self.begin(turn)
        pauses = run.summary.pending if status == Status.Paused else ()
        journal = Journal(run, [pause.id for pause in pauses], memos)
        turn.spendings = run.report.spendings(False)
        if status == Status.Paused and not pauses:  # a worker has put it aside for a `wait`
            turn.state = OPEN
            return
        self._adopt_summary(journal.summaries())
        self._tell_calls(turn, journal, bool(pauses))
        if pauses:
            return self._pause(turn, journal, pauses)
        if status == Status.Success:
            self._say(turn, output := run.output(), journal)
            self.previous = output if output.outline() else self.previous
        can_go_on = status not in (Status.Success, Status.Partial) and not is_called_off
        self._close(turn, SUCCEEDED if status == Status.Success else FAILED if can_go_on else ENDED)

    def tell_calls(self, turn: Turn, run: RunContents, memos: Memos) -> None:
        """Takes in these rounds of a run that is still under way."""
        self._tell_calls(turn, Journal(run, (), memos), True)

    def give_up(self, turn: Turn) -> None:
        """Ends a turn whose run can't be read or can't go on. What waited in it was cut off."""
        self.begin(turn)
        self.added += given_up(turn.waiting)
        self._close(turn, SUCCEEDED if turn.state == SUCCEEDED else ENDED)

    def _close(self, turn: Turn, state: str) -> None:
        turn.state, turn.waiting, turn.is_for_others, turn.checkpoint = state, [], False, None
        if state != FAILED or turn is not self.last:
            turn.asking = None
        if state == SUCCEEDED:
            turn.told = {}

    def _adopt_summary(self, summaries: Sequence[Mapping[str, Any]]) -> None:
        """A node may have been given other messages than the chat's, or those of an earlier moment."""
        context = self.context() if summaries else []
        for each in summaries:
            if digest(context[: each["left_out"]]) == each["digest"]:
                self.summarized += each["left_out"] - bool(self.summary)
                self.summary = each["summary"]
                return

    def _tell_calls(self, turn: Turn, journal: Journal, is_paused: bool) -> None:
        rounds = journal.rounds()
        if not rounds:  # it has none, or has not gone on since a release that left no memos of them
            self.added += [] if is_paused else given_up(turn.waiting)
            return
        turn.waiting, turn.told = [], dict(turn.told)
        for round in rounds:
            if round.waits:
                turn.waiting += round.news(turn.told)
                continue
            self.added += round.news(turn.told)
            for call in round.calls:
                if call.has_news(turn.told):
                    turn.told[call.key] = call.origin
                    turn.asking = None  # another answer would run this tool again
                turn.told.setdefault(call.key, "")

    def _pause(self, turn: Turn, journal: Journal, pauses: Sequence[SavedPause]) -> None:
        questions = {pause.id: pause for pause in pauses if is_for_user(pause.fields)}
        if turn.is_answered or turn.question not in questions:
            turn.question, turn.order = next(iter(questions), None), self.revision
            if turn.question:
                self._say(turn, questions[turn.question].output, journal)
        deadlines = [pause.deadline for pause in pauses if pause.deadline is not None]
        turn.deadline = max(deadlines) if len(deadlines) == len(pauses) else None
        turn.state, turn.is_answered, turn.asking = PAUSED, False, None
        turn.is_for_others = len(questions) < len(pauses)

    def _say(self, turn: Turn, output: Kept, journal: Journal) -> None:
        try:
            reply = reply_in(output)
        except InputError as error:  # a turn under a worker has no caller to raise this
            return logging.getLogger("loopledger").warning("a chat's turn says nothing: %s", error)
        if reply is not None:
            self._add_seen(turn, {"role": "assistant", "content": reply} | journal.native_of(reply))

    def _add_seen(self, turn: Turn, message: Message) -> None:
        turn.places = [*turn.places, len(self)]
        self.added.append(message)


class Standing(NamedTuple):
    """A chat at one moment, with what its runs are doing: all that decides where a message goes."""

    chat: Chat
    revision: int
    is_busy: bool  # a turn is queued, or somebody drives one
    asking: Turn | None  # the turn with the latest question to the user that is still open
    crashed: Sequence[Turn] = ()  # the turns that have lost their process
    answered: Sequence[Turn] = ()  # the paused turns that can go on, and wait for a worker
    tags: Mapping[str, str] = {}


class Arrival(NamedTuple):
    """A message on its way into a chat. Without a `message`, its run is a copy that asks the user again."""

    revision: int  # of the chat from which it was decided where the message goes
    message: Message | None = None
    message_id: str | None = None
    chat: str = ""  # its id, if it is stored


class ChatMoved(WorkflowBusy):
    """A chat has changed between being read and accepting a message."""


def _own(content: Any) -> Any:
    """Copies a message's parts, so that whoever changes them does not change the chat."""
    return content if isinstance(content, str) else deepcopy(content)


def is_for_user(fields: Iterable[Sequence[Any]]) -> bool:
    """Whether a message can answer a pause with these fields. One that has none takes any answer."""
    is_needed = {name: required and default is None for name, _, required, default in fields}
    return not is_needed or (is_needed.pop("message", None) is not None and not any(is_needed.values()))


def reply_in(output: Kept) -> str | None:
    """Returns what a run's output or question says to the user."""
    outputs = output.fields()
    if "reply" not in outputs and len(outputs) > 1:
        raise InputError(
            f"an agent's reply is its output `reply`, or its only output, but it has {list(outputs)}. Name "
            "one of them `reply`. If this is a checkpoint's question for somebody other than the user, give "
            "the checkpoint an `answer` class or `fields`"
        )
    found = outputs.get("reply", next(iter(outputs.values()), None))
    reply = None if found is None else found.plain()
    return reply if reply is None or isinstance(reply, str) else readable_json(reply)
