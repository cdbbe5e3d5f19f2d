"""A store as the rest of the package uses it: it begins, finds, steers and deletes runs."""

from __future__ import annotations

import logging
import os
import re
import sysconfig
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from .._errors import AnswerRefused, LoopledgerError, ResumeError, StoreError
from .._results import Fit, NewRun, Trial, pause_of
from . import chats, listing, pauses, queue, runs, steering
from .backtests import Backtests
from .chats import ChatInfo
from .database import Damaged, Database, Sql
from .following import Watcher
from .keys import KeyRuns, earlier_ids
from .listing import Filter
from .migration import migrate
from .owners import new_token
from .pauses import PendingPause
from .queue import Queue, RunCounts, Taken
from .reading import StoredRun, read_each
from .runs import PAUSED, QUEUED, RUNNING, UNDER_WAY, Condition, Found, RunInfo
from .schema import IS_REAL, decode, indexable, is_run_id
from .sqlite import Sqlite
from .writer import Keeper, Writer

DEFAULT_LEASE = 30.0

_MAX_SHARED = 8
# Other writers wait for each transaction.
_RUNS_A_TRANSACTION = 200
# How long `erase` gives the owners of running runs to hear that those are cancelled.
_NOTICE_SECONDS = 1.0
_POSTGRES = ("postgresql://", "postgres://")
# A scheme has two letters or more, unlike a Windows drive. `Path` leaves a URL only one of its slashes.
_URL_OR_CONNINFO = re.compile(r"\s*[A-Za-z][\w+.-]+:/|(.*\s)?(password|dbname|host)\s*=[^/\\]*(\s|$)")


