"""Where a chat lives: in its session's memory, or in a store. Turns are taken in the same way in both."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from .._chats import FAILED, OPEN, PAUSED, Arrival, Chat, Standing, Turn
from .._driving import RLock
from .._errors import AnswerAtStake, InputError, WorkflowBusy
from .._results import Journals, LiveContents, Result, Status, contents_of, pause_of, stored_result
from .._runs import Hook, Job, Origin, store_at
from .._stores import UNDER_WAY, PendingPause, StoredChat

T = TypeVar("T")

_KEPT_RESULTS = 100  # for messages that come again; each holds on to its turn's whole input


class Home(Protocol):
    def read(self, look: Callable[[Chat], T], *, whole: bool = False) -> T:
        """Returns what `look` finds in the chat. Unless that is `whole`, it may have only its open turns."""

    def prepare(self, options: Mapping[str, Any]) -> None:
        """Is given the options of a call, before that looks at the chat."""

    def standing(self, message_id: str | None, with_context: bool) -> Standing: ...

    def options(self, standing: Standing) -> dict[str, Any]:
        """Returns the options that each run of the chat gets."""

    def origin_of(self, turn: Turn) -> Origin: ...

    def enter(self, job: Job, standing: Standing, arrival: Arrival | None) -> None:
        """Gives the chat to a job, with the message that it is for. Raises `WorkflowBusy` if it is taken."""

    def result_of(self, run_id: str) -> Result | None: ...
    def pending(self) -> list[PendingPause]: ...
    def count_recovery(self, turn: Turn) -> None: ...
    def give_up(self, turn: Turn) -> None: ...
    def cancel(self) -> None: ...
    def delete(self) -> None: ...
    def portable(self) -> Chat:
        """Returns the whole chat, with a checkpoint of each run that can go on."""

    def may_wait(self) -> bool:
        """Tells whether making the next job may take long, so an event loop must leave it to a thread."""

    def busy(self) -> WorkflowBusy: ...


class InMemory(Hook):
    """A chat that only its session has. As a hook, it takes in each turn when that ends."""

    def __init__(self, chat: Chat) -> None:
        self._chat, self._lock = chat, RLock()
        self._job: Job | None = None
        self._is_called_off = False
        self._results: dict[str, Result] = {}
        for turn in chat.in_state(OPEN):  # it was saved in the middle of this turn
            if turn.checkpoint:
                turn.state, turn.is_answered = PAUSED, False
            else:
                chat.give_up(turn)

    def read(self, look: Callable[[Chat], T], *, whole: bool = False) -> T:
        with self._lock:
            self._catch_up(None)
            return look(self._chat)

    def prepare(self, options: Mapping[str, Any]) -> None:
        with self._lock:
            self._catch_up(store_at(options.get("store")))

    def standing(self, message_id: str | None, with_context: bool) -> Standing:
        with self._lock:
            for turn in self._chat.in_state(PAUSED):
                if turn.question and turn.has_lapsed and not self._job:
                    self._chat.give_up(turn)
            asking = [turn for turn in self._chat.in_state(PAUSED) if turn.question]
            return Standing(
                self._chat, self._chat.revision, self._job is not None, asking[-1] if asking else None
            )

    def _catch_up(self, given: Journals | None) -> None:
        """Takes in what others have made of its runs, if those are in a store."""
        for turn in self._chat.in_state(PAUSED, FAILED):
            if turn.checkpoint is None or (self._job and self._job.run.id == turn.run_id):
                continue
            known = contents_of(turn.checkpoint)
            store = known.store or given
            if (stored := store.find(turn.run_id) if store else None) is None:
                # Somebody may have decided before it was deleted, and must not be asked again.
                if known.store and turn.is_for_others:
                    self._chat.give_up(turn)
            elif stored.status not in UNDER_WAY:
                result = stored_result(stored, store)
                has_moved = contents_of(result).summary.records != known.summary.records
                if (
                    has_moved
                    or stored.is_cancelled
                    or (result.status is Status.Paused) != (turn.state == PAUSED)
                ):
                    take_in(self._chat, turn, result, stored.is_cancelled)

    def options(self, standing: Standing) -> dict[str, Any]:
        return {}

    def origin_of(self, turn: Turn) -> Origin:
        return turn.checkpoint

    def enter(self, job: Job, standing: Standing, arrival: Arrival | None) -> None:
        with self._lock:
            chat = self._chat
            if self._job or standing.chat is not chat or standing.revision != chat.revision:
                raise self.busy()
            if arrival:
                turn = chat.arrive(job.run.id, arrival, is_queued=False)
                turn.asking = turn.checkpoint
            else:
                chat.begin(chat.turns[job.run.id])
            self._job, self._is_called_off = job, False
            job.add_hook(self)

    def end(self, job: Job, result: Result, raised: BaseException | None) -> None:
        with self._lock:
            chat, self._job = self._chat, None
            turn = chat.turns[job.run.id]
            if isinstance(raised, InputError | AnswerAtStake) and (checkpoint := turn.checkpoint):
                run = contents_of(checkpoint)  # the answer was refused, so the run is as it was
                chat.settle(turn, run, Status.Paused if run.summary.pending else Status.Error, False)
                turn.checkpoint = checkpoint
                return
            take_in(chat, turn, result, self._is_called_off)
            if chat.message_ids:
                self._results[turn.run_id] = result
                if len(self._results) > _KEPT_RESULTS:
                    del self._results[next(iter(self._results))]

    def result_of(self, run_id: str) -> Result | None:
        if (job := self._job) and job.run.id == run_id:
            raise self.busy()
        return self._results.get(run_id)

    def pending(self) -> list[PendingPause]:
        turns = self.read(lambda chat: [turn for turn in chat.in_state(PAUSED) if turn.checkpoint])
        return [
            PendingPause(turn.run_id, *pause_of(pause), None)
            for turn in turns
            for pause in (contents_of(turn.checkpoint).summary.pending if turn.checkpoint else ())
        ]

    def count_recovery(self, turn: Turn) -> None:
        turn.recoveries += 1

    def give_up(self, turn: Turn) -> None:
        with self._lock:
            self._chat.give_up(turn)

    def cancel(self) -> None:
        with self._lock:
            job = self._job
            if job is None or self._chat.turns[job.run.id].is_spared(
                LiveContents(job.run, job.compiled, job.versions)
            ):
                return
            self._is_called_off = True
        job.run.cancel("the run was cancelled", True)

    def delete(self) -> None:
        with self._lock:
            if self._job:
                raise self.busy()
            self._chat, self._results = Chat(), {}

    def portable(self) -> Chat:
        return self.read(lambda chat: chat)

    def may_wait(self) -> bool:
        with self._lock:
            return bool(self._chat.in_state(PAUSED, FAILED))

    def busy(self) -> WorkflowBusy:
        return WorkflowBusy("this session is in the middle of a turn; wait for it, or use another session")


class InStore(StoredChat):
    """A chat that any process can go on with. Its store takes in each turn, in the commit that ends it."""

    def prepare(self, options: Mapping[str, Any]) -> None:
        if own := [name for name in ("store", "tags") if options.get(name) is not None]:
            raise InputError(
                f"a stored chat has its own `{own[0]}`: give it to `agent.session`, not to a turn"
            )

    def options(self, standing: Standing) -> dict[str, Any]:
        return {"store": self.repository, "tags": standing.tags}

    def origin_of(self, turn: Turn) -> Origin:
        return turn.run_id

    def enter(self, job: Job, standing: Standing, arrival: Arrival | None) -> None:
        """A resumed run has had the chat since it was taken over. A new one gets it when it is stored."""
        assert job.recorder
        if arrival and standing.asking and standing.asking.run_id == job.run.id:
            self.note_answer(job.run.id, arrival)
        elif arrival:
            job.recorder.arrival = arrival._replace(chat=self.id)

    def result_of(self, run_id: str) -> Result | None:
        stored = self.repository.find(run_id)
        if stored and stored.status in UNDER_WAY:
            raise self.busy()
        return stored_result(stored, self.repository) if stored else None

    def may_wait(self) -> bool:
        return True

    def portable(self) -> Chat:
        chat = self.read(Chat.read_all, whole=True)
        for turn in chat.in_state(OPEN, PAUSED, FAILED):
            stored = self.repository.find(turn.run_id)
            if stored is None or (turn.queued and not turn.is_answered):
                chat.give_up(turn)
            elif turn.state == OPEN or stored.status != Status.Paused:
                take_in(chat, turn, stored_result(stored, None), stored.is_cancelled)
            else:
                turn.checkpoint = stored_result(stored, None).checkpoint
        return chat


def take_in(chat: Chat, turn: Turn, result: Result, is_called_off: bool) -> None:
    """Adds what a run has done to a chat in memory, and keeps the checkpoint from which it can go on."""
    chat.settle(turn, contents_of(result), result.status, is_called_off)
    turn.checkpoint = result.checkpoint if turn.state in (OPEN, PAUSED, FAILED) else None
