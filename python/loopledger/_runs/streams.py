"""A run's events as they happen. The run goes on beside its reader, and stops when the reader leaves."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection, Generator
from contextlib import suppress
from typing import Any

from .._core import Event
from .._driving import Reader, ThreadWaker, asyncio_part, executor_threads
from .._errors import InputError, LoopledgerError
from .._results import Result, raise_if_failed
from .._types import AnyEvent
from .job import Job
from .requests import names_in

MakeJob = Callable[[], Any]
"""Returns a `Job`, or the `Result` of a run that is over already. For an async stream it is awaited."""


# Each change of threads costs as much as hundreds of events, so a reader that keeps up gets more at once.
_LEAST, _MOST = 32, 4096
_QUICK_SECONDS_PER_EVENT = 20e-6


class Channel:
    """Carries events from a run to their reader. A full channel holds the run back."""

    def __init__(self, job: Job, kinds: list[str] | None, wake_reader: Callable[[], None]) -> None:
        self._recorder = job.recorder
        self.wake_reader = wake_reader
        self._writers: deque[Callable[[], None]] = deque()
        self._limit = _LEAST
        self._last_taken = (0.0, 0)
        try:
            self._events = job.run.stream_to(self, kinds, _LEAST)
        except ValueError as error:
            raise InputError(str(error)) from None

    def take(self) -> list[Event]:
        """Returns the unread events, once they are stored, so that no step seen to finish is repeated."""
        if (events := self._unread()) and self._recorder:
            self._recorder.commit()
        return self._taken(events)

    async def atake(self) -> list[Event]:
        if (events := self._unread()) and self._recorder and (commit := self._recorder.acommit()):
            await commit
        return self._taken(events)

    def _unread(self) -> list[Event]:
        taken_at, count = self._last_taken
        if count and time.perf_counter() - taken_at > count * _QUICK_SECONDS_PER_EVENT + 0.01:
            self._limit = _LEAST
        elif count >= self._limit // 2 and time.perf_counter() - taken_at < count * _QUICK_SECONDS_PER_EVENT:
            self._limit = min(self._limit * 4, _MOST)
        return self._events.take(self._limit)

    def _taken(self, events: list[Event]) -> list[Event]:
        self.wake_writers()
        self._last_taken = (time.perf_counter(), len(events))
        return events

    def run_ahead(self) -> None:
        """Lets the run go on without a limit until the reader next takes events."""
        self._events.lift_limit()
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
        if self._events.is_full:
            with executor_threads.set_aside():
                room.acquire()

    async def room(self) -> None:
        waker = asyncio_part().LoopWaker()
        self._writers.append(waker.wake)
        if self._events.is_full:
            await waker.wait()


class _Reading:
    """A stream's state. It does not hold the generator, so that dropping the stream stops the run at once."""

    def __init__(self, make_job: MakeJob, kinds: Collection[str] | None, check: bool) -> None:
        self.make_job = make_job
        self._kinds = None if kinds is None else names_in(kinds, "kinds")
        self._check = check
        self.job: Job | None = None
        self.result: Result | None = None
        self.error: BaseException | None = None

    def open(self, job: Job, wake_reader: Callable[[], None], loop_thread: int | None = None) -> Channel:
        self.job = job
        channel = Channel(job, self._kinds, wake_reader)
        job.claim(loop_thread)
        if job.lease and job.lease.claim:
            # An async run is ended by a task of its own, and a blocking one by its reader.
            job.lease.depend_on_reader(_reader(), None if loop_thread is None else channel.run_ahead)
        return channel

    def raise_failure(self) -> None:
        if self.error:
            raise self.error
        if self._check and self.result:
            raise_if_failed(self.result)


