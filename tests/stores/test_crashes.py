"""Processes are killed at seeded random moments. LOOPLEDGER_KILLS=200 gives the full test."""

import os
import random
import signal
import time

import loopledger
import pytest
from loopledger import Store

from .flows import Log, counter, trail, with_step
from .processes import wait_until

KILLS = int(os.environ.get("LOOPLEDGER_KILLS", 12))
ROUNDS = 12

# A loop whose rounds fan out into three branches of unlike length, and join again.
DIAMOND = f"""\
name: diamond
nodes:
  - {{id: head, type: work, config: {{variables: {{n: {{from: join.n, default: 1}}}}}}}}
  - {{id: left, type: work, config: {{variables: {{n: head.n}}}}}}
  - {{id: middle, type: later, config: {{variables: {{n: head.n}}}}}}
  - {{id: right, type: work, config: {{variables: {{n: head.n}}}}}}
  - {{id: further, type: total, config: {{variables: {{n: right.n}}}}}}
  - {{id: join, type: work, config: {{variables: {{n: left.n, b: middle.n, c: further.n}}}}}}
  - {{id: last, type: last}}
  - {{id: done, type: response, config: {{output: {{trail: "join[*].n"}}}}}}
edges:
  - {{from: head, to: left}}
  - {{from: head, to: middle}}
  - {{from: head, to: right}}
  - {{from: right, to: further}}
  - {{from: left, to: join}}
  - {{from: middle, to: join}}
  - {{from: further, to: join}}
  - {{from: join, to: head, max_iterations: {ROUNDS - 1}}}
  - {{from: join, to: last, is_default: true}}
  - {{from: last, to: done}}
"""
NEEDS = {"left": ["head"], "middle": ["head"], "right": ["head"], "further": ["right"]}
NEEDS |= {"join": ["left", "middle", "further"]}
STEPS = {(node, index) for node in ["head", *NEEDS] for index in range(ROUNDS)}


def diamond(log, *, may_end):
    def work(ctx, n, b=0, c=0):
        log.note(f"{ctx.node} {ctx.execution_index}")
        time.sleep(random.choice([0, 0, 0.002]))
        return {"n": (n * 31 + b * 7 + c + len(ctx.node)) % 1_000_003}

    async def later(ctx, n):
        return work(ctx, n)

    class Total:
        """Its sum is wrong for good if a snapshot and its step are not committed together."""

        sum = 0

        def __call__(self, ctx, n):
            self.sum += n
            return work(ctx, self.sum)

        def snapshot(self):
            return self.sum

        def restore(self, sum):
            self.sum = sum

    def last():
        wait_until(lambda: may_end)

    return loopledger.loads(DIAMOND, executors={"work": work, "later": later, "total": Total, "last": last})


def drive(where, run_id, log, resume):
    os.environ["PGAPPNAME"] = "victim"
    workflow = diamond(log, may_end=False)
    return workflow.resume(run_id, store=where) if resume else workflow.run({}, store=where, run_id=run_id)


def victims_connections(where):
    """PostgreSQL still commits what a process sent just before it was killed."""
    if "://" not in str(where):
        return 0
    import psycopg

    with psycopg.connect(where) as connection:
        query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'victim'"
        return connection.execute(query).fetchone()[0]


def calls(log):
    return [(node, int(index)) for node, index in map(str.split, log.lines())]


def finished(result):
    return STEPS & {
        (node, record.execution_index) for node, all in result.executions.items() for record in all
    }


def needed_by(step):
    node, index = step
    return {("join", index - 1)} & STEPS if node == "head" else {(need, index) for need in NEEDS[node]}


def histories(result):
    return {node: [record.outputs for record in records] for node, records in result.executions.items()}


@pytest.mark.timeout(1200)
def test_a_killed_run_loses_no_finished_step_and_repeats_only_those_under_way(where, tmp_path, children):
    expected = diamond(Log(tmp_path / "whole"), may_end=True).run({})
    store = Store(where)
    chance = random.Random(4)
    repeated = 0

    for run_id in map(str, range(KILLS // 2)):
        done = set()
        for resume in (False, True):  # the second kill hits a run that was itself resumed
            log = Log(tmp_path / f"{run_id}-{resume}")
            child = children.start(drive, where, run_id, log, resume)
            remaining = len(STEPS - done)
            log.wait_for(min(remaining, 1 + int(chance.random() * remaining * 0.7)), pause=0.0002)
            time.sleep(chance.random() * 0.002)
            child.kill()
            wait_until(lambda: not victims_connections(where))

            begun, before, done = calls(log), done, finished(store.result(run_id))
            assert len(begun) == len(set(begun))
            assert before <= done <= before | set(begun)
            assert before.isdisjoint(begun)
            assert all(needed_by(step) <= done for step in begun)
            repeated += len(set(begun) - done)

        log = Log(tmp_path / f"{run_id}-end")
        result = diamond(log, may_end=True).resume(run_id, store=where)

        assert sorted(calls(log)) == sorted(STEPS - done)
        assert result.output == expected.output
        assert histories(result) == histories(expected)
        short_ids = [record.short_id for records in result.executions.values() for record in records]
        assert len(short_ids) == len(set(short_ids))
    assert repeated, "no kill hit a step under way"


def count_until_interrupted(where, run_id):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        counter().run({"to": 10**6}, store=where, run_id=run_id)
    except KeyboardInterrupt:
        return "interrupted"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_in_a_tight_loop_leaves_a_whole_journal(where, children):
    store = Store(where)
    chance = random.Random(8)

    for run_id in map(str, range(KILLS // 2)):
        child = children.start(count_until_interrupted, where, run_id)
        wait_until(lambda: store.runs(status="Running") and store.result(store.find()).executions)
        time.sleep(chance.random() * 0.01)
        os.kill(child.pid, signal.SIGINT)
        assert child.answer() == "interrupted"

        assert store.runs()[0].status == "Cancelled"
        to = len(store.result(run_id).executions["step"]) + 5
        assert counter().resume(run_id, store=store, input={"to": to}).output == trail(to)


def interrupt_many_runs(where, rounds):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    chance, store = random.Random(3), Store(where)

    def set_alarm(n):
        if n == 1:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 1e-3))

    workflow = with_step(set_alarm)
    for _ in range(rounds):
        with pytest.raises(KeyboardInterrupt):
            workflow.run({"to": 10**6}, store=store)
    return counter().run({"to": 3}, store=store).output


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_no_interrupt_leaves_the_store_locked(tmp_path, children):
    assert children.start(interrupt_many_runs, tmp_path / "runs.db", 500).answer() == trail(3)
