"""A job is a run with all that surrounds it: its timeout, its executors' lease, its store and its hooks.

What comes before and after the run is written once, as generators of what there is to wait for. `drive` and
`adrive` differ only in how they wait.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any, cast

from .._compile import Compiled, Versions
from .._core import Run
from .._driving import (
    Blocking,
    Until,
    Waiting,
    asyncio_part,
    block_for,
    blocking_context,
    finish_async,
    finish_blocking,
)
from .._errors import LoopledgerError
from .._executors import Lease, Roster
from .._results import (
    FINISHED,
    WENT_WELL,
    LiveContents,
    Result,
    RunHeader,
    Status,
    contents_of,
    raise_if_failed,
)

if TYPE_CHECKING:
    from .._driving.tasks import LoopDriver
    from .recorder import Recorder
    from .reusing import Reusing

_SUCCESS = Status.Success


class Hook:
    """Does something before and after a run. Each object serves one job.

    A workflow's `hooks` make one for each of its jobs, and whoever made a job can add more.
    """

    blocks = False  # whether `end` may wait, so that an event loop must leave it to a thread

    def begin(self, job: Job) -> None:
        """Called when the hook is added, before the run starts."""

    def end(self, job: Job, result: Result, raised: BaseException | None) -> None:
        """Called once, after the run's ending is stored, or when the job is discarded.

        `raised` is what the caller will raise in place of returning `result`. If it is None and this method
        raises, the caller raises that. The hook that began last ends first.
        """


class Settling(Hook):
    """Finds out, after the first run with some versions, which data its steps write to."""

    def end(self, job: Job, result: Result, raised: BaseException | None) -> None:
        job.versions.snapshot.settle(is_sure=not job.is_abandoned)
        job.versions.is_in_first_run = False


class Job:
    def __init__(self, compiled: Compiled, run: Run, context: Context, versions: Versions) -> None:
        self.compiled = compiled
        self.versions = versions
        self.run = run
        self.context = context
        self.recorder: Recorder | None = None
        self.lease: Lease | None = None
        self.roster: Roster | None = None  # in place of the workflow's, for the lease
        self.header: RunHeader | None = None  # None stands for one start, with the job's versions
        self.reusing: Reusing | None = None
        self.notes: Mapping[str, Any] | None = None  # for the stored summary
        self.annotate: Callable[[Result], Mapping[str, Any]] | None = None  # gives more of them
        self.snapshots: Mapping[int, Any] | None = None  # of the stateful executors, by seat
        self.is_patient = False  # it queues for shared executors instead of failing
        self.is_abandoned = False  # it was discarded, so nothing should wait for long
        self.has_deps = self.has_timeout = self.has_started = False
        self._hooks: tuple[Hook, ...] = ()

    def arm(self, timeout: float | None = None) -> Job:
        """Starts the timeout and the workflow's hooks, which only a job that will be driven may have."""
        if timeout is not None:
            self.has_timeout = True
            self.run.start_timeout(timeout)
        if not self.versions.has_run:
            self.versions.has_run = self.versions.is_in_first_run = True
            self.add_hook(Settling())
        for make_hook in self.compiled.hooks:
            self.add_hook(make_hook())
        return self

    def add_hook(self, hook: Hook) -> None:
        hook.begin(self)
        self._hooks += (hook,)

    def drive(self, check: bool) -> Result:
        """Runs to the end or to a pause, on this thread. With `check`, any other ending raises."""
        run, compiled = self.run, self.compiled
        try:
            self.begin()
            if self.has_timeout or compiled.may_give_up_calls:
                # A blocking call can't be left behind by the thread that makes it.
                run.start_elsewhere()
                run.driver.wait()
            elif not run.start_here(self.context):
                run.driver.wait()
        except BaseException as error:
            self.interrupt(error)
        return self.finish(check)

    def begin(self) -> None:
        """Does what comes before the run, on this thread."""
        self.claim()
        if self.recorder or self.compiled.roster.resources:
            finish_blocking(self._beginning(), partial(block_for, self.run))

    def interrupt(self, error: BaseException) -> None:
        """Stops the run because of an exception in its caller, such as Ctrl-C, and waits for it."""
        self.run.abort(error, True)
        with suppress(KeyboardInterrupt):  # a second one: the user won't wait for calls to unwind
            self.run.driver.wait()

    def finish(self, check: bool) -> Result:
        """Does what comes after the run, on this thread, and returns its result."""
        try:
            result, raised = self._close()
            if self.lease or self.recorder or self._hooks:
                raised = finish_blocking(self._ending(result, raised))
        except BaseException:  # Ctrl-C in the middle of this must not leave anything owned
            self.discard()
            raise
        return _hand_over(result, raised, check)

    async def adrive(self, check: bool, is_under_way: bool = False) -> Result:
        """`drive` for a task."""
        run = self.run
        try:
            run.move_to_loop(asyncio_part().running_loop())
            driver = cast("LoopDriver", run.driver)
            if self.recorder:
                self.recorder.move_to_loop()
            try:
                self.claim(get_ident())
                if self.recorder or self.compiled.roster.resources:
                    await finish_async(self._beginning(), driver.perform)
                    driver.raise_cancellation()
                is_done = run.is_done if is_under_way else run.start_in_task(self.context)
                while not is_done:
                    await driver.wait()
                    is_done = run.is_done
            except GeneratorExit:  # the loop is gone, so nothing more can be awaited
                raise
            except BaseException as error:
                run.cancel("the run was cancelled", True)
                run.abort(error, True)
                await driver.surely(driver.perform(Until(bool)))
            result, raised = self._close()
            if self.lease or self.recorder or self._hooks:
                raised = await finish_async(self._ending(result, raised), driver.perform)
        except BaseException:
            self.discard()
            raise
        with driver:
            return _hand_over(result, raised, check)

    def discard(self) -> None:
        """Gives up what the job holds, for one that will not be driven to its end."""
        finish_blocking(self._discarding(waits=not (self.recorder and self.recorder.is_on_loop)))

    async def adiscard(self) -> None:
        if self.recorder:
            self.recorder.move_to_loop()
        with asyncio_part().LoopDriver(self.run, self.context, asyncio_part().running_loop()) as driver:
            await finish_async(self._discarding(waits=True), driver.perform)

    def _discarding(self, waits: bool) -> Waiting[None]:
        self.run.cancel("the run was abandoned", False)
        self.is_abandoned = True
        yield from self._ending(*self._close(), waits)

    def claim(self, loop_thread: int | None = None) -> None:
        """Makes the lease, and takes ownership of the shared executors, or joins their queue, or raises."""
        compiled, roster = self.compiled, self.roster or self.compiled.roster
        if self.lease is None and roster.seats:
            snapshots = self.snapshots or ({} if self.recorder or compiled.pause_fields else None)
            self.lease = Lease(roster, self.run, snapshots)
            self.run.lease_from(self.lease)
            if roster.resources:
                self.lease.make_claim(self.context, self.is_patient, loop_thread)
        if self.lease and self.lease.claim and self.lease.claim.refusal:
            raise self.lease.claim.refusal

    def _beginning(self) -> Waiting[None]:
        """Waits for the shared executors, and enters the run in its store."""
        if self.lease and (claim := self.lease.claim) and not claim.is_granted:
            claim.notify = self.run.driver.wake
            yield Until(lambda: claim.is_decided)
            self.claim()
            if self.run.is_done:  # it was stopped in the queue, and its store need not know
                return
        if self.recorder:
            yield from self.recorder.begin()
        self.has_started = True

    def _close(self) -> tuple[Result, BaseException | None]:
        run = self.run
        status, contents = run.close(), LiveContents(run, self.compiled, self.versions)
        if self.header:
            contents.header, contents.notes = self.header, self.notes
        contents.has_deps = self.has_deps
        if status is not _SUCCESS:
            contents.cause = run.take_cause()
            # A finished run lets go of the one it reused, or each of a chain would keep all before it.
            contents.reused = None if status in FINISHED else self.reusing
        result = Result(status, contents)
        if self.annotate:
            contents.notes = {**(self.notes or {}), **self.annotate(result)}
        return result, run.take_raised()

    def _ending(
        self, result: Result, raised: BaseException | None, waits: bool = True
    ) -> Waiting[BaseException | None]:
        """Releases the executors, stores how the run ended, and ends the hooks. Returns what to raise."""
        if self.lease:
            contents = contents_of(result)
            failure = None if result.status in WENT_WELL else contents.cause or LoopledgerError(result.error)
            yield from self.lease.release(self.has_started, raised or failure) or ()
            # An `__exit__` may be what commits the run's work, so the run is no success without it.
            if self.lease.failed_exit and result.status in WENT_WELL:
                name, contents.cause = self.lease.failed_exit
                result.status = Status.Error
                self.run.overrule(f"the executor `{name}` could not be closed: {contents.cause!r}")
        if self.recorder:
            to_store = result if self.has_started and not self.is_abandoned else None
            raised = yield from self.recorder.finish(to_store, raised, waits=waits)
        while self._hooks:
            hook, self._hooks = self._hooks[-1], self._hooks[:-1]
            try:
                if hook.blocks:
                    yield Blocking(partial(hook.end, self, result, raised))
                else:
                    hook.end(self, result, raised)
            except Exception as error:
                raised = raised or error
        return raised


