"""The owner's handle on a stored run.

A journal has no gaps: once a write has failed, the writer refuses every later one. A successor puts an
empty row at the next position, which refuses the old owner's next write.

Each way to write has a form that ends in `_soon`. It returns at once, shares a commit with other runs, and
calls `done` on the store's thread. Those may follow each other without waiting, but a blocking call must not
be made while one is under way. Calls come from one thread at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._core import pack_row
from .._errors import RunCalledOff, StoreError
from .._results import Extras, History, Listener, Status, Terms, Verdict
from . import endings, events, histories, journal, pauses, runs, starts, states, tags
from .commits import Change, Committer, Done, commit
from .database import Database, Execute, Unavailable
from .keeper import Keeper
from .owners import Owner
from .rows import INTERRUPTED, QUEUED, RUNNING, encode, positions, sum_of
from .runs import Sealed
from .starts import Start

States = Sequence[tuple[str, str]]
Work = Callable[[Execute], None]


class Services(NamedTuple):
    """What the runs of one store share."""

    database: Database
    keeper: Keeper
    committer: Committer


def _in_turn(works: Sequence[Work]) -> Work:
    def write(execute: Execute) -> None:
        for work in works:
            work(execute)

    return write


class Writer:
    listener: Listener | None = None
    _before: Sealed | None = None
    _last_start: Start | None = None
    _terms = Terms()
    _events = 0
    _has_pauses = _is_fetching_mail = False
    _owning = True

    def __init__(self, services: Services, owner: Owner, id: int, run: Sealed, checksum: bytes) -> None:
        """`run` is the row as the owner wrote it, `checksum` the last commit's."""
        self._database, self._keeper, self._committer = services
        self.owner = owner
        self.id = id
        self.keeps_events = bool(run.keeps_events)
        self.pauses: dict[str, str] = {}
        self.verdicts: Sequence[Verdict] = ()
        self.failure: Exception | None = None
        self.writes = 0  # how many appends it has taken on
        self._start: Start | None = None  # one that is still to be stored
        self._run = run
        self._checksum = checksum
        self._first_position = self._position = positions(id)[0] + run.commits
        self._state_sums: states.Sums = {}
        self._keeper.add(self)

    def go_on_from(
        self,
        before: Sealed,
        last_start: Start,
        snapshots: dict[str, str],
        events: int,
        pauses: dict[str, str],
        verdicts: Sequence[Verdict],
    ) -> None:
        """What the run had before this owner."""
        self._before, self._events, self.pauses, self.verdicts = before, events, pauses, verdicts
        self._last_start = last_start
        self._state_sums, self._has_pauses = states.sums(states.encoded(snapshots)), bool(pauses)

    @property
    def last_commit(self) -> bytes:
        """Its checksum, which rests on all before it."""
        return self._checksum

    def follows(self, last_commit: bytes) -> bool:
        """For a new owner: whether the journal had ended with that commit."""
        return self._checksum == pack_row(last_commit, b"")[1]

    def note_resume(self, counter: int, definition: str, header: str, terms: Terms = _terms) -> None:
        """What a resume brings. It is stored with the next step, if there is one."""
        start = Start(counter, definition, header)
        if start != self._last_start or self._run.on(terms) != self._run:
            self._start, self._terms = start, terms

    def interruptions(self, counter: int) -> int:
        """How often in a row the run was interrupted, if it now has this many records."""
        if not self._before or self._before.status != INTERRUPTED:
            return 0
        return self._run.recoveries + 1 if self._run.recovered_at == counter else 1

    def note_recovery(self, counter: int) -> None:
        """Stores that a try begins, before it can kill the process."""
        old = self._run
        self._run = new = old._replace(recoveries=self.interruptions(counter), recovered_at=counter)
        commit(self._database, [Change(lambda execute: self._replace(execute, old, new))])

    def append(
        self, facts: bytes, states: States = (), extras: Extras | None = None, history: History | None = None
    ) -> None:
        """Commits facts, and in the same transaction the given executors' snapshots and the extras.

        A `history` must extend the run's own, which so stays in use.
        """
        change = None
        if states or extras or history or self._start or self.failure:
            self._require_no_failure()
            change = self._appending(facts, states, extras, history)
        else:
            position, previous = self._position, self._checksum
            row, checksum = pack_row(previous, facts)
            self._position, self._checksum, self.writes = position + 1, checksum, self.writes + 1
        try:
            # If the quick way fails, the careful one retries, or says what is wrong.
            if change or not self._database.append(position, row, previous):
                commit(self._database, [change or Change(self._inserting(position, row, previous))])
        except Exception as error:
            self.failure = error
            raise
        except BaseException:
            # Ctrl-C came before or after the commit. The run is still whole if the row can be made sure of.
            try:
                change = change or Change(self._inserting(position, row, previous))
                commit(self._database, [change], patience=0)
            except BaseException:
                self._give_up()
            raise

    @property
    def history(self) -> bytes | None:
        return self._run.history

    def append_soon(self, facts: bytes, states: States, extras: Extras | None, done: Done) -> None:
        def note_failure(error: Exception | None) -> None:
            self.failure = self.failure or error
            done(error and self.failure)

        if self.failure:
            self.writes += 1
            return done(self.failure)
        try:
            self._committer.submit(self._appending(facts, states, extras), note_failure)
        except BaseException:
            self._give_up()
            raise

    def finish(
        self, status: str, summary: str, output: str | None = None, wakes_in: int | None = None
    ) -> None:
        """Records how the run ended, syncs, and gives the run up. `wakes_in` is in ms."""
        try:
            self._require_no_failure()
            commit(self._database, [self._finishing(status, summary, output, wakes_in)])
            self._let_go()
        finally:
            self.release()

    def finish_soon(
        self, status: str, summary: str, output: str | None, wakes_in: int | None, done: Done
    ) -> None:
        def give_up(error: Exception | None) -> None:
            error = error and (self.failure or error)
            if error:
                return self.release_soon(lambda _: done(error))
            self._let_go()
            done(None)

        if self.failure:
            return give_up(self.failure)
        self._committer.submit(self._finishing(status, summary, output, wakes_in), give_up)

    def release(self) -> None:
        """Gives the run up with the status it had, or as interrupted if it has gone further since."""
        if self._owning:
            try:
                with suppress(StoreError):  # the dropped lock, or else the lease, frees the run all the same
                    patience = 0 if isinstance(self.failure, StoreError) else None
                    commit(self._database, [Change(self._release)], patience=patience)
            finally:
                self._let_go()

    def release_soon(self, done: Done) -> None:
        def let_go(error: Exception | None) -> None:
            self._let_go()
            done(None)

        if self._owning and not isinstance(self.failure, Unavailable):
            self._committer.submit(Change(self._release), let_go)
        else:
            let_go(None)

    def fetch_mail(self) -> None:
        """Tells the listener of verdicts, or that the run is no longer ours. Any thread may ask."""
        if self._is_fetching_mail or not (listener := self.listener):
            return
        mail: list[Verdict] | Exception = []

        def fetch(execute: Execute) -> None:
            nonlocal mail
            if not (run := self._own_row(execute)):
                mail = self._refusal(execute)
            elif run.status == RUNNING:
                mail = pauses.verdicts(self._database, execute, self.id, run.run_id)
                pauses.alert_owner(execute, self.id, has_all_verdicts=True)

        def deliver(error: Exception | None) -> None:
            self._is_fetching_mail = False
            if isinstance(error, Unavailable) or not self._owning:
                return
            if isinstance(outcome := error or mail, Exception):
                listener.stop(outcome)
            else:
                listener.take(outcome)

        self._is_fetching_mail = True
        self._committer.submit(Change(fetch), deliver)

    def _inserting(self, position: int, row: bytearray, previous: bytes) -> Work:
        def insert(execute: Execute) -> None:
            self._require_no_failure()
            if not self._database.insert_row(execute, position, row, previous) and not (
                # An earlier attempt may have been committed.
                (found := journal.checksum_at(execute, position))
                and row.startswith(found)
                and self._own_row(execute)
            ):
                raise self._refusal(execute)

        return insert

    def _appending(
        self, facts: bytes, snapshots: States, extras: Extras | None, history: History | None = None
    ) -> Change:
        position, checksum = self._position, self._checksum
        is_step = bool(facts or snapshots or not extras)
        works, encoded = [], states.encoded(dict(snapshots)) if snapshots else {}
        addition = history and histories.Addition(self._database, history)
        if is_step and (snapshots or addition or self._start):
            self._state_sums = {**self._state_sums, **states.sums(encoded)}
            run = self._run._replace(states_sum=states.total(self._state_sums))
            works.append(self._updating(addition.named_in(run) if addition else run, position + 1))
        elif extras and (extras.pauses or not is_step):
            works.append(self._require_ownership)
        if is_step:
            row, checksum = pack_row(checksum, facts)
            works.append(self._inserting(position, row, self._checksum))
        if addition:
            works.append(addition.work)
        if encoded:
            works.append(lambda execute: states.write(execute, self.id, encoded))
        if extras:
            works.append(self._adding(extras, position if facts else None))
        self._position, self._checksum, self.writes = position + is_step, checksum, self.writes + 1
        work = _in_turn(works) if len(works) > 1 else works[0]
        return Change(work, False, None if addition else self.owner.token)

    def _adding(self, extras: Extras, step: int | None) -> Work:
        count, tape = extras.events or (0, b"")
        self._events = last_event = self._events + count
        self._has_pauses |= bool(extras.pauses)

        def add(execute: Execute) -> None:
            for change in extras.pauses:
                pauses.apply(self._database, execute, self.id, self._run.run_id, change)
            if any(change.ms_left is not None or change.kind == "refused" for change in extras.pauses):
                pauses.alert_owner(execute, self.id)
            if count:
                events.add(execute, self.id, last_event, tape, step)

        return add

    def _finishing(self, status: str, summary: str, output: str | None, wakes_in: int | None) -> Change:
        ending = encode(summary), None if output is None else encode(output)
        run = self._run._replace(
            status=str(status),
            summary_sum=sum_of(ending[0]),
            output_sum=sum_of(ending[1]),
            sleeps=int(wakes_in is not None),
            recoveries=self._run.recoveries if status == QUEUED else 0,
        )
        update = self._updating(run, self._position, 0 if status == QUEUED else wakes_in)
        last = self._position - 1

        def write(execute: Execute) -> None:
            update(execute)
            if not journal.is_whole(self._database, execute, self._first_position - 1, last):
                raise self._refusal(execute)
            endings.write(execute, self.id, *ending)
            if self._has_pauses and status == Status.Paused:
                pauses.alert_workers(execute, self.id)
            elif self._has_pauses and status != QUEUED:
                pauses.void(execute, self.id)

        return Change(write, True, self.owner.token)

    def _updating(self, run: Sealed, end: int, wakes_in: int | None = None) -> Work:
        """Work that makes `run` the row, with the journal's new `end` and any start that is noted."""
        old, start = self._run, self._start
        new = run._replace(commits=end - positions(self.id)[0], starts=old.starts + (start is not None))
        new = new.on(self._terms) if start else new

        def update(execute: Execute) -> None:
            self._replace(execute, old, new, wakes_in)
            if start:
                starts.add(execute, self.id, new.run_id, old.starts, start)
            if new.tags != old.tags:
                tags.write(execute, self.id, new.tags)

        self._run, self._start = new, None
        return update

    def _replace(self, execute: Execute, old: Sealed, new: Sealed, wakes_in: int | None = None) -> None:
        self._require_no_failure()
        if not runs.replace(self._database, execute, self.id, old, new, wakes_in):
            raise self._refusal(execute)

    def _release(self, execute: Execute) -> None:
        run = self._own_row(execute)
        if run is None:  # if it was cancelled, that has now arrived
            execute(
                "UPDATE loopledger2_runs SET mail_at = NULL WHERE id = ? AND is_cancelled = 1", (self.id,)
            )
        elif run.status == RUNNING:
            end, before = positions(self.id)[0] + journal.length(execute, self.id), self._before
            left = run._replace(status=INTERRUPTED)
            if before and end == self._first_position:
                left = run._replace(
                    status=before.status, is_cancelled=before.is_cancelled, sleeps=before.sleeps
                )
            # Whoever takes up a run that sleeps finds out for how long.
            is_due = left.status in (QUEUED, INTERRUPTED) or (left.status == Status.Paused and left.sleeps)
            runs.replace(self._database, execute, self.id, run, left, 0 if is_due else None)
            if left.status == Status.Paused:
                pauses.alert_workers(execute, self.id)

    def _let_go(self) -> None:
        self._keeper.remove(self)
        self.owner.drop()
        self._owning, self.listener = False, None
        self.failure = self._database.error(
            f"takes no more writes for run `{self._run.run_id}`: it has ended"
        )

    def _give_up(self) -> None:
        self.failure = self._database.error(f"was interrupted in a write for run `{self._run.run_id}`")

    def _require_no_failure(self) -> None:
        if self.failure:
            kind = type(self.failure) if isinstance(self.failure, RunCalledOff) else StoreError
            raise kind(*self.failure.args)

    def _require_ownership(self, execute: Execute) -> None:
        self._require_no_failure()
        statement = f"SELECT 1 FROM loopledger2_runs WHERE id = ? AND owner = ? {self._database.for_update}"
        if not self._database.finds(execute, statement, (self.id, self.owner.token)):
            raise self._refusal(execute)

    def _own_row(self, execute: Execute) -> Sealed | None:
        found = runs.lock(self._database, execute, self._run.run_id)
        return found.run if found and (found.id, found.run.owner) == (self.id, self.owner.token) else None

    def _refusal(self, execute: Execute) -> Exception:
        run_id = self._run.run_id
        found = runs.lock(self._database, execute, run_id)
        if found and found.id == self.id and found.run.is_cancelled:
            return RunCalledOff("the run was cancelled")
        if self._own_row(execute):
            return self._database.error(
                f"has lost steps of run `{run_id}` that it had committed, as after a failover to a replica "
                "that lags. Resume the run: it goes on from the last step that is there"
            )
        return self._database.error(
            f"refused a write for run `{run_id}`: this process's lease ran out, "
            "and another has taken over or deleted the run; "
            "or the store was set back to before this process began it"
        )
