"""`Step`: what a flow calls. It holds only what its author wrote, and each workflow compiles it anew."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Coroutine, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, ParamSpec, Self, TypeVar, overload

from .. import _core
from .._builder import ExecutorOptions, GenerateOptions, NodeOptions, Site, checked, here
from .._definition import whole_number
from .._errors import DefinitionError, LoopledgerError
from .._executors import Wrapper
from .bodies import BlockingBody, line_of

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")

Kind = Literal["executor", "graph", "flow", "generate", "checkpoint", "mcp", "sleep"]


class _ModelOptions(GenerateOptions, total=False):
    provider: str
    output_schema: Any


class _QuestionOptions(NodeOptions, total=False):
    message: str


_OPTIONS = {"executor": ExecutorOptions, "generate": _ModelOptions, "checkpoint": _QuestionOptions}


class Written:
    """Where a step was written. That is no part of a version, and is not pickled."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.site: Site = here()
        frame = inspect.currentframe()
        while frame and frame.f_code is not self.site.code:
            frame = frame.f_back
        self.module = str(frame and frame.f_globals.get("__name__"))
        # A module that a running flow imports writes the same for every run.
        is_of_module = frame and frame.f_code.co_name == "<module>"
        self.is_by_flow = _core.Body.current() is not None and not is_of_module
        self.by_flow = options if options and self.is_by_flow else {}  # the options that a flow chose

    def __reduce__(self) -> tuple[Any, ...]:
        return Written, ()


class Recipe(NamedTuple):
    """What a step's author wrote."""

    name: str
    kind: Kind
    subject: Any  # the executor, the graph or the flow's function; or what a built-in step can't change
    options: Mapping[str, Any]
    written: Written


def step_options(kind: Kind, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that are not None, or raises for one that this kind of step does not take."""
    given = checked(options, _OPTIONS.get(kind, NodeOptions), "step")
    if given.get("on_exhausted", "fail") != "fail" or "type" in given:
        raise DefinitionError(
            f"a step takes no `on_exhausted` or `type` (at {line_of(*here())}). To go on after a failure, "
            "catch `StepFailed` in the flow; to name the step, pass `name=`"
        )
    if "mcp_tool_sets" in given:
        raise DefinitionError(
            f"a step takes no `mcp_tool_sets`, since those are nodes of a graph (at {line_of(*here())}). "
            "Put the `mcp_tools` and `generate` nodes in a `Graph`, and call that with `step(graph)`"
        )
    return given


class Step(_core.Step, Wrapper, Generic[P, R]):
    """A function whose calls from a flow are recorded. `fn` is the plain function."""

    def __init__(self, recipe: Recipe, original: Step[..., Any] | None = None) -> None:
        self.recipe = recipe
        self.name = recipe.name
        self.copy_of = original  # the step whose `options` made it
        self.fn: Any = recipe.subject if recipe.kind in ("executor", "flow") else None
        for name in ("__name__", "__qualname__", "__doc__"):
            if isinstance(value := getattr(self.fn, name, None), str):
                setattr(self, name, value)
        self.__module__ = recipe.written.module

    @property
    def original(self) -> Step[..., Any]:
        """The step as its author made it, before any `options`."""
        return self.copy_of or self

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def options(self, **options: Any) -> Self:
        """Returns a copy with other options, such as another `model` or `retry`. It has the same name."""
        changes = tuple(step_options(self.recipe.kind, options).items())
        is_plain = all(type(value) in (str, int, float, bool) for _, value in changes)
        copy: Self = (_known_copy if is_plain and _core.Body.current() else _copy)(self, changes)
        return copy

    @overload
    def call(self: Step[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the step from a `def` flow, whether or not the step is async."""
        return self._blocking_body("call").call(self, args, kwargs)

    @overload
    def acall(
        self: Step[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def acall(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...
    def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the step from an async flow, whether or not the step is async."""
        if (body := _core.Body.current()) is None:
            raise self._called_outside()
        if isinstance(body, BlockingBody):
            raise body.mistake(f"`{self.name}.acall` is for async flows", f"Write `{self.name}.call(...)`")
        return body.acall(self, args, kwargs)

    @overload
    def map(
        self: Step[P, Coroutine[Any, Any, T]], items: Iterable[Any], *, concurrency: int = ...
    ) -> list[T]: ...
    @overload
    def map(self, items: Iterable[Any], *, concurrency: int = ...) -> list[R]: ...
    def map(self, items: Iterable[Any], *, concurrency: int = 10) -> list[Any]:
        """Calls the step with each item from a `def` flow, some at a time, and returns the results in order.

        After a failure no more calls start. Those under way finish, and then the first failure is raised.
        """
        body, concurrency = self._blocking_body("map"), whole_number(concurrency)
        if type(concurrency) is not int or concurrency < 1:
            raise body.mistake(f"`concurrency` is {concurrency!r}", "It must be a whole number of at least 1")
        return body.map(self, items, concurrency)

    def _blocking_body(self, method: str) -> BlockingBody:
        body: Any = _core.Body.current()
        if body is None:
            raise self._called_outside()
        if not isinstance(body, BlockingBody):
            call = f"{self.name}.acall"
            fix = f"asyncio.gather(*map({call}, items))" if method == "map" else f"{call}(...)"
            raise body.mistake(f"`{self.name}.{method}` would block an async flow", f"Write `await {fix}`")
        return body

    def _called_outside(self) -> LoopledgerError:
        """The extension calls this too."""
        plain = f", or `{self.name}.fn(...)` for the plain function" if self.fn else ""
        use = "`.build().run(...)` to run it" if self.recipe.kind == "flow" else "it in a `@flow`"
        return LoopledgerError(
            f"`{self.name}` was called outside a flow's body (at {line_of(*here())}). Only the flow's own "
            f"code can call a step, and not another step or a thread. Use {use}{plain}"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A step that a module holds is pickled by its name there, as a function is."""
        names = list(getattr(sys.modules.get(self.__module__), "__dict__", {}).items())
        found = next((name for name, value in names if value is self), None)
        return found or (type(self), (self.recipe, self.copy_of))


def _copy(step: Any, changes: tuple[tuple[str, Any], ...]) -> Any:
    written = Written({**step.recipe.written.by_flow, **dict(changes)})
    recipe = step.recipe._replace(options={**step.recipe.options, **dict(changes)}, written=written)
    return type(step)(recipe, step.original)


# So that a copy which a flow makes in each round is compiled once.
_known_copy = lru_cache(maxsize=256)(_copy)

SLEEP: Step[[float], Any] = Step(Recipe("sleep()", "sleep", None, {}, Written()))
"""The step behind `step.sleep` and an async flow's timers. No function can have its name."""
