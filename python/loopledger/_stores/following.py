"""Waits for runs that others drive: `wait` and `events`, for a thread and for a task.

One thread, the watcher, looks at the store for all who wait: at once when it has news, and else now and then.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._driving import Promise, Soon, asyncio_part, block
from .._errors import InputError, StoreError
from . import events, news
from .database import Database, Sql
from .runs import PARKED, PAUSED, UNDER_WAY
from .schema import SEQUENCE_BITS, encode, is_run_id

if TYPE_CHECKING:
    from .events import AnyStoredEvent

T = TypeVar("T")

_POLL_SECONDS = 0.02
# However short a timeout is, there is time for one look.
_FIRST_LOOK_SECONDS = 0.2

_FIRST = f"(id << {SEQUENCE_BITS})"
_LOOK = (
    "SELECT r.run_id, id, first_id, keeps_events, status, "
    f"CASE WHEN sleeps = 1 OR due_at IS NOT NULL OR wake_at <= NOW OR wake_at = {PARKED} "
    "OR setbacks IS NOT NULL THEN 1 ELSE 0 END, "
    f"(SELECT max(position) FROM loopledger3_events WHERE position BETWEEN {_FIRST} AND {_FIRST} + "
    f"{2**SEQUENCE_BITS - 1}) - {_FIRST} "
    "FROM GIVEN(run_id) CROSS JOIN loopledger3_runs r WHERE r.run_id = v.run_id"
)


class _Sight(NamedTuple):
    """A run at one moment."""

    id: int
    seed: bytes
    keeps_events: bool
    events: int
    is_at_rest: bool  # it has ended, or waits only for answers that nobody has given


class _Watch(NamedTuple):
    """A wait until a run is at rest; or, with `after`, until it has later events or is seen to keep none."""

    run_id: str
    after: int | None
    promise: Promise  # kept with a `_Sight` or an error, or with None by whoever gives up waiting


class Watcher(news.Service[_Watch | Collection[int]]):
    """Gives results and events as they come. The blocking and async forms differ only in how they wait."""

    thread_name = "loopledger-watcher"

    def __init__(self, database: Database) -> None:
        self._database = database
        super().__init__()

    def start_empty(self) -> None:
        super().start_empty()
        self._watches: dict[str, list[_Watch]] = {}
        self._run_ids: dict[int, str] = {}
        self._next_poll = 0.0

    def result(self, run_id: str, timeout: float | None, load: Callable[[], T | None]) -> T:
        """Waits until a run is at rest. `load` gives None if it has gone on since it was seen."""
        end = _end_of(timeout)
        while _blocking(self._until(run_id), end):
            if result := load():
                return result
        raise _timed_out(run_id, timeout)

    async def aresult(self, run_id: str, timeout: float | None, load: Callable[[], T | None]) -> T:
        end = _end_of(timeout)
        while await _awaiting(self._until(run_id), end):
            result: T | None = await self._later(load)
            if result:
                return result
        raise _timed_out(run_id, timeout)

    def events(self, run_id: str, after: int | str | None) -> Iterator[AnyStoredEvent]:
        def follow(place: _Place) -> Iterator[AnyStoredEvent]:
            while unread := place.advance(_blocking(self._until(run_id, place.last))):
                yield from unread

        return follow(_Place(self._database, run_id, _event_id(after)))

    def aevents(self, run_id: str, after: int | str | None) -> AsyncIterator[AnyStoredEvent]:
        async def follow(place: _Place) -> AsyncIterator[AnyStoredEvent]:
            while True:
                sight = await _awaiting(self._until(run_id, place.last))
                if not (unread := await self._later(partial(place.advance, sight))):
                    return
                for event in unread:
                    yield event

        return follow(_Place(self._database, run_id, _event_id(after)))

    def _later(self, work: Callable[[], Any]) -> Any:
        return asyncio_part().on_store_thread(work, self._database)

    def _until(self, run_id: str, after: int | None = None) -> Promise:
        if not is_run_id(run_id):
            raise self._database.error(f"has no run `{run_id}`")
        self.post(watch := _Watch(str.__str__(run_id), after, Promise()))
        return watch.promise

    def work(self, items: list[_Watch | Collection[int]]) -> float | None:
        news.subscribe(self._database.where, self._hear)
        began, wanted = time.monotonic(), set()
        for item in items:
            if isinstance(item, _Watch):
                self._watches.setdefault(item.run_id, []).append(item)
                wanted.add(item.run_id)
            else:
                wanted.update(self._run_ids[id] for id in item if id in self._run_ids)
        if began < self._next_poll:
            self._look_for(wanted)
        else:
            self._database.listen()
            self._run_ids.clear()
            self._look_for(list(self._watches))
            # However many wait, the store's other users get most of the time.
            now = time.monotonic()
            self._next_poll = now + _POLL_SECONDS + min(3 * (now - began), 1)
        return self._next_poll - time.monotonic() if self._watches else None

    def rest(self) -> None:
        news.unsubscribe(self._hear)

    def _hear(self, items: Collection[int]) -> None:
        if self._watches:
            self.post(items)

    def _look_for(self, run_ids: Collection[str]) -> None:
        # Skip the runs that nobody waits for any more, since a query would reopen a closed store.
        wanted = [id for id in run_ids if not all(each.promise.is_kept for each in self._watches.get(id, []))]
        try:
            sights, problem = self._database.run(partial(_look, wanted)) if wanted else {}, None
        except Exception as error:
            sights, problem = {}, str(error)
        for run_id in run_ids:
            sight, watches = sights.get(run_id), self._watches.get(run_id, [])
            for _, after, promise in watches:
                if sight is None:
                    promise.keep(StoreError(problem or str(self._database.error(f"has no run `{run_id}`"))))
                elif sight.is_at_rest or (
                    after is not None and (sight.events > after or not sight.keeps_events)
                ):
                    promise.keep(sight)
            watches[:] = [watch for watch in watches if not watch.promise.is_kept]
            if sight and watches:
                self._run_ids[sight.id] = run_id
            else:
                self._watches.pop(run_id, None)


def _look(run_ids: Collection[str], sql: Sql) -> dict[str, _Sight]:
    return {
        run_id: _Sight(id, encode(first_id or run_id), bool(keeps), count or 0, is_at_rest(status, will_wake))
        for run_id, id, first_id, keeps, status, will_wake, count in sql.rows_each(_LOOK, [*zip(run_ids)])
    }


def is_at_rest(status: str, will_wake: int) -> bool:
    return status not in UNDER_WAY and not (status == PAUSED and will_wake)


class _Place:
    """How far a reader has come in a run's events."""

    _reading: events.Reading | None = None

    def __init__(self, database: Database, run_id: str, last: int) -> None:
        self._database, self._run_id, self.last = database, run_id, last

    def advance(self, sight: _Sight | None) -> list[AnyStoredEvent]:
        assert sight
        run_id = self._run_id
        if not sight.keeps_events:
            raise InputError(f"run `{run_id}` has no stored events: only a run that `start` began keeps them")
        self._reading = self._reading or events.Reading(self._database, sight.id, run_id, sight.seed)
        if self._reading.run != sight.id:
            raise self._database.error(f"no longer has run `{run_id}`: another has been given its id")
        unread = self._reading.next_few(self.last) if sight.events > self.last else []
        self.last += len(unread)
        return unread


