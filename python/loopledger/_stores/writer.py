"""The owner's handle on a stored run, and the thread that keeps the owner's claim alive.

A journal has no gaps: once a write has failed, the writer refuses every later one. A successor puts an empty
row at the next position. That *fence* refuses the old owner's next write.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from .._core import checksum, pack_row
from .._driving import KEPT, Promise
from .._errors import InputError, StoreError
from .._results import Change, Fit, Listener, NewRun, Terms, Verdict
from . import chats, loans, news, pauses, runs
from .commits import Commit, Committer, Replaced, refusal
from .database import Database, Sql, Unavailable
from .histories import Addition
from .owners import Presence, new_token
from .reading import JOURNAL, StoredRun, journal_length, state_sum, states_total
from .runs import INTERRUPTED, NEVER, PAUSED, QUEUED, RUNNING, Lane, Row, Start
from .schema import (
    CHECKSUM_BYTES,
    MAX_NAME_LENGTH,
    SEQUENCE_BITS,
    encode,
    indexable,
    is_run_id,
    positions,
    seal,
)

# With the sync itself, this keeps what a power cut can lose to about 50 ms.
SYNC_SECONDS = 0.04


class Writer:
    """Writes one run, as `JournalWriter` describes. Changes that wait for a commit are merged into one."""

    listener: Listener | None = None
    failure: Exception | None = None
    verdicts: Sequence[Verdict] = ()
    last = KEPT
    is_tried = False  # a worker has begun to drive the run
    _replaces: Replaced | None = None
    _before: Row | None = None  # the row as this owner found it
    _last_start: Start | None = None
    _resume: tuple[Start, Terms] | None = None  # still to be stored
    _under_way: tuple[Commit, int, Sequence[Promise]] | None = None  # with its mark, and who waits for it
    _handed_over: Commit | None = None  # that commit, until the committer's thread takes it
    _events = _mark = 0
    _has_had_pauses = False

    def __init__(self, keeper: Keeper, id: int, row: Row, row_seal: int, last_commit: bytes) -> None:
        self._keeper = keeper
        self.id, self.row, self._seal = id, row, row_seal
        self.keeps_events = bool(row.keeps_events)
        self.pauses: dict[str, str] = {}
        self.last_commit, self._length = last_commit, row.commits
        self._state_sums: dict[bytes, int] = {}
        self._waiting: deque[tuple[Change, Promise]] = deque()

    @classmethod
    def beginning(cls, keeper: Keeper, new: NewRun, here: bool) -> Writer:
        """Enters a new run. One that is queued has no owner, and takes no more writes."""
        if not is_run_id(new.run_id):
            raise InputError(
                f"a stored run's id is a text of 1 to {MAX_NAME_LENGTH} characters without NUL, "
                f"not {new.run_id!r:.80}"
            )
        terms, link = new.terms, runs.link_of(Start(new.counter, new.definition, new.header))
        # A subclass of `str` may spell itself otherwise under the seal than when it is read back.
        run_id, name, fit = str.__str__(new.run_id), indexable(new.workflow), terms.fit or Fit(0, 0)
        lane, text = runs.lane_text(name, fit, terms.group), runs.terms_text(terms)
        if new.due_in is None:  # the committer gives it an owner
            row = Row(run_id, name, RUNNING, lane, link.digest, 0, "", text, 0, 1)
        else:
            row = Row(run_id, name, QUEUED, lane, link.digest, new_token(), "", text, 1, 0)
        if trial := terms.trial:  # no worker looks at this lane
            row = row._replace(lane=Lane(0, fit, "").text(), backtest=trial.backtest, original=trial.original)
        if new.arrival:
            row = row._replace(chat=new.arrival.chat, keeps_events=1)
        data, _ = pack_row(encode(run_id), new.facts)
        wakes_in = NEVER if new.due_in is None else max(new.due_in, 0)
        commit = Commit(
            0, row, 0, (0, data, b""), None, True, wakes_in, link, fit.release, arrival=new.arrival
        )
        if new.history:
            commit.history = Addition(new.history)
            commit.row = commit.history.named_in(row)
        writer = cls(keeper, 0, row, 0, b"")
        writer._replaces = commit.replaces = new.replaces
        try:
            writer._submit(commit, 0, Promise(), here)
            return writer
        except BaseException:  # Ctrl-C
            writer.release()
            raise

    def go_on_from(self, before: Row, stored: StoredRun, events: int) -> None:
        """Takes note of what the run had before this owner."""
        self._before, self._events, self._last_start = before, events, stored.last_start
        self._has_had_pauses = bool(self.pauses)
        if before.states_sum:
            encoded = ((encode(name), encode(state)) for name, state in stored.states.items())
            self._state_sums = {name: state_sum(name, state) for name, state in encoded}

    def follows(self, last_commit: bytes) -> bool:
        """Tells a new owner whether the journal had ended with that commit."""
        return self.last_commit == pack_row(last_commit, b"")[1]

    def note_resume(self, counter: int, definition: str, header: str, terms: Terms) -> None:
        """Notes what a resume brings. It is stored with the next step or ending, if there is one."""
        start = Start(counter, definition, header)
        if (self._last_start and start[1:] != self._last_start[1:]) or self.row.on(terms) is not self.row:
            self._resume = start, terms

    def try_append(self, facts: bytes, mark: int) -> bool:
        """Commits a lone step on this thread, in one statement. If it returns False, `write` the step."""
        keeper = self._keeper
        if self._resume or self.failure or mark <= self._mark or not self.last.is_kept:
            return False
        if self._replaces and len(facts) >= loans.SMALLEST:
            return False
        data, last_commit = pack_row(self.last_commit, facts)
        position = (self.id << SEQUENCE_BITS) + self._length
        if not (
            keeper.committer.lets_caller_commit()
            and keeper.database.try_append(position, data, self.last_commit)
        ):
            return False
        self._length, self.last_commit, self._mark = self._length + 1, last_commit, mark
        return True

    def write(self, change: Change, here: bool = False) -> Promise:
        promise, committer = Promise(), self._keeper.committer
        if here and self.last.is_kept and not self.failure and not 0 < change.mark <= self._mark:
            self._submit(self._prepared(change), change.mark, promise, True)
        else:
            try:
                self._waiting.append((change, promise))
            finally:  # Ctrl-C must not leave it waiting for ever
                self.last = promise
                committer.post(self)
        return promise

    def release(self, here: bool = False, also: Callable[[Sql], object] | None = None) -> Promise:
        """Gives the run up without an ending, and does `also` in the same transaction.

        The run is `Interrupted` if it has gone further, or if a worker has tried it. Else it is as it was.
        """
        released = Promise()
        work = partial(self._release, also, released)
        if here and self.last.is_kept and not self._keeper.database.is_reentered():
            work()
        else:
            self.last.then(partial(self._keeper.committer.post, work))
        return released

    def next_commit(self) -> Commit | None:
        """Gives the committer all that waits, as one commit."""
        if commit := self._handed_over:
            self._handed_over = None
        elif self._under_way is None and self._waiting:
            writes = [self._waiting.popleft() for _ in range(len(self._waiting))]
            change, promises = _merged([change for change, _ in writes], self._mark), [w[1] for w in writes]
            try:
                if self.failure:
                    raise type(self.failure)(*self.failure.args)
                self._under_way = (commit := self._prepared(change)), change.mark, promises
            except Exception as error:
                self._fail(error, promises, bool(change.ending))
        return commit

    def settle(self, commit: Commit, error: Exception | None) -> None:
        """Takes note of how a commit went, and tells those who wait for it."""
        assert self._under_way
        _, mark, promises = self._under_way
        if error:
            self._under_way = None
            if commit.is_new:
                self._keeper.presence.drop(commit.row.owner)
            self._fail(error, promises, bool(commit.ending))
        else:
            # Ctrl-C may have all this done twice.
            self.id, self.row, self._seal, self._mark = commit.id, commit.row, commit.seal, mark or self._mark
            if commit.step:
                self._length, self.last_commit = commit.step[0] + 1, bytes(commit.step[1][:CHECKSUM_BYTES])
            if commit.step or commit.ending:
                self._resume = None
            if commit.events:
                self._events = commit.events[0]
            if commit.ending:
                self._let_go()
            elif commit.is_new and commit.row.status == RUNNING:
                self._keeper.add(self)
            elif mark and (listener := self.listener):  # read once: the run's thread may clear it
                listener.committed(mark)
            self._under_way = None
            for promise in promises:
                promise.keep(None)
        if self._waiting:
            self._keeper.committer.post(self)

    def flush_events(self) -> None:
        if listener := self.listener:
            listener.flush_events()

    def fetch_mail(self) -> None:
        """Tells the listener of verdicts, or that the run is no longer ours."""

        def fetch(sql: Sql) -> list[Verdict] | Exception:
            found = runs.get(sql, self.id, lock=True)
            if not found or found.row.owner != self.row.owner or found.row.status == INTERRUPTED:
                return refusal(sql, self.id, self.row)
            return pauses.verdicts(sql, self.id, found.row.run_id) if found.row.status == RUNNING else []

        try:
            mail = self._keeper.database.write(fetch, patience=0)
        except Unavailable:  # the mail stays due
            return
        except StoreError as error:
            mail = error
        if listener := self.listener:
            listener.stop(mail) if isinstance(mail, Exception) else listener.take(mail)

    def _submit(self, commit: Commit, mark: int, promise: Promise, here: bool) -> None:
        """Hands over a commit, when nothing else of this run is under way."""
        committer = self._keeper.committer
        try:
            self._under_way, self.last = (commit, mark, [promise]), promise
            if here and committer.lets_caller_commit():
                committer.commit([(self, commit)])
        finally:
            # That includes a commit which Ctrl-C has struck. It is safe to make again.
            if self._under_way:
                self._handed_over = commit
                committer.post(self)

    def _prepared(self, change: Change) -> Commit:
        facts, _, events, ending, states, pause_changes, history = change
        commit = Commit(self.id, self.row, self._seal, replaces=self._replaces)
        if facts or states or history:
            commit.step = self._length, pack_row(self.last_commit, facts)[0], self.last_commit
        if events:
            commit.events = self._events + events[0], events[1]
        if ending or states or history or pause_changes or self._resume or not facts:
            # All but a plain step must lock the run's row, since the fence does not cover them.
            commit.old, commit.pauses = (self.row, self._seal), pause_changes
            self._has_had_pauses = commit.has_had_pauses = self._has_had_pauses or bool(pause_changes)
            if commit.step or ending:
                commit.row = self._next_row(commit, change)
                commit.seal = seal(*commit.row)
        return commit

    def _next_row(self, commit: Commit, change: Change) -> Row:
        """Returns the run's row after a change, and adds to `commit` what that row speaks of."""
        row, commits = self.row, self._length + bool(commit.step)
        if self._resume:
            start, terms = self._resume
            row, commit.release = row.on(terms), terms.fit.release if terms.fit else 0
            if self._last_start and start[1:] != self._last_start[1:]:
                commit.link = runs.link_of(start, row.start)
                row = row._replace(start=commit.link.digest)
        if change.history:
            commit.history = Addition(change.history)
            row = commit.history.named_in(row)
        if change.states:
            commit.states = [(encode(name), encode(state)) for name, state in dict(change.states).items()]
            self._state_sums.update((name, state_sum(name, state)) for name, state in commit.states)
            row = row._replace(states_sum=states_total(self._state_sums))
        if not change.ending:
            return row._replace(commits=commits)
        status, summary, output, wakes_in, commit.is_synced_later, overview = change.ending
        if self._replaces and len(output) >= loans.SMALLEST:
            output = ""  # it follows from the journal, which may have borrowed it
        summary_data, output_data, overview_data = encode(summary), encode(output), encode(overview)
        summary_sum = checksum(summary_data)
        mixed = checksum(overview_data) ^ summary_sum  # so that it fits no other ending
        commit.ending = bytearray(summary_data), bytearray(output_data), bytearray(overview_data), mixed
        commit.wakes_in = 0 if status == QUEUED else NEVER if wakes_in is None else max(wakes_in, 0)
        return row._replace(
            status=str(status),
            commits=commits,
            summary_sum=summary_sum,
            output_sum=checksum(output_data) if output else 0,
            sleeps=int(wakes_in is not None),
        )

    def _fail(self, error: Exception, promises: Sequence[Promise], was_ending: bool) -> None:
        self.failure = self.failure or error
        try:
            if listener := self.listener:
                listener.stop(self.failure)
        finally:
            if was_ending:
                self._release(None, Promise())
            for promise in promises:
                promise.keep(self.failure)

    def _release(self, also: Callable[[Sql], object] | None, released: Promise) -> None:
        def work(sql: Sql) -> None:
            found = runs.get(sql, self.id, lock=True)
            if found and (found.row.owner, found.row.status) == (self.row.owner, RUNNING):
                row, length = self._before, journal_length(sql, self.id)
                if self.is_tried or row is None or length > found.row.taken_at:
                    row = found.row._replace(status=INTERRUPTED)
                # Whoever takes up a run that sleeps finds out for how long.
                is_due = row.status == QUEUED or (row.status == PAUSED and row.sleeps)
                found = runs.replace(
                    sql, found, row._replace(commits=max(length, found.row.commits)), 0 if is_due else NEVER
                )
                if row.status == PAUSED:
                    pauses.alert_workers(sql, [self.id])
                elif row.status == INTERRUPTED:  # workers take its lease for the time until the next try
                    sql.change("UPDATE loopledger3_runs SET lease_until = NOW WHERE id = ?", self.id)
                if also:
                    also(sql)
                if row.chat:
                    chats.settle(sql, found)
            elif found and found.row.is_cancelled:  # its owner knows now
                sql.change("UPDATE loopledger3_runs SET mail_at = NULL WHERE id = ?", self.id)

        is_abandoned = True
        try:
            if self in self._keeper.writers and not isinstance(self.failure, Unavailable):
                with suppress(Exception):  # the lock, or else the lease, frees the run all the same
                    self._keeper.database.write(work, patience=0 if self.failure else None)
                    is_abandoned = False
        finally:
            self._let_go(is_abandoned)
            released.keep(None)

    def _let_go(self, is_abandoned: bool = False) -> None:
        if self._keeper.writers.pop(self, False):
            self._keeper.presence.drop(self.row.owner, is_abandoned=is_abandoned)
        self.listener = None
        self.failure = self.failure or _ENDED


