"""Wakes this process's threads when a commit has changed what they wait for, and the threads' common base.

News only saves time. Whoever waits for it also polls, since news from another process may never come.
An item of news is a number: `WORK`, a run's id if the run has new events or has come to rest, or the negative
of its id if its owner has mail.
"""

from __future__ import annotations

import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from .._driving import RLock, after_fork, start_daemon

T = TypeVar("T")
Subscriber = Callable[[Collection[int]], None]
"""It is called on the thread that has committed, and must not keep that waiting."""

WORK = 0
"""A run has become due, or will be."""

# Starting a thread costs more than a short run, so an idle one stays for a moment.
_IDLE_SECONDS = 0.5
_STUCK_SECONDS = 5  # a store that does not answer can still be closed

_subscribers: dict[Subscriber, str] = {}
_services: weakref.WeakSet[Service[object]] = weakref.WeakSet()


def subscribe(where: str, subscriber: Subscriber) -> None:
    _subscribers[subscriber] = where


def unsubscribe(subscriber: Subscriber) -> None:
    _subscribers.pop(subscriber, None)


def has_subscribers(where: str) -> bool:
    return where in _subscribers.copy().values()


def announce(where: str, items: Collection[int]) -> None:
    for subscriber, wanted in _subscribers.copy().items():
        if wanted == where:
            subscriber(items)


class Service(ABC, Generic[T]):
    """A thread with an inbox. It starts when something is posted, and ends when it has nothing to do."""

    thread_name: str

    def __init__(self) -> None:
        self.start_empty()
        _services.add(self)  # type: ignore[arg-type]

    def start_empty(self) -> None:
        """Sets up its state, at first and again in a forked process, which has none of the threads."""
        # The inbox and `_starting` allow a signal handler to post while it has interrupted a `post`.
        self._inbox: SimpleQueue[T] = SimpleQueue()
        self._starting, self._working = RLock(), RLock()
        self._is_awake = False

    def post(self, item: T) -> None:
        self._inbox.put(item)
        if not self._is_awake:
            with self._starting:
                if not self._is_awake:
                    start_daemon(self.thread_name, self._serve)
                    self._is_awake = True

    @abstractmethod
    def work(self, items: list[T]) -> float | None:
        """Handles what was posted. Returns the seconds until it must be called again, or None if idle."""

    def rest(self) -> None:
        """Lets go of what the thread has used, just before it ends."""

    def finish_round(self) -> None:
        """Waits for the call of `work` that is under way, if any."""
        if self._working.acquire(timeout=_STUCK_SECONDS):
            self._working.release()

    def _serve(self) -> None:
        inbox, again_in, busy_at = self._inbox, None, time.monotonic()
        while True:
            try:
                items = [inbox.get(timeout=_IDLE_SECONDS if again_in is None else max(again_in, 0))]
                items += [inbox.get() for _ in range(inbox.qsize())]
            except Empty:
                items = []
            if items or again_in is not None:
                with self._working:
                    again_in, busy_at = self.work(items), time.monotonic()
                del items
            elif time.monotonic() - busy_at >= _IDLE_SECONDS:
                with self._starting:
                    self._is_awake = False
                    if inbox.empty():
                        return self.rest()
                    self._is_awake = True


def _forget_parents_threads() -> None:
    _subscribers.clear()
    for service in _services:
        service.start_empty()


after_fork(_forget_parents_threads)
