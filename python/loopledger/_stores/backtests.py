"""What a store keeps of backtests besides their runs: each one's identity, and its findings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .database import Database, Sql
from .listing import PAGE
from .runs import RUNS
from .schema import IS_TRIAL, decode, encode, indexable


class BacktestInfo(NamedTuple):
    """One line of `Store.backtests()`.

    Attributes:
        name: The name that its runs are stored under.
        workflow: The name of the workflow that it tried.
        identity: Tells that workflow and the backtest's options from any others.
        started_at: When it was first started, in ms since the epoch.
        runs: How many runs it has in the store.
    """

    name: str
    workflow: str
    identity: str
    started_at: int
    runs: int


class Finding(NamedTuple):
    """What a backtest has noted of one original run. It is deleted with that run."""

    original: int  # the id of the run's row
    run_id: str
    text: str


class Backtests:
    """The backtests in one database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, name: str, workflow: str, identity: str) -> str:
        """Enters a backtest, unless the name is taken. Returns the identity that the name has."""

        def write(sql: Sql) -> str:
            statement = "INSERT INTO loopledger3_backtests VALUES (?, ?, ?, NOW) ON CONFLICT DO NOTHING"
            sql.change(statement, name, indexable(workflow), identity)
            return str(sql.value("SELECT identity FROM loopledger3_backtests WHERE name = ?", name))

        return self._database.write(write)

    def listed(self) -> list[BacktestInfo]:
        """Returns the backtests, newest first."""
        statement = (
            "SELECT name, workflow, identity, started_at, "
            f"(SELECT count(*) FROM {RUNS} WHERE backtest = b.name AND {IS_TRIAL}) "
            "FROM loopledger3_backtests b ORDER BY started_at DESC, name"
        )
        return [*map(BacktestInfo._make, self._database.query(statement))]

    def note(self, name: str, texts: Mapping[int, str]) -> None:
        """Keeps a finding for each of these originals that is still there, in place of any earlier one."""
        statement = (
            "INSERT INTO loopledger3_findings SELECT v.name, v.run, v.data FROM GIVEN(name, run, data) "
            f"CROSS JOIN {RUNS} WHERE r.id = v.run "
            "ON CONFLICT (backtest, run) DO UPDATE SET data = excluded.data"
        )
        rows = [(name, original, encode(text)) for original, text in sorted(texts.items())]
        self._database.write(lambda sql: sql.change_each(statement, rows))

    def finding(self, name: str, original: int) -> str | None:
        """Returns what a backtest has noted of one original, if anything."""
        statement = "SELECT data FROM loopledger3_findings WHERE backtest = ? AND run = ?"
        return next((decode(data) for (data,) in self._database.query(statement, name, original)), None)

    def findings(self, name: str) -> Iterator[Finding]:
        """Yields a backtest's findings, in the order in which their originals were stored."""
        statement = (
            f"SELECT run, run_id, data FROM loopledger3_findings f CROSS JOIN {RUNS} "
            f"WHERE f.backtest = ? AND run > ? AND r.id = run ORDER BY run LIMIT {PAGE}"
        )
        last = 0
        while rows := self._database.query(statement, name, last):
            yield from (Finding(original, run_id, decode(data)) for original, run_id, data in rows)
            last = rows[-1][0]

    def drop(self, name: str) -> None:
        """Deletes a backtest's identity and findings."""

        def write(sql: Sql) -> None:
            sql.change("DELETE FROM loopledger3_findings WHERE backtest = ?", name)
            sql.change("DELETE FROM loopledger3_backtests WHERE name = ?", name)

        self._database.write(write)
        self._database.erase_deleted()
