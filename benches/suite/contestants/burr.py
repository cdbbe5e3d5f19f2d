"""Apache Burr, with no tracker. The graph is built once; an application holds the state of one run.

Conditions use `when`, which is quicker than `expr`.
"""

import uuid
from itertools import pairwise

from burr.core import ApplicationBuilder, GraphBuilder, action, when
from burr.core.parallelism import MapStates
from burr.core.persistence import SQLitePersister

from suite import generated, scratch, work


@action(reads=["n"], writes=["n"])
def count(state):
    return state.update(n=state["n"] + 1)


@action(reads=[], writes=[])
def done(state):
    return state


def _graph(transitions, **actions):
    return GraphBuilder().with_actions(**actions).with_transitions(*transitions).build()


def _loop(step, steps):
    return _graph([("step", "step", when(n__lt=steps)), ("step", "done")], step=step, done=done)


def _builder(graph, entrypoint="step", **state):
    return ApplicationBuilder().with_graph(graph).with_entrypoint(entrypoint).with_state(**state)


def _run(builder, answer="n"):
    return builder.build().run(halt_after=["done"])[2][answer]


def _async_job(graph):
    async def job():
        return (await _builder(graph, n=0).build().arun(halt_after=["done"]))[2]["n"]

    return job


def counting_loop(steps):
    graph = _loop(count, steps)
    return lambda: _run(_builder(graph, n=0))


def history_loop(rounds):
    @action(reads=["seen"], writes=["n", "seen"])
    def step(state):
        n = len(state["seen"]) + 1
        return state.update(n=n).append(seen=n)

    graph = _loop(step, rounds)
    return lambda: _run(_builder(graph, seen=[]))


def agent_loop(rounds):
    @action(reads=["turn", "observation"], writes=["turn", "text", "tool", "calls"])
    def model(state):
        return state.update(**work.model(state["turn"], state["observation"]))

    @action(reads=["calls"], writes=["hits"])
    def use(state, tool):
        return state.update(**tool(state["calls"]))

    @action(reads=["text", "hits", "points"], writes=["observation", "points"])
    def merge(state):
        return state.update(**work.merge(state["text"], state["hits"], state["points"]))

    transitions = [
        ("model", "search", when(tool="search")),
        ("model", "lookup"),
        (["search", "lookup"], "merge"),
        ("merge", "model", when(turn__lt=rounds)),
        ("merge", "done"),
    ]
    tools = {"search": use.bind(tool=work.search), "lookup": use.bind(tool=work.lookup)}
    graph = _graph(transitions, model=model, merge=merge, done=done, **tools)
    return lambda: _run(_builder(graph, "model", turn=0, observation="", points=0), "points")


def async_loop(steps):
    @action(reads=["n"], writes=["n"])
    async def step(state):
        return state.update(n=state["n"] + 1)

    return _async_job(_loop(step, steps))


def five_nodes(runs):
    names = ["step", "second", "third", "fourth", "done"]
    graph = _graph(pairwise(names), **dict.fromkeys(names, count))

    def job():
        n = 0
        for _ in range(runs):
            n = _run(_builder(graph, n=n))
        return n

    return job


class _Branches(MapStates):
    reads = ()
    writes = ("n",)

    def __init__(self, width, branch):
        super().__init__()
        self.width, self.branch = width, branch

    def action(self, state, inputs):
        return self.branch

    def states(self, state, context, inputs):
        return (state.update(n=item) for item in range(self.width))

    def reduce(self, state, results):
        return state.update(n=sum(result["n"] for result in results))


class _AsyncBranches(_Branches):
    def is_async(self):
        return True

    async def reduce(self, state, results):
        return state.update(n=sum([result["n"] async for result in results]))


def fan_out(width):
    @action(reads=["n"], writes=["n"])
    def double(state):
        return state.update(n=work.double(state["n"]))

    graph = _graph([("step", "done")], step=_Branches(width, double), done=done)
    return lambda: _run(_builder(graph, n=0))


def async_fan_out(width):
    @action(reads=["n"], writes=["n"])
    async def double(state):
        return state.update(n=await work.double_later(state["n"]))

    return _async_job(_graph([("step", "done")], step=_AsyncBranches(width, double), done=done))


def router(rounds):
    @action(reads=["turn"], writes=["turn", "branch"])
    def route(state):
        turn = state["turn"]
        return state.update(turn=turn + 1, branch=work.branch_of(turn) if turn < rounds else -1)

    @action(reads=["n"], writes=["n"])
    def branch(state, number):
        return state.update(n=state["n"] + number)

    branches = {f"b{number}": branch.bind(number=number) for number in range(work.BRANCHES)}
    choices = [("route", name, when(branch=number)) for number, name in enumerate(branches)]
    transitions = [*choices, ("route", "done"), (list(branches), "route")]
    graph = _graph(transitions, route=route, done=done, **branches)
    return lambda: _run(_builder(graph, "route", turn=0, n=0))


def _persister():
    path = scratch.new_path(".db")
    persister = SQLitePersister(str(path), connection=scratch.new_database(path))
    persister.initialize()
    return persister


def stored_loop(steps):
    persister, graph = _persister(), _loop(count, steps)

    def job():
        run_id = uuid.uuid4().hex
        _run(_builder(graph, n=0).with_identifiers(app_id=run_id).with_state_persister(persister))
        return lambda: persister.load(None, run_id)["state"]["n"]

    return job


def realistic(count, persister=None):
    def build(machine):
        def node(name, advance):
            @action(reads=[], writes=["target", *(machine.changes(name) if persister else ())])
            def run(state):
                return state.update(target=advance(), **(machine.changes(name) if persister else {}))

            return run

        transitions = []
        for name, targets in machine.targets.items():
            transitions += [(name, target, when(target=target)) for target in targets[:-1]]
            transitions += [(name, target) for target in targets[-1:]]
        graph = _graph(transitions, **{name: node(name, advance) for name, advance in machine.nodes.items()})

        def run():
            builder = _builder(graph, machine.first)
            if persister:
                builder.with_identifiers(app_id=uuid.uuid4().hex).with_state_persister(persister)
            _run(builder, "target")

        return run

    return generated.job(count, build)


def realistic_stored(count):
    return realistic(count, _persister())
