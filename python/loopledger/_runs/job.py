"""A run with all that surrounds it: its limits, its executors' lease and its store.

What comes before and after the run is written once, as generators of what there is to wait for. `drive` and
`adrive` differ only in how they wait.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Context
from functools import partial
from threading import get_ident
from typing import TYPE_CHECKING, Any, cast

from .._compile import Compiled
from .._core import Run
from .._definition import whole_number
from .._driving import Blocking, Until, Waiting, asyncio_part, block_for, finish_async, finish_blocking
from .._errors import LoopledgerError
from .._executors import Lease, Party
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


class Job:
    recorder: Recorder | None = None
    lease: Lease | None = None
    notes: Mapping[str, Any] | None = None  # for the stored summary
    header: RunHeader | None = None  # None stands for one start, with the versions of the load
    reusing: Reusing | None = None
    snapshots: Mapping[int, Any] | None = None
    observers: tuple[Callable[[Result, BaseException | None], None], ...] = ()  # told how it ended
    release: Callable[[bool], None] | None = None  # lets go of what node types keep, and waits if told to
    conclude: Callable[[Result, BaseException | None], None] | None = None  # the last work, which may block
    is_patient = False  # it queues for shared executors instead of failing
    has_timeout = has_started = False

    def __init__(self, compiled: Compiled, run: Run, context: Context) -> None:
        self.compiled = compiled
        self.run = run
        self.context = context

    def limit(self, timeout: float | None, token_budget: int | None) -> None:
        self.has_timeout = timeout is not None
        self.run.set_limits(timeout, whole_number(token_budget))

    def drive(self, check: bool) -> Result:
        run, compiled = self.run, self.compiled
        try:
            if self.recorder or compiled.roster.seats:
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
        finish_blocking(self._beginning(), partial(block_for, self.run))

    def interrupt(self, error: BaseException) -> None:
        self.run.abort(error, True)
        with suppress(KeyboardInterrupt):  # a second one: the user won't wait for calls to unwind
            self.run.driver.wait()

    def finish(self, check: bool) -> Result:
        try:
            result, raised = self._close()
            if self.lease or self.recorder or self.release or self.conclude:
                raised = finish_blocking(self._ending(result, raised))
        except BaseException:  # Ctrl-C in the middle of this must not leave anything owned
            self.discard()
            raise
        if result.status is _SUCCESS and not raised and not self.observers:
            return result
        return self._hand_over(result, raised, check)

    async def adrive(self, check: bool, is_under_way: bool = False) -> Result:
        run = self.run
        try:
            run.set_loop(asyncio_part().running_loop())
            driver = cast("LoopDriver", run.driver)
            if self.recorder:
                self.recorder.move_to_loop()
            try:
                if self.recorder or self.compiled.roster.seats:
                    await finish_async(self._beginning(get_ident()), driver.perform)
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
            if self.lease or self.recorder or self.release or self.conclude:
                raised = await finish_async(self._ending(result, raised), driver.perform)
        except BaseException:
            self.discard()
            raise
        with driver:
            return self._hand_over(result, raised, check)

    def discard(self) -> None:
        """For a job that will not be driven to its end."""
        finish_blocking(self._discarding(waits=not (self.recorder and self.recorder.is_on_loop)))

    async def adiscard(self) -> None:
        if self.recorder:
            self.recorder.move_to_loop()
        with asyncio_part().LoopDriver(self.run, self.context, asyncio_part().running_loop()) as driver:
            await finish_async(self._discarding(waits=True), driver.perform)

    def _discarding(self, waits: bool) -> Waiting[None]:
        self.run.cancel("the run was abandoned", False)
        result, raised = self._close()
        yield from self._ending(result, raised, True, waits)
        for observer in self.observers:
            observer(result, raised)

    def claim(self, loop_thread: int | None = None) -> None:
        """Takes ownership of the shared executors, or joins their queue, or raises."""
        compiled = self.compiled
        if self.lease is None and compiled.roster.seats:
            snapshots = self.snapshots or ({} if self.recorder or compiled.pause_fields else None)
            party = Party(self.context)
            party.uses_background_loop = compiled.roster.has_async
            self.lease = Lease(compiled.roster, self.run, snapshots, party, self.is_patient)
            self.run.set_lease(self.lease)
            self.lease.make_claim(loop_thread)
        if self.lease and self.lease.claim.refusal:
            raise self.lease.claim.refusal

    def _beginning(self, loop_thread: int | None = None) -> Waiting[None]:
        """Waits for the executors, and enters the run in its store."""
        self.claim(loop_thread)
        if self.lease and not (claim := self.lease.claim).is_granted:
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
        status, contents = run.close(), LiveContents(run, self.compiled)
        if self.header:
            contents.header, contents.notes = self.header, self.notes
        if status is not _SUCCESS:
            contents.cause = run.take_cause()
            # A finished run lets go of the one it reused, or each of a chain would keep all before it.
            contents.reused = None if status in FINISHED else self.reusing
        return Result(status, contents), run.take_raised()

    def _ending(
        self, result: Result, raised: BaseException | None, is_abandoned: bool = False, waits: bool = True
    ) -> Waiting[BaseException | None]:
        """Releases the executors, and stores how the run ended. Returns what the caller should raise."""
        if self.release:
            yield Blocking(partial(self.release, not is_abandoned))
        if self.lease:
            contents = contents_of(result)
            failure = None if result.status in WENT_WELL else contents.cause or LoopledgerError(result.error)
            yield from self.lease.release(self.has_started, raised or failure)
            # An `__exit__` may be what commits the run's work, so the run is no success without it.
            if self.lease.failed_exit and result.status in WENT_WELL:
                name, contents.cause = self.lease.failed_exit
                result.status = Status.Error
                self.run.overrule(f"the executor `{name}` could not be closed: {contents.cause!r}")
        if self.recorder:
            to_store = result if self.has_started and not is_abandoned else None
            raised = yield from self.recorder.finish(to_store, raised, waits=waits)
        if conclude := self.conclude:
            self.conclude = None
            try:
                yield Blocking(partial(conclude, result, raised))
            except Exception as error:
                return raised or error
        return raised

    def _hand_over(self, result: Result, raised: BaseException | None, check: bool) -> Result:
        for observer in self.observers:
            observer(result, raised)
        if raised:
            raise raised
        if check:
            raise_if_failed(result)
        return result
