"""`flow` and `step`, with the overloads by which type checkers see parameters and results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeAlias, TypeVar, Unpack, overload

from .. import _core
from .._builder import (
    Calls,
    ExecutorOptions,
    GenerateOptions,
    Graph,
    NodeOptions,
    draft_of,
    refusal,
    require_executor,
)
from .._definition import whole_number
from .._executors import name_of_executor
from .._values import signature_of
from .bodies import BlockingBody
from .flows import Flow
from .steps import SLEEP, Kind, Recipe, Step, Written, step_options

P = ParamSpec("P")
R = TypeVar("R")
Out = TypeVar("Out", covariant=True)
MOST_STEPS = 2**31 - 1

if TYPE_CHECKING:
    from .._executors import PerRun, Pool, Shareable

    Declared: TypeAlias = type[R] | PerRun[R] | Pool[R] | Shareable[R]

    class BuiltIn(Step[..., Coroutine[Any, Any, R]]):
        """An async step with any arguments, for which mypy cannot choose among the overloads of `Step`."""

        def call(self, /, *args: Any, **kwargs: Any) -> R: ...  # type: ignore[override]
        def acall(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, R]: ...  # type: ignore[override]
        def map(self, items: Iterable[Any], *, concurrency: int = ...) -> list[R]: ...  # type: ignore[override]


class _WithContext(Protocol[P, Out]):
    """A function whose first parameter is named `ctx`. `Concatenate` would take any first `Any` for it."""

    def __call__(self, ctx: _core.Context[Any], *args: P.args, **kwargs: P.kwargs) -> Out: ...


class _StepDecorator(Protocol):
    @overload
    def __call__(self, executor: Declared[_WithContext[P, R]], /) -> Step[P, R]: ...
    @overload
    def __call__(self, executor: Declared[Calls[P, R]], /) -> Step[P, R]: ...
    @overload
    def __call__(self, executor: _WithContext[P, R], /) -> Step[P, R]: ...
    @overload
    def __call__(self, executor: Callable[P, R], /) -> Step[P, R]: ...


class _FlowDecorator(Protocol):
    @overload
    def __call__(self, function: _WithContext[P, R], /) -> Flow[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Flow[P, R]: ...


@overload
def flow(function: _WithContext[P, R], /) -> Flow[P, R]: ...
@overload
def flow(function: Callable[P, R], /) -> Flow[P, R]: ...
@overload
def flow(*, name: str = ..., max_steps: int = ..., version: str | float = ...) -> _FlowDecorator: ...
def flow(function: Any = None, /, *, name: Any = None, max_steps: Any = 10_000, version: Any = None) -> Any:
    """Makes a function a flow: its calls to steps are recorded, and a resume does not repeat them.

    Args:
        function: A `def` or an `async def`. Its parameters are the fields of a run's input.
        name: The workflow's name. It defaults to the function's.
        max_steps: The run fails when the flow, with the flows that it calls, has made this many calls.
        version: Text or a number that names this release of the workflow, for workers.

    Raises:
        DefinitionError: `function` is a generator or a method, or has positional-only parameters.
    """
    if function is None:
        return lambda function: flow(function, name=name, max_steps=max_steps, version=version)  # type: ignore[call-overload]
    max_steps = whole_number(max_steps)
    if type(max_steps) is not int or not 0 < max_steps <= MOST_STEPS:
        fix = f"give a whole number from 1 to {MOST_STEPS:,}"
        raise refusal(f"`max_steps` can't be {max_steps!r}", fix, keyword="max_steps")
    if not inspect.isroutine(function) or isinstance(function, Step):
        raise refusal(f"a flow is a function, not a {type(function).__name__}", "put `@flow` above a `def`")
    _refuse_method(function, "flow")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise refusal("a flow can't be a generator", "return its result, and send progress with `ctx.emit`")
    if any(
        p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) and p.name != "ctx"
        for p in signature_of(function).parameters.values()
    ):
        raise refusal(
            "a flow can't take an argument only by position", "its parameters are its input's fields"
        )
    options = {"max_steps": max_steps} | ({} if version is None else {"release": version})
    return Flow(Recipe(_checked(name or name_of_executor(function)), "flow", function, options, Written()))


def _refuse_method(function: object, decorator: str) -> None:
    if inspect.isfunction(function) and next(iter(signature_of(function).parameters), None) == "self":
        fix = (
            f"use a function, or pass an instance's method, as in `{decorator}(instance.{function.__name__})`"
        )
        raise refusal(f"`@{decorator}` can't stand above a method, since `self` can't be recorded", fix)


def _checked(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise refusal("this has no name to record its calls under", 'pass `name="..."`')
    if name == "input" or name.endswith("()") or any(sign in name for sign in "/[`"):
        raise refusal(f"`{name}` can't be the name of a step or a flow", 'pass another as `name="..."`')
    return name


def _step(name: object, kind: Kind, subject: object, options: Mapping[str, Any]) -> Any:
    given = step_options(kind, options)
    return Step(Recipe(_checked(name), kind, subject, given, Written(given)))


class StepMaker:
    """`@step` makes a function a step that flows can call. Its methods make the built-in, async steps.

    `@step(...)` and each method take a node's options: `retry`, `retry_delay_ms`, `timeout_ms`, `version`,
    `reuse`, `depends_on` and `ignores`. `@step` also takes a `name`, which defaults to the function's.
    An unknown option raises `DefinitionError`. Calling a step raises `StepFailed` in the flow if it fails.
    """

    @overload
    def __call__(
        self, graph: Graph[Any, Any], /, *, name: str = ..., **options: Unpack[NodeOptions]
    ) -> BuiltIn[dict[str, Any]]: ...
    @overload
    def __call__(
        self,
        executor: Declared[_WithContext[P, R]],
        /,
        *,
        name: str = ...,
        **options: Unpack[ExecutorOptions],
    ) -> Step[P, R]: ...
    @overload
    def __call__(
        self, executor: Declared[Calls[P, R]], /, *, name: str = ..., **options: Unpack[ExecutorOptions]
    ) -> Step[P, R]: ...
    @overload
    def __call__(
        self, executor: _WithContext[P, R], /, *, name: str = ..., **options: Unpack[ExecutorOptions]
    ) -> Step[P, R]: ...
    @overload
    def __call__(
        self, executor: Callable[P, R], /, *, name: str = ..., **options: Unpack[ExecutorOptions]
    ) -> Step[P, R]: ...
    @overload
    def __call__(self, /, *, name: str = ..., **options: Unpack[ExecutorOptions]) -> _StepDecorator: ...
    def __call__(self, executor: Any = None, /, *, name: Any = None, **options: Any) -> Any:
        """Makes a step of any executor, or of a `Graph`. It takes a node's options, such as `retry`."""
        if executor is None:
            step_options("executor", options)
            return lambda executor: self(executor, name=name, **options)
        if isinstance(executor, Graph):
            return _step(name or draft_of(executor).name, "graph", executor, options)
        if isinstance(executor, Step):
            raise refusal(
                f"`{executor.name}` is a step already", "for other options, call its `.options(...)`"
            )
        _refuse_method(executor, "step")
        require_executor(executor, None)
        return _step(name or name_of_executor(executor), "executor", executor, options)

    @overload
    def generate(
        self, name: str, /, provider: str, *, output_schema: type[R], **options: Unpack[GenerateOptions]
    ) -> BuiltIn[R]: ...
    @overload
    def generate(
        self,
        name: str,
        /,
        provider: str,
        *,
        output_schema: str | Sequence[Mapping[str, Any]] | Mapping[str, Any],
        **options: Unpack[GenerateOptions],
    ) -> BuiltIn[Any]: ...
    @overload
    def generate(self, name: str, /, provider: str, **options: Unpack[GenerateOptions]) -> BuiltIn[str]: ...
    def generate(self, name: str, /, provider: str, **options: Any) -> Any:
        """Makes a step that asks a model. Call it with the prompts' variables as keywords.

        The call also takes `messages`, `images` and `files`. It returns the answer's text, or an instance
        of `output_schema`.

        Args:
            name: The name that its calls are recorded under.
            provider: A provider's id, such as `"openai"`.
            **options: Those of `Graph.generate`, such as `model`, `user_prompt`, `tools` and `output_schema`.
        """
        return _step(name, "generate", None, {"provider": provider, **options})

    @overload
    def checkpoint(
        self, name: str, /, *, answer: type[R], message: str | None = None, **options: Unpack[NodeOptions]
    ) -> BuiltIn[R]: ...
    @overload
    def checkpoint(
        self, name: str, /, *, message: str | None = None, **options: Unpack[NodeOptions]
    ) -> BuiltIn[dict[str, Any]]: ...
    def checkpoint(self, name: str, /, *, answer: Any = None, **options: Any) -> Any:
        """Makes a step that pauses the run until someone answers. Its call's keywords are the question.

        Args:
            name: The name that its calls are recorded under.
            answer: A dataclass, pydantic model or `TypedDict`, of which the call returns an instance. Without
                it, the call returns a dict with the fields of both the question and the answer.
            **options: `message`, a text to add to the question, and `timeout_ms`, a deadline for the answer.
        """
        return _step(name, "checkpoint", answer, options)

    def mcp(self, name: str, /, server: str, tool: str, **options: Unpack[NodeOptions]) -> BuiltIn[Any]:
        """Makes a step that calls a tool of an MCP server, with its call's keywords as the arguments."""
        made: BuiltIn[Any] = _step(name, "mcp", (server, tool), options)
        return made

    def sleep(self, seconds: float) -> Any:
        """Sleeps in a `def` flow. A resumed flow sleeps only for what is left. An async flow awaits this."""
        body = _core.Body.current()
        return SLEEP.call(seconds) if isinstance(body, BlockingBody) else SLEEP.acall(seconds)


step = StepMaker()
"""Makes a function a step that flows can call, as `@step` or `@step(retry=2)`."""
