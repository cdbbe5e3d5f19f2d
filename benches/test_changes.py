"""What reuse, replay and upgrades cost, and what a batch that is redone pays for."""

import copy
import dataclasses
import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import loopledger
import pytest
from changes.test_redo import WORKERS, calls_to_redo_with_a_kill
from loopledger.testing import Scripted, replay
from stores.processes import Children
from suite import graphs


def count(n):
    return {"n": n + 1}


def reusing(workflow):
    earlier = workflow.run()
    assert workflow.run(reuse=earlier).executions["step"][-1].reused
    return lambda: workflow.run(reuse=earlier)


def counting(steps):
    return loopledger.Workflow(graphs.counting_loop(steps), executors={"step": count})


def test_a_reused_step_against_a_plain_one(compare):
    """An earlier result is packed and checked once, however often it is reused."""
    steps, rounds = 100_000, 9
    workflow = counting(steps)
    never_reused = [workflow.run() for _ in range(rounds + 1)]
    calls = {
        "a plain counting step": workflow.run,
        "a reused step": reusing(workflow),
        "the same, on a result's first reuse": lambda: workflow.run(reuse=never_reused.pop()),
    }
    times = compare(calls, per=steps, rounds=rounds)
    assert times["a reused step"] <= 3 * times["a plain counting step"]


def test_reusing_a_loop_that_reads_its_whole_history(compare):
    def loop(rounds):
        executors = {"step": lambda seen: {"n": len(seen) + 1}}
        return reusing(loopledger.Workflow(graphs.loop(rounds, seen="step[*].n"), executors=executors))

    sizes = {f"{rounds:,} rounds": rounds for rounds in (10_000, 100_000)}
    short, long = compare({name: loop(rounds) for name, rounds in sizes.items()}, per=sizes).values()
    assert long <= 2 * short


def variables_of(workflow):
    return lambda: [record.variables for record in workflow.run().executions["step"]]


def replaying(workflow):
    recording = workflow.run()
    return lambda: replay(workflow, recording)


def diffing(workflow):
    first, second = workflow.run(), workflow.run()
    return lambda: loopledger.diff(first, second)


@pytest.mark.parametrize("job", [variables_of, replaying, diffing])
def test_looking_at_a_run_is_linear(compare, job):
    sizes = {f"{steps:,} records": steps for steps in (5_000, 50_000)}
    calls = {name: job(counting(steps)) for name, steps in sizes.items()}
    short, long = compare(calls, per=sizes, rounds=3).values()
    assert long <= 2.5 * short


def test_an_upgrade_against_a_plain_resume(compare):
    def load(steps, *more):
        graph = graphs.counting_loop(steps)
        graph["nodes"] += [{"id": id, "type": "checkpoint"} for id in ("ask", *more)]
        graph["edges"] += [{"from": "step", "to": "ask", "is_default": True}]
        graph["edges"] += [{"from": "ask", "to": id} for id in more]
        return loopledger.Workflow(graph, executors={"step": count})

    old, new = load(100_000), load(100_000, "again")
    checkpoint = old.run().checkpoint
    calls = {
        "resume": lambda: old.resume(checkpoint),
        "upgrade": lambda: new.resume(checkpoint, upgrade=True),
    }
    compare(calls, per=100_000)


@pytest.mark.timeout(900)
def test_a_batch_of_5000_that_is_redone_and_killed_halfway(report, tmp_path):
    children = Children()
    try:
        old, new = calls_to_redo_with_a_kill(5_000, str(tmp_path / "runs.db"), children, tmp_path / "log")
    finally:
        children.kill_all()
    report(f"{new:,} calls with the new prompt, and {old} with the four that did not change")
    assert (old, 5_000 <= new <= 5_000 + WORKERS) == (0, True)


RATES, LIMIT = {"EUR": 1.1}, 10


def rounded(n):
    return round(n, 2)


def priced(n):
    return {"n": min(rounded(n * RATES["EUR"]), LIMIT)}