_ENDED = StoreError("the store takes no more writes for this run: it has ended")


def _merged(changes: Sequence[Change], last_mark: int) -> Change:
    """Joins changes into one, leaving out any that has been given before."""
    new = []
    for change in changes:
        if not 0 < change.mark <= last_mark:
            new.append(change)
            last_mark = change.mark or last_mark
    if len(new) == 1:
        return new[0]
    events = [change.events for change in new if change.events]
    return Change(
        b"".join([change.facts for change in new]),
        last_mark,
        (sum(count for count, _ in events), b"".join([tape for _, tape in events])) if events else None,
        changes[-1].ending,
        [state for change in new for state in change.states],
        [pause for change in new for pause in change.pauses],
        next((change.history for change in reversed(new) if change.history), None),
    )


def fence(sql: Sql, run: int) -> tuple[int, bytes] | None:
    """Fills the position that a run's last owner would write next.

    Returns the journal's new length and its last checksum, or None if the journal is damaged.
    """
    tried = 0
    last_row = (
        f"SELECT position + 1, substr(data, 1, {CHECKSUM_BYTES}) {JOURNAL} ORDER BY position DESC LIMIT 1"
    )
    while rows := sql.rows(last_row, *positions(run)):
        [(position, previous)] = rows
        if position <= tried or not isinstance(previous, bytes):
            break
        data, last_commit = pack_row(previous, b"")
        if sql.change_each(sql.database.append_rows, [(position, data, previous)]):
            return position - positions(run)[0] + 1, last_commit
        tried = position
    return None


