"""A run's own row, its tags and its starts: finding them, and changing them.

The row's *seal* is a checksum of all that a result rests on, directly or through the checksums and counts of
the run's other rows. Whoever changes the row does so only if the seal is still the one that they saw.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from operator import ne
from typing import Any, NamedTuple

from .._core import checksum
from .._errors import ResumeError
from .._results import Fit, Terms
from .database import Database, Sql
from .owners import gone_among
from .schema import decode, encode, indexable, is_run_id, seal

QUEUED, RUNNING, INTERRUPTED, PAUSED = "Queued", "Running", "Interrupted", "Paused"
UNDER_WAY = (QUEUED, RUNNING, INTERRUPTED)
NEVER = -1
PARKED = 2**61  # the `wake_at` of a run that is due, but must wait for its turn in a chat

_LARGEST = 2**62
# Of several conditions, the one that the fewest rows meet leads a search. They are counted up to here.
_MANY = 1000


class RunInfo(NamedTuple):
    """A stored run, as `Store.runs` lists it.

    Attributes:
        run_id: The run's id.
        workflow: Its workflow's name.
        status: The name of its `Status`.
        started_at: When it was started, in ms since the epoch.
        updated_at: When it last changed, in ms since the epoch.
        tags: Its tags.
        note: Why no worker takes it, or None.
    """

    run_id: str
    workflow: str
    status: str
    started_at: int
    updated_at: int
    tags: dict[str, str]
    note: str | None


class Lane(NamedTuple):
    """The runs that wait in one line for a worker. As a text, a workflow's lanes sort together."""

    workflow: int  # a digest of its name
    fit: Fit
    group: str

    @classmethod
    def parse(cls, text: str) -> Lane:
        workflow, graph, release, group = text.split(" ", 3)
        return cls(int(workflow, 16), Fit(int(graph, 16), int(release, 16)), group)

    def text(self) -> str:
        return f"{self.workflow:x} {self.fit.graph:x} {self.fit.release:x} {self.group}"


def name_digest(workflow: str) -> int:
    return checksum(indexable(workflow).encode())


@lru_cache(maxsize=256)
def lane_text(workflow: str, fit: Fit, group: str | None) -> str:
    return Lane(name_digest(workflow), fit, group or indexable(workflow)).text()


class Row(NamedTuple):
    """The columns under the seal."""

    run_id: str
    workflow: str
    status: str
    lane: str
    start: str  # the digest of its latest start
    owner: int  # the token of whoever last drove it
    holder: str  # who that is
    terms: str = ""  # as JSON: its timeout, budget and tags
    keeps_events: int = 0
    taken_at: int = 0  # how many commits it had when that owner took it; 0 if it never had one
    commits: int = 1  # the journal has at least so many rows
    states_sum: int = 0
    summary_sum: int = 0
    output_sum: int = 0
    is_cancelled: int = 0  # by `store.cancel`
    sleeps: int = 0  # it is paused in a `wait` node
    first_id: str = ""  # the id that its checksums start from, if it has had another
    history: str = ""  # the key of its last link, in hex
    history_digest: str = ""  # by which the journal refers to that
    chat: str = ""  # the id of the chat whose turn it is
    backtest: str = ""  # the name of the backtest that made it
    original: int = 0  # in a backtest, the id of the row of the run that it is compared with

    @property
    def seed(self) -> bytes:
        return encode(self.first_id or self.run_id)

    @property
    def tags(self) -> dict[str, str]:
        return json.loads(self.terms).get("tags", {}) if self.terms else {}

    def read_terms(self) -> Terms:
        fit, terms = _fit_of(self.lane), json.loads(self.terms) if self.terms else {}
        return Terms(fit, terms.get("timeout"), terms.get("token_budget"))

    def on(self, terms: Terms) -> Row:
        """Returns the row with what a resume says of the run."""
        lane = self.lane
        if terms.fit and terms.fit != _fit_of(lane):
            lane = Lane.parse(lane)._replace(fit=terms.fit).text()
        text = terms_text(terms, self.terms)
        return self if (lane, text) == (self.lane, self.terms) else self._replace(lane=lane, terms=text)


@lru_cache(maxsize=256)
def _fit_of(lane: str) -> Fit:
    return Lane.parse(lane).fit


