"""The runs from which a profile-guided build learns what to make quick. `maturin build --pgo` runs this.

The compiler makes code that never ran small rather than quick, so each way to run gets a turn.
"""

import asyncio
import functools
import inspect
import tempfile
from pathlib import Path

import loopledger
from suite.jobs import check

from realistic import TUNING_SEEDS, steps
from realistic.definitions import definition_of, workflow_of
from realistic.programs import program_of
from realistic.steps import INPUT
from realistic.twins import bare_twin

RUNS = 100
LONG_LOOP = 5_000


def as_async(executor):
    """Makes a function async. A class or an instance stays as it is."""

    @functools.wraps(executor)
    async def call(*arguments, **variables):
        return executor(*arguments, **variables)

    return call if inspect.isfunction(executor) else executor


async def run_in_task(workflow, input, runs):
    return [(await workflow.arun(input)).output for _ in range(runs)]


def run_generated(seed: int, store: loopledger.Store) -> None:
    program = program_of(seed)
    workflow, expected = workflow_of(program), bare_twin(program)(INPUT)
    check([workflow.run(INPUT).output for _ in range(RUNS)], expected)

    executors = {name: as_async(executor) for name, executor in steps.EXECUTORS.items()}
    awaiting = loopledger.Workflow(definition_of(program), executors=executors)
    check(asyncio.run(run_in_task(awaiting, INPUT, RUNS // 2)), expected)

    for _ in range(RUNS // 20):
        with workflow.stream(INPUT) as events:
            list(events)
        stored = store.result(workflow.run(INPUT, store=store).run_id)
        check([events.result.output, stored.output], expected)
        stored.to_json()


def run_long_loop() -> None:
    """Packs old records, reads a long history, runs a script, and resumes from a checkpoint."""
    texts = {"from": "draft[*].text", "default": []}
    nodes = [
        {"id": "summary", "type": "summarize", "config": {"variables": {"texts": texts}}},
        {
            "id": "draft",
            "type": "draft",
            "config": {"variables": {"text": "summary.text", "n": "summary.count"}},
        },
        {
            "id": "score",
            "type": "transform",
            "config": {"script": "#{n: n % 7}", "variables": {"n": "draft.tokens"}},
        },
        {"id": "approve", "type": "checkpoint"},
    ]
    edges = [
        {"from": "summary", "to": "draft"},
        {"from": "draft", "to": "score"},
        {
            "from": "score",
            "to": "summary",
            "condition": f"summary.count < {LONG_LOOP}",
            "max_iterations": LONG_LOOP,
        },
        {"from": "score", "to": "approve", "is_default": True},
    ]
    workflow = loopledger.Workflow({"nodes": nodes, "edges": edges}, executors=steps.EXECUTORS)
    for _ in range(5):
        text = workflow.run().checkpoint.to_json()
        workflow.resume(loopledger.Checkpoint.from_json(text), {}).to_json()


def run_flows() -> None:
    clean, clean_later = loopledger.step(steps.clean), loopledger.step(as_async(steps.clean))

    @loopledger.flow(max_steps=2 * LONG_LOOP)
    def blocking(question):
        for _ in range(LONG_LOOP):
            question = clean(question)["text"]

    @loopledger.flow(max_steps=2 * LONG_LOOP)
    async def awaiting(question):
        for _ in range(LONG_LOOP):
            question = (await clean_later(question))["text"]

    input = {"question": INPUT["question"]}
    for _ in range(5):
        blocking.build().run(input)
        asyncio.run(run_in_task(awaiting.build(), input, 1))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, loopledger.Store(Path(folder, "runs.db")) as store:
        for seed in TUNING_SEEDS:
            run_generated(seed, store)
    run_long_loop()
    run_flows()


if __name__ == "__main__":
    main()
