"""Commits changes: one on the caller's thread, or those of many runs together on the store's own."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import NamedTuple

from .._driving import start_daemon
from .._errors import StoreError
from .batching import Mistaken, batch_on
from .database import Database, Execute, SyncFailed, Unavailable

Done = Callable[[Exception | None], None]

# A group holds its locks until it ends, and none of its runs goes on before that.
_MAX_GROUP = 1000
_IDLE_SECONDS = 0.2

_committers: weakref.WeakSet[Committer] = weakref.WeakSet()


class Change(NamedTuple):
    work: Callable[[Execute], None]
    is_result: bool = False  # a caller will be told of it, so it must outlive a power cut
    writer: int | None = None  # given if it reads nothing, and so can go in a batch


def commit(database: Database, changes: Sequence[Change], *, patience: float | None = None) -> None:
    has_result = any(change.is_result for change in changes)

    def work(execute: Execute, may_batch: bool = len(changes) > 1) -> None:
        if has_result:
            database.forget_cache(execute)
        rest = changes
        if batch := may_batch and batch_on(database, execute):
            for change in changes:
                if change.writer is not None:
                    change.work(batch.queue(change.writer))
            batch.send()
            # Of the others, only a release must keep its place among a run's changes, and that is the last.
            rest = [change for change in changes if change.writer is None]
        for change in rest:
            change.work(execute)

    try:
        database.write(work, patience=patience)
    except Mistaken:
        database.write(lambda execute: work(execute, False), patience=patience)
    if has_result:
        database.sync()


class Committer:
    """Its thread lives only while there is work. What arrives during one commit shares the next."""

    _awake: bool

    def __init__(self, database: Database) -> None:
        self._database = database
        self._start_empty()
        _committers.add(self)

    def submit(self, change: Change, done: Done) -> None:
        """Returns at once. Changes are made in order, and `done` is called on the thread, with any error."""
        with self._lock:
            if not self._awake:
                start_daemon("loopledger-commits", self._serve)
                self._awake = True
            self._waiting.put((change, done))

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._waiting: SimpleQueue[tuple[Change, Done]] = SimpleQueue()
        self._awake = False

    def _serve(self) -> None:
        while True:
            try:
                group = [self._waiting.get(timeout=_IDLE_SECONDS)]
            except Empty:
                with self._lock:
                    if self._waiting.empty():
                        self._awake = False
                        return
                continue
            group += [self._waiting.get() for _ in range(min(self._waiting.qsize(), _MAX_GROUP - 1))]
            self._commit(group)

    def _commit(self, group: list[tuple[Change, Done]]) -> None:
        failure = None
        try:
            commit(self._database, [change for change, _ in group])
        except Exception as error:
            failure = error
        if failure and len(group) > 1 and not isinstance(failure, Unavailable | SyncFailed):
            # One run's fault must not stop the others.
            self._commit(group[: len(group) // 2])
            self._commit(group[len(group) // 2 :])
            return
        for _, done in group:
            try:
                # Each run raises an exception of its own, with its own traceback.
                done(StoreError(*failure.args) if failure and len(group) > 1 else failure)
            except Exception:
                import logging

                logging.getLogger("loopledger").exception("a run could not be told of its commit")


def _forget_changes() -> None:
    for committer in _committers:
        committer._start_empty()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_changes)
