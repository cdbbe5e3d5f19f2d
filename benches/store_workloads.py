"""Times stored runs through calls that release 0.2.0 has too, so that either can be the one installed.

python store_workloads.py WORKLOAD STORE    prints the seconds that one run takes
"""

import asyncio
import multiprocessing
import statistics
import sys
import time
from contextlib import contextmanager

import loopledger
from suite import graphs

SPAWN = multiprocessing.get_context("spawn")
RUNS = 3000


def count(n):
    return {"n": n + 1}


async def acount(n):
    await asyncio.sleep(0)
    return {"n": n + 1}


def chain(steps, step=acount):
    return loopledger.Workflow({"name": f"chain of {steps}", **graphs.chain(steps)}, executors={"step": step})


async def talk(ctx):
    """Sends the time as a token now and then, and returns the time at which it began."""
    began = time.time()
    for number in range(ctx.read("input.tokens")):
        await asyncio.sleep(0.02 + 0.003 * (number % 7))
        ctx.emit(str(time.time()), "token")
    return {"began": began, "ended": time.time()}


def talker():
    return loopledger.Workflow({"name": "talk", "nodes": [{"id": "talk", "type": "talk"}]}, executors=[talk])


def work(where, barrier, stop):
    worker = loopledger.Worker(where, [chain(3), talker()], concurrency=200)
    barrier.wait()
    with worker:
        stop.wait()


@contextmanager
def workers(number, target, *arguments, before=lambda: None):
    """Processes that begin their work when `before` has returned."""
    barrier, stop = SPAWN.Barrier(number + 1), SPAWN.Event()
    processes = [SPAWN.Process(target=target, args=(*arguments, barrier, stop)) for _ in range(number)]
    for process in processes:
        process.start()
    try:
        before()
        barrier.wait(60)
        yield
    finally:
        stop.set()
        for process in processes:
            process.join(10)
            process.kill()


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def is_drained(store):
    return not (store.runs(status="Queued", limit=1) or store.runs(status="Running", limit=1))


async def start_many(workflow, store, runs):
    for _ in range(0, runs, 1000):
        await asyncio.gather(*(workflow.astart({"n": 0}, store=store) for _ in range(min(runs, 1000))))


def async_runs(store):
    workflow = chain(5)

    async def together():
        results = await asyncio.gather(*(workflow.arun({"n": 0}, store=store) for _ in range(1000)))
        assert all(result.status == "Success" for result in results)

    return statistics.median([seconds_of(lambda: asyncio.run(together())) for _ in range(5)][1:]) / 1000


def keyed_map(store):
    workflow = chain(5, count)

    def run(numbers):
        batch = workflow.map(({"n": n} for n in numbers), store=store, key=lambda input: input["n"])
        assert sum(result.status == "Success" for result in batch) == len(numbers)

    run(range(-100, 0))
    return seconds_of(lambda: run(range(RUNS))) / RUNS


def start_and_work(store):
    workflow = chain(3)

    async def run(runs):
        async with loopledger.Worker(store, workflow, concurrency=200):
            await start_many(workflow, store, runs)
            while not await asyncio.to_thread(is_drained, store):
                await asyncio.sleep(0.02)

    asyncio.run(run(100))
    seconds = seconds_of(lambda: asyncio.run(run(RUNS)))
    assert len(store.runs(status="Success")) == RUNS + 100
    return seconds / RUNS


def start_for_two_workers(store):
    workflow = chain(3)

    def run(runs):
        asyncio.run(start_many(workflow, store, runs))
        wait_until(lambda: is_drained(store))

    with workers(2, work, store):
        run(1000)
        seconds = seconds_of(lambda: run(2 * RUNS))
    assert len(store.runs(status="Success")) == 2 * RUNS + 1000
    return seconds / (2 * RUNS)


def backlog_for_two_workers(store):
    """Runs that were queued beforehand, from when the workers begin."""
    with workers(2, work, store, before=lambda: asyncio.run(start_many(chain(3), store, 2 * RUNS))):
        seconds = seconds_of(lambda: wait_until(lambda: is_drained(store)))
    assert len(store.runs(status="Success")) == 2 * RUNS
    return seconds / (2 * RUNS)


def median_of_idle(measure):
    """Calls `measure` at any point between two polls, each time after the store has been idle."""
    return statistics.median(time.sleep(0.02 + 0.003 * n) or measure() for n in range(21))


def start_to_result(store):
    workflow = chain(3)
    with loopledger.Worker(store, workflow):
        return median_of_idle(lambda: seconds_of(lambda: store.wait(workflow.start({"n": 0}, store=store))))


def hops(store):
    """The seconds from `start` to the step, and from the step to the result, with the worker elsewhere."""
    began = time.time()
    step = store.wait(talker_here.start({"tokens": 0}, store=store)).read("talk")
    return step["began"] - began, time.time() - step["ended"]


def start_to_step(store):
    with workers(1, work, store):
        return median_of_idle(lambda: hops(store)[0])


def step_to_result(store):
    with workers(1, work, store):
        return median_of_idle(lambda: hops(store)[1])


def token_to_reader(store):
    with workers(1, work, store):
        events = store.events(talker_here.start({"tokens": 40}, store=store))
        return statistics.median(time.time() - float(event.data) for event in events if event.kind == "token")


def one_loop(store):
    workflow = loopledger.Workflow(graphs.counting_loop(5000), executors={"step": count})
    return statistics.median(seconds_of(lambda: workflow.run({}, store=store)) for _ in range(5)) / 5000


talker_here = talker()

if __name__ == "__main__":
    print(globals()[sys.argv[1]](loopledger.Store(sys.argv[2])))
