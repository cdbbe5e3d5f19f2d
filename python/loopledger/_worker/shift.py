"""A worker's work, from when it is entered until it has left.

One thread takes runs from the store and makes their jobs. They are driven on an event loop: the caller's
under `async with`, else the one on which `run` calls async executors.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from .._agent import with_history
from .._compile import Compiled
from .._driving import Promise, Soon, asyncio_part, block, start_daemon
from .._errors import AnswerAtStake, LoopledgerError, ResumeError, StoreError
from .._results import Change, Ending, Result, Status, StoredContents, contents_of
from .._runs import Job, Resume, RunRequest, make_job
from .._stores import Damaged, Found, Lane, Repository, RunInfo, StoredRun, Taken, Writer, news
from .choices import Turns, Workflows
from .schedules import Schedule, timetable_of
from .setbacks import FIRST_WAIT, Setbacks, is_outage

_POLL_SECONDS = 0.07
_SWEEP_SECONDS = 1.0
_LONGEST_BACKOFF = 2.0
# Runs that a crash has struck begin this far apart, so that the next crash strikes few of them.
_SUSPECTS_APART_SECONDS = 0.03
# To take a run up takes time for each of its pauses. One that has thousands rests in proportion, so that
# answers gather and the worker is not kept busy with it.
_REST_SECONDS_A_PAUSE = 0.0002
_RUNS_AT_ONCE = 200
# The worker keeps this many long paused runs in memory, so that an answer needs no replay of their journals.
_RECENT_RUNS, _LONG_RUN_RECORDS = 64, 20

_log = logging.getLogger("loopledger")


class Settings(NamedTuple):
    store: Repository
    workflows: Workflows
    concurrency: int
    deps: Callable[[RunInfo], Any] | None
    max_recoveries: int
    group_limit: int | None
    schedules: Sequence[Schedule]
    grace: float


class _Stray(NamedTuple):
    """A run that is taken on its own, and not from a lane: one that was interrupted, or needs an upgrade."""

    ready_at: float
    found: Found
    workflow: Compiled
    setbacks: Setbacks


class _Held(NamedTuple):
    """What the worker knows of a run that it drives."""

    writer: Writer
    setbacks: Setbacks


class Shift:
    last_contact = 0.0
    _loop: asyncio.AbstractEventLoop
    _context: Context

    def __init__(self, settings: Settings) -> None:
        self._settings, self._workflows = settings, settings.workflows
        self._queue = settings.store.queue(
            self._workflows.fits, self._workflows.upgrades, settings.group_limit
        )
        self._database = settings.store.database
        self.gone = Promise()
        self.jobs: dict[Job, _Held] = {}
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._is_leaving = False
        self._turns = Turns()
        self._has_round_given_runs = False
        self._places: Mapping[int, int] = {}
        self._strays: list[_Stray] = []
        self._suspects: dict[Job, int] = {}  # each with the number of runs that the worker may have meanwhile
        self._passed_over: set[int] = set()  # the seals of runs that it can't take as they are
        self._unfitting: dict[int, str] = {}  # the runs that its flows have refused, with the reasons
        self._resting: dict[int, float] = {}
        self._recent: dict[int, Result] = {}
        self._next_sweep = self._next_heartbeat = self._next_suspect = 0.0
        self._next_starts = dict.fromkeys(map(timetable_of, settings.schedules), 0.0)
        self._last_outage, self._last_sweep = -math.inf, time.monotonic()

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Ends the shift if it fails to begin."""
        try:
            yield
        except BaseException:
            self._is_leaving = True
            self.gone.keep(None)
            raise

    def open(self) -> None:
        """Checks the workflows' settings and the store, so that a fault in them reaches the caller."""
        for workflow in self._workflows.all:
            workflow.check_settings()
        self._heartbeat()

    def start(self, loop: asyncio.AbstractEventLoop, context: Context) -> None:
        self._loop, self._context = loop, context
        start_daemon("loopledger-queue", self._work)

    def stop(self) -> None:
        self._is_leaving = True
        self._wakes.put(None)

    def _hear(self, items: Collection[int]) -> None:
        if news.WORK in items:
            self._wakes.put(None)

    def _sleep(self, seconds: float) -> None:
        """Waits for so long, or until there may be something to do."""
        with suppress(Empty):
            self._wakes.get(timeout=max(seconds, 0))
            for _ in range(self._wakes.qsize()):
                self._wakes.get()

    def _work(self) -> None:
        backoff = FIRST_WAIT
        news.subscribe(self._database.where, self._hear)
        try:
            while not self._is_leaving and not self._loop.is_closed():
                try:
                    self._sleep(self._one_pass())
                    backoff = FIRST_WAIT
                except Exception as error:
                    self._note_fault(error)
                    _log.error(
                        "a worker can't take runs: %s", error, exc_info=not isinstance(error, StoreError)
                    )
                    time.sleep(backoff)
                    backoff = min(2 * backoff, _LONGEST_BACKOFF)
            self._leave()
        finally:
            news.unsubscribe(self._hear)
            self._recent.clear()
            self.gone.keep(None)

    def _note_fault(self, error: BaseException) -> None:
        if is_outage(error):
            self._last_outage = time.monotonic()

    def _one_pass(self) -> float:
        """Does all that is due. Returns the seconds until the next pass."""
        now = time.monotonic()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._sweep()
        for timetable, at in self._next_starts.items():
            if now >= at:
                self._next_starts[timetable] = now + _SWEEP_SECONDS  # should it raise
                self._next_starts[timetable] = timetable.start_if_due(self._queue, self._settings.store) + now
        # Strays get each slot that comes free, however long the lanes are.
        if self._take_due(self._take_strays()):
            return 0
        times = [
            *self._next_starts.values(),
            *(max(s.ready_at, self._next_suspect) for s in self._strays[:1]),
        ]
        return min([_POLL_SECONDS, *(at - now for at in times if at > now)])

    def _heartbeat(self) -> None:
        if (now := time.monotonic()) >= self._next_heartbeat:
            self._queue.announce()
            self._next_heartbeat, self.last_contact = now + self._database.lease / 4, time.monotonic()

    def _capacity(self) -> int:
        """Returns how many runs the worker may have now. A suspect lowers that until it gains a record."""
        for job in list(self._suspects):
            if (held := self.jobs.get(job)) is None or job.run.report.counter > held.setbacks.records:
                del self._suspects[job]
        return min([self._settings.concurrency, *self._suspects.values()])

    def _take_due(self, capacity: int) -> bool:
        """Takes runs from the lanes. Returns whether there may be more to take at once."""
        if (room := min(capacity - len(self.jobs), _RUNS_AT_ONCE)) <= 0:
            return False
        if self._turns.is_round_over():
            self._has_round_given_runs = False
            self._turns.begin_round(
                lane for lane in self._due_lanes() if self._workflows.for_lane(lane, self._places)
            )
        if not (shares := self._turns.shares(room)):
            return False
        for id, until in self._resting.copy().items():
            if until <= time.monotonic():
                del self._resting[id]
        taken = self._queue.take(shares, but=list(self._resting))
        if taken and not self._begin(taken):
            time.sleep(FIRST_WAIT)  # whatever stopped them all is likely to stop the next
        self._has_round_given_runs |= bool(taken)
        return self._has_round_given_runs or not self._turns.is_round_over()

    def _due_lanes(self) -> list[Lane]:
        lanes = self._queue.due_lanes()
        if not all(map(self._workflows.is_own, lanes)):
            self._read_releases()
        return lanes

    def _read_releases(self) -> None:
        if (places := self._queue.releases()) != self._places:
            self._places = places
            self._passed_over.clear()  # after a `promote`, some may be ours to take

    def _take_strays(self) -> int:
        """Takes the strays that are ready. Returns how many runs the worker may then fill up to."""
        limit = self._settings.max_recoveries
        while self._strays and (stray := self._strays[0]).ready_at <= (now := time.monotonic()):
            setbacks, room = stray.setbacks, stray.setbacks.room(limit)
            if not setbacks.verdict(limit):
                if room and len(self.jobs) >= room:
                    self._hand_on([job for job in self.jobs.copy() if job not in self._suspects][room - 1 :])
                if len(self.jobs) >= min(self._capacity(), room or math.inf):
                    return 0
                if setbacks.strikes:
                    if now < self._next_suspect:
                        return min(self._capacity(), room or self._settings.concurrency) - 1
                    self._next_suspect = now + _SUSPECTS_APART_SECONDS
            del self._strays[0]
            self._begin(self._queue.take_one(stray.found), stray.workflow)
        return self._capacity()

    def _sweep(self) -> None:
        """Looks at the runs that the worker's lanes don't give: the interrupted, and those that don't fit."""
        self._heartbeat()
        self._database.listen()
        interrupted, workflows = self._queue.interrupted(), self._workflows
        misfits = [lane for lane in self._due_lanes() if not workflows.for_lane(lane, self._places)]
        self.last_contact = time.monotonic()
        if interrupted:
            self._read_releases()
        candidates = list(interrupted)
        for lane in misfits:
            if workflows.could_upgrade(lane, self._places):
                candidates += [(found, 0) for found in self._queue.misfits(lane, self._passed_over)]
            elif found := self._queue.unnoted(lane):
                self._stray(found, 0, lane)
        strays = [self._stray(*each) for each in candidates if each[0].seal not in self._passed_over]
        self._strays = sorted(filter(None, strays), key=lambda stray: stray.ready_at)
        self._last_sweep = self.last_contact

    def _stray(self, found: Found, company: int, lane: Lane | None = None) -> _Stray | None:
        """Finds a run's workflow and, if it has `company` and so was interrupted, when to try it again.

        If no workflow may take it, this notes why: on all of `lane`, if that is given.
        """
        try:
            if (stored := self._queue.read(found)) is None:
                return None
            if why := self._unfitting.get(found.id):
                raise ResumeError(why)
            workflow = self._workflows.for_run(stored, Lane.parse(found.row.lane), self._places)
            setbacks = Setbacks.from_json(found.setbacks)
            is_judged = setbacks.owner == found.row.owner
            if not company or (is_judged and found.row.status != Status.Running):
                return _Stray(
                    time.monotonic() + found.lease_left / 1000 if company else 0, found, workflow, setbacks
                )
            setbacks, wait = (setbacks, 0.0) if is_judged else self._judged(stored, setbacks, company)
            put_off = self._queue.put_off(found, setbacks.to_json(), wait)
            return put_off and _Stray(time.monotonic() + wait if wait else 0, put_off, workflow, setbacks)
        except Damaged as damage:
            self._queue.set_aside(found.id, damage)
        except StoreError:
            raise
        except Exception as error:
            self._queue.leave(lane or found, f"a worker left it: {error}")
            self._passed_over.add(found.seal)
            _log.warning(
                "a worker left run `%s`%s: %s", found.row.run_id, " and its like" * bool(lane), error
            )
        return None

    def _judged(self, stored: StoredRun, before: Setbacks, company: int) -> tuple[Setbacks, float]:
        setbacks = before.at(stored.found.row.owner, StoredContents(stored).saved.counter)
        # An outage that this worker has met has probably ended that take too.
        if (
            self._last_sweep - self._last_outage < 2 * self._database.lease
            and not setbacks.is_out_of_patience()
        ):
            return setbacks.after_outage()
        return setbacks.after_interruption(
            stored.has_grown_under_last_owner(), company, self._settings.max_recoveries
        )

    def _begin(self, taken: Sequence[Taken], workflow: Compiled | None = None) -> bool:
        """Makes jobs of runs that were taken, and sends them to the loop. Returns False if it made none."""
        jobs = []
        for writer, stored in taken:
            if self._is_leaving:  # `deps` may be slow, and `grace` does not cover it
                writer.release(True)
                continue
            setbacks = Setbacks.from_json(stored.found.setbacks)
            try:
                job = self._job_for(writer, stored, setbacks, workflow)
            except Exception as error:
                self._give_up(writer, stored, setbacks, error)
                continue
            self.jobs[job] = _Held(writer, setbacks)
            if room := setbacks.room(self._settings.max_recoveries):
                self._suspects[job] = room
            jobs.append(job)
        try:
            self._loop.call_soon_threadsafe(self._start_tasks, jobs)
        except RuntimeError:  # the loop is closed
            for job in jobs:
                del self.jobs[job]
                job.discard()
        return bool(jobs)

    def _job_for(
        self, writer: Writer, stored: StoredRun, setbacks: Setbacks, workflow: Compiled | None
    ) -> Job:
        settings, terms = self._settings, stored.terms
        if why := setbacks.verdict(settings.max_recoveries):
            steps = ", ".join(StoredContents(stored).report.live_nodes()[:5])
            raise LoopledgerError(
                f"{why}. One of its next steps ({steps}) may be what ends the process, or may fail in a way "
                "that the workers' log shows. Mend that, and resume the run"
            )
        workflow = workflow or self._workflows.for_lane(Lane.parse(stored.found.row.lane), {})
        assert workflow
        deps = settings.deps and self._deps_for(stored, settings.deps)
        if stored.found.row.chat:
            stored = with_history(workflow, settings.store, writer, stored)
        origin = self._recent.pop(writer.id, None) or stored.run_id
        resume = Resume(origin, upgrade=self._workflows.upgrades, taken=(writer, stored))
        request = RunRequest(
            self._context.copy(),
            resume=resume,
            timeout=terms.timeout,
            store=settings.store,
            token_budget=terms.token_budget,
            deps=deps,
        )
        job = make_job(workflow, request)
        assert job.recorder
        # A refusal is no crash of the run's.
        job.recorder.if_refused = self._queue.noting(writer, partial(setbacks.excusing, writer.row.owner))
        return job

    def _deps_for(self, stored: StoredRun, make: Callable[[RunInfo], Any]) -> Any:
        try:
            deps = self._context.copy().run(make, stored.info)
            if isinstance(deps, Coroutine):
                return asyncio.run_coroutine_threadsafe(deps, self._loop).result()
            return deps
        except BaseException as error:
            raise _DepsFailed(f"`deps` raised {error!r}") from error

    def _give_up(self, writer: Writer, stored: StoredRun, setbacks: Setbacks, error: Exception) -> None:
        """Deals with a run whose job could not be made: it is tried again later, set aside, or failed."""
        try:
            if isinstance(error, Damaged):
                raise error
            contents = StoredContents(stored)
            setbacks = setbacks.at(stored.found.row.owner, contents.saved.counter)
            if (
                is_outage(error) or isinstance(error, _DepsFailed | StoreError)
            ) and not setbacks.is_out_of_patience():
                setbacks, wait = setbacks.after_outage()
                _log.warning("run `%s` will be tried again in %.1f s: %s", stored.run_id, wait, error)
                return self._queue.put_back(
                    writer, setbacks.to_json(), wait, f"a worker will try it again: {error}"
                )
            _log.error("run `%s` can't go on: %s", stored.run_id, error)
            summary = contents.summary_so_far(f"a worker could not go on with it: {error}")
            block(Soon(writer.write(Change(ending=Ending(Status.Error, summary.to_json())), True), None))
        except Exception as trouble:
            _log.error("run `%s` can't be read: %s", stored.run_id, trouble)
            writer.is_tried = True  # so that it leaves its lane, and the sweep deals with it
            writer.release(True)
            self._next_sweep = 0

    def _start_tasks(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            asyncio_part().keep_running(self._loop.create_task(self._drive(job), context=job.context.copy()))

    async def _drive(self, job: Job) -> None:
        writer = self.jobs[job].writer
        try:
            if self._is_leaving:
                return await job.adiscard()
            writer.is_tried = True
            self._note_ending(writer.id, await job.adrive(False))
        except asyncio.CancelledError:
            raise
        except AnswerAtStake as refusal:
            self._unfitting[writer.id], self._next_sweep = str(refusal), 0
        except BaseException as error:  # a step's `SystemExit` too
            _log.error("run `%s` was interrupted: %r", job.run.id, error)
            self._note_fault(error)
            self._next_sweep = 0
        finally:
            del self.jobs[job]
            self._wakes.put(None)

    def _note_ending(self, id: int, result: Result) -> None:
        contents = contents_of(result)
        if result.status is Status.Paused:
            if (rest := len(contents.summary.pending) * _REST_SECONDS_A_PAUSE) > _POLL_SECONDS:
                self._resting[id] = time.monotonic() + rest
            if contents.summary.records >= _LONG_RUN_RECORDS:
                self._recent[id] = result
                for oldest in list(self._recent)[:-_RECENT_RUNS]:
                    self._recent.pop(oldest, None)
        elif result.status in (Status.Error, Status.Timeout):
            message = "run `%s` ended as %s: %s"
            _log.warning(message, result.run_id, result.status, result.error, exc_info=contents.cause)

    def _hand_on(self, jobs: Sequence[Job]) -> None:
        """Lets these runs' steps finish, and queues the runs again. Those that would lose state go on."""

        def wind_down() -> None:
            for job in jobs:
                if job in self.jobs and not job.compiled.would_lose_state(job.run.report.live_nodes()):
                    job.run.wind_down("its worker handed it on")

        self._on_loop(wind_down)

    def _on_loop(self, work: Callable[[], None]) -> None:
        """Calls `work` on the loop, after the tasks of the jobs that were sent there have begun."""
        with suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(partial(self._loop.call_soon, work))

    def _leave(self) -> None:
        end_of_grace = time.monotonic() + self._settings.grace
        self._hand_on(list(self.jobs))
        with suppress(StoreError):
            self._queue.announce(is_alive=False)
        while self.jobs and not self._loop.is_closed():
            if time.monotonic() >= end_of_grace:
                end_of_grace = math.inf
                self._cancel_steps(self.jobs.copy())
            self._sleep(min(_POLL_SECONDS, end_of_grace - time.monotonic()))

    def _cancel_steps(self, jobs: Mapping[Job, _Held]) -> None:
        def cancel() -> None:
            for job in filter(self.jobs.__contains__, jobs):
                assert job.recorder
                job.recorder.waits_for_calls = True
                job.run.cancel("its worker left", False)

        # Should the process end before a call returns, that is no crash of the run's.
        with suppress(StoreError):
            self._queue.note_setbacks(
                {writer: setbacks.excusing(writer.row.owner) for writer, setbacks in jobs.values()}
            )
        self._on_loop(cancel)


class _DepsFailed(Exception):
    """The worker's `deps` function has raised."""
