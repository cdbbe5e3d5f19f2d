"""LlamaIndex Workflows, which is async throughout, with no timeout.

Values travel in events, not through the context's store and its lock. Fan-outs return and take lists of
events, which is quicker than `send_event` with `collect_events`.
"""

import functools
import operator
from typing import Any

from workflows import Workflow, step
from workflows.events import Event, StartEvent, StopEvent

from suite import generated, work


class Value(Event):
    value: Any


class Second(Value): ...


class Third(Value): ...


class Fourth(Value): ...


def _job(workflow_class, first=lambda: 0):
    workflow = workflow_class(timeout=None)

    async def job():
        return await workflow.run(value=first())

    return job


def counting_loop(steps):
    class Counting(Workflow):
        @step
        async def count(self, event: StartEvent | Value) -> Value | StopEvent:
            n = event.value + 1
            return Value(value=n) if n < steps else StopEvent(result=n)

    return _job(Counting)


async_loop = counting_loop


def history_loop(rounds):
    class History(Workflow):
        @step
        async def count(self, event: StartEvent | Value) -> Value | StopEvent:
            seen = event.value
            n = len(seen) + 1
            seen.append(n)
            return Value(value=seen) if n < rounds else StopEvent(result=n)

    return _job(History, list)


def agent_loop(rounds):
    class Search(Value): ...

    class Lookup(Value): ...

    class Found(Value): ...

    class Agent(Workflow):
        @step
        async def model(self, event: StartEvent | Value) -> Search | Lookup:
            values = event.value
            values.update(work.model(values["turn"], values["observation"]))
            return (Search if values["tool"] == "search" else Lookup)(value=values)

        @step
        async def search(self, event: Search) -> Found:
            return Found(value=event.value | work.search(event.value["calls"]))

        @step
        async def lookup(self, event: Lookup) -> Found:
            return Found(value=event.value | work.lookup(event.value["calls"]))

        @step
        async def merge(self, event: Found) -> Value | StopEvent:
            values = event.value
            values.update(work.merge(values["text"], values["hits"], values["points"]))
            return Value(value=values) if values["turn"] < rounds else StopEvent(result=values["points"])

    return _job(Agent, lambda: {"turn": 0, "observation": "", "points": 0})


def five_nodes(runs):
    class Chain(Workflow):
        @step
        async def first(self, event: StartEvent) -> Value:
            return Value(value=event.value + 1)

        @step
        async def second(self, event: Value) -> Second:
            return Second(value=event.value + 1)

        @step
        async def third(self, event: Second) -> Third:
            return Third(value=event.value + 1)

        @step
        async def fourth(self, event: Third) -> Fourth:
            return Fourth(value=event.value + 1)

        @step
        async def fifth(self, event: Fourth) -> StopEvent:
            return StopEvent(result=event.value + 1)

    workflow = Chain(timeout=None)

    async def job():
        n = 0
        for _ in range(runs):
            n = await workflow.run(value=n)
        return n

    return job


def fan_out(width, awaited=False):
    class FanOut(Workflow):
        @step
        async def split(self, event: StartEvent) -> list[Value]:
            return [Value(value=item) for item in range(width)]

        @step
        async def double(self, event: Value) -> Second:
            return Second(value=await work.double_later(event.value) if awaited else work.double(event.value))

        @step
        async def join(self, events: list[Second]) -> StopEvent:
            return StopEvent(result=sum(event.value for event in events))

    return _job(FanOut)


def async_fan_out(width):
    return fan_out(width, awaited=True)


def realistic(count):
    def build(machine):
        events = {name: type(name, (Event,), {}) for name in machine.nodes}
        events[generated.END] = StopEvent

        def node(name, advance):
            async def run(self, event):
                return events[advance()]()

            def union(kinds):
                return functools.reduce(operator.or_, kinds)

            is_entered = any(name in targets for targets in machine.targets.values())
            taken = [StartEvent] * (name == machine.first) + [events[name]] * is_entered
            given = [events[target] for target in machine.targets[name] or [generated.END]]
            run.__name__, run.__qualname__ = name, f"Generated.{name}"
            run.__annotations__ = {"event": union(taken), "return": union(given)}
            return step(run)

        steps = {name: node(name, advance) for name, advance in machine.nodes.items()}
        return type("Generated", (Workflow,), steps)(timeout=None).run

    return generated.async_job(count, build)