def terms_text(terms: Terms, earlier: str = "") -> str:
    if terms.timeout is None and terms.token_budget is None and not terms.tags:
        return earlier
    kept = json.loads(earlier) if earlier else {}
    if terms.timeout is not None:
        kept["timeout"] = math.ceil(min(terms.timeout * 1000, _LARGEST)) / 1000
    if terms.token_budget is not None:
        kept["token_budget"] = terms.token_budget
    if terms.tags:
        kept["tags"] = {**kept.get("tags", {}), **terms.tags}
    return json.dumps(kept)


class Found(NamedTuple):
    """A run's whole row, as it was read."""

    id: int
    row: Row
    seal: int
    lease_left: int
    started_at: int
    updated_at: int
    has_mail: bool
    setbacks: str | None
    note: str | None
    is_ownerless: bool = False  # its row says that it is running, but its owner was seen to be gone

    @property
    def status(self) -> str:
        return INTERRUPTED if self.is_ownerless else self.row.status

    def info(self) -> RunInfo:
        row = self.row
        return RunInfo(
            row.run_id, row.workflow, self.status, self.started_at, self.updated_at, row.tags, self.note
        )

    def checked(self, database: Database) -> Found:
        if self.seal != seal(*self.row) or not isinstance(self.started_at, int):
            raise database.damaged(self.row.run_id, "the details")
        return self


class Condition(NamedTuple):
    """A part of a WHERE clause, with its values."""

    text: str = "TRUE"
    values: Sequence[Any] = ()

    def also(self, text: str, *values: Any) -> Condition:
        return Condition(f"{self.text} AND {text}", (*self.values, *values))


COLUMNS = ", ".join(Row._fields)
RUNS = "loopledger3_runs r"
_SELECT = (
    f"SELECT r.id, r.seal, lease_until - NOW, started_at, updated_at, mail_at, setbacks, note, {COLUMNS}"
)
# A run is due for a worker at once, or after so many ms, or NEVER.
_DUE_AT, _WAKE_AT = (
    "CASE WHEN v.wakes_in = 0 THEN NOW END",
    "CASE WHEN v.wakes_in > 0 THEN NOW + v.wakes_in END",
)


def select(sql: Sql, condition: Condition, order: str = "", tables: str = RUNS) -> list[Found]:
    """Returns the rows that meet a condition, without checking their seals."""
    return _found(sql.rows(f"{_SELECT} FROM {tables} WHERE {condition.text} {order}", *condition.values))


def _found(rows: Iterable[Sequence[Any]]) -> list[Found]:
    found = []
    for row in rows:
        id, sealed, left, started, updated, mail_at, setbacks, note = row[:8]
        note = note.decode(errors="replace") if isinstance(note, bytes) else None
        has_mail = mail_at is not None
        found.append(
            Found(id, Row._make(row[8:]), sealed, left or 0, started, updated, has_mail, setbacks, note)
        )
    return found


def find(sql: Sql, run_id: str, *, lock: bool = False, check: bool = True) -> Found | None:
    """Finds a run. With `lock`, nobody else changes it until the transaction ends."""
    return _one(sql, "run_id = ?", str.__str__(run_id), lock, check) if is_run_id(run_id) else None


def get(sql: Sql, id: int, *, lock: bool = False, check: bool = True) -> Found | None:
    """Finds a run by the id of its row, which it keeps if its run id changes."""
    return _one(sql, "r.id = ?", id, lock, check)


def get_each(sql: Sql, ids: Sequence[int]) -> list[Found]:
    """Returns the rows with these ids that the store has, in that order, without checking their seals."""
    statement = f"{_SELECT} FROM GIVEN(wanted) CROSS JOIN {RUNS} WHERE r.id = v.wanted"
    found = {each.id: each for each in _found(sql.rows_each(statement, [*zip(ids)]))}
    return [found[id] for id in ids if id in found]


def _one(sql: Sql, condition: str, value: object, lock: bool, check: bool) -> Found | None:
    for found in select(sql, Condition(condition, (value,)), "FOR UPDATE" if lock else ""):
        return found.checked(sql.database) if check else found
    return None


def limited(limit: int | None) -> str:
    return "" if limit is None else f"LIMIT {min(limit, _LARGEST):d}"


def insert(sql: Sql, rows: Sequence[Sequence[Any]]) -> int:
    """Adds runs, each given as its id, seal, `wakes_in` and `Row`. Returns how many run ids were free."""
    return sql.change_each(_insert(sql.database.lease_end), rows)


