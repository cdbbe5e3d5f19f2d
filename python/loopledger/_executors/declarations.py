"""The ways to say how long an executor lives."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from importlib import import_module
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar, overload

from .._definition import whole_number
from .._errors import DefinitionError
from .._types import Made
from .ownership import Pool
from .signatures import without_partials


class ResettableExecutor(ABC):
    """An executor that holds state and is shared by runs, one at a time.

    A run takes ownership of it before any node starts. However the run ends, `reset` is called exactly
    once, and only then may another run have it.
    """

    @abstractmethod
    def reset(self) -> Awaitable[None] | None:
        """Forgets the run that has just ended. May be async."""


Resettable = TypeVar("Resettable", bound=ResettableExecutor)
Calling = TypeVar("Calling", bound=Callable[..., Any])


class PerRun(NamedTuple, Generic[Made]):
    factory: Callable[[], Made]


class Shareable(NamedTuple, Generic[Made]):
    executor: Made


class NodeType(NamedTuple):
    build: Callable[[Any], Callable[..., Any]]
    blocking: bool

    def __reduce__(self) -> tuple[Any, ...]:
        # As a decorator's result, this stands where pickle would look for `build`.
        return _find_node_type, (self.build.__module__, self.build.__qualname__)


def _find_node_type(module: str, name: str) -> object:
    return attrgetter(name)(import_module(module))


def per_run(factory: Callable[[], Made]) -> PerRun[Made]:
    """Declares an executor of which each run gets its own instance, made by `factory()` on first use.

    Raises:
        DefinitionError: `factory` is not a class or a function.
    """
    return PerRun(_callable(factory, "per_run"))


def pool(factory: Callable[[], Resettable], size: int) -> Pool[Resettable]:
    """Declares up to `size` executors, made by `factory()`, of which each run borrows one or waits.

    Raises:
        DefinitionError: `factory` is not a class or a function, or `size` is below 1.
    """
    size = whole_number(size)
    if type(size) is not int or size < 1:
        raise DefinitionError(f"a pool's `size` must be a whole number of at least 1, not {size!r}")
    if isinstance(factory, type) and not issubclass(factory, ResettableExecutor):
        raise DefinitionError(not_poolable(factory))
    return Pool(_callable(factory, "pool"), size)


def product_of(factory: Any) -> type | None:
    """Returns the class of a factory's results, if that can be told without calling it."""
    factory = without_partials(factory)
    return factory if isinstance(factory, type) else None


def not_poolable(kind: type) -> str:
    return (
        f"a pool's instances are reset between runs, so {kind.__name__} must be a subclass of "
        "ResettableExecutor; or use `per_run`"
    )


@overload
def shareable(executor: type[Made]) -> Shareable[Made]: ...  # type: ignore[overload-overlap]
@overload
def shareable(executor: Calling) -> Shareable[Calling]: ...
def shareable(executor: Any) -> Shareable:
    """Declares that an executor holds no state of a run, so that all runs may call it at once."""
    return Shareable(executor)


def _callable(factory: Callable[[], Any], taker: str) -> Callable[[], Any]:
    if isinstance(factory, ResettableExecutor) or not callable(factory):
        raise DefinitionError(
            f"`{taker}` takes a class or a function that makes an executor, not an instance"
        )
    return factory
