"""Finds the files that a step can get at through the `Path`s that it names or is given.

Native readers, such as those of Polars and Arrow, open files unseen by the audit hook. So a path counts
unless the code only opens it through Python, or writes to it.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, MethodType, ModuleType
from typing import Any

from .bytecode import LOADS, Step, constants_in, steps_of
from .contents import ATOMS, attributes_of

Use = tuple[str, str]
"""A path, in which `*` stands for a computed part, and what the code does with it.

`save(0)` says that the code passes it to the function `save`, as the first argument.
"""
Named = tuple[str, Any]
"""A value, with the variable or `.attribute` by which the code gets at it."""

_READS, _FINDS, _INDEXES, _OTHER = "may read it natively", "asks if it is there", "computes a key", "other"
_OPENS, _WRITES, _APPENDS = "reads it through Python", "writes it", "appends to it"

MOST_FILES = 256  # beyond this many in one cache or in a step's data, their folders stand for them
_DIVISION = ("BINARY_OP", 11)
_SUBSCRIPTS = (("BINARY_SUBSCR", None), ("BINARY_OP", 26))
_PLAIN = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST", "LOAD_SMALL_INT")
WRITERS: tuple[str, ...] = (
    "write",
    "sink_",
    "save",
    "to_csv",
    "to_parquet",
    "to_json",
    "to_excel",
    "mkdir",
    "makedirs",
)
_ACTIONS = {
    **dict.fromkeys(("exists", "is_file", "is_dir"), _FINDS),
    **dict.fromkeys(("open", "read_text", "read_bytes"), _OPENS),
    **dict.fromkeys(("touch", "unlink", "name", "stem", "suffix"), _OTHER),
    **dict.fromkeys(("get", "values", "items"), _INDEXES),
}
_PATTERN = re.compile(r"([\w./-]*)\*(?:[\w./*-]*[*/])?([\w.-]+)")  # what is before and after its stars
_LEAVES = {*ATOMS, ModuleType}
_NAME = re.compile(r"[^\n\0*]{1,1024}")  # a text that may be a file's name
_SAME_PATH = ("resolve", "absolute")
_AS_PATH = "<as a path>"  # `Path(name)` is read as `name / _AS_PATH`
_LITERALS = "Path()"  # the name under which each `Path("text")` in the code is listed


class PathUses:
    """What some functions do with each variable, and with each `.attribute` or `.key`, if it is a path."""

    def __init__(self, functions: Collection[CodeType], words: Collection[str]) -> None:
        """`words` are the globals and attributes that the functions name."""
        self._uses: dict[str, set[Use]] = {}
        for code in (each for function in functions for each in constants_in(function)):
            # The methods that a dataclass is given name all of its fields.
            if type(code) is CodeType and not (code.co_filename == "<string>" and code.co_name[:2] == "__"):
                is_called = code.co_name in words or code.co_name[0] in "<_"
                for name, uses in _uses_in(code, code.co_filename, is_called).items():
                    self._uses[name] = self._uses.get(name, set()) | uses
        self._parameters = {
            f"{code.co_qualname}({at})": name
            for code in functions
            for at, name in enumerate(code.co_varnames[: code.co_argcount])
        }
        parameters = {name for code in functions for name in code.co_varnames[: code.co_argcount]}
        self._made_paths = [n for n in parameters if any(_AS_PATH in b for b, _ in self._followed(n))]

    def _followed(self, name: str, depth: int = 3) -> Iterator[Use]:
        """Yields the uses of a name, with those in the functions that it is passed to."""
        for below, action in self._uses.get(name, ()):
            if depth and (parameter := self._parameters.get(action)) in self._uses:
                yield from ((os.path.join(below, b), a) for b, a in self._followed(parameter, depth - 1))
            else:
                yield below, _READS if action.endswith(")") else action

    def named_in(self, slots: Iterable[tuple[str, Any]]) -> Iterator[Named]:
        """Yields the paths and texts that the code names in its globals and other data."""
        for label, value in slots:
            if label == "__pydantic_fields__":  # a step may make its settings when it runs
                yield from self.named_in((name, field.default) for name, field in value.items())
            name = re.findall(r"\w*", label.strip("<>`"))[-2]
            names = [each for each in (name, f".{name}") if each in self._uses]
            for each in names or ([] if issubclass(type(value), dict | str | os.PathLike) else [""]):
                yield from self._leaves(each, value)

    def given_in(self, arguments: list[Any], variables: list[Named]) -> list[Named]:
        """Returns the paths and texts that the code names in a call's arguments."""
        found = [each for name, value in variables for each in self._leaves(name, value)]
        # The engine may not tell a text's name, so one that names a file stands for any parameter.
        texts = {each for each in arguments if type(each) is str} - {each for _, each in found}
        return found + [(name, text) for name in self._made_paths for text in filter(os.path.exists, texts)]

    def _leaves(self, name: str, value: Any) -> Iterator[Named]:
        """Yields the paths and texts in a value.

        Of an object, only the attributes that the code names are looked at. So it is with a mapping's keys,
        unless the code names none of them, or computes one.
        """
        path_class = getattr(sys.modules.get("pathlib"), "PurePath", ())
        found, seen = [(name, value)], set()
        for name, value in found:
            if issubclass(kind := type(value), path_class) or (kind is str and _NAME.fullmatch(value)):
                yield name, value
            elif not (kind in _LEAVES or id(value) in seen or _is_closed(value)):
                seen.add(id(value))
                members = _members(value)
                named = [each for each in members if each[0] in self._uses or not each[0]]
                is_whole = issubclass(kind, dict) and (not named or ("", _INDEXES) in self._followed(name))
                found += members if is_whole else named

    def made_of(self, named: Iterable[Named]) -> set[Use]:
        """Returns the paths that the code makes of some paths and texts."""
        found = set()
        for name, value in named:
            uses = set(self._followed(name))
            if type(value) is str:
                uses = {each for each in uses if _AS_PATH in each[0] or each[1] in (_APPENDS, _WRITES)}
            elif not uses:
                uses = {("", _READS if os.path.exists(value) else _OTHER)}
            found |= {(os.path.join(value, below.replace(_AS_PATH, os.curdir)), to) for below, to in uses}
        return {(os.path.normpath(path), action) for path, action in found}

    def paths_named(self, named: Iterable[Named]) -> set[Use]:
        """Returns the paths that the code makes of its data and its constants."""
        found = self.made_of([*named, (_LITERALS, "")])
        return found if len(found) <= MOST_FILES else {(_with_its_like(path), to) for path, to in found}


