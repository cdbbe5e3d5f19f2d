"""Tracks which threads and stream readers a blocked caller holds up, in context variables for nested runs."""

import inspect
from collections.abc import Iterator
from contextvars import Context, ContextVar, copy_context
from threading import get_ident
from types import CodeType, FrameType
from typing import NamedTuple, Self

from .threads import RLock, after_fork


class Reader(NamedTuple):
    """A function that may read a stream. Holding its frame would keep the stream from being dropped."""

    frame_id: int
    code: CodeType

    @classmethod
    def of(cls, frame: FrameType) -> Self:
        return cls(id(frame), frame.f_code)


blocked_threads: ContextVar[tuple[int, ...]] = ContextVar("loopledger_blocked_threads")
"""The threads that enclosing callers have blocked, if some run needs them."""

blocked_readers: ContextVar[tuple[Reader, ...]] = ContextVar("loopledger_blocked_readers")
"""The functions under way on the blocked threads. Without the GIL, no thread may walk another's stack."""

worker_depth: ContextVar[int] = ContextVar("loopledger_worker_depth")
"""How many worker threads are in calls that this run is nested in."""

_needed_threads: dict[int, int] = {}
"""The threads that some run needs in order to end, because they run its event loop or read its stream."""

background_threads: list[int] = []
"""The threads of the background loops. A run that blocks one of them must use the next."""


_lock = RLock()


def need_thread(thread: int, change: int) -> None:
    """Adds `change` to the number of runs that need a thread."""
    with _lock:
        if (count := _needed_threads.get(thread, 0) + change) > 0:
            _needed_threads[thread] = count
        else:
            _needed_threads.pop(thread, None)


def blocking_context() -> Context:
    """Returns the context variables for a run whose caller is about to block."""
    context = copy_context()
    if _needed_threads and get_ident() in _needed_threads:
        context.run(blocked_threads.set, (*blocked_threads.get(()), get_ident()))
        context.run(blocked_readers.set, (*blocked_readers.get(()), *functions_under_way()))
    return context


def functions_under_way() -> Iterator[Reader]:
    frame = inspect.currentframe()
    while frame:
        yield Reader.of(frame)
        frame = frame.f_back


def background_number(context: Context) -> int:
    """Returns the number of the background loop that a run with these variables uses."""
    blocked = context.get(blocked_threads, ())
    return max((n + 1 for n, thread in enumerate(background_threads) if thread in blocked), default=0)


def _forget() -> None:
    global _lock
    _lock = RLock()
    _needed_threads.clear()
    background_threads.clear()


after_fork(_forget)
