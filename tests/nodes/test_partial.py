"""A child frame that is `Partial` makes the run so, whatever the timing, and after a resume or reuse too."""

import threading

import loopledger
import pytest

from .flows import DEADLINE, build, chain, node, through_json

# It is `Partial` for a negative item, since no response node runs then.
LEAF = chain(node("work", variables={"item": "input.item"}), output={"n": "work.result"})
LEAF["edges"][0]["condition"] = "work.result >= 0"


def over(id, subgraph, items, **config):
    return node(id, "iterator", subgraph=subgraph, items=items, **config)


def nested(*after, **config):
    """`each` runs a frame for each list of items, in which `inner` runs `LEAF`, and then come `after`."""
    middle = chain(over("inner", "leaf", "input.item"), *after)
    return chain(over("each", "middle", "input.items", **config), subgraphs={"middle": middle, "leaf": LEAF})


def same(item):
    return item


def fail():
    raise ValueError("planned")


def verdict(result):
    """The status, and the frame that the error names."""
    return result.status, result.error and result.error.split("`")[1]


def test_a_frame_that_fails_passes_on_nothing(driver):
    workflow = build(nested(node("fail"), on_error="collect"), work=same, fail=fail)
    result = driver.run(workflow, {"items": [[-1]]}, check=False)
    assert (result.status, result.read("each.error_count")) == ("Success", 1)


@pytest.mark.parametrize("is_failure_first", [False, True])
def test_it_does_not_matter_which_branch_of_a_failing_frame_ends_first(is_failure_first):
    definition = nested(on_error="collect")
    definition["subgraphs"]["middle"]["nodes"].append(node("other"))
    began, may_go_on = threading.Barrier(2, timeout=DEADLINE), threading.Event()

    def work(item):
        began.wait()
        assert not is_failure_first or may_go_on.wait(DEADLINE)
        return item

    def other():
        began.wait()
        assert is_failure_first or may_go_on.wait(DEADLINE)
        threading.Timer(0.05, may_go_on.set).start()
        fail()

    with build(definition, work=work, other=other).stream({"items": [[-1]]}, check=False) as events:
        for event in events:
            if (event.kind, event.node) == ("finished", "inner"):
                may_go_on.set()
    assert (events.result.status, events.result.read("each.error_count")) == ("Success", 1)


def test_the_error_names_the_first_item_though_it_ends_last():
    last_has_ended = threading.Event()

    def work(item):
        assert item != -1 or last_has_ended.wait(DEADLINE)
        return item

    definition = chain(
        over("each", "leaf", "input.items", parallel=True, max_concurrency=2), subgraphs={"leaf": LEAF}
    )
    with build(definition, work=work).stream({"items": [-1, -2, 3]}, check=False) as events:
        for event in events:
            if event.frame == "each[0]/2":
                last_has_ended.set()
    assert verdict(events.result) == ("Partial", "each[0]/0")


@pytest.mark.parametrize("kept_in", ["result", "checkpoint", "store"])
def test_it_outlasts_pauses_in_each_frame_above(driver, kept_in, tmp_path):
    definition = nested(node("ask", "checkpoint"))
    definition["nodes"].append(node("last", "checkpoint"))
    definition["edges"].append({"from": "each", "to": "last"})
    workflow = build(definition, work=same)
    options = {"check": False, **({"store": tmp_path / "runs.db"} if kept_in == "store" else {})}
    point = {"result": same, "checkpoint": through_json, "store": lambda result: result.run_id}[kept_in]
    result = driver.run(workflow, {"items": [[1, -1]]}, **options)
    for _ in range(2):
        result = driver.resume(workflow, point(result), {}, **options)
    assert verdict(result) == ("Partial", "each[0]/0/inner[0]/1")


def test_a_frame_that_was_replaced_leaves_nothing_behind():
    def check(item):
        assert item == [1]

    workflow = build(nested(node("check", variables={"item": "input.item"})), work=same, check=check)
    failed = workflow.run({"items": [[-1]]}, check=False)
    assert workflow.resume(through_json(failed), input={"items": [[1]]}).status == "Success"


def test_a_reused_step_brings_it_along_and_a_rewind_takes_it_back():
    calls = []

    def work(item):
        calls.append(item)
        return item

    workflow = build(nested(node("after")), work=work, after=lambda: 0)
    expected, result = ("Partial", "each[0]/0/inner[0]/0"), None
    for _ in range(3):
        result = workflow.run({"items": [[-1]]}, check=False, **({"reuse": result} if result else {}))
        assert verdict(result) == expected
    [each] = result.executions["each"]
    assert (each.reused, calls) == (True, [-1])

    [after] = each.frames["each[0]/0"]["after"]
    assert verdict(workflow.resume(result.rewind(after.short_id), check=False)) == expected
    assert workflow.resume(result.rewind(each.short_id), input={"items": [[1]]}).status == "Success"


def test_the_status_of_a_child_workflow_covers_its_own_children():
    child = chain(over("each", "leaf", "input.items"), subgraphs={"leaf": LEAF})
    call = node("call", "workflow", workflow="child", variables={"items": "input.items"})
    parent = chain(call, output={"status": "call._status"}, workflows={"child": child})
    workflow = loopledger.Workflow(parent, executors={"work": same})
    statuses = [workflow.run({"items": [item]}, check=False).output["status"] for item in (1, -1)]
    assert statuses == ["Success", "Partial"]