def _is_closed(value: Any) -> bool:
    """Of the engine's objects, only small lists and dicts are searched. It adds copies with the paths."""
    is_small = issubclass(type(value), list | dict) and len(value) <= MOST_FILES
    return type(value).__module__ == "loopledger" and not is_small


def _with_its_like(path: str) -> str:
    """Returns a pattern for all files in a path's folder that have its suffix."""
    return os.path.join(os.path.dirname(path.partition("*")[0]), f"**{os.path.splitext(path)[1]}")


def files_behind(uses: Collection[Use], arguments: list[Any]) -> Iterator[str]:
    """Yields the files and patterns that native code may read in a call with these arguments."""
    for path, action in (each for each in uses if each[1] in (_READS, _FINDS)):
        start, star, end = path.partition("*")
        if not star and ((path, _APPENDS) in uses or (action == _FINDS and (path, _WRITES) in uses)):
            continue  # it holds results, also for a call that adds none
        # Where a variable completes the path to that of a file, that file is the one meant.
        picked = filter(os.path.exists, (start + text + end for text in _texts_in(arguments))) if star else ()
        for each in list(picked) or [start + star + os.path.basename(end.rpartition("*")[2])]:
            yield os.path.join(each, "*") if action == _READS and os.path.isdir(each or os.curdir) else each


def opened(uses: Iterable[Use]) -> set[Use]:
    """Returns the files that the code may read in any way, as if native code read them."""
    return {(path, _READS) for path, action in uses if action in (_OPENS, _READS) and "*" not in path}