def _blocking(promise: Promise, end: float | None = None) -> _Sight | None:
    try:
        block(Soon(promise, end and end - time.monotonic()))
        return _sight_in(promise)
    finally:
        promise.is_kept = True


async def _awaiting(promise: Promise, end: float | None = None) -> _Sight | None:
    try:
        await asyncio_part().until_kept(promise, end and end - time.monotonic())
        return _sight_in(promise)
    finally:
        promise.is_kept = True


def _sight_in(promise: Promise) -> _Sight | None:
    outcome: _Sight | Exception | None = promise.outcome
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _end_of(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0:
        raise InputError(f"`timeout` must be a number of seconds, not {timeout!r}")
    return time.monotonic() + min(max(timeout, _FIRST_LOOK_SECONDS), 1e9)


def _timed_out(run_id: str, timeout: float | None) -> TimeoutError:
    return TimeoutError(
        f"run `{run_id}` has not ended or paused within {timeout} s. You can wait for it again. If it stays "
        "`Queued`, check that a `Worker` with its workflow is running"
    )


def _event_id(after: int | str | None) -> int:
    """Reads an event's id. A browser sends it as text, in the header `Last-Event-ID`."""
    if isinstance(after, str) and after.isascii() and after.isdigit() and len(after) < 20:
        after = int(after)
    if after in (None, ""):
        return 0
    if type(after) is not int or not 0 <= after < 2**SEQUENCE_BITS:
        raise InputError(f"`after` is the id of an event, not {after!r:.80}")
    return after
