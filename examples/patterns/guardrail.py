"""A guardrail races its agent: both start at once, and a refusal cancels the agent."""

import asyncio
from dataclasses import dataclass

from loopledger import flow, step
from tools import add, search


@dataclass
class Verdict:
    allowed: bool
    reason: str


GUARD = "We only answer questions about mountains. Is this one allowed? {{question}}"

guard = step.generate("guard", "openai", model="gpt-5-nano", user_prompt=GUARD, output_schema=Verdict)
agent = step.generate("agent", "openai", model="gpt-5-mini", user_prompt="{{question}}", tools=[search, add])


@flow
async def guarded(question: str) -> dict[str, str]:
    reply = asyncio.create_task(agent(question=question))
    verdict = await guard(question=question)
    if not verdict.allowed:
        reply.cancel()
        return {"refusal": verdict.reason}
    return {"reply": await reply}
