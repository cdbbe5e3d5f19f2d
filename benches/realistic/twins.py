"""Writes a program as Python source, so that a twin interprets nothing that its user would have written out.

A twin keeps only the values that something reads, each under one name, which all its sources write. It runs
parallel arms in turn, and a child's nodes are nodes of the one graph.
"""

import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from realistic import steps
from realistic.definitions import TONE
from realistic.programs import REQUIRED, Block, Call, Loop, Program, Read, Split, Step, nodes_in, programs_in

END = "end"


def _variables(step: Step | Call) -> dict[str, Any]:
    if isinstance(step, Step) and step.kind == "reword":
        return step.variables | {"tone": TONE, "attempt": Read(((step.id, "attempt"),), default=0)}
    return step.variables


def _reads_in(program: Program) -> Iterator[Read]:
    yield from program.output.values()
    for node in nodes_in(program.blocks):
        reads = [*_variables(node).values(), getattr(node, "items", None)]
        yield from (read for read in reads if isinstance(read, Read))


class _Statements:
    """The lines that all twins share. `spelling` turns a value's name into the place where it is kept."""

    def __init__(self, program: Program, spelling: str) -> None:
        self.program, self.place = program, spelling.format
        programs = [*programs_in(program)]
        reads = dict.fromkeys(read for part in programs for read in _reads_in(part))
        self.places = {read: self.place(f"v{number}") for number, read in enumerate(reads)}
        nodes = [node for part in programs for node in nodes_in(part.blocks)]
        self.kinds = {node.id: node.kind for node in nodes if isinstance(node, Step)}

    def mapping(self, reads: dict[str, Read], **more: str) -> str:
        entries = {name: self.places[read] for name, read in reads.items()} | more
        return f"{{{', '.join(f'{name!r}: {value}' for name, value in entries.items())}}}"

    def keep(self, node: str, outputs: str) -> list[str]:
        lines = [f"out = {outputs}"]
        for read, place in self.places.items():
            for path in (path for source, path in read.sources if source == node):
                if not path or self.kinds.get(node) == "measure":
                    value = "out"
                elif self.kinds.get(node) in ("open_ticket", "escalate"):
                    value = f"out.{path}"
                else:
                    value = "out" + "".join(f"[{key!r}]" for key in path.split("."))
                lines.append(f"{place}.append({value})" if read.is_history else f"{place} = {value}")
        return lines

    def enter(self, program: Program, input: str) -> list[str]:
        lines = self.keep(program.input, input)
        for read in dict.fromkeys(_reads_in(program)):
            if read.is_history or read.default is not REQUIRED:
                lines.append(f"{self.places[read]} = {[] if read.is_history else read.default!r}")
        if program is self.program and "Collector" in self.kinds.values():
            lines.append(f"{self.place('collector')} = Collector()")
        return lines

    def step(self, step: Step) -> list[str]:
        function = {"reword": "reword_without_ctx", "Collector": self.place("collector")}.get(
            step.kind, step.kind
        )
        arguments = (
            f"{name}={self.places[value] if isinstance(value, Read) else repr(value)}"
            for name, value in _variables(step).items()
        )
        return self.keep(step.id, f"{function}({', '.join(arguments)})")


