"""What `node.out` and `graph.input` are at run time: objects that record a path."""

from __future__ import annotations

import re
from typing import Any, NamedTuple, NoReturn, TypeVar, overload

from .._definition import listed, quote
from .._values import Access, Hint, misread
from .drafts import Draft, refusal
from .expressions import IN_A_STEP, Condition, Later, Operand, json_form, quoted, require_own

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z0-9_-]+")
_ALL = "[*]"


class Read(NamedTuple):
    """A path to a node's outputs or to the input, with what is known of its type."""

    owner: Draft
    node: str
    accesses: tuple[Access, ...] = ()
    records: str = ""  # the brackets after the node's id
    hint: Hint | None = None  # of the node's outputs, if the loader can't know it
    may_be_absent: bool = False
    is_blurred: bool = False  # its outputs as a whole may not be what the executor returned
    is_guess: bool = False  # that it is `result`: a decorator may return fields instead
    written: str | None = None  # the user's own text, which `accesses` go on from

    @property
    def is_history(self) -> bool:
        return self.records == _ALL or ":" in self.records

    def checked(self) -> Read:
        if self.is_blurred and not self.accesses:
            raise refusal(
                f"the `out` of `{self.node}` can't be read whole: None would come as `{{}}`, "
                'and a plain value as `{"result": ...}`',
                "read a field, as in `exists(node.out.field)`, or return the value in a field of a class",
            )
        return self

    def __str__(self) -> str:
        rest = "".join(map(_spelt, self.accesses))
        if self.written:
            return self.written + rest
        is_bare = self.node != "input" and not rest.startswith(".")
        return self.node + (self.records or ("[-1]" if is_bare else "")) + rest


def _spelt(access: Access) -> str:
    if isinstance(access, int):
        return f"[{access}]"
    return f".{access}" if _NAME.fullmatch(access) or access.isidentifier() else f"[{quoted(access)}]"


class Path(Operand):
    """Records the fields and items that are read from it. Any name may be a field, hence `__read__`."""

    __slots__ = ("__read__",)

    def __init__(self, read: Read) -> None:
        self.__read__ = read

    def __repr__(self) -> str:
        return str(self.__read__)

    def __condition__(self) -> Condition:
        read = self.__read__.checked()
        if_absent = (str(read), "null") if read.may_be_absent else None
        return Condition(str(read), Condition.ATOM, frozenset([read.owner]), if_absent)

    def __getattr__(self, name: str) -> Path:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, access: object) -> Path:
        read = self.__read__
        if read.is_history:
            return Path(read._replace(records=_records(read, access)))
        if not isinstance(access, str | int):
            raise refusal(f"{quote(repr(self))} takes only a key or an index in brackets", IN_A_STEP)
        if read.is_guess and isinstance(access, str):
            read = read._replace(accesses=(), may_be_absent=False)
        accesses = (*read.accesses, str.__str__(access) if isinstance(access, str) else int(access))
        if read.hint and (found := misread(read.hint.options, accesses)):
            fix = (
                f"it has {listed(found.fields, 'and')}"
                if found.fields
                else found.form or "add it to the class"
            )
            message = f"{quote(found.owner)} has no field {quote(found.field)}"
            raise refusal(message, fix, near=(found.field, found.fields))
        return Path(read._replace(accesses=accesses, is_guess=False))


def _records(read: Read, access: object) -> str:
    if read.records == _ALL:
        if type(access) is int:
            return f"[{access}]"
        if isinstance(access, slice) and access.step is None:
            bounds = access.start, access.stop
            if all(bound is None or type(bound) is int for bound in bounds):
                return "[{}:{}]".format(*("" if bound is None else bound for bound in bounds))
    fix = "it takes one index or slice; name the field inside, as in `history(node.out.field)[-3:]`"
    raise refusal(f"{quote(str(read))} is a list with an item for each round", fix)


class First(Operand):
    """What `first(...)` returns: several paths, and perhaps a default."""

    __slots__ = ("default", "reads")

    def __init__(self, reads: list[Read], default: list[Any]) -> None:
        self.reads, self.default = reads, default  # a list of one, or of none

    def __repr__(self) -> str:
        return f"first({', '.join(map(str, self.reads))})"

    def __condition__(self) -> NoReturn:
        fix = "test each path, and join the tests with `|`; a node that has not run reads as None"
        raise refusal(f"{quote(repr(self))} can't be part of a condition", fix)

    def __getitem__(self, access: object) -> NoReturn:
        fix = "name it in each of its paths, as in `first(a.out.text, b.out.text)`"
        raise refusal(f"a field or an item can't be read from {quote(repr(self))}", fix)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self.__getitem__(name)


_NO_DEFAULT: Any = object()


@overload
def first(path: T | None, /, *others: T | None) -> T: ...
@overload
def first(path: T | None, /, *others: T | None, default: T) -> T: ...
def first(*paths: Any, default: Any = _NO_DEFAULT) -> Any:
    """The first of `paths` that has a value other than None, else `default`."""
    choices = [*paths, default] if isinstance(default, Later) else [*paths]
    defaults = [] if isinstance(default, Later) or default is _NO_DEFAULT else [json_form(default, "default")]
    reads: list[Read] = []
    for index, each in enumerate(choices):
        if isinstance(each, Path):
            reads.append(each.__read__)
        elif isinstance(each, First) and (not each.default or index == len(choices) - 1):
            reads, defaults = reads + each.reads, each.default or defaults
        else:
            fix = "give it paths such as `node.out.field`, and a fixed value as `default=`"
            raise refusal(f"argument {index + 1} of `first` is not a path", fix)
    if not reads:
        raise refusal("`first` needs a path", "write `first(node.out.field, default=...)`")
    return First(reads, defaults)


def history(path: T, /) -> list[T]:
    """The value of every round so far, oldest first. An index or a slice of it chooses rounds."""
    read = path.__read__ if isinstance(path, Path) else None
    if read is None or read.node == "input" or read.records or read.written:
        raise refusal("`history` takes a path to a node's outputs", "write `history(node.out.field)`")
    return Path(read._replace(records=_ALL, may_be_absent=False))  # type: ignore[return-value]


def binding(value: object, owner: Draft, keyword: str) -> Any:
    """Returns a path, a `first(...)` or a fixed value as the file's binding."""
    if isinstance(value, Path):
        value = First([value.__read__], [])
    if isinstance(value, First):
        require_own((read.owner for read in value.reads), owner, keyword)
        texts = [str(read.checked()) for read in value.reads]
        sources = texts if len(texts) > 1 else texts[0]
        if default := value.default or [None for read in value.reads if read.may_be_absent]:
            return {"from": sources, "default": default[0]}
        return {"from": sources} if sources == "input" else sources
    if isinstance(value, Condition):
        raise refusal("a condition goes on an edge, and can't be a variable", IN_A_STEP, keyword=keyword)
    form = json_form(value, keyword)
    return form if isinstance(form, int | float | None) else {"value": form}
