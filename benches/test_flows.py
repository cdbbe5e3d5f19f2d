"""A flow's step beside a graph's and the peers': in memory, stored and replayed."""

import multiprocessing
import uuid
from concurrent.futures import ProcessPoolExecutor

import loopledger
import psutil
import pytest
from loopledger import flow, step
from suite import graphs, scratch
from suite.contestants import loopledger as graph
from suite.jobs import checked

STEPS = 100_000
MOST_STEPS = 1_000_001


@step
def count(n):
    return n + 1


@step
async def count_async(n):
    return n + 1


ask = step.checkpoint("ask")


@flow(max_steps=MOST_STEPS)
def count_to(steps, pause=False):
    n = 0
    while n < steps:
        n = count(n)
    if pause:
        ask.call()
    return {"n": n}


@flow(max_steps=MOST_STEPS)
async def count_to_async(steps, pause=False):
    n = 0
    while n < steps:
        n = await count_async(n)
    if pause:
        await ask()
    return {"n": n}


def counting_loop(steps):
    workflow = count_to.build()
    return lambda: workflow.run({"steps": steps}).output["n"]


def async_loop(steps):
    workflow = count_to_async.build()

    async def job():
        return (await workflow.arun({"steps": steps})).output["n"]

    return job


def stored_loop(steps, counting=count_to):
    workflow, store = counting.build(), loopledger.Store(scratch.new_path(".db"))
    return lambda: workflow.run({"steps": steps}, store=store).output["n"]


def test_a_def_flow(compare, report):
    pocketflow = pytest.importorskip("suite.contestants.pocketflow")
    loops = {"flow": counting_loop, "graph": graph.counting_loop, "PocketFlow": pocketflow.counting_loop}
    compare({name: checked(loop(STEPS), STEPS) for name, loop in loops.items()}, per=STEPS, rounds=9)
    report("target: PocketFlow at least 4x")


def test_an_async_flow(compare, report):
    pocketflow = pytest.importorskip("suite.contestants.pocketflow")
    jobs = {
        "flow": async_loop(STEPS),
        "graph": graph.async_loop(STEPS, "arun"),
        "PocketFlow": pocketflow.async_loop(STEPS),
    }
    compare({name: checked(job, STEPS) for name, job in jobs.items()}, per=STEPS, rounds=9)
    report("target: PocketFlow at least 2x")


@pytest.mark.parametrize(
    ("counting", "executor"),
    [(count_to, graph.count), (count_to_async, graph.count_async)],
    ids=["def", "async"],
)
def test_a_stored_step(compare, report, counting, executor):
    steps, store = 5_000, loopledger.Store(scratch.new_path(".db"))
    as_graph = loopledger.Workflow(graphs.counting_loop(steps), executors={"step": executor})
    jobs = {
        "graph": lambda: as_graph.run({}, store=store).output["answer"],
        "flow": stored_loop(steps, counting),
    }
    compare({name: checked(job, steps) for name, job in jobs.items()}, per=steps, rounds=9)
    report("target: at most 1.3x")


def langgraph_loop(steps):
    """The functional API. With `durability="sync"` it comes nearest to storing each step before the next."""
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.func import entrypoint, task

    counted = task(count.fn)

    @entrypoint(checkpointer=SqliteSaver(scratch.new_database()))
    def loop(steps):
        n = 0
        while n < steps:
            n = counted(n).result()
        return n

    return lambda: loop.invoke(steps, {"configurable": {"thread_id": uuid.uuid4().hex}}, durability="sync")


def test_a_stored_step_beside_the_peers(compare, report):
    pytest.importorskip("langgraph.checkpoint.sqlite")
    dbos = pytest.importorskip("suite.contestants.dbos")
    loops = {
        "flow": (stored_loop, 5_000),
        "LangGraph's functional API": (langgraph_loop, 300),
        "DBOS": (dbos.stored_loop, 300),
    }
    compare(
        {name: checked(loop(steps), steps) for name, (loop, steps) in loops.items()},
        per={name: steps for name, (_, steps) in loops.items()},
    )
    report("target: each at least 20x")


def test_replay(compare, report):
    """The time of a whole resume from JSON, which includes reading it."""

    def resuming(counting):
        workflow = counting.build()
        saved = workflow.run({"steps": STEPS, "pause": True}).checkpoint.to_json()
        return checked(lambda: workflow.resume(loopledger.Checkpoint.from_json(saved), {}).output["n"], STEPS)

    times = compare({"def flow": resuming(count_to), "async flow": resuming(count_to_async)}, per=STEPS)
    report(f"{1 / max(times.values()):,.0f} calls a second in the slower; target: at least 500,000")


def growth_and_first_count(name):
    """Resident memory is sampled during the run too, in case the peak is not at its end."""
    process, samples = psutil.Process(), []

    def sampling(n):
        if n % 10_000 == 0:
            samples.append(process.memory_info().rss)
        return n + 1

    async def sampling_async(n):
        return sampling(n)

    counting, executor = (count_to, sampling) if name == "count" else (count_to_async, sampling_async)
    workflow = counting.build(executors={name: executor})
    before = process.memory_info().rss
    result = workflow.run({"steps": 1_000_000})
    assert result.output == {"n": 1_000_000}
    return max(*samples, process.memory_info().rss) - before, result.read(f"{name}[0].result")


@pytest.mark.parametrize("name", ["count", "count_async"])
def test_memory_of_a_million_steps(report, name):
    # In a new process, where no memory that other benchmarks freed can be used again.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        growth, first = process.submit(growth_and_first_count, name).result()
    report(f"{growth / 1e6:.1f} MB of resident memory; target: under 50 MB, as in a graph")
    assert first == 1
    assert growth < 50e6
