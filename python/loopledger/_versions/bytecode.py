"""Finds what a code object names, and hashes what it does, whatever the layout of its source.

Source would be simpler to compare, but it may have been edited since the import, and a notebook's function
on a worker, or one from `exec`, has none.
"""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from .spelling import digest, spell

GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
LOADS = {*GLOBAL_LOADS, "LOAD_FAST", "LOAD_DEREF", "LOAD_ATTR"}
_IDLE = {"NOP", "EXTENDED_ARG", "RESUME", "PRECALL", "PUSH_NULL", "NOT_TAKEN"}
_GOTOS = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
# Which of these the compiler takes depends on line breaks, or on what else is in the module or cell.
_SAME = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_CHECK": "LOAD_FAST"}
_PAIRS = {"LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"}
_KEEPING = {"JUMP_IF_FALSE_OR_POP": "FALSE", "JUMP_IF_TRUE_OR_POP": "TRUE"}
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CALLING_FLAGS = 0x2AC  # *args, **kwargs, generator, coroutine, async generator


class Step(NamedTuple):
    """One instruction."""

    name: str
    argument: Any
    effect: int  # on the height of the stack
    target: int | None = None  # the position of the step that it may jump to
    handler: int | None = None


class Names(NamedTuple):
    """What a function names, with the lambdas, functions and classes that are written inside it."""

    globals: list[str]
    words: list[str]  # its globals, attributes and imports
    texts: list[str]  # its text constants
    imports: list[tuple[int, str | None]]  # each module's level and name, or None if the name is computed
    variables_set: set[str]  # the globals and closure variables that it assigns
    attributes_set: set[str]
    passed_on: set[str]  # the names that it uses otherwise than to get at an attribute


def constants_in(code: CodeType) -> Iterator[Any]:
    """Yields the code and its constants, at any depth."""
    found: list[Any] = [code]
    for each in found:
        yield each
        inner = each.co_consts if type(each) is CodeType else each if type(each) is tuple else ()
        found += sorted(each, key=repr) if type(each) is frozenset else inner


@lru_cache(maxsize=4096)
def names_in(function: CodeType) -> Names:
    constants = list(constants_in(function))
    found = Names([], [], [each for each in constants if type(each) is str], [], set(), set(), set())
    aliases = []
    for code in (each for each in constants if type(each) is CodeType):
        found.words.extend(code.co_names)
        steps = [step for step in steps_of(code) if step.name != "COPY"]
        for at, ((action, name, *_), following) in enumerate(pairwise(steps)):
            if action in LOADS and following.name not in ("LOAD_ATTR", "STORE_ATTR"):
                found.passed_on.add(name)
            if action.startswith("IMPORT_") and following.name.startswith("STORE_"):
                aliases.append((name.rpartition(".")[2], following.argument))
            if action in LOADS and name in ("import_module", "__import__"):
                is_constant = following.name == "LOAD_CONST" and steps[at + 2].name == "CALL"
                found.imports.append((0, following.argument if is_constant else None))
            if action in GLOBAL_LOADS:
                found.globals.append(name)
            elif action == "STORE_GLOBAL" or (action == "STORE_DEREF" and name in function.co_freevars):
                found.variables_set.add(name)
            elif action == "STORE_ATTR":
                found.attributes_set.add(name)
            elif action == "IMPORT_NAME":
                level, members = steps[at - 2].argument, steps[at - 1].argument or ()
                modules = (name.partition(".")[0], name, *(f"{name}.{each}".lstrip(".") for each in members))
                found.imports.extend((level, each) for each in modules)
    found.passed_on.update([name for name, alias in aliases if alias in found.passed_on])
    return found


@lru_cache(maxsize=1024)
def steps_of(code: CodeType) -> list[Step]:
    """Returns the instructions that do something, under names that don't depend on the layout."""
    bytecode: Any = dis.Bytecode(code)
    handlers = {at: each.target for each in bytecode.exception_entries for at in range(each.start, each.end)}
    steps: list[Step] = []
    positions: dict[int | None, int] = {}
    idle_effect = 0
    for each in bytecode:
        positions[each.offset], handler = len(steps), handlers.get(each.offset)
        name = each.opname.replace("_BORROW", "").replace("FORWARD_IF", "IF").replace("BACKWARD_IF", "IF")
        effect, idle_effect = idle_effect + dis.stack_effect(each.opcode, each.arg), 0
        if name in _IDLE:
            idle_effect = effect
        elif name in _PAIRS:
            for action, variable in zip(name.split("_")[::2], each.argval, strict=True):
                steps.append(Step(f"{action}_FAST", variable, 1 if action == "LOAD" else -1, None, handler))
        elif each.opcode in _JUMPS:
            steps.append(Step(name, None, effect, each.argval, handler))
        elif (name, each.argval) == ("STORE_NAME", "__firstlineno__"):  # a class's body, since Python 3.13
            steps.pop()
        else:
            argument = code.co_consts[each.arg] if each.opcode in dis.hasconst else each.argval
            steps.append(Step(_SAME.get(name, name), argument, effect, None, handler))
    return [s._replace(target=positions.get(s.target), handler=positions.get(s.handler)) for s in steps]


@lru_cache(maxsize=4096)
def code_digest(code: CodeType) -> str:
    steps, lines = steps_of(code), []
    for name, argument, _, target, handler in steps:
        constant = code_digest(argument) if type(argument) is CodeType else spell(argument)
        lines.append((*_final_jump(steps, name, target), constant, handler))
    count = code.co_argcount + code.co_kwonlyargcount
    signature = code.co_varnames[:count], code.co_argcount, code.co_posonlyargcount
    return digest(repr((signature, code.co_flags & _CALLING_FLAGS, lines)))


def _final_jump(steps: list[Step], name: str, target: int | None) -> tuple[str, int | None]:
    """Follows a jump through the jumps that it leads to, which the compiler does only within one line."""
    for _ in steps:  # `while True: pass` has no end
        if target is None or target == len(steps):
            break
        then = steps[target]
        tested = _KEEPING.get(then.name) or then.name.removeprefix("POP_JUMP_IF_")
        if then.name in _GOTOS:
            target = then.target
        elif tested == _KEEPING.get(name):
            name, target = then.name, then.target
        elif name in _KEEPING and tested in _KEEPING.values():
            name, target = f"POP_JUMP_IF_{_KEEPING[name]}", target + 1
        else:
            break
    return "JUMP" if name in _GOTOS else name, target
