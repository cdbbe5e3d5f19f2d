"""Sorts a workflow's executors into those that all runs share and those that each run must lease."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from .._core import Kept, Lane
from .._errors import DefinitionError
from .._values import signature_of
from .declarations import NodeType, PerRun, ResettableExecutor, Shareable, product_of
from .ownership import Pool, Resource, tenancy_of
from .signatures import Callee, Shape, shape_of, without_partials


class Wrapper:
    """Stands for the executor `fn`, as a flow's step does."""

    fn: Any


class Seat(NamedTuple):
    """One stateful instance of each run: made for it, borrowed from a pool, or the user's own."""

    name: str
    kind: type | None  # None if only the factory knows
    factory: Callable[[], Any] | None = None
    instance: object = None
    resource: Resource | None = None


class Stateful(NamedTuple):
    """An executor that holds state, with the seat of its instance."""

    function: Any  # or the class, if the instance is yet to be made
    shape: Shape | None
    seat: Seat
    identity: object  # executors with the same identity share a seat


def _lifetime_of(name: str, executor: Any) -> Stateful | Any:
    """Returns a `Stateful` if each run must lease the executor, or else the callable that all runs share."""
    if isinstance(executor, type):
        if getattr(executor, "shareable", False) is True:
            return executor()
        return _made_later(Seat(name, executor, executor), name)
    if isinstance(executor, PerRun | Pool):
        pool = executor if isinstance(executor, Pool) else None
        return _made_later(
            Seat(name, product_of(executor.factory), executor.factory, None, pool), id(executor)
        )
    if isinstance(executor, Shareable):
        shared = executor.executor
        return shared() if isinstance(shared, type) else shared
    if isinstance(executor, partial) and isinstance(executor.func, type):
        return _made_later(Seat(name, executor.func, executor), name)
    instance = _instance_behind(executor)
    if instance is None or getattr(instance, "shareable", False) is True:
        return executor
    shape = shape_of(executor)
    tenancy = tenancy_of(instance, isinstance(instance, ResettableExecutor))
    return _stateful(executor, shape, Seat(name, type(instance), None, instance, tenancy), id(instance))


def _instance_behind(executor: Any) -> object | None:
    """Returns the object whose state a call may change, or None for a function."""
    while True:
        if isinstance(executor, partial):
            name = getattr(executor.func, "__name__", "")
            if executor.args and getattr(type(executor.args[0]), name, None) is executor.func:
                return cast(object, executor.args[0])  # a method, bound by hand
            executor = executor.func
        elif inspect.ismethod(executor) or inspect.isbuiltin(executor):
            owner = executor.__self__
            return None if inspect.ismodule(owner) or inspect.isclass(owner) else owner
        elif "__wrapped__" in getattr(executor, "__dict__", ()):
            executor = executor.__wrapped__
        else:
            return None if inspect.isroutine(executor) or inspect.isclass(executor) else executor


def _made_later(seat: Seat, identity: object) -> Stateful:
    is_known = seat.kind is not None and _has_call(seat.kind)
    if seat.kind is not None and not is_known and not _is_context_manager(seat.kind):
        raise TypeError(
            f"is the class {seat.kind.__name__}, whose instances can't be called. Give it a `__call__`"
        )
    if needed := _required_parameters(seat.factory):
        raise TypeError(
            f"needs the argument `{needed[0]}` to be made. Register `per_run(lambda: ...)` instead"
        )
    return _stateful(seat.kind, shape_of(seat.kind, of_instances=True) if is_known else None, seat, identity)


def _stateful(function: Any, shape: Shape | None, seat: Seat, identity: object) -> Stateful:
    if any(inspect.iscoroutinefunction(getattr(seat.kind, name, None)) for name in ("snapshot", "restore")):
        raise TypeError("has an async `snapshot` or `restore`. Make them plain methods")
    return Stateful(function, shape, seat, identity)


