"""Turns the writes of any number of runs into one transaction of a few statements.

A `Commit` is data: the rows that one run adds or changes. Each kind of row has one statement for all runs.
If a statement meets fewer rows than it was given, some run was refused. The group is then split until that
run is alone, so one run's fault stops no other.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from .._chats import Arrival
from .._errors import ResumeError, RunCalledOff, StoreError
from .._results import PauseChange
from . import chats, pauses, runs
from .database import Database, Sql, SyncFailed, Unavailable
from .histories import Addition
from .loans import Lender
from .news import WORK, Service
from .owners import Presence
from .reading import JOURNAL, checksum_at
from .runs import NEVER, PAUSED, QUEUED, RUNNING, Link, Row
from .schema import SEQUENCE_BITS, seal, sum_of

# A group holds its locks until it ends, and none of its runs goes on before that.
_MAX_GROUP = 1000


class RunTaken(ResumeError):
    """Someone else has begun this run, or is driving it."""


class _Refused(StoreError):
    """A statement did not meet all the rows that it was given."""


class Replaced(Protocol):
    """The run that a new one takes the place of."""

    lender: Lender

    def move_aside(self, sql: Sql) -> None: ...


@dataclass(slots=True)
class Commit:
    """What one run adds to the store in one transaction."""

    id: int  # 0 for a new run, until it is stored
    row: Row  # the run's row afterwards
    seal: int
    step: tuple[int, bytearray, bytes] | None = None  # a journal row's number, its data, the checksum before
    old: tuple[Row, int] | None = None  # the row and its seal before, if it must be changed or locked
    is_new: bool = False
    wakes_in: int = NEVER
    link: Link | None = None
    release: int = 0  # of the workflow that has begun or resumed the run
    events: tuple[int, bytes] | None = None  # the id of the last, and their tape
    ending: tuple[bytearray, bytearray, bytearray, int] | None = None  # its columns in the table
    is_synced_later: bool = False
    states: Sequence[tuple[bytes, bytes]] = ()
    pauses: Sequence[PauseChange] = ()
    has_had_pauses: bool = False
    history: Addition | None = None
    replaces: Replaced | None = None
    arrival: Arrival | None = None  # of a new run that is a chat's turn


class Source(Protocol):
    """A run's writer, as the committer sees it."""

    def next_commit(self) -> Commit | None: ...
    def settle(self, commit: Commit, error: Exception | None) -> None: ...


