"""`Store`, through which users read and steer stored runs. The repository does the work."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypedDict, TypeVar, Unpack

from .._core import Record
from .._definition import whole_number
from .._driving import asyncio_part
from .._errors import InputError
from .._results import Result, Status, StoredContents, record_number, stored_result
from .._runs import checked_tags
from .._workflow import Workflow, compiled_of
from .backtests import BacktestInfo
from .chats import ChatInfo
from .following import is_at_rest
from .listing import Filter
from .pauses import PendingPause
from .queue import RunCounts
from .repository import DEFAULT_LEASE, Repository, locate, shared_repository
from .runs import PAUSED, RUNNING, UNDER_WAY, RunInfo
from .runset import RunSet
from .schema import is_run_id
from .selection import Selection

if TYPE_CHECKING:
    from .events import AnyStoredEvent

T = TypeVar("T")
Tags: TypeAlias = Mapping[str, str] | None
Time: TypeAlias = datetime | timedelta | int | None

STATUSES = tuple(map(str, Status))

_ENDED = [status for status in STATUSES if status not in (*UNDER_WAY, PAUSED)]
_MAX_LEASE = 86_400
# A smaller number was probably given in seconds.
_EARLIEST_MS = 10**11


class _RunsOptions(TypedDict, total=False):
    status: str | None
    workflow: str | None
    tags: Tags
    since: Time
    until: Time
    after: str | None
    limit: int | None
    backtest: str | None


class Store:
    """The runs in a SQLite file or a PostgreSQL database. The file or the tables are made if need be.

    Args:
        where: A file's path, or a `postgresql://` URL.
        lease: How many seconds a run's process may stay silent before another takes the run over, and
            how long to wait for a database that is locked or unreachable.
        migrate: Whether to bring a store of an older release up to date at once.

    Raises:
        StoreError: From any method, if the database can't be used or a run id is unknown.
    """

    def __init__(
        self, where: str | os.PathLike[str], *, lease: float = DEFAULT_LEASE, migrate: bool = False
    ) -> None:
        if isinstance(lease, bool) or not isinstance(lease, int | float) or not 0 < lease <= _MAX_LEASE:
            raise InputError(f"`lease` is a number of seconds above 0 and up to {_MAX_LEASE}, not {lease!r}")
        self._repository = Repository(locate(where), lease)
        if migrate:
            self._repository.database.migrate()
        self._repository.database.query("SELECT 1")

    def __repr__(self) -> str:
        return f"Store({self._repository.database.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the store's connections. They are opened again if it is used again."""
        self._repository.close()

    def runs(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        tags: Tags = None,
        since: Time = None,
        until: Time = None,
        after: str | None = None,
        limit: int | None = None,
        backtest: str | None = None,
    ) -> list[RunInfo]:
        """Lists the runs that match all that is given, newest first.

        Args:
            status: A status, such as `"Error"`.
            workflow: A workflow's name.
            tags: Tags that a run must all have.
            since: The earliest start, as a `datetime`, an age or ms since the epoch.
            until: A time that a run must have started before, in the same forms.
            after: The last run id of the previous page, to get the next one.
            limit: The most runs to give.
            backtest: A backtest's name, to get its runs in place of the real ones.

        Raises:
            InputError: A filter is of the wrong kind.
            StoreError: A run is damaged, or there is no run `after`.
        """
        return self._selection(status, workflow, tags, since, until, after, limit, backtest).infos()

    def select(
        self,
        *,
        status: str | None = None,
        workflow: str | None = None,
        tags: Tags = None,
        since: Time = None,
        until: Time = None,
        after: str | None = None,
        limit: int | None = None,
        backtest: str | None = None,
    ) -> RunSet:
        """Chooses runs to ask questions of, or to backtest. Nothing is read yet.

        It takes the filters of `runs`. An age counts from this call.

        Raises:
            InputError: A filter is of the wrong kind.
        """
        return RunSet(self._selection(status, workflow, tags, since, until, after, limit, backtest))

    def backtests(self) -> list[BacktestInfo]:
        """Lists the stored backtests, newest first."""
        return self._repository.backtests.listed()

    async def aruns(self, **options: Unpack[_RunsOptions]) -> list[RunInfo]:
        """The async form of `runs`."""
        return await self._later(partial(self.runs, **options))

    def chats(self, *, tags: Tags = None, limit: int | None = None) -> list[ChatInfo]:
        """Lists the stored chats that have these tags, with the one that changed last first."""
        return self._repository.list_chats(_filter(None, None, tags), _checked_limit(limit))

    async def achats(self, *, tags: Tags = None, limit: int | None = None) -> list[ChatInfo]:
        """The async form of `chats`."""
        return await self._later(partial(self.chats, tags=tags, limit=limit))

    def counts(
        self, *, workflow: str | None = None, tags: Tags = None, backtest: str | None = None
    ) -> RunCounts:
        """Counts the runs that match the filters, for a health check or metrics.

        Returns:
            `by_status`, the number of runs of each status; `oldest_queued_seconds`, how long the oldest
            queued run has waited for a worker, or None; and `without_worker`, the number of waiting runs
            that no live worker may take.
        """
        return self._repository.count_runs(_filter(None, workflow, tags, backtest))

    def pending(
        self,
        run_id: str | None = None,
        *,
        workflow: str | None = None,
        tags: Tags = None,
        limit: int | None = None,
    ) -> list[PendingPause]:
        """Lists the pauses that can be answered now, oldest first."""
        wanted = _filter(None, workflow, tags)
        return self._repository.list_pauses(_checked_id(run_id, "run_id"), wanted, _checked_limit(limit))

    async def apending(
        self,
        run_id: str | None = None,
        *,
        workflow: str | None = None,
        tags: Tags = None,
        limit: int | None = None,
    ) -> list[PendingPause]:
        """The async form of `pending`."""
        return await self._later(partial(self.pending, run_id, workflow=workflow, tags=tags, limit=limit))

    def answer(self, run_id: str, answer: Any, *, pause: str) -> None:
        """Answers the pause whose id is `pause`. A worker, or else the next `resume`, continues the run.

        Raises:
            InputError: The answer does not fit the pause's fields, or the pause is no longer open.
        """
        pause = getattr(pause, "id", pause)
        if not isinstance(pause, str):
            raise InputError(
                f"`pause` is the id of the pause that is answered, such as `ask[0]`, not {pause!r:.80}"
            )
        self._repository.answer(run_id, pause, answer)

    async def aanswer(self, run_id: str, answer: Any, *, pause: str) -> None:
        """The async form of `answer`."""
        await self._later(partial(self.answer, run_id, answer, pause=pause))

    def cancel(self, run_id: str) -> None:
        """Ends a queued, running or paused run as `Cancelled`. Only `resume` can continue it.

        Raises:
            ResumeError: The run has already ended.
        """
        self._repository.cancel(run_id)

    async def acancel(self, run_id: str) -> None:
        """The async form of `cancel`."""
        await self._later(partial(self.cancel, run_id))

    def wait(self, run_id: str, *, timeout: float | None = None) -> Result:
        """Waits until the run has ended or needs an answer, and returns its result, even if it failed.

        Raises:
            TimeoutError: `timeout` seconds have passed. The run goes on.
        """
        return self._repository.watcher.result(run_id, timeout, partial(self._result_at_rest, run_id))

    async def await_result(self, run_id: str, *, timeout: float | None = None) -> Result:
        """The async form of `wait`."""
        return await self._repository.watcher.aresult(run_id, timeout, partial(self._result_at_rest, run_id))

    def events(self, run_id: str, *, after: int | str | None = None) -> Iterator[AnyStoredEvent]:
        """Yields the events of a run that `start` queued, until the run ends or needs an answer.

        The stored events come first, beginning after the one whose id is `after`, and then the live ones.

        Raises:
            InputError: The run was not begun by `start`, so its events were not stored.
        """
        return self._repository.watcher.events(run_id, after)

    def aevents(self, run_id: str, *, after: int | str | None = None) -> AsyncIterator[AnyStoredEvent]:
        """The async form of `events`."""
        return self._repository.watcher.aevents(run_id, after)

    def find(self, prefix: str | None = None, *, backtest: str | None = None) -> str:
        """Returns the id of the one run that starts with `prefix`, or without a prefix that of the newest."""
        error = self._repository.database.error
        if prefix is None:
            for run in self.runs(limit=1, backtest=backtest):
                return run.run_id
            raise error("has no runs")
        if not isinstance(prefix, str) or not prefix:
            raise InputError(f"a run is found by its id or the start of it, not by {prefix!r}")
        ids = self._repository.ids_from(prefix, 5, _checked_backtest(backtest))
        matches = [run_id for run_id in ids if run_id.startswith(prefix)]
        if not matches:
            raise error(f"has no run whose id starts with `{prefix}`")
        if len(matches) > 1 and matches[0] != prefix:
            raise error(
                f"has several runs whose ids start with `{prefix}`, such as {', '.join(matches)}. "
                "Give more of the id"
            )
        return matches[0]

    def result(self, run_id: str) -> Result:
        """Returns a run's result; or, if it has not ended, what it has done so far."""
        return stored_result(self._repository.load(run_id), self._repository)

    async def aresult(self, run_id: str) -> Result:
        """The async form of `result`."""
        return await self._later(partial(self.result, run_id))

    def definition(self, run_id: str, record: Record | str | None = None) -> str:
        """Returns the text of a run's workflow, without its secrets.

        It is the workflow as it was when the run began, or when it made `record`, a `Record` or a short id.
        """
        stored = self._repository.load(run_id)
        if record is None:
            return stored.starts[0].definition
        short_id = record.short_id if isinstance(record, Record) else record
        number = record_number(short_id) if isinstance(short_id, str) else None
        if number is None or number >= StoredContents(stored).summary.records:
            raise InputError(f"run `{run_id}` has no record with the short id {short_id!r:.80}")
        for start in reversed(stored.starts):
            if start.counter <= number:
                return start.definition
        raise InputError(
            f"record `{short_id}` was made before run `{run_id}` came into the store from a checkpoint, "
            "which holds no definition"
        )

    def promote(self, workflow: Workflow) -> None:
        """Makes this workflow's release the latest, so that after a rollback its workers take every run."""
        if not isinstance(workflow, Workflow):
            raise InputError(f"`promote` takes a loaded workflow, not {type(workflow).__name__}")
        self._repository.promote(compiled_of(workflow).release)

    def delete(self, run_id: str) -> None:
        """Removes a run, which must not be running."""
        self._repository.delete(run_id)

    def prune(
        self,
        *,
        before: Time = None,
        status: str | Collection[str] | None = None,
        workflow: str | None = None,
        tags: Tags = None,
        backtest: str | None = None,
    ) -> int:
        """Deletes the runs that match all the given filters, and returns how many runs and chats it deleted.

        Args:
            before: A time or an age. A run matches if its last change is older.
            status: One status or several. Without it, only runs that have ended are deleted. If it includes
                `Paused`, the chats that match are deleted too, each with all its turns.
            workflow: A workflow's name.
            tags: Tags that a run must all have.
            backtest: A backtest's name, to delete it with all its runs. It takes no other filter.

        Raises:
            InputError: No filter is given, or one is of the wrong kind.
        """
        is_filtered = not (before is None and status is None and workflow is None and not tags)
        if backtest is not None:
            if is_filtered:
                raise InputError("a backtest is deleted whole, so `backtest` goes with no other filter")
            return self._repository.remove_backtest(_checked_backtest(backtest))
        if not is_filtered:
            raise InputError("say which runs to delete: give `before`, `status`, `workflow` or `tags`")
        statuses = _ENDED if status is None else [status] if isinstance(status, str) else status
        if not isinstance(statuses, Collection) or not statuses or RUNNING in statuses:
            raise InputError(f"`status` is one or more statuses other than {RUNNING}, not {status!r}")
        wanted = _filter(statuses, workflow, tags)._replace(changed_before=_in_ms(before, "before"))
        return self._repository.prune(wanted)

    def erase(self, *, tags: Mapping[str, str]) -> int:
        """Cancels and deletes all runs and chats that have these tags, and returns how many there were.

        Raises:
            InputError: `tags` is empty.
        """
        if not (checked := checked_tags(tags)):
            raise InputError('`erase` needs at least one tag, such as `tags={"user": "7"}`')
        return self._repository.erase(checked)

    def _selection(
        self,
        status: str | None,
        workflow: str | None,
        tags: Tags,
        since: Time,
        until: Time,
        after: str | None,
        limit: int | None,
        backtest: str | None,
    ) -> Selection:
        wanted = _filter(None if status is None else [status], workflow, tags, backtest)
        wanted = wanted._replace(since=_in_ms(since, "since"), until=_in_ms(until, "until"))
        return Selection(self._repository, wanted, _checked_limit(limit), _checked_id(after, "after"))

    def _result_at_rest(self, run_id: str) -> Result | None:
        stored = self._repository.load(run_id)
        is_ready = is_at_rest(stored.status, stored.found.row.sleeps)
        return stored_result(stored, self._repository) if is_ready else None

    def _later(self, work: Callable[[], T]) -> Awaitable[T]:
        future: Awaitable[T] = asyncio_part().on_store_thread(work, self._repository.database)
        return future


