"""One stored chat, as its session reads and steers it. Each method is one transaction."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from .._chats import OPEN, PAUSED, Arrival, Chat, ChatMoved, Standing, Turn
from .._errors import AnswerRefused, InputError, ResumeError, WorkflowBusy
from .._results import Checkpoint, Terms
from . import chats, pauses, runs, steering
from .chats import CHAT_TAG, ChatRows
from .database import Sql
from .listing import Filter
from .news import WORK
from .owners import new_token
from .pauses import PendingPause
from .repository import Repository
from .runs import INTERRUPTED, QUEUED, RUNNING, Condition, Found
from .schema import indexable, seal

T = TypeVar("T")


class StoredChat:
    """The chat with this id, which need not exist yet. `tags` are those that its session was opened with."""

    def __init__(self, repository: Repository, id: str, workflow: str, tags: Mapping[str, str]) -> None:
        self.repository, self._database = repository, repository.database
        self.id, self._workflow, self._tags = id, indexable(workflow), tags

    def read(self, look: Callable[[Chat], T], *, whole: bool = False) -> T:
        """Returns what `look` finds. Unless the chat is `whole`, it has only its open turns, and no ids."""

        def read(sql: Sql) -> T:
            rows = self._load(sql)
            if whole:
                chats.load_turns(sql, rows, Condition("is_open = 0"))
                chats.load_message_ids(sql, rows, Condition())
            return look(rows.chat)

        return self._database.read(read)

    def standing(self, message_id: str | None, with_context: bool) -> Standing:
        """Reads the chat and its unfinished runs at one moment."""

        def read(sql: Sql) -> tuple[ChatRows, list[Found], set[str], Turn | None]:
            rows = self._load(sql)
            if message_id is not None:
                chats.load_message_ids(sql, rows, Condition("message_id = ?", [message_id]))
            if with_context:
                rows.chat.read_context()
            if not rows.chat.turns:
                return rows, [], set(), None
            unended = chats.runs_of(sql, self.id, unended=True)
            return rows, unended, chats.answered_runs(sql, self.id), _asking(sql, rows.chat, unended)

        rows, unended, due, asking = self._database.read(read)
        gone, chat = runs.ownerless(self._database, unended), rows.chat
        is_busy, crashed, answered = False, [], []
        for found in unended:
            if (turn := chat.turns.get(found.row.run_id)) is None:
                continue
            if found.id in gone or found.row.status == INTERRUPTED:
                crashed.append(turn)
            elif found.row.status in (QUEUED, RUNNING):
                is_busy = True
            elif turn.run_id in due:
                answered.append(turn)
            else:
                is_busy |= chats.is_asleep(found, chat)
        return Standing(chat, chat.revision, is_busy, asking, crashed, answered, {**rows.tags, **self._tags})

    def stored_ids(self) -> list[int]:
        """Returns the row ids of the chat's runs, oldest first."""

        def read(sql: Sql) -> list[int]:
            self._load(sql)  # which refuses other tags than the chat's
            return [found.id for found in chats.runs_of(sql, self.id)]

        return self._database.read(read)

    def pending(self) -> list[PendingPause]:
        turns = self.read(lambda chat: chat.in_state(PAUSED, OPEN))
        begun = (turn.run_id for turn in turns if turn.is_answered or not turn.queued)
        return [pause for run_id in begun for pause in self.repository.list_pauses(run_id, Filter(), None)]

    def earlier_than(self, found: Found) -> Chat | None:
        """Returns the chat with its context, if this run is a turn that is still to be given that."""

        def read(sql: Sql) -> Chat | None:
            chat = self._load(sql).chat
            turn = chat.turns.get(found.row.run_id)
            if turn is None or not chats.lacks_history(turn, found):
                return None
            chat.read_context()
            return chat

        return self._database.read(read)

    def note_answer(self, run_id: str, arrival: Arrival) -> None:
        """Accepts a message that answers a question of a run which this process has just taken over."""

        def write(sql: Sql) -> None:
            found, rows = steering.locked(sql, run_id), self._load(sql, lock=True)
            if rows.chat.turns[run_id].order <= arrival.revision:  # or else an earlier attempt was committed
                _accept_answer(sql, found, rows, arrival, is_queued=False)

        self._database.write(write)

    def answer(self, turn: Turn, answer: object, arrival: Arrival, terms: Terms) -> None:
        """Accepts a message that answers a question, and leaves the run to a worker."""
        token = new_token()

        def write(sql: Sql) -> None:
            found, rows = self._unchanged(sql, turn, arrival)
            _accept_answer(sql, found, rows, arrival, is_queued=True)
            if found.row.status != RUNNING:
                found = runs.replace(sql, found, found.row.on(terms))
            try:
                steering.answer(sql, found, str(turn.question), answer, token)
            except AnswerRefused:  # its deadline has just passed, or somebody else has answered
                raise chats.busy(self.id, ChatMoved) from None

        steering.write_surely(self._database, write)

    def queue_again(self, turn: Turn, arrival: Arrival, terms: Terms, due_in: int) -> None:
        """Has a worker go on with a run that failed."""

        def write(sql: Sql) -> None:
            found, rows = self._unchanged(sql, turn, arrival)
            runs.replace(sql, found, found.row.on(terms)._replace(status=QUEUED), max(due_in, 0))
            rows.chat.begin(rows.chat.turns[turn.run_id])
            rows.save(sql)
            sql.news.add(WORK)

        steering.write_surely(self._database, write)

    def count_recovery(self, turn: Turn) -> None:
        def write(sql: Sql) -> None:
            rows = self._load(sql, lock=True)
            if now := rows.chat.turns.get(turn.run_id):
                now.recoveries = turn.recoveries + 1
                rows.save(sql)

        self._database.write(write)

    def give_up(self, turn: Turn) -> None:
        """Ends a turn that can't go on, unless somebody has begun to drive it."""

        def write(sql: Sql) -> None:
            found = runs.find(sql, turn.run_id, lock=True)
            if found and runs.is_driven(self._database, found):
                raise chats.busy(self.id)
            if found and found.row.status in steering.CANCELLABLE:
                steering.cancel(sql, found, new_token())
            elif now := (rows := self._load(sql, lock=True)).chat.turns.get(turn.run_id):
                rows.chat.give_up(now)
                rows.save(sql)

        self._database.write(write)

    def cancel(self, *, only_first: bool = False) -> None:
        """Cancels the turn that is under way, or next in line; and unless `only_first`, those behind it."""
        token = new_token()
        chosen: list[int] = []

        def write(sql: Sql) -> None:
            unended = chats.runs_of(sql, self.id, unended=True, lock=True)
            chat, going = self._load(sql, lock=True).chat, []
            for found in sorted(unended, key=lambda found: found.row.status not in (RUNNING, INTERRUPTED)):
                turn = chat.turns.get(found.row.run_id)
                if turn and (turn.state == OPEN or found.row.status != runs.PAUSED):
                    going.append((found, turn))
            if not chosen:  # a second attempt must not take the next turn for the first
                chosen.extend(found.id for found, _ in going[: 1 if only_first else None])
            for found, turn in going:
                if found.id in chosen and not (
                    turn.is_for_others and turn.is_spared(chats.contents_in(sql, found))
                ):
                    steering.cancel(sql, found.checked(self._database), token)

        steering.write_surely(self._database, write)

    def delete(self) -> None:
        """Removes the chat and its runs, even if it is damaged. Raises if somebody drives one of them."""

        def write(sql: Sql) -> None:
            for info in chats.find(sql, {CHAT_TAG: self.id}, None, None):
                self._require_own(info.workflow, info.tags)
            if any(
                runs.is_driven(self._database, found) for found in chats.runs_of(sql, self.id, unended=True)
            ):
                raise chats.busy(self.id)
            steering.remove_chat(sql, self.id)

        self._database.write(write, exclusive=True)
        self._database.erase_deleted()

    def busy(self) -> WorkflowBusy:
        return chats.busy(self.id)

    def _unchanged(self, sql: Sql, turn: Turn, arrival: Arrival) -> tuple[Found, ChatRows]:
        found, rows = runs.find(sql, turn.run_id, lock=True), self._load(sql, lock=True)
        if found is None or rows.chat.revision != arrival.revision:
            raise chats.busy(self.id, ChatMoved)
        return found, rows

    def _load(self, sql: Sql, *, lock: bool = False) -> ChatRows:
        rows = chats.load(sql, self.id, lock=lock) or ChatRows(self.id, self._workflow)
        self._require_own(rows.workflow, rows.tags)
        return rows

    def _require_own(self, workflow: str, tags: Mapping[str, str]) -> None:
        if workflow != self._workflow:
            raise ResumeError(
                f"the chat `{self.id}` in the store {self._database.name} belongs to the workflow "
                f"`{workflow}`, not to `{self._workflow}`. Give each workflow's chats their own ids"
            )
        for name, value in self._tags.items():
            if tags.get(name, value) != value:  # it may be another user's, so its value is not told
                raise InputError(f"the chat `{self.id}` has a tag `{name}`, and that is not {value!r}")


def _asking(sql: Sql, chat: Chat, unended: list[Found]) -> Turn | None:
    """Returns the turn with the latest question to the user that can still be answered."""
    by_id = {found.row.run_id: found for found in unended}
    for turn in reversed(chat.in_state(PAUSED, OPEN)):
        found = by_id.get(turn.run_id)
        # A caller that has the run may be about to commit its answer.
        if turn.question and found and not (turn.is_answered and runs.is_driven(sql.database, found)):
            statement = f"SELECT 1 FROM loopledger3_pauses WHERE run = ? AND pause = ? AND {pauses.IS_OPEN}"
            if sql.rows(statement, found.id, seal(turn.question)):
                return turn
    return None


def _accept_answer(sql: Sql, found: Found, rows: ChatRows, arrival: Arrival, is_queued: bool) -> None:
    run = chats.contents_in(sql, found)
    turn = rows.chat.arrive(found.row.run_id, arrival, is_queued)
    turn.asking = Checkpoint(run.to_json()) if run.summary.pending else None
    rows.save(sql)
