"""For type checkers. Each must flag just the lines that end in `# wrong`."""

import asyncio
from dataclasses import dataclass
from typing import Any, assert_type

import pydantic
from loopledger import Context, flow, per_run, step


class Plan(pydantic.BaseModel):
    queries: list[str]


@dataclass
class Verdict:
    approved: bool


class Counter:
    def __call__(self, by: int) -> int:
        return by


@step
def double(n: int) -> int:
    return 2 * n


@step(retry=2)
async def search(ctx: Context, query: str, limit: int = 3) -> list[str]:
    return [query] * limit


@step
def keep(anything: Any, label: str) -> str:
    return label


count = step(per_run(Counter), name="count")
plan = step.generate("plan", "llm", model="m", user_prompt="{{question}}", output_schema=Plan)
write = step.generate("write", "llm", model="m", user_prompt="{{topic}}")
approve = step.checkpoint("approve", answer=Verdict)
step(double.fn, retries=2)  # wrong


@flow
def blocking(ctx: Context, n: int) -> int:
    assert_type(double(n), int)
    assert_type(count(by=1), int)
    assert_type(keep(1, "a"), str)
    assert_type(search.call("tea"), list[str])
    assert_type(search.map(["tea"]), list[list[str]])
    assert_type(double.options(retry=1).map([1], concurrency=2), list[int])
    assert_type(plan.call(question="why"), Plan)
    assert_type(write.options(model="large").map(["tea"]), list[str])
    double("one")  # wrong
    count()  # wrong
    search.call(query=1)  # wrong
    return blocking(n - 1)


@flow(max_steps=100)
async def awaiting(question: str) -> Verdict:
    assert_type(await search("tea", limit=1), list[str])
    assert_type(await asyncio.create_task(search("tea")), list[str])
    assert_type(await double.acall(1), int)
    assert_type(await blocking.acall(1), int)
    assert_type(await plan(question=question), Plan)
    assert_type(await write.options(model="large")(topic="tea"), str)
    assert_type(await awaiting("again"), Verdict)
    await search(1)  # wrong
    await double(1)  # wrong
    search("tea")  # wrong
    print((await plan(question=question)).query)  # wrong
    return await approve(question=question)


awaiting.build(providers={}).run({"question": "why"})
awaiting.build(provider={})  # wrong
