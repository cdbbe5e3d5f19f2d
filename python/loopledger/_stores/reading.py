"""Reads a stored run: its journal, snapshots, ending and starts, each checked against the run's row.

`rows.rs` in the extension says what a row of the journal is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

from .._core import is_progress, unpack_rows
from .._once import shared_property
from .._results import FINISHED, Terms
from . import histories, loans, runs
from .database import Damaged, Sql, TooLarge
from .runs import INTERRUPTED, RUNNING, Found, RunInfo, Start
from .schema import CHECKSUM_BYTES, SEQUENCE_BITS, decode, positions, seal, sum_of

T = TypeVar("T")

JOURNAL = "FROM loopledger3_journal WHERE position BETWEEN ? AND ?"

# A larger output is not fetched with the summary, so that a run's status is cheap to read.
_SMALL_OUTPUT = 64 * 1024
_ENDING = f"summary, CASE WHEN length(output) <= {_SMALL_OUTPUT} THEN output END"
_OF_GIVEN = (
    "FROM loopledger3_journal "
    f"WHERE position BETWEEN v.id << {SEQUENCE_BITS} AND ((v.id + 1) << {SEQUENCE_BITS}) - 1"
)


def journal_length(sql: Sql, run: int) -> int:
    """Returns how many rows a journal has, if none is missing."""
    last = sql.value(f"SELECT max(position) {JOURNAL}", *positions(run))
    return int(last - positions(run)[0] + 1) if last else 0


def checksum_at(sql: Sql, position: int) -> object:
    statement = f"SELECT substr(data, 1, {CHECKSUM_BYTES}) FROM loopledger3_journal WHERE position = ?"
    return sql.value(statement, position)


def state_sum(executor: bytes, state: object) -> int:
    return seal(executor, sum_of(state))


def states_total(sums: Mapping[bytes, int]) -> int:
    return seal(*sorted(sums.values())) if sums else 0


class StoredRun:
    """A stored run as it was at one moment. What may be large is fetched when it is first asked for.

    Journal rows are only ever added, so it is enough to remember how many there were.
    """

    summary: str | None = None

    def __init__(
        self,
        sql: Sql,
        found: Found,
        commits: int = 0,
        last_start: Start | None = None,
        ending: Sequence[object] = (),
    ) -> None:
        """`sql` is in the transaction in which `found` was read. What the caller gives is not read again."""
        self._database = sql.database
        self.found, row = found, found.row
        self.run_id, self.workflow, self.status = row.run_id, row.workflow, found.status
        self.is_cancelled = bool(row.is_cancelled)
        self._commits = commits or journal_length(sql, found.id)
        if self._commits < row.commits:
            raise self._damaged("steps")
        self.last_start = last_start or runs.read_start(sql, row.start, row.run_id)[0]
        self.header = self.last_start.header
        if row.summary_sum:
            self._read_ending(sql, ending)
        if not row.states_sum:
            self.states = {}
        elif commits or row.status not in FINISHED:  # a run that goes on replaces its snapshots
            self.states = self._read_states(sql)

    @property
    def info(self) -> RunInfo:
        return self.found.info()

    @property
    def terms(self) -> Terms:
        return self.found.row.read_terms()

    @shared_property
    def journal(self) -> bytes:
        # To join many rows in the database is far quicker than to fetch each. But an answer has a limit
        # of 1 GB, and older versions of SQLite end it at its first NUL.
        with suppress(TooLarge):
            if (facts := self._database.run(partial(self._read_journal, joins=True))) is not None:
                return facts
        return self._later(self.journal_in)

    def journal_in(self, sql: Sql, rows: Sequence[object] = ()) -> bytes:
        """Reads the journal within a transaction, unless its `rows` are given, and checks it."""
        if (facts := self._read_journal(sql, chunks=rows)) is None:
            raise self._damaged("steps")
        return facts

    def _read_journal(self, sql: Sql, joins: bool = False, chunks: Sequence[object] = ()) -> bytes | None:
        """Returns the facts, or None if their rows are not all there and whole."""
        row, first = self.found.row, positions(self.found.id)[0]
        statement = (
            sql.database.join_rows.format(JOURNAL) if joins else f"SELECT data {JOURNAL} ORDER BY position"
        )
        chunks = chunks or [data for (data,) in sql.rows(statement, first, first + self._commits - 1)]
        facts = unpack_rows(row.seed, [data for data in chunks if isinstance(data, bytes)], self._commits)
        if facts is None and not joins and (whole := loans.whole_rows(sql, first, first + self._commits - 1)):
            rows = [whole.get(position, data) for position, data in enumerate(chunks, first)]
            facts = unpack_rows(row.seed, [data for data in rows if isinstance(data, bytes)], self._commits)
        if facts is None or not row.history:
            return facts
        before = histories.facts(sql, row.history, row.history_digest)
        return before and before + facts

    @property
    def journal_size(self) -> int:
        """In bytes. Neither database reads a large row to tell its length."""
        if "journal" in vars(self):
            return len(self.journal)
        return int(
            self._database.query(f"SELECT sum(length(data)) {JOURNAL}", *positions(self.found.id))[0][0] or 0
        )

    def has_grown_under_last_owner(self) -> bool:
        """Tells whether the last owner made progress. A request to a model that got no reply is none."""
        first, last = positions(self.found.id)
        start = first + self.found.row.taken_at
        while rows := self._database.query(
            f"SELECT position, data {JOURNAL} ORDER BY position LIMIT 20", start, last
        ):
            if any(isinstance(data, bytes) and is_progress(data) for _, data in rows):
                return True
            start = rows[-1][0] + 1
        return False

    @shared_property
    def starts(self) -> list[Start]:
        """The workflow at the run's start, and at each resume that changed it, oldest first."""

        def read(sql: Sql) -> list[Start]:
            starts, digest = [], self.found.row.start
            while digest:
                start, digest = runs.read_start(sql, digest, self.run_id)
                starts.append(start)
            return starts[::-1]

        return self._later(read)

    @shared_property
    def states(self) -> dict[str, str]:
        return self._later(self._read_states)

    @shared_property
    def output(self) -> str | None:
        """None if no output is kept for this moment. It then follows from the journal."""
        row = self.found.row

        def read(sql: Sql) -> str | None:
            if self._find_again(sql).row.output_sum != row.output_sum:
                return None
            output = sql.value("SELECT output FROM loopledger3_endings WHERE run = ?", self.found.id)
            if sum_of(output) != row.output_sum:
                raise self._damaged("the results")
            return decode(output)

        return self._database.read(read) if self._has_output() else None

    def has_moved(self) -> bool:
        """Tells whether its run id now leads to another run, or to none."""
        found = self._database.run(lambda sql: runs.find(sql, self.run_id))
        return found is None or found.id != self.found.id

    def _has_output(self) -> bool:
        row = self.found.row
        return bool(row.output_sum) and not row.is_cancelled and row.status not in (RUNNING, INTERRUPTED)

    def _read_ending(self, sql: Sql, known: Sequence[Any]) -> None:
        statement = f"SELECT {_ENDING} FROM loopledger3_endings WHERE run = ?"
        [(summary, output)] = [known] if known else sql.rows(statement, self.found.id) or [(None, None)]
        if sum_of(summary) != self.found.row.summary_sum:
            raise self._damaged("the results")
        self.summary = decode(summary)
        if self._has_output() and sum_of(output) == self.found.row.output_sum:
            self.output = decode(output)

    def _read_states(self, sql: Sql) -> dict[str, str]:
        states = sql.rows("SELECT executor, state FROM loopledger3_states WHERE run = ?", self.found.id)
        if (
            states_total({name: state_sum(name, state) for name, state in states})
            != self.found.row.states_sum
        ):
            raise self._damaged("the snapshots")
        return {decode(name): decode(state) for name, state in states}

    def _later(self, read: Callable[[Sql], T]) -> T:
        return self._database.read(lambda sql: (self._find_again(sql), read(sql))[1])

    def _find_again(self, sql: Sql) -> Found:
        if (found := runs.get(sql, self.found.id)) is None:
            raise self._database.error(
                f"no longer has run `{self.run_id}`: it was deleted after it was looked up"
            )
        return found

    def _damaged(self, part: str) -> Exception:
        return self._database.damaged(self.run_id, part)


