"""Tells whether a wait for a shared instance can end. All of it runs under the lock of `ownership`.

A run that waits holds up the runs that it is nested in, those whose event loop its caller blocks, and those
whose stream its caller should be reading. A wait is hopeless if all holders are held up for good.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextvars import Context, ContextVar

from .._driving.nesting import (
    Reader,
    background_number,
    background_threads,
    blocked_readers,
    blocked_threads,
    functions_under_way,
)
from .._driving.process import after_fork

_enclosing: ContextVar[Party] = ContextVar("loopledger_enclosing_run")


class Party:
    """A run that has or wants shared instances."""

    loop_thread: int | None = None  # of its caller's event loop
    uses_background_loop = False
    reader: Reader | None = None
    run_ahead: Callable[[], None] | None = None  # lets it end although nobody reads its events
    _readers_above: Collection[Reader] | None = None

    def __init__(self, context: Context) -> None:
        """Runs that are nested in this one learn of it through its `context`."""
        self._context = context.copy()
        context.run(_enclosing.set, self)

    def start_waiting(self, holders: Collection[Party]) -> bool:
        """True if that may hold up another run."""
        self._awaited = holders
        self._blocked = self._context.get(blocked_threads, ())
        if self._readers_above is None:  # only the first time is on the caller's own thread
            under_way = {*functions_under_way(), *self._context.get(blocked_readers, ())} if streams else ()
            unread = [stream for stream in streams.copy() if stream.reader in under_way]
            self._readers_above = {stream.reader for stream in unread if stream.reader}
            for stream in unread:
                if stream.run_ahead:
                    stream.run_ahead()
        if self._blocked or self._readers_above or _enclosing in self._context:
            _waiting.add(self)
        return self in _waiting

    def stop_waiting(self) -> None:
        _waiting.discard(self)

    def why_hopeless(self) -> str | None:
        stuck = set(_waiting)
        while self in stuck:
            why_held_up = _holding_up(stuck)
            causes = {id(holders): list(map(why_held_up, holders)) for holders in _awaited_by(stuck)}
            hopeful = {each for each in stuck if not all(causes[id(each._awaited)])}
            if not hopeful:
                return causes[id(self._awaited)][0]
            stuck -= hopeful
        return None

    def _ancestors(self) -> Iterator[Party]:
        party: Party | None = self
        while party := party and party._context.get(_enclosing):
            yield party

    def _needed_thread(self) -> int | None:
        if self.loop_thread is None and self.uses_background_loop:
            return next(iter(background_threads[background_number(self._context) :]), None)
        return self.loop_thread


streams: set[Party] = set()
"""Those that have a `reader`."""
_waiting: set[Party] = set()

after_fork(streams.clear)
after_fork(_waiting.clear)


def _awaited_by(parties: set[Party]) -> Collection[Collection[Party]]:
    return {id(each._awaited): each._awaited for each in parties}.values()


def _holding_up(stuck: set[Party]) -> Callable[[Party], str | None]:
    ancestors = {ancestor for each in stuck for ancestor in each._ancestors()}
    threads = {thread for each in stuck for thread in each._blocked}
    readers = {reader for each in stuck for reader in each._readers_above or ()}

    def why_held_up(holder: Party) -> str | None:
        if holder in ancestors:
            return "it belongs to a run that waits for a nested one. Use a `workflow` node, which shares it"
        if holder._needed_thread() in threads:
            return "it belongs to a run whose event loop `run` would block. Use `await arun(...)`"
        if holder.reader in readers and not holder.run_ahead:
            return "it belongs to a stream that is not being read meanwhile. Close the stream first"
        return None

    return why_held_up
