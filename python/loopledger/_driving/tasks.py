"""All that a run needs of asyncio. A program with no async executors never imports this."""

from __future__ import annotations

import asyncio
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Self, TypeVar

from .._core import Children, Run
from .._errors import LoopledgerError
from .driver import Driver
from .nesting import background_number, background_threads, need_thread, worker_depth
from .threads import RLock, ThreadPool, after_fork, service_threads, start_daemon, store_threads
from .waits import GRACE_SECONDS, Blocking, Promise, Soon, Until, Wait, loop_of_this_thread

T = TypeVar("T")

_loops: list[asyncio.AbstractEventLoop] = []
_inherited: list[asyncio.AbstractEventLoop] = []
_lock = RLock()
# An event loop holds its tasks only weakly.
_tasks: set[asyncio.Future[Any]] = set()


def _forget() -> None:
    global _lock
    _lock = RLock()
    # Closing them would take descriptors out of a selector that the parent still uses.
    _inherited.extend(_loops)
    _loops.clear()


after_fork(_forget)


def background_loop(context: Context) -> asyncio.AbstractEventLoop:
    """Returns the loop on which `run` calls async executors. It outlives runs, and so do their clients."""
    number = background_number(context)
    with _lock:
        if number == len(_loops):
            loop = Context().run(asyncio.new_event_loop)  # it keeps the variables that it is made with
            thread = start_daemon("loopledger-loop", lambda: _serve(loop))
            need_thread(thread, 1)
            background_threads.append(thread)
            _loops.append(loop)
        return _loops[number]


def running_loop() -> asyncio.AbstractEventLoop:
    if loop := loop_of_this_thread():
        return loop
    raise LoopledgerError(
        "loopledger's async methods need asyncio's event loop, and none is running. Under trio or another "
        "library, call the blocking `run` on a thread"
    )


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # from a task that an executor left behind
            loop.run_forever()


def start_steppers(run: Run, context: Context, loop: asyncio.AbstractEventLoop, count: int) -> None:
    """Starts `count` tasks that make a run's async calls. It is called on the loop's thread."""
    for _ in range(count):
        # The run holds each task for as long as it is suspended.
        loop.create_task(_step(run, loop, context))


async def _step(run: Run, loop: asyncio.AbstractEventLoop, context: Context) -> None:
    await run.stepper(asyncio.current_task(loop), context)


class _Inbox:
    """Collects calls for one event loop, so that a commit which wakes a thousand runs wakes the loop once."""

    def __init__(self) -> None:
        self._calls: deque[Callable[[], None]] = deque()
        self._is_announced = False

    def post(self, loop: asyncio.AbstractEventLoop, call: Callable[[], None]) -> None:
        self._calls.append(call)
        if not self._is_announced or loop.is_closed():
            try:
                self._is_announced = True
                loop.call_soon_threadsafe(self._empty)
            except RuntimeError:  # the loop is closed
                self._calls.clear()
            except BaseException:
                self._is_announced = False
                raise

    def _empty(self) -> None:
        self._is_announced = False
        while self._calls:
            self._calls.popleft()()


_inboxes: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Inbox] = weakref.WeakKeyDictionary()


def _inbox_of(loop: asyncio.AbstractEventLoop) -> _Inbox:
    return _inboxes.get(loop) or _inboxes.setdefault(loop, _Inbox())


def _resolve(future: asyncio.Future[None] | None) -> None:
    if future is not None and not future.done():
        future.set_result(None)


class LoopWaker:
    """Wakes a coroutine from any thread. Test what is waited for, then await `wait()` at once."""

    _future: asyncio.Future[None] | None = None

    def __init__(self) -> None:
        self._loop = running_loop()

    def wake(self) -> None:
        if loop_of_this_thread() is self._loop:
            return self._resolve()
        _inbox_of(self._loop).post(self._loop, self._resolve)

    def _resolve(self) -> None:
        _resolve(self._future)

    def wait(self) -> asyncio.Future[None]:
        self._future = self._loop.create_future()
        return self._future


async def await_children(children: Children) -> list[Any]:
    """Runs the child frames of `await ctx.run(...)`, and returns their outcomes."""
    waker, delivered = LoopWaker(), []

    def deliver(replies: list[Any] | BaseException) -> None:
        delivered.append(replies)
        waker.wake()

    number = children.open(deliver)
    try:
        while not delivered:
            await waker.wait()
    except asyncio.CancelledError:
        children.cancel(number)
        raise
    if isinstance(delivered[0], BaseException):
        raise delivered[0]
    return delivered[0]


def until_kept(promise: Promise, patience: float | None) -> asyncio.Future[None]:
    """Returns a future that is done when the promise is kept, or after `patience` seconds."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()
    promise.then(partial(_inbox_of(loop).post, loop, partial(_resolve, future)))
    if patience is not None:
        timer = loop.call_later(patience, _resolve, future)
        future.add_done_callback(lambda _: timer.cancel())
    return future


def on_store_thread(function: Callable[[], T], store: Hashable = None) -> asyncio.Future[T]:
    return on_thread(function, store_threads, store)


def on_thread(
    function: Callable[[], T], pool: ThreadPool = service_threads, origin: Hashable = None
) -> asyncio.Future[T]:
    future: Future[T] = Future()
    context = copy_context()

    def call() -> bool:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function))
            except BaseException as error:
                future.set_exception(error)
        return True

    loop = running_loop()
    pool.submit(call, (loop, origin))
    return asyncio.wrap_future(future, loop=loop)


class Uninterrupted:
    """Awaits what must not be cut short. A cancellation is raised on leaving the `with` block."""

    cancellation: asyncio.CancelledError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.raise_cancellation()

    def raise_cancellation(self) -> None:
        if self.cancellation:
            raise self.cancellation

    async def surely(self, awaitable: Awaitable[T]) -> T:
        future = asyncio.ensure_future(awaitable)
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as cancellation:
                self.cancellation = cancellation
        return future.result()


class LoopDriver(LoopWaker, Driver, Uninterrupted):
    """Drives a run whose caller is a task. It is its own waker, which spares each run an object."""

    def __init__(self, run: Run, context: Context, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._run = run
        self._context = context

    run_is_done = LoopWaker.wake

    def loop(self) -> asyncio.AbstractEventLoop:
        return self._loop

    def _origin(self) -> Hashable:
        return self._loop, self._context.get(worker_depth, 0)

    def start_tasks(self, count: int) -> None:
        if loop_of_this_thread() is self._loop:
            start_steppers(self._run, self._context, self._loop, count)
        else:
            super().start_tasks(count)

    async def perform(self, wait: Wait) -> Any:
        """Performs one wait. A cancellation ends only an `Until`; during any other, it is kept for later."""
        if isinstance(wait, Soon):
            try:
                return await until_kept(wait.promise, GRACE_SECONDS if self.cancellation else wait.patience)
            except asyncio.CancelledError as cancellation:
                self.cancellation = cancellation
                return await self.surely(until_kept(wait.promise, GRACE_SECONDS))
        if not isinstance(wait, Until):
            return await self.surely(on_thread(wait.work) if isinstance(wait, Blocking) else wait)
        while not (self._run.is_done or wait.is_enough()):
            await self.wait()


def keep_running(awaitable: Awaitable[T]) -> asyncio.Future[T]:
    """Starts a task, and keeps it from being collected until it is done."""
    future = asyncio.ensure_future(awaitable)
    _tasks.add(future)
    future.add_done_callback(_tasks.discard)
    return future


def block_on(awaitable: Awaitable[T], context: Context) -> T:
    async def wait() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(wait(), background_loop(context)).result()