@lru_cache(maxsize=16)
def _insert(lease_end: str) -> str:
    return (
        f"INSERT INTO loopledger3_runs (id, seal, {COLUMNS}, started_at, updated_at, lease_until, due_at, "
        f"wake_at) SELECT id, seal, {COLUMNS}, NOW, NOW, {lease_end}, {_DUE_AT}, {_WAKE_AT} "
        f"FROM GIVEN(id, seal, wakes_in, {COLUMNS}) WHERE TRUE ON CONFLICT DO NOTHING"
    )


Replacement = tuple[int, Row, int, Row, int, int]
"""A run's id, its old row and seal, its new row and seal, and its `wakes_in` if its status changes."""


def replace_each(sql: Sql, replacements: Iterable[Replacement]) -> int:
    """Changes and locks the rows that still have their old seals, and returns how many those are."""
    # Only the columns that change are assigned, since to assign one rewrites its indexes.
    by_columns: dict[tuple[bool, ...], list[Sequence[Any]]] = {}
    for id, old, old_seal, new, new_seal, wakes_in in replacements:
        columns = tuple(map(ne, old, new))
        by_columns.setdefault(columns, []).append((id, old_seal, new_seal, wakes_in, *compress(new, columns)))
    lease_end = sql.database.lease_end
    return sum([sql.change_each(_update(columns, lease_end), rows) for columns, rows in by_columns.items()])


def replace(sql: Sql, found: Found, new: Row, wakes_in: int = NEVER) -> Found:
    """Changes a row that is locked, and returns it as it then is."""
    changed = found._replace(row=new, seal=seal(*new))
    if not replace_each(sql, [(found.id, found.row, found.seal, new, changed.seal, wakes_in)]):
        raise sql.database.damaged(new.run_id, "the details")
    return changed


@lru_cache(maxsize=256)
def _update(columns: tuple[bool, ...], lease_end: str) -> str:
    names = list(compress(Row._fields, columns))
    assigned = [f"{name} = v.{name}" for name in names]
    if {"status", "owner"}.intersection(names):
        assigned += [f"due_at = {_DUE_AT}", f"wake_at = {_WAKE_AT}", "mail_at = NULL", "note = NULL"]
    if "status" in names:
        assigned.append(f"setbacks = CASE WHEN v.status IN {UNDER_WAY} THEN setbacks END")
    assigned += ["seal = v.new_seal", "updated_at = NOW", f"lease_until = {lease_end}"]
    given = ", ".join(["id", "old_seal", "new_seal", "wakes_in", *names])
    return (
        f"UPDATE loopledger3_runs AS r SET {', '.join(assigned)} FROM GIVEN({given}) "
        "WHERE r.id = v.id AND r.seal = v.old_seal"
    )


def ownerless(database: Database, rows: Iterable[Found]) -> set[int]:
    """Returns the ids of those among the running runs whose owners are gone, or silent past their leases."""
    running = [found for found in rows if found.row.status == RUNNING]
    gone = gone_among(database, [(f.row.owner, f.row.holder) for f in running if f.lease_left > 0])
    return {found.id for found in running if found.lease_left <= 0 or found.row.owner in gone}


def is_driven(database: Database, found: Found) -> bool:
    return found.row.status == RUNNING and not ownerless(database, [found])


def refuse_if_driven(database: Database, found: Found, kind: type[Exception]) -> None:
    if is_driven(database, found):
        who = str(found.row.holder).partition("\n")[0]
        raise kind(
            f"run `{found.row.run_id}` is being driven by {who}. Wait for it to end; "
            f"if that process is gone, its lease runs out in {-(-found.lease_left // 1000)} s"
        )


def refuse_if_of_backtest(found: Found) -> None:
    if found.row.backtest:
        raise ResumeError(
            f"run `{found.row.run_id}` belongs to the backtest `{found.row.backtest}`, so it can't be "
            "resumed or answered. To finish that backtest, start it again under its name"
        )


# Tags are in a run's own row, and once more in a table by which runs are found.


def write_tags(sql: Sql, rows: Iterable[tuple[int, Row]]) -> None:
    sql.change_each(
        "INSERT INTO loopledger3_tags SELECT v.run, v.name, v.value, "
        "(SELECT started_at FROM loopledger3_runs WHERE id = v.run) FROM GIVEN(run, name, value) WHERE TRUE "
        "ON CONFLICT (run, name) DO UPDATE SET value = excluded.value",
        [(id, name, value) for id, row in rows for name, value in row.tags.items()],
    )


