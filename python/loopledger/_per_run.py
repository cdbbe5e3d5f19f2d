"""Objects, such as sessions and caches, that belong to one run and are let go when it ends or pauses."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar

from ._results import Result
from ._runs import Hook, Job

T = TypeVar("T")
Closer = Callable[[], "Future[None]"]

_CLOSING_SECONDS = 10


class Belongings(Hook):
    """Keeps a run's objects. A node type that uses this module adds it to the workflow's hooks."""

    def __init__(self) -> None:
        self.objects: dict[Hashable, Any] = {}
        self.closers: list[Closer] = []

    def begin(self, job: Job) -> None:
        job.context.run(_CURRENT.set, self)

    def end(self, job: Job, result: Result, raised: BaseException | None) -> None:
        try:
            if self.closers:
                wait([close() for close in self.closers], 0 if job.is_abandoned else _CLOSING_SECONDS)
        finally:
            self.objects.clear()
            self.closers.clear()


_CURRENT: ContextVar[Belongings] = ContextVar("belongings")


def run_local(key: Hashable, make: Callable[[], T]) -> T:
    """Returns the current run's object for `key`, made on first use."""
    objects = _CURRENT.get().objects
    found: T | None = objects.get(key)
    return objects.setdefault(key, make()) if found is None else found


def close_with_run(close: Closer) -> None:
    """Has `close` called, on any thread, when the run ends. The run waits a while for its future."""
    own = _CURRENT.get()
    own.closers.append(close)
    own.blocks = True
