"""Draws a workflow from a seed, as nested blocks that no library has had a say in."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from realistic.steps import FREE, INPUT_TYPES, KINDS

FEWEST_NODES, MOST_NODES = 3, 30
DEEPEST = 3
REQUIRED = object()

# Each is in loopledger's syntax, and in Python's. `{}` stands for the node, or for its outputs.
CHOICES = [
    [("{0}.urgent", "{0}['urgent']")],
    [
        (
            "{0}.confidence >= 0.5 && {0}.label != 'other'",
            "{0}['confidence'] >= 0.5 and {0}['label'] != 'other'",
        )
    ],
    [(f"{{0}}.label == {label!r}", f"{{0}}['label'] == {label!r}") for label in ("billing", "delivery")],
]
REPEATS = [
    ("{0}.score < 8", "{0}['score'] < 8"),
    ("{0}.verdict != 'accept'", "{0}['verdict'] != 'accept'"),
    ("{0}.score < 8 && len({0}.text) > 0", "{0}['score'] < 8 and len({0}['text']) > 0"),
]


@dataclass(frozen=True)
class Read:
    """A binding: the newest of its sources, each a node and a path, or the history of its one source."""

    sources: tuple[tuple[str, str], ...]
    default: Any = REQUIRED
    is_history: bool = False


@dataclass
class Step:
    id: str
    kind: str
    variables: dict[str, Any]
    """Each is a `Read` or a constant."""


@dataclass
class Split:
    """Arms between two steps. With conditions, one arm runs, and the last is the "else". Without, all do."""

    first: Step
    arms: list[list["Block"]]
    last: Step
    conditions: list[tuple[str, str]]


@dataclass
class Loop:
    first: Step
    body: list["Block"]
    last: Step
    condition: tuple[str, str]


@dataclass
class Program:
    input: str
    """The name by which its `Read`s know its input."""
    blocks: list["Block"]
    output: dict[str, Read]


@dataclass
class Call:
    """A child workflow, or with `items` an iterator, which gives each item to the program as `text`."""

    id: str
    program: Program
    variables: dict[str, Read]
    items: Read | None


Block = Step | Split | Loop | Call
Scope = list[tuple[str, str, str]]
"""The node, path and type of each value that is sure to be there, oldest first."""


def nodes_in(blocks: list[Block]) -> Iterator[Step | Call]:
    """The nodes of one graph, without those of the programs that it calls."""
    for block in blocks:
        match block:
            case Split():
                yield from nodes_in([block.first, *(part for arm in block.arms for part in arm), block.last])
            case Loop():
                yield from nodes_in([block.first, *block.body, block.last])
            case _:
                yield block


def programs_in(program: Program) -> Iterator[Program]:
    yield program
    for node in nodes_in(program.blocks):
        if isinstance(node, Call):
            yield from programs_in(node.program)


def _read(node: str, path: str, **how: Any) -> Read:
    return Read(((node, path),), **how)


@dataclass
class _Author:
    """Each method that takes a `size` makes exactly that many nodes, and adds what they give to the scope."""

    random: random.Random
    kinds: list[str]
    ids: Iterator[str] = field(default_factory=lambda: (f"n{number}" for number in range(MOST_NODES)))

    def pick(self, scope: Scope, type: str) -> Read:
        """Mostly the newest value of the type."""
        found = [(node, path) for node, path, given in scope if given == type]
        return _read(*(found[-1] if self.random.random() < 0.75 else self.random.choice(found)))

    def step(self, scope: Scope, kind: str, id: str | None = None, **variables: Any) -> Step:
        picked = {name: self.pick(scope, type) for name, type in KINDS[kind].takes.items()}
        step = Step(id or next(self.ids), kind, picked | variables)
        scope += [(step.id, path, type) for path, type in KINDS[kind].gives.items()]
        return step

    def free_step(self, scope: Scope) -> Step:
        types = {type for _, _, type in scope}
        kind = self.random.choice([kind for kind in self.kinds if {*FREE[kind].takes.values()} <= types])
        if kind == "Collector":
            # Two in parallel arms would see each other's calls in either order.
            self.kinds.remove(kind)
        return self.step(scope, kind)

    def blocks(self, scope: Scope, size: int, depth: int) -> list[Block]:
        blocks: list[Block] = []
        # Each with its fewest nodes, and how often it is drawn.
        shapes = [(self.loop, 2, 4), (self.choice, 4, 3), (self.fork, 4, 1), (self.iterator, 4, 1.5)]
        shapes.append((self.child, 3, 1))
        while size:
            fitting = [shape for shape in shapes if shape[1] <= size and depth < DEEPEST]
            if fitting and self.random.random() < 0.5:
                [(shape, fewest, _)] = self.random.choices(fitting, [weight for _, _, weight in fitting])
                taken = self.random.randint(fewest, min(size, 14))
                blocks += shape(scope, taken, depth + 1)
            else:
                taken = 1
                blocks.append(self.free_step(scope))
            size -= taken
        return blocks

    def arms(self, scope: Scope, number: int, size: int, depth: int) -> tuple[list[list[Block]], list[str]]:
        """The arms, and the node that gives each one's `text`."""
        cuts = [0, *sorted(self.random.sample(range(1, size), number - 1)), size]
        arms, ends = [], []
        for start, end in pairwise(cuts):
            own = [*scope]
            blocks = self.blocks(own, end - start - 1, depth)
            last = self.step(own, self.random.choice(["clean", "draft", "ask"]))
            arms.append([*blocks, last])
            ends.append(last.id)
        return arms, ends

    def choice(self, scope: Scope, size: int, depth: int) -> list[Block]:
        first = self.step(scope, "classify")
        conditions = self.random.choice([choice for choice in CHOICES if len(choice) < size - 2])
        arms, ends = self.arms(scope, len(conditions) + 1, size - 2, depth)
        last = self.step(scope, "merge", text=Read(tuple((end, "text") for end in ends)))
        return [Split(first, arms, last, conditions)]

    def fork(self, scope: Scope, size: int, depth: int) -> list[Block]:
        first = self.free_step(scope)
        arms, ends = self.arms(scope, self.random.randint(2, min(4, size - 2)), size - 2, depth)
        return [Split(first, arms, self.step(scope, "join", **{end: _read(end, "text") for end in ends}), [])]

    def loop(self, scope: Scope, size: int, depth: int) -> list[Block]:
        head, tail = next(self.ids), next(self.ids)
        # The first round's text is made just before the loop, so that a loop inside another starts afresh.
        before = [self.step(scope, "clean")] if size > 2 else []
        text = Read(((tail, "text"), (before[0].id, "text"))) if before else self.pick(scope, "text")
        reads_history = self.random.random() < 0.5
        remarks = _read(tail, "remark", **({"is_history": True} if reads_history else {"default": ""}))
        first = self.step(scope, "revise", head, text=text, remarks=remarks)
        is_summarized = size > 3 and self.random.random() < 0.4
        body = self.blocks(scope, size - 2 - len(before) - is_summarized, depth)
        rounds = self.random.randint(2, 12 if depth == 1 else 4)
        last = self.step(scope, "review", tail, round=_read(tail, "round", default=0), rounds=rounds)
        drafts = _read(head, "text", is_history=True)
        after = [self.step(scope, "summarize", texts=drafts)] if is_summarized else []
        return [*before, Loop(first, body, last, self.random.choice(REPEATS)), *after]

    def call(self, scope: Scope, size: int, depth: int, items: Read | None) -> Call:
        id = next(self.ids)
        types = {"n": "number", "text": "text"}
        variables = {name: self.pick(scope, types[name]) for name in (["n"] if items else types)}
        return Call(id, self.program(f"{id}_input", types, size - 1, depth), variables, items)

    def child(self, scope: Scope, size: int, depth: int) -> list[Block]:
        call = self.call(scope, size, depth, None)
        scope += [(call.id, "text", "text"), (call.id, "number", "number")]
        return [call]

    def iterator(self, scope: Scope, size: int, depth: int) -> list[Block]:
        has_items = any(type == "texts" for _, _, type in scope)
        before = [self.step(scope, "split")] if size > 4 or not has_items else []
        call = self.call(scope, size - 1 - len(before), depth, self.pick(scope, "texts"))
        return [*before, call, self.step(scope, "gather", results=_read(call.id, "results"))]

    def program(self, input: str, types: dict[str, str], size: int, depth: int) -> Program:
        """Its last node is the response, which gives the newest text and number."""
        scope = [(input, path, type) for path, type in types.items()]
        blocks = self.blocks(scope, size - 1, depth) if size > 1 else []
        output = {type: _read(node, path) for node, path, type in scope if type in ("text", "number")}
        return Program(input, blocks, output)


def program_of(seed: int) -> Program:
    """The same seed always gives the same workflow, of 3 to 30 nodes with those of its children."""
    chance = random.Random(seed)
    size = chance.randint(FEWEST_NODES, MOST_NODES)
    return _Author(chance, [*FREE]).program("input", INPUT_TYPES, size, 0)
