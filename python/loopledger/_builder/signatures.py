"""The forms of an executor, as a type checker tells them apart. Only type checkers import this."""

from __future__ import annotations

from typing import ParamSpec, Protocol, TypeAlias, TypeVar

from .._executors import PerRun, Pool, Shareable

P = ParamSpec("P")
E = TypeVar("E")
Out = TypeVar("Out", covariant=True)


class Calls(Protocol[P, Out]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Out: ...


Declared: TypeAlias = type[E] | PerRun[E] | Pool[E] | Shareable[E]
