"""Takes runs over: one by its id for a resume, or the next in line for a worker.

A run that waits for a worker is *due* from `due_at`. One that is to wait longer has a `wake_at`, and workers
make it due when that has come. Due runs stand in *lanes*, by workflow, release and group. Runs that were
interrupted stand in no lane: a worker lists them, and decides when each is tried again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypedDict

from .._core import unpack_rows
from .._errors import ResumeError, RunCalledOff
from .._results import Fit, Status, Trial
from . import chats, pauses, runs
from .commits import RunTaken, note_releases
from .database import Damaged, Database, Sql
from .news import WORK
from .owners import new_token, process_of
from .reading import StoredRun
from .runs import INTERRUPTED, NEVER, QUEUED, RUNNING, Condition, Found, Lane, Start
from .schema import CHECKSUM_BYTES, IS_REAL, SEQUENCE_BITS, encode, indexable, positions, seal
from .writer import Keeper, Writer, fence

_MISFITS_AT_ONCE = 100
_SMALL_ROW = 64 * 1024
_UNREADABLE = "a worker could not read it: "
_DUE = "FROM loopledger3_runs WHERE due_at IS NOT NULL"
# This steps from lane to lane through the index, however many runs each has.
_LANES = f"""WITH RECURSIVE lanes (lane, beyond) AS (
    SELECT (SELECT min(lane) {_DUE} AND lane > v.first AND lane < v.beyond), beyond FROM GIVEN(first, beyond)
    UNION ALL SELECT (SELECT min(lane) {_DUE} AND lane > lanes.lane AND lane < lanes.beyond), beyond
    FROM lanes WHERE lane IS NOT NULL)
