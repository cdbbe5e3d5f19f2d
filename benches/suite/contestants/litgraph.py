"""litGraph (Rust): a compiled StateGraph with conditional edges, which are quicker than `__goto__`.

Its state is converted from and to JSON values at each call, so anything large stays outside it.
"""

from itertools import pairwise

from litgraph.graph import END, START, Send, StateGraph

from suite import generated, work


def count(state):
    return {"n": state["n"] + 1}


def _graph(steps, **nodes):
    """It starts at the first node."""
    graph = StateGraph(recursion_limit=steps + 1)
    for name, function in nodes.items():
        graph.add_node(name, function)
    graph.add_edge(START, next(iter(nodes)))
    return graph


def _loop(step, steps):
    graph = _graph(steps, step=step)
    graph.add_conditional_edges("step", lambda state: "step" if state["n"] < steps else END)
    compiled = graph.compile()
    return lambda: compiled.invoke({"n": 0})["n"]


def counting_loop(steps):
    return _loop(count, steps)


def history_loop(rounds):
    seen = []

    def step(_):
        n = len(seen) + 1
        seen.append(n)
        return {"n": n}

    run = _loop(step, rounds)

    def job():
        seen.clear()
        return run()

    return job


def agent_loop(rounds):
    kept = {}
    graph = _graph(
        3 * rounds,
        model=lambda _: kept.update(work.model(kept["turn"], kept["observation"])),
        search=lambda _: kept.update(work.search(kept["calls"])),
        lookup=lambda _: kept.update(work.lookup(kept["calls"])),
        merge=lambda _: kept.update(work.merge(kept["text"], kept["hits"], kept["points"])),
    )
    graph.add_conditional_edges("model", lambda _: kept["tool"])
    graph.add_edge("search", "merge")
    graph.add_edge("lookup", "merge")
    graph.add_conditional_edges("merge", lambda _: "model" if kept["turn"] < rounds else END)
    compiled = graph.compile()

    def job():
        kept.update(turn=0, observation="", points=0)
        compiled.invoke({})
        return kept["points"]

    return job


def five_nodes(runs):
    graph = _graph(5, **dict.fromkeys("abcde", count))
    for source, target in pairwise([*"abcde", END]):
        graph.add_edge(source, target)
    compiled = graph.compile()

    def job():
        state = {"n": 0}
        for _ in range(runs):
            state = compiled.invoke(state)
        return state["n"]

    return job


def fan_out(width):
    results = []
    graph = _graph(
        2,
        split=lambda _: {"__sends__": [Send("branch", {"item": item}) for item in range(width)]},
        branch=lambda state: results.append(work.double(state["item"])),
    )
    graph.add_edge("branch", END)
    compiled = graph.compile()

    def job():
        results.clear()
        compiled.invoke({})
        return sum(results)

    return job


def realistic(count):
    def build(machine):
        nodes = {
            name: lambda _, advance=advance: {"to": advance()} for name, advance in machine.nodes.items()
        }
        graph = _graph(generated.LIMIT, **nodes)
        for name, targets in machine.targets.items():
            if len(targets) > 1:
                graph.add_conditional_edges(name, lambda state: state["to"])
            else:
                graph.add_edge(name, targets[0] if targets else END)
        compiled = graph.compile()
        return lambda: compiled.invoke({})

    return generated.job(count, build)
