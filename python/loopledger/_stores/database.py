"""What SQLite and PostgreSQL have in common: statements, transactions, retries and errors.

Statements are written once for both. They have `?` for each value, and may use:

- `NOW`, the database's clock in ms since the epoch;
- `FOR UPDATE` and `FOR UPDATE SKIP LOCKED`, which SQLite does without, since it has one writer at a time;
- `GIVEN(a, b)`, a table named `v` that holds the rows given to `change_each` or `rows_each`.

Work that is given to a `Database` must be safe to do twice, because a commit can take effect although its
connection was lost before the answer came.
"""

from __future__ import annotations

import re
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from threading import get_ident
from typing import Any, ClassVar, Protocol, TypeVar, cast

from .._errors import StoreError
from . import news
from .schema import FORMAT, TABLES

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]

# With more threads than this, a commit that they share is quicker than one for each.
_FEW_THREADS = 8

GIVEN = re.compile(r"GIVEN\(([\w, ]+)\)")


class TooLarge(StoreError):
    """A value or an answer is past the database's limit of about 1 GB."""


class Unavailable(StoreError):
    """The database stayed locked or away for as long as it was waited for."""


class Damaged(StoreError):
    """Some of a run's rows are missing or changed."""


class SyncFailed(StoreError):
    """The disk did not take a sync. The system reports that only once, so it must not be tried again."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchall(self) -> list[Any]: ...


class Sql(ABC):
    """One connection, lent for a piece of work."""

    news: set[int]  # what to announce once the transaction is committed

    def __init__(self, database: Database) -> None:
        self._database = weakref.ref(database)  # or an unused store would stay open until it is collected

    @property
    def database(self) -> Database:
        return cast(Database, self._database())

    @abstractmethod
    def execute(self, statement: str, values: Sequence[Any] = ()) -> Cursor: ...

    @abstractmethod
    def execute_given(self, statement: str, rows: Rows) -> Iterator[Cursor]:
        """Runs a statement that reads `GIVEN`, in as few parts as the database allows."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def new_ids(self, count: int) -> Sequence[int]:
        """Returns ids for runs that this transaction inserts. No run has ever had them."""

    def rows(self, statement: str, *values: Any) -> list[Any]:
        return self.execute(statement, values).fetchall()

    def value(self, statement: str, *values: Any) -> Any:
        """Returns the first column of the first row, or None if there is no row."""
        rows = self.execute(statement, values).fetchall()
        return rows[0][0] if rows else None

    def change(self, statement: str, *values: Any) -> int:
        """Runs a statement, and returns how many rows it changed."""
        return self.execute(statement, values).rowcount

    def rows_each(self, statement: str, rows: Rows) -> list[Any]:
        return (
            [row for part in self.execute_given(statement, rows) for row in part.fetchall()] if rows else []
        )

    def change_each(self, statement: str, rows: Rows) -> int:
        """Runs a statement on all `rows` at once, and returns how many rows it changed. No value is None."""
        return sum([part.rowcount for part in self.execute_given(statement, rows)]) if rows else 0


Migration = Callable[[Sql, bool], None]
"""Fills the new tables from the old ones. The flag says whether the database is a reader's private copy."""