def _indented(lines: list[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def _defined(parameters: str, lines: list[str], **names: Any) -> Callable[..., Any]:
    namespace = vars(steps) | names
    exec("\n".join([f"def twin({parameters}):", *_indented(lines)]), namespace)
    return namespace["twin"]


def _bare_lines(write: _Statements, blocks: list[Block]) -> Iterator[str]:
    def inside(blocks: list[Block]) -> list[str]:
        return _indented([*_bare_lines(write, blocks)])

    for block in blocks:
        match block:
            case Step():
                yield from write.step(block)
            case Split(conditions=[]):
                yield from _bare_lines(
                    write, [block.first, *(b for arm in block.arms for b in arm), block.last]
                )
            case Split():
                yield from write.step(block.first)
                for number, (_, condition) in enumerate(block.conditions):
                    yield f"{'elif' if number else 'if'} {condition.format('out')}:"
                    yield from inside(block.arms[number])
                yield from ["else:", *inside(block.arms[-1]), *write.step(block.last)]
            case Loop():
                yield from ["while True:", *inside([block.first, *block.body, block.last])]
                yield f"    if not ({block.condition[1].format('out')}): break"
            case Call(items=None):
                yield from write.enter(block.program, write.mapping(block.variables))
                yield from _bare_lines(write, block.program.blocks)
                yield from write.keep(block.id, write.mapping(block.program.output))
            case Call():
                yield from [f"{block.id} = []", f"for item in {write.places[block.items]}:"]
                yield from _indented(write.enter(block.program, write.mapping(block.variables, text="item")))
                yield from inside(block.program.blocks)
                yield f"    {block.id}.append({write.mapping(block.program.output)})"
                yield from write.keep(block.id, f"{{'results': {block.id}}}")


def bare_twin(program: Program, **names: Any) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """One function of loops, `if`s and local variables. `names` replace those of `steps`."""
    write = _Statements(program, "{}")
    body = [*write.enter(program, "input"), *_bare_lines(write, program.blocks)]
    return _defined("input", [*body, f"return {write.mapping(program.output)}"], **names)


@dataclass
class Station:
    """A node of a state machine. Its lines change the dict `s`, and return the name of the next station."""

    name: str
    lines: list[str]
    targets: list[str]

    def function(self, parameters: str = "s") -> Callable[..., str]:
        return _defined(parameters, self.lines)

    def changed(self) -> list[str]:
        """The keys of `s` that it may assign, append to or call."""
        return sorted({*re.findall(r"s\['(\w+)'\](?: = |\.append|\()", "\n".join(self.lines))})


def _entry(blocks: list[Block], otherwise: str) -> str:
    return next((node.id for node in nodes_in(blocks)), otherwise)


def _stations(write: _Statements, blocks: list[Block], after: str) -> Iterator[Station]:
    def station(name: str, lines: list[str], otherwise: str, *ways: tuple[str, str]) -> Station:
        choices = [f"if {condition}: return {target!r}" for condition, target in ways]
        return Station(
            name, [*lines, *choices, f"return {otherwise!r}"], [*(to for _, to in ways), otherwise]
        )

    for number, block in enumerate(blocks):
        following = _entry(blocks[number + 1 :], after)
        match block:
            case Step():
                yield station(block.id, write.step(block), following)
            case Split(conditions=[]):
                inline = [block.first, *(b for arm in block.arms for b in arm), block.last]
                yield from _stations(write, inline, following)
            case Split():
                *entries, otherwise = [_entry(arm, "") for arm in block.arms]
                ways = zip((python.format("out") for _, python in block.conditions), entries, strict=True)
                yield station(block.first.id, write.step(block.first), otherwise, *ways)
                for arm in block.arms:
                    yield from _stations(write, arm, block.last.id)
                yield from _stations(write, [block.last], following)
            case Loop():
                yield from _stations(write, [block.first, *block.body], block.last.id)
                again = (block.condition[1].format("out"), block.first.id)
                yield station(block.last.id, write.step(block.last), following, again)
            case Call():
                child, done = block.program, f"{block.id}_done"
                entry, output = _entry(child.blocks, done), write.mapping(child.output)
                if block.items:
                    items, results = write.places[block.items], write.place(block.id)
                    enter = write.enter(
                        child, write.mapping(block.variables, text=f"{items}[len({results})]")
                    )
                    go_on = [f"if len({results}) < len({items}):", *_indented([*enter, f"return {entry!r}"])]
                    leave = write.keep(block.id, f"{{'results': {results}}}")
                    lines = [f"{results}.append({output})", *go_on, *leave, f"return {following!r}"]
                    enter, last = [f"{results} = []", *enter], Station(done, lines, [entry, following])
                else:
                    enter = write.enter(child, write.mapping(block.variables))
                    last = station(done, write.keep(block.id, output), following)
                yield station(block.id, enter, entry)
                yield from _stations(write, child.blocks, done)
                yield last


def machine_twin(program: Program) -> tuple[Callable[[dict[str, Any]], dict[str, Any]], list[Station]]:
    """A function from the input to the first state, and one station for each of the workflow's nodes.

    The first station starts. The last one puts the result under "output" and returns `END`. An iterator
    and a child have a station where they begin, and one for their response.
    """
    write = _Statements(program, "s[{!r}]")
    done = Station("done", [f"s['output'] = {write.mapping(program.output)}", f"return {END!r}"], [])
    first_state = _defined("input", ["s = {}", *write.enter(program, "input"), "return s"])
    return first_state, [*_stations(write, program.blocks, done.name), done]


def pocketflow_twin(program: Program) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A `Node` class for each node. All its work is in `post`, which is quicker than three methods."""
    # Training a build needs no peer.
    from pocketflow import Flow, Node

    first_state, stations = machine_twin(program)
    nodes = {
        station.name: type(station.name, (Node,), {"post": station.function("self, s, prepared, result")})()
        for station in stations
    }
    for station in stations:
        for target in station.targets:
            nodes[station.name] - target >> nodes[target]
    flow = Flow(nodes[stations[0].name])

    def run(input: dict[str, Any]) -> dict[str, Any]:
        shared = first_state(input)
        flow.run(shared)
        return shared["output"]

    return run
