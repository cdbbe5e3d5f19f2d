"""Gives a run the threads and tasks that it asks for, and lets its caller wait."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from .._core import Role, Run
from .nesting import worker_depth
from .threads import executor_threads
from .waits import POLL_SECONDS, Until, Wait, asyncio_part, block

if TYPE_CHECKING:
    import asyncio


class ThreadWaker:
    """Wakes a waiting thread from any other. A wake-up is never lost."""

    def __init__(self) -> None:
        self._wakes: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        self._wakes.put(None)

    def wait(self) -> None:
        with suppress(Empty):
            self._wakes.get(timeout=POLL_SECONDS)


class Driver(ABC):
    """Starts threads and tasks for one run. The extension calls these methods."""

    _run: Run
    _context: Context

    @abstractmethod
    def loop(self) -> asyncio.AbstractEventLoop:
        """Returns the event loop on which the run's async executors are called."""

    @abstractmethod
    def wake(self) -> None:
        """Wakes the caller, which then checks what it waits for."""

    @abstractmethod
    def _origin(self) -> Hashable:
        """Identifies the caller to the thread pool, which lets callers take turns."""

    def run_is_done(self) -> None:
        self.wake()

    def start_thread(self, is_helper: bool) -> None:
        context = self._context.copy()
        context.run(worker_depth.set, context.get(worker_depth, 0) + 1)
        work = partial(self._run.advance, Role.Helper if is_helper else Role.Worker, context)
        executor_threads.submit(work, self._origin())

    def thread_is_lost(self) -> None:
        executor_threads.write_off(self._origin())

    def start_tasks(self, count: int) -> None:
        loop = self.loop()
        loop.call_soon_threadsafe(asyncio_part().start_steppers, self._run, self._context, loop, count)

    def cancel_task(self, task: asyncio.Task[None]) -> None:
        with suppress(RuntimeError):  # its loop is closed
            task.get_loop().call_soon_threadsafe(task.cancel)


class BlockingDriver(Driver):
    """Drives a run whose caller is a thread. The caller makes blocking calls itself when there are some."""

    def __init__(self, run: Run, context: Context) -> None:
        self._run = run
        self._context = context
        self._waker = ThreadWaker()
        self._has_work = False

    def loop(self) -> asyncio.AbstractEventLoop:
        loop: asyncio.AbstractEventLoop = asyncio_part().background_loop(self._context)
        return loop

    def wake(self) -> None:
        self._waker.wake()

    def _origin(self) -> Hashable:
        return self._waker

    def wake_caller(self) -> None:
        self._has_work = True
        self._waker.wake()

    def wait(self, is_enough: Callable[[], bool] = lambda: False) -> None:
        while not (self._run.is_done or is_enough()):
            if self._has_work:
                self._has_work = False
                self._run.advance(Role.WokenCaller, self._context)
            else:
                self._waker.wait()


def block_for(run: Run, wait: Wait) -> Any:
    return run.driver.wait(wait.is_enough) if isinstance(wait, Until) else block(wait)


def new_driver(run: Run, context: Context | None, loop: asyncio.AbstractEventLoop | None) -> Driver:
    """Makes the driver for a run. `context` is None once the run is closed, `loop` if its caller blocks."""
    context = Context() if context is None else context
    driver: Driver = asyncio_part().LoopDriver(run, context, loop) if loop else BlockingDriver(run, context)
    return driver


class StopSignal:
    """Cancels all the runs of a batch when it is set, and any that are added later."""

    def __init__(self) -> None:
        self._is_set = False
        self._runs: set[Run] = set()

    def set(self) -> None:
        self._is_set = True
        for run in self._runs.copy():
            _cancel(run)

    def add(self, run: Run) -> None:
        self._runs.add(run)
        if self._is_set:
            _cancel(run)

    def remove(self, run: Run) -> None:
        self._runs.discard(run)


def _cancel(run: Run) -> None:
    run.cancel("the batch was stopped", True)