def written(uses: Iterable[Use]) -> set[str]:
    return {os.path.abspath(path) for path, action in uses if action in (_WRITES, _APPENDS)}


def named_below(folder: str, texts: Iterable[str], is_searched: bool) -> Iterator[str]:
    """Yields the files, folders and patterns in a folder that some texts name, or begin with."""
    for text in {each for whole in texts for each in (whole, *whole.split(maxsplit=1)[:1])}:
        name = text.removeprefix("./").lstrip("/")
        if pattern := _PATTERN.fullmatch(f"*{name}" if is_searched and name[:1] == "." else name):
            yield os.path.join(folder, "*".join(pattern.groups()))
        elif os.path.exists(path := os.path.join(folder, name)):
            yield os.path.join(path, "*") if os.path.isdir(path) else path


def _texts_in(value: Any, depth: int = 4) -> Iterator[str]:
    if type(value) in (str, int):
        yield from [str(value)] if value != "" else []
    elif depth and (not isinstance(value, list | dict) or len(value) <= MOST_FILES):
        for _, member in _members(value):
            yield from _texts_in(member, depth - 1)


def _members(value: Any) -> list[tuple[str, Any]]:
    """Returns what a value holds, by the names that code has for it. It runs none of the value's code."""
    if issubclass(kind := type(value), dict):
        return [(f".{key}", each) for key, each in list(value.items())]
    if issubclass(kind, list | tuple | set | frozenset) and not hasattr(kind, "_fields"):
        return [("", each) for each in list(value)]
    if kind is partial:
        return [("", value.func), ("", value.args), *value.keywords.items()]
    if kind is MethodType:
        return [("", value.__self__)]
    fields = dict(attributes_of(value))
    for name, slot in _slots_of(kind).items():  # type: ignore[arg-type]
        with suppress(AttributeError):
            fields[name] = slot.__get__(value)
    return _members(fields)


@lru_cache(maxsize=64)
def _slots_of(kind: Any) -> dict[str, Any]:
    members = (each for base in kind.__mro__ for each in list(vars(base).items()) if each[0][:2] != "__")
    return {
        name: each for name, each in members if type(each).__name__ in ("member_descriptor", "_tuplegetter")
    }


@lru_cache(maxsize=4096)
def _uses_in(code: CodeType, file: str, is_called: bool) -> dict[str, set[Use]]:
    """Returns the uses in one function. A path that it returns is used only if the function `is_called`."""
    steps = [Step("", None, 0)] * 2
    for step in steps_of(code):
        last = steps[-1]
        if step[:2] in _SUBSCRIPTS and last.name == "LOAD_CONST":  # a key is like an attribute
            steps[-1] = Step("LOAD_ATTR", str(last.argument), 0)
        elif step.name == "LOAD_CONST" and last[:2] == ("LOAD_ATTR", "get"):
            steps[-1] = Step("LOAD_ATTR", str(step.argument), last.effect + 1)
        elif step[:2] == ("CALL", 1) and steps[(at := _argument_start(steps)) - 1].argument == "Path":
            steps[at - (2 if steps[at - 1].name == "LOAD_ATTR" else 1) :] = _as_joined(steps[at:], file)
        elif step[:2] == ("CALL", 0) and last.name == "LOAD_ATTR" and last.argument in _SAME_PATH:
            steps.pop()
        else:
            steps.append(step)
    uses: dict[str, set[Use]] = defaultdict(set)
    for at, (kind, name, *_) in reversed(list(enumerate(steps))):
        if kind in LOADS:
            below, following, taker = _joined(steps, at)
            start = next(each for each in range(at, -1, -1) if steps[each].name != "LOAD_ATTR")
            is_unused = taker[:2] == ("STORE_ATTR", name) or (
                following.name == "RETURN_VALUE" and not is_called
            )
            end = next(each for each in range(at, len(steps)) if steps[each] is following)
            action = _OTHER if is_unused else _action(steps[start - 1], steps[end : end + 2], taker)
            found = {(below, (action == _READS and _passed_as(steps, start, end)) or action)}
            if following.name == "STORE_FAST" and following.argument in uses:  # it gets another name
                found = {(os.path.join(below, more), action) for more, action in uses[following.argument]}
            uses[f".{name}" if kind == "LOAD_ATTR" else name] |= found
    return uses


