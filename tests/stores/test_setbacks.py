"""What becomes of runs when their workers crash, leave, or meet trouble.

LOOPLEDGER_STARTED_RUNS=1000 gives the test of kills at its full size.
"""

import asyncio
import errno
import os
import random
import sqlite3
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from itertools import pairwise

import loopledger
import pytest
from loopledger import Store, Worker

from .processes import DEADLINE, wait_until
from .queue_flows import acting, calls, is_drained, one_step, work, work_until_drained
from .service_flows import status_of

RUNS = int(os.environ.get("LOOPLEDGER_STARTED_RUNS", 60))


def statuses(store):
    return +Counter(store.counts()["by_status"])


def test_all_runs_succeed_although_a_worker_is_killed_every_second(store, where, log, children):
    chance, options = random.Random(1), {"max_recoveries": 8}
    for _ in range(RUNS):
        acting(3).start({"log": log.path, "sleep": [0, 0.5]}, store=store)
    workers = [children.start(work, where, options) for _ in range(3)]
    log.wait_for(1)

    give_up = time.monotonic() + DEADLINE + RUNS / 10
    while not is_drained(store):
        assert time.monotonic() < give_up, statuses(store)
        workers.pop(chance.randrange(3)).kill()
        workers.append(children.start(work, where, options))
        time.sleep(1)

    assert statuses(store) == {"Success": RUNS}


def test_two_runs_that_kill_their_process_fail_and_200_beside_them_do_not(store, where, log, children):
    workflow, killers = acting(2), {"20", "90"}
    for run_id in map(str, range(202)):
        input = {"log": log.path, "sleep": [0, 0.1], "kills": run_id in killers}
        workflow.start(input, store=store, run_id=run_id)

    work_until_drained(store, where, children)

    assert statuses(store) == {"Success": 200, "Error": 2}
    for run_id in killers:
        assert "times with no progress. One of its next steps (a, b)" in store.result(run_id).error
        assert 3 <= len(calls(log, run_id)) <= 6


def test_runs_that_three_unrelated_kills_have_struck_succeed_side_by_side(store, where, log, children):
    for _ in range(8):
        acting().start({"log": log.path, "gated": "a"}, store=store)
    for round in (1, 2, 3):  # at the third, all eight are still under way at once
        worker = children.start(work, where)
        log.wait_for(8 * round)
        worker.kill()

    children.start(work, where)
    log.wait_for(8 * 3 + 2)
    log.open_gate()
    wait_until(lambda: is_drained(store))

    assert statuses(store) == {"Success": 8}


def test_the_runs_of_a_dead_worker_go_before_the_queue(store, where, log, children):
    workflow = acting(2)
    struck = [workflow.start({"log": log.path, "gated": "b"}, store=store) for _ in range(2)]
    worker = children.start(work, where)
    log.wait_for(4)
    worker.kill()
    queued = [workflow.start({"log": log.path}, store=store) for _ in range(2)]
    log.open_gate()

    with Worker(store, workflow, concurrency=1, group_limit=1):
        wait_until(lambda: is_drained(store))

    assert [id for id, node, *_ in calls(log)[4:] if node == "b"] == struck + queued


@pytest.mark.parametrize(("items", "status", "tries"), [(4, "Success", 5), (99, "Error", 10)])
def test_a_memo_is_progress_but_one_call_has_a_limit(store, where, log, children, items, status, tries):
    run_id = acting().start({"log": log.path, "items": items}, store=store)

    work_until_drained(store, where, children, {"max_recoveries": 1})

    assert (store.result(run_id).status, len(calls(log))) == (status, tries)


def test_a_step_that_exits_is_tried_after_longer_and_longer_waits_and_then_fails(store):
    times = []
    workflow = one_step(lambda: (times.append(time.monotonic()), sys.exit(2)))
    with Worker(store, workflow):
        result = store.wait(workflow.start(store=store), timeout=DEADLINE)

    assert (result.status, len(times)) == ("Error", 3)
    assert "interrupted 3 times with no progress" in result.error
    first, second = (later - earlier for earlier, later in pairwise(times))
    assert first >= 0.1 and second >= 0.2


def test_runs_of_an_executor_that_could_not_be_reset_fail(store):
    class Spoilt(loopledger.ResettableExecutor):
        def __call__(self): ...

        def reset(self):
            raise OSError("once is enough")

    workflow = one_step(Spoilt())
    with Worker(store, workflow, concurrency=1):
        results = [store.wait(workflow.start(store=store), timeout=DEADLINE) for _ in range(2)]

    assert [result.status for result in results] == ["Success", "Error"]


def write_too_much(path):
    import resource

    made = []
    workflow, store = one_step(lambda: made.append(1) or os.urandom(3_000_000)), Store(path)
    run_id = workflow.start(store=store)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
    with Worker(store, workflow):
        return str(store.wait(run_id, timeout=DEADLINE).status), len(made)


@pytest.mark.skipif(os.name != "posix", reason="needs limits")
def test_a_run_whose_output_does_not_fit_on_the_disk_fails(tmp_path, children):
    assert children.start(write_too_much, tmp_path / "runs.db").answer() == ("Error", 3)


@pytest.mark.parametrize(
    "trouble", [ConnectionError("restarting"), OSError(errno.EMFILE, "no file"), SystemExit()]
)
def test_deps_that_fail_for_a_while_fail_no_run(store, trouble):
    workflow, tries = one_step(lambda ctx: ctx.deps), Counter()

    def deps(run):
        tries[run.run_id] += 1
        if tries[run.run_id] <= 3:
            assert tries[run.run_id] == 1 or "will try it again: `deps` raised" in run.note
            raise trouble
        return "made"

    run_ids = [workflow.start(store=store) for _ in range(20)]
    with Worker(store, workflow, deps=deps, max_recoveries=1):
        assert {store.wait(run_id, timeout=DEADLINE).read("a.result") for run_id in run_ids} == {"made"}
    assert set(tries.values()) == {4}


