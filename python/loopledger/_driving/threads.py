"""The threads that all runs share: pools of workers, and the watchdog that fires the runs' alarms.

They are daemons, so that a call which never returns does not block the exit.
"""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from queue import Empty, SimpleQueue

from .._core import Run, fire_alarms, forget_parents_runs, park_at_shutdown
from .._errors import LoopledgerError

MAX_THREADS = 256

RLock = threading.RLock
if sys.version_info[:2] == (3, 14):

    class RLock(type(threading.RLock())):
        """A reentrant lock that `with` always releases.

        On Python 3.14 alone, Ctrl-C can strike between a built-in `__enter__` and the block (gh-148874).
        """

        def __enter__(self) -> None:
            try:
                self.acquire()
            except BaseException:
                with suppress(RuntimeError):  # it struck while this thread was still waiting
                    self.release()
                raise


def after_fork(forget: Callable[[], object]) -> None:
    """Has `forget` called in each forked process, which has none of its parent's threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


_IDLE_SECONDS = 2.0

Task = Callable[[], bool]
"""Work for a pool. It returns False if it was written off meanwhile."""


class ThreadPool:
    """Runs at most `size` tasks at a time, and queues the rest.

    A task may wait for one that it submitted, as a step does for a nested run. So tasks have an *origin*,
    which is another for each thread that waits, and an origin with no task under way never queues.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._current = threading.local()
        self._start_empty()
        after_fork(self._start_empty)

    def _start_empty(self) -> None:
        # Reentrant, since a signal handler or a finaliser that ends a run may strike while it is held.
        self._lock = RLock()
        self._idle: list[SimpleQueue[tuple[Task, Hashable]]] = []
        self._queues: dict[Hashable, deque[Task]] = {}
        self._busy: dict[Hashable, int] = {}
        self._total = self._most = 0

    def grow_to(self, size: int) -> None:
        with self._lock:
            self.size = max(self.size, size)

    def submit(self, task: Task, origin: Hashable) -> None:
        with self._lock:
            if origin in self._busy and self._total >= self.size:
                return self._queues.setdefault(origin, deque()).append(task)
            self._count(origin, 1)
        self._start(task, origin)

    def write_off(self, origin: Hashable) -> None:
        """Stops counting one of an origin's tasks, which may never end."""
        if following := self._replace(origin):
            self._start(*following)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Leaves the current thread uncounted while it waits for something that may need another."""
        if (origin := getattr(self._current, "origin", None)) is not None:
            self.write_off(origin)
        try:
            yield
        finally:
            if origin is not None:
                with self._lock:
                    self._count(origin, 1)

    def _count(self, origin: Hashable, change: int) -> None:
        self._total += change
        if busy := self._busy.pop(origin, 0) + change:
            self._busy[origin] = busy

    def _replace(self, origin: Hashable) -> tuple[Task, Hashable] | None:
        """Counts a task out, and the next one in. Origins take turns."""
        with self._lock:
            self._count(origin, -1)
            if origin in self._busy or origin not in self._queues:
                if not self._queues or self._total >= self.size:
                    return None
                origin = next(iter(self._queues))
            queue = self._queues.pop(origin)
            task = queue.popleft()
            if queue:
                self._queues[origin] = queue
            self._count(origin, 1)
            return task, origin

    def _start(self, task: Task, origin: Hashable) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            # The heaps of threads that have ended stay reserved, and new threads take those first.
            share = 1 / 10 if self._total <= self._most else 1 / 3
            if not _has_free_address_space(share) and self._put_back(task, origin):
                return
            self._most = max(self._most, self._total)
            inbox = SimpleQueue()
            try:
                start_daemon("loopledger-worker", lambda: self._serve(inbox))
            except LoopledgerError:
                with self._lock:
                    if self._put_back(task, origin):
                        return
                    self._count(origin, -1)
                raise
        inbox.put((task, origin))

    def _put_back(self, task: Task, origin: Hashable) -> bool:
        """Queues a task that was counted in. Returns False if its origin has no other under way."""
        with self._lock:
            if has_others := self._busy[origin] > 1:
                self._count(origin, -1)
                self._queues.setdefault(origin, deque()).append(task)
            return has_others

    def _serve(self, inbox: SimpleQueue[tuple[Task, Hashable]]) -> None:
        while True:
            try:
                self._work(inbox.get(timeout=_IDLE_SECONDS))
                self._idle.append(inbox)
            except Empty:
                try:
                    return self._idle.remove(inbox)
                except ValueError:  # it was taken just now, and a task is on its way
                    continue

    def _work(self, given: tuple[Task, Hashable] | None) -> None:
        while given:
            task, origin = given
            self._current.origin = origin
            given = self._replace(origin) if task() else None
        self._current.origin = None


def _has_free_address_space(share: float) -> bool:
    """Tells whether this share of the process's limit on address space is free, or else 1 GB.

    A thread takes up to 72 MB with glibc, and `Thread.start` waits for ever if the thread finds no memory.
    """
    if sys.platform == "linux":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError), open("/proc/self/statm", "rb") as pages:
                free = limit - int(pages.read().split()[0]) * resource.getpagesize()
                return free >= min(share * limit, 1 << 30)
    return True


def start_daemon(name: str, target: Callable[[], object]) -> int:
    """Starts a thread, and returns its id. It inherits no context variables, since it outlives the run."""

    def run() -> None:
        park_at_shutdown()
        target()

    thread = threading.Thread(name=name, target=run, daemon=True)
    try:
        Context().run(thread.start)
    except RuntimeError as error:
        raise LoopledgerError(
            f"the run needs a thread, and the system gives none ({error}). Raise the process's limit on "
            "threads or memory"
        ) from None
    return thread.ident or 0


executor_threads = ThreadPool(MAX_THREADS)
# Apart from the executors', so that a run can begin and end while those are all taken.
service_threads = ThreadPool(32)
# A store that is locked holds these, and must not hold those.
store_threads = ThreadPool(16)


_LONGEST_SLEEP = 3600.0
# Released to wake it. Not a `SimpleQueue`, whose `get` can sleep for ever when its timeout is short.
_asleep = threading.Lock()
_on_duty = threading.Lock()


def wake_watchdog() -> None:
    """Has the watchdog look at the alarms again: timeouts, retries, and calls that wait for a thread."""
    if not _on_duty.locked():
        start_daemon("loopledger-watchdog", _watch)
    with suppress(RuntimeError):  # it has been woken already
        _asleep.release()


def perform_elsewhere(run: Run) -> None:
    """Performs a run's effects off the watchdog's thread, where an executor's code would delay alarms."""

    def perform() -> bool:
        run.perform_effects()
        return True

    service_threads.submit(perform, run)


def _watch() -> None:
    if _on_duty.acquire(blocking=False):
        while True:
            delay = fire_alarms()
            _asleep.acquire(timeout=_LONGEST_SLEEP if delay is None else min(delay, _LONGEST_SLEEP))


def _forget() -> None:
    global _asleep, _on_duty
    _asleep, _on_duty = threading.Lock(), threading.Lock()
    forget_parents_runs()


after_fork(_forget)
