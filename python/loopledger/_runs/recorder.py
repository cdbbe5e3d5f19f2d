"""Carries a run's facts to its store, and the store's news to the run.

A blocking run commits on the thread that made the step, if the store has room, since that is quickest. A run
that has an event loop or a timeout must not wait for its store, and so leaves it to the store's thread.
"""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from .._compile import Compiled
from .._core import Kept, Run, dump_json
from .._driving import (
    GRACE_SECONDS,
    Blocking,
    Promise,
    RLock,
    Soon,
    Until,
    Waiting,
    asyncio_part,
    block,
    loop_of_this_thread,
    start_daemon,
)
from .._errors import AnswerAtStake, AnswerRefused, InputError, RunCalledOff
from .._once import shared_property
from .._results import (
    FINISHED,
    LARGE_JOURNAL,
    Change,
    Ending,
    History,
    Journals,
    JournalWriter,
    LiveContents,
    NewRun,
    PauseChange,
    Result,
    RunHeader,
    SavedPause,
    Status,
    Terms,
    Verdict,
    contents_of,
    overview_json,
)

if TYPE_CHECKING:
    from .._core import Outbox, SeatState, Unsaved

_SMALL_OUTPUT = 16 * 1024
_CALLS_POLL_SECONDS = 0.02


def ms_until(time_ms: int | None) -> int | None:
    """Turns a time into a span from now, which is what a store is told, since it has its own clock."""
    return None if time_ms is None else time_ms - int(time.time() * 1000)