def repository_of(where: Store | Repository | str | os.PathLike[str]) -> Repository:
    """Returns the repository that a `store=` option names. It waits for nothing."""
    if isinstance(where, Store):
        return where._repository  # noqa: SLF001
    return where if isinstance(where, Repository) else shared_repository(locate(where))


def _filter(
    statuses: Collection[str] | None, workflow: str | None, tags: Tags, backtest: str | None = None
) -> Filter:
    for status in statuses or ():
        if status not in STATUSES:
            raise InputError(f"{status!r} is not a status. There are: {', '.join(STATUSES)}")
    if not isinstance(workflow, str | None):
        raise InputError(f"`workflow` is a workflow's name, not {type(workflow).__name__}")
    return Filter(statuses, workflow, checked_tags(tags), backtest=_checked_backtest(backtest))


def _checked_backtest(name: str | None) -> str:
    if name is not None and not is_run_id(name):
        raise InputError(f"`backtest` is a backtest's name, not {name!r:.80}")
    return str.__str__(name or "")


def _checked_limit(limit: int | None) -> int | None:
    limit = whole_number(limit)
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InputError(f"`limit` is a whole number of 0 or more, not {limit!r}")
    return limit


def _checked_id(run_id: str | None, option: str) -> str | None:
    if run_id is not None and not is_run_id(run_id):
        raise InputError(f"`{option}` is a run's id, not {run_id!r:.80}")
    return run_id


def _in_ms(when: Time, option: str) -> int | None:
    if isinstance(when, timedelta) and when >= timedelta():
        return round((time.time() - when.total_seconds()) * 1000)
    if isinstance(when, datetime):
        return round(when.timestamp() * 1000)
    if when is None or (type(when) is int and _EARLIEST_MS <= when < 2**63):
        return when
    raise InputError(f"`{option}` is a datetime, an age as a timedelta, or ms since the epoch, not {when!r}")
