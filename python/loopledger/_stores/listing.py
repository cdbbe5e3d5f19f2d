"""Finds the runs that match a filter, a page at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from . import runs
from .database import Database, Sql
from .runs import INTERRUPTED, RUNNING, Condition, Found
from .schema import IS_REAL, IS_TRIAL, indexable

PAGE = 512

Details = Callable[[Sql, Sequence[Found]], Sequence[Any]]
"""Reads something for each run of a page, in the transaction in which the page was found."""
Seen = tuple[Found, Any]
"""A run's row with the seal unchecked, and its details."""


class Filter(NamedTuple):
    """Chooses the runs that match all that is given. Times are in ms since the epoch."""

    statuses: Collection[str] | None = None
    workflow: str | None = None
    tags: Mapping[str, str] = {}
    since: int | None = None  # these two are compared with a run's start
    until: int | None = None
    changed_before: int | None = None
    backtest: str | None = ""  # empty for the real runs; None for those and all backtests' too

    def condition(self) -> Condition:
        condition = Condition("TRUE" if self.backtest is None else IS_TRIAL if self.backtest else IS_REAL)
        if self.statuses is not None:
            # Which of these two a run is depends on its owner, whom the database can't see.
            either = {RUNNING, INTERRUPTED}
            stored = sorted({*map(str, self.statuses), *(either if either & {*self.statuses} else ())})
            condition = condition.also(f"status IN ({', '.join('?' * len(stored))})", *stored)
        for text, value in (
            ("backtest = ?", self.backtest or None),
            ("workflow = ?", None if self.workflow is None else indexable(self.workflow)),
            ("started_at >= ?", self.since),
            ("started_at < ?", self.until),
            ("updated_at < ?", self.changed_before),
        ):
            condition = condition if value is None else condition.also(text, value)
        return condition


def listed(
    database: Database,
    wanted: Filter,
    limit: int | None = None,
    after: str | None = None,
    details: Details | None = None,
) -> Iterator[Seen]:
    """Yields the runs that match, newest first, beginning behind the run `after`."""
    last = None
    if after is not None and not (last := database.run(lambda sql: runs.find(sql, after, check=False))):
        raise database.error(f"has no run `{after}`, which `after` names")
    while size := PAGE if limit is None else min(limit, PAGE):
        seen = page(database, partial(_next_page, wanted, last, size), details)
        matches = [each for each in seen if not wanted.statuses or each[0].status in wanted.statuses]
        yield from matches
        if len(seen) < size:
            return
        last, limit = seen[-1][0], limit and limit - len(matches)


def page(database: Database, find: Callable[[Sql], Sequence[Found]], details: Details | None) -> list[Seen]:
    """Returns the runs that `find` gives, with their details, and marks those whose owners are gone."""

    def read(gone: Collection[tuple[int, int]], sql: Sql) -> list[Seen]:
        found = [
            each._replace(is_ownerless=each.row.status == RUNNING)
            if gone and (each.id, each.row.owner) in gone
            else each
            for each in find(sql)
        ]
        return [*zip(found, details(sql, found) if details else [None] * len(found), strict=True)]

    at_one_moment = database.read if details else database.run
    seen = at_one_moment(partial(read, ()))
    if ids := runs.ownerless(database, [found for found, _ in seen]):
        # An owner also goes when it has finished, which it may have done since.
        return at_one_moment(
            partial(read, {(found.id, found.row.owner) for found, _ in seen if found.id in ids})
        )
    return seen


def _next_page(wanted: Filter, last: Found | None, size: int, sql: Sql) -> list[Found]:
    condition = wanted.condition()
    if wanted.statuses and wanted.workflow is not None and wanted.backtest == "":
        by_status = wanted._replace(workflow=None).condition()
        if runs.are_few(sql, by_status):  # `||` keeps SQLite from going through all the workflow's runs
            condition = by_status.also("workflow || '' = ?", indexable(wanted.workflow))
    tables, condition = runs.with_tags(sql, wanted.tags, runs.RUNS, condition, prefers_tags=True)
    age, id = ("started_at", "r.id") if tables == runs.RUNS else ("t.since", "t.run")
    if last:
        condition = condition.also(f"({age}, {id}) < (?, ?)", last.started_at, last.id)
    return runs.select(sql, condition, f"ORDER BY {age} DESC, {id} DESC {runs.limited(size)}", tables)
