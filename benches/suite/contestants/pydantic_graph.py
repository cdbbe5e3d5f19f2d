"""pydantic-graph, which is async throughout, with instrumentation and name inference off.

Loops use node classes, which are quicker than steps with a decision. Fan-outs use `map` and a join.
"""

from __future__ import annotations

import functools
import operator
import types
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from pydantic_graph import BaseNode, End, GraphBuilder, reduce_sum

from suite import generated, work


@dataclass
class Count(BaseNode[None, int, int]):
    n: int

    async def run(self, ctx) -> Count | End[int]:
        n = self.n + 1
        return Count(n) if n < ctx.deps else End(n)


@dataclass
class CountSeen(BaseNode[None, int, int]):
    seen: list[int]

    async def run(self, ctx) -> CountSeen | End[int]:
        n = len(self.seen) + 1
        self.seen.append(n)
        return CountSeen(self.seen) if n < ctx.deps else End(n)


@dataclass
class AgentNode(BaseNode[None, int, int]):
    values: dict[str, Any]


class Model(AgentNode):
    async def run(self, ctx) -> Search | Lookup:
        values = self.values
        values.update(work.model(values["turn"], values["observation"]))
        return Search(values) if values["tool"] == "search" else Lookup(values)


class Search(AgentNode):
    async def run(self, ctx) -> Merge:
        self.values.update(work.search(self.values["calls"]))
        return Merge(self.values)


class Lookup(AgentNode):
    async def run(self, ctx) -> Merge:
        self.values.update(work.lookup(self.values["calls"]))
        return Merge(self.values)


class Merge(AgentNode):
    async def run(self, ctx) -> Model | End[int]:
        values = self.values
        values.update(work.merge(values["text"], values["hits"], values["points"]))
        return Model(values) if values["turn"] < ctx.deps else End(values["points"])


def _builder():
    return GraphBuilder(input_type=object, deps_type=int, output_type=int, auto_instrument=False)


def _job(builder, inputs, limit=0):
    graph = builder.build()

    async def job():
        return await graph.run(inputs=inputs(), deps=limit, infer_name=False)

    return job


def _of_nodes(*classes):
    builder = _builder()
    builder.add(*map(builder.node, classes), builder.edge_from(builder.start_node).to(classes[0]))
    return builder


def counting_loop(steps):
    return _job(_of_nodes(Count), lambda: Count(0), steps)


async_loop = counting_loop


def history_loop(rounds):
    return _job(_of_nodes(CountSeen), lambda: CountSeen([]), rounds)


def agent_loop(rounds):
    builder = _of_nodes(Model, Search, Lookup, Merge)
    return _job(builder, lambda: Model({"turn": 0, "observation": "", "points": 0}), rounds)


def five_nodes(runs):
    async def add_one(ctx):
        return ctx.inputs + 1

    builder = _builder()
    steps = [builder.step(add_one, node_id=f"s{number}") for number in range(5)]
    for source, target in pairwise([builder.start_node, *steps, builder.end_node]):
        builder.add_edge(source, target)
    graph = builder.build()

    async def job():
        n = 0
        for _ in range(runs):
            n = await graph.run(inputs=n, deps=0, infer_name=False)
        return n

    return job


def _fan_out(width, function):
    builder = _builder()
    branch, join = builder.step(function), builder.join(reduce_sum, initial=0)
    builder.add_mapping_edge(builder.start_node, branch)
    builder.add_edge(branch, join)
    builder.add_edge(join, builder.end_node)
    return _job(builder, lambda: range(width))


def fan_out(width):
    async def double(ctx):
        return work.double(ctx.inputs)

    return _fan_out(width, double)


def async_fan_out(width):
    async def double(ctx):
        return await work.double_later(ctx.inputs)

    return _fan_out(width, double)


def realistic(count):
    def build(machine):
        def node(advance):
            async def run(self, ctx):
                target = advance()
                return End(0) if target == generated.END else classes[target]()

            return {"run": run}

        base = BaseNode[None, int, int]
        classes = {
            name: types.new_class(
                name, (base,), None, lambda body, advance=advance: body.update(node(advance))
            )
            for name, advance in machine.nodes.items()
        }
        for name, targets in machine.targets.items():
            given = [classes[target] for target in targets] or [End[int]]
            classes[name].run.__annotations__["return"] = functools.reduce(operator.or_, given)
        return _job(_of_nodes(*classes.values()), classes[machine.first])

    return generated.async_job(count, build)
