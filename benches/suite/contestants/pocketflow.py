"""PocketFlow. Each node does all its work in `post`, which is quicker than prep, exec and post."""

from itertools import pairwise

from pocketflow import AsyncFlow, AsyncNode, AsyncParallelBatchNode, BatchNode, Flow, Node
from realistic.twins import pocketflow_twin

from suite import generated, work
from suite.contestants import bare


def _job(start, answer="n", first=lambda: {"n": 0}):
    flow = Flow(start)

    def job():
        shared = first()
        flow.run(shared)
        return shared[answer]

    return job


def _async_job(start):
    flow = AsyncFlow(start)

    async def job():
        shared = {"n": 0}
        await flow.run_async(shared)
        return shared["n"]

    return job


def _looping(node):
    node - "again" >> node
    node >> Node()
    return node


def counting_loop(steps):
    class Count(Node):
        def post(self, shared, prepared, result):
            shared["n"] = n = shared["n"] + 1
            return "again" if n < steps else None

    return _job(_looping(Count()))


# The shared store is its context, and Python its script.
context_loop = script_loop = counting_loop


def tally_loop(steps):
    class Tally(Node):
        def post(self, shared, prepared, result):
            shared.update(work.tally(shared["n"], shared["total"]))

    class LastTally(Node):
        def post(self, shared, prepared, result):
            shared.update(work.tally(shared["n"], shared["total"]))
            return "again" if shared["n"] < steps and shared["status"] != "done" else None

    first, last = Tally(), LastTally()
    first >> Tally() >> last >> Node()
    last - "again" >> first
    return _job(first, "total", lambda: {"n": 0, "total": 0})


def history_loop(rounds):
    class Count(Node):
        def post(self, shared, prepared, result):
            seen = shared["seen"]
            shared["n"] = n = len(seen) + 1
            seen.append(n)
            return "again" if n < rounds else None

    return _job(_looping(Count()), first=lambda: {"seen": []})


def agent_loop(rounds):
    class Model(Node):
        def post(self, shared, prepared, result):
            shared.update(work.model(shared["turn"], shared["observation"]))
            return shared["tool"]

    class Search(Node):
        def post(self, shared, prepared, result):
            shared.update(work.search(shared["calls"]))

    class Lookup(Node):
        def post(self, shared, prepared, result):
            shared.update(work.lookup(shared["calls"]))

    class Merge(Node):
        def post(self, shared, prepared, result):
            shared.update(work.merge(shared["text"], shared["hits"], shared["points"]))
            return "again" if shared["turn"] < rounds else None

    model, merge = Model(), Merge()
    model - "search" >> Search() >> merge
    model - "lookup" >> Lookup() >> merge
    merge - "again" >> model
    merge >> Node()
    return _job(model, "points", lambda: {"turn": 0, "observation": "", "points": 0})


def async_loop(steps):
    class Count(AsyncNode):
        async def post_async(self, shared, prepared, result):
            shared["n"] = n = shared["n"] + 1
            return "again" if n < steps else None

    return _async_job(_looping(Count()))


class AddOne(Node):
    def post(self, shared, prepared, result):
        shared["n"] += 1


def _chain_of_five(kind):
    nodes = [kind() for _ in range(5)]
    for node, following in pairwise(nodes):
        node >> following
    return nodes[0]


def five_nodes(runs):
    flow = Flow(_chain_of_five(AddOne))

    def job():
        shared = {"n": 0}
        for _ in range(runs):
            flow.run(shared)
        return shared["n"]

    return job


def async_five_nodes(runs):
    class AddOneAsync(AsyncNode):
        async def post_async(self, shared, prepared, result):
            shared["n"] += 1

    flow = AsyncFlow(_chain_of_five(AddOneAsync))

    async def job():
        shared = {"n": 0}
        for _ in range(runs):
            await flow.run_async(shared)
        return shared["n"]

    return job


def first_run(times):
    program = """
from pocketflow import Flow, Node
class AddOne(Node):
    def post(self, shared, prepared, result):
        shared["n"] += 1
first, shared = AddOne(), {"n": 0}
first >> AddOne() >> AddOne() >> AddOne() >> AddOne()
Flow(first).run(shared)
assert shared["n"] == 5
"""
    return bare.processes(times, program)


def fan_out(width):
    class Double(BatchNode):
        def prep(self, shared):
            return range(width)

        exec = staticmethod(work.double)

        def post(self, shared, prepared, results):
            shared["n"] = sum(results)

    return _job(Double())


def async_fan_out(width):
    class Double(AsyncParallelBatchNode):
        async def prep_async(self, shared):
            return range(width)

        exec_async = staticmethod(work.double_later)

        async def post_async(self, shared, prepared, results):
            shared["n"] = sum(results)

    return _async_job(Double())


def router(rounds):
    class Route(Node):
        def post(self, shared, prepared, result):
            turn = shared["turn"]
            shared["turn"] = turn + 1
            return str(work.branch_of(turn)) if turn < rounds else None

    class Branch(Node):
        def __init__(self, number):
            super().__init__()
            self.number = number

        def post(self, shared, prepared, result):
            shared["n"] += self.number

    route = Route()
    route >> Node()
    for number in range(work.BRANCHES):
        route - str(number) >> Branch(number) >> route
    return _job(route, first=lambda: {"turn": 0, "n": 0})


def shaped_loop(steps, shape):
    step = work.SHAPES[shape]

    class Count(Node):
        def post(self, shared, prepared, result):
            shared["outputs"] = outputs = step(shared["n"])
            shared["n"] = n = outputs["n"]
            return "again" if n < steps else None

    return _job(_looping(Count()))


def relay_loop(steps, relay):
    step, kind, first, count_in = work.RELAYS[relay]

    class Step(Node):
        def post(self, shared, prepared, result):
            shared["value"] = value = step(shared["value"])
            return "again" if count_in(value) < steps else None

    run = _job(_looping(Step()), "value", lambda: {"value": kind(**first)})
    return lambda: count_in(run())


def numeric_loop(steps):
    samples = work.samples()

    class Fit(Node):
        def post(self, shared, prepared, result):
            shared.update(work.fit(shared["samples"], shared["mean"], shared["n"]))
            return "again" if shared["n"] < steps else None

    run = _job(_looping(Fit()), "mean", lambda: {"samples": samples, "mean": 0.0, "n": 0})
    return lambda: run().tolist()


def nested_loops(steps):
    class Leave(Node):
        def __init__(self, level):
            super().__init__()
            self.level = level

        def post(self, shared, prepared, result):
            return "again" if work.goes_round_again(self.level, shared["n"], steps) else None

    heads = [Node() for _ in range(work.LOOP_DEPTH)]
    tails = [Leave(level) for level in range(work.LOOP_DEPTH)]
    for node, following in pairwise([*heads, AddOne(), *reversed(tails), Node()]):
        node >> following
    for head, tail in zip(heads, tails, strict=True):
        tail - "again" >> head
    return _job(heads[0])


def realistic(count):
    runs = [pocketflow_twin(program) for program in generated.programs(count)]
    return lambda: [run(generated.INPUT) for run in runs]
