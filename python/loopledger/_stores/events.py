"""Reads the events of started runs. A row has those of one commit, and its place is the id of the last.

Outputs and large values are only in the journal, so a row names the `step` that was committed with it.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias

from .._core import Event, EventReader, unpack_rows
from .._types import Data, Kind
from . import loans
from .database import Database
from .schema import CHECKSUM_BYTES, positions, sum_of

# A journal row, and the checksum of the one before, which its own rests on.
_STEP = (
    "(SELECT data FROM loopledger3_journal WHERE position = {0}), "
    f"(SELECT substr(data, 1, {CHECKSUM_BYTES}) FROM loopledger3_journal WHERE position = {{0}} - 1)"
)
_FEWEST_ROWS, _MOST_ROWS, _BYTES_AT_ONCE = 4, 200, 4 << 20


class StoredEvent(NamedTuple, Generic[Kind, Data]):
    """An event from `Store.events`. It has the attributes of an `Event`, and one more.

    Attributes:
        id: Its number in its run, from 1. Pass it as `after` to get the events that follow it.
    """

    id: int
    kind: Kind
    node: str
    execution_index: int
    attempt: int
    frame: str | None
    data: Data


if not TYPE_CHECKING:  # `Generic` would want both types, since Python's own defaults need 3.13
    StoredEvent.__class_getitem__ = classmethod(GenericAlias)


if TYPE_CHECKING:
    from .._types import Retry, ToolCall, ToolFailure

    AnyStoredEvent: TypeAlias = (
        StoredEvent[Literal["started"], None]
        | StoredEvent[Literal["finished"], Mapping[str, Any]]
        | StoredEvent[Literal["retry"], Retry]
        | StoredEvent[Literal["emit"], Any]
        | StoredEvent[Literal["token"], str]
        | StoredEvent[Literal["tool_call"], ToolCall]
        | StoredEvent[Literal["tool_error"], ToolFailure]
        | StoredEvent[Literal["paused"], Mapping[str, Any]]
    )


class Reading:
    """One reader's way through a run's events. It reads earlier steps only if an event needs their values."""

    def __init__(self, database: Database, run: int, run_id: str, seed: bytes) -> None:
        self.run, self._seed = run, seed
        self._database, self._run_id = database, run_id
        self._reader = EventReader()
        self._first, self._last = positions(run)
        self._unshown = self._first  # the first journal row that the reader may lack
        self._rows_at_once = _FEWEST_ROWS

    def next_few(self, after: int) -> list[AnyStoredEvent]:
        statement = (
            f"SELECT position, checksum, data, step, {_STEP.format('e.step')} "
            "FROM loopledger3_events e WHERE position BETWEEN ? AND ?"
        )
        events: list[Any] = []
        for position, checksum, tape, *step in self._few(statement, self._first + after + 1):
            if sum_of(tape) != checksum:
                raise self._damaged()
            read = self._read(tape, self._facts(*step) if step[0] else b"")
            events += [
                StoredEvent(id, e.kind, e.node, e.execution_index, e.attempt, e.frame, e.data)
                for id, e in enumerate(read, position - self._first - len(read) + 1)
                if id > after
            ]
        if events and events[-1].id != after + len(events):
            raise self._damaged()
        return events

    def _read(self, tape: bytes, facts: bytes) -> list[Event]:
        while (events := self._reader.read(tape, facts)) is None:
            self._show_more_steps()
        return events

    def _show_more_steps(self) -> None:
        statement = (
            f"SELECT position, {_STEP.format('j.position')} "
            "FROM loopledger3_journal j WHERE position BETWEEN ? AND ?"
        )
        steps = self._few(statement, self._unshown)
        if not steps or not all(self._reader.take_facts(self._facts(*step)) for step in steps):
            raise self._damaged()
        self._unshown = steps[-1][0] + 1

    def _facts(self, position: int, row: object, previous: object) -> bytes:
        previous = self._seed if position == self._first else previous
        if isinstance(row, bytes) and isinstance(previous, bytes):
            facts = unpack_rows(previous, [row], 1)
            if facts is None:
                whole = self._database.read(lambda sql: loans.whole_rows(sql, position, position))
                facts = unpack_rows(previous, list(whole.values()), 1)
            if facts is not None:
                return facts
        raise self._damaged()

    def _few(self, statement: str, start: int) -> list[Any]:
        """Reads as many rows as fit in a few MB, if they are like the last."""
        rows = self._database.query(
            f"{statement} ORDER BY position LIMIT ?", start, self._last, self._rows_at_once
        )
        size = sum(len(column) for row in rows for column in row if isinstance(column, bytes))
        fitting = _BYTES_AT_ONCE * len(rows) // (size + 1)
        self._rows_at_once = max(1, min(fitting, 4 * self._rows_at_once, _MOST_ROWS))
        return rows

    def _damaged(self) -> Exception:
        if not self._database.query("SELECT 1 FROM loopledger3_runs WHERE id = ?", self.run):
            return self._database.error(f"has no run `{self._run_id}`")
        return self._database.damaged(self._run_id, "events")
