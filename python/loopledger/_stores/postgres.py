"""A store in PostgreSQL: a few connections for each process, opened when needed and again when lost.

No message here may quote the URL, or what libpq says of a URL that it can't parse: both hold the password.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from queue import SimpleQueue
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import Identifier
from psycopg.types.array import ListBinaryDumper
from psycopg.types.numeric import Int8BinaryDumper

from .._driving import after_fork
from .._errors import LoopledgerError, StoreError
from . import news
from .database import GIVEN, Cursor, Database, Migration, Rows, Sql, T, TooLarge, transact
from .schema import CHECKSUM_BYTES, FORMAT

MAX_CONNECTIONS = 8
_USES_BEFORE_PREPARING = 2
_LISTEN_SECONDS = 0.25
_NEWS_A_MESSAGE = 500  # a notification holds less than 8,000 bytes

# Without these, a server that has vanished is waited for for hours. The URL may set others.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "loopledger",
}
# Advisory locks. Older releases write under the first two, so a migration takes both, in this order.
_OLD_LOCK, _WRITE_LOCK, _QUEUE_LOCK = map(int.from_bytes, (b"loopledg", b"loopled2", b"loopledq"))
# The server ends the transaction of a frozen process, whose locks would keep a successor out. And every
# statement that writes has an index, which a plan that was made while the tables were small would pass by.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'; "
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; "
    "SET LOCAL jit = off"
)
_NOW = "(SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint)"
_TYPES = {int: "bigint", str: "text", bytes: "bytea", bytearray: "bytea"}
# As a query does, this finds a table in any schema of the `search_path`.
_SCHEMA_OF = (
    "SELECT schemaname FROM pg_catalog.pg_tables WHERE tablename = ? "
    "AND schemaname = ANY(current_schemas(false)) ORDER BY array_position(current_schemas(false), schemaname)"
)
# libpq takes the pieces of a password with a bare `@`, `/` or `?` for a host, port or database.
_UNAMBIGUOUS_URL = re.compile(r"\w+://([^@/?]*@)?[^@]*")

_databases: weakref.WeakSet[Postgres] = weakref.WeakSet()
_parents_sessions: list[object] = []


@lru_cache(maxsize=1024)
def _translated(statement: str, types: tuple[type, ...] = (), is_one_row: bool = False) -> bytes:
    """Returns a statement in PostgreSQL's dialect, for given rows of these types."""

    def table(given: re.Match[str]) -> str:
        columns = [f"?::{_TYPES[kind]}" for kind in types]
        rows = f"(SELECT {', '.join(columns)})" if is_one_row else f"unnest({'[], '.join(columns)}[])"
        return f"{rows} AS v({given[1]})"

    numbers = count(1)
    statement = GIVEN.sub(table, statement).replace("NOW", _NOW)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement).encode()


def _array(column: Sequence[Any]) -> object:
    # psycopg would choose the type of a list of numbers by the largest, which a negative one may not fit.
    return f"{{{','.join(map(str, column))}}}" if type(column[0]) is int else list(column)


class _Session(Sql):
    def __init__(self, database: Postgres, conninfo: str) -> None:
        super().__init__(database)
        try:
            self.raw = psycopg.connect(
                conninfo, autocommit=True, client_encoding="utf8", prepare_threshold=None
            )
        except OSError as error:  # psycopg needs a second descriptor, to wait for the socket
            raise psycopg.OperationalError(str(error)) from error
        # With one type for all whole numbers, a statement is prepared once, whatever their sizes.
        self.raw.adapters.register_dumper(int, Int8BinaryDumper)
        self.raw.adapters.register_dumper(list, ListBinaryDumper)
        self._cursor = psycopg.RawCursor(self.raw)

    def execute(self, statement: str, values: Sequence[Any] = ()) -> Cursor:
        # Only the simple protocol takes several statements at once, and it knows no binary answers.
        return self._cursor.execute(_translated(statement), values or None, binary=bool(values))

    def execute_given(self, statement: str, rows: Rows) -> Iterator[Cursor]:
        types, is_one_row = tuple(map(type, rows[0])), len(rows) == 1
        values = rows[0] if is_one_row else [*map(_array, zip(*rows, strict=True))]
        yield self._cursor.execute(_translated(statement, types, is_one_row), values, binary=True)

    def has_table(self, name: str) -> bool:
        return bool(self.rows(_SCHEMA_OF, name))

    def new_ids(self, count: int) -> Sequence[int]:
        sequence = "(SELECT pg_get_serial_sequence('loopledger3_runs', 'id')::regclass)"
        return [id for (id,) in self.rows(f"SELECT nextval({sequence}) FROM generate_series(1, ?)", count)]

    def rolls_back(self) -> bool:
        with suppress(psycopg.Error):
            self.raw.rollback()
            return True
        return False