class Committer(Service[Source | Callable[[], object]]):
    """Makes commits on the caller's thread or on its own, where all that arrive meanwhile share the next."""

    thread_name = "loopledger-commits"

    def __init__(self, database: Database, presence: Presence) -> None:
        self._database, self._presence = database, presence
        self._releases: set[int] = set()  # those that the store is known to have
        super().__init__()

    def lets_caller_commit(self) -> bool:
        """Tells whether a blocking caller should commit on its own thread, which spares two switches."""
        return self._inbox.empty() and self._database.has_room()

    def work(self, items: list[Source | Callable[[], object]]) -> None:
        group = []
        for item in dict.fromkeys(items):
            try:
                if callable(item):
                    item()
                elif commit := item.next_commit():
                    group.append((item, commit))
            except Exception:
                logging.getLogger("loopledger").exception("a run's write could not be made")
        for at in range(0, len(group), _MAX_GROUP):
            self.commit(group[at : at + _MAX_GROUP])

    def commit(self, group: Sequence[tuple[Source, Commit]]) -> None:
        """Commits the group, and tells each source how that went."""
        commits, failure = [commit for _, commit in group], None
        # A caller will be told of these, so they must outlive a power cut.
        results = [commit for commit in commits if commit.ending or commit.row.status == QUEUED]
        has_result = bool(results)
        try:
            try:
                self._releases.update(self._database.write(lambda sql: self._write(sql, commits, has_result)))
            except _Refused:
                if len(group) > 1:
                    raise
                self._database.read(lambda sql: _accept_if_made(sql, commits[0]))
            if not all(commit.is_synced_later for commit in results):
                self._database.sync()
        except Exception as error:
            failure = error
        if failure and len(group) > 1 and not isinstance(failure, Unavailable | SyncFailed):
            self.commit(group[: len(group) // 2])
            return self.commit(group[len(group) // 2 :])
        for source, commit in group:
            # Each run raises an exception of its own, with its own traceback.
            source.settle(commit, type(failure)(*failure.args) if failure and len(group) > 1 else failure)

    def _write(self, sql: Sql, commits: Sequence[Commit], has_result: bool) -> list[int]:
        """Makes the statements. Returns the releases that it has made sure of."""
        if has_result:
            self._database.forget_cache(sql)
        if new := [commit for commit in commits if commit.is_new]:
            self._begin(sql, new)
        changed = [(c.id, *c.old, c.row, c.seal, c.wakes_in) for c in commits if c.old]
        _require(runs.replace_each(sql, changed), changed)
        steps = [
            ((c.id << SEQUENCE_BITS) + step[0], _data_of(sql, c), step[2])
            for c in commits
            if (step := c.step) and not c.is_new
        ]
        _require(sql.change_each(self._database.append_rows, steps), steps)
        _add_events(sql, [commit for commit in commits if commit.events])
        if not (with_rows := [commit for commit in commits if commit.old or commit.is_new]):
            return []
        _add_details(sql, with_rows)
        _add_endings(sql, [commit for commit in with_rows if commit.ending])
        _tell_chats(sql, [commit for commit in with_rows if commit.row.chat])
        releases = [c.release for c in with_rows if c.release and c.release not in self._releases]
        note_releases(sql, dict.fromkeys(releases))
        return releases

    def _begin(self, sql: Sql, new: Sequence[Commit]) -> None:
        for commit, id in zip(new, sql.new_ids(len(new)), strict=True):
            commit.id = id
            if commit.replaces:
                commit.replaces.move_aside(sql)
            if commit.row.original and not runs.get(sql, commit.row.original, check=False):
                raise sql.database.error(f"no longer has the original of run `{commit.row.run_id}`")
            if commit.row.status == QUEUED:
                sql.news.add(WORK)
            elif not commit.row.owner:
                token, holder = self._presence.take()
                commit.row = commit.row._replace(owner=token, holder=holder)
            commit.seal = commit.seal or seal(*commit.row)
        _require(runs.insert(sql, [(c.id, c.seal, c.wakes_in, *c.row) for c in new]), new)
        sql.change_each(
            "INSERT INTO loopledger3_journal SELECT * FROM GIVEN(position, data)",
            [(c.id << SEQUENCE_BITS, _data_of(sql, c)) for c in new if c.step],
        )


def _data_of(sql: Sql, commit: Commit) -> bytearray:
    """Returns a commit's journal row, without what it can borrow from the run that it replaces."""
    assert commit.step
    number, data, _ = commit.step
    position = (commit.id << SEQUENCE_BITS) + number
    return commit.replaces.lender.shortened(sql, position, data) if commit.replaces else data


def note_releases(sql: Sql, releases: Iterable[int]) -> None:
    """Makes each release that the store has not seen before the latest."""
    for release in releases:
        sql.change(
            "INSERT INTO loopledger3_releases (digest) VALUES (?) ON CONFLICT DO NOTHING",
            release,
        )


def _require(count: int, rows: Sequence[object]) -> None:
    if count != len(rows):
        raise _Refused


def _add_events(sql: Sql, commits: Sequence[Commit]) -> None:
    """An event's outputs and large values are only in the journal, so its row names the step beside it."""
    rows = []
    for commit in commits:
        assert commit.events
        first, (last_id, tape) = commit.id << SEQUENCE_BITS, commit.events
        rows.append(
            (first + last_id, first + commit.step[0] if commit.step else 0, sum_of(tape), bytearray(tape))
        )
        sql.news.add(commit.id)
    sql.change_each(
        "INSERT INTO loopledger3_events SELECT * FROM GIVEN(position, step, checksum, data) WHERE TRUE "
        "ON CONFLICT DO NOTHING",
        rows,
    )


def _add_details(sql: Sql, commits: Sequence[Commit]) -> None:
    """Writes the starts, tags, histories, snapshots and pauses."""
    runs.write_links(sql, {commit.link for commit in commits if commit.link})
    runs.write_tags(sql, [(c.id, c.row) for c in commits if c.row.terms != (c.old[0].terms if c.old else "")])
    for history in filter(None, [commit.history for commit in commits]):
        history.write(sql)
    sql.change_each(
        "INSERT INTO loopledger3_states SELECT * FROM GIVEN(run, executor, state) WHERE TRUE "
        "ON CONFLICT (run, executor) DO UPDATE SET state = excluded.state",
        [(commit.id, *state) for commit in commits for state in commit.states],
    )
    if with_pauses := [commit for commit in commits if commit.pauses]:
        pauses.apply(sql, [(c.id, c.row.run_id, change) for c in with_pauses for change in c.pauses])
        for commit in with_pauses:
            if not commit.ending and any(c.ms_left is not None or c.kind == "refused" for c in commit.pauses):
                pauses.alert_owner(sql, commit.id)


def _add_endings(sql: Sql, commits: Sequence[Commit]) -> None:
    # No result is stored on a journal that has lost any of the owner's rows.
    rows = [
        (
            c.id,
            *c.ending,
            (c.id << SEQUENCE_BITS) + c.row.taken_at - 1,
            c.row.commits - c.row.taken_at,
        )
        for c in commits
        if c.ending
    ]
    statement = (
        "INSERT INTO loopledger3_endings SELECT run, summary, overview_sum, overview, output "
        "FROM GIVEN(run, summary, output, overview, overview_sum, first, more) "
        f"WHERE (SELECT count(*) {JOURNAL.replace('? AND ?', 'v.first AND v.first + v.more')}) = v.more + 1 "
        "ON CONFLICT (run) DO UPDATE SET summary = excluded.summary, output = excluded.output, "
        "overview = excluded.overview, overview_sum = excluded.overview_sum"
    )
    _require(sql.change_each(statement, rows), rows)
    sql.news.update([commit.id for commit in commits if commit.row.keeps_events])
    sql.news.update([WORK for commit in commits if commit.wakes_in == 0])
    if asked := [commit for commit in commits if commit.has_had_pauses]:
        pauses.alert_workers(sql, [commit.id for commit in asked if commit.row.status == PAUSED])
        pauses.void(sql, [commit.id for commit in asked if commit.row.status not in (PAUSED, QUEUED)])


def _tell_chats(sql: Sql, commits: Sequence[Commit]) -> None:
    """Goes in the order of the chats' ids, so that no two groups wait for each other's locks."""
    for commit in sorted(commits, key=lambda commit: commit.row.chat):
        if commit.arrival:
            chats.accept(sql, commit.row, commit.arrival)
        elif commit.ending and (found := runs.get(sql, commit.id)):
            chats.settle(sql, found)


def _accept_if_made(sql: Sql, commit: Commit) -> None:
    """Returns if an earlier attempt has made a commit that was just refused. Else it raises the reason."""
    row, database = commit.row, sql.database
    found = runs.find(sql, row.run_id, check=False)
    is_ours = found is not None and found.row.owner == row.owner
    if commit.is_new:
        if not (found and is_ours):
            raise RunTaken(
                f"the store {database.name} already has a run `{row.run_id}`. "
                "Resume that run, delete it, or give another `run_id`"
            )
        commit.id = found.id
    elif not (found and is_ours and found.seal == commit.seal and _has_step(sql, commit)):
        raise refusal(sql, commit.id, row)


def _has_step(sql: Sql, commit: Commit) -> bool:
    if commit.step is None:
        return commit.ending is not None
    found = checksum_at(sql, (commit.id << SEQUENCE_BITS) + commit.step[0])
    return isinstance(found, bytes) and commit.step[1].startswith(found)


def refusal(sql: Sql, id: int, row: Row) -> Exception:
    """Returns the reason why the owner of `row` can write no more."""
    database, found = sql.database, runs.get(sql, id)
    if found and found.row.is_cancelled:
        return RunCalledOff("the run was cancelled")
    if found and (found.row.owner, found.row.status) == (row.owner, RUNNING):
        return database.error(
            f"has lost steps of run `{row.run_id}` that it had committed, as after a failover to a replica "
            "that lags. Resume the run: it goes on from the last step that is there"
        )
    return database.error(
        f"refused a write for run `{row.run_id}`: this process's lease ran out, "
        "and another has taken over or deleted the run; "
        "or the store was set back to before this process began it"
    )
