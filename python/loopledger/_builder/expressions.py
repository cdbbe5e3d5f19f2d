"""Stand-ins for the values of a run, and the conditions that are made by comparing them.

A condition is kept as the text that the file would have.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Sequence, Sized
from typing import Any, NoReturn

from .. import _core
from .._definition import MAX_NESTING, TOO_DEEP, quote
from .._errors import LoopledgerError
from .._executors import NodeType, PerRun, Pool, Shareable
from .._values import loaded_class
from .drafts import Draft, DraftPart, refusal

IN_A_STEP = "work it out in an executor, and read that node's `out`"
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift", "xor")
_UNARY = ("neg", "pos", "abs", "int", "float", "index", "round")

_PARENTHESES = "`&` and `|` bind before comparisons do, so write `(a < 8) & (b == 1)`"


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
    """Refuses a node or a path that belongs to another graph than `reader`."""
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
    """Returns a fixed value as JSON data. A parameter that is annotated with its class gets that back."""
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


def quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\t", "\\t")
    return f"'{escaped}'"


def _comparison(operator: str) -> Callable[[Operand, object], Any]:
    def compare(self: Operand, other: object) -> Condition:
        sides = self.__condition__(), _operand(other)
        if any(side.binds < Condition.COMPARISON for side in sides):
            raise refusal("this compares the result of `&` or `|`", _PARENTHESES)

        def write(parts: Sequence[Condition]) -> Condition:
            return _joined(f" {operator} ", parts, Condition.ATOM, Condition.COMPARISON)

        return write(sides) if other is None and operator in ("==", "!=") else _guarded(write, sides)

    return compare


def _junction(operator: str, binds: int) -> Callable[[Operand, object], Any]:
    def join(self: Operand, other: object) -> Condition:
        if not isinstance(other, Operand):
            raise refusal(f"one side of `{operator}` is a fixed value, not a condition", _PARENTHESES)
        return _joined(f" {operator * 2} ", (_truth(self), _truth(other)), binds, binds)

    return join


class Operand(Later):
    """A value of a run that can be compared, and joined with `&` and `|`."""

    __slots__ = ()

    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __or__ = __ror__ = _junction("|", 0)
    __and__ = __rand__ = _junction("&", 1)
    __hash__ = Later.__hash__  # type: ignore[assignment]  # `__eq__` would unset it

    def __condition__(self) -> Condition:
        raise NotImplementedError

    def __invert__(self) -> Condition:
        inner = _truth(self)
        return Condition(f"!{inner.within(Condition.ATOM)}", Condition.COMPARISON, inner.owners)


class Condition(Operand):
    """A condition, or a part of one, as text.

    `binds` is the precedence of its outermost operator. If it reads a path that a record may lack, which
    would fail the run, `if_absent` has that path and the text to use without it.
    """

    ANY, ALL, COMPARISON, ATOM = range(4)
    __slots__ = ("binds", "if_absent", "owners", "text")

    def __init__(
        self, text: str, binds: int, owners: frozenset[Draft], if_absent: tuple[str, str] | None = None
    ) -> None:
        self.text, self.binds, self.owners, self.if_absent = text, binds, owners, if_absent

    def __repr__(self) -> str:
        return self.text

    def __condition__(self) -> Condition:
        return self

    def within(self, binds: int) -> str:
        return self.text if self.binds >= binds else f"({self.text})"


def _joined(between: str, parts: Sequence[Condition], inner: int, binds: int) -> Condition:
    owners = frozenset[Draft]().union(*(part.owners for part in parts))
    return Condition(between.join(part.within(inner) for part in parts), binds, owners)


def _guarded(write: Callable[[Sequence[Condition]], Condition], parts: Sequence[Condition]) -> Condition:
    """Joins `parts` with `write`, and adds the tests by which an absent part counts as null."""
    for index, part in enumerate(parts):
        if part.if_absent:
            path, otherwise = part.if_absent
            there, absent = (
                _guarded(
                    write, [*parts[:index], Condition(text, part.binds, part.owners), *parts[index + 1 :]]
                )
                for text in (part.text, otherwise)
            )
            cases = there.within(Condition.ALL), absent.within(Condition.ALL)
            text = f"(exists({path}) && {cases[0]} || !exists({path}) && {cases[1]})"
            return Condition(text, Condition.ATOM, there.owners)
    return write(parts)


def _truth(value: Operand) -> Condition:
    return _guarded(lambda parts: parts[0], [value.__condition__()])


def _operand(value: object) -> Condition:
    if isinstance(value, Operand):
        return value.__condition__()
    is_decimal = isinstance(value, loaded_class("decimal", "Decimal"))
    if is_decimal or getattr(value, "tzinfo", None):
        kind = "a Decimal" if is_decimal else "a time with a zone"
        raise refusal(f"a condition would compare {kind} as text, and not by its value", IN_A_STEP)
    form = json_form(value, None)
    if isinstance(form, str):
        text = quoted(form)
    elif isinstance(form, bool | None):
        text = {True: "true", False: "false", None: "null"}[form]
    elif isinstance(form, int) or (isinstance(form, float) and math.isfinite(form)):
        text = repr(form)
    else:
        fix = "for one of several values write `(x == 'a') | (x == 'b')`, and for an empty one `empty(x)`"
        raise refusal("a condition's fixed values are text, finite numbers, True, False and None", fix)
    return Condition(text, Condition.ATOM, frozenset())


def _call(function: str, *arguments: object) -> Any:
    def write(parts: Sequence[Condition]) -> Condition:
        inside = _joined(", ", parts, Condition.ANY, Condition.ANY)
        return Condition(f"{function}({inside.text})", Condition.ATOM, inside.owners)

    parts = [*map(_operand, arguments)]
    if function in ("contains", "matches"):
        return _guarded(write, parts)
    call = write(parts)
    if function == "len" and parts[0].if_absent:
        call.if_absent = parts[0].if_absent[0], "0"
    return call


def length(value: Sized | None, /) -> int:
    """In a condition: its characters, items or entries; 0 for None."""
    return _call("len", value)  # type: ignore[no-any-return]


def empty(value: object, /) -> bool:
    """In a condition: whether it is None, absent, or has no characters, items or entries."""
    return _call("empty", value)  # type: ignore[no-any-return]


def exists(value: object, /) -> bool:
    """In a condition: whether it is there and not None."""
    return _call("exists", value)  # type: ignore[no-any-return]


def contains(whole: Container[Any] | None, part: object, /) -> bool:
    """In a condition: `part in whole`."""
    return _call("contains", whole, part)  # type: ignore[no-any-return]


def matches(text: str | None, pattern: str, /) -> bool:
    """In a condition: whether the regular expression matches somewhere."""
    return _call("matches", text, pattern)  # type: ignore[no-any-return]


def condition(when: object, owner: Draft, keyword: str) -> str:
    """Returns a condition's text, as the file writes it."""
    if isinstance(when, str):
        return when
    if isinstance(when, Operand):
        found = _truth(when)
        require_own(found.owners, owner, keyword)
        return found.text
    if callable(when):
        problem, fix = "a function", "compare a path, as in `node.out.score < 8`; let an executor do the rest"
    else:
        problem = f"already {when}" if isinstance(when, bool) else "a fixed value"
        fix = "compare a path with `==` or `<`; for `x is None` write `~exists(x)`"
    raise refusal(f"{quote(keyword)} is {problem}, not a condition on a run's values", fix, keyword=keyword)
