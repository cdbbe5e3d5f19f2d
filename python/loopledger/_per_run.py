"""Objects, such as sessions and caches, that belong to one run and are let go when it ends or pauses."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ._runs import Job

T = TypeVar("T")
Closer = Callable[[], "Future[None]"]

_CLOSING_SECONDS = 10


class _Belongings:
    def __init__(self, job: Job) -> None:
        self.job = weakref.ref(job)
        self.objects: dict[Hashable, Any] = {}
        self.closers: list[Closer] = []

    def close(self, may_wait: bool) -> None:
        closers, self.closers = self.closers, []
        wait([close() for close in closers], _CLOSING_SECONDS if may_wait else 0)

    def forget(self, *_: object) -> None:
        self.objects.clear()


_CURRENT: ContextVar[_Belongings] = ContextVar("belongings")


def give_belongings(job: Job) -> None:
    """A node type that uses this module has each run prepared with it."""
    own = _Belongings(job)
    job.context.run(_CURRENT.set, own)
    job.observers += (own.forget,)


def run_local(key: Hashable, make: Callable[[], T]) -> T:
    """The current run's object for `key`, made on first use."""
    objects = _CURRENT.get().objects
    found: T | None = objects.get(key)
    return objects.setdefault(key, make()) if found is None else found


def close_with_run(close: Closer) -> None:
    """`close` is called on any thread, and the run waits a while for what it returns."""
    own = _CURRENT.get()
    own.closers.append(close)
    if job := own.job():
        job.release = own.close
