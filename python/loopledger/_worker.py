"""Drives the runs that a store has for it.

One thread takes runs from the store and replays them. They are driven on an event loop: the caller's under
`async with`, else the one on which `run` calls async executors.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextvars import Context, copy_context
from typing import Any, NamedTuple, Self

from ._driving import asyncio_part, blocking_context
from ._errors import GraphChanged, InputError, LoopledgerError, ResumeError, RunCalledOff, StoreError
from ._results import RunHeader, StoredContents, contents_of, graph_changes
from ._runs import Job, Resume, RunRequest, Where, make_job, obstacles_to, queue_of
from ._stores import Damaged, Found, Queue, RunInfo, StoredRun, Writer, open_store
from ._workflow import Workflow

_POLL_SECONDS = 0.07
_SWEEP_SECONDS = 1.0
# To take a run up takes time for each of its pauses. One that has thousands rests in proportion, so that
# answers gather and the worker is not kept busy with it.
_REST_SECONDS_A_PAUSE = 0.0002
_SECONDS_AFTER_FAULT = 1.0
_RUNS_AT_ONCE = 100

_log = logging.getLogger("loopledger")


class _Suspect(NamedTuple):
    """A run on its last try, with its number of records."""

    job: Job
    writer: Writer
    counter: int


class Worker:
    """Takes the runs of these workflows that are queued, interrupted, answered or due.

    It drives up to `concurrency` at a time. One that is interrupted `max_recoveries` times with no progress
    ends as `Error`. `deps` is a function from a run's `RunInfo` to its `ctx.deps`. With `upgrade`
    it also takes runs of other graphs that have no obstacles. Use it in a `with` or
    `async with` block, or call `run()`.
    """

    _loop: asyncio.AbstractEventLoop
    _context: Context

    def __init__(
        self,
        store: Where,
        workflows: Workflow | Iterable[Workflow],
        *,
        concurrency: int = 32,
        deps: Callable[[RunInfo], Any] | None = None,
        max_recoveries: int = 3,
        upgrade: bool = False,
    ) -> None:
        for name, value in (("concurrency", concurrency), ("max_recoveries", max_recoveries)):
            if type(value) is not int or value < 1:
                raise InputError(f"`{name}` must be a whole number of at least 1, not {value!r}")
        if type(upgrade) is not bool:
            raise InputError(f"`upgrade` must be True or False, not {upgrade!r}")
        if store is None:
            raise InputError("a worker needs a store: a path, a postgresql:// URL or a `Store`")
        if deps is not None and not callable(deps):
            raise InputError(
                "a worker's `deps` is a function of a run's `RunInfo`. For the same object in all runs, "
                "pass `deps=lambda run: it`"
            )
        self._workflows, self._deps = _by_fit(workflows), deps
        if deps is not None:
            self._workflows |= {
                queue_of(each._compiled, has_deps=True): each for each in self._workflows.values()
            }
        self._store = open_store(store, connect=False)
        self._concurrency, self._max_recoveries = concurrency, max_recoveries
        self._upgrade = upgrade
        self._has_news = threading.Event()
        self._is_leaving = self._is_making_room = False
        self._gone: Future[None] | None = None
        self._jobs: set[Job] = set()  # from when they are sent to the loop
        self._driven: set[Job] = set()  # from when they arrive there
        self._resting: dict[int, float] = {}  # by the ids of their rows
        self._suspects: list[_Suspect] = []
        self._alone: _Suspect | None = None
        self._strays: deque[Found] = deque()
        self._next_sweep = 0.0
        self._passed_over: set[tuple[int, int, int]] = set()

    def __enter__(self) -> Self:
        self._check_is_idle()
        context = blocking_context()
        self._start(self._open_queue(), asyncio_part().background_loop(context), context)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._join()
        self._is_leaving = False

    async def __aenter__(self) -> Self:
        self._check_is_idle()
        self._start(await self._store._later(self._open_queue), asyncio.get_running_loop(), copy_context())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
        assert self._gone
        await asyncio.shield(asyncio.wrap_future(self._gone))
        self._is_leaving = False

    def run(self) -> None:
        """Works until `stop()` or Ctrl-C, and then leaves."""
        with self:
            self._join()

    def stop(self) -> None:
        """Begins to leave: steps under way finish, and their runs are handed on. It does not wait."""
        self._is_leaving = True

    def _check_is_idle(self) -> None:
        if self._gone and not self._gone.done():
            raise LoopledgerError("this worker is at work already; make another")

    def _open_queue(self) -> Queue:
        for workflow in self._workflows.values():
            workflow._compiled.check_settings()
        return self._store._queue(self._workflows)

    def _start(self, queue: Queue, loop: asyncio.AbstractEventLoop, context: Context) -> None:
        self._queue, self._loop, self._context, self._gone = queue, loop, context, Future()
        threading.Thread(target=self._work, args=[self._gone], name="loopledger-queue", daemon=True).start()

    def _join(self) -> None:
        # In short spells, since on Windows Ctrl-C does not end a wait for a lock.
        while self._gone and not self._gone.done():
            time.sleep(_POLL_SECONDS)

    def _work(self, gone: Future[None]) -> None:
        try:
            while not self._is_leaving and not self._loop.is_closed():
                self._has_news.clear()
                try:
                    self._sweep()
                    self._try_suspects()
                    if self._take_due():
                        continue
                except Exception as error:
                    _log.error(
                        "a worker can't take runs: %s", error, exc_info=not isinstance(error, StoreError)
                    )
                    time.sleep(_SECONDS_AFTER_FAULT)
                self._has_news.wait(_POLL_SECONDS)
            self._leave()
        finally:
            gone.set_result(None)

    def _take_due(self) -> bool:
        for id, until in self._resting.copy().items():
            if until <= time.monotonic():
                del self._resting[id]
        room = min(self._room(), _RUNS_AT_ONCE)
        return room > 0 and self._take(self._queue.take_due(room, but=list(self._resting)))

    def _room(self) -> int:
        return 0 if self._suspects or self._alone else self._concurrency - len(self._jobs)

    def _sweep(self) -> None:
        """Looks at the runs that the queue does not give: interrupted ones, and those of other graphs."""
        if not self._strays and self._room() and time.monotonic() >= self._next_sweep:
            # What another worker has left, this one may be able to upgrade.
            unless_among = {id for _, id, _ in self._passed_over} if self._upgrade else None
            self._strays += (*self._queue.orphans(), *self._queue.misfits(unless_among))
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        # They get each slot that comes free, however long the queue is.
        while self._strays and self._room():
            found = self._strays.popleft()
            if (mark := (found.format, found.id, found.run.owner)) in self._passed_over:
                continue
            try:
                if (found.run.workflow, found.run.graph) not in self._workflows:
                    if not (stored := self._store._load_if_there(found.run.run_id)):
                        continue
                    self._workflow_for(stored)
                self._take(self._queue.take(found))
            except Exception as error:
                if isinstance(error, StoreError) and not isinstance(error, Damaged):
                    raise
                self._leave_alone(found, error)
                self._passed_over.add(mark)

    def _leave_alone(self, found: Found, error: Exception) -> None:
        why = str(error)
        self._queue.leave(found, f"a worker left it: {why}")
        _log.warning("a worker left run `%s`: %s", found.run.run_id, why)

    def _workflow_for(self, stored: StoredRun) -> Workflow:
        if workflow := self._workflows.get((stored.workflow, stored.terms.graph or 0)):
            return workflow
        header = RunHeader.from_json(stored.header)
        if header.has_deps and self._deps is None:
            raise ResumeError("it needs `deps`, and the worker has none")
        # A run of format 1 has no digest of its graph.
        named = [workflow for (name, _), workflow in self._workflows.items() if name == stored.workflow]
        changes = ""
        for workflow in named:
            if not (changes := graph_changes(header.graphs, workflow._compiled.header.graphs)):
                return workflow
        why = f"the workflow's graph has changed since the run began: {changes}"
        for workflow in dict.fromkeys(named) if self._upgrade else ():
            if not (obstacles := obstacles_to(workflow._compiled, StoredContents(stored))):
                return workflow
            why = f"it can't be upgraded: {'; '.join(obstacles)}"
        raise GraphChanged(why if named else "no workflow has its name")

    def _take(self, taken: Iterator[tuple[Writer, StoredRun]]) -> bool:
        has_taken = False
        for writer, stored in taken:
            has_taken = True
            try:
                self._prepare(writer, stored)
            except Exception as error:
                self._give_up(writer, stored, error)
        return has_taken

    def _give_up(self, writer: Writer, stored: StoredRun, error: Exception) -> None:
        _log.error("run `%s` can't go on: %s", stored.run_id, error)
        try:
            if not isinstance(error, StoreError | RunCalledOff):
                summary = StoredContents(stored).summary_so_far(f"a worker could not go on with it: {error}")
                writer.finish("Error", summary.to_json())
        finally:
            writer.release()

    def _prepare(self, writer: Writer, stored: StoredRun) -> None:
        workflow = self._workflow_for(stored)
        resume, terms = Resume(stored.run_id, upgrade=self._upgrade, taken=(writer, stored)), stored.terms
        request = RunRequest(
            self._context.copy(),
            resume=resume,
            store=self._store,
            timeout=terms.timeout,
            token_budget=terms.token_budget,
            tags=terms.tags,
            deps=self._deps_for(stored),
        )
        job = make_job(workflow._compiled, request)
        counter = job.run.report.counter
        interruptions = writer.interruptions(counter)
        if interruptions >= self._max_recoveries:
            raise LoopledgerError(
                f"it was interrupted {interruptions} times with no progress, so one of its next steps "
                f"({', '.join(job.run.report.live_nodes()[:5])}) may be what ends the process. Mend that, "
                "and resume the run"
            )
        if interruptions and interruptions == self._max_recoveries - 1:
            return self._suspects.append(_Suspect(job, writer, counter))
        if interruptions:
            writer.note_recovery(counter)
        self._send(job, writer)

    def _deps_for(self, stored: StoredRun) -> Any:
        deps = None if self._deps is None else self._context.copy().run(self._deps, stored.info)
        if isinstance(deps, Coroutine):
            return asyncio.run_coroutine_threadsafe(deps, self._loop).result()
        return deps

    def _try_suspects(self) -> None:
        """Each is alone in the process until it has made a step, so that it takes no others with it."""
        if (alone := self._alone) and (
            alone.job not in self._jobs or alone.job.run.report.counter > alone.counter
        ):
            self._alone = None
        if self._alone or not self._suspects:
            return
        if self._jobs:
            return self._hand_on()
        self._is_making_room = False
        suspect = self._suspects.pop(0)
        try:
            suspect.writer.note_recovery(suspect.counter)
        except LoopledgerError:
            return suspect.job.discard()
        self._alone = suspect
        self._send(suspect.job, suspect.writer)

    def _send(self, job: Job, writer: Writer) -> None:
        self._jobs.add(job)
        try:
            self._loop.call_soon_threadsafe(
                lambda: asyncio_part().keep_running(self._drive(job, writer)), context=job.context.copy()
            )
        except RuntimeError:  # the loop is closed
            self._jobs.remove(job)
            job.discard()

    async def _drive(self, job: Job, writer: Writer) -> None:
        try:
            if self._is_leaving or self._is_making_room:
                return await job.adiscard()
            self._driven.add(job)
            result = await job.adrive(False)
            if (rest := len(contents_of(result).summary.pending) * _REST_SECONDS_A_PAUSE) > _POLL_SECONDS:
                self._resting[writer.id] = time.monotonic() + rest
            if result.status in ("Error", "Timeout"):
                _log.warning(
                    "run `%s` ended as %s: %s",
                    job.run.id,
                    result.status,
                    result.error,
                    exc_info=contents_of(result).cause,
                )
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # a step's `SystemExit` too
            _log.error("run `%s` was interrupted: %r", job.run.id, error)
        finally:
            self._driven.discard(job)
            self._jobs.discard(job)
            self._has_news.set()

    def _hand_on(self) -> None:
        def wind_down() -> None:
            for job in self._driven.copy():
                job.run.wind_down("its worker handed it on")

        if not self._is_making_room and not self._loop.is_closed():
            self._is_making_room = True
            self._loop.call_soon_threadsafe(wind_down)

    def _leave(self) -> None:
        while self._suspects:
            self._suspects.pop().job.discard()
        self._hand_on()
        while self._jobs and not self._loop.is_closed():
            self._has_news.wait(_POLL_SECONDS)
            self._has_news.clear()
        self._is_making_room, self._alone = False, None


def _by_fit(workflows: Workflow | Iterable[Workflow]) -> dict[tuple[str, int], Workflow]:
    given = list(workflows) if isinstance(workflows, Iterable) else [workflows]
    if not given or not all(isinstance(workflow, Workflow) for workflow in given):
        raise InputError("`workflows` must be a loaded workflow, or a list of one or more")
    by_fit: dict[tuple[str, int], Workflow] = {}
    for workflow in given:
        if by_fit.setdefault(queue_of(workflow._compiled), workflow) is not workflow:
            raise InputError(
                f"two workflows are named `{workflow.name}` and have the same graph, so a run would fit both"
            )
    return by_fit
