"""A beam search over lines of thought: each round extends the best few, and scores what comes of that."""

import asyncio
from dataclasses import dataclass

from loopledger import flow, step


@dataclass
class Ideas:
    next_steps: list[str]


@dataclass
class Score:
    points: int


PROPOSE = "Problem: {{problem}}\nSteps so far: {{path}}\nPropose three different next steps."
JUDGE = "Problem: {{problem}}\nSteps so far: {{path}}\nHow promising is this, from 0 to 10?"

propose = step.generate("propose", "openai", model="gpt-5-mini", user_prompt=PROPOSE, output_schema=Ideas)
judge = step.generate("judge", "openai", model="gpt-5-mini", user_prompt=JUDGE, output_schema=Score)


@flow
async def beam_search(problem: str, width: int = 2, depth: int = 3) -> dict[str, list[str]]:
    beam: list[list[str]] = [[]]
    for _ in range(depth):
        proposed = await asyncio.gather(*(propose(problem=problem, path=path) for path in beam))
        paths = [
            [*path, idea] for path, ideas in zip(beam, proposed, strict=True) for idea in ideas.next_steps
        ]
        scores = await asyncio.gather(*(judge(problem=problem, path=path) for path in paths))
        ranked = sorted(zip(scores, paths, strict=True), key=lambda pair: -pair[0].points)
        beam = [path for _, path in ranked[:width]] or beam
    return {"steps": beam[0]}
