"""A store in a SQLite file: one connection that the threads of a process take turns on.

Commits go to the write-ahead log without waiting for the disk, which is enough to survive the death
of the process. `sync` flushes that log, for a power cut.

Writers take turns on a lock of ours as well as on SQLite's, and a checkpoint is made only within a turn.
Before 3.51.3, SQLite can lose a commit that meets another connection's checkpoint (the WAL-reset bug).

A store of an older format is migrated by its first write. Until then, readers get a migrated copy.
"""

from __future__ import annotations

import atexit
import errno
import os
import sqlite3
import stat
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from threading import get_ident
from typing import Any, ClassVar

from .._driving import RLock
from .._errors import StoreError
from .database import GIVEN, Database, Migration, Rows, Sql, SyncFailed, T, TooLarge, Unavailable, transact
from .owners import END_TURN, TAKE_TURN, lock_file
from .schema import FORMAT
from .sqlite_files import Files, blank_gaps

# `UPDATE ... FROM` came with this version.
_OLDEST_SQLITE = (3, 33)
# Ctrl-C is not seen while SQLite waits for a lock, so it waits briefly and `run` tries again.
_BUSY_SECONDS = 0.05
_TURN_POLL_SECONDS = 0.0005
_SMALLEST_DATABASE = 512
# Twice what the log reaches between checkpoints. One that a large row has blown up is cut back to this.
_LOG_BYTES = 8 * 2**20
_MOST_ROWS = 512  # in one statement

_NOW = "(SELECT CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER))"
_APPEND = "INSERT OR IGNORE INTO loopledger3_journal VALUES (?, ?)"

_NO_STORE = "is not a loopledger store, and was left as it is. Give the path of a store or of a new file"
_REPLACED = "was deleted or replaced while it was open, or its `-wal` or `-shm` file was. Open it again"
_PROBLEMS = {
    sqlite3.SQLITE_NOTADB: _NO_STORE,
    sqlite3.SQLITE_CORRUPT: "is damaged ({}). Restore it from a backup",
    sqlite3.SQLITE_FULL: "can't be written: the disk is full. Make room, then resume the run",
    sqlite3.SQLITE_IOERR: "can't be read or written ({}). Check whether the disk or a quota is full",
    sqlite3.SQLITE_READONLY: "is read-only. Check the permissions of the file and of its folder",
    sqlite3.SQLITE_CANTOPEN: "can't be opened. Check the permissions of the file and of its folder, "
    "and the limit on open files",
    sqlite3.SQLITE_BUSY: "stays locked by another process. End that process or its transaction",
}

# A connection stays open until its statements are freed. Without the GIL, one that another thread made is
# freed only when that thread next runs, which is too late for `close` and for a fork.
_CACHED_STATEMENTS = 0 if "free-threading" in sys.version else 512

_databases: weakref.WeakSet[Sqlite] = weakref.WeakSet()
_closed_for_fork: list[Sqlite] = []
# Closing any descriptor of a file drops the process's locks on it, so none may connect during creation.
_opening = RLock()


@lru_cache(maxsize=1024)
def _translated(statement: str, count: int = 0) -> str:
    """Returns a statement in SQLite's dialect, for `count` given rows."""

    def table(names: list[str]) -> str:
        if count == 1:
            return f"(SELECT {', '.join(f'? AS {name}' for name in names)}) AS v"
        columns = ", ".join(f"column{number} AS {name}" for number, name in enumerate(names, 1))
        row = f"({', '.join('?' * len(names))})"
        return f"(SELECT {columns} FROM (VALUES {', '.join([row] * count)})) AS v"

    statement = statement.replace("FOR UPDATE", "").replace("SKIP LOCKED", "").replace("NOW", _NOW)
    return GIVEN.sub(lambda given: table(given[1].split(", ")), statement)


