"""Carries a run's facts to its store, and the store's news to the run.

A blocking run writes on the thread that made the step, which is quickest. A run that must not wait for its
store, because it has an event loop or a timeout, *shares* the commits of the store's own thread.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from .._compile import Compiled
from .._core import Run, dump_json
from .._driving import GRACE_SECONDS, Blocking, Promise, Soon, Until, Waiting, asyncio_part, block
from .._errors import AnswerAtStake, InputError, LoopledgerError, RunCalledOff
from .._once import shared_property
from .._results import (
    FINISHED,
    LARGE_JOURNAL,
    LiveContents,
    Result,
    RunHeader,
    SavedPause,
    Status,
    contents_of,
)
from .._results.journals import Extras, History, Journals, JournalWriter, NewRun, Terms, Verdict
from .stored_pauses import StoredPauses, ms_until

if TYPE_CHECKING:
    from .._core import Outbox, SeatState, Unsaved

States = list[tuple[str, str]]

_SMALL_OUTPUT = 16 * 1024


def _live(result: Result) -> LiveContents:
    return cast(LiveContents, contents_of(result))


class Recorder:
    is_on_loop = False  # the run's caller is a task
    hands_on = False  # a run that is stopped here goes on under another worker
    history: History | None = None  # of a chat's run
    arrival: Any = None  # likewise
    _outbox: Outbox
    _writer: JournalWriter | None = None
    _beginning: Promise | None = None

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
        self._compiled = compiled
        self._run = run
        self._store = store
        self._header = header
        self._terms = terms
        self._lock = threading.RLock()
        self._unsaved: list[Unsaved] = []
        # Each step reads these, and would find a default of the class more slowly.
        self.dropped_states: Sequence[tuple[str, str]] = ()  # put aside by `fresh`, to be stored as null
        self._last_commit: Promise | None = None
        self._failure: Exception | None = None
        self._is_open = True
        self._writes = 0  # the writer's, before the first of `_unsaved`
        self._bytes_written = 0
        self._is_new = writer is None
        self._deadline = None if terms.timeout is None else time.monotonic() + terms.timeout
        self._shares = terms.timeout is not None or compiled.roster.has_async
        if writer:
            writer.note_resume(run.report.counter, compiled.source.redacted_text(), header.to_json(), terms)
            self._attach(writer)
            self.pauses.take(writer.verdicts)

    @shared_property
    def pauses(self) -> StoredPauses:
        return StoredPauses(self._compiled, self._run, self._writer.pauses if self._writer else {})

    def claim(self, pause: SavedPause) -> None:
        """For an answer that comes with the resume. A store that has the run judges it."""
        if self._is_new and (ms_left := ms_until(pause.deadline)) is not None and ms_left <= 0:
            self.pauses.take([Verdict(pause.id, 0, None)])
        self.pauses.claim(pause.id)

    def new_run(self) -> NewRun:
        """Returns the run as it is entered in a store."""
        compiled, history, report = self._compiled, self.history, self._run.report
        texts = self._header.to_json(), compiled.source.redacted_text()
        facts = report.facts(history and history.messages)
        return NewRun(
            self._run.id, compiled.name, *texts, facts, report.counter, self._terms, history, self.arrival
        )

    def move_to_loop(self) -> None:
        self.is_on_loop = self._shares = True

    def begin(self) -> Waiting[None]:
        """It ends early if the run does."""
        if self._writer is None:
            new = self.new_run()
            if not self._shares:
                self._attach(self._store._begin(new))
            else:
                beginning = Promise()
                self._store._begin_soon(new, beginning.keep)
                self._beginning = beginning
                beginning.then(self._run.driver.wake)
                yield Until(lambda: beginning.is_kept)
                if not beginning.is_kept:
                    return
                self._beginning = None
                if isinstance(beginning.outcome, Exception):
                    raise beginning.outcome
                self._attach(beginning.outcome)
            if self._compiled.roster.seats and (states := self._states(self._run.report.seats())):
                self._append(b"", states, None)
                self._writes += 1
        if self._writer:
            self._writer.listener = self

    def _attach(self, writer: JournalWriter) -> None:
        self._writer, self._writes = writer, writer.writes
        self._outbox = self._run.record_to(self, writer.keeps_events)
        self._shares |= writer.keeps_events

    def take(self, verdicts: Sequence[Verdict]) -> None:
        self.pauses.take(verdicts)

    def stop(self, error: Exception) -> None:
        self._failure = self._failure or error
        if isinstance(error, RunCalledOff):
            self._run.cancel(str(error), True)
        else:
            self._run.abort(error, False)

    def flush(self) -> Promise | None:
        """Writes all facts so far. If that goes on elsewhere, the promise is kept when they are stored."""
        with self._lock:
            writer, unsaved = self._writer, self._unsaved
            if writer is None or not self._is_open:
                return None
            self._outbox.take(unsaved)
            while unsaved:
                each = unsaved[0]
                if writer.writes == self._writes:  # or else Ctrl-C came just after it was written
                    facts = each.facts
                    if each.seats or each.pauses or each.events or self.dropped_states or self._shares:
                        self._append(facts, self._states(each.seats), self._extras(each), each.mark)
                        self.dropped_states = ()
                    elif not self._failure:
                        try:
                            writer.append(facts)
                        except LoopledgerError as error:
                            self.stop(error)
                    self._bytes_written += len(facts)
                if not self._shares:
                    self._outbox.committed(each.mark)
                del unsaved[:1]  # it is gone already if `stop` led to another flush
                self._writes = writer.writes
            last = self._last_commit
        return None if last is None or last.is_kept else last

    def commit(self) -> None:
        """Returns when all facts so far are stored. If that fails, the run is stopped.

        On the run's event loop it does not wait: the call that asked is held back when it next awaits.
        """
        if (commit := self.flush()) and not self._is_on_own_loop():
            block(Soon(commit, self._patience()))

    def commit_soon(self) -> Awaitable[None] | None:
        if not self._shares:
            return self._commit_on_thread()
        commit = self.flush()
        return asyncio_part().until_kept(commit, self._patience()) if commit else None

    async def _commit_on_thread(self) -> None:
        await asyncio_part().on_thread(self.commit)

    def _is_on_own_loop(self) -> bool:
        loop = "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop()
        return bool(loop) and loop is self._run.driver.loop()

    def _patience(self) -> float | None:
        """The store has a moment beyond the timeout, so that it can record that too."""
        return self._deadline and max(self._deadline - time.monotonic(), 0) + GRACE_SECONDS

    def _extras(self, unsaved: Unsaved) -> Extras | None:
        if not unsaved.pauses and not unsaved.events:
            return None
        return Extras(list(self.pauses.changes(unsaved.pauses)) if unsaved.pauses else (), unsaved.events)

    def _append(self, facts: bytes, states: States, extras: Extras | None, mark: int = 0) -> None:
        assert self._writer
        if self._shares:
            commit = Promise()
            self._writer.append_soon(facts, states, extras, partial(self._appended, commit, mark))
            self._last_commit = commit
        elif not self._failure:
            try:
                self._writer.append(facts, states, extras)
            except LoopledgerError as error:
                self.stop(error)

    def _appended(self, commit: Promise, mark: int, error: Exception | None) -> None:
        try:
            self.stop(error) if error else self._outbox.committed(mark)
        finally:
            commit.keep(error)

    def _output(self, result: Result) -> str | None:
        """It is kept apart only where that spares a reader much: a batch reads it at each later start."""
        is_of_batch = _live(result).notes and result.status in FINISHED
        if self._bytes_written < LARGE_JOURNAL and not is_of_batch:
            return None
        output = _live(result).output()
        is_small = output.size < max(self._bytes_written // 20, _SMALL_OUTPUT)
        return dump_json(output) if is_small else None

    def _states(self, seats: list[SeatState] | None) -> States:
        if not seats:
            return [*self.dropped_states]
        states = {name: dump_json(state) for name, state in self._compiled.roster.states(seats).items()}
        return [*(dict(self.dropped_states) | states).items()]

    def finish(
        self, result: Result | None, raised: BaseException | None, *, waits: bool = True
    ) -> Waiting[BaseException | None]:
        """Stores how the run ended, and gives it up. Returns what the caller should raise."""
        if self._writer is None and self._beginning is None:
            return raised
        # A refused answer leaves the stored run as it was.
        is_refused = isinstance(raised, InputError | AnswerAtStake)
        is_in_haste = not is_refused and (result is None or not isinstance(raised, Exception | None))
        if is_refused or (self.hands_on and raised):
            result = None
        ending = Promise()
        if beginning := self._beginning:
            self._beginning = None
            beginning.then(lambda: self._end_late(beginning.outcome, result, ending))
        else:
            self._end(result, ending)
        if not waits:
            return raised
        if not ending.is_kept:
            yield Soon(ending, GRACE_SECONDS if is_in_haste else self._patience())
        if is_refused and self._is_new and ending.is_kept:
            yield Blocking(partial(self._store.delete, self._run.id))
        failure = self._failure or ending.outcome
        if result is None or raised:
            return raised
        if isinstance(failure, RunCalledOff):
            self._overrule(result, Status.Cancelled, str(failure))
            return None
        if not ending.is_kept and result.status is not Status.Timeout:
            self._overrule(
                result,
                Status.Timeout,
                f"the run came to {result.status}, but its store did not take that before the timeout. "
                f"It is tried for a while yet; if that fails, resume run `{self._run.id}`",
            )
        return failure

    def _overrule(self, result: Result, status: Status, why: str) -> None:
        result.status = status
        _live(result).overrule(why)

    def _end_late(self, writer: Any, result: Result | None, ending: Promise) -> None:
        """The run was over before the store had entered it."""
        if isinstance(writer, Exception):
            return ending.keep(writer)
        self._attach(writer)
        self._end(result, ending)

    def _end(self, result: Result | None, ending: Promise) -> None:
        writer = self._writer
        assert writer
        try:
            if result is None:
                return writer.release_soon(ending.keep) if self._shares else ending.keep(None)
            contents = _live(result)
            contents.store, summary = self._store, contents.summary
            self.flush()
            is_paused = result.status is Status.Paused
            leftovers = self.pauses.leftovers(summary.pending) if is_paused else ()
            with self._lock:
                self._is_open = False
            if self.dropped_states or leftovers:
                self._append(b"", list(self.dropped_states), Extras(leftovers))
            contents.last_commit = writer.last_commit
            status = "Queued" if self.hands_on and result.status is Status.Cancelled else result.status.value
            how = status, summary.to_json(), self._output(result), ms_until(summary.wakes_at)
            if self._shares:
                return writer.finish_soon(*how, ending.keep)
            writer.finish(*how)
            ending.keep(None)
        except LoopledgerError as error:
            self._failure = self._failure or error
            writer.release_soon(ending.keep) if self._shares else ending.keep(None)
        finally:
            with self._lock:
                self._is_open = False
            if not self._shares:
                writer.release()
