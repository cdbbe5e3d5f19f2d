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
from types import CodeType, MethodType, ModuleType
from typing import Any

from .bytecode import LOADS, Step, constants_in, steps_of
from .contents import ATOMS, attributes_of

Use = tuple[str, str]
"""A path, in which `*` stands for a computed part, and what the code does with it."""
_READS, _FINDS, _INDEXES, _OTHER = "may read it natively", "asks if it is there", "computes a key", "other"

MOST_FILES = 256  # beyond this many in one cache or in a step's data, their folders stand for them
_DIVISION = ("BINARY_OP", 11)
_SUBSCRIPTS = (("BINARY_SUBSCR", None), ("BINARY_OP", 26))
_WRITERS = ("write", "sink_", "save", "to_csv", "to_parquet", "to_json", "to_excel", "mkdir", "makedirs")
_ACTIONS = {
    **dict.fromkeys(("exists", "is_file", "is_dir"), _FINDS),
    **dict.fromkeys(("open", "read_text", "read_bytes", "touch", "unlink", "name", "stem", "suffix"), _OTHER),
    **dict.fromkeys(("get", "values", "items"), _INDEXES),
}
_LEAVES = {*ATOMS, ModuleType}
_LITERALS = "Path()"  # the name under which each `Path("text")` in the code is listed


class PathUses:
    """What some functions do with each variable, and with each `.attribute` or `.key`, if it is a path."""

    def __init__(self, functions: Iterable[CodeType], words: Collection[str]) -> None:
        """`words` are the globals and attributes that the functions name."""
        self._uses: dict[str, set[Use]] = {}
        for code in (each for function in functions for each in constants_in(function)):
            # The methods that a dataclass is given name all of its fields.
            if type(code) is CodeType and not (code.co_filename == "<string>" and code.co_name[:2] == "__"):
                for name, uses in _uses_in(code, code.co_name in words or code.co_name[0] in "<_").items():
                    self._uses[name] = self._uses.get(name, set()) | uses

    def paths_named(self, slots: Iterable[tuple[str, Any]]) -> set[Use]:
        """Returns the paths that the code makes of those in its globals and other data."""
        found = {(os.path.normpath(path), action) for path, action in self._uses.get(_LITERALS, ())}
        for label, value in slots:
            if label == "__pydantic_fields__":  # a step may make its settings when it runs
                found |= self.paths_named((name, field.default) for name, field in value.items())
            name = re.findall(r"\w*", label.strip("<>`"))[-2]
            names = [each for each in (name, f".{name}") if each in self._uses]
            for each in names or ([] if issubclass(type(value), dict | os.PathLike) else [""]):
                found.update(self.paths_in(each, value))
        if len(found) > MOST_FILES:
            return {(os.path.dirname(path.partition("*")[0]), action) for path, action in found}
        return found

    def paths_in(self, name: str, value: Any) -> Iterator[Use]:
        """Yields the paths that the code makes of those in a value.

        Of an object, only the attributes that the code names are looked at. So it is with a mapping's keys,
        unless the code names none of them, or computes one.
        """
        path_class = getattr(sys.modules.get("pathlib"), "PurePath", ())
        found, seen = [(name, value)], set()
        for name, value in found:
            kind, uses = type(value), self._uses.get(name, ())
            if issubclass(kind, path_class):
                for below, action in uses or [("", _READS if os.path.exists(value) else _OTHER)]:
                    yield os.path.normpath(os.path.join(value, below)), action
            # Read-only lists and mappings show paths as text, so the engine adds copies that have them.
            elif not (kind in _LEAVES or kind.__module__ == "loopledger" or id(value) in seen):
                seen.add(id(value))
                members = _members(value)
                named = [each for each in members if each[0] in self._uses or not each[0]]
                is_whole = issubclass(kind, dict) and (not named or ("", _INDEXES) in uses)
                found += members if is_whole else named


def files_behind(uses: Iterable[Use], arguments: list[Any]) -> Iterator[str]:
    """Yields the files and patterns that native code may read in a call with these arguments."""
    for path, action in (each for each in uses if each[1] in (_READS, _FINDS)):
        start, star, end = path.partition("*")
        # Where a variable completes the path to that of a file, that file is the one meant.
        picked = filter(os.path.exists, (start + text + end for text in _texts_in(arguments))) if star else ()
        for each in list(picked) or [start + star + os.path.basename(end.rpartition("*")[2])]:
            yield os.path.join(each, "*") if action == _READS and os.path.isdir(each or os.curdir) else each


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
def _uses_in(code: CodeType, is_called: bool) -> dict[str, set[Use]]:
    """Returns the uses in one function. A path that it returns is used only if the function `is_called`."""
    steps = [Step("", None, 0)] * 2
    for step in steps_of(code):
        before, last = steps[-2:]
        if step[:2] in _SUBSCRIPTS and last.name == "LOAD_CONST":  # a key is like an attribute
            steps[-1] = Step("LOAD_ATTR", str(last.argument), 0)
        elif step.name == "LOAD_CONST" and last[:2] == ("LOAD_ATTR", "get"):
            steps[-1] = Step("LOAD_ATTR", str(step.argument), last.effect + 1)
        elif step.name == "CALL" and last.name == "LOAD_CONST" and before.argument == "Path":
            del steps[-3 if before.name == "LOAD_ATTR" else -2 :]
            steps += Step("LOAD_FAST", _LITERALS, 1), last._replace(effect=1), Step(*_DIVISION, -1)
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
            found = {(below, _OTHER if is_unused else _action(steps[start - 1], following, taker))}
            if following.name == "STORE_FAST" and following.argument in uses:  # it gets another name
                found = {(os.path.join(below, more), action) for more, action in uses[following.argument]}
            uses[f".{name}" if kind == "LOAD_ATTR" else name] |= found
    return uses


def _joined(steps: list[Step], at: int) -> tuple[str, Step, Step]:
    """Returns what `/` joins to the value that a step loads, the next step, and the one that takes it."""
    below, height, step = "", 0, steps[at]
    operand: list[Step] = []
    for step in steps[at + 1 :]:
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
            return os.path.join(below, os.pardir, "**"), step, step  # as in `with_suffix`: any file beside it
        elif height > 0 and (operand or step.name != "LOAD_ATTR"):
            operand.append(step)
        else:
            break
    return below, (operand or [step])[0], step


def _action(callee: Step, following: Step, taker: Step) -> str:
    attributes = [each.argument for each in (callee, following) if each.name == "LOAD_ATTR"]
    if callee[:2] == ("LOAD_GLOBAL", "open") or any(a.startswith(_WRITERS) for a in attributes):
        return _OTHER
    if following.name == "LOAD_ATTR":
        return _ACTIONS.get(following.argument, _READS)
    return _INDEXES if taker[:2] in _SUBSCRIPTS else _READS
