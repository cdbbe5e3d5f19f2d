"""Spares a run that replaces another a second copy of the large values that it reuses.

Such a value is cut out of the new run's journal row, and a *loan* says where it stood and which row has it.
The row keeps the checksum of all its facts, so a reader puts the values back and checks it as any other.
Before a run is deleted, the rows that borrow from it get their values back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._core import buffer_digest, large_values
from .database import Sql
from .schema import positions

SMALLEST = 4096


def _values_in(row: object) -> Iterator[tuple[str, int, int]]:
    """Yields the digest, the start and the end of each large value in a journal row."""
    if isinstance(row, bytes) and len(row) >= SMALLEST:
        for start, end in large_values(row, SMALLEST):
            yield f"{buffer_digest(memoryview(row)[start:end]):x}", start, end


class Lender:
    """A stored run from which another borrows."""

    def __init__(self, run: int) -> None:
        self._span = positions(run)
        self._sources: dict[str, int] | None = None  # the row that has each value

    def shortened(self, sql: Sql, position: int, data: bytearray) -> bytearray:
        """Returns a new row without the values that it can borrow, and notes their loans."""
        values = list(_values_in(bytes(data))) if len(data) >= SMALLEST else []
        sources = self._find_sources(sql) if values else {}
        loans = [(position, start, sources[key], key) for key, start, _ in values if key in sources]
        # A source may have been deleted since it was found. None can be during this transaction.
        statement = "SELECT 1 FROM GIVEN(source) CROSS JOIN loopledger3_journal WHERE position = v.source"
        if not loans or len(sql.rows_each(statement, [loan[2:3] for loan in loans])) != len(loans):
            return data
        sql.change_each(
            "INSERT INTO loopledger3_loans SELECT * FROM GIVEN(position, start, source, digest) WHERE TRUE "
            "ON CONFLICT DO NOTHING",
            loans,
        )
        kept, done = bytearray(), 0
        for _, start, end in (value for value in values if value[0] in sources):
            kept += memoryview(data)[done:start]
            done = end
        return kept + memoryview(data)[done:]

    def _find_sources(self, sql: Sql) -> dict[str, int]:
        if self._sources is None:
            within = "WHERE position BETWEEN ? AND ?"
            statement = (
                f"SELECT position, data FROM loopledger3_journal {within} AND length(data) >= {SMALLEST}"
            )
            own = {key: at for at, row in sql.rows(statement, *self._span) for key, _, _ in _values_in(row)}
            borrowed = sql.rows(f"SELECT digest, source FROM loopledger3_loans {within}", *self._span)
            self._sources = dict(borrowed) | own
        return self._sources


def whole_rows(sql: Sql, first: int, last: int) -> dict[int, bytes]:
    """Returns the journal rows in a range that have borrowed values, each with those put back."""
    statement = "SELECT position, start, source, digest FROM loopledger3_loans WHERE position BETWEEN ? AND ?"
    loans = sql.rows(f"{statement} ORDER BY position, start", first, last)
    values: dict[str, bytes] = {}
    for row in (_row(sql, source) for source in {loan[2] for loan in loans}):
        values |= {key: row[start:end] for key, start, end in _values_in(row)}
    rows = {position: bytearray(_row(sql, position)) for position in {loan[0] for loan in loans}}
    for position, start, _, key in loans:
        if isinstance(start, int):  # whatever is damaged, the row's checksum will tell
            rows[position][start:start] = values.get(key, b"")
    return {position: bytes(row) for position, row in rows.items()}


def _row(sql: Sql, position: int) -> bytes:
    row = sql.value("SELECT data FROM loopledger3_journal WHERE position = ?", position)
    return row if isinstance(row, bytes) else b""


def settle(sql: Sql, going: Sequence[int]) -> None:
    """Ends the loans from and to runs that are about to be deleted. The transaction must be exclusive."""
    if not sql.value("SELECT 1 FROM loopledger3_loans LIMIT 1"):
        return
    forget = "DELETE FROM loopledger3_loans WHERE position BETWEEN ? AND ?"
    for run in going:
        sql.change(forget, *positions(run))
    for run in going:
        statement = "SELECT DISTINCT position FROM loopledger3_loans WHERE source BETWEEN ? AND ?"
        for (position,) in sql.rows(statement, *positions(run)):
            row = whole_rows(sql, position, position)[position]
            sql.change("UPDATE loopledger3_journal SET data = ? WHERE position = ?", row, position)
            sql.change(forget, position, position)