class Keeper(news.Service[Collection[int]]):
    """Looks after this process's runs: it syncs the store, renews their leases and fetches their mail."""

    thread_name = "loopledger-store"

    def __init__(self, database: Database) -> None:
        self.database, self.presence = database, Presence(database)
        self.committer = Committer(database, self.presence)
        super().__init__()

    def start_empty(self) -> None:
        super().start_empty()
        self.writers: dict[Writer, bool] = {}
        self._is_ticking = False
        self._next_tick = self._next_renewal = 0.0

    def add(self, writer: Writer) -> None:
        self.writers[writer] = True
        if not self._is_ticking:
            self._is_ticking = True
            self.post(())

    def work(self, items: list[Collection[int]]) -> float | None:
        now, database = time.monotonic(), self.database
        news.subscribe(database.where, self._hear)
        if self.writers and now >= self._next_tick:  # without any, it would open a closed store again
            self._next_tick = now + SYNC_SECONDS
            items.append(self._tick())
        if mail := {id for ids in items for id in ids}:
            self._for_each([w for w in self.writers.copy() if w.id in mail], Writer.fetch_mail)
        if now >= self._next_renewal:
            with suppress(StoreError):  # the next tick tries again, and the runs report a lasting fault
                self._renew()
                self._next_renewal = now + database.lease / 4
        self._is_ticking = False
        if not self.writers:
            self._sync()
            return None
        self._is_ticking = True
        return self._next_tick - time.monotonic()

    def rest(self) -> None:
        news.unsubscribe(self._hear)
        self.presence.rest()

    def _hear(self, items: Collection[int]) -> None:
        if self.writers and min(items) < 0:
            self.post([-item for item in items if item < 0])

    def _tick(self) -> list[int]:
        """Stores new events, and syncs. Returns the ids of the runs that have mail."""
        self._for_each([w for w in self.writers.copy() if w.keeps_events], Writer.flush_events)
        self._sync()
        with suppress(StoreError):
            statement = "SELECT id FROM loopledger3_runs WHERE mail_at <= NOW"
            return [id for (id,) in self.database.run(lambda sql: sql.rows(statement), patience=0)]
        return []

    def _for_each(self, writers: Sequence[Writer], work: Callable[[Writer], None]) -> None:
        for writer in writers:
            if listener := writer.listener:
                try:
                    work(writer)
                except Exception as error:  # the other runs still need this thread
                    listener.stop(error)

    def _sync(self) -> None:
        try:
            self.database.sync()
        except StoreError as error:
            for writer in self.writers.copy():
                writer.failure = writer.failure or error

    def _renew(self) -> None:
        # To wait for a row could deadlock with a group commit, which renews the rows that it changes.
        statement = (
            f"UPDATE loopledger3_runs SET lease_until = {self.database.lease_end}, updated_at = NOW "
            "WHERE id IN (SELECT r.id FROM GIVEN(id, owner) CROSS JOIN loopledger3_runs r "
            f"WHERE r.id = v.id AND r.owner = v.owner AND status = '{RUNNING}' FOR UPDATE SKIP LOCKED)"
        )
        if rows := [(writer.id, writer.row.owner) for writer in self.writers.copy()]:
            self.database.write(lambda sql: sql.change_each(statement, rows), patience=0)