def _reader() -> Reader:
    """Identifies the user's function that reads the stream, for finding deadlocks."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    return Reader.of(frame)


def _leave(job: Job, channel: Channel) -> None:
    job.run.cancel("the stream's reader left", True)
    channel.wake_writers()


class _Handle:
    def __init__(self, make_job: MakeJob, kinds: Collection[str] | None, check: bool) -> None:
        self._reading = _Reading(make_job, kinds, check)

    def _job(self) -> Job:
        if self._reading.job is None:
            raise LoopledgerError("the stream has not started: enter it, or read from it")
        return self._reading.job

    @property
    def run_id(self) -> str:
        """The id of the run. It is known once the stream has been entered."""
        result = self._reading.result
        return str(result.run_id) if result else self._job().run.id

    def progress(self) -> dict[str, Any]:
        """Returns the records so far, the calls under way and the tokens used. Any thread may ask."""
        return self._job().run.report.progress()

    def _result(self) -> Result:
        if self._reading.error:
            raise self._reading.error
        if self._reading.result is None:
            raise LoopledgerError("the run has not ended: read the stream to its end, or leave it, first")
        return self._reading.result


class Stream(_Handle):
    """A run's events. Use it in a `with` block, and iterate over it."""

    _events: Generator[AnyEvent, None, None] | None = None

    def __iter__(self) -> Generator[AnyEvent, None, None]:
        if self._events is None:
            self._events = _read(self._reading)
            next(self._events)
        return self._events

    def __next__(self) -> AnyEvent:
        return next(iter(self))

    def __enter__(self) -> Stream:
        iter(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the run if it has not ended, and waits for that."""
        if self._events is not None:
            self._events.close()

    @property
    def result(self) -> Result:
        """Waits for the run to end, passing over events that were not read."""
        for _ in self:
            pass
        return self._result()


def _read(reading: _Reading) -> Generator[Any, None, None]:
    waker = ThreadWaker()
    job: Job | Result = reading.make_job()
    if isinstance(job, Result):
        reading.result = job
        yield None
        return reading.raise_failure()
    try:
        channel = reading.open(job, waker.wake)
    except BaseException:
        job.discard()
        raise
    try:
        job.begin()
        job.run.start_elsewhere()
        yield None  # so that from here on, closing the generator stops the run
        while not job.run.is_done:
            if events := channel.take():
                yield from events
            elif not job.run.is_done:
                waker.wait()
    except GeneratorExit:
        _leave(job, channel)
        job.run.driver.wait()
        reading.result = job.finish(False)
        raise
    except BaseException as error:
        job.interrupt(error)
    reading.result = job.finish(False)
    yield from channel.take()
    reading.raise_failure()


class AsyncStream(_Handle):
    """A run's events. Use it in an `async with` block, and iterate over it with `async for`."""

    _events: AsyncGenerator[AnyEvent] | None = None

    def __aiter__(self) -> AsyncGenerator[AnyEvent]:
        if self._events is None:
            self._events = _aread(self._reading, announces_start=False)
        return self._events

    async def __anext__(self) -> AnyEvent:
        return await anext(aiter(self))

    async def __aenter__(self) -> AsyncStream:
        if self._events is None:
            self._events = _aread(self._reading, announces_start=True)
            await anext(self._events)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Stops the run if it has not ended, and waits for that."""
        if self._events is not None:
            await self._events.aclose()

    @property
    def result(self) -> Result:
        """The run's result, once the stream has been read to its end or left."""
        return self._result()


async def _aread(reading: _Reading, announces_start: bool) -> AsyncGenerator[Any]:
    tasks = asyncio_part()
    waker = tasks.LoopWaker()
    job: Job | Result = await reading.make_job()
    if isinstance(job, Result):
        reading.result = job
        if announces_start:
            yield None
        reading.raise_failure()
        return
    try:
        channel = reading.open(job, waker.wake, threading.get_ident())
    except BaseException:
        await job.adiscard()
        raise

    async def drive() -> None:
        try:
            reading.result = await job.adrive(False)
        except BaseException as error:
            reading.error = error
        waker.wake()

    driving = tasks.keep_running(drive())
    try:
        if announces_start:
            yield None
        while True:
            has_ended = driving.done()
            if events := await channel.atake():
                for event in events:
                    yield event
            elif has_ended:
                reading.raise_failure()
                return
            else:
                await waker.wait()
    finally:
        _leave(job, channel)
        with tasks.Uninterrupted() as waiting:
            await waiting.surely(driving)