SELECT lane, (SELECT min(due_at) {_DUE} AND lane = lanes.lane) FROM lanes WHERE lane IS NOT NULL
UNION ALL SELECT '', 0 WHERE (SELECT min(wake_at) FROM loopledger3_runs WHERE wake_at IS NOT NULL) <= NOW"""


class RunMissing(ResumeError):
    """The store has no run with this id."""


class Taken(NamedTuple):
    """A run that this process has come to own. `stored` has the status from before that."""

    writer: Writer
    stored: StoredRun


class RunCounts(TypedDict):
    """What `Store.counts` gives."""

    by_status: dict[str, int]
    oldest_queued_seconds: float | None
    without_worker: int


class _Taking:
    """Makes this process the owner of some runs. `commit` is given the work that calls `take`."""

    def __init__(self, keeper: Keeper, starts: dict[str, Start]) -> None:
        self._keeper, self._starts = keeper, starts
        self._tokens: list[int] = []
        self._taken: list[Taken] = []

    def take(self, sql: Sql, chosen: Sequence[Found], *, sets_aside: bool) -> None:
        """Takes rows that are locked. A damaged run raises, unless it is to be set aside."""
        first_rows = dict(
            sql.rows_each(
                f"SELECT v.id, data FROM GIVEN(id) CROSS JOIN loopledger3_journal "
                f"WHERE position = v.id << {SEQUENCE_BITS} AND length(data) <= {_SMALL_ROW}",
                [(found.id,) for found in chosen if not found.row.taken_at and found.row.status == QUEUED],
            )
        )
        replacements, asked, taken_chats = [], [], set[str]()
        for found in chosen:
            try:
                if chat := found.checked(sql.database).row.chat:
                    if not chats.claim(sql, found, is_workers=sets_aside, is_taken=chat in taken_chats):
                        continue
                    taken_chats.add(chat)
                writer, stored = taken = self._one(sql, found, first_rows.get(found.id))
            except Damaged as damage:
                if not sets_aside:
                    raise
                _set_aside(sql, found.id, damage)
                continue
            replacements.append((found.id, found.row, found.seal, writer.row, stored.found.seal, NEVER))
            self._taken.append(taken)
            asked += [writer] if writer.pauses else []
        if runs.replace_each(sql, replacements) != len(replacements):
            raise sql.database.damaged(chosen[0].row.run_id, "the details")
        for writer in asked:
            writer.verdicts = pauses.verdicts(sql, writer.id, writer.row.run_id)

    def commit(self, work: Callable[[Sql], None], patience: float | None = None) -> list[Taken]:
        """Does `work` in a transaction, and returns the runs that it has taken."""

        def attempt(sql: Sql) -> None:
            self._forget()
            work(sql)

        try:
            self._keeper.database.write(attempt, patience=patience)
        except BaseException:
            self._forget()
            raise
        for writer, _ in self._taken:
            self._keeper.add(writer)
            self._tokens.remove(writer.row.owner)
        for token in self._tokens:
            self._keeper.presence.drop(token)
        return self._taken

    def _forget(self) -> None:
        """Gives up what an attempt has taken. If it was committed after all, its runs are interrupted."""
        while self._tokens:
            self._keeper.presence.drop(self._tokens.pop(), is_abandoned=True)
        self._taken.clear()

    def _one(self, sql: Sql, found: Found, first_row: object) -> Taken:
        """A run that never had an owner has one journal row, and nobody to fence off."""
        row, facts = found.row, None
        if isinstance(first_row, bytes) and not row.history:
            facts = unpack_rows(row.seed, [first_row], 1)
        if facts is not None and isinstance(first_row, bytes):
            length, last_commit = 1, first_row[:CHECKSUM_BYTES]
        else:
            length, last_commit = fence(sql, found.id) or (0, b"")
            if length <= row.commits:
                raise sql.database.damaged(row.run_id, "steps")
        if (start := self._starts.get(row.start)) is None:
            start = self._starts[row.start] = runs.read_start(sql, row.start, row.run_id)[0]
        token, holder = self._keeper.presence.take()
        self._tokens.append(token)
        before = row._replace(status=INTERRUPTED) if row.status == RUNNING else row
        ours = row._replace(
            status=RUNNING,
            owner=token,
            holder=holder,
            taken_at=length,
            commits=length,
            is_cancelled=0,
            sleeps=0,
        )
        stored = StoredRun(sql, found._replace(row=before, seal=seal(*ours)), length, start)
        writer, events = Writer(self._keeper, found.id, ours, stored.found.seal, last_commit), 0
        if facts is None:
            writer.pauses = pauses.unsettled(sql, found.id, row.run_id)
            events = last_event(sql, found.id) if row.keeps_events else 0
        else:
            stored.journal = facts
        writer.go_on_from(before, stored, events)
        return Taken(writer, stored)


def last_event(sql: Sql, run: int) -> int:
    statement = "SELECT max(position) FROM loopledger3_events WHERE position BETWEEN ? AND ?"
    last = sql.value(statement, *positions(run))
    return int(last - positions(run)[0]) if last else 0


def take_over(
    keeper: Keeper, run_id: str, revives: bool, patience: float | None, trial: Trial | None
) -> Taken:
    """Makes this process the owner of a run that nobody drives."""
    database, taking = keeper.database, _Taking(keeper, {})

    def take(sql: Sql) -> None:
        if (found := runs.find(sql, run_id, lock=True)) is None:
            raise RunMissing(f"the store {database.name} has no run `{run_id}`")
        if trial != (found.row.backtest, found.row.original):
            runs.refuse_if_of_backtest(found)
        if found.row.is_cancelled and not revives:
            raise RunCalledOff(f"run `{run_id}` was cancelled. Only `resume` takes it up again")
        runs.refuse_if_driven(database, found, RunTaken)
        taking.take(sql, [found], sets_aside=False)

    return taking.commit(take, patience)[0]


class Queue:
    """One worker's view of the runs that wait."""

    def __init__(
        self, keeper: Keeper, fits: Collection[tuple[str, Fit]], upgrades: bool, group_limit: int | None
    ) -> None:
        """`fits` has the name and the fit of each of the worker's workflows."""
        self._keeper, self._database = keeper, keeper.database
        self._names = {indexable(name) for name, _ in fits}
        self._lanes = [Lane(runs.name_digest(name), fit, "") for name, fit in fits]
        self._ranges = sorted({(f"{lane.workflow:x} ", f"{lane.workflow:x}!") for lane in self._lanes})
        self._upgrades, self._group_limit, self._id = upgrades, group_limit, new_token()
        self._starts: dict[str, Start] = {}

    def announce(self, *, is_alive: bool = True) -> None:
        """Tells the store what this worker can take, for the length of a lease; or that it has left."""

        def write(sql: Sql) -> None:
            note_releases(sql, dict.fromkeys(lane.fit.release for lane in self._lanes))
            sql.change("DELETE FROM loopledger3_workers WHERE worker = ? OR alive_until < NOW", self._id)
            sql.change_each(
                f"INSERT INTO loopledger3_workers SELECT *, {self._database.lease_end} "
                "FROM GIVEN(worker, fit, upgrades)",
                [(self._id, lane.text(), int(self._upgrades)) for lane in self._lanes if is_alive],
            )

        self._database.write(write, patience=None if is_alive else 0)

    def releases(self) -> dict[int, int]:
        """Returns the place of each release, by its digest. A later release has a higher one."""
        return self._database.run(_releases)

    def due_lanes(self) -> list[Lane]:
        """Returns the lanes of the worker's workflows that have due runs, the longest waiting first."""
        database = self._database
        rows = database.run(lambda sql: sql.rows_each(_LANES, self._ranges))
        if ("", 0) in rows:
            wake = (
                "UPDATE loopledger3_runs SET due_at = wake_at, wake_at = NULL WHERE id IN "
                "(SELECT id FROM loopledger3_runs WHERE wake_at <= NOW LIMIT 10000 FOR UPDATE SKIP LOCKED)"
            )
            rows = database.write(lambda sql: (sql.change(wake), sql.rows_each(_LANES, self._ranges))[1])
        lanes = []
        for text, _ in sorted(set(rows), key=lambda row: row[1]):
            try:
                lanes += [Lane.parse(text)] if text else []
            except ValueError:  # the run is damaged, and can't be taken
                continue
        return lanes

    def take(self, shares: Iterable[tuple[Lane, int]], but: Collection[int] = ()) -> list[Taken]:
        """Takes up to so many due runs from each lane, leaving out those whose ids are in `but`."""
        is_due = f"due_at IS NOT NULL AND lane = ?{_none_of('id', but)}"
        wanted = [(Condition(is_due, [lane.text()]), lane.group, count) for lane, count in shares]
        # A run that was interrupted keeps its place within the group's limit, or it might never get one.
        return self._take(wanted, (RUNNING, INTERRUPTED))

    def take_one(self, found: Found) -> list[Taken]:
        """Takes a run that was listed, unless it has changed since."""
        unchanged = Condition("r.id = ? AND seal = ?", (found.id, found.seal))
        return self._take([(unchanged, Lane.parse(found.row.lane).group, 1)], (RUNNING,))

    def interrupted(self) -> list[tuple[Found, int]]:
        """Returns the workflows' runs whose owners are gone, oldest first.

        Each comes with the number of runs that its process had when it ended.
        """
        # Not by workflow, whose index would lead through all its runs.
        unended = Condition(f"status IN {RUNNING, INTERRUPTED} AND {IS_REAL}")
        rows = self._database.run(lambda sql: runs.select(sql, unended))
        gone = runs.ownerless(self._database, rows)
        rows = [found for found in rows if found.id in gone or found.row.status == INTERRUPTED]
        company = Counter(process_of(found.row.owner) for found in rows)
        return [
            (found, company[process_of(found.row.owner)] if found.id in gone else 1)
            for found in sorted(rows, key=lambda found: found.id)
            if found.row.workflow in self._names and not (found.note or "").startswith(_UNREADABLE)
        ]

    def misfits(self, lane: Lane, but: Collection[int]) -> list[Found]:
        """Returns some due runs of a lane, leaving out those whose seals are in `but`."""
        condition = Condition(f"due_at IS NOT NULL AND lane = ?{_none_of('seal', but)}", [lane.text()])
        return self._database.run(lambda sql: runs.select(sql, condition, runs.limited(_MISFITS_AT_ONCE)))

    def unnoted(self, lane: Lane) -> Found | None:
        """Returns the newest due run of a lane, if that has no note."""
        condition = Condition("due_at IS NOT NULL AND lane = ?", [lane.text()])
        newest = self._database.run(
            lambda sql: runs.select(sql, condition, "ORDER BY due_at DESC, id DESC LIMIT 1")
        )
        return newest[0] if newest and newest[0].note is None else None

    def read(self, found: Found) -> StoredRun | None:
        """Reads a run that was listed, unless it has changed since."""

        def read(sql: Sql) -> StoredRun | None:
            now = runs.get(sql, found.id)
            return StoredRun(sql, now) if now and now.seal == found.seal else None

        return self._database.read(read)

    def leave(self, runs_left: Found | Lane, note: str) -> None:
        """Says why a run is not taken, or why none of a lane's are."""
        where: Condition
        if isinstance(runs_left, Lane):
            where = Condition("due_at IS NOT NULL AND lane = ? AND note IS NULL", [runs_left.text()])
        else:
            where = Condition("id = ? AND seal = ?", [runs_left.id, runs_left.seal])
        statement = f"UPDATE loopledger3_runs SET note = ? WHERE {where.text}"
        self._database.write(lambda sql: sql.change(statement, encode(note), *where.values))

    def set_aside(self, id: int, damage: Exception) -> None:
        self._database.write(lambda sql: _set_aside(sql, id, damage))

    def put_off(self, found: Found, setbacks: str, seconds: float) -> Found | None:
        """Marks an ownerless run as `Interrupted`, to be tried later. Returns None if it has changed."""

        def write(sql: Sql) -> Found | None:
            now = runs.get(sql, found.id, lock=True)
            if (
                now is None
                or now[:3] != found[:3]
                or now.setbacks != found.setbacks
                or runs.is_driven(sql.database, now)
            ):
                return None
            if now.row.status == RUNNING:
                length = (fence(sql, now.id) or [0])[0]
                now = runs.replace(
                    sql, now, now.row._replace(status=INTERRUPTED, commits=max(length, now.row.commits))
                )
            _postpone(now.id, setbacks, seconds, "", sql)
            return now._replace(setbacks=setbacks, lease_left=round(seconds * 1000))

        return self._database.write(write)

    def put_back(self, writer: Writer, setbacks: str, seconds: float, note: str) -> None:
        """Gives up a run that was taken and could not be begun, to be tried again later."""
        writer.release(True, partial(_postpone, writer.id, setbacks, seconds, note))

    def noting(self, writer: Writer, setbacks: Callable[[], str]) -> Callable[[Sql], None]:
        """Returns work for `Writer.release` that stores a run's setbacks."""
        return lambda sql: _postpone(writer.id, setbacks(), 0, "", sql)

    def note_setbacks(self, writers: Mapping[Writer, str]) -> None:
        statement = (
            "UPDATE loopledger3_runs AS r SET setbacks = v.setbacks FROM GIVEN(id, owner, setbacks) "
            f"WHERE r.id = v.id AND r.owner = v.owner AND status = '{RUNNING}'"
        )
        rows = [(writer.id, writer.row.owner, setbacks) for writer, setbacks in writers.items()]
        self._database.write(lambda sql: sql.change_each(statement, rows), patience=1)

    def schedule_done_until(self, schedule: int, at_least: int = 0) -> tuple[int, int]:
        """Returns the time up to which a schedule is dealt with, which at first is now, and the time now."""

        def write(sql: Sql) -> tuple[int, int]:
            sql.change(
                "INSERT INTO loopledger3_schedules AS s VALUES (?, NOW) ON CONFLICT (digest) "
                "DO UPDATE SET done_until = ? WHERE s.done_until < ?",
                *(schedule, at_least, at_least),
            )
            [times] = sql.rows("SELECT done_until, NOW FROM loopledger3_schedules WHERE digest = ?", schedule)
            return times[0], times[1]

        return self._database.write(write)

    def _take(self, shares: Sequence[tuple[Condition, str, int]], under_way: Sequence[str]) -> list[Taken]:
        if len(self._starts) > _MISFITS_AT_ONCE:
            self._starts.clear()
        taking, limit = _Taking(self._keeper, self._starts), self._group_limit

        def take(sql: Sql) -> None:
            chosen, busy = [], _count_by_group(sql, under_way) if limit else Counter[str]()
            for condition, group, count in shares:
                if (count := min(count, limit - busy[group]) if limit else count) > 0:
                    order = f"ORDER BY due_at, id LIMIT {count} FOR UPDATE SKIP LOCKED"
                    found = [
                        f for f in runs.select(sql, condition, order) if not runs.is_driven(sql.database, f)
                    ]
                    busy[group] += len(found)
                    chosen += found
            taking.take(sql, chosen, sets_aside=True)

        return taking.commit(take)