class Recorder:
    is_on_loop = False  # the run's caller is a task
    hands_on = False  # a run that is stopped here goes on under another worker
    waits_for_calls = False  # but only when the calls that it gave up have returned
    is_synced_later = False  # as in `Ending`
    history: History | None = None  # of a chat's run
    arrival: Any = None  # likewise
    replaces: Any = None  # as in `NewRun`
    if_refused: Any = None  # what the store then does as it frees the run
    _outbox: Outbox
    _writer: JournalWriter | None = None
    _failure: Exception | None = None
    _has_events = False  # some have come while a commit was under way

    def __init__(
        self,
        compiled: Compiled,
        run: Run,
        store: Journals,
        header: RunHeader,
        terms: Terms,
        writer: JournalWriter | None = None,
    ) -> None:
        """`writer` is given for a run that the store has already."""
        self._compiled, self._run, self._store, self._header, self._terms = (
            compiled,
            run,
            store,
            header,
            terms,
        )
        self._lock = RLock()
        self._unsaved: list[Unsaved] = []
        # Each step reads these, and would find a default of the class more slowly.
        self.dropped_states: Sequence[tuple[str, str]] = ()  # put aside by `fresh`, to be stored as null
        self._is_open = True
        self._bytes_written = 0
        self._is_new = writer is None
        self._deadline = None if terms.timeout is None else time.monotonic() + terms.timeout
        self._commits_here = terms.timeout is None and not compiled.roster.has_async
        if writer:
            writer.note_resume(run.report.counter, compiled.source.redacted_text(), header.to_json(), terms)
            self._attach(writer)
            if writer.verdicts:
                self.pauses.take(writer.verdicts)

    @shared_property
    def pauses(self) -> StoredPauses:
        return StoredPauses(self._compiled, self._run, self._writer.pauses if self._writer else {})

    @property
    def stored_id(self) -> int:
        """The store's own id for the run, or 0 if the run was not entered."""
        return self._writer.id if self._writer else 0

    def claim(self, pause: SavedPause) -> None:
        """Notes that an answer comes with the resume. A store that has the run judges it."""
        if self._is_new and (ms_left := ms_until(pause.deadline)) is not None and ms_left <= 0:
            self.pauses.take([Verdict(pause.id, 0, None)])
        self.pauses.claim(pause.id)

    def new_run(self, due_in: int | None = None) -> NewRun:
        """Returns the run as it is entered in a store."""
        compiled, history, report = self._compiled, self.history, self._run.report
        return NewRun(
            self._run.id,
            compiled.name,
            self._header.to_json(),
            compiled.source.redacted_text(),
            report.facts(history and history.messages),
            report.counter,
            self._terms,
            history,
            due_in,
            self.arrival,
            self.replaces,
        )

    def move_to_loop(self) -> None:
        self.is_on_loop, self._commits_here = True, False

    def begin(self) -> Waiting[None]:
        """Enters a new run in the store, and listens for news. The wait ends early if the run does."""
        if (writer := self._writer) is None:
            # It is kept before the next call, where Ctrl-C could strike and leave the run owned.
            writer = self._writer = self._store.begin(self.new_run(), self._commits_here)
            self._attach(writer)
            entered = writer.last
            if not entered.is_kept:
                entered.then(self._run.driver.wake)
                yield Until(lambda: entered.is_kept)
            if entered.outcome:
                self._writer = None
                raise entered.outcome
            if self._compiled.roster.seats and (states := self._states(self._run.report.seats())):
                writer.write(Change(states=states), self._commits_here)
        writer.listener = self

    def _attach(self, writer: JournalWriter) -> None:
        self._writer = writer
        self._outbox = self._run.record_to(self, writer.keeps_events)
        self._commits_here &= not writer.keeps_events

    def committed(self, mark: int) -> None:
        self._outbox.committed(mark)
        if self._has_events:
            self._has_events = False
            self._flush(False)

    def take(self, verdicts: Sequence[Verdict]) -> None:
        self.pauses.take(verdicts)

    def stop(self, error: Exception) -> None:
        self._failure = self._failure or error
        if isinstance(error, RunCalledOff):
            self._run.cancel(str(error), True)
        else:
            self._run.abort(error, False)

    def flush_events(self) -> None:
        """Stores the events so far: at once, or together when the commit under way is over."""
        assert self._writer
        self._has_events = True
        if self._writer.last.is_kept:
            self._has_events = False
            self._flush(False)

    def commit(self) -> Soon | None:
        """Returns when all facts so far are stored. If that fails, the run is stopped.

        On the run's event loop it returns the wait, and the call that asked is held back when it next awaits.
        """
        if last := self._flush(self._commits_here):
            if self._is_on_own_loop():
                return Soon(last, self._patience())
            block(Soon(last, self._patience()))
        return None

    def acommit(self) -> Awaitable[None] | None:
        """`commit` for a task. Returns what the task must await, if anything."""
        last = self._flush(False)
        return asyncio_part().until_kept(last, self._patience()) if last else None

    def commit_soon(self) -> Generator[Any, None, None] | None:
        """`acommit` for the extension, which steps through the wait itself."""
        waiting = self.acommit()
        return None if waiting is None else waiting.__await__()

    def _flush(self, here: bool) -> Promise | None:
        """Writes all facts so far. If they are not stored yet, returns the promise that they will be."""
        with self._lock:
            writer, unsaved = self._writer, self._unsaved
            if writer is None or not self._is_open:
                return None
            self._outbox.take(unsaved)
            # Each stays in the list until it is written, so Ctrl-C loses none. The writer ignores a repeat.
            while unsaved:
                each = unsaved[0]
                facts, mark = each.facts, each.mark
                is_plain = here and not (each.seats or each.pauses or self.dropped_states)
                if is_plain and writer.try_append(facts, mark):
                    self._outbox.committed(mark)
                else:
                    writer.write(self._change(each), here)
                self._bytes_written += len(facts)
                del unsaved[:1]  # it is gone already if a signal handler has flushed meanwhile
            return None if writer.last.is_kept else writer.last

    def _change(self, unsaved: Unsaved, ending: Ending | None = None) -> Change:
        if not (unsaved.seats or unsaved.pauses or self.dropped_states):
            return Change(unsaved.facts, unsaved.mark, unsaved.events, ending)
        states, self.dropped_states = self._states(unsaved.seats), ()
        pauses = list(self.pauses.changes(unsaved.pauses)) if unsaved.pauses else ()
        return Change(unsaved.facts, unsaved.mark, unsaved.events, ending, states, pauses)

    def _states(self, seats: list[SeatState] | None) -> list[tuple[str, str]]:
        states = self._compiled.roster.states(seats) if seats else {}
        return [*self.dropped_states, *((name, dump_json(state)) for name, state in states.items())]

    def _is_on_own_loop(self) -> bool:
        loop = loop_of_this_thread()
        return loop is not None and loop is self._run.driver.loop()

    def _patience(self) -> float | None:
        """Returns how long to wait for the store. It has a moment beyond the timeout, to record that too."""
        return self._deadline and max(self._deadline - time.monotonic(), 0) + GRACE_SECONDS

    def finish(
        self, result: Result | None, raised: BaseException | None, *, waits: bool = True
    ) -> Waiting[BaseException | None]:
        """Stores how the run ended, and gives it up. Returns what the caller should raise."""
        if (writer := self._writer) is None:
            return raised
        # A refused answer leaves the stored run as it was.
        is_refused = raised is not None and isinstance(raised, InputError | AnswerAtStake)
        is_in_haste = not is_refused and (
            result is None or not (raised is None or isinstance(raised, Exception))
        )
        if result is None or is_refused or (self.hands_on and raised):
            result, self._is_open = None, False
            ended = writer.release(self._commits_here, self.if_refused if is_refused else None)
        elif self.waits_for_calls and self._outbox.has_calls_out:
            start_daemon("loopledger-hand-over", partial(self._end_when_calls_return, writer, result))
            return raised
        else:
            ended = self._end(writer, result)
        if not waits:
            return raised
        if not ended.is_kept:
            yield Soon(ended, GRACE_SECONDS if is_in_haste else self._patience())
        if is_refused and self._is_new and ended.is_kept:
            yield Blocking(partial(self._store.delete, self._run.id))
        if result is None or raised:
            return raised
        failure: Exception | None = self._failure or ended.outcome
        if isinstance(failure, RunCalledOff):
            _overrule(result, Status.Cancelled, str(failure))
            return None
        if ended.is_kept:
            _live(result).last_commit = b"" if failure else writer.last_commit
        elif result.status is not Status.Timeout:
            _overrule(
                result,
                Status.Timeout,
                f"the run came to {result.status}, but its store did not take that before the timeout. "
                f"It is tried for a while yet; if that fails, resume run `{self._run.id}`",
            )
        return failure

    def _end_when_calls_return(self, writer: JournalWriter, result: Result) -> None:
        while self._outbox.has_calls_out:
            time.sleep(_CALLS_POLL_SECONDS)
        self._end(writer, result)

    def _end(self, writer: JournalWriter, result: Result) -> Promise:
        """Writes the last facts and the ending, in one commit."""
        contents, status, unsaved = _live(result), result.status, self._unsaved
        contents.store, summary = self._store, contents.summary
        with self._lock:
            if unsaved:  # Ctrl-C has struck a write, which must be made again as it was
                self._flush(self._commits_here)
            self._is_open, writer.listener = False, None
            self._outbox.take(unsaved)
            self._bytes_written += len(unsaved[0].facts) if unsaved else 0
            is_handed_on = self.hands_on and status is Status.Cancelled
            how = summary.to_json(), self._output(result), ms_until(summary.wakes_at)
            # A run may pause very often, and its overview takes longer the more it has done.
            overview = "" if status is Status.Paused else overview_json(contents, not self.history)
            ending = Ending(Status.Queued if is_handed_on else status, *how, self.is_synced_later, overview)
            if unsaved:
                change = self._change(unsaved.pop(), ending)
            else:
                change = Change(ending=ending, states=self.dropped_states)
            if status is Status.Paused and (leftovers := self.pauses.leftovers(summary.pending)):
                change = change._replace(pauses=[*change.pauses, *leftovers])
            return writer.write(change, self._commits_here)

    def _output(self, result: Result) -> str:
        """Returns the output, where keeping it apart spares a reader much, as a batch's later starts."""
        is_of_batch = _live(result).notes and result.status in FINISHED
        if self._bytes_written < LARGE_JOURNAL and not is_of_batch:
            return ""
        output = _live(result).output()
        return dump_json(output) if output.size < max(self._bytes_written // 20, _SMALL_OUTPUT) else ""


def _live(result: Result) -> LiveContents:
    return cast(LiveContents, contents_of(result))


def _overrule(result: Result, status: Status, why: str) -> None:
    result.status = status
    _live(result).overrule(why)


class StoredPauses:
    """Keeps a run's pauses and the store's rows for them in step."""

    def __init__(self, compiled: Compiled, run: Run, unsettled: dict[str, str]) -> None:
        self._fields = compiled.pause_fields
        self._schemas = compiled.answer_schemas
        self._codecs = compiled.codecs.marks if compiled.codecs else None
        self._run = run
        self._unsettled = unsettled
        self._verdicts: dict[str, Verdict] = {}
        self._claims: dict[str, int] = {}

    def waiting(self) -> list[SavedPause]:
        """Returns the pauses that the store has no verdict on."""
        return [
            SavedPause.from_json(text)
            for pause, text in self._unsettled.items()
            if pause not in self._verdicts
        ]

    def take(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            # The store repeats a verdict until it hears that it was acted on, and judges the owner's own
            # answer when that is committed.
            if self._verdicts.get(verdict.pause) != verdict and verdict.pause not in self._claims:
                self._verdicts[verdict.pause] = verdict
                answer = Kept.from_json(verdict.answer) if verdict.answer else None
                self._run.settle_pause(verdict.pause, answer, verdict.given_at)

    def claim(self, pause: str) -> None:
        """Notes that an answer comes with the resume, or raises if the store has a verdict already."""
        if verdict := self._verdicts.get(pause):
            why = "it has been answered already" if verdict.answer else "its deadline has passed"
            raise AnswerRefused(
                f"the answer to `{pause}` was refused: {why}. Resume the run without an answer to it"
            )
        self._claims[pause] = int.from_bytes(os.urandom(7))

    def changes(self, reported: Iterable[tuple[str, str, Any]]) -> Iterator[PauseChange]:
        for pause, kind, details in reported:
            if kind in ("opened", "replaced"):
                node = details["graph"], details["node"]
                more = {
                    "fields": self._fields[node],
                    "schema": self._schemas.get(node),
                    "codecs": self._codecs,
                }
                text = SavedPause(**details | more).to_json()
                if self._unsettled.get(pause) != text or kind == "replaced":
                    self._unsettled[pause] = text
                    yield PauseChange(kind, pause, text, ms_left=ms_until(details["deadline"]))
            elif kind == "refused":
                yield PauseChange(kind, pause, details, self._verdicts[pause].token)
            elif kind == "dropped":
                self._unsettled[pause] = ""
                yield PauseChange(kind, pause)
            else:
                self._unsettled.pop(pause, None)
                token = self._claims.pop(pause, None)
                yield (
                    PauseChange(kind, pause) if token is None else PauseChange("claimed", pause, token=token)
                )

    def leftovers(self, pending: Iterable[SavedPause]) -> list[PauseChange]:
        """Settles the pauses that a paused run did not come to, whose verdicts would wake it for ever."""
        ids = self._unsettled.keys() - {pause.id for pause in pending}
        return [PauseChange("settled", pause) for pause in ids]
