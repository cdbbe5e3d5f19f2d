"""Pauses, failures and kills inside child frames: a resume repeats nothing that had finished."""

import subprocess
import sys
from collections import Counter

import loopledger
import pytest

from .flows import (
    DEADLINE,
    asking,
    build,
    calling,
    chain,
    doubling,
    frames,
    iterating,
    node,
    numbers,
    save,
    through_json,
    work,
)


@pytest.fixture(params=["checkpoint", "store"])
def keep(request, tmp_path):
    """The options of a run, and what gives the point to resume a result from."""
    if request.param == "store":
        return {"store": tmp_path / "runs.db"}, lambda result: result.run_id
    return {}, through_json


def questions(result):
    return sorted(pause.output["n"] for pause in result.pending)


def test_items_in_sequence_pause_one_at_a_time(driver, keep):
    (options, point), before, after = keep, [], []
    workflow = build(iterating(asking()), work=doubling(before), after=doubling(after))
    result = driver.run(workflow, {"items": [1, 2, 3]}, **options)
    for item in [1, 2, 3]:
        assert [(pause.id, pause.node) for pause in result.pending] == [(f"each[0]/{item - 1}/ask[0]", "ask")]
        assert (questions(result), before[-1]) == ([item * 2], item)
        result = driver.resume(workflow, point(result), {"ok": item != 2}, **options)
    assert result.output["results"] == [{"n": 2, "ok": True}, {"n": 4, "ok": False}, {"n": 6, "ok": True}]
    assert before == after == [1, 2, 3]


def test_parallel_items_are_answered_in_any_order(driver, keep):
    (options, point), before, after = keep, [], []
    workflow = build(iterating(asking(), parallel=True), work=doubling(before), after=doubling(after))
    result = driver.run(workflow, {"items": [1, 2, 3]}, **options)
    assert questions(result) == [2, 4, 6]
    for index, left in [(2, [2, 4]), (0, [4]), (1, [])]:
        pause = f"each[0]/{index}/ask[0]"
        result = driver.resume(workflow, point(result), {"ok": index == 1}, pause=pause, **options)
        assert questions(result) == left
    assert [each["ok"] for each in result.output["results"]] == [False, True, False]
    assert (sorted(before), after) == ([1, 2, 3], [3, 1, 2])


def test_a_wrong_or_missing_answer_leaves_the_item_paused(driver, keep):
    (options, point), after = keep, []
    workflow = build(iterating(asking(), on_error="collect"), work=doubling([]), after=doubling(after))
    paused = driver.run(workflow, {"items": [1]}, **options)
    with pytest.raises(loopledger.InputError, match="`ok`"):
        driver.resume(workflow, point(paused), {"ok": "perhaps"}, **options)
    still = driver.resume(workflow, point(paused), **options)
    assert (questions(still), after) == ([2], [])
    assert driver.resume(workflow, point(still), {"ok": True}, **options).status == "Success"


def test_an_answer_that_an_items_condition_cant_use_is_refused(driver, keep):
    options, point = keep
    body = chain(node("ask", "checkpoint"), output={"n": 1})
    body["edges"][0]["condition"] = "ask.approved == true"
    workflow = build(iterating(body, on_error="collect"))
    paused = driver.run(workflow, {"items": [1]}, **options)
    with pytest.raises(loopledger.InputError, match="approved"):
        driver.resume(workflow, point(paused), {"aproved": True}, **options)
    assert numbers(driver.resume(workflow, point(paused), {"approved": True}, **options)) == [1]


def test_pauses_in_a_loop_in_a_child_in_an_iterator_in_a_loop(driver, keep, tmp_path):
    (options, point), before = keep, []
    child, main = asking(), iterating(calling("child"), parallel=True)
    child["edges"].append({"from": "after", "to": "work", "max_iterations": 1})
    main["edges"].append({"from": "each", "to": "each", "max_iterations": 1})
    path, answered = save(tmp_path, main=main, child=child), []

    def load():
        return loopledger.load(path, executors={"work": doubling(before), "after": doubling([])})

    result = driver.run(load(), {"items": [1, 2]}, **options)
    while result.pending:
        answered.append(result.pending[-1].id)
        result = driver.resume(load(), point(result), {"ok": True}, pause=answered[-1], **options)
    assert len(answered) == len(set(answered)) == 8
    assert (numbers(result), Counter(before)) == ([2, 4], {1: 4, 2: 4})
    records = frames(result)["each[1]/1/call[0]/0"]["ask"]
    assert [record["execution_index"] for record in records] == [0, 1]


