"""Tells the executors that hold state from those that all runs may share."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .._values.lazy_annotations import signature_of
from .declarations import PerRun, ResettableExecutor, Shareable, product_of
from .inspection import instance_behind
from .ownership import Pool, Resource, tenancy_of
from .signatures import Shape, shape_of


class Seat(NamedTuple):
    """One stateful instance of each run: made for it, borrowed from a pool, or the user's own."""

    name: str
    kind: type | None  # None if only the factory knows
    factory: Callable[[], Any] | None = None
    instance: object = None
    resource: Resource | None = None


class Stateful(NamedTuple):
    function: Any  # or the class, if the instance is yet to be made
    shape: Shape | None
    seat: Seat
    identity: object  # executors with the same share their seat


def lifetime_of(name: str, executor: Any) -> Stateful | Any:
    """What each run must lease, or else the callable that they all share."""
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
    instance = instance_behind(executor)
    if instance is None or getattr(instance, "shareable", False) is True:
        return executor
    shape = shape_of(executor)
    tenancy = tenancy_of(instance, isinstance(instance, ResettableExecutor))
    return _stateful(executor, shape, Seat(name, type(instance), None, instance, tenancy), id(instance))


def _made_later(seat: Seat, identity: object) -> Stateful:
    is_known = seat.kind is not None and any("__call__" in vars(base) for base in seat.kind.__mro__)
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


def _is_context_manager(kind: type) -> bool:
    return hasattr(kind, "__enter__") or hasattr(kind, "__aenter__")
