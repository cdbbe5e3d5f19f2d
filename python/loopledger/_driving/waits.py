"""Drives a generator that yields what it has to wait for, so blocking and async callers share it."""

from __future__ import annotations

import inspect
import math
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from .nesting import blocking_context
from .threads import start_daemon

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

# How long a caller whose time is up still waits for its store.
GRACE_SECONDS = 1.0
# On Windows, Ctrl-C does not end a wait for a lock.
POLL_SECONDS = 0.05


@cache
def asyncio_part() -> Any:
    """Returns the module `tasks`, which is imported on first use because asyncio is slow to import."""
    return import_module(".tasks", __package__)


def loop_of_this_thread() -> AbstractEventLoop | None:
    """Returns the event loop that this thread is running, if any, without importing asyncio."""
    try:
        return sys.modules["asyncio"].get_running_loop()  # type: ignore[no-any-return]
    except (KeyError, AttributeError, RuntimeError):  # not imported, still being imported, or not running
        return None


class Blocking(NamedTuple):
    """Work that an event loop must leave to a thread."""

    work: Callable[[], Any]


class Until(NamedTuple):
    """A wait until `is_enough()` or the end of the run. It is checked whenever the run's driver is woken."""

    is_enough: Callable[[], bool]


class Promise:
    """An outcome that another thread will give. It costs a tenth of a `concurrent.futures.Future`."""

    __slots__ = ("_listeners", "is_kept", "outcome")

    def __init__(self) -> None:
        self.is_kept = False
        self.outcome: Any = None
        self._listeners: list[Callable[[], object]] = []

    def keep(self, outcome: Any) -> None:
        self.outcome, self.is_kept = outcome, True
        self._tell()

    def then(self, listener: Callable[[], object]) -> None:
        """Calls `listener` once when the outcome is there, on this thread or on the one that gives it."""
        self._listeners.append(listener)
        if self.is_kept:
            self._tell()

    def _tell(self) -> None:
        while self._listeners:
            try:
                listener = self._listeners.pop()
            except IndexError:  # the other thread took it
                return
            listener()


class Soon(NamedTuple):
    """A wait for a promise, for at most `patience` seconds. A cancelled task waits only a moment longer."""

    promise: Promise
    patience: float | None

    def __await__(self) -> Generator[Any, None, None]:
        if not self.promise.is_kept:
            yield from asyncio_part().until_kept(*self)


@cache
def no_wait() -> Soon:
    """Returns something that may be awaited, and is over at once."""
    return Soon(KEPT, None)


KEPT = Promise()
KEPT.keep(None)

Wait: TypeAlias = "Awaitable[Any] | Blocking | Until | Soon"
Waiting: TypeAlias = "Generator[Wait, Any, T]"
"""A generator of waits. It is sent what each wait gives, or thrown what that raises."""


def block(wait: Wait) -> Any:
    """Performs one wait by blocking this thread."""
    if isinstance(wait, Blocking):
        return wait.work()
    if isinstance(wait, Soon):
        return _block_until_kept(*wait)
    return asyncio_part().block_on(wait, blocking_context())


def _block_until_kept(promise: Promise, patience: float | None) -> None:
    end, kept = time.monotonic() + (math.inf if patience is None else patience), threading.Lock()
    kept.acquire()
    promise.then(kept.release)
    while not promise.is_kept and time.monotonic() < end:
        kept.acquire(timeout=POLL_SECONDS)


def finish_blocking(waiting: Waiting[T], perform: Callable[[Wait], Any] = block) -> T:
    """Drives a generator of waits to its end on this thread, and returns its result."""
    resume: Callable[[Any], Wait] = waiting.send
    given = None
    while True:
        try:
            wait = resume(given)
        except StopIteration as finished:
            outcome: T = finished.value
            return outcome
        try:
            resume, given = waiting.send, perform(wait)
        except BaseException as error:
            resume, given = waiting.throw, error


async def finish_async(waiting: Waiting[T], perform: Callable[[Any], Awaitable[Any]]) -> T:
    """Drives a generator of waits to its end in this task, and returns its result."""
    resume: Callable[[Any], Wait] = waiting.send
    given = None
    while True:
        try:
            wait = resume(given)
        except StopIteration as finished:
            outcome: T = finished.value
            return outcome
        try:
            resume, given = waiting.send, await perform(wait)
        except BaseException as error:
            resume, given = waiting.throw, error


def finish_anywhere(waiting: Waiting[None]) -> None:
    """Drives a generator of awaitables: to its end on a plain thread, or in a new task on an event loop."""
    if loop := loop_of_this_thread():
        task = asyncio_part().keep_running(finish_async(waiting, lambda awaitable: awaitable))

        def finish_if_the_loop_closes() -> None:
            while not (task.done() or loop.is_closed()):
                time.sleep(0.05)
            if inspect.getgeneratorstate(waiting) == inspect.GEN_CREATED:
                finish_blocking(waiting)
            waiting.close()

        start_daemon("loopledger-release", finish_if_the_loop_closes)
    else:
        finish_blocking(waiting)
