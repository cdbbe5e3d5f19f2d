"""A search that follows up on what it finds: each follow-up question is a call of the same flow."""

import asyncio
from dataclasses import dataclass

from loopledger import flow, step
from tools import search as find_facts


@dataclass
class Leads:
    questions: list[str]


FOLLOW_UP = "Question: {{question}}\nFound: {{facts}}\nList up to three questions that this leaves open."

search = step(find_facts)
follow_up = step.generate(
    "follow_up", "openai", model="gpt-5-mini", user_prompt=FOLLOW_UP, output_schema=Leads
)


@flow(max_steps=200)
async def explore(question: str, depth: int = 2) -> list[str]:
    facts = await search.acall(question)
    if depth > 0:
        leads = await follow_up(question=question, facts=facts)
        for more in await asyncio.gather(*(explore(lead, depth - 1) for lead in leads.questions)):
            facts += more
    return sorted(set(facts))
