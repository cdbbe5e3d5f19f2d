"""`Store`: what users ask of stored runs, and how the engine begins one or takes one over."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .._core import Record
from .._definition import whole_number
from .._driving import asyncio_part
from .._errors import InputError, ResumeError
from .._once import shared_property
from .._results import NewRun, Result, stored_result
from . import deleting, finding, owning, reading, runs, steering, superseding
from .commits import Change, Committer, commit
from .database import Execute
from .definitions import definition_of
from .keeper import Keeper
from .location import database_at, locate
from .pauses import PendingPause
from .queue import Fit, Queue
from .reading import StoredRun
from .rows import RunInfo, indexable
from .runs import Found
from .tags import Condition
from .writer import Services, Writer

if TYPE_CHECKING:
    from datetime import datetime, timedelta

    from .events import AnyStoredEvent
    from .following import Follower

T = TypeVar("T")
Tags = Mapping[str, str] | None

DEFAULT_LEASE = 30.0
_MAX_LEASE = 86_400
_MAX_OPEN_STORES = 8


class Store:
    """The runs in a SQLite file or a PostgreSQL database. The file or the tables are made if need be.

    `lease` is how many seconds a run's owner may stay silent before another process can take the run
    over, and how long a locked or unreachable database is waited for. The methods whose names start with
    `a` are for an event loop.
    """

    def __init__(self, where: str | os.PathLike[str], *, lease: float = DEFAULT_LEASE) -> None:
        if isinstance(lease, bool) or not isinstance(lease, int | float) or not 0 < lease <= _MAX_LEASE:
            raise InputError(f"`lease` is a number of seconds above 0 and up to {_MAX_LEASE}, not {lease!r}")
        self._set_up(locate(where), lease)
        self._connect()

    def _set_up(self, location: str, lease: float) -> None:
        self._database = database = database_at(location, lease)
        self._services = Services(database, Keeper(database), Committer(database))
        self._has_connected = False

    def _connect(self) -> None:
        if not self._has_connected:
            self._database.query("SELECT 1")
            self._has_connected = True

    def __repr__(self) -> str:
        return f"Store({self._database.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_store, (self._database.where, self._database.lease)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the store's connections. They are opened again if it is used again."""
        self._database.close()

    def runs(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        tags: Tags = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """The stored runs, newest first."""
        statuses = None if status is None else [status]
        return finding.find_runs(self._database, statuses, workflow, tags, whole_number(limit))

    async def aruns(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        tags: Tags = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        return await self._later(partial(self.runs, status=status, workflow=workflow, tags=tags, limit=limit))

    def pending(
        self,
        run_id: str | None = None,
        *,
        workflow: str | None = None,
        tags: Tags = None,
        limit: int | None = None,
    ) -> list[PendingPause]:
        """The pauses that can be answered now, oldest first."""
        return finding.find_pauses(self._database, run_id, workflow, tags, whole_number(limit))

    async def apending(
        self,
        run_id: str | None = None,
        *,
        workflow: str | None = None,
        tags: Tags = None,
        limit: int | None = None,
    ) -> list[PendingPause]:
        return await self._later(partial(self.pending, run_id, workflow=workflow, tags=tags, limit=limit))

    def answer(self, run_id: str, answer: Any, *, pause: str) -> None:
        """Keeps the answer for the run's owner, a worker or the next `resume`. A late one raises."""
        steering.answer(self._database, run_id, pause, answer)

    async def aanswer(self, run_id: str, answer: Any, *, pause: str) -> None:
        await self._later(partial(self.answer, run_id, answer, pause=pause))

    def cancel(self, run_id: str) -> None:
        """Ends a queued, running or paused run as `Cancelled`. Only `resume` takes it up again."""
        steering.cancel(self._database, run_id)

    async def acancel(self, run_id: str) -> None:
        await self._later(partial(self.cancel, run_id))

    def wait(self, run_id: str, *, timeout: float | None = None) -> Result:
        """The result, once the run has ended or waits only for answers. Raises `TimeoutError`."""
        return self._follower.result(run_id, timeout)

    async def await_result(self, run_id: str, *, timeout: float | None = None) -> Result:
        return await self._follower.aresult(run_id, timeout)

    def events(self, run_id: str, *, after: int | str | None = None) -> Iterator[AnyStoredEvent]:
        """A started run's events beyond the id `after`, and then live, until `wait` would return."""
        return self._follower.events(run_id, after)

    def aevents(self, run_id: str, *, after: int | str | None = None) -> AsyncIterator[AnyStoredEvent]:
        return self._follower.aevents(run_id, after)

    def find(self, prefix: str | None = None) -> str:
        """The id of the run that `prefix` is, or is the start of. With no prefix, of the newest run."""
        if prefix is None:
            for run in self.runs(limit=1):
                return run.run_id
            raise self._database.error("has no runs")
        if not isinstance(prefix, str) or not prefix:
            raise InputError(f"a run is found by its id or the start of it, not by {prefix!r}")
        following = self._database.read(
            lambda execute: runs.ids_from(self._database, execute, indexable(prefix), 5)
        )
        matches = [run_id for run_id in following if run_id.startswith(prefix)]
        if not matches:
            raise self._database.error(f"has no run whose id starts with `{prefix}`")
        if len(matches) > 1 and matches[0] != prefix:
            raise self._database.error(
                f"has several runs whose ids start with `{prefix}`, such as {', '.join(matches)}. "
                "Give more of the id"
            )
        return matches[0]

    def result(self, run_id: str) -> Result:
        """The run's result, or what it has done so far."""
        return stored_result(self._load(run_id), self)

    async def aresult(self, run_id: str) -> Result:
        return await self._later(partial(self.result, run_id))

    def definition(self, run_id: str, record: Record | str | None = None) -> str:
        """The workflow's text, without its secrets.

        It is the one that the run began with, or that made a `record`, which may be given by its short id.
        """
        stored = self._load(run_id)
        return stored.starts[0].definition if record is None else definition_of(stored, record)

    def delete(self, run_id: str) -> None:
        """Removes a run, which must not be running."""
        deleting.delete(self._database, run_id)

    def prune(
        self,
        *,
        before: datetime | timedelta | int | None = None,
        status: str | Collection[str] | None = None,
        tags: Tags = None,
    ) -> int:
        """Deletes the runs that match all that is given, and says how many.

        `before` is a time or an age, of a run's last change. Without `status`, only runs that have ended go.
        Stored chats and their runs go only if `status` has `Paused`, or if the chat was cancelled.
        """
        return deleting.prune(self._database, before, status, tags)

    @shared_property
    def _follower(self) -> Follower:
        from .following import Follower

        return Follower(self._database, self._later, lambda stored: stored_result(stored, self))

    def _later(self, work: Callable[[], T]) -> Awaitable[T]:
        future: Awaitable[T] = asyncio_part().on_store_thread(work, self._database)
        return future

    def _begin(self, run: NewRun) -> Writer:
        beginning = owning.Beginning(self._services, run)
        try:
            self._database.write(beginning.work)
            return beginning.writer()
        except BaseException:
            beginning.drop()
            raise

    def _begin_soon(self, run: NewRun, done: Callable[[Writer | Exception], None]) -> None:
        """Like `_begin`, but it returns at once, and `done` is called on the store's thread."""
        beginning = owning.Beginning(self._services, run)

        def hand_over(error: Exception | None) -> None:
            if error:
                beginning.drop()
            done(error or beginning.writer())

        self._services.committer.submit(Change(beginning.work), hand_over)

    def _enqueue(self, run: NewRun) -> str:
        commit(
            self._database,
            [Change(owning.Beginning(self._services, run, is_queued=True).work, is_result=True)],
        )
        return run.run_id

    def _take_over(self, run_id: str, **how: Any) -> tuple[Writer, StoredRun]:
        """Makes this process the run's owner. The `StoredRun` has the status from before that."""
        return owning.take_over(self._services, run_id, **how)

    def _delete_chat(self, id: str) -> bool:
        return deleting.delete_chat(self._database, id)

    def _discard(self, run_ids: Collection[str]) -> None:
        deleting.discard(self._database, run_ids)

    def _queue(self, fits: Collection[Fit]) -> Queue:
        return Queue(self._services, fits)

    def _load(self, run_id: str) -> StoredRun:
        return reading.load(self._database, run_id)

    def _load_if_there(self, run_id: str) -> StoredRun | None:
        return reading.load_if_there(self._database, run_id)

    def _load_own(self, run_id: str, workflow: str) -> StoredRun | None:
        """None if there is no such run. Raises if it is another workflow's."""
        if stored := reading.load_if_there(self._database, run_id):
            self._require_own(run_id, stored.workflow, workflow)
        return stored

    def _ids_of_length(self, workflow: str, length: int) -> list[str]:
        condition = Condition("workflow = ? AND length(run_id) = ?", (indexable(workflow), length))
        found = self._database.read(lambda execute: runs.newest(self._database, execute, condition, None))
        return [each.run.run_id for each in found]

    def _supersede(self, stored: StoredRun) -> None:
        superseding.supersede(self._database, stored)

    def _is_unused(self, run_id: str) -> bool:
        return superseding.is_unused(self._database, run_id)

    def _last_superseded(self, run_id: str) -> str | None:
        return superseding.last_superseded(self._database, run_id)

    def _status_of(self, run_id: str, workflow: str) -> str | None:
        """None if there is no such run. A batch must not take another workflow's result for its own."""
        database = self._database

        def read(execute: Execute) -> list[tuple[Found, str]]:
            found = runs.find(database, execute, run_id)
            return [(found, found.run.workflow)] if found else []

        for status, _, name in runs.observe(database, lambda: database.run(read)):
            self._require_own(run_id, name, workflow)
            return status
        return None

    def _require_own(self, run_id: str, stored_name: str, workflow: str) -> None:
        if stored_name != indexable(workflow):
            raise ResumeError(
                f"run `{run_id}` in the store {self._database.name} belongs to the workflow `{stored_name}`, "
                f"not to `{workflow}`. Give each workflow its own keys, or its own store"
            )


_open_stores: dict[tuple[str, float], Store] = {}


def open_store(where: Store | str | os.PathLike[str], *, connect: bool = True) -> Store:
    """The store that a `store=` option names. The last few stay open, so that this is cheap.

    Without `connect` this waits for nothing, and a fault shows when the store is first used.
    """
    if isinstance(where, Store):
        return where
    store = _shared_store(locate(where), DEFAULT_LEASE, connect)
    if connect:
        store._connect()
    return store


def _shared_store(location: str, lease: float, may_wait: bool = True) -> Store:
    store = _open_stores.get((location, lease))
    if store and store._database.is_replaced(wait=may_wait):
        store.close()
        _open_stores.pop((location, lease), None)
        store = None
    if store is None:
        store = Store.__new__(Store)
        store._set_up(location, lease)
        store = _open_stores.setdefault((location, lease), store)
        for oldest in list(_open_stores)[:-_MAX_OPEN_STORES]:
            with suppress(KeyError):
                del _open_stores[oldest]  # it closes when its last run lets go of it
    return store