def _required_parameters(factory: Any) -> list[str]:
    try:
        parameters = signature_of(factory).parameters.values()
    except (TypeError, ValueError):  # written in C, with no signature to check
        return []
    return [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def _has_call(kind: type) -> bool:
    return any("__call__" in vars(base) for base in kind.__mro__)


def _is_context_manager(kind: type) -> bool:
    return hasattr(kind, "__enter__") or hasattr(kind, "__aenter__")


if TYPE_CHECKING:
    from .._core import SeatState

Executors = Mapping[str, Any] | Iterable[Any]


class Leased(NamedTuple):
    """Tells the extension to get an executor from the run's lease."""

    number: int
    seat: int
    lane: Lane


class Entry(NamedTuple):
    """An executor that the roster has admitted."""

    function: Any  # or the class, if the instance is yet to be made
    shape: Shape | None
    executor: Callee | Leased


class Roster:
    """The executors of one workflow. Only those that a node uses are looked at."""

    def __init__(self, executors: Executors | None, decorate: Callable[[Callee], Callee] | None) -> None:
        self.registered = _by_name(executors)
        self.adopted: set[str] = set()  # the names that flows have registered for their steps
        self.decorate = decorate or (lambda callee: callee)
        self.seats: list[Seat] = []
        self.resources: list[tuple[str, Resource]] = []
        self.leased: list[Entry] = []
        self.ready: dict[int, Callee] = {}  # the leased executors that are the same in every run
        self.has_async = False
        self._entries: dict[str, Entry] = {}
        self._seat_numbers: dict[object, int] = {}

    def used(self) -> dict[str, Any]:
        return {
            name: each
            for name, each in self.registered.items()
            if (name in self._entries or isinstance(each, NodeType | Wrapper)) and name not in self.adopted
        }

    def adopt(self, name: str, executor: Any) -> None:
        """Registers an executor that a flow brings along, unless the name has one."""
        if name not in self.registered:
            self.registered[name] = executor
            self.adopted.add(name)

    def entry(self, name: str) -> Entry:
        """Returns the entry of a registered executor. It raises TypeError as `shape_of` does."""
        if name not in self._entries:
            self._entries[name] = self.admit(name, self.registered[name])
        return self._entries[name]

    def admit(self, name: str, executor: Any) -> Entry:
        found = _lifetime_of(name, executor.fn if isinstance(executor, Wrapper) else executor)
        return self._lease(*found) if isinstance(found, Stateful) else self._shared(found)

    def _shared(self, function: Any) -> Entry:
        shape = shape_of(function)
        self.has_async |= shape.lane == Lane.Task
        return Entry(function, shape, self.decorate(shape.callee(function)))

    def _lease(self, function: Any, shape: Shape | None, seat: Seat, identity: object) -> Entry:
        if identity not in self._seat_numbers:
            self._seat_numbers[identity] = len(self.seats)
            self.seats.append(seat)
            if seat.resource:
                self.resources.append((seat.name, seat.resource))
        leased = Leased(len(self.leased), self._seat_numbers[identity], shape.lane if shape else Lane.Thread)
        self.has_async |= leased.lane == Lane.Task
        if shape and not seat.factory:
            self.ready[leased.number] = self.decorate(shape.callee(function))
        self.leased.append(Entry(function, shape, leased))
        return self.leased[-1]

    def narrowed(self, seats: Collection[int]) -> "Roster":
        """Returns a roster for a run that may use only the stateful executors in these seats."""
        own = copy(self)
        own.seats = [
            seat if number in seats else seat._replace(factory=None, instance=None, resource=None)
            for number, seat in enumerate(self.seats)
        ]
        own.resources = [(seat.name, seat.resource) for seat in own.seats if seat.resource]
        return own

    def states(self, seats: Iterable["SeatState"]) -> dict[str, list[Any]]:
        """Returns the states of a run's seats in the form in which they are saved."""
        return {
            self.seats[each["seat"]].name: [
                each["first_record"],
                each["last_record"],
                _listed(each["snapshot"]),
            ]
            for each in seats
        }

    def seat_named(self, name: str) -> int | None:
        executor = self._entries[name].executor if name in self._entries else None
        if isinstance(executor, Leased):
            return executor.seat
        return next((number for number, seat in enumerate(self.seats) if seat.name == name), None)


def qualified_name(executor: Any) -> str:
    if isinstance(executor, PerRun | Shareable | NodeType):
        return qualified_name(executor[0])
    if isinstance(executor, Pool | partial):
        return qualified_name(executor.factory if isinstance(executor, Pool) else executor.func)
    return str(getattr(executor, "__qualname__", type(executor).__qualname__))


def name_of_executor(executor: Any) -> str | None:
    inner = without_partials(bare_executor(executor))
    name = getattr(inner, "__name__", type(inner).__name__ if callable(inner) else "")
    return name if isinstance(name, str) and name.isidentifier() else None


def shape_behind(executor: Any) -> Shape | None:
    """Returns the shape of an executor's calls, if it can be told without calling any factory."""
    inner = bare_executor(executor)
    if isinstance(executor, NodeType) or not callable(inner):
        return None
    kind = product_of(inner)
    if kind is None and isinstance(executor, PerRun | Pool):
        made = Shape(inner).returns
        kind = made.options[0].kind if made and len(made.options) == 1 else object
    if kind is None:
        return Shape(inner)
    return Shape(kind, of_instances=True) if _has_call(kind) else None


def bare_executor(executor: Any) -> Any:
    """Returns the user's own function, class or instance inside a step or a declaration."""
    if isinstance(executor, Wrapper):
        return bare_executor(executor.fn)
    inner = executor[0] if isinstance(executor, PerRun | Shareable | NodeType) else executor
    return inner.factory if isinstance(inner, Pool) else inner


def keeps_state(kind: object) -> bool:
    return callable(getattr(kind, "snapshot", None)) and callable(getattr(kind, "restore", None))


def _by_name(executors: Executors | None) -> dict[str, Any]:
    if isinstance(executors, Mapping):
        return dict(executors)
    if executors is not None and (isinstance(executors, str) or not isinstance(executors, Iterable)):
        raise DefinitionError("`executors` must be a mapping of names to callables, or a list of callables")
    named: dict[str, Any] = {}
    for executor in executors or ():
        name = getattr(inner := bare_executor(executor), "__name__", "<none>")
        if not name.isidentifier() or name in named:
            problem = f"two executors are called `{name}`" if name in named else f"{inner!r} has no name"
            raise DefinitionError(f'{problem}; pass `executors` as a mapping: {{"type": executor}}')
        named[name] = executor
    return named


def _listed(snapshot: Kept | None) -> list[Kept]:
    return (snapshot and snapshot.items()) or []