def read_each(
    sql: Sql, chosen: Sequence[Found], needs_journal: Callable[[StoredRun], bool] = lambda _: True
) -> list[StoredRun | Damaged]:
    """Reads many runs with a few statements, and those of their journals that are needed and small."""
    statement = (
        f"SELECT v.id, (SELECT max(position) {_OF_GIVEN}), {_ENDING} "
        "FROM GIVEN(id) LEFT JOIN loopledger3_endings ON run = v.id"
    )
    parts = {row[0]: row[1:] for row in sql.rows_each(statement, [(found.id,) for found in chosen])}
    read: dict[int, StoredRun | Damaged] = {}
    starts: dict[str, Start] = {}
    wanted: dict[int, StoredRun] = {}
    for found in chosen:
        last, *ending = parts[found.id]
        try:
            length, start = last - positions(found.id)[0] + 1 if last else 0, starts.get(found.row.start)
            read[found.id] = stored = StoredRun(sql, found.checked(sql.database), length, start, ending)
        except Damaged as damage:
            read[found.id] = damage
            continue
        starts[found.row.start] = stored.last_start
        if needs_journal(stored):
            wanted[found.id] = stored
    statement = f"SELECT id FROM GIVEN(id) WHERE (SELECT sum(length(data)) {_OF_GIVEN}) < {_SMALL_OUTPUT}"
    small = sql.rows_each(statement, [*zip(wanted)])
    statement = f"SELECT position, data FROM GIVEN(id) CROSS JOIN {_OF_GIVEN.removeprefix('FROM ')}"
    rows = sorted(sql.rows_each(statement, small), key=itemgetter(0))
    for id, own in groupby(rows, lambda row: row[0] >> SEQUENCE_BITS):
        try:
            wanted[id].journal = wanted[id].journal_in(sql, [data for _, data in own])
        except Damaged as damage:
            read[id] = damage
    return [read[found.id] for found in chosen]
