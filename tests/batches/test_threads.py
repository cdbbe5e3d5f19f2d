"""`map` in one process."""

import contextvars
import gc
import itertools
import sys
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import loopledger
import pandas
import pytest
from loopledger import InputError
from stores.processes import DEADLINE, wait_until

from .flows import answers, fail_at_three, inputs, one_step, square


def map_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("loopledger-map")]


def test_results_come_in_the_order_of_the_inputs_although_the_first_ends_last():
    ended = []

    def step(n):
        wait_until(lambda: n or len(ended) == 9)
        ended.append(n)
        return n

    assert answers(one_step(step).map(inputs(range(10)), workers=3)) == list(range(10))
    assert ended[-1] == 0


def test_many_small_runs_and_none():
    assert answers(one_step(square).map(inputs(range(5000)))) == [n * n for n in range(5000)]
    assert list(one_step(square).map([])) == []
    assert map_threads() == []


def test_a_failed_or_refused_input_gives_a_failed_result_and_the_rest_go_on():
    results = list(one_step(fail_at_three).map([{"n": 2}, {"n": 3}, {"m": 4}, "five", {"n": 6}]))

    assert [result.status for result in results] == ["Success", "Error", "Error", "Error", "Success"]
    assert "three is unlucky" in results[1].error
    assert "`n`" in results[2].error
    assert results[4].output == {"answer": 6}


def test_a_timeout_applies_to_each_run():
    workflow = one_step(lambda ctx, n: wait_until(lambda: n or ctx.cancelled) or n)
    results = workflow.map(inputs([0, 1]), timeout=2, workers=1)

    assert [result.status for result in results] == ["Timeout", "Success"]


@pytest.mark.parametrize("pool_size", [None, 10])
def test_exactly_as_many_runs_overlap_as_there_are_workers(pool_size):
    together = threading.Barrier(4)
    running, peaks = set(), []

    def step(n):
        running.add(n)
        peaks.append(len(running))
        if n < 4:
            together.wait(DEADLINE)
        time.sleep(0.001)
        running.remove(n)
        return n

    with ThreadPoolExecutor(pool_size) as pool:
        results = one_step(step).map(inputs(range(100)), workers=4, on=pool if pool_size else None)
        assert answers(results) == list(range(100))
    assert max(peaks) == 4


def test_slow_runs_that_follow_quick_ones_are_shared_among_the_workers():
    threads = set()

    def step(n):
        if n >= 2000:
            threads.add(threading.get_ident())
            time.sleep(0.11)
        return n

    assert answers(one_step(step).map(inputs(range(2012)), workers=4)) == list(range(2012))
    assert len(threads) > 2


def test_inputs_are_read_lazily():
    numbers = itertools.count()

    with one_step(square).map(inputs(numbers), workers=2) as results:
        assert next(numbers) == 0
        assert answers(itertools.islice(results, 3000))[:3] == [1, 4, 9]
        assert next(numbers) < 3000 + 600


def test_memory_is_flat():
    def blocks_after(count):
        assert sum(result.status == "Success" for result in itertools.islice(results, count)) == count
        gc.collect()
        return sys.getallocatedblocks()

    with one_step(square).map(inputs(itertools.count()), workers=1) as results:
        early = blocks_after(2000)
        assert blocks_after(40_000) - early < 20_000


def test_a_dict_that_the_inputs_reuse_is_taken_as_it_was():
    def reusing():
        input = {}
        for input["n"] in range(300):
            yield input

    assert answers(one_step(square).map(reusing())) == [n * n for n in range(300)]


def test_an_error_in_reading_the_inputs_is_raised_after_the_results_before_it():
    def breaking():
        yield from inputs(range(500))
        raise OSError("the disk has gone")

    results = one_step(square).map(breaking())

    assert answers(itertools.islice(results, 500)) == [n * n for n in range(500)]
    with pytest.raises(OSError, match="the disk has gone"):
        next(results)


@pytest.mark.parametrize("leave", ["close", "break"])
def test_leaving_a_batch_cancels_its_runs_and_ends_its_threads(leave):
    begun, cancelled = [], []

    def step(ctx, n):
        if n:
            begun.append(n)
            wait_until(lambda: ctx.cancelled)
            cancelled.append(n)
        wait_until(lambda: begun)

    if leave == "close":
        with one_step(step).map(inputs(itertools.count()), workers=3) as results:
            next(results)
        assert list(results) == []
    else:
        for _ in one_step(step).map(inputs(itertools.count()), workers=3):
            break

    assert map_threads() == []
    wait_until(lambda: sorted(cancelled) == sorted(begun))
    assert 1 <= len(begun) <= 3


class Collector(loopledger.ResettableExecutor):
    def __init__(self):
        self.seen = []

    def __call__(self, n):
        self.seen.append(n)
        time.sleep(0.0005)
        return self.seen

    def reset(self):
        self.seen.clear()


@pytest.mark.parametrize(
    "register", [Collector, lambda: loopledger.pool(Collector, size=2), lambda: Collector]
)
def test_runs_queue_for_a_shared_executor_and_see_only_their_own_data(register):
    results = one_step(register()).map(inputs(range(100)), workers=6)

    assert answers(results) == [[n] for n in range(100)]


def test_async_executors_and_the_callers_context_variables():
    tenant = contextvars.ContextVar("tenant")

    async def later(n):
        return tenant.get()

    def overwrite(n):
        seen = tenant.get()
        tenant.set("leaked")
        return seen

    tenant.set("acme")
    for step in (later, overwrite):
        assert answers(one_step(step).map(inputs(range(200)))) == ["acme"] * 200


def test_any_executor_will_do_and_one_in_this_process_needs_no_pickling():
    class Inline(Executor):
        def submit(self, function, *arguments):
            future = Future()
            future.set_result(function(*arguments))
            return future

    assert answers(one_step(lambda n: -n).map(inputs(range(100)), on=Inline())) == [-n for n in range(100)]


def test_a_key_is_the_run_id_and_one_that_fails_fails_only_its_input():
    keys = {1: "one", 2: 2, 3: None}

    results = list(one_step(square).map(inputs([1, 2, 3, 4]), key=lambda input: keys[input["n"]]))

    assert [result.run_id for result in results[:2]] == ["one", "2"]
    assert "`key` must give a text" in results[2].error
    assert "`key` failed for this input: KeyError" in results[3].error


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"n": 1}, {}, "Put it in a list"),
        (pandas.DataFrame({"n": [1]}), {}, "Pass its rows"),
        ([], {"workers": 0}, "`workers`"),
        ([], {"on": 4}, "concurrent.futures.Executor"),
        ([], {"key": "id"}, "`key` is a function"),
    ],
)
def test_wrong_options_are_refused_at_once(given, options, message):
    with pytest.raises(InputError, match=message):
        one_step(square).map(given, **options)
