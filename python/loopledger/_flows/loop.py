"""The private event loop of an async flow, and the body that runs on it.

The loop has no I/O, no threads and no clock of its own, so the same results in the same order make a flow
do the same. It runs on whichever thread advances the run, for as long as anything in it is ready.
"""

from __future__ import annotations

import asyncio
import heapq
import logging
import sys
from asyncio import _enter_task, _get_running_loop, _leave_task, _set_running_loop
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial, partialmethod
from itertools import count
from types import CodeType
from typing import Any, TypeVar

from .. import _core
from .._errors import LoopledgerError
from .bodies import Body, FlowStopped, line_of
from .steps import SLEEP

T = TypeVar("T")

# A flow that polls with `sleep(0)` never becomes idle, and so is never handed what it waits for.
_MOST_PASSES = 100_000
# How often a task that goes on after its cancellation is cancelled again, before it is closed.
_MOST_CANCELLATIONS = 100
# The longest wait that a run records, in seconds. A longer timer, such as `sys.maxsize`, means never.
_LONGEST_SLEEP = 9.5e10
# From then on a thread has one current task, and not one for each loop.
_TASKS_ARE_PER_THREAD = sys.version_info >= (3, 14)
_OF_THE_PROCESS = (
    *("run_in_executor", "call_soon_threadsafe", "getaddrinfo", "getnameinfo", "add_reader", "add_writer"),
    *("create_", "sock_", "subprocess_", "connect_", "start_tls", "sendfile", "add_signal_handler"),
)


class _Callback:
    """A handle of `call_soon` or of a timer."""

    __slots__ = ("arguments", "context", "function")

    def __init__(self, function: Callable[..., object], arguments: Any, context: Context | None) -> None:
        self.function: Callable[..., object] | None = function
        self.arguments = arguments
        self.context = copy_context() if context is None else context

    def cancel(self) -> None:
        self.function = self.arguments = None

    def cancelled(self) -> bool:
        return self.function is None


class _Timer(_Callback):
    __slots__ = ("call", "due")
    call: _Call | None
    due: float

    def cancel(self) -> None:
        super().cancel()
        if self.call:
            self.call.cancel()

    def when(self) -> float:
        return self.due


class _Numbered:
    """Hashes by when it was made, so that a set of tasks or futures has the same order in a replay."""

    number: int

    def __hash__(self) -> int:
        return self.number


class _Future(_Numbered, asyncio.Future[Any]):
    def __init__(self, loop: FlowLoop) -> None:
        self.number = next(loop.numbers)
        super().__init__(loop=loop)


class _Task(_Numbered, asyncio.Task[Any]):
    def __init__(self, loop: FlowLoop, coroutine: Any, name: str | None, context: Context | None) -> None:
        self.number = next(loop.numbers)
        super().__init__(coroutine, loop=loop, name=name, context=context)

    def cancel(self, msg: Any = None) -> bool:
        # A task that cancels itself must suspend at its next step, which it does if anything is ready.
        if self is asyncio.current_task(self.get_loop()):
            self.get_loop().call_soon(bool)
        return super().cancel(msg)


class _Call(_Future):
    """The result of a call that the machine has. To cancel it cancels the call."""

    def __init__(self, body: AsyncBody, id: int | None, site: tuple[CodeType, int] | None) -> None:
        super().__init__(body.loop)
        self.body, self.id, self.site = body, id, site  # a timer's has no site

    def cancel(self, msg: Any = None) -> bool:
        if not self.done() and self.id is not None:
            self.body.forget(self.id)
        return super().cancel(msg)


def _refuse(loop: FlowLoop, method: str, /, *_: object, **__: object) -> None:
    problem = f"its body does I/O or uses a thread (`{method}`), which a resume would do again"
    raise loop.body.mistake(problem, "Move that into a step", _users_line())


_REFUSED = [name for name in vars(asyncio.AbstractEventLoop) if name.startswith(_OF_THE_PROCESS)]
_LoopWithoutIO: Any = type(
    "LoopWithoutIO", (asyncio.AbstractEventLoop,), {name: partialmethod(_refuse, name) for name in _REFUSED}
)