def test_the_check_of_globals_before_a_plain_run(compare):
    """The steps name a function, a dict and a number. The check is all that versions add to a plain run."""
    nodes = [
        {"id": f"n{at}", "type": "priced", "config": {"variables": {"n": f"n{at - 1}.n" if at else 1}}}
        for at in range(5)
    ]
    edges = [{"from": f"n{at}", "to": f"n{at + 1}"} for at in range(4)]
    workflow = loopledger.Workflow({"nodes": nodes, "edges": edges}, executors=[priced])
    workflow.run()
    compiled, count = workflow._compiled, 20_000

    def runs():
        for _ in range(count):
            workflow.run()

    def checks():
        for _ in range(count):
            compiled.versions.current.snapshot.watch.admits_run()

    run, check = compare({"a five-node run": runs, "its check": checks}, per=count).values()
    assert check <= 0.1 * (run - check)


@dataclasses.dataclass
class Product:
    number: int
    name: str


@pytest.mark.parametrize("make", [Product, lambda *fields: fields], ids=["dataclass objects", "tuples"])
def test_a_first_run_is_linear_in_the_data_that_its_step_names(compare, make):
    def first_run(size):
        table = [make(number, str(number)) for number in range(size)]
        return lambda: loopledger.loads(
            "nodes: [{id: s, type: s}]", executors={"s": lambda: len(table)}
        ).run()

    sizes = {f"{size:,} items": size for size in (10_000, 100_000)}
    small, large = compare(
        {name: first_run(size) for name, size in sizes.items()}, per=sizes, rounds=3
    ).values()
    assert large <= 2.5 * small


def unrelated_work():
    """Prints the least CPU time of each job, before and after the first run has added the audit hook."""
    logger, data = logging.Logger("bench"), [{"a": [n, str(n)]} for n in range(1000)]
    logger.addHandler(logging.NullHandler())
    jobs = {
        "logging": lambda: [logger.warning("a") for _ in range(2000)],
        "deepcopy": lambda: copy.deepcopy(data),
        "reading a small file": lambda: [Path(__file__).read_bytes() for _ in range(1000)],
    }

    def seconds(job):
        started = time.process_time()
        job()
        return time.process_time() - started

    for _ in "12":
        print(json.dumps({name: min(seconds(job) for _ in range(40)) for name, job in jobs.items()}))
        counting(1).run()


def test_the_audit_hook_costs_unrelated_code_little(report):
    """A hook can't be removed, so this needs a process of its own."""
    program = "import test_changes; test_changes.unrelated_work()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    before, after = map(json.loads, printed.splitlines())
    for name in before:
        report(f"{name:<44} {after[name] / before[name]:.2f} times as long with the hook")
    assert all(after[name] <= 1.2 * before[name] for name in before)


def summarising(ending):
    """Five model calls, and then a function that `ending` gives another version."""
    nodes, last = [], "input.text"
    for at in range(5):
        config = {"provider": "llm", "model": "m", "template": "t", "variables": {"text": last}}
        nodes.append({"id": f"n{at}", "type": "generate", "config": config})
        last = f"n{at}.output"
    nodes.append({"id": "n5", "type": "end", "config": {"variables": {"text": last}}})
    definition = {
        "name": "summarising",
        "nodes": nodes,
        "edges": [{"from": f"n{at}", "to": f"n{at + 1}"} for at in range(5)],
        "templates": {"t": {"user_prompt": "Shorten {{text}}"}},
    }
    model = Scripted(lambda request: request.messages[-1]["content"])
    return loopledger.Workflow(
        definition, executors={"end": lambda text: text + ending}, providers={"llm": model}
    )


def test_a_redo_that_calls_no_model_against_fresh_runs_without_a_store(report, tmp_path):
    inputs = [{"text": f"document {number}"} for number in range(2000)]

    def seconds(ending, **options):
        batch, started = summarising(ending).map(inputs, **options), time.perf_counter()
        assert all(result.status == "Success" for result in batch)
        assert batch.skipped == 0
        return time.perf_counter() - started, batch.usage["input_tokens"]

    fresh, redone = [], []
    for number in range(3):
        stored = {"store": tmp_path / f"{number}.db", "key": lambda input: input["text"], "changed": "redo"}
        seconds(".", **stored)
        fresh.append(seconds("!"))
        redone.append(seconds("!", **stored))
    assert {tokens for _, tokens in redone} == {0}
    afresh, redo = min(fresh)[0], min(redone)[0]
    report(f"afresh without a store {afresh:.2f} s, redone {redo:.2f} s: {redo / afresh:.1f} times")
    assert redo <= 2 * afresh
