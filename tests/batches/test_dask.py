"""`map` on a real Dask cluster of worker processes, on loopback."""

import os
import signal
import time

import loopledger
import pytest
from stores.flows import COUNTER, Log, count, numbers, trail
from stores.processes import DEADLINE, wait_until

from .flows import ON_LOOPBACK, Witness, answers, die_at_fifty, inputs, one_step

distributed = pytest.importorskip("distributed", reason="the `dask` extra is not installed")


@pytest.fixture(scope="module")
def cluster():
    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        # Or a worker that is slow to start again is closed for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **ON_LOOPBACK) as cluster,
    ):
        yield cluster


@pytest.fixture
def dask_executor(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, DEADLINE)
        yield client.get_executor()


def test_a_lambda_travels_and_equal_inputs_are_each_run(dask_executor):
    results = one_step(lambda n: [n, os.urandom(8).hex()]).map(
        inputs([*range(1000), *[7] * 50]), on=dask_executor
    )

    given, marks = zip(*answers(results), strict=True)
    assert given == (*range(1000), *[7] * 50)
    assert len(set(marks)) == 1050


def test_a_worker_with_several_threads_loads_the_workflow_once(dask_executor):
    seen = {
        tuple(answer) for answer in answers(one_step(Witness()).map(inputs(range(300)), on=dask_executor))
    }

    assert len(seen) == len({pid for pid, copy in seen}) <= 2


def count_and_kill_once(n, log, wait_at, fail_at):
    if n == wait_at and not Log(log).is_open():
        Log(log).note(n)
        Log(log).open_gate()
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return count(n, log)


def test_a_killed_worker_costs_no_result_and_repeats_no_finished_step(dask_executor, where, tmp_path):
    logs = [Log(tmp_path / f"log{n}") for n in range(120)]
    batch = [
        {"log": log.path, "to": 3 + n % 5, "wait_at": 2 if n == 80 else -1} for n, log in enumerate(logs)
    ]
    workflow = loopledger.loads(COUNTER, executors={"count": count_and_kill_once})

    results = list(workflow.map(batch, on=dask_executor, workers=4, store=where))

    assert [result.output for result in results] == [trail(input["to"]) for input in batch]
    assert logs[80].lines() == numbers(range(3), range(2, 3))
    # The worker's other thread may have had a step under way too.
    assert sum(len(log.lines()) for log in logs) - sum(input["to"] for input in batch) in (1, 2)


def note_process(log, is_fatal_again):
    log.note(os.getpid())
    return os._exit(1) if is_fatal_again and len(log.lines()) > 1 else "done"


@pytest.mark.parametrize("is_fatal_again", [False, True])
def test_a_worker_that_dies_as_its_result_is_fetched_is_like_any_other(
    dask_executor, monkeypatch, tmp_path, is_fatal_again
):
    log, fetch, killed = Log(tmp_path / "log"), distributed.Client._gather_remote, []

    async def kill_and_fetch(*arguments):
        if not killed:
            killed.append(int(log.lines()[0]))
            os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))
        return await fetch(*arguments)

    monkeypatch.setattr(distributed.Client, "_gather_remote", kill_and_fetch)
    [result] = one_step(lambda n: note_process(log, is_fatal_again)).map(inputs([0]), on=dask_executor)

    assert killed
    if is_fatal_again:
        assert "each worker that ran this input died" in result.error
    else:
        assert answers([result]) == ["done"]


def test_leaving_a_batch_cancels_the_chunks_that_wait(cluster, dask_executor, tmp_path):
    log = Log(tmp_path / "log")
    workflow = one_step(lambda n: wait_until(log.is_open) if n else log.note(n))

    def first_alone():  # or Dask might give every thread to the others
        yield 0
        log.wait_for(1)
        yield from range(1, 30)

    with workflow.map(inputs(first_alone()), on=dask_executor, workers=15) as results:
        next(results)

    try:
        wait_until(lambda: not cluster.scheduler.tasks)
    finally:
        log.open_gate()


@pytest.mark.parametrize("what", ["client", "executor"])
def test_a_shutdown_ends_a_batch_with_an_error(cluster, what):
    with distributed.Client(cluster) as client:
        executor = client.get_executor()
        results = one_step(lambda n: time.sleep(n and 0.5)).map(inputs(range(99)), on=executor, workers=2)
        next(results)
        client.close() if what == "client" else executor.shutdown()

        with pytest.raises(Exception, match=r"(?i)cancelled|closed|shutdown"):
            list(results)


def test_an_input_that_kills_every_worker_fails_alone(dask_executor):
    results = list(one_step(die_at_fifty).map(inputs(range(40, 56)), on=dask_executor, workers=1))

    assert "each worker that ran this input died" in results.pop(10).error
    assert answers(results) == [n for n in range(40, 56) if n != 50]


def die_beside_others(n):
    time.sleep(0.1 if n == 1 else 0.3)
    return os._exit(1) if n == 1 else n


@pytest.mark.slow
def test_the_inputs_on_the_other_threads_of_a_killed_worker_do_not_fail():
    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=1, threads_per_worker=3, **ON_LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        results = list(one_step(die_beside_others).map(inputs(range(4)), on=client.get_executor(), workers=3))

    assert "each worker that ran this input died" in results.pop(1).error
    assert answers(results) == [0, 2, 3]