class FlowLoop(_LoopWithoutIO):  # type: ignore[misc]
    """Runs callbacks in order. Its timers are calls of the step `SLEEP`."""

    def __init__(self, body: AsyncBody) -> None:
        self.body = body
        self._timers: list[tuple[float, int, _Timer]] = []
        self._last_due = 0.0
        self.ready: deque[_Callback] = deque()
        self.numbers = count()
        self.tasks: dict[_Task, None] = {}
        self.generators: dict[AsyncGenerator[Any, Any], None] = {}

    def run_until_idle(self) -> bool:
        """Runs what is ready, and all that follows from it. False if that does not end."""
        ready = self.ready
        for _ in range(_MOST_PASSES):
            if not ready:
                return True
            for _ in range(len(ready)):
                callback = ready.popleft()
                try:
                    if callback.function:
                        callback.context.run(callback.function, *callback.arguments)
                except (Exception, asyncio.CancelledError, FlowStopped) as error:
                    self.call_exception_handler(
                        {"message": "a callback of a flow failed", "exception": error}
                    )
        return False

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:
        self.ready.append(handle := _Callback(callback, args, context))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        timer = _Timer(callback, args, context)
        timer.due, timer.call = self.time() + delay, None
        if delay <= 0:
            self.ready.append(timer)
        elif delay <= _LONGEST_SLEEP:
            timer.call = self.body.start_timer(float(delay))
            timer.call.add_done_callback(partial(self._ring, timer))
            while self._timers and self._timers[0][2].cancelled():
                heapq.heappop(self._timers)
            heapq.heappush(self._timers, (timer.due, timer.call.number, timer))
        return timer

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        return self.call_later(round(when - self.time(), 6), callback, *args, context=context)

    def _ring(self, timer: _Timer, call: asyncio.Future[Any]) -> None:
        if not call.cancelled():
            call.result()
            self._last_due = max(self._last_due, timer.due)

    def fire_next_timer(self) -> bool:
        """Makes the first timer ready that is due. After a long pause, several are due at once."""
        while self._timers and self._timers[0][0] <= self._last_due:
            if not (timer := heapq.heappop(self._timers)[2]).cancelled():
                if timer.call:
                    timer.call.cancel()
                self.ready.append(timer)
                return True
        return False

    def time(self) -> float:
        """Returns the seconds from the flow's start to its last result."""
        return max(self.body.elapsed(), self._last_due)

    def create_future(self) -> asyncio.Future[Any]:
        return _Future(self)

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> asyncio.Task[Any]:
        self.tasks[task := _Task(self, coro, name, context)] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(error := context.get("exception"), FlowStopped):
            logging.getLogger("loopledger").error("%s", context["message"], exc_info=error)

    def close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        self.create_task(generator.aclose())


def _users_line() -> str:
    """Returns the innermost line of the running code that is no library's."""
    frame: Any = sys._getframe()
    libraries = (sys.prefix, sys.base_prefix, __file__.removesuffix("loop.py"))
    while frame.f_back and (
        frame.f_code.co_filename.startswith(libraries) or "site-packages" in frame.f_code.co_filename
    ):
        frame = frame.f_back
    return line_of(frame.f_code, frame.f_lasti)


