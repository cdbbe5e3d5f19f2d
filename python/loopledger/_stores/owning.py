"""How a run begins, and how a process comes to own one that exists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._errors import InputError, ResumeError, RunCalledOff
from .._results import NewRun, Verdict
from . import events, format1, histories, journal, pauses, runs, starts, tags
from .batching import StatementBatch
from .database import Execute
from .owners import Owner
from .reading import Outset, StoredRun
from .rows import INTERRUPTED, MAX_NAME_LENGTH, QUEUED, RUNNING, indexable, is_run_id, positions
from .runs import Found, Sealed
from .starts import Start
from .writer import Services, Writer


class RunTaken(ResumeError):
    """Someone else has begun this run, or is driving it."""


class RunMissing(ResumeError):
    """The store has no run with this id."""


class Beginning:
    """A new run. Commit `work`, and then take the `writer`, or `drop` it. A queued run has no writer."""

    def __init__(self, services: Services, new: NewRun, *, is_queued: bool = False) -> None:
        run_id = new.run_id
        if not is_run_id(run_id):
            raise InputError(
                f"a stored run's id is a text of 1 to {MAX_NAME_LENGTH} characters without NUL, "
                f"not {run_id!r:.80}"
            )
        self._services, self._start, self._facts = (
            services,
            Start(new.counter, new.definition, new.header),
            new.facts,
        )
        self._addition = addition = new.history and histories.Addition(services.database, new.history)
        self._owner = owner = Owner(services.database)
        self.drop = owner.drop
        # A subclass of `str` may spell itself otherwise under the seal than when it is read back.
        names = str.__str__(run_id), indexable(new.workflow), QUEUED if is_queued else RUNNING
        run = Sealed(*names, owner.token, owner.scope, owner.name, 1, 1, keeps_events=int(is_queued))
        self._run = (addition.named_in(run) if addition else run).on(new.terms)

    def work(self, execute: Execute) -> None:
        database, run_id = self._services.database, self._run.run_id
        if self._run.status == RUNNING:
            self._owner.hold()
            self._run = self._run._replace(owner_scope=self._owner.scope)
        id = runs.insert(database, execute, self._run)
        if id is None:
            raise RunTaken(
                f"the store {database.name} already has a run `{run_id}`. "
                "Resume that run, delete it, or give another `run_id`"
            )
        starts.add(execute, id, run_id, 0, self._start)
        tags.write(execute, id, self._run.tags)
        if self._addition:
            self._addition.work(execute)
        self._id, self._checksum = id, journal.begin(execute, id, run_id, [self._facts])

    def writer(self) -> Writer:
        return Writer(self._services, self._owner, self._id, self._run, self._checksum)


class Taking:
    """A run that exists. Commit `work`, and then take what is `taken`, or `drop` it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._owner = Owner(services.database)
        self.drop = self._owner.drop

    def work(
        self,
        execute: Execute,
        found: Found,
        texts: starts.Texts | None = None,
        outset: Outset | None = None,
        batch: StatementBatch | None = None,
    ) -> None:
        """`found` is locked. With an `outset` there is no owner to fence off, and nothing more to read."""
        database, owner, run_id = self._services.database, self._owner, found.run.run_id
        if found.run.owner != owner.token:  # or else an earlier attempt was committed
            runs.refuse_if_driven(database, found, RunTaken)
            self._before = (
                found.run._replace(status=INTERRUPTED) if found.run.status == RUNNING else found.run
            )
        owner.hold()
        if found.format == 1:
            found = format1.move_over(database, execute, found, owner.token)
        if outset:
            commits, checksum = 1, outset.row[: journal.CHECKSUM_BYTES]
        else:
            position, checksum = journal.fence(database, execute, found.id) or (0, b"")
            if (commits := position - positions(found.id)[0] + 1) <= found.run.commits:
                raise database.damaged(run_id, "steps")
        run = found.run._replace(
            status=RUNNING,
            owner=owner.token,
            owner_scope=owner.scope,
            owner_name=owner.name,
            commits=commits,
            is_cancelled=0,
            sleeps=0,
        )
        write = batch.queue(found.id) if outset and batch else execute
        if not runs.replace(database, write, found.id, found.run, run):
            raise database.damaged(run_id, "the details")
        before = run._replace(status=self._before.status, is_cancelled=self._before.is_cancelled)
        self._stored = StoredRun(database, execute, found._replace(run=before), commits, texts, outset)
        self._row = found.id, run, checksum
        self._events, self._pauses, self._verdicts = 0, dict[str, str](), list[Verdict]()
        if not outset:
            self._events = events.count(execute, found.id) if run.keeps_events else 0
            self._pauses = pauses.unsettled(database, execute, found.id, run_id)
        if self._pauses:
            self._verdicts = pauses.verdicts(database, execute, found.id, run_id)
            pauses.alert_owner(execute, found.id, has_all_verdicts=True)

    def taken(self, *, reads_journal: bool = False) -> tuple[Writer, StoredRun]:
        """The `StoredRun` has the status from before."""
        writer = Writer(self._services, self._owner, *self._row)
        try:
            writer.go_on_from(
                self._before,
                self._stored.last_start,
                self._stored.states,
                self._events,
                self._pauses,
                self._verdicts,
            )
            _ = reads_journal and self._stored.journal
            return writer, self._stored
        except BaseException:
            writer.release()
            raise


def take_over(
    services: Services,
    run_id: str,
    *,
    revives: bool = True,
    patience: float | None = None,
    rehearse: Callable[[StoredRun], Any] | None = None,
) -> tuple[Writer, StoredRun]:
    """`rehearse` is given a run of format 1 before it moves over, and may refuse it by raising."""
    database, taking = services.database, Taking(services)

    def take(execute: Execute) -> None:
        found = runs.lock(database, execute, run_id)
        if found is None:
            raise RunMissing(f"the store {database.name} has no run `{run_id}`")
        if found.run.is_cancelled and not revives:
            raise RunCalledOff(f"run `{run_id}` was cancelled. Only `resume` takes it up again")
        if found.format == 1 and rehearse:
            runs.refuse_if_driven(database, found, RunTaken)
            rehearse(StoredRun(database, execute, found))
        taking.work(execute, found)

    try:
        database.write(take, patience=patience)
        return taking.taken()
    except BaseException:
        taking.drop()
        raise