def test_a_resume_after_a_failure_repeats_only_the_step_that_failed(driver, keep):
    (options, point), before, after, failing = keep, [], [], {2}
    body = chain(
        *(node(id, variables={"item": "input.item"}) for id in ["work", "after"]),
        output={"n": "after.result"},
    )
    workflow = build(iterating(body), work=doubling(before), after=doubling(after, failing))
    failed = driver.run(workflow, {"items": [1, 2, 3]}, check=False, **options)
    failing.clear()
    assert numbers(driver.resume(workflow, point(failed), **options)) == [2, 4, 6]
    assert (before, after) == ([1, 2, 3], [1, 2, 2, 3])


def test_a_collected_failure_is_not_run_again_when_another_item_is_answered(driver, keep):
    (options, point), calls = keep, []
    workflow = build(iterating(asking(), on_error="collect"), work=doubling(calls, {1}), after=doubling([]))
    paused = driver.run(workflow, {"items": [1, 2]}, **options)
    result = driver.resume(workflow, point(paused), {"ok": True}, **options)
    assert (numbers(result), calls) == ([None, 4], [1, 2])
    assert "bad 1" in result.read("each.errors[0].error")


def test_an_answer_is_kept_when_a_later_step_of_the_item_fails(driver, keep):
    (options, point), failing = keep, {1}
    workflow = build(iterating(asking()), work=doubling([]), after=doubling([], failing))
    paused = driver.run(workflow, {"items": [1]}, **options)
    failed = driver.resume(workflow, point(paused), {"ok": False}, check=False, **options)
    assert (failed.status, list(failed.pending)) == ("Error", [])
    failing.clear()
    assert driver.resume(workflow, point(failed), **options).output == {"results": [{"n": 2, "ok": False}]}


def test_an_item_that_was_mended_by_a_new_input_runs_again_and_the_others_dont(driver, keep):
    (options, point), calls = keep, []
    workflow = build(iterating(), work=doubling(calls, {3}))
    failed = driver.run(workflow, {"items": [1, 2, 3]}, check=False, **options)
    result = driver.resume(workflow, point(failed), input={"items": [1, 5, 4]}, **options)
    assert (numbers(result), calls) == ([2, 10, 8], [1, 2, 3, 5, 4])


def test_an_item_that_was_replaced_keeps_neither_its_key_nor_its_shortfall(keep):
    (options, point), keys, body = keep, [], work()
    body["edges"][0]["condition"] = "work.result > 2"

    def divide(ctx, item):
        keys.append(ctx.key)
        return 12 // item

    workflow = build(iterating(body), work=divide)
    failed = workflow.run({"items": [12, 0]}, check=False, **options)
    result = workflow.resume(point(failed), input={"items": [2, 3]}, **options)
    assert (result.status, numbers(result), len(set(keys))) == ("Success", [6, 4], 4)


def test_a_new_item_is_not_approved_by_the_answer_for_the_old_one(keep):
    options, point = keep
    workflow = build(iterating(asking()), work=doubling([]), after=doubling([]))
    paused = workflow.run({"items": [1]}, **options)
    options = {**options, "input": {"items": [50]}}
    with pytest.raises(loopledger.ResumeError, match=r'answer to `each\[0\]/0/ask\[0\]`.*restart=\["each"\]'):
        workflow.resume(point(paused), {"ok": True}, **options)
    assert questions(workflow.resume(point(paused), {"ok": True}, restart=["each"], **options)) == [100]