class Postgres(Database):
    column_types: ClassVar = {
        "serial": "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
        "integer": "BIGINT",
        "name": 'TEXT COLLATE "C"',
        "bytes": "BYTEA",
    }
    # After a failover to a replica that lags, the row before may be gone, or be another writer's. A pooler
    # hides that the server has changed, so every row asks.
    append_rows = (
        "INSERT INTO loopledger3_journal SELECT v.position, v.data FROM GIVEN(position, data, previous) "
        f"WHERE v.previous = (SELECT substr(j.data, 1, {CHECKSUM_BYTES}) FROM loopledger3_journal j "
        "WHERE j.position = v.position - 1) ON CONFLICT DO NOTHING"
    )
    # An ORDER BY inside the aggregate would sort the rows again.
    join_rows = "SELECT string_agg(data, '') FROM (SELECT data {} ORDER BY position) AS j"
    lock_queue = f"SELECT pg_advisory_xact_lock({_QUEUE_LOCK})"
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    begin_shared = f"{_BEGIN}; SELECT pg_advisory_xact_lock_shared({_WRITE_LOCK})"
    begin_exclusive = (
        f"{_BEGIN}; SELECT pg_advisory_xact_lock({_OLD_LOCK}), pg_advisory_xact_lock({_WRITE_LOCK})"
    )
    driver_errors = (psycopg.Error,)
    is_remote = True

    def __init__(self, url: str, lease: float, migration: Migration) -> None:
        self._idle: list[_Session] = []
        self._permits = _permits()
        self._was_reached = self._may_migrate = self._has_migrated = False
        settings = _parse(url)
        self._conninfo = make_conninfo("", **_DEFAULTS | settings)
        super().__init__(url, _name(settings), _lock_file(), lease, migration)
        self._listener = _Listener(url, self._conninfo)
        _databases.add(self)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # modules are gone by then
            self.close()

    def lend(self, work: Callable[[Sql], T], writing: bool) -> T:
        self._permits.get()
        try:
            session = self._take_session()
            try:
                outcome = work(session)
            except BaseException as error:
                # A refusal, such as that of a second answer, says nothing against the connection.
                if isinstance(error, LoopledgerError) and session.rolls_back():
                    self._idle.append(session)
                    raise
                if session.raw.broken:
                    self.close()  # the others will have been lost with it
                session.raw.close()
                raise
            self._idle.append(session)
            return outcome
        finally:
            self._permits.put(None)

    def try_append(self, position: int, row: bytearray, previous: bytes) -> bool:
        try:
            rows = [(position, row, previous)]
            return self.run(lambda sql: sql.change_each(self.append_rows, rows), patience=0) == 1
        except StoreError:
            return False

    def migrate(self) -> bool:
        self._may_migrate, self._has_migrated = True, False
        self.query("SELECT 1")
        return self._has_migrated

    def listen(self) -> None:
        self._listener.post(None)

    def forget_sessions(self) -> None:
        """Leaves the parent's connections alone after a fork: to close one would end it for the parent."""
        _parents_sessions.extend(self._idle)
        self._idle, self._users, self._permits = [], set(), _permits()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().raw.close()

    def _notify(self, sql: Sql, items: Collection[int]) -> None:
        numbers = [*map(str, items)]
        for at in range(0, len(numbers), _NEWS_A_MESSAGE):
            message = " ".join([self._listener.sender, *numbers[at : at + _NEWS_A_MESSAGE]])
            sql.execute("SELECT pg_notify('loopledger', ?)", [message])

    def _take_session(self) -> _Session:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        session = _Session(self, self._conninfo)
        try:
            # A pooler gives a made-up process id, and may run each transaction in another server session.
            if session.value("SELECT pg_backend_pid()") == session.raw.info.backend_pid:
                session.raw.prepare_threshold = _USES_BEFORE_PREPARING
            if (format := self._format(session)) != FORMAT:
                if format and not self._may_migrate:
                    raise self.error(
                        "was made by an older release, and must be migrated. Stop that release's processes, "
                        "and then run `loopledger migrate --store URL`, or open it with "
                        "`Store(url, migrate=True)`. The older release can't use it afterwards"
                    )
                self._has_migrated = transact(session, self.begin_exclusive, self._make_tables_in_place)
        except BaseException:
            session.raw.close()
            raise
        self._was_reached = True
        return session

    def _make_tables_in_place(self, sql: Sql) -> bool:
        """Puts the new tables in the schema of the old ones. Returns whether there were old ones."""
        if schema := sql.value(_SCHEMA_OF, "loopledger_format"):
            sql.rows("SELECT set_config('search_path', ?, true)", Identifier(schema).as_string())
            sql.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        return self._make_tables(sql) and bool(schema)

    def _will_pass(self, error: Exception) -> bool:
        # A wrong URL or password is reported at once; only a server that was there is waited for.
        state = getattr(error, "sqlstate", None)
        if state is None:
            return self._was_reached and isinstance(error, psycopg.OperationalError)
        # Connection faults, deadlocks, shutdowns, and our own timeout for an idle transaction.
        return self._was_reached and bool(state.startswith(("08", "40", "57P", "25P03")))

    def _explain(self, error: Exception) -> StoreError:
        reason = " ".join(str(error).split())
        if isinstance(error, psycopg.errors.ProgramLimitExceeded) or "invalid memory alloc" in reason:
            return self.error(f"can't hold a step of 1 GB or more ({reason})", TooLarge)
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            return self.error(f"is read-only ({reason}). Connect to the primary server")
        if isinstance(error, psycopg.errors.DiskFull):
            return self.error(
                f"can't be written: the disk is full ({reason}). Make room, then resume the run"
            )
        return self.error(f"can't be used: {reason}")