class AsyncBody(Body):
    """The body of an async flow. `run` is a generator, which yields the body whenever that must wait."""

    def run(self, function: Callable[[], Coroutine[Any, Any, object]]) -> Generator[Any, None, object]:
        self.loop = FlowLoop(self)
        self._calls: dict[int, _Call] = {}
        self._call_targets: dict[int, _core.Target] = {}
        try:
            main = self.loop.create_task(function())
            while not self._on_own_loop(self._advance, main):
                yield self
            try:
                return self.checked(self._without_loose_ends(main.result()))
            except (Exception, asyncio.CancelledError) as error:
                self.end_with(error)
                while not self.is_drained():
                    yield self
                if type(error) is ExceptionGroup:
                    raise _naming_its_first(error) from error.__cause__
                raise
        except FlowStopped as stop:
            raise LoopledgerError(str(stop)) from None
        finally:
            if self.loop.tasks or self.loop.generators:
                self._on_own_loop(self._put_away)
            del self.loop

    def _advance(self, main: asyncio.Task[object]) -> bool:
        """Hands the flow its results, one at a time, until it must wait. Returns whether it has ended."""
        while True:
            if not self.loop.run_until_idle():
                fix = "Await the tasks that it waits for, in place of polling them"
                raise self.mistake("it never comes to rest", fix, _awaiting_line(main))
            if main.done():
                return True
            if self.loop.fire_next_timer():
                continue
            if self.has_had_its_turn():
                return False
            if (result := self.take(self._call_targets)) is None:
                break
            id, value, error = result
            call = self._calls.pop(id)
            call.set_exception(error) if error else call.set_result(value)
        if not self._calls and not self.is_stopped():
            problem = "it waits for something that will never come, since no step or timer is under way"
            raise self.mistake(problem, "Await only steps, and tasks that call steps", _awaiting_line(main))
        return False

    def _without_loose_ends(self, result: object) -> object:
        if forgotten := self.forgotten_call():
            name, code, offset = forgotten
            raise self.mistake(
                f"the call of `{name}` is never awaited", "Put `await` before it", line_of(code, offset)
            )
        for id, call in self._calls.items():
            if call.site:
                name = self._call_targets[id].name
                problem = f"the call of `{name}` is still running when the flow returns"
                raise self.mistake(problem, "Await its task, or cancel it", line_of(*call.site))
        return result

    async def result_of(self, id: int | None, target: _core.Target, code: CodeType, offset: int) -> Any:
        """The extension calls this for a call whose result is not at hand. With no id, it never gets one."""
        call = _Call(self, id, (code, offset))
        if id is not None:
            self._calls[id], self._call_targets[id] = call, target
        return await call

    def too_many_calls(self) -> BaseException:
        """The extension calls this when more calls wait to be awaited than the flow may make."""
        name, code, offset = self.forgotten_call() or ("", None, 0)
        problem = f"more calls of steps, such as `{name}`, are not awaited yet than its `max_steps` allows"
        return self.mistake(problem, "Put `await` before them, or raise the limit", line_of(code, offset))

    def start_timer(self, seconds: float) -> _Call:
        call = _Call(self, id := self.start(SLEEP, (seconds,), self._call_targets), None)
        if id is not None:
            self._calls[id] = call
        return call

    def forget(self, id: int) -> None:
        del self._calls[id], self._call_targets[id]
        self.cancel(id)

    def _on_own_loop(self, work: Callable[..., T], *arguments: object) -> T:
        """Calls `work` with the flow's loop as the thread's, in place of any that is running there."""
        loop, outer, hooks = self.loop, _get_running_loop(), sys.get_asyncgen_hooks()
        step_in, step_out = _switches(loop, outer)
        step_in()
        try:
            sys.set_asyncgen_hooks(loop.generators.setdefault, loop.close_generator)
            self.resume(loop.ready, step_out, step_in)
            return work(*arguments)
        finally:
            self.leave()
            sys.set_asyncgen_hooks(*hooks)
            step_out()

    def _put_away(self) -> None:
        """Cancels the flow's tasks until they have ended. The calls that they ask for are never made."""
        loop = self.loop
        while loop.generators:
            loop.close_generator(loop.generators.popitem()[0])
        for _ in range(_MOST_CANCELLATIONS):
            for task in list(loop.tasks):
                task.cancel()
            if not (loop.run_until_idle() and loop.tasks):
                break
        for task in loop.tasks:
            with suppress(RuntimeError):  # it would go on for ever
                task.get_coro().close()


def _naming_its_first(group: ExceptionGroup[Exception]) -> Exception:
    """Returns a copy of a `TaskGroup`'s error that says what failed. A run keeps only the message."""
    first: Exception = group
    while isinstance(first, ExceptionGroup):
        first = first.exceptions[0]
    message = f"{group.message}, first {type(first).__name__}: {first}"
    return ExceptionGroup(message, group.exceptions).with_traceback(group.__traceback__)


def _switches(
    loop: FlowLoop, outer: asyncio.AbstractEventLoop | None
) -> tuple[Callable[[], None], Callable[[], None]]:
    """Returns the functions that give the thread to the flow's loop, and back to the outer one."""
    if not _TASKS_ARE_PER_THREAD:
        return partial(_set_running_loop, loop), partial(_set_running_loop, outer)
    suspended: dict[Any, asyncio.Task[Any] | None] = {}

    def switch(source: Any, target: Any) -> None:
        suspended[source] = task = source and asyncio.current_task(source)
        if task:
            _leave_task(source, task)
        _set_running_loop(target)
        if task := suspended.get(target):
            _enter_task(target, task)

    return partial(switch, outer, loop), partial(switch, loop, outer)


def _awaiting_line(task: asyncio.Task[Any]) -> str:
    frame = getattr(task.get_coro(), "cr_frame", None)
    return line_of(frame and frame.f_code, frame.f_lasti if frame else 0)
