"""One process drives a run at a time."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from loopledger import ResumeError, RunFailed, Store, StoreError

from .flows import Log, approval, counter, numbers, trail
from .processes import DEADLINE, context, wait_until

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
LONG_LEASE = 3600


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def status(where):
    return Store(where).runs()[0].status


def count_and_wait(where, log, lease=LONG_LEASE, temporary_folder=None):
    """Counts to 6 as run `r`, and waits in step 4. Another temporary folder makes it another host."""
    tempfile.tempdir = temporary_folder
    input = {"to": 6, "log": log.path, "wait_at": 3}
    return counter().run(input, store=Store(where, lease=lease), run_id="r").output


def pause(where, log):
    return approval().run({"question": "how many?", "log": log.path}, store=where, run_id="r").status


def answer(where, start):
    workflow, store = approval(), Store(where)
    start.wait(DEADLINE)
    return workflow.resume("r", {"n": 0}, store=store).output


def count_runs(where, start, name):
    workflow = counter()
    start.wait(DEADLINE)
    return [workflow.run({"to": 40}, store=where, run_id=f"{name}-{n}").output for n in range(5)]


def test_a_run_paused_by_one_process_is_resumed_by_another(where, log, children):
    assert children.start(pause, where, log).answer() == "Paused"

    assert Store(where).result("r").pending[0].output == {"question": "how many?"}
    assert approval().resume("r", {"n": 41}, store=where).output == {"n": 42}


def test_of_eight_processes_that_resume_one_run_one_goes_on(where, log, children):
    pause(where, log)
    start = context.Barrier(8)

    rivals = [children.start(answer, where, start) for _ in range(8)]
    wait_until(lambda: sum(rival.has_answered() for rival in rivals) >= 7)
    log.open_gate()

    answers = [rival.answer() for rival in rivals]
    assert answers.count({"n": 1}) == 1
    assert sum(isinstance(answer, ResumeError) for answer in answers) == 7
    assert log.lines() == ["0"]


def test_eight_processes_make_one_store_and_all_succeed(where, children):
    start = context.Barrier(8)

    workers = [children.start(count_runs, where, start, name) for name in range(8)]

    assert [worker.answer() for worker in workers] == [[trail(40)] * 5] * 8
    store = Store(where)
    assert [store.result(run.run_id).output for run in store.runs(status="Success")] == [trail(40)] * 40


def test_threads_and_tasks_share_a_store(where):
    workflow = counter()

    async def in_tasks():
        return await asyncio.gather(*(workflow.arun({"to": to}, store=where) for to in range(1, 21)))

    with ThreadPoolExecutor(20) as threads:
        results = list(threads.map(lambda to: workflow.run({"to": to}, store=where), range(1, 21)))
    results += asyncio.run(in_tasks())

    store = Store(where)
    assert [store.result(result.run_id).output for result in results] == [
        trail(to) for to in range(1, 21)
    ] * 2


def test_a_run_that_is_just_ending_is_never_seen_as_interrupted(where):
    workflow, store = counter(), Store(where)
    seen = set()

    with ThreadPoolExecutor(4) as threads:
        running = [threads.submit(workflow.run, {"to": 1}, store=where) for _ in range(150)]
        while not all(future.done() for future in running):
            seen.update(run.status for run in store.runs())

    assert "Success" in seen
    assert "Interrupted" not in seen


def test_a_run_of_this_process_can_be_read_but_not_taken(where, log):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(count_and_wait, where, log)
        log.wait_for(4)
        store = Store(where)
        try:
            assert [run.run_id for run in store.runs(status="Running")] == ["r"]
            assert store.result("r").read("step[*].n") == [1, 2, 3]
            with pytest.raises(ResumeError, match=f"driven by process {os.getpid()}"):
                counter().resume("r", store=store)
            with pytest.raises(StoreError, match="is being driven"):
                store.delete("r")
        finally:
            log.open_gate()
        assert running.result() == trail(6)


def test_the_run_of_a_dead_process_is_taken_over_at_once(where, log, children):
    owner = children.start(count_and_wait, where, log)
    log.wait_for(4)
    assert status(where) == "Running"

    owner.kill()

    assert [run.run_id for run in Store(where).runs(status="Interrupted")] == ["r"]
    log.open_gate()
    assert counter().resume("r", store=where).output == trail(6)
    assert log.lines() == numbers(range(4), range(3, 6))


def test_an_owner_in_a_container_is_judged_by_its_lock_and_not_by_its_process_id(where, log):
    container = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if sys.platform != "linux" or subprocess.run(["env", *container, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a process namespace")
    program = f"from {__name__} import *; count_and_wait(sys.argv[1], Log(sys.argv[2]))"

    with subprocess.Popen(
        [*container, sys.executable, "-c", program, where, log.path], cwd=Path(__file__).parents[1]
    ) as owner:
        try:
            log.wait_for(4)
            # Here, that id belongs to another process, which never ends.
            with pytest.raises(ResumeError, match="driven by process 1 on"):
                counter().resume("r", store=where)
        finally:
            owner.kill()

    wait_until(lambda: status(where) == "Interrupted")
    log.open_gate()
    assert counter().resume("r", store=where).output == trail(6)


def fork_and_wait(where, log):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(count_and_wait, where, log)
        log.wait_for(4)
        if os.fork() == 0:
            try:
                log.note("forked")
                wait_until(log.is_open)
            finally:
                os._exit(0)


@posix_only
def test_a_forked_child_does_not_keep_its_dead_parents_run(where, log, children):
    owner = children.start(fork_and_wait, where, log)
    log.wait_for(5)
    try:
        assert status(where) == "Running"
        owner.kill()
        assert status(where) == "Interrupted"
    finally:
        log.open_gate()


def test_a_living_owner_renews_its_lease(where, log, children):
    owner = children.start(count_and_wait, where, log, 1.5)
    log.wait_for(4)
    store = Store(where)

    wait_until(lambda: (run := store.runs()[0]).updated_at > run.started_at + 1600)

    assert status(where) == "Running"
    log.open_gate()
    assert owner.answer() == trail(6)


@pytest.mark.slow
def test_the_run_of_another_host_is_taken_over_only_after_its_lease(postgres, log, children, tmp_path):
    where = postgres.new_store()
    owner = children.start(count_and_wait, where, log, 2, str(tmp_path))
    log.wait_for(4)
    owner.kill()
    store = Store(where)
    last_renewal = store.runs()[0].updated_at

    wait_until(lambda: store.runs()[0].status == "Interrupted")

    assert time.time() * 1000 >= last_renewal + 2000 - 5
    log.open_gate()
    assert counter().resume("r", store=where).output == trail(6)


def freeze_past_lease(where, log, children):
    owner = children.start(count_and_wait, where, log, 0.5)
    log.wait_for(4)
    store = Store(where)
    # Just after a renewal it holds no lock. A process that is frozen inside a write blocks a SQLite file.
    renewal = store.runs()[0].updated_at
    wait_until(lambda: store.runs()[0].updated_at != renewal)
    os.kill(owner.pid, signal.SIGSTOP)
    wait_until(lambda: store.runs()[0].status == "Interrupted")
    log.open_gate()
    return owner


def wake(owner):
    os.kill(owner.pid, signal.SIGCONT)
    error = owner.answer()
    assert isinstance(error.__cause__ if isinstance(error, RunFailed) else error, StoreError)
    assert "another has taken over or deleted the run" in str(error)


@posix_only
def test_an_owner_frozen_past_its_lease_is_replaced_and_its_writes_are_refused(where, log, children):
    owner = freeze_past_lease(where, log, children)

    result = counter().resume("r", store=where)
    wake(owner)

    assert result.output == trail(6)
    assert Store(where).result("r").to_json() == result.to_json()
    assert log.lines() == numbers(range(4), range(3, 6))


@posix_only
def test_an_owner_whose_run_was_deleted_can_not_write_to_the_next_run_of_that_id(where, log, children):
    owner = freeze_past_lease(where, log, children)

    Store(where).delete("r")
    counter().run({"to": 2}, store=where, run_id="r")
    wake(owner)

    assert Store(where).result("r").output == trail(2)
    assert log.lines() == numbers(range(4))