def test_deps_that_keep_failing_fail_the_run_in_the_end(store, monkeypatch):
    monkeypatch.setattr("loopledger._worker.setbacks._OUTAGE_SECONDS", 0.5)
    workflow, times = one_step(lambda: 1), []
    with Worker(store, workflow, deps=lambda run: times.append(time.monotonic()) or run.tags["user"]):
        result = store.wait(workflow.start(store=store), timeout=DEADLINE)

    assert (result.status, len(times)) == ("Error", 4)
    assert "`deps` raised KeyError('user')" in result.error
    assert times[-1] - times[0] >= 0.5


def test_a_store_that_is_locked_again_and_again_fails_no_run(tmp_path):
    path, tries = tmp_path / "runs.db", []
    store = Store(path, lease=0.2)

    def lock_the_store():
        tries.append(1)
        if len(tries) <= 2:
            other.execute("BEGIN IMMEDIATE")
            threading.Timer(0.8, other.rollback).start()

    workflow = one_step(lock_the_store)
    with closing(sqlite3.connect(path, check_same_thread=False, timeout=DEADLINE)) as other:
        run_id = workflow.start(store=store)
        with Worker(store, workflow, max_recoveries=1):
            assert Store(path).wait(run_id, timeout=DEADLINE).status == "Success"


def run_without_descriptors(path):
    import resource

    def use_them_up():
        try:
            while True:
                files.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            threading.Timer(0.3, lambda: [*map(os.close, files)]).start()
        store.close()  # so that it must connect again too

    files, store = [], Store(path)
    one_step(lambda: 1).run(store=store)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    return str(one_step(use_them_up).run(store=store).status)


@pytest.mark.skipif(os.name != "posix", reason="needs limits")
def test_a_moment_without_a_free_descriptor_fails_no_run(where, children):
    assert children.start(run_without_descriptors, where).answer() == "Success"


class Tally:
    """It has no snapshots, so a run that is put away would lose its count."""

    n = 0

    def __call__(self):
        time.sleep(0.01)
        self.n += 1
        return {"n": self.n}


def tallying(*edges):
    nodes = [
        {"id": "tally", "type": "tally"},
        {"id": "nap", "type": "wait", "config": {"seconds": "input.nap"}},
    ]
    edges = [{"from": "tally", "to": "nap"}, *edges]
    return loopledger.Workflow({"name": "t", "nodes": nodes, "edges": edges}, executors={"tally": Tally})


@pytest.mark.parametrize("nap", [0, 0.05])
def test_a_run_keeps_its_executors_state_through_waits_and_its_workers_leaving(store, nap):
    workflow = tallying({"from": "nap", "to": "tally", "max_iterations": 9})
    run_id = workflow.start({"nap": nap}, store=store)
    with Worker(store, workflow):
        wait_until(lambda: store.result(run_id).executions.get("tally"))

    assert store.result(run_id).read("tally[*].n") == list(range(1, 11))


def test_a_wait_after_an_executors_last_call_holds_no_slot(store):
    run_id = tallying().start({"nap": 3600}, store=store)
    with Worker(store, tallying()):
        wait_until(lambda: status_of(store, run_id) == "Paused")


def test_a_run_that_cannot_go_on_ends_as_an_error(store):
    workflow = tallying({"from": "nap", "to": "tally", "max_iterations": 1})
    run_id = workflow.start({"nap": 3600}, store=store)
    with Worker(store, workflow, grace=0):
        wait_until(lambda: store.result(run_id).executions.get("tally"))
    with Worker(store, workflow):
        result = store.wait(run_id, timeout=DEADLINE)

    assert result.status == "Error"
    assert "the executor `tally` holds state" in result.error


def test_after_its_grace_a_worker_cancels_steps_and_counts_no_crash(store):
    begun, ended = [], []

    async def step():
        begun.append(1)
        try:
            await asyncio.sleep(DEADLINE if len(begun) <= 3 else 0)
        finally:
            ended.append(1)

    run_id = (workflow := one_step(step)).start(store=store)
    for count in (1, 2, 3):
        with Worker(store, workflow, grace=0.05, max_recoveries=1):
            wait_until(lambda count=count: len(begun) == count)
        wait_until(lambda: status_of(store, run_id) == "Queued")
        assert len(ended) == count
    with Worker(store, workflow, max_recoveries=1):
        assert store.wait(run_id, timeout=DEADLINE).status == "Success"


def test_a_run_is_handed_on_only_when_its_blocking_call_has_returned(store, log):
    run_id = acting().start({"log": log.path, "gated": "a"}, store=store)
    with Worker(store, acting(), grace=0):
        log.wait_for(1)

    with Worker(store, acting()):
        time.sleep(0.3)
        assert (status_of(store, run_id), len(calls(log))) == ("Running", 1)
        log.open_gate()
        assert store.wait(run_id, timeout=DEADLINE).status == "Success"


def leave_in_a_step(where, log, count):
    with Worker(where, acting(), grace=0, max_recoveries=1):
        log.wait_for(count)
    os._exit(0)


def test_a_process_that_exits_after_its_grace_has_not_crashed(store, where, log, children):
    run_id = acting().start({"log": log.path, "gated": "a"}, store=store)
    for count in (1, 2):
        wait_until(children.start(leave_in_a_step, where, log, count).has_answered)
    log.open_gate()

    with Worker(store, acting(), max_recoveries=1):
        assert store.wait(run_id, timeout=DEADLINE).status == "Success"
    assert len(calls(log)) == 3
