"""Sends the writes of many runs together, which spares a server a round trip for each.

Work is done with an `execute` that only notes its statements, and says of each that it met one row. If that
proves wrong, the transaction is given up, and the work can be done again the plain way.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import Any

from .database import Database, Execute, ExecuteMany


class Mistaken(Exception):
    """A statement did not meet the row that its work relied on."""


class _Statement:
    __slots__ = ("is_counted", "statement", "values")

    def __init__(self, statement: str, values: Sequence[Any]) -> None:
        self.statement, self.values, self.is_counted = statement, values, False

    @property
    def rowcount(self) -> int:
        self.is_counted = True
        return 1

    def fetchall(self) -> list[Any]:
        raise Mistaken


class _Statements(deque[_Statement]):
    def __call__(self, statement: str, values: Sequence[Any] = (), /) -> _Statement:
        self.append(noted := _Statement(statement, values))
        return noted

    def next_kind(self) -> tuple[str, bool] | None:
        return (self[0].statement, self[0].is_counted) if self else None


class StatementBatch:
    def __init__(self, execute_many: ExecuteMany) -> None:
        self._execute_many = execute_many
        self._queues = defaultdict[Hashable, _Statements](_Statements)

    def queue(self, run: Hashable) -> Execute:
        """The statements of one run keep their order. One whose count is asked for meets one row at most."""
        return self._queues[run]

    def send(self) -> None:
        waiting = defaultdict[tuple[str, bool], list[_Statements]](list)
        queues = list(self._queues.values())
        while True:
            for queue in queues:
                if kind := queue.next_kind():
                    waiting[kind].append(queue)
            if not waiting:
                return
            statement, is_counted = kind = max(waiting, key=lambda kind: len(waiting[kind]))
            queues, rows = waiting.pop(kind), []
            for queue in queues:
                while queue.next_kind() == kind:
                    rows.append(queue.popleft().values)
            if self._execute_many(statement, rows) != len(rows) and is_counted:
                raise Mistaken


def batch_on(database: Database, execute: Execute) -> StatementBatch | None:
    many = database.many(execute)
    return StatementBatch(many) if many else None
