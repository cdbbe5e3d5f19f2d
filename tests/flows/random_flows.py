"""Random programs, and two flows that carry them out: an async one and a blocking one, which call each other.

A program is a nested list. Each step's call is noted when its flow gets the result, by the flow's path.
"""

import asyncio
import json
import os
import random
import signal
import sys
import time

from loopledger import StepFailed, Store, flow, step

question = step.checkpoint("question")
RACES = ("race", "timeout", "cancel", "completed")
KINDS = ("seq", "loop", "branch", "gather", "group", "limited", "flow", "blocking", "catch", "pause", "sleep")


class World:
    """What one process has seen and done. `after_call` may stop the run."""

    def __init__(self, after_call=lambda: None):
        self.seen, self.called, self.after_call = {}, [], after_call

    def call(self, ctx, label):
        self.called.append(ctx.key.partition("#")[0].partition("/")[2])
        self.after_call()
        if label.endswith("!"):
            raise ValueError(label)
        return sum(label.encode()) % 7


@step
async def work(ctx, label):
    await asyncio.sleep(random.choice([0, 0, 0.001, 0.003]))
    return ctx.deps.call(ctx, label)


@step
async def quick(ctx, label):
    return ctx.deps.call(ctx, label)


@step
def block(ctx, label):
    time.sleep(random.choice([0, 0, 0.002]))
    return ctx.deps.call(ctx, label)


STEPS = {"work": work, "quick": quick, "block": block}


def program(rng, depth, races):
    if depth == 0 or rng.random() < 0.15:
        # Few labels, so that many calls are equal.
        return ["call", rng.choice([*STEPS]), rng.choice("abc")]
    kind = rng.choice(KINDS + RACES * races)
    return [kind, *(program(rng, depth - 1, races) for _ in range(rng.randint(2, 3)))]


class Interpreter:
    def __init__(self, world, path):
        self.seen = world.seen[path] = []
        self.path = path

    def note(self, place, value):
        self.seen.append([place, value])
        return value

    async def run(self, tree, at):
        kind, *parts = tree
        if kind == "call":
            return self.note(at, await STEPS[parts[0]].acall(parts[1]))
        children = [lambda n=n, part=part: self.run(part, f"{at}.{n}") for n, part in enumerate(parts)]
        return await getattr(self, kind)(children, at, parts)

    async def seq(self, children, *_):
        return [await child() for child in children]

    async def loop(self, children, at, parts):
        return [await self.run(parts[0], f"{at}#{n}") for n in range(1 + await work("rounds") % 3)]

    async def branch(self, children, *_):
        first = await children[0]()
        return [first, await children[1 + len(str(first)) % (len(children) - 1)]()]

    async def gather(self, children, *_):
        return await asyncio.gather(*(child() for child in children))

    async def group(self, children, *_):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(child()) for child in children]
        return [task.result() for task in tasks]

    async def limited(self, children, *_):
        semaphore = asyncio.Semaphore(len(children) - 1)

        async def one(child):
            async with semaphore:
                return await child()

        return await asyncio.gather(*map(one, children))

    async def flow(self, children, at, parts):
        return self.note(at, await awaiting(["gather", *parts], f"{self.path}/{at}"))

    async def blocking(self, children, at, parts):
        return self.note(at, await blocking.acall(parts, f"{self.path}/{at}"))

    async def catch(self, children, at, _):
        try:
            await work("broken!")
        except StepFailed as error:
            return [self.note(at, [str(error), error.matches(ValueError)]), await children[0]()]

    async def pause(self, children, at, _):
        return [self.note(at, (await question(about=at))["reply"]), await children[0]()]

    async def sleep(self, children, *_):
        await asyncio.sleep(0.002)
        return await children[0]()

    async def race(self, children, *_):
        tasks = [asyncio.create_task(child()) for child in children]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return [task.result() for task in done]
        finally:
            for task in tasks:
                task.cancel()

    async def timeout(self, children, at, _):
        try:
            async with asyncio.timeout(0.003):
                return await children[0]()
        except TimeoutError:
            return [self.note(at, "late"), await children[1]()]

    async def cancel(self, children, *_):
        task = asyncio.create_task(children[0]())
        try:
            return [await children[1](), task.done()]
        finally:
            task.cancel()

    async def completed(self, children, *_):
        tasks = [asyncio.create_task(child()) for child in children]
        try:
            return [await each for each in asyncio.as_completed(tasks)]
        finally:
            for task in tasks:
                task.cancel()


@flow
async def awaiting(ctx, tree, path=""):
    return [await Interpreter(ctx.deps, path).run(tree, "0")]


@flow
def blocking(ctx, trees, path):
    own = Interpreter(ctx.deps, path)
    results = [own.note("map", work.map("abc", concurrency=2)), own.note("block", block("a"))]
    return results + [own.note(n, awaiting.call(tree, f"{path}/{n}")) for n, tree in enumerate(trees)]


def answers(result):
    return {pause.id: {"reply": pause.output["about"]} for pause in result.pending}


def finish(workflow, result, world, **options):
    """Resumes a run until it has ended, and answers its questions."""
    while result.status != "Success":
        assert result.status in ("Paused", "Timeout", "Cancelled"), result.error
        origin = result.run_id if options else result.checkpoint
        result = workflow.resume(origin, answers=answers(result), deps=world, check=False, **options)
    return result


def recorded(result):
    """The keys of all the run's records, in finished frames and others."""
    data = json.loads(result.to_json())
    frames = {"": data["executions"]} | {f"{key}/": each for key, each in data["frames"].items()}
    nodes = ((frame + name, records) for frame, each in frames.items() for name, records in each.items())
    return {f"{name}[{record['execution_index']}]" for name, records in nodes for record in records}


if __name__ == "__main__":
    # Runs a program in a store, and is killed in the given call.
    path, seed, races, count = sys.argv[1], *map(int, sys.argv[2:])
    world = World(lambda: len(world.called) >= count and os.kill(os.getpid(), signal.SIGKILL))
    workflow, store = awaiting.build(), Store(path)
    tree = program(random.Random(seed), 3, races)
    finish(workflow, workflow.run({"tree": tree}, store=store, run_id="r", deps=world), world, store=store)
