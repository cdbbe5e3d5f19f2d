"""NeoGraph (C++), with Python steps that name the next node in a `Command`.

Its channels hold JSON, which is converted at each call, so anything large stays outside them.
"""

import uuid
from itertools import pairwise

import neograph_engine as ng

from suite import generated, scratch, work


class Node(ng.GraphNode):
    def __init__(self, name, run):
        super().__init__()
        self.name, self.run = name, run

    def get_name(self):
        return self.name


def _engine(nodes, edges=(), channels=("n",), store=None):
    """It starts at the first node. Gives a function from the input to the final channels."""
    kind = uuid.uuid4().hex
    ng.NodeFactory.register_type(kind, lambda name, config, context: Node(name, nodes[name]))
    definition = {
        "schema_version": ng.TOPOLOGY_SCHEMA_VERSION,
        "name": "bench",
        "channels": {name: {"reducer": "overwrite"} for name in channels},
        "nodes": {name: {"type": kind} for name in nodes},
        "edges": [{"from": a, "to": b} for a, b in [(ng.START_NODE, next(iter(nodes))), *edges]],
    }
    engine = ng.GraphEngine.compile(definition, ng.NodeContext(), store, stderr_notices=False)
    return lambda input: engine.run(ng.RunConfig(uuid.uuid4().hex if store else "", input, 10**9))


def _n(result):
    return result.output["channels"]["n"]["value"]


def _new_store():
    """It syncs each commit and has no setting for that, so its file is kept in memory where that can be."""
    return ng.SqliteCheckpointStore(str(scratch.new_path(".db", in_memory=True)))


def _loop(following, steps, store=None):
    def step(input):
        n = following(input)
        return ng.Command("step" if n < steps else ng.END_NODE, [ng.ChannelWrite("n", n)])

    run = _engine({"step": step}, store=store)
    return lambda: _n(run({"n": 0}))


def counting_loop(steps, store=None):
    return _loop(lambda input: input.state.get("n") + 1, steps, store)


def stored_loop(steps):
    return counting_loop(steps, _new_store())


def history_loop(rounds):
    seen = []

    def following(_):
        seen.append(n := len(seen) + 1)
        return n

    run = _loop(following, rounds)
    return lambda: seen.clear() or run()


def agent_loop(rounds):
    values = {}

    def model(_):
        values.update(work.model(values["turn"], values["observation"]))
        return ng.Command(values["tool"])

    def tool(function):
        return lambda _: values.update(function(values["calls"])) or []

    def merge(_):
        values.update(work.merge(values["text"], values["hits"], values["points"]))
        return ng.Command("model" if values["turn"] < rounds else ng.END_NODE)

    nodes = {"model": model, "search": tool(work.search), "lookup": tool(work.lookup), "merge": merge}
    run = _engine(nodes, [("search", "merge"), ("lookup", "merge")])

    def job():
        values.update(turn=0, observation="", points=0)
        run({})
        return values["points"]

    return job


def five_nodes(runs):
    def count(input):
        return [ng.ChannelWrite("n", input.state.get("n") + 1)]

    run = _engine(dict.fromkeys("abcde", count), pairwise([*"abcde", ng.END_NODE]))

    def job():
        n = 0
        for _ in range(runs):
            n = _n(run({"n": n}))
        return n

    return job


def realistic(count, store=None):
    def build(machine):
        def node(name, advance):
            def run(_):
                target = advance()
                writes = [ng.ChannelWrite(*each) for each in machine.changes(name).items()] if store else []
                return ng.Command(ng.END_NODE if target == generated.END else target, writes)

            return run

        nodes = {name: node(name, advance) for name, advance in machine.nodes.items()}
        run = _engine(nodes, channels=machine.keys if store else ["n"], store=store)
        return lambda: run({})

    return generated.job(count, build)


def realistic_stored(count):
    return realistic(count, _new_store())
