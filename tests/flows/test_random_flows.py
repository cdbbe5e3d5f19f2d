"""Random flows with random delays, stopped at random points. `LOOPLEDGER_FLOWS` says how many."""

import asyncio
import os
import random
import signal
import subprocess
import sys

import pytest
from loopledger import Checkpoint, Store

from . import random_flows
from .random_flows import World, answers, awaiting, finish, program, recorded

COUNT = int(os.environ.get("LOOPLEDGER_FLOWS", 120))
WORKFLOW = awaiting.build()


def undisturbed(tree):
    world = World()
    return finish(WORKFLOW, WORKFLOW.run({"tree": tree}, deps=world), world).output


async def stopped_at(open_stream, events):
    """Returns the result of a run that is stopped after so many events, unless it comes to rest first."""
    async with open_stream() as stream:
        async for _ in stream:
            if (events := events - 1) < 0:
                break
    return stream.result


def check_run(seed):
    rng, races = random.Random(seed), seed % 3 > 0
    tree, world = program(rng, 3, races), World()
    opening = lambda: WORKFLOW.astream({"tree": tree}, deps=world, check=False)  # noqa: E731
    result, seen, stops = asyncio.run(stopped_at(opening, rng.randint(0, 30))), {}, 0
    while result.status != "Success":
        assert result.status in ("Paused", "Cancelled"), result.error
        seen, finished, world = seen | world.seen, recorded(result), World()
        checkpoint, given = Checkpoint.from_json(result.checkpoint.to_json()), answers(result)
        opening = lambda: WORKFLOW.astream_resume(checkpoint, answers=given, deps=world, check=False)  # noqa: B023, E731
        result = asyncio.run(stopped_at(opening, rng.randint(0, 30) + stops))
        stops += 5
        assert not finished.intersection(world.called)
        for path, now in world.seen.items():
            # A flow that was stopped in its replay has seen less.
            then = seen.get(path, [])
            assert now[: len(then)] == then[: len(now)], path
            world.seen[path] = max(now, then, key=len)
    assert races or result.output == undisturbed(tree)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_a_resumed_flow_goes_on_as_the_first_would_have(part):
    for seed in range(part, COUNT, 4):
        try:
            check_run(seed)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(max(COUNT // 20, 1)))
def test_a_killed_flow_goes_on_and_repeats_no_finished_call(seed, tmp_path):
    races, path = seed % 2, tmp_path / "runs.db"
    tree, counting = program(random.Random(seed), 3, races), World()
    finish(WORKFLOW, WORKFLOW.run({"tree": tree}, deps=counting), counting)
    # A race may take another way, but makes at least one call.
    count = random.Random(seed).randint(1, max(len(counting.called) // (1 + 3 * races), 1))
    line = [sys.executable, random_flows.__file__, path, *map(str, (seed, races, count))]
    assert subprocess.run(line).returncode in ((-signal.SIGKILL, 0) if races else (-signal.SIGKILL,))
    with Store(path) as store:
        finished, world = recorded(before := store.result("r")), World()
        resumed = before if before.status == "Success" else WORKFLOW.resume("r", store=store, deps=world)
        result = finish(WORKFLOW, resumed, world, store=store)
    assert not finished.intersection(world.called)
    assert races or result.output == undisturbed(tree)