class _Connection(Sql):
    def __init__(self, database: Sqlite, path: str) -> None:
        super().__init__(database)
        self.raw = sqlite3.connect(
            path,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=_CACHED_STATEMENTS,
        )

    def execute(self, statement: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        return self.raw.execute(_translated(statement), values)

    def execute_given(self, statement: str, rows: Rows) -> Iterator[sqlite3.Cursor]:
        # Not `executemany`, which gives up the GIL for each row, and may then wait milliseconds for it.
        # The parts are powers of two, so that there are few statements to prepare.
        done = 0
        while left := len(rows) - done:
            count = min(1 << left.bit_length() - 1, _MOST_ROWS)
            values = rows[done] if count == 1 else [*chain.from_iterable(rows[done : done + count])]
            yield self.raw.execute(_translated(statement, count), values)
            done += count

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def new_ids(self, count: int) -> range:
        last = self.value("SELECT seq FROM sqlite_sequence WHERE name = 'loopledger3_runs'") or 0
        if not isinstance(last, int):
            raise self.database.error(_PROBLEMS[sqlite3.SQLITE_CORRUPT].format("its count of runs"))
        return range(last + 1, last + 1 + count)


class Sqlite(Database):
    column_types: ClassVar = {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "integer": "INTEGER",
        "name": "TEXT",
        "bytes": "BLOB",
    }
    append_rows = (
        "INSERT OR IGNORE INTO loopledger3_journal SELECT position, data FROM GIVEN(position, data, previous)"
    )
    # A range of the integer key is scanned in order. An ordered subquery takes half as long again.
    join_rows = "SELECT CAST(group_concat(data, '') AS BLOB) {}"
    lock_queue = "SELECT 1"
    begin_reading = "BEGIN"
    begin_shared = begin_exclusive = "BEGIN IMMEDIATE"
    # SQLite's message about a damaged schema quotes it, and need not be UTF-8.
    driver_errors = (sqlite3.Error, UnicodeDecodeError)
    is_remote = False

    _files: Files  # while there is a connection

    def __init__(self, path: str, lease: float, migration: Migration) -> None:
        self._lock, self._syncing = RLock(), RLock()
        self._sql: _Connection | None = None
        self._cursor: sqlite3.Cursor | None = None  # once the store is known to have the current format
        self._copy: tuple[int, _Connection] | None = None  # of an older store, with its `data_version`
        self._is_unsynced = self._is_lost = False
        super().__init__(path, path, f"{path}-owners", lease, migration)
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise self.error(f"needs SQLite 3.33 or later, and this Python has {sqlite3.sqlite_version}")
        with _opening:
            try:
                self._file = self._create_file()
            except OSError as error:
                raise self.error(f"can't be opened: {error}") from error
            _databases.add(self)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # modules are gone by then
            self._disconnect()

    def lend(self, work: Callable[[Sql], T], writing: bool) -> T:
        with self._lock:
            # A write that somebody relies on is followed by a sync, which looks at the files.
            if self._notice_loss() if self._sql is None or not writing else self._is_lost:
                raise self.error(_REPLACED)
            sql = self._sql or self._connect()
            try:
                if writing:
                    self._take_turn()
                if self._cursor is None:
                    sql = self._migrated(sql) if writing else self._readable(sql)
                return work(sql)
            finally:
                if sql.raw.in_transaction:
                    sql.raw.rollback()
                if writing:
                    self._is_unsynced = True
                    self._end_turn()

    def try_append(self, position: int, row: bytearray, previous: bytes) -> bool:
        thread = get_ident()
        try:
            self._users.add(thread)
            with self._lock:
                if (cursor := self._cursor) is None:
                    return False
                try:
                    lock_file(self._log, TAKE_TURN)
                    is_new = cursor.execute(_APPEND, (position, row)).rowcount == 1
                    self._is_unsynced = True
                    return is_new
                except (OSError, sqlite3.Error):
                    return False
                finally:
                    self._end_turn()
        finally:
            self._users.discard(thread)

    def migrate(self) -> bool:
        was_old = self.run(lambda sql: sql is not self._sql)
        self.run(lambda sql: None, writing=True)
        self.sync()
        return was_old

    def forget_cache(self, sql: Sql) -> None:
        sql.execute("PRAGMA shrink_memory")

    def sync(self) -> None:
        with self._syncing:
            if self._is_unsynced and self._sql:
                self._is_unsynced = False
                try:
                    os.fsync(self._files.log)
                except OSError as error:
                    self.failed_sync = SyncFailed(*self.error(f"can't be synced to disk: {error}").args)
                    raise self.failed_sync from error
            if self._notice_loss():
                raise self.error(_REPLACED)

    def erase_deleted(self) -> None:
        """`secure_delete` has blanked the rows, but there are copies in the log and in the gaps of pages."""

        def erase(sql: Sql) -> None:
            sql.rows("PRAGMA wal_checkpoint(TRUNCATE)")
            sql.execute(self.begin_exclusive)
            if os.fstat(self._log).st_size:
                raise _error(sqlite3.SQLITE_BUSY)
            roots = sql.rows("SELECT rootpage FROM sqlite_master WHERE rootpage > 0")
            blank_gaps(self.where, sql.value("PRAGMA page_size"), [root for (root,) in roots])
            # Nobody may write back a page as they remember it. Any commit makes the others read afresh.
            self.forget_cache(sql)
            sql.execute(f"PRAGMA user_version = {sql.value('PRAGMA user_version')}")
            sql.execute("COMMIT")

        try:
            self.run(erase, writing=True)
        except OSError as error:
            raise self.error(f"has deleted the run, but its data can't be erased: {error}") from error
        except Unavailable as error:
            raise self.error(
                "has deleted the run, but another program's open transaction keeps its data in the files. "
                "It goes with the next deletion"
            ) from error
        finally:
            self.sync()

    def close(self) -> None:
        if not self.is_reentered():
            with self._lock:
                self._disconnect()

    def close_for_fork(self) -> None:
        self._lock.acquire()
        self._syncing.acquire()
        _closed_for_fork.append(self)
        self._disconnect()

    def go_on_after_fork(self, is_child: bool) -> None:
        if is_child:  # its new threads may get the ids of the parent's
            self._users.clear()
        self._syncing.release()
        self._lock.release()

    def is_replaced(self) -> bool:
        if not self._syncing.acquire(blocking=False):
            return self._is_lost  # whoever has the lock is about to look
        try:
            return self._notice_loss()
        finally:
            self._syncing.release()

    def _notice_loss(self) -> bool:
        """Looks at the files. A loss is for good: a run that went on in new files would leave a gap."""
        try:
            if self._sql:
                self._is_lost |= not (self._files.are_in_place() and self._files.is_log_whole())
            else:
                self._is_lost |= not os.path.samestat(os.stat(self.where), self._file)
        except OSError:
            return True
        return self._is_lost

    def _take_turn(self) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                return lock_file(self._log, TAKE_TURN)
            except (BlockingIOError, PermissionError):
                if time.monotonic() > deadline:
                    raise _error(sqlite3.SQLITE_BUSY) from None
            except OSError as error:
                raise self.error(f"can't be locked: {error}. Keep it on a local disk") from error
            time.sleep(_TURN_POLL_SECONDS)

    def _end_turn(self) -> None:
        try:  # noqa: SIM105 (`suppress` would show in the time of a step)
            lock_file(self._log, END_TURN)
        except OSError:  # Windows refuses to end a turn that never began
            pass

    def _migrated(self, sql: _Connection) -> _Connection:
        self._make_tables_in(sql)
        return self._readable(sql)

    def _make_tables_in(self, sql: _Connection) -> None:
        # A text that damage has made unreadable must spoil only its own run.
        sql.raw.text_factory = partial(bytes.decode, errors="replace")
        try:
            transact(sql, self.begin_exclusive, partial(self._make_tables, is_copy=sql is not self._sql))
        finally:
            sql.raw.text_factory = str

    def _readable(self, sql: _Connection) -> _Connection:
        """Returns `sql` if the store has the current format, or else a migrated copy in a temporary file."""
        if not (format := self._format(sql)):
            self._take_turn()
            try:
                return self._migrated(sql)
            finally:
                self._end_turn()
        if format == FORMAT:
            self._cursor = sql.raw.cursor()
            self._drop_copy()
            return sql
        version = sql.value("PRAGMA data_version")
        if self._copy is None or self._copy[0] != version:
            self._drop_copy()
            sql.raw.backup((copy := _Connection(self, "")).raw)
            self._make_tables_in(copy)
            self._copy = version, copy
        return self._copy[1]

    def _drop_copy(self) -> None:
        if copy := self._copy:
            self._copy = None
            copy[1].raw.close()

    def _create_file(self) -> os.stat_result:
        os.makedirs(os.path.dirname(self.where), mode=0o700, exist_ok=True)
        if not os.path.exists(self.where):
            os.close(os.open(self.where, os.O_CREAT | os.O_WRONLY, 0o600))
        file = os.stat(self.where)
        # SQLite would take a file of one byte for an empty one, and write over it.
        if not stat.S_ISREG(file.st_mode) or 0 < file.st_size < _SMALLEST_DATABASE:
            raise self.error(_NO_STORE)
        if file.st_size == 0:
            with suppress(PermissionError):  # an empty file that another user set up for us keeps its mode
                os.chmod(self.where, file.st_mode & 0o600)
        return file

    def _connect(self) -> _Connection:
        sql = _Connection(self, self.where)
        try:
            # Another program's database is refused before it is changed.
            if sql.value("SELECT count(*) FROM sqlite_master") and not sql.has_table("loopledger_format"):
                raise self.error(_NO_STORE)
            sql.execute("PRAGMA journal_mode = WAL")
            sql.execute("PRAGMA synchronous = NORMAL")
            sql.execute("PRAGMA secure_delete = ON")
            sql.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            sql.has_table("loopledger_format")  # the first read opens the log
            self._files = Files(self.where)
        except BaseException as error:
            sql.raw.close()
            if isinstance(error, OSError):
                raise _error(sqlite3.SQLITE_CANTOPEN, error) from error
            raise
        self._log, self._sql = self._files.log.fileno(), sql
        return sql

    def _disconnect(self) -> None:
        with self._syncing:
            if sql := self._sql:
                try:
                    self.sync()
                except StoreError:
                    self._is_lost = True
                self._sql = self._cursor = None
                self._drop_copy()
                self._files.close(sql.raw)

    def _will_pass(self, error: Exception) -> bool:
        if _code(error) == sqlite3.SQLITE_CANTOPEN:
            return _lacks_descriptors()
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)

    def _explain(self, error: Exception) -> StoreError:
        if _code(error) == sqlite3.SQLITE_TOOBIG:
            return self.error("can't hold a step of 1 GB or more", TooLarge)
        with self._syncing:  # a log that was cut short looks like damage to SQLite
            if _code(error) == sqlite3.SQLITE_CORRUPT and self._sql and self._notice_loss():
                return self.error(_REPLACED)
        return self.error(_PROBLEMS.get(_code(error), "can't be used: {}").format(error))