def _hand_over(result: Result, raised: BaseException | None, check: bool) -> Result:
    if raised:
        raise raised
    if check and result.status is not _SUCCESS:
        raise_if_failed(result)
    return result


def run_bare(compiled: Compiled, input: object, check: bool) -> Result:
    """Runs a workflow with no options. If nothing surrounds the run and it succeeds here, it gets no job."""
    context = blocking_context()
    given = compiled.checked_input(input) if compiled.checks_input else input
    run = Run(compiled.program, given, context, compiled.max_threads, compiled.key_scope)
    versions = compiled.versions.current
    if not (compiled.is_bare and versions and versions.snapshot.watch.admits_run()):
        return _plain_job(compiled, run, context).drive(check)
    try:
        if run.succeed_here(context):
            return Result(_SUCCESS, LiveContents(run, compiled, versions))
        if not run.is_done:
            run.driver.wait()
    except BaseException as error:
        Job(compiled, run, context, versions).interrupt(error)
    return Job(compiled, run, context, versions).finish(check)


async def arun_bare(compiled: Compiled, input: object, check: bool) -> Result:
    """`run_bare` for a task."""
    context, loop = copy_context(), asyncio_part().running_loop()
    given = compiled.checked_input(input) if compiled.checks_input else input
    run = Run(compiled.program, given, context, compiled.max_threads, compiled.key_scope)
    versions = compiled.versions.current
    if not (compiled.is_bare and versions and versions.snapshot.watch.admits_run()):
        return await _plain_job(compiled, run, context).adrive(check)
    try:
        if run.succeed_in_task(context, loop):
            return Result(_SUCCESS, LiveContents(run, compiled, versions))
    except BaseException as error:
        run.abort(error, True)
    return await Job(compiled, run, context, versions).adrive(check, is_under_way=True)


def _plain_job(compiled: Compiled, run: Run, context: Context) -> Job:
    compiled.check_settings()
    return Job(compiled, run, context, compiled.versions.before_run()).arm()
