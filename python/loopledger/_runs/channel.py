"""Between a run and the reader of its events. A full channel holds the run back."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from .._core import Event
from .._driving import asyncio_part, executor_threads
from .._errors import InputError
from .job import Job

# Each change of threads costs as much as hundreds of events, so a reader that keeps up gets more at once.
_LEAST, _MOST = 32, 4096
_QUICK_SECONDS_PER_EVENT = 20e-6


class Channel:
    def __init__(self, job: Job, kinds: list[str] | None, wake_reader: Callable[[], None]) -> None:
        self._run = job.run
        self._recorder = job.recorder
        self.wake_reader = wake_reader
        self._writers: deque[Callable[[], None]] = deque()
        self._limit = _LEAST
        self._last_taken = (0.0, 0)
        try:
            job.run.set_channel(self, kinds, _LEAST)
        except ValueError as error:
            raise InputError(str(error)) from None

    def take(self) -> list[Event]:
        """They are stored first: a step that the reader has seen finish is never repeated."""
        if (events := self._unread()) and self._recorder:
            self._recorder.commit()
        return self._taken(events)

    async def atake(self) -> list[Event]:
        if (events := self._unread()) and self._recorder and (commit := self._recorder.commit_soon()):
            await commit
        return self._taken(events)

    def _unread(self) -> list[Event]:
        taken_at, count = self._last_taken
        if count and time.perf_counter() - taken_at > count * _QUICK_SECONDS_PER_EVENT + 0.01:
            self._limit = _LEAST
        elif count >= self._limit // 2 and time.perf_counter() - taken_at < count * _QUICK_SECONDS_PER_EVENT:
            self._limit = min(self._limit * 4, _MOST)
        return self._run.take_events(self._limit)

    def _taken(self, events: list[Event]) -> list[Event]:
        self.wake_writers()
        self._last_taken = (time.perf_counter(), len(events))
        return events

    def run_ahead(self) -> None:
        """Until the reader next takes events, the run is not held back."""
        self._run.lift_event_limit()
        self.wake_writers()

    def wake_writers(self) -> None:
        # Only those that wait now: one that is woken may be back before this returns.
        with suppress(IndexError):  # another thread took it
            for _ in range(len(self._writers)):
                self._writers.popleft()()

    def run_is_done(self) -> None:
        self.wake_writers()
        self.wake_reader()

    def wait_for_room(self) -> None:
        room = threading.Lock()
        room.acquire()
        self._writers.append(room.release)
        if self._run.is_stream_full:
            with executor_threads.set_aside():
                room.acquire()

    async def room(self) -> None:
        waker = asyncio_part().LoopWaker()
        self._writers.append(waker.wake)
        if self._run.is_stream_full:
            await waker.wait()
