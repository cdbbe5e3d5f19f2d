"""Runs a flow's function, its *body*. The extension makes its calls, and calls the methods that say so."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from types import CodeType
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from .. import _core
from .._builder import here
from .._driving import ThreadWaker, executor_threads
from .._errors import LoopledgerError, StepFailed


class FlowStopped(BaseException):
    """Unwinds a flow that is put away, as when its run pauses. `except Exception` does not catch it."""


class Targets(Protocol):
    """Compiles the steps that a workflow's flows call."""

    def target(self, step: Any, own: dict[str, Any]) -> _core.Target: ...


def line_of(code: CodeType | None, offset: int) -> str:
    """Returns an instruction's place, such as `research.py:12`."""
    if code is None:
        return "an unknown line"
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return f"{os.path.basename(code.co_filename)}:{line or code.co_firstlineno}"


class Body(_core.Body):
    """What blocking and async bodies share."""

    def prepare(self, name: str, function: object, targets: Targets) -> None:
        self.name = name
        self.function = function
        self._targets = targets
        self._own_steps: dict[str, Any] = {}  # those that were made while it ran, by name
        self.enter()

    def mistake(self, problem: str, fix: str, line: str | None = None) -> BaseException:
        """Fails the run, whatever the flow catches. Returns the exception that unwinds the flow."""
        self.fail(f"in the flow `{self.name}` at {line or line_of(*here())}, {problem}. {fix}")
        return self.stopped()

    def stopped(self) -> BaseException:
        return FlowStopped(f"the flow `{self.name}` is being put away")

    def admit(self, step: Any) -> _core.Target:
        """The extension calls this at a step's first call."""
        try:
            return self._targets.target(step, self._own_steps)
        except LoopledgerError as error:
            raise self.mistake(f"the step `{step.name}` can't be called", str(error)) from None

    def of_other_kind(self, step: Any) -> BaseException:
        """The extension calls this for a blocking step in an async flow, and the other way round."""
        if isinstance(self, BlockingBody):
            return self.mistake(f"the step `{step.name}` is async", f"Write `{step.name}.call(...)`")
        fix = f"Write `await {step.name}.acall(...)`, which calls it on a thread"
        return self.mistake(f"the step `{step.name}` would block an async flow", fix)

    def bad_arguments(self, target: _core.Target, error: BaseException) -> BaseException:
        """The extension calls this for arguments that don't fit the step, or can't be recorded."""
        if not isinstance(error, Exception):
            return error
        if isinstance(error, TypeError):
            return self.mistake(f"the step `{target.name}` {error}", "Check the call against its parameters")
        fix = "Pass data; an object such as a client can come from `ctx.deps`"
        return self.mistake(f"the call of `{target.name}` can't be recorded: {error}", fix)

    def failure(
        self, step: str, record: _core.Kept, number: int, cause: BaseException | None, place: str
    ) -> StepFailed:
        """The extension calls this for a step that has failed. Only one that has just failed has a cause."""
        outputs = record.plain()
        message = f"step `{step}` failed: {outputs['_error_message']}"
        error = StepFailed(message, step, outputs.get("_error_classes", ""))
        self._failures[error] = number, cause, place
        return error

    @cached_property
    def _failures(self) -> WeakKeyDictionary[BaseException, tuple[int, BaseException | None, str]]:
        return WeakKeyDictionary()

    def end_with(self, error: BaseException) -> None:
        """Ends a flow that has raised. The steps' failures that led to that now show their causes."""
        numbers = []
        for each in _chain(error):
            if isinstance(each, StepFailed) and each in self._failures:
                number, cause, place = self._failures[each]
                each.args, each.__cause__ = (f"{each}{place}", *each.args[1:]), each.__cause__ or cause
                numbers.append(number)
        self.end(numbers)

    def checked(self, result: object) -> object:
        """Returns what the flow returned, unless its run must not take that for its result."""
        self.end(None)
        if self.is_stopped():
            raise self.stopped()
        return result


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Yields an exception and all that led to it."""
    waiting, seen = [error], {id(error)}
    while waiting:
        each = waiting.pop()
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for other in (each.__cause__, each.__context__, *members):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                waiting.append(other)
        yield each


class _Waker(ThreadWaker):
    def sleep(self) -> None:
        with executor_threads.set_aside():
            self.wait()


class BlockingBody(Body):
    """The body of a `def` flow. It stays on its thread, which sleeps while its calls are elsewhere."""

    @cached_property
    def waker(self) -> _Waker:
        return _Waker()

    def run(self, function: Callable[[], object]) -> object:
        try:
            try:
                return self.checked(function())
            except Exception as error:
                self.end_with(error)
                self.wait({})
                raise
        except FlowStopped as stop:
            raise LoopledgerError(str(stop)) from None
        finally:
            self.leave()

    def map(self, step: Any, items: Iterable[Any], concurrency: int) -> list[Any]:
        # The items are taken first: a generator of them may call steps itself, or raise.
        arguments = list(items)
        results: list[Any] = [None] * len(arguments)
        unstarted = enumerate(arguments)
        targets: dict[int, _core.Target] = {}
        places: dict[int | None, int] = {}
        failures: dict[int, BaseException] = {}
        while True:
            for place, item in islice(unstarted, 0 if failures else concurrency - len(places)):
                places[self.start(step, (item,), targets)] = place
            if not places:
                break
            id, result, error = self.wait(targets) or (None, None, self.stopped())
            place = places.pop(id)
            results[place] = result
            if error:
                failures[place] = error
        if failures:
            raise _chained([failures[place] for place in sorted(failures)])
        return results


def _chained(failures: list[BaseException]) -> BaseException:
    """Returns the first failure, with the others behind it, so that a resume tries them all again."""
    first, *others = failures
    if others:
        first.__context__ = BaseExceptionGroup("other calls failed too", others)
    return first
