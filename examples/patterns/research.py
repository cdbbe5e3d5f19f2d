"""A model decides what to search for, until it knows enough or its rounds are used up."""

import asyncio
from dataclasses import dataclass

from loopledger import flow, step
from tools import search as find_facts


@dataclass
class Plan:
    queries: list[str]


PLAN = (
    "Question: {{question}}\nKnown: {{found}}\nList what is left to search for, or nothing if that is enough."
)
ANSWER = "Answer from these facts alone.\nQuestion: {{question}}\nFacts: {{found}}"

plan = step.generate("plan", "openai", model="gpt-5-mini", user_prompt=PLAN, output_schema=Plan)
answer = step.generate("answer", "openai", model="gpt-5-mini", user_prompt=ANSWER)
search = step(find_facts, retry=2)


@flow
async def research(question: str, rounds: int = 3) -> dict[str, object]:
    found: list[str] = []
    for _ in range(rounds):
        todo = await plan(question=question, found=found)
        if not todo.queries:
            break
        for facts in await asyncio.gather(*map(search.acall, todo.queries)):
            found += facts
    return {"answer": await answer(question=question, found=found), "facts": found}