def _error(code: int, cause: object = "database is locked") -> sqlite3.Error:
    error = sqlite3.OperationalError(str(cause))
    error.sqlite_errorcode = code
    return error


def _code(error: Exception) -> int:
    if isinstance(error, UnicodeDecodeError):
        return sqlite3.SQLITE_CORRUPT
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _lacks_descriptors(needed: int = 8) -> bool:
    """Tells whether the process can't open the files of one more connection. SQLite doesn't say why not."""
    opened: list[int] = []
    try:
        opened.extend(os.open(os.devnull, os.O_RDONLY) for _ in range(needed))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    finally:
        for descriptor in opened:
            os.close(descriptor)
    return False


@atexit.register
def _close_at_exit() -> None:
    """Closes every store, so that a store at rest is one file."""
    for database in list(_databases):
        database.close()


def _close_for_fork() -> None:
    """A child would inherit SQLite's record of the parent's file locks, but not the locks, and lose data."""
    _opening.acquire()
    for database in list(_databases):
        database.close_for_fork()


def _go_on_after_fork(is_child: bool = False) -> None:
    while _closed_for_fork:
        _closed_for_fork.pop().go_on_after_fork(is_child)
    _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_for_fork,
        after_in_parent=_go_on_after_fork,
        after_in_child=partial(_go_on_after_fork, is_child=True),
    )
