"""`wait` and `events`, for a thread and for a task. They differ only in how they wait for the watcher."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import TYPE_CHECKING, Any

from .._errors import InputError
from .._results import Result
from . import events, reading
from .database import Database
from .reading import StoredRun
from .rows import SEQUENCE_BITS
from .watching import Sight, Watcher, is_at_rest

if TYPE_CHECKING:
    from .events import AnyStoredEvent

# On Windows, Ctrl-C does not end a wait for a lock.
_SPELL_SECONDS = 0.2


class Follower:
    def __init__(
        self,
        database: Database,
        later: Callable[[Callable[[], Any]], Awaitable[Any]],
        result_of: Callable[[StoredRun], Result],
    ) -> None:
        self._database, self._later, self._result_of = database, later, result_of
        self._watcher = Watcher(database)

    def result(self, run_id: str, timeout: float | None) -> Result:
        end = _end_of(timeout)
        while _blocking(self._watcher.until(run_id), end):
            if result := self._result_at_rest(run_id):
                return result
        raise _timed_out(run_id, timeout)

    async def aresult(self, run_id: str, timeout: float | None) -> Result:
        end = _end_of(timeout)
        while await _awaiting(self._watcher.until(run_id), end):
            result: Result | None = await self._later(partial(self._result_at_rest, run_id))
            if result:
                return result
        raise _timed_out(run_id, timeout)

    def events(self, run_id: str, after: int | str | None) -> Iterator[AnyStoredEvent]:
        def follow(place: _Place) -> Iterator[AnyStoredEvent]:
            while unread := place.advance(_blocking(self._watcher.until(run_id, place.last))):
                yield from unread

        return follow(_Place(self._database, run_id, _event_id(after)))

    def aevents(self, run_id: str, after: int | str | None) -> AsyncIterator[AnyStoredEvent]:
        async def follow(place: _Place) -> AsyncIterator[AnyStoredEvent]:
            while True:
                sight = await _awaiting(self._watcher.until(run_id, place.last))
                if not (unread := await self._later(partial(place.advance, sight))):
                    return
                for event in unread:
                    yield event

        return follow(_Place(self._database, run_id, _event_id(after)))

    def _result_at_rest(self, run_id: str) -> Result | None:
        """It may have been answered since the watcher saw it."""
        stored = reading.load(self._database, run_id)
        return self._result_of(stored) if is_at_rest(stored.status, stored.sleeps) else None


class _Place:
    """How far a reader has come."""

    _reading: events.Reading | None = None

    def __init__(self, database: Database, run_id: str, last: int) -> None:
        self._database, self._run_id, self.last = database, run_id, last

    def advance(self, sight: Sight | None) -> list[AnyStoredEvent]:
        assert sight
        run_id = self._run_id
        if not sight.keeps_events:
            raise InputError(f"run `{run_id}` has no stored events: only a run that `start` began keeps them")
        self._reading = self._reading or events.Reading(self._database, sight.id, run_id)
        if self._reading.run != sight.id:
            raise self._database.error(f"no longer has run `{run_id}`: another has been given its id")
        unread = self._reading.next_few(self.last) if sight.events > self.last else []
        self.last += len(unread)
        return unread


def _blocking(sight: Future[Sight], end: float | None = None) -> Sight | None:
    try:
        while not sight.done() and (left := _SPELL_SECONDS if end is None else end - time.monotonic()) > 0:
            wait([sight], min(left, _SPELL_SECONDS))
        return sight.result() if sight.done() else None
    finally:
        sight.cancel()


async def _awaiting(sight: Future[Sight], end: float | None = None) -> Sight | None:
    import asyncio

    try:
        return await asyncio.wait_for(asyncio.wrap_future(sight), end and end - time.monotonic())
    except TimeoutError:
        return None


def _end_of(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0:
        raise InputError(f"`timeout` must be a number of seconds, not {timeout!r}")
    return time.monotonic() + min(max(timeout, _SPELL_SECONDS), 1e9)  # there is time for one look


def _timed_out(run_id: str, timeout: float | None) -> TimeoutError:
    return TimeoutError(
        f"run `{run_id}` has not ended or paused within {timeout} s. It is not stopped by this"
    )


def _event_id(after: int | str | None) -> int:
    """A browser sends it as text, in the header `Last-Event-ID`."""
    if isinstance(after, str) and after.isascii() and after.isdigit() and len(after) < 20:
        after = int(after)
    if after in (None, ""):
        return 0
    if type(after) is not int or not 0 <= after < 2**SEQUENCE_BITS:
        raise InputError(f"`after` is the id of an event, not {after!r:.80}")
    return after