class Database(ABC):
    # The pieces of SQL that differ.
    column_types: ClassVar[dict[str, str]]
    append_rows: ClassVar[str]  # adds journal rows, unless a place is taken or the row before it is lost
    join_rows: ClassVar[str]
    lock_queue: ClassVar[str]  # keeps other workers from taking runs until the transaction ends
    begin_reading: ClassVar[str]
    begin_shared: ClassVar[str]
    begin_exclusive: ClassVar[str]

    driver_errors: ClassVar[tuple[type[Exception], ...]]
    is_remote: ClassVar[bool]
    failed_sync: SyncFailed | None = None  # the latest, on any thread

    def __init__(
        self, where: str, name: str, lock_file: str | None, lease: float, migration: Migration
    ) -> None:
        self.where = where
        self.name = name  # safe to show: it has no password
        self.lock_file = lock_file
        self.lease = lease  # also how long a fault that may pass is waited for
        self.lease_end = f"NOW + {round(lease * 1000)}"
        self._migration = migration
        self._users: set[int] = set()  # the threads that are in the middle of some work

    @abstractmethod
    def lend(self, work: Callable[[Sql], T], writing: bool) -> T:
        """Calls `work` with a connection in autocommit mode, and rolls back what it leaves open.

        It is no context manager, since Ctrl-C could strike between that one's entry and its block.
        """

    @abstractmethod
    def try_append(self, position: int, row: bytearray, previous: bytes) -> bool:
        """Makes one attempt to add one journal row, in a commit of its own. Call it only if there is room."""

    @abstractmethod
    def migrate(self) -> bool:
        """Brings the store to the current format. Returns False if it had that already."""

    @abstractmethod
    def close(self) -> None:
        """Closes the connections. The next use opens them again."""

    @abstractmethod
    def _will_pass(self, error: Exception) -> bool: ...

    @abstractmethod
    def _explain(self, error: Exception) -> StoreError: ...

    # A database needs only some of what follows, so each of these does nothing by default.

    def forget_cache(self, sql: Sql) -> None:  # noqa: B027
        """Makes the next statements see what the store holds, and not what this process remembers of it."""

    def sync(self) -> None:  # noqa: B027
        """Makes all that was committed safe from a power cut, or raises."""

    def erase_deleted(self) -> None:  # noqa: B027
        """Leaves no copy of deleted rows, as far as a client can."""

    def listen(self) -> None:  # noqa: B027
        """Passes on other processes' news, for as long as somebody here subscribes to it."""

    def _notify(self, sql: Sql, items: Collection[int]) -> None:  # noqa: B027
        """Sends news to other processes when the transaction is committed."""

    def is_replaced(self) -> bool:
        """Tells whether `where` now leads to another database than the one that was opened."""
        return False

    def has_room(self) -> bool:
        """Tells whether few threads are at work here, and this one is not among them."""
        users = self._users
        return not users or (len(users) <= _FEW_THREADS and get_ident() not in users)

    def is_reentered(self) -> bool:
        """Tells whether the caller has interrupted this thread's own work here, as a signal handler can."""
        return get_ident() in self._users

    def run(self, work: Callable[[Sql], T], *, writing: bool = False, patience: float | None = None) -> T:
        """Does `work` outside a transaction, and again while its fault may pass."""
        if (thread := get_ident()) in self._users:
            raise self.error(
                "can't be used by a signal handler that has interrupted it, except to `cancel`. "
                "Have the handler start a thread"
            )
        deadline = time.monotonic() + (self.lease if patience is None else min(patience, self.lease))
        pause = 0.0
        while True:
            try:
                self._users.add(thread)
                return self.lend(work, writing)
            except self.driver_errors as error:
                if not self._will_pass(error):
                    raise self._explain(error) from error
                # There is always a second attempt: the first may only have found a stale connection.
                if pause and time.monotonic() >= deadline:
                    raise Unavailable(*self._explain(error).args) from error
            finally:
                self._users.discard(thread)
            time.sleep(pause)
            pause = min(2 * pause + 0.001, 0.25)

    def query(self, statement: str, *values: Any) -> list[Any]:
        return self.run(lambda sql: sql.rows(statement, *values))

    def read(self, work: Callable[[Sql], T]) -> T:
        """Does `work` in a transaction in which all that it reads is of one moment."""
        return self.run(lambda sql: transact(sql, self.begin_reading, work))

    def write(self, work: Callable[[Sql], T], *, exclusive: bool = False, patience: float | None = None) -> T:
        """Does `work` in a transaction (if `exclusive`, while no other has one), and announces its news."""
        items: set[int] = set()

        def write(sql: Sql) -> T:
            sql.news = items
            sql.execute(self.begin_exclusive if exclusive else self.begin_shared)
            outcome = work(sql)
            if items:
                self._notify(sql, items)
            sql.execute("COMMIT")
            return outcome

        outcome = self.run(write, writing=True, patience=patience)
        if items:
            news.announce(self.where, items)
        return outcome

    def error(self, problem: str, kind: type[StoreError] = StoreError) -> StoreError:
        return kind(f"the store {self.name} {problem}")

    def damaged(self, run_id: object, part: str) -> StoreError:
        return self.error(
            f"is damaged: {part} of run `{run_id}` are missing or changed. "
            "Restore it from a backup, or delete that run",
            Damaged,
        )

    def _format(self, sql: Sql) -> int:
        """Returns the store's format, or 0 if it has no tables yet."""
        if not sql.has_table("loopledger_format"):
            return 0
        version = sql.value("SELECT max(version) FROM loopledger_format")
        if not isinstance(version, int) or version < 1:
            raise self.error("is damaged: it has no format version. Restore it from a backup")
        if version > FORMAT:
            raise self.error(
                f"has format {version}, and this version of loopledger reads up to format {FORMAT}. "
                "Upgrade loopledger"
            )
        return version

    def _make_tables(self, sql: Sql, *, is_copy: bool = False) -> bool:
        """Makes a new store, or migrates an old one. Returns False if another process was quicker."""
        if (version := self._format(sql)) == FORMAT:
            return False
        for statement in TABLES:
            sql.execute(statement.format_map(self.column_types))
        if version:
            self._migration(sql, is_copy)
            sql.execute("DROP TABLE loopledger_format")
        sql.execute("CREATE TABLE loopledger_format (version INTEGER NOT NULL)")
        sql.execute(f"INSERT INTO loopledger_format VALUES ({FORMAT})")
        return True


def transact(sql: Sql, begin: str, work: Callable[[Sql], T]) -> T:
    sql.execute(begin)
    outcome = work(sql)
    sql.execute("COMMIT")
    return outcome