def with_tags(
    sql: Sql, tags: Mapping[str, str], tables: str, condition: Condition, *, prefers_tags: bool
) -> tuple[str, Condition]:
    """Narrows a search of `tables`, which have the runs as `r`. If a tag leads it, that table is `t`."""
    if not tags:
        return tables, condition
    has_tag = "name = ? AND value = ?"
    counts = {name: _count(sql, "loopledger3_tags", Condition(has_tag, (name, tags[name]))) for name in tags}
    rarest: str | None = min(counts, key=counts.__getitem__)
    if min(counts.values()) == _MANY and (not prefers_tags or _count(sql, tables, condition) < _MANY):
        rarest = None
    for name in sorted(tags.keys() - {rarest}):
        exists = f"EXISTS (SELECT 1 FROM loopledger3_tags o WHERE o.run = r.id AND {has_tag})"
        condition = condition.also(exists, name, tags[name])
    if rarest is None:
        return tables, condition
    # SQLite takes the tables of a CROSS JOIN in the order in which they are written.
    condition = condition.also("t.run = r.id AND t.name = ? AND t.value = ?", rarest, tags[rarest])
    return (
        f"loopledger3_tags t CROSS JOIN {' CROSS JOIN '.join(tables.split(' CROSS JOIN ')[::-1])}",
        condition,
    )


def are_few(sql: Sql, condition: Condition) -> bool:
    """Tells whether so few runs meet a condition on one index that they should lead a search."""
    return _count(sql, RUNS, condition) < _MANY


def _count(sql: Sql, tables: str, condition: Condition) -> int:
    statement = f"SELECT count(*) FROM (SELECT 1 FROM {tables} WHERE {condition.text} LIMIT {_MANY}) AS few"
    return int(sql.value(statement, *condition.values))


# A run's starts are a chain, and the runs that began alike share it.


class Start(NamedTuple):
    """The workflow that was in force from a run's start, or from a resume that changed it."""

    counter: int  # the number of the run's next record at that time
    definition: str
    header: str


class Link(NamedTuple):
    """A start as it is stored. Its digest covers the starts before it."""

    digest: str
    previous: str
    data: bytes


@lru_cache(maxsize=32)
def link_of(start: Start, previous: str = "") -> Link:
    data = encode(f"{start.counter} {len(start.definition)} {start.definition}{start.header}")
    return Link(_link_digest(previous, data), previous, data)


def write_links(sql: Sql, links: Collection[Link]) -> None:
    find_known = (
        "SELECT s.digest FROM GIVEN(digest) CROSS JOIN loopledger3_starts s WHERE s.digest = v.digest"
    )
    known = sql.rows_each(find_known, [link[:1] for link in links])
    if len(known) < len(links):
        sql.change_each(
            "INSERT INTO loopledger3_starts SELECT * FROM GIVEN(digest, previous, data) WHERE TRUE "
            "ON CONFLICT DO NOTHING",
            sorted(link for link in links if link[:1] not in {*known}),
        )


def read_start(sql: Sql, digest: str, run_id: str) -> tuple[Start, str]:
    """Returns a start, and the digest of the one before it, which is empty for the first."""
    for previous, data in sql.rows("SELECT previous, data FROM loopledger3_starts WHERE digest = ?", digest):
        if isinstance(data, bytes) and _link_digest(previous, data) == digest:
            counter, length, texts = decode(data).split(" ", 2)
            return Start(int(counter), texts[: int(length)], texts[int(length) :]), previous
    raise sql.database.damaged(run_id, "the workflows")


def drop_unused_links(sql: Sql, digests: Iterable[str]) -> None:
    """Deletes the starts that no run has any more. The transaction must be exclusive."""
    for digest in digests:
        while digest:
            previous = sql.value("SELECT previous FROM loopledger3_starts WHERE digest = ?", digest)
            statement = (
                "DELETE FROM loopledger3_starts WHERE digest = ? "
                "AND NOT EXISTS (SELECT 1 FROM loopledger3_runs WHERE start = ?) "
                "AND NOT EXISTS (SELECT 1 FROM loopledger3_starts WHERE previous = ?)"
            )
            digest = previous if sql.change(statement, *[digest] * 3) else ""


def _link_digest(previous: str, data: bytes) -> str:
    return hashlib.sha256(f"{previous!a} ".encode() + data).hexdigest()[:32]