class _Listener(news.Service[None]):
    """Passes on other processes' notifications, on a connection of its own. A pooler gives none."""

    thread_name = "loopledger-listener"
    _connection: psycopg.Connection[Any] | None = None

    def __init__(self, url: str, conninfo: str) -> None:
        self._url, self._conninfo = url, conninfo
        super().__init__()

    def start_empty(self) -> None:
        super().start_empty()
        _parents_sessions.extend(filter(None, [self._connection]))
        self._connection, self._is_possible = None, True
        self.sender = os.urandom(8).hex()  # its own news has reached this process already

    def work(self, items: list[None]) -> float | None:
        if not (self._is_possible and news.has_subscribers(self._url)):
            return None
        try:
            connection = self._connection or self._connect()
            for message in connection.notifies(timeout=_LISTEN_SECONDS) if self._is_possible else ():
                sender, *numbers = message.payload.split() or [""]
                if sender != self.sender:
                    news.announce(self._url, {*map(int, numbers)})
        except (psycopg.Error, ValueError):  # the subscribers poll meanwhile
            self.rest()
            return 4 * _LISTEN_SECONDS
        return 0

    def rest(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _connect(self) -> psycopg.Connection[Any]:
        self._connection = connection = psycopg.connect(self._conninfo, autocommit=True)
        able = connection.execute("SELECT pg_backend_pid(), NOT pg_is_in_recovery()").fetchone()
        self._is_possible = able == (connection.info.backend_pid, True)
        if self._is_possible:
            connection.execute("LISTEN loopledger")
        return connection


def _permits() -> SimpleQueue[None]:
    """Returns a semaphore that is written in C: `threading.Semaphore` would show in a step's time."""
    permits: SimpleQueue[None] = SimpleQueue()
    for _ in range(MAX_CONNECTIONS):
        permits.put(None)
    return permits


def _parse(url: str) -> dict[str, Any]:
    if _UNAMBIGUOUS_URL.fullmatch(url):
        with suppress(psycopg.Error, UnicodeError):
            settings = conninfo_to_dict(url)
            # In `user:password` with the host left out, the password would pass for a port.
            if re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
                return settings
    raise StoreError(
        "the store's URL is malformed. Write it as postgresql://user:password@host:port/database, "
        "with `%40` for `@`, `%2F` for `/`, `%3F` for `?` and `%25` for `%` inside a part"
    )


def _name(settings: dict[str, Any]) -> str:
    parts = {"user": "{}@", "host": "{}", "port": ":{}", "dbname": "/{}"}
    return "postgresql://" + "".join(
        form.format(settings[key]) for key, form in parts.items() if key in settings
    )


def _lock_file() -> str | None:
    user = os.getuid() if hasattr(os, "getuid") else "user"  # on Windows the folder is the user's own
    try:
        return os.path.join(tempfile.gettempdir(), f"loopledger-{user}-owners")
    except FileNotFoundError:  # a container with nowhere to write: leases alone decide
        return None


def _forget_sessions() -> None:
    for database in _databases:
        database.forget_sessions()


after_fork(_forget_sessions)