class Repository:
    """The runs in one database. Making one waits for nothing; a fault shows when it is first used."""

    def __init__(self, location: str, lease: float) -> None:
        self.database = _database_at(location, lease)
        self.keeper = Keeper(self.database)
        self.watcher = Watcher(self.database)
        self.backtests = Backtests(self.database)

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_repository, (self.database.where, self.database.lease)

    def close(self) -> None:
        """Closes the connections. It first waits for the background threads, which could reopen them."""
        if not self.database.is_reentered():
            self.keeper.finish_round()
            self.watcher.finish_round()
        self.database.close()

    def queue(self, fits: Collection[tuple[str, Fit]], upgrades: bool, group_limit: int | None) -> Queue:
        return Queue(self.keeper, fits, upgrades, group_limit)

    def begin(self, run: NewRun, here: bool = False) -> Writer:
        """Enters a run. It is stored when the writer's `last` promise is kept."""
        return Writer.beginning(self.keeper, run, here)

    def take_over(
        self, run_id: str, *, revives: bool = True, patience: float | None = None, trial: Trial | None = None
    ) -> Taken:
        """Makes this process a run's owner. Without `revives`, a run that was cancelled is refused."""
        return queue.take_over(self.keeper, run_id, revives, patience, trial)

    def find(self, run_id: str, workflow: str | None = None) -> StoredRun | None:
        """Returns a run as it is now, or None. Raises if it does not belong to `workflow`."""
        seen = listing.page(
            self.database,
            partial(_find_own, run_id, workflow),
            lambda sql, found: [StoredRun(sql, each) for each in found],
        )
        return next((stored for _, stored in seen), None)

    def load(self, run_id: str) -> StoredRun:
        if (stored := self.find(run_id)) is None:
            raise self.database.error(f"has no run `{run_id}`")
        return stored

    def read_each(self, ids: Sequence[int]) -> list[StoredRun | Damaged]:
        """Reads the runs that have these row ids, as of one moment. Those that were deleted are left out."""
        return [
            stored for _, stored in listing.page(self.database, partial(runs.get_each, ids=ids), read_each)
        ]

    def workflow_names(self) -> list[str]:
        """Returns the names of the workflows that have runs, in order."""
        # This steps from name to name through the index, however many runs each has.
        following = f"SELECT min(workflow) FROM loopledger3_runs WHERE {IS_REAL}"
        statement = (
            f"WITH RECURSIVE names (name) AS ({following} UNION ALL "
            f"SELECT ({following} AND workflow > name) FROM names WHERE name IS NOT NULL) "
            "SELECT name FROM names WHERE name IS NOT NULL"
        )
        return [name for (name,) in self.database.query(statement)]

    def status_of(self, run_id: str, workflow: str) -> str | None:
        return info.status if (info := self.info_of(run_id, workflow)) else None

    def info_of(self, run_id: str, workflow: str | None = None) -> RunInfo | None:
        """Reads only a run's row. Returns None if there is none, and raises if it is not of `workflow`."""
        seen = listing.page(self.database, partial(_find_own, run_id, workflow), None)
        return next((found.info() for found, _ in seen), None)

    def ids_from(self, start: str, limit: int, backtest: str = "") -> list[str]:
        """Returns the first run ids that are `start` or sort after it."""
        condition = Condition("run_id >= ? AND backtest = ?", [indexable(start), backtest])
        order = f"ORDER BY run_id LIMIT {limit}"
        found = self.database.run(lambda sql: runs.select(sql, condition, order))
        return [each.checked(self.database).row.run_id for each in found]

    def list_pauses(self, run_id: str | None, wanted: Filter, limit: int | None) -> list[PendingPause]:
        """Returns the pauses that can be answered now, oldest first."""

        def read(sql: Sql) -> list[PendingPause]:
            tables = "loopledger3_pauses p CROSS JOIN loopledger3_runs r"
            condition = wanted.condition().also(f"r.id = p.run AND {pauses.IS_OPEN}")
            if run_id is not None:
                condition = condition.also("run_id = ?", run_id)
            if run_id is not None or (wanted.workflow and runs.are_few(sql, wanted.condition())):
                tables = "loopledger3_runs r CROSS JOIN loopledger3_pauses p"
            tables, condition = runs.with_tags(sql, wanted.tags, tables, condition, prefers_tags=False)
            statement = (
                f"SELECT run_id, {pauses.ASKED}, deadline, refusal FROM {tables} WHERE {condition.text} "
                f"ORDER BY opened_at, p.run {runs.limited(limit)}"
            )
            found = []
            for id, asked, sealed, deadline, refusal in sql.rows(statement, *condition.values):
                pause = pause_of(pauses.question(self.database, id, asked, sealed))._replace(
                    deadline=deadline
                )
                found.append(PendingPause(id, *pause, refusal and decode(refusal)))
            return found

        return self.database.read(read)

    def list_chats(self, wanted: Filter, limit: int | None = None) -> list[ChatInfo]:
        """Returns chats, with the one that changed last first."""
        filters = wanted.tags, wanted.workflow, wanted.changed_before
        return self.database.read(lambda sql: chats.find(sql, *filters, limit))

    def count_runs(self, wanted: Filter) -> RunCounts:
        return queue.count_runs(self.database, wanted.condition(), wanted.tags)

    def answer(self, run_id: str, pause: str, answer: Any) -> None:
        token = new_token()

        def write(sql: Sql) -> None:
            steering.answer(sql, steering.locked(sql, run_id), pause, answer, token)

        steering.write_surely(self.database, write)

    def cancel(self, run_id: str, *, by_its_user: bool = False) -> None:
        """Cancels a run. Its user can't cancel a chat's turn that `Session.cancel` would spare."""
        token = new_token()

        def write(sql: Sql) -> None:
            found = steering.locked(sql, run_id)
            if found.row.owner == token:  # an earlier attempt was committed
                return
            if found.row.status not in steering.CANCELLABLE:
                raise ResumeError(
                    f"run `{run_id}` can't be cancelled: it has already ended as {found.row.status}"
                )
            if by_its_user and found.row.chat and (rows := chats.load(sql, found.row.chat, lock=True)):
                turn = rows.chat.turns.get(run_id)
                if turn and turn.is_for_others and turn.is_spared(chats.contents_in(sql, found)):
                    raise AnswerRefused("the turn waits for somebody else's decision, or is carrying it out")
            steering.cancel(sql, found, token)

        def cancel_afterwards() -> None:
            try:
                steering.write_surely(self.database, write)
            except LoopledgerError as error:
                logging.getLogger("loopledger").warning("%s", error)

        if self.database.is_reentered():  # a signal handler can't wait for the work that it has interrupted
            threading.Thread(target=cancel_afterwards, name="loopledger-cancel", daemon=False).start()
        else:
            steering.write_surely(self.database, write)

    def promote(self, release: int) -> None:
        queue.promote(self.database, release)

    def look_up(
        self, keys: Collection[str], workflow: str, reads: Callable[[StoredRun], bool]
    ) -> dict[str, KeyRuns]:
        """Returns the runs of a batch's keys, as of one moment. Keys that have never had one are left out.

        Where `reads` says that a key's journal will be needed, a small one is read at once.
        """
        asked = [(id, each) for id in {*keys} if is_run_id(id) for each in (id, f"{id}~1")]
        statement = (
            f"SELECT v.id, run_id, r.id FROM GIVEN(id, asked) CROSS JOIN {runs.RUNS} WHERE run_id = asked"
        )

        def read(sql: Sql) -> dict[str, KeyRuns]:
            used, present = sql.rows_each(statement, asked), dict[str, StoredRun]()
            rows = runs.get_each(sql, [id for key, run_id, id in used if key == run_id])
            for stored in read_each(sql, rows, reads):
                if isinstance(stored, Damaged):
                    raise stored
                _require_workflow(sql, stored.found, workflow)
                present[stored.run_id] = stored
            needed = {key: key not in present or reads(present[key]) for key, _, _ in used}
            return {
                key: KeyRuns(key, present.get(key), earlier_ids(sql, key) if is_needed else None)
                for key, is_needed in needed.items()
            }

        found = self.database.read(read)
        for key, each in found.items():
            if each.stored and each.stored.status == RUNNING:  # its owner may be gone
                each.stored = self.find(key, workflow)
        return found

    def delete(self, run_id: str) -> None:
        """Removes a run that nobody drives, even if it is damaged."""
        was_found = False

        def write(sql: Sql) -> None:
            nonlocal was_found
            if found := runs.find(sql, run_id, lock=True, check=False):
                was_found = True
                runs.refuse_if_driven(self.database, found, StoreError)
                steering.remove(sql, [found])
            elif not was_found:  # or else an earlier attempt was committed
                raise self.database.error(f"has no run `{run_id}`")

        self.database.write(write, exclusive=True)
        self.database.erase_deleted()

    def prune(self, wanted: Filter) -> int:
        """Removes runs and chats, and returns how many. One that changes after it was chosen stays."""

        def may_go(then: Found, now: Found) -> bool:
            return now.updated_at == then.updated_at and not runs.is_driven(self.database, now)

        def is_idle(sql: Sql, chat: ChatInfo) -> bool:
            unended = chats.runs_of(sql, chat.id, unended=True)
            is_busy = any(
                each.row.status == QUEUED or runs.is_driven(self.database, each) for each in unended
            )
            return not is_busy and chats.changed_at(sql, chat.id) == chat.updated_at

        # A chat waits for its next message, as a paused run does for its answer.
        count = self._remove_chats(wanted, is_idle) if PAUSED in (wanted.statuses or ()) else 0
        return count + self._remove_each(self._chosen(wanted), may_go)

    def erase(self, tags: Mapping[str, str]) -> int:
        """Cancels and removes the runs and chats with these tags, and returns how many."""
        wanted = Filter(tags=tags, backtest=None)
        chosen = self._chosen(Filter(UNDER_WAY, tags=tags))
        # An owner stops its calls when it reads its mail, which goes with the run's row.
        running = [found for found in chosen if found.row.status == RUNNING]
        # A chat's next turn would begin when the one before it is cancelled.
        for found in [found for found in chosen if found.row.chat and found.row.status == QUEUED] + running:
            with suppress(ResumeError, StoreError):  # it has ended meanwhile, or it is damaged
                self.cancel(found.row.run_id)
        end = time.monotonic() + _NOTICE_SECONDS
        for found in running:
            while time.monotonic() < end and self.database.query(
                "SELECT 1 FROM loopledger3_runs WHERE id = ? AND mail_at IS NOT NULL", found.id
            ):
                time.sleep(0.01)
        count = self._remove_chats(wanted, lambda sql, chat: True)
        return count + self._remove_each(self._chosen(wanted), lambda then, now: True)

    def remove_backtest(self, name: str) -> int:
        """Removes a backtest, and returns how many runs it had. Its name is free again."""
        chosen = self._chosen(Filter(backtest=name))
        for found in chosen:
            runs.refuse_if_driven(self.database, found, StoreError)
        count = self._remove_each(chosen, lambda then, now: True)
        self.backtests.drop(name)
        return count

    def _remove_chats(self, wanted: Filter, may_go: Callable[[Sql, ChatInfo], bool]) -> int:
        """Removes each chat with its runs in one transaction. Returns how many chats and runs went."""

        def write(chat: ChatInfo, sql: Sql) -> int:
            return 1 + steering.remove_chat(sql, chat.id) if may_go(sql, chat) else 0

        count = sum(
            self.database.write(partial(write, chat), exclusive=True) for chat in self.list_chats(wanted)
        )
        if count:
            self.database.erase_deleted()
        return count

    def _remove_each(self, chosen: Sequence[Found], may_go: Callable[[Found, Found], bool]) -> int:
        removed: set[int] = set()

        def write(some: Sequence[Found], sql: Sql) -> None:
            pairs = [(then, runs.get(sql, then.id, lock=True, check=False)) for then in some]
            steering.remove(sql, going := [now for then, now in pairs if now and may_go(then, now)])
            removed.update(found.id for found in going)

        for at in range(0, len(chosen), _RUNS_A_TRANSACTION):
            self.database.write(partial(write, chosen[at : at + _RUNS_A_TRANSACTION]), exclusive=True)
            time.sleep(0.002)  # the writers that wait ask only now and then
        if removed:
            self.database.erase_deleted()
        return len(removed)

    def _chosen(self, wanted: Filter) -> list[Found]:
        return [found for found, _ in listing.listed(self.database, wanted)]


