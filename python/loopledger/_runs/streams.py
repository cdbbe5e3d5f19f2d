"""A run's events as they happen. The run goes on beside its reader, and stops when the reader leaves."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Callable, Collection, Generator
from threading import get_ident
from typing import Any

from .._driving import Reader, ThreadWaker
from .._errors import LoopledgerError
from .._results.result import Result, raise_if_failed
from .._types import AnyEvent
from .channel import Channel
from .job import Job
from .options import names_in

MakeJob = Callable[[], Any]
"""It returns a `Job`; for an async stream, perhaps an awaitable of one."""


class _Flow:
    """All of a stream but its generator, which must not be in a cycle, so that dropping it stops the run."""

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
        if job.lease:
            # An async run is ended by a task of its own, and a blocking one by its reader.
            job.lease.depend_on_reader(_reader(), None if loop_thread is None else channel.run_ahead)
        return channel

    def raise_failure(self) -> None:
        if self.error:
            raise self.error
        if self._check and self.result:
            raise_if_failed(self.result)


def _reader() -> Reader:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, "contextlib"):
        frame = frame.f_back
    return Reader.of(frame)


def _leave(job: Job, channel: Channel) -> None:
    job.run.cancel("the stream's reader left", True)
    channel.wake_writers()


class _Handle:
    def __init__(self, make_job: MakeJob, kinds: Collection[str] | None, check: bool) -> None:
        self._flow = _Flow(make_job, kinds, check)

    def _job(self) -> Job:
        if self._flow.job is None:
            raise LoopledgerError("the stream has not started: enter it, or read from it")
        return self._flow.job

    @property
    def run_id(self) -> str:
        return self._job().run.id

    def progress(self) -> dict[str, Any]:
        """The records so far, the calls under way and the tokens used. Any thread may ask."""
        return self._job().run.progress()

    def _result(self) -> Result:
        if self._flow.error:
            raise self._flow.error
        if self._flow.result is None:
            raise LoopledgerError("the run has not ended: read the stream to its end, or leave it, first")
        return self._flow.result


class Stream(_Handle):
    """Use it in a `with` block, and iterate over it."""

    _events: Generator[AnyEvent, None, None] | None = None

    def __iter__(self) -> Generator[AnyEvent, None, None]:
        if self._events is None:
            self._events = _read(self._flow)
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
        if self._events is not None:
            self._events.close()

    @property
    def result(self) -> Result:
        """Waits for the run to end, passing over events that were not read."""
        for _ in self:
            pass
        return self._result()


def _read(flow: _Flow) -> Generator[Any, None, None]:
    waker = ThreadWaker()
    job: Job = flow.make_job()
    try:
        channel = flow.open(job, waker.wake)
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
        flow.result = job.finish(False)
        raise
    except BaseException as error:
        job.interrupt(error)
    flow.result = job.finish(False)
    yield from channel.take()
    flow.raise_failure()


class AsyncStream(_Handle):
    """Use it in an `async with` block, and iterate over it with `async for`."""

    _events: AsyncGenerator[AnyEvent] | None = None

    def __aiter__(self) -> AsyncGenerator[AnyEvent]:
        if self._events is None:
            self._events = _aread(self._flow, announces_start=False)
        return self._events

    async def __anext__(self) -> AnyEvent:
        return await anext(aiter(self))

    async def __aenter__(self) -> AsyncStream:
        if self._events is None:
            self._events = _aread(self._flow, announces_start=True)
            await anext(self._events)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self._events is not None:
            await self._events.aclose()

    @property
    def result(self) -> Result:
        return self._result()


async def _aread(flow: _Flow, announces_start: bool) -> AsyncGenerator[Any]:
    from .._driving.tasks import LoopWaker, Uninterrupted, keep_running

    waker = LoopWaker()
    made = flow.make_job()
    job: Job = made if isinstance(made, Job) else await made
    try:
        channel = flow.open(job, waker.wake, get_ident())
    except BaseException:
        await job.adiscard()
        raise

    async def drive() -> None:
        try:
            flow.result = await job.adrive(False)
        except BaseException as error:
            flow.error = error
        waker.wake()

    driving = keep_running(drive())
    try:
        if announces_start:
            yield None
        while True:
            has_ended = driving.done()
            if events := await channel.atake():
                for event in events:
                    yield event
            elif has_ended:
                flow.raise_failure()
                return
            else:
                await waker.wait()
    finally:
        _leave(job, channel)
        with Uninterrupted() as waiting:
            await waiting.surely(driving)
