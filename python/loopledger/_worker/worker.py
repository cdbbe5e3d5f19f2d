"""`Worker`: its options, and the ways to begin and end its work."""

from __future__ import annotations

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterable
from contextvars import copy_context
from typing import Any, Self, TypedDict

from .._driving import Soon, asyncio_part, block, blocking_context
from .._errors import InputError, LoopledgerError
from .._runs import Where
from .._stores import RunInfo, repository_of
from .._workflow import Workflow, compiled_of
from .choices import Workflows
from .schedules import Schedule
from .shift import Settings, Shift


class WorkerStats(TypedDict):
    """What `Worker.stats` gives."""

    running: int
    last_contact_seconds: float | None


class Worker:
    """Executes the runs in a store that are queued, interrupted, answered or due.

    It works in the background of a `with` or `async with` block, or during a call of `run()`.

    Args:
        store: The store to take runs from.
        workflows: The workflows whose runs it takes.
        concurrency: How many runs it executes at a time.
        deps: A function from a run's `RunInfo` to its `ctx.deps`.
        max_recoveries: A run that is interrupted this often without progress ends as `Error`.
        upgrade: Whether it moves runs that began with another graph or flow over to its own.
        group_limit: How many runs of one group may be under way, over all workers.
        schedules: The runs to start at set times.
        grace: Seconds that steps get to finish when the worker stops. With None, it waits for them.
    """

    def __init__(
        self,
        store: Where,
        workflows: Workflow[Any] | Iterable[Workflow[Any]],
        *,
        concurrency: int = 32,
        deps: Callable[[RunInfo], Any] | None = None,
        max_recoveries: int = 3,
        upgrade: bool = False,
        group_limit: int | None = None,
        schedules: Iterable[Schedule] = (),
        grace: float | None = None,
    ) -> None:
        counts = {"concurrency": concurrency, "max_recoveries": max_recoveries}
        for name, value in (counts if group_limit is None else counts | {"group_limit": group_limit}).items():
            if type(value) is not int or value < 1:
                raise InputError(f"`{name}` must be a whole number of at least 1, not {value!r}")
        if type(upgrade) is not bool:
            raise InputError(f"`upgrade` must be True or False, not {upgrade!r}")
        if grace is not None and (
            isinstance(grace, bool) or not isinstance(grace, int | float) or not grace >= 0
        ):
            raise InputError(f"`grace` must be a number of seconds or None, not {grace!r}")
        if store is None:
            raise InputError("a worker needs a store: a path, a postgresql:// URL or a `Store`")
        if deps is not None and not callable(deps):
            raise InputError(
                "a worker's `deps` is a function of a run's `RunInfo`. For the same object in all runs, "
                "pass `deps=lambda run: it`"
            )
        given, timed = _listed(workflows), _listed(schedules)
        if not given or not all(isinstance(each, Workflow) for each in given):
            raise InputError(
                "`workflows` must be a `Workflow`, or a list of one or more. To get one from a flow or a "
                "`Graph`, call its `build()`"
            )
        if not all(isinstance(each, Schedule) for each in timed):
            raise InputError("`schedules` must be a list of `Schedule`s")
        self._settings = Settings(
            repository_of(store),
            Workflows([*map(compiled_of, given)], has_deps=deps is not None, upgrades=upgrade),
            concurrency,
            deps,
            max_recoveries,
            group_limit,
            timed,
            math.inf if grace is None else grace,
        )
        self._shift: Shift | None = None

    def __enter__(self) -> Self:
        shift, context = self._new_shift(), blocking_context()
        with shift.opening():
            shift.open()
            shift.start(asyncio_part().background_loop(context), context)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._join()

    async def __aenter__(self) -> Self:
        shift = self._new_shift()
        with shift.opening():
            await asyncio_part().on_store_thread(shift.open)
            shift.start(asyncio.get_running_loop(), copy_context())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
        assert self._shift
        await asyncio_part().until_kept(self._shift.gone, None)

    def run(self) -> None:
        """Executes runs until `stop()` or Ctrl-C, and returns when the worker has shut down."""
        with self:
            self._join()

    def stop(self) -> None:
        """Tells the worker to shut down, and returns at once. It does nothing if the worker is not running.

        The steps under way finish, and their runs are queued for another worker.
        """
        if self._shift:
            self._shift.stop()

    def stats(self) -> WorkerStats:
        """Reports the worker's health, without asking the store.

        Returns:
            `running`, the number of runs that it is executing, and `last_contact_seconds`, the time since the
            store last answered it. That is about a second at most while all is well, and None at first.
        """
        shift = self._shift
        age = time.monotonic() - shift.last_contact if shift and shift.last_contact else None
        return WorkerStats(running=len(shift.jobs) if shift else 0, last_contact_seconds=age)

    def _new_shift(self) -> Shift:
        if self._shift and not self._shift.gone.is_kept:
            raise LoopledgerError("this worker is at work already; make another")
        if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
            raise LoopledgerError(
                "a worker needs real threads, and gevent has replaced them in this process. Run the worker "
                "in a process of its own, such as with `loopledger worker`. `start` and `Store` work here"
            )
        self._shift = Shift(self._settings)
        return self._shift

    def _join(self) -> None:
        assert self._shift
        block(Soon(self._shift.gone, None))


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) else [given]