def _find_own(run_id: str, workflow: str | None, sql: Sql) -> list[Found]:
    if (found := runs.find(sql, run_id)) and workflow is not None:
        _require_workflow(sql, found, workflow)
    return [found] if found else []


def _require_workflow(sql: Sql, found: Found, workflow: str) -> None:
    if found.row.workflow != indexable(workflow):
        raise ResumeError(
            f"run `{found.row.run_id}` in the store {sql.database.name} belongs to the workflow "
            f"`{found.row.workflow}`, not to `{workflow}`. Give each workflow its own keys, or its own store"
        )


def locate(where: str | os.PathLike[str]) -> str:
    """Returns a URL as it is, or a file's real path, which stays right when the working directory changes.

    What is refused may hold a password, so it is not quoted.
    """
    text = os.fspath(where) if isinstance(where, os.PathLike) else where
    if not isinstance(text, str):
        raise StoreError(f"a store is a file path or a postgresql:// URL, not {type(where).__name__}")
    if text.startswith(_POSTGRES):
        return text
    if _URL_OR_CONNINFO.match(text):
        raise StoreError("a store is a file path (for SQLite) or a text that starts with postgresql://")
    if text in ("", ":memory:") or "\0" in text:
        raise StoreError(f"{text!r} is not the path of a file. To keep nothing, leave `store` out")
    return os.path.realpath(os.path.expanduser(text))


def _database_at(location: str, lease: float) -> Database:
    if not location.startswith(_POSTGRES):
        return Sqlite(location, lease, migrate)
    try:
        from .postgres import Postgres
    except ImportError as error:
        remedy = "Install loopledger with its `postgres` extra"
        if sysconfig.get_config_var("Py_GIL_DISABLED"):  # `psycopg[binary]` has no wheel for it
            remedy = "Install `psycopg`, and the system's libpq"
        raise StoreError(f"a PostgreSQL store needs psycopg ({error}). {remedy}") from error
    return Postgres(location, lease, migrate)


_shared: dict[tuple[str, float], Repository] = {}


def shared_repository(location: str, lease: float = DEFAULT_LEASE) -> Repository:
    """Returns the repository for a path or a URL. The last few stay open, so that this is cheap."""
    repository = _shared.get((location, lease))
    if repository and repository.database.is_replaced():
        repository.database.close()
        _shared.pop((location, lease), None)
        repository = None
    if repository is None:
        repository = _shared.setdefault((location, lease), Repository(location, lease))
        for oldest in list(_shared)[:-_MAX_SHARED]:
            _shared.pop(oldest, None)  # it closes when its last run lets go of it
    return repository
