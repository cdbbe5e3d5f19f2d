"""Comparisons of paths, and the functions of conditions, as the text that the file would have."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence, Sized
from typing import Any

from .._definition import quote
from .._values import loaded_class
from .drafts import Draft
from .later import IN_A_STEP, Later, json_form, require_own
from .sites import refusal

_PARENTHESES = "`&` and `|` bind before comparisons do, so write `(a < 8) & (b == 1)`"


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
    """`binds` is how tightly its outermost operator does.

    `if_absent` has a path in it that a record may lack, which would fail the run, and its text for that case.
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
    """What `write` makes of `parts`, such that one that is absent counts as null."""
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
    """`when` as the file writes it."""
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