def promote(database: Database, release: int) -> None:
    """Makes a release the latest."""

    def write(sql: Sql) -> None:
        sql.change("DELETE FROM loopledger3_releases WHERE digest = ?", release)
        note_releases(sql, [release])
        # Workers note again why they leave a run, if they still do.
        sql.change("UPDATE loopledger3_runs SET note = NULL WHERE due_at IS NOT NULL AND note IS NOT NULL")
        sql.news.add(WORK)

    database.write(write)
    database.sync()


def count_runs(database: Database, condition: Condition, tags: Mapping[str, str]) -> RunCounts:
    def read(sql: Sql) -> RunCounts:
        tables, where = runs.with_tags(sql, tags, runs.RUNS, condition, prefers_tags=True)

        def grouped(columns: str, by: str, also: str = "TRUE") -> list[tuple[str, int, int]]:
            statement = f"SELECT {by}, {columns} FROM {tables} WHERE {where.text} AND {also} GROUP BY {by}"
            return sql.rows(statement, *where.values)

        by_status = dict.fromkeys(map(str, Status), 0)
        by_status.update((status, count) for status, count, *_ in grouped("count(*)", "status"))
        running = runs.select(sql, where.also(f"status = '{RUNNING}'"), tables=tables)
        gone = runs.ownerless(database, running)
        by_status[RUNNING] -= len(gone)
        by_status[INTERRUPTED] += len(gone)

        waiting = grouped("count(*), count(note)", "lane", f"status IN {QUEUED, INTERRUPTED}")
        waiting += grouped("count(*), count(note)", "lane", f"due_at IS NOT NULL AND status <> '{QUEUED}'")
        waiting += [(found.row.lane, 1, found.note is not None) for found in running if found.id in gone]
        statement = "SELECT DISTINCT fit, upgrades FROM loopledger3_workers WHERE alive_until >= NOW"
        workers = [(Lane.parse(fit), upgrades) for fit, upgrades in sql.rows(statement)]
        places, without_worker = _releases(sql), 0
        for text, count, noted in waiting:
            lane = Lane.parse(text)
            able = [
                (own.fit.graph == lane.fit.graph, upgrades)
                for own, upgrades in workers
                if own.workflow == lane.workflow and not is_later(lane.fit.release, own.fit.release, places)
            ]
            if not any(fits for fits, _ in able):  # a worker that upgrades leaves a note on those it can't
                without_worker += noted if any(upgrades for _, upgrades in able) else count
        ages = grouped("NOW - min(due_at)", "status", f"status = '{QUEUED}' AND due_at IS NOT NULL")
        oldest = max(ages[0][1], 0) / 1000 if ages else None
        return RunCounts(by_status=by_status, oldest_queued_seconds=oldest, without_worker=without_worker)

    return database.read(read)


