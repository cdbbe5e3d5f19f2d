"""A stored run as it was at one moment. What may be large is fetched when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import count, takewhile
from typing import Any, NamedTuple, TypeVar

from .._core import unpack_rows
from .._results import FINISHED
from . import endings, format1, histories, journal, runs, starts, states
from .database import Database, Execute
from .rows import INTERRUPTED, QUEUED, RUNNING, SEQUENCE_BITS, RunInfo, encode, positions
from .runs import Found
from .starts import Start

T = TypeVar("T")

_SMALL_ROW = 64 * 1024


class Outset(NamedTuple):
    """All that a run has which nobody has driven yet: one journal row and one start."""

    row: bytes
    start: Sequence[Any]


def outsets(execute: Execute, chosen: Iterable[Found]) -> dict[int, Outset]:
    """Of those that are new and small, by id. One statement reads them all."""
    new = [f.id for f in chosen if (f.run.status, f.run.commits, f.run.starts) == (QUEUED, 1, 1)]
    statement = (
        f"SELECT position >> {SEQUENCE_BITS}, data, counter, definition, header, seal "
        "FROM loopledger2_starts s JOIN loopledger2_journal USING (position) "
        f"WHERE position IN ({', '.join(str(positions(id)[0]) for id in new)}) "
        f"AND length(data) <= {_SMALL_ROW} AND (SELECT min(e.position) FROM loopledger2_events e "
        f"WHERE e.position BETWEEN s.position AND s.position + {positions(0)[1]}) IS NULL"
    )
    rows = execute(statement).fetchall() if new else ()
    return {id: Outset(row, start) for id, row, *start in rows if isinstance(row, bytes)}


class StoredRun:
    """Journal rows and starts are only ever added, so it is enough to remember how many there were."""

    def __init__(
        self,
        database: Database,
        execute: Execute,
        found: Found,
        commits: int | None = None,
        texts: starts.Texts | None = None,
        outset: Outset | None = None,
    ) -> None:
        """`execute` is in the transaction that `found` was read in."""
        self._database = database
        self._found = found
        run = found.run
        self.run_id, self.workflow, self.status = run.run_id, run.workflow, run.status
        self.sleeps = bool(run.sleeps)
        self.is_cancelled, self.terms = bool(run.is_cancelled), run.terms
        if found.format == 1:  # all at once, because it may move over at any time
            self.last_start, self.summary, self.states, self.journal = format1.read(database, execute, found)
            self.starts, self.output = [self.last_start], None
            return
        self._commits = commits or journal.length(execute, found.id)
        if self._commits < run.commits:
            raise database.damaged(run.run_id, "steps")
        if outset:
            [self.last_start] = starts.checked(database, execute, run.run_id, range(1), [outset.start], texts)
            if (facts := unpack_rows(encode(run.run_id), [outset.row], 1)) is not None:
                self.journal = facts
        else:
            last = range(run.starts)[-1:]
            [self.last_start] = starts.read(database, execute, found.id, run.run_id, last, texts)
        self.summary, output = endings.read(database, execute, found)
        if run.status in (RUNNING, INTERRUPTED) or run.is_cancelled or run.output_sum is None:
            self.output = None
        elif output is not None:
            self.output = output
        if run.status not in FINISHED or not run.states_sum:  # a run that goes on replaces its snapshots
            self.states = self._read_states(execute)

    @property
    def info(self) -> RunInfo:
        return self._found.info(self.status)

    @property
    def header(self) -> str:
        return self.last_start.header

    @cached_property
    def journal(self) -> bytes:
        facts = journal.read(self._database, self._found.id, self.run_id, self._commits)
        if facts is None and (new_id := self._database.read(self._id_since_redo)):
            facts = journal.read(self._database, self._found.id, new_id, self._commits)
        run = self._found.run
        if facts is not None and run.history and run.history_digest:
            before = histories.facts(self._database, run.history, run.history_digest)
            facts = before and before + facts
        if facts is None:
            self._database.read(self._find_again)
            raise self._database.damaged(self.run_id, "steps")
        return facts

    @property
    def journal_size(self) -> int:
        if "journal" in vars(self):
            return len(self.journal)
        return self._database.read(lambda execute: journal.size(execute, self._found.id))

    @cached_property
    def starts(self) -> list[Start]:
        """The workflow at the run's start and at each resume, oldest first."""
        numbers = range(self._found.run.starts)
        return self._later(
            lambda execute: starts.read(self._database, execute, self._found.id, self.run_id, numbers)
        )

    @cached_property
    def states(self) -> dict[str, str]:
        return self._later(self._read_states)

    @cached_property
    def output(self) -> str | None:
        """None if none is kept for this moment; it then follows from the journal."""

        def read(execute: Execute) -> str | None:
            if self._find_again(execute).run.output_sum != self._found.run.output_sum:
                return None
            if (output := endings.read_output(execute, self._found)) is None:
                raise self._database.damaged(self.run_id, "the results")
            return output

        return self._database.read(read)

    def has_moved(self) -> bool:
        """Whether its id now leads to another run, or to none."""
        found = self._database.read(lambda execute: runs.find(self._database, execute, self.run_id))
        return found is None or found[:2] != self._found[:2]

    def _id_since_redo(self, execute: Execute) -> str | None:
        moved = (runs.find(self._database, execute, f"{self.run_id}~{number}") for number in count(1))
        same = (found for found in takewhile(bool, moved) if found and found[:2] == self._found[:2])
        return next((found.run.run_id for found in same), None)

    def _read_states(self, execute: Execute) -> dict[str, str]:
        kept = states.read(execute, self._found.id, self._found.run.states_sum)
        if kept is None:
            raise self._database.damaged(self.run_id, "the snapshots")
        return kept

    def _later(self, read: Callable[[Execute], T]) -> T:
        return self._database.read(lambda execute: (self._find_again(execute), read(execute))[1])

    def _find_again(self, execute: Execute) -> Found:
        found = runs.find(self._database, execute, self.run_id)
        if found is None or found[:2] != self._found[:2]:
            raise self._database.error(
                f"no longer has run `{self.run_id}`: it was deleted or redone after it was looked up"
            )
        return found


def load(database: Database, run_id: str) -> StoredRun:
    if (stored := load_if_there(database, run_id)) is None:
        raise database.error(f"has no run `{run_id}`")
    return stored


def load_if_there(database: Database, run_id: str) -> StoredRun | None:
    def read(execute: Execute) -> list[tuple[Found, StoredRun]]:
        found = runs.find(database, execute, run_id)
        return [(found, StoredRun(database, execute, found))] if found else []

    for status, _, stored in runs.observe(database, lambda: database.read(read)):
        stored.status = status
        return stored
    return None