def _argument_start(steps: list[Step]) -> int:
    """Returns where the last steps begin an f-string, or a variable with its attributes."""
    at, height = len(steps) - 1, steps[-1].effect
    while at and (steps[at].name == "LOAD_ATTR" or (steps[-1].name == "BUILD_STRING" and height < 1)):
        at -= 1
        height += steps[at].effect
    return at


def _as_joined(argument: list[Step], file: str) -> list[Step]:
    """Returns the steps of `Path(argument)`, as if it were written with `/`."""
    first = argument[0]._replace(effect=1)
    argument = [Step("LOAD_CONST", file, 1) if first.argument == "__file__" else first, *argument[1:]]
    mark = Step("LOAD_CONST", _AS_PATH, 1), Step(*_DIVISION, -1)
    if argument[0].name == "LOAD_CONST":
        return [Step("LOAD_FAST", _LITERALS, 1), *argument, Step(*_DIVISION, -1), *mark]
    return [*argument, *mark]


def _joined(steps: list[Step], at: int) -> tuple[str, Step, Step]:
    """Returns what `/` joins to the value that a step loads, the next step, and the one that takes it."""
    below, height, step = "", 0, steps[at]
    operand: list[Step] = []
    for step, then in pairwise([*steps[at + 1 :], steps[0]]):
        height += step.effect
        if step[:2] == _DIVISION and operand and not height:
            texts = [each.argument if each.name == "LOAD_CONST" else "" for each in operand]
            pattern = f"{texts[0]}*{texts[-2]}" if operand[-1].name == "BUILD_STRING" else "*"
            below, operand = (
                os.path.join(below, str(texts[0] if len(texts) == 1 and texts[0] else pattern)),
                [],
            )
        elif step[:2] == ("LOAD_ATTR", "parent") and not operand:
            below = os.path.join(below, os.pardir)
        elif step.name == "LOAD_ATTR" and step.argument.startswith("with_") and not operand:
            end = then.argument if (step.argument, then.name) == ("with_suffix", "LOAD_CONST") else ""
            return os.path.join(below, os.pardir, f"**{end}"), step, step  # any such file beside it
        elif height > 0 and (operand or step.name != "LOAD_ATTR"):
            operand.append(step)
        else:
            break
    return below, (operand or [step])[0], step


def _passed_as(steps: list[Step], start: int, end: int) -> str:
    """Returns a text such as `save(0)`, if the path from `start` to `end` is an argument of a global."""
    height = 0  # of the later arguments
    for step in steps[end:]:
        if step.target is not None or step.name == "KW_NAMES":
            break
        if step.name == "CALL" and step.argument > height:
            position = step.argument - height - 1
            earlier, callee = steps[start - position : start + 1], steps[max(start - position - 1, 0)]
            is_plain = all(each.name in _PLAIN for each in earlier) and callee.name == "LOAD_GLOBAL"
            return f"{callee.argument}({position})" if is_plain else ""
        if (height := height + step.effect) <= 0:
            break
    return ""


def _action(callee: Step, after: list[Step], taker: Step) -> str:
    following = after[0]
    mode = after[-1] if following.argument == "open" else following if callee.argument == "open" else None
    if mode and mode.name == "LOAD_CONST" and re.fullmatch("[aw][bt]?", str(mode.argument)):
        return _APPENDS if "a" in mode.argument else _WRITES
    if following.name == "LOAD_ATTR" and following.argument in _ACTIONS:
        return _ACTIONS[following.argument]
    attributes = [each.argument for each in (callee, following) if each.name == "LOAD_ATTR"]
    if any(each.startswith(WRITERS) for each in attributes):
        return _WRITES
    if callee[:2] == ("LOAD_GLOBAL", "open"):
        return _OPENS
    if callee.argument in ("relative_to", "is_relative_to"):
        return _OTHER
    return _INDEXES if taker[:2] in _SUBSCRIPTS and following.name != "LOAD_ATTR" else _READS
