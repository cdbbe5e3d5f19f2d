"""LangGraph: a compiled StateGraph over a TypedDict, with no checkpointer but in the stored loop."""

import operator
import sys
import uuid
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send

from suite import generated, scratch, work

UNLIMITED = {"recursion_limit": sys.maxsize}


class Count(TypedDict):
    n: int


class History(Count):
    seen: Annotated[list[int], operator.add]


class Total(TypedDict):
    turn: int
    n: Annotated[int, operator.add]


class Agent(TypedDict):
    turn: int
    text: str
    tool: str
    calls: list[Any]
    hits: list[Any]
    observation: str
    points: int


def count(state):
    return {"n": state["n"] + 1}


def _loop(step, steps, schema=Count):
    builder = StateGraph(schema).add_node("step", step).add_edge(START, "step")
    return builder.add_conditional_edges("step", lambda state: "step" if state["n"] < steps else END)


def _job(builder, first, answer="n"):
    graph = builder.compile()
    return lambda: graph.invoke(first, UNLIMITED)[answer]


def _async_job(builder):
    graph = builder.compile()

    async def job():
        return (await graph.ainvoke({"n": 0}, UNLIMITED))["n"]

    return job


def counting_loop(steps):
    return _job(_loop(count, steps), {"n": 0})


def history_loop(rounds):
    def step(state):
        n = len(state["seen"]) + 1
        return {"n": n, "seen": [n]}

    return _job(_loop(step, rounds, History), {"n": 0})


def agent_loop(rounds):
    builder = StateGraph(Agent)
    builder.add_node("model", lambda state: work.model(state["turn"], state["observation"]))
    builder.add_node("search", lambda state: work.search(state["calls"]))
    builder.add_node("lookup", lambda state: work.lookup(state["calls"]))
    builder.add_node("merge", lambda state: work.merge(state["text"], state["hits"], state["points"]))
    builder.add_edge(START, "model").add_edge("search", "merge").add_edge("lookup", "merge")
    builder.add_conditional_edges("model", lambda state: state["tool"])
    builder.add_conditional_edges("merge", lambda state: "model" if state["turn"] < rounds else END)
    return _job(builder, {"turn": 0, "observation": "", "points": 0}, "points")


def async_loop(steps):
    # A sync routing function would be sent to a thread each step.
    async def step(state):
        n = state["n"] + 1
        return Command(update={"n": n}, goto="step" if n < steps else END)

    return _async_job(StateGraph(Count).add_node("step", step).add_edge(START, "step"))


def five_nodes(runs):
    builder = StateGraph(Count)
    for source, name in pairwise([START, *"abcde"]):
        builder.add_node(name, count).add_edge(source, name)
    graph = builder.compile()

    def job():
        state = {"n": 0}
        for _ in range(runs):
            state = graph.invoke(state)
        return state["n"]

    return job


def _fan_out(width, branch):
    builder = StateGraph(Total).add_node("branch", branch)
    return builder.add_conditional_edges(START, lambda _: [Send("branch", item) for item in range(width)])


def fan_out(width):
    return _job(_fan_out(width, lambda item: {"n": work.double(item)}), {"n": 0})


def async_fan_out(width):
    async def branch(item):
        return {"n": await work.double_later(item)}

    return _async_job(_fan_out(width, branch))


def router(rounds):
    def route(state):
        turn = state["turn"]
        return Command(update={"turn": turn + 1}, goto=f"b{work.branch_of(turn)}" if turn < rounds else END)

    builder = StateGraph(Total).add_node(route).add_edge(START, "route")
    for number in range(work.BRANCHES):
        builder.add_node(f"b{number}", lambda _, number=number: {"n": number}).add_edge(f"b{number}", "route")
    return _job(builder, {"turn": 0, "n": 0})


def stored_loop(steps):
    """With its default durability, which is the quicker: a step is saved while the next one runs."""
    graph = _loop(count, steps).compile(checkpointer=SqliteSaver(scratch.new_database()))

    def job():
        config = UNLIMITED | {"configurable": {"thread_id": uuid.uuid4().hex}}
        graph.invoke({"n": 0}, config)
        return lambda: graph.get_state(config).values["n"]

    return job


def realistic(count, checkpointer=None):
    def build(machine):
        def node(name, advance):
            def run(_):
                target = advance()
                update = machine.changes(name) if checkpointer else None
                return Command(update=update, goto=END if target == generated.END else target)

            return run

        schema = TypedDict("Values", dict.fromkeys(machine.keys, Any)) if checkpointer else Count
        builder = StateGraph(schema).add_edge(START, machine.first)
        for name, advance in machine.nodes.items():
            builder.add_node(name, node(name, advance))
        graph = builder.compile(checkpointer=checkpointer)
        return lambda: graph.invoke({}, UNLIMITED | {"configurable": {"thread_id": uuid.uuid4().hex}})

    return generated.job(count, build)


def realistic_stored(count):
    return realistic(count, SqliteSaver(scratch.new_database()))