def is_later(run: int, worker: int, places: Mapping[int, int]) -> bool:
    """Tells whether a run's release is later than a worker's. A migrated run is of the earliest."""
    return places.get(run, 0) > places.get(worker, 0)


def _releases(sql: Sql) -> dict[int, int]:
    return dict(sql.rows("SELECT digest, place FROM loopledger3_releases"))


def _count_by_group(sql: Sql, statuses: Sequence[str]) -> Counter[str]:
    """Counts the runs that have these statuses, but for those that workers have left with a note."""
    sql.execute(sql.database.lock_queue)
    statement = f"SELECT lane FROM GIVEN(status) CROSS JOIN {runs.RUNS} "
    statement += f"WHERE r.status = v.status AND note IS NULL AND {IS_REAL}"
    return Counter(str(lane).split(" ", 3)[-1] for (lane,) in sql.rows_each(statement, [*zip(statuses)]))


def _none_of(column: str, numbers: Collection[int]) -> str:
    return f" AND {column} NOT IN ({', '.join(map(str, numbers))})" if numbers else ""


def _postpone(id: int, setbacks: str, seconds: float, note: str, sql: Sql) -> None:
    """Keeps workers from a run for a while. For an interrupted run, `lease_until` says how long."""
    sql.change(
        "UPDATE loopledger3_runs SET setbacks = ?, note = ?, due_at = NULL, lease_until = NOW + ?, "
        f"wake_at = CASE WHEN status <> '{INTERRUPTED}' THEN NOW + ? END WHERE id = ?",
        *(setbacks, encode(note) or None, *[round(seconds * 1000)] * 2, id),
    )


def _set_aside(sql: Sql, id: int, damage: Exception) -> None:
    """Takes a damaged run out of its lane, where it would stay at the head."""
    statement = "UPDATE loopledger3_runs SET note = ?, due_at = NULL, wake_at = NULL WHERE id = ?"
    sql.change(statement, encode(f"{_UNREADABLE}{damage}"), id)