def test_an_answer_is_not_dropped_by_a_step_that_now_runs_no_children(keep):
    options, point = keep

    @loopledger.node_type
    def consult(setup):
        question = setup.subgraph("question")

        def ask_if_needed(ctx, is_needed):
            if is_needed:
                yield ctx.run([(question, {})])

        return ask_if_needed

    step = node("consult", variables={"is_needed": "input.is_needed"})
    workflow = build(chain(step, subgraphs={"question": chain(node("ask", "checkpoint"))}), consult=consult)
    paused = workflow.run({"is_needed": True}, **options)
    options = {**options, "input": {"is_needed": False}}
    with pytest.raises(
        loopledger.ResumeError, match=r'answer to `consult\[0\]/0/ask\[0\]`.*restart=\["consult"\]'
    ):
        workflow.resume(point(paused), {"ok": True}, **options)
    assert workflow.resume(point(paused), {"ok": True}, restart=["consult"], **options).status == "Success"


def test_a_changed_subgraph_is_refused(keep):
    options, point = keep
    paused = build(iterating(asking()), work=doubling([]), after=doubling([])).run({"items": [1]}, **options)
    with pytest.raises(loopledger.ResumeError, match="body"):
        build(iterating(), work=doubling([])).resume(point(paused), {"ok": True}, **options)


def test_rewinding_to_a_record_of_an_item_keeps_the_items_before_it():
    calls = []
    workflow = build(iterating(), work=doubling(calls))
    result = workflow.run({"items": [1, 2, 3]})
    second = result.executions["each"][0].frames["each[0]/1"]["work"][0]
    assert numbers(workflow.resume(result.rewind(second.short_id))) == [2, 4, 6]
    assert calls == [1, 2, 3, 2, 3]


def test_state_goes_through_a_pause_in_an_item(driver, keep):
    class Total:
        total = 0

        def __call__(self, item):
            self.total += item
            return self.total

        def snapshot(self):
            return self.total

        def restore(self, data):
            self.total = data

    options, point = keep
    workflow = build(iterating(asking()), work=Total, after=doubling([]))
    result = driver.run(workflow, {"items": [1, 2, 3]}, **options)
    while result.pending:
        result = driver.resume(workflow, point(result), {"ok": True}, **options)
    assert numbers(result) == [1, 3, 6]


def test_state_without_a_snapshot_is_not_lost_in_silence(keep):
    class Total:
        total = 0

        def __call__(self, item):
            self.total += 6 // item
            return self.total

    options, point = keep
    workflow = build(iterating(), work=Total)
    failed = workflow.run({"items": [1, 0]}, check=False, **options)
    with pytest.raises(loopledger.ResumeError, match="fresh"):
        workflow.resume(point(failed), input={"items": [1, 2]}, **options)


STUCK_AT_20 = """
import sys, threading, loopledger

def work(item):
    if item >= 20:
        sys.stdout.write("stuck\\n")
        sys.stdout.flush()
        threading.Event().wait()
    return item * 2

workflow = loopledger.load("main.yaml", executors={"work": work})
workflow.run({"items": list(range(30))}, store="runs.db", run_id="r")
"""


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_killed_process_resumes_without_repeating_a_finished_item(driver, tmp_path, concurrency):
    main = iterating(calling("child"), parallel=True, max_concurrency=concurrency)
    path, calls = save(tmp_path, main=main, child=work()), []
    with subprocess.Popen(
        [sys.executable, "-c", STUCK_AT_20], cwd=tmp_path, stdout=subprocess.PIPE
    ) as process:
        try:
            # Once every place is taken by a stuck item, all earlier ones have finished.
            assert [process.stdout.readline().strip() for _ in range(concurrency)] == [b"stuck"] * concurrency
        finally:
            process.kill()
            process.wait(DEADLINE)
    workflow = loopledger.load(path, executors={"work": doubling(calls)})
    result = driver.resume(workflow, "r", store=tmp_path / "runs.db")
    assert (numbers(result), sorted(calls)) == (list(range(0, 60, 2)), list(range(20, 30)))
    stored = loopledger.Store(tmp_path / "runs.db").result("r")
    assert len(stored.executions["each"][0].frames) >= 30
