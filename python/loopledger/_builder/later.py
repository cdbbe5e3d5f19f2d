"""What tells a value of a run, which is not there yet, from a fixed one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from .. import _core
from .._definition import MAX_NESTING, TOO_DEEP, quote
from .._errors import LoopledgerError
from .._executors import NodeType, PerRun, Pool, Shareable
from .drafts import Draft, DraftPart
from .sites import refusal

IN_A_STEP = "work it out in an executor, and read that node's `out`"
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift", "xor")
_UNARY = ("neg", "pos", "abs", "int", "float", "index", "round")


def _refused(problem: str, fix: str) -> Callable[..., NoReturn]:
    def refuse(self: Later, *_: object, **__: object) -> NoReturn:
        raise refusal(f"{quote(repr(self))} has no value until the workflow runs, so {problem}", fix)

    return refuse


class Later:
    """Stands for a value of a run. What Python can't leave until then raises, and says what to write."""

    __slots__ = ()

    __bool__ = _refused(
        "Python can't tell whether it is true",
        "write `(a) & (b)` for `and`, `(a) | (b)` for `or`, `~(a)` for `not`, and an edge's `when=` for `if`",
    )
    __len__ = _refused("it has no length yet", "in a condition, write `loopledger.length(...)`")
    __contains__ = _refused(
        "`in` can't look into it", "in a condition, write `loopledger.contains(it, item)`"
    )
    __iter__ = _refused("Python can't loop over it", "run a subgraph for each item with `graph.iterator`")
    __call__ = _refused("it can't be called", IN_A_STEP)
    __hash__ = _refused("it can't be looked up in a set or a dict", "give each case an edge, with `when=`")
    __str__ = __format__ = _refused(
        "it can't be put into text", "bind it with `takes`; a prompt then reads it as `{{name}}`"
    )


for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_UNARY):
    setattr(Later, f"__{_name}__", _refused("it can't be used in arithmetic", IN_A_STEP))


def require_own(owners: Iterable[Draft], reader: Draft, keyword: str | None) -> None:
    for owner in owners:
        if owner is not reader:
            fix = "a graph sees only its own nodes and `input`; hand the value to a subgraph with `takes`"
            raise refusal(f"this belongs to another graph: {owner}", fix, keyword=keyword)


def require_executor(given: object, keyword: str | None) -> None:
    if isinstance(given, Later) or not (
        callable(given) or isinstance(given, NodeType | PerRun | Pool | Shareable)
    ):
        fix = "pass a function or a class, without calling it; wrap another library's object in a function"
        raise refusal(f"this {type(given).__name__} is no executor", fix, keyword=keyword)


def json_form(value: Any, keyword: str | None, depth: int = 0) -> Any:
    """Of a fixed value. A parameter that is annotated with its class gets it back as that."""
    if isinstance(value, Later):
        fix = "bind each path under a name of its own, or choose among them with `first(a, b)`"
        message = (
            f"{quote(repr(value))} has no value until the workflow runs, and a fixed value is needed here"
        )
        raise refusal(message, fix, keyword=keyword)
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > MAX_NESTING:
        raise refusal(TOO_DEEP, "does one of them contain itself?", keyword=keyword)
    if type(value) in (list, tuple):
        return [json_form(item, keyword, depth + 1) for item in value]
    if type(value) in (set, frozenset):
        return sorted((json_form(item, keyword, depth + 1) for item in value), key=repr)
    if type(value) is dict:
        return {key: json_form(item, keyword, depth + 1) for key, item in value.items()}
    if isinstance(getattr(value, "_part", None), DraftPart):
        raise refusal("this is a node, not its output", "write `node.out.field`", keyword=keyword)
    try:
        return _core.keep(value).plain()
    except LoopledgerError:
        fix = "a fixed value is data; give a client or a secret to `run(deps=...)`, and read `ctx.deps`"
        message = f"this {type(value).__name__} can't be part of a workflow"
        raise refusal(message, fix, keyword=keyword) from None
