"""Finds what a code object names, and hashes what it does, whatever the layout of its source.

Source would be simpler to compare, but it may have been edited since the import, and a notebook's function
on a worker, or one from `exec`, has none.
"""

import dis
import os
import re
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType
from typing import Any, NamedTuple

from .spelling import digest, spell

_IDLE = {"NOP", "EXTENDED_ARG", "RESUME", "PRECALL", "PUSH_NULL", "NOT_TAKEN", "CACHE"}
_GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
# Which of these the compiler takes depends on line breaks, or on what else is in the module or cell.
_SAME = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_CHECK": "LOAD_FAST"}
_OPPOSITES = {"POP_JUMP_IF_TRUE": "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
_PAIRS = {"LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"}
_KEEPING = {"JUMP_IF_FALSE_OR_POP": "FALSE", "JUMP_IF_TRUE_OR_POP": "TRUE"}
IMPORTERS = ("import_module", "__import__")
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_LOADS = {*_GLOBAL_LOADS, "LOAD_FAST", "LOAD_DEREF", "LOAD_ATTR"}
# How the functions of Polars, Arrow, DuckDB and the like begin. They open files unseen by the audit hook.
_READERS = ("read_", "scan_", "ParquetFile")
_WRITERS = ("write", "sink_", "to_", "save")
_STATEMENT_ENDS = ("POP_", "STORE_", "RETURN_")
_DIVISION = ("BINARY_OP", 11)
_SUBSCRIPTS = (("BINARY_SUBSCR", None), ("BINARY_OP", 26))
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CALLING_FLAGS = 0x2AC  # *args, **kwargs, generator, coroutine, async generator


class Operation(NamedTuple):
    name: str
    argument: Any
    target: int | None  # where it may jump to
    handler: int | None


class PathRead(NamedTuple):
    """The first argument of a reader, as in `read_csv(settings.data / "rates.csv")`."""

    reader: str
    name: str  # of the variable, attribute or key
    below: str  # the constants that are joined to it
    is_alone: bool  # nothing follows that could pick a file from a folder


class Names(NamedTuple):
    """What a function names, with the lambdas, functions and classes that are written inside it."""

    globals: list[str]
    words: list[str]  # its globals, attributes and imports
    texts: list[str]  # the constants that could be the name of a module or of an environment variable
    imports: list[tuple[int, str]]  # the level and the name of each module that it may import
    variables_set: set[str]  # the globals and closure variables that it assigns
    attributes_set: set[str]
    passed_on: set[str]  # the names that it uses otherwise than to get at an attribute
    beginnings: list[str]  # of the names that it computes for `import_module`
    prose: list[str]  # all its text constants
    paths_read: set[PathRead]
    written: set[str]  # the names and texts in the arguments of writers


@lru_cache(maxsize=4096)
def names_in(function: CodeType) -> Names:
    found, codes = Names([], [], [], [], set(), set(), set(), [], [], set(), set()), [function]
    renamed = []  # by `import ... as`
    asked_for = []  # the constant that each call of `import_module` begins with, or None
    for code in codes:
        constants = list(code.co_consts)
        for each in constants:
            constants += (
                each if type(each) is tuple else sorted(each, key=repr) if type(each) is frozenset else ()
            )
        codes += [each for each in constants if type(each) is CodeType]
        found.words.extend(code.co_names)
        found.prose.extend(each for each in constants if type(each) is str)
        steps = [step for step in _steps_of(code) if step.name not in _IDLE and step.name != "COPY"]
        for at, ((action, name, *_), following) in enumerate(pairwise(steps)):
            if action in _LOADS and following.name not in ("LOAD_ATTR", "STORE_ATTR"):
                found.passed_on.add(name)
            if action.startswith("IMPORT_") and following.name.startswith("STORE_"):
                renamed.append((str(name).rpartition(".")[2], following.argument))
            if action in _LOADS and name in IMPORTERS:
                asked_for.append(text := following.argument if following.name == "LOAD_CONST" else None)
                if type(text) is str and not steps[at + 2].name.startswith(("CALL", "LOAD_CONST")):
                    found.beginnings.append(text)
            if action in _LOADS and name.startswith(_READERS) and following.name in _LOADS:
                found.paths_read.add(_path_read(steps, at))
            if action in _LOADS and name.startswith(_WRITERS):
                rest = takewhile(lambda step: not step.name.startswith(_STATEMENT_ENDS), steps[at + 1 :])
                found.written.update(step.argument for step in rest if type(step.argument) is str)
            if action in _GLOBAL_LOADS:
                found.globals.append(name)
            elif action == "STORE_GLOBAL" or (action == "STORE_DEREF" and name in function.co_freevars):
                found.variables_set.add(name)
            elif action == "STORE_ATTR":
                found.attributes_set.add(name)
            elif action == "IMPORT_NAME":
                level, members = steps[at - 2].argument, steps[at - 1].argument or ()
                prefix = f"{name}." if name else ""
                modules = (name.partition(".")[0], name, *(prefix + each for each in members))
                found.imports.extend((level, each) for each in modules)
    found.passed_on.update([name for name, alias in renamed if alias in found.passed_on])
    found.texts.extend(filter(is_dotted_name, found.prose))
    # To import a script runs it, so other texts are taken for modules only if a call leaves its own open.
    found.imports.extend((0, text) for text in found.texts if text in asked_for or None in asked_for)
    if not {"query", "eval"}.isdisjoint(found.words):  # pandas looks up `@name` among its caller's globals
        found.globals.extend(re.findall(r"(?<!\w)@(\w+)", " ".join(found.prose)))
    return found


def _path_read(steps: list[Operation], at: int) -> PathRead:
    reader = steps[at].argument
    at += 2 if steps[at + 1].argument == "str" else 1
    name, below = steps[at].argument, ""
    for step, following in pairwise(steps[at + 1 :]):
        if step.name == "LOAD_ATTR" or (step.name == "LOAD_CONST" and following[:2] in _SUBSCRIPTS):
            name = step.argument
        elif step.name == "LOAD_CONST" and following[:2] == _DIVISION:
            below = os.path.join(below, str(step.argument))
        elif step[:2] not in (_DIVISION, *_SUBSCRIPTS):
            return PathRead(reader, str(name), below, step.name == "CALL")
    return PathRead(reader, str(name), below, False)


def is_dotted_name(text: str) -> bool:
    return text.replace(".", "_").isidentifier()


def _steps_of(code: CodeType) -> list[Operation]:
    """Returns the instructions. Jumps lead to positions in this list."""
    bytecode = dis.Bytecode(code)
    handlers = {
        offset: entry.target
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }
    steps: list[Operation] = []
    positions = {}
    for each in bytecode:
        positions[each.offset], handler = len(steps), handlers.get(each.offset)
        name = each.opname.replace("_BORROW", "").replace("FORWARD_IF", "IF").replace("BACKWARD_IF", "IF")
        if name in _PAIRS:
            halves = zip(name.split("_")[::2], each.argval, strict=True)
            steps += [Operation(f"{action}_FAST", variable, None, handler) for action, variable in halves]
            continue
        target = each.argval if each.opcode in _JUMPS else None
        argument = code.co_consts[each.arg or 0] if each.opcode in dis.hasconst else each.argval
        if (name, argument) == ("STORE_NAME", "__firstlineno__"):  # a class's body, since Python 3.13
            steps[-1] = steps[-1]._replace(name="LOAD_CONST", argument=None)
        steps.append(Operation(_SAME.get(name, name), argument if target is None else None, target, handler))
    return [
        step._replace(target=positions.get(step.target), handler=positions.get(step.handler))  # type: ignore[arg-type]
        for step in steps
    ]


@lru_cache(maxsize=4096)
def code_digest(code: CodeType) -> str:
    """Hashes the code along its flow of control, so that neither the order of blocks nor jumps count."""
    steps = _steps_of(code)
    numbers: dict[object, int] = {}
    order: list[int] = []

    def number(at: int | None) -> int | None:
        if at is None or (at := _landing(steps, at)) is None:
            return None
        identity = _tail(steps, at) or at
        if identity not in numbers:
            numbers[identity] = len(order)
            order.append(at)
        return numbers[identity]

    number(0)
    lines = []
    for at in order:
        name, argument, target, handler = steps[at]
        name, target = _threaded(steps, name, target)
        following = None if name in _ENDS else at + 1
        if name in _OPPOSITES:
            name, following, target = _OPPOSITES[name], target, following
        lines.append((name, _constant(argument), number(following), number(target), number(handler)))
    count = code.co_argcount + code.co_kwonlyargcount
    signature = code.co_varnames[:count], code.co_argcount, code.co_posonlyargcount
    return digest(repr((signature, code.co_flags & _CALLING_FLAGS, lines)))


def _constant(value: Any) -> str:
    return code_digest(value) if type(value) is CodeType else spell(value)


def _landing(steps: list[Operation], at: int) -> int | None:
    """Returns the first step from here that does something. None in `while True: pass`."""
    for _ in steps:
        if at >= len(steps):
            break
        if steps[at].name not in _IDLE and steps[at].name not in _GOTOS:
            return at
        target = steps[at].target
        at = at + 1 if target is None else target
    return None


def _tail(steps: list[Operation], at: int | None) -> tuple[Any, ...] | None:
    """Returns a short way to the end, which the compiler may have copied to each place that leads there."""
    tail: list[tuple[Any, ...]] = []
    while at is not None and len(tail) < 6 and steps[at].target is None:
        name, argument, _, handler = steps[at]
        tail.append((name, id(argument) if type(argument) is CodeType else spell(argument), handler))
        if name in _ENDS:
            return tuple(tail)
        at = _landing(steps, at + 1)
    return None


def _threaded(steps: list[Operation], name: str, target: int | None) -> tuple[str, int | None]:
    """Python 3.11 skips a second test of the same value in `a and b or c` only if it is on the same line."""
    while name in _KEEPING and target is not None and (at := _landing(steps, target)) is not None:
        then = steps[at]
        tested = _KEEPING.get(then.name) or then.name.removeprefix("POP_JUMP_IF_")
        if tested == _KEEPING[name]:
            name, target = then.name, then.target
        elif tested in _KEEPING.values():
            name, target = f"POP_JUMP_IF_{_KEEPING[name]}", at + 1
        else:
            break
    return name, target
