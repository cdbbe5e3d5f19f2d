"""The runs of a batch's key: the present one, and those that redos have moved to `<key>~1` and so on."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._errors import InputError
from . import runs, steering
from .database import Database, Sql
from .loans import Lender
from .owners import new_token
from .reading import StoredRun
from .schema import MAX_NAME_LENGTH, is_run_id


class KeyRuns:
    """A key's runs when they were looked up. Given as a new run's `replaces`, it makes room for that run."""

    lender: Lender

    def __init__(self, key: str, stored: StoredRun | None, moved: list[str] | None) -> None:
        self.key, self.stored = key, stored
        self._moved = moved
        self._new_id = key

    def to_replace(self, database: Database) -> Iterator[tuple[str, StoredRun]]:
        """Yields each run, newest first, with the id that it will have once a new run has the key."""
        moved = database.run(lambda sql: earlier_ids(sql, self.key)) if self._moved is None else self._moved
        if self.stored:
            self._new_id = f"{self.key}~{int(moved[0].rpartition('~')[2]) + 1 if moved else 1}"
            if not is_run_id(self._new_id):
                raise InputError(
                    f"to be redone, a key must leave room for `~1` in {MAX_NAME_LENGTH} characters"
                )
            self.lender = Lender(self.stored.found.id)
            yield self._new_id, self.stored

        def read(sql: Sql) -> list[StoredRun]:
            return [StoredRun(sql, found) for id in moved if (found := runs.find(sql, id))]

        yield from ((each.run_id, each) for each in (database.read(read) if moved else ()))

    def move_aside(self, sql: Sql) -> None:
        """Frees the key, unless its run has changed since. The new run is then refused."""
        assert self.stored
        found = runs.get(sql, self.stored.found.id, lock=True)
        if found and found.seal == self.stored.found.seal and not runs.is_driven(sql.database, found):
            row = found.row
            if row.status in steering.CANCELLABLE:  # no worker may take it up
                found = steering.cancel(sql, found, new_token())
            runs.replace(
                sql, found, found.row._replace(run_id=self._new_id, first_id=row.first_id or row.run_id)
            )


def earlier_ids(sql: Sql, key: str) -> list[str]:
    """Returns the ids that a key's runs were moved to, newest first."""
    statement = "SELECT run_id FROM loopledger3_runs WHERE run_id > ? AND run_id < ?"
    suffixes = [id[len(key) + 1 :] for (id,) in sql.rows(statement, f"{key}~0", f"{key}~:")]
    numbers = [int(each) for each in suffixes if re.fullmatch("[1-9][0-9]{0,8}", each)]
    return [f"{key}~{number}" for number in sorted(numbers, reverse=True)]
