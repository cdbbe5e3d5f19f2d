"""What a batch redoes, what it pays for then, and what it stores."""

import random

import loopledger
import pytest
from loopledger.testing import Scripted

CHAIN = """
name: chain
nodes:
  - {id: first, type: first, %s config: {variables: {x: input.x}}}
  - {id: second, type: second, config: {variables: {x: first.result}}}
  - {id: done, type: response, config: {output: {y: second.result}}}
edges: [{from: first, to: second}, {from: second, to: done}]
"""


@pytest.fixture
def store(where):
    with loopledger.Store(where) as store:
        yield store


class Outside:
    """Stands for the world beyond the process, which no version sees."""

    is_down, number = False, 1


def chain(first, second=lambda x: x, keys=""):
    return loopledger.loads(CHAIN % keys, executors={"first": first, "second": second})


def one(workflow, store, x=1, **options):
    """The key's result, and whether it was found in the store."""
    batch = workflow.map([{"x": x}], store=store, key=lambda _: "k", **{"changed": "redo"} | options)
    [result] = batch
    return result, batch.skipped == 1


def y(workflow, store, **options):
    result, was_found = one(workflow, store, **options)
    return result.output["y"], was_found


def from_outside(x):
    return Outside.number


def test_a_node_that_is_never_reused_and_rerun_are_redone(store, monkeypatch):
    usual, afresh = (chain(from_outside, keys=f"version: 1, {keys}") for keys in ("", "reuse: false,"))
    assert y(usual, store) == (1, False)
    monkeypatch.setattr(Outside, "number", 2)
    assert y(usual, store) == y(afresh, store, changed=None) == (1, True)
    assert y(usual, store, rerun=["first"]) == (2, False)
    monkeypatch.setattr(Outside, "number", 3)
    assert y(afresh, store) == (3, False)
    with pytest.raises(loopledger.InputError, match='needs changed="redo"'):
        usual.map([], rerun=["first"])


def test_deps_count_if_a_step_used_them(store):
    def scale(ctx, x):
        ctx.deps["calls"].append(x)
        return x * ctx.deps["by"]

    deps = {"by": 2, "calls": []}
    assert y(chain(scale), store, deps=deps) == (2, False)
    assert (
        y(chain(scale), store, deps=deps) == y(chain(scale), store, deps={"by": 2, "calls": []}) == (2, True)
    )
    with pytest.raises(loopledger.ResumeError, match="first: `deps`"):
        y(chain(scale), store, deps={"by": 3, "calls": []}, changed=None)
    assert y(chain(scale, keys="reuse: true,"), store, deps={"by": 3, "calls": []}) == (2, True)
    assert y(chain(scale), store, deps={"by": 3, "calls": []}) == (3, False)

    assert y(chain(lambda x: x), store, deps={"by": 1}) == (1, False)
    assert y(chain(lambda x: x), store, deps={"by": 2}) == (1, True)


def test_a_function_in_deps_counts_although_steps_write_beside_it(store):
    def scale(ctx, x):
        ctx.deps["calls"].append(x)
        return ctx.deps["f"](x)

    deps = {"f": lambda x: x * 2, "calls": []}
    assert y(chain(scale), store, deps=deps) == (2, False)
    deps["f"] = lambda x: x * 3
    assert y(chain(scale), store, deps=deps) == (3, False)


def flaky(x):
    if Outside.is_down:
        raise ConnectionError("down")
    return x


@pytest.mark.parametrize(
    "text",
    [
        "nodes: [{id: s, type: flaky, version: 1, "
        "config: {variables: {x: 1}, error_handling: {on_exhausted: continue}}}]",
        "nodes: [{id: each, type: iterator, config: {items: {value: [1]}, "
        "subgraph: one, on_error: collect}}]\n"
        "subgraphs: {one: {nodes: [{id: s, type: flaky, version: 1, config: {variables: {x: 1}}}]}}",
    ],
    ids=["continued", "collected"],
)
def test_a_failure_that_was_handled_is_redone(store, monkeypatch, text):
    workflow = loopledger.loads(text, executors=[flaky])
    monkeypatch.setattr(Outside, "is_down", True)
    assert "down" in str(one(workflow, store)[0].executions)
    monkeypatch.setattr(Outside, "is_down", False)
    assert one(workflow, store, changed=None)[1]
    mended, was_found = one(workflow, store)
    assert not was_found
    assert "down" not in str(mended.executions)
    assert one(workflow, store)[1]


def test_a_failed_run_is_stale_only_if_it_has_a_record_of_another_version(store):
    assert one(chain(lambda x: x, lambda x: 1 / 0), store, changed=None)[0].status == "Error"
    with pytest.raises(loopledger.ResumeError, match=r"since run `k` stopped \(first: a lambda\)"):
        one(chain(lambda x: 2 * x), store, changed=None)
    assert y(chain(lambda x: x), store, changed=None) == (1, False)
    assert len(store.runs()) == 1


def test_a_failed_step_in_a_subgraph_is_mended_without_a_redo(store):
    def each(first, second):
        inner = (
            (CHAIN % "").replace("input.x", "input.item").replace("name: chain\n", "").replace("\n", "\n    ")
        )
        text = "nodes: [{id: each, type: iterator, config: {items: {value: [1]}, subgraph: one}}]\n"
        return loopledger.loads(
            f"{text}subgraphs:\n  one:{inner}", executors={"first": first, "second": second}
        )

    assert one(each(lambda x: x, lambda x: 1 / 0), store, changed=None)[0].status == "Error"
    with pytest.raises(loopledger.ResumeError, match="subgraph `one`: first: a lambda"):
        one(each(lambda x: -x, lambda x: x), store, changed=None)
    assert one(each(lambda x: x, lambda x: x), store, changed=None)[0].read("each.results") == [{"y": 1}]


def test_going_back_to_an_earlier_prompt_is_free_wherever_its_items_stand(store):
    model = Scripted(lambda request: request.messages[-1]["content"])
    text = """
    nodes: [{id: each, type: iterator, config: {items: input.x, subgraph: one}}]
    subgraphs:
      one:
        nodes: [{id: g, type: generate, config: {provider: llm, template: t, variables: {x: input.item}}}]
    templates: {t: {user_prompt: "%s {{x}}"}}
    """
    for prompt, items, calls in [
        ("A", "ab", 2),
        ("B", "ab", 4),
        ("C", "b", 5),
        ("A", "cba", 6),
        ("B", "ba", 6),
    ]:
        result, _ = one(loopledger.loads(text % prompt, providers={"llm": model}), store, x=list(items))
        frames = result.executions["each"][0].frames.values()
        assert [frame["g"][0].outputs["output"] for frame in frames] == [f"{prompt} {item}" for item in items]
        assert len(model.requests) == calls


def large(x):
    return random.Random(x).randbytes(200_000).hex()


def passing(number):
    return lambda x: number and x


def test_a_reused_large_value_is_stored_once_and_outlasts_the_run_that_had_it(store):
    def stored_bytes():
        database = loopledger._stores.repository_of(store).database
        columns = {"journal": "data", "endings": "output"}
        sizes = (database.query(f"SELECT sum(length({c})) FROM loopledger3_{t}") for t, c in columns.items())
        return sum(size[0][0] for size in sizes)

    one(chain(large, passing(1)), store)
    before = stored_bytes()
    for number in (2, 3, 4):
        assert y(chain(large, passing(number)), store) == (large(1), False)
    assert stored_bytes() - before < 10_000
    for gone in ("k~2", "k~1", "k~3"):
        store.delete(gone)
        assert [store.result(run.run_id).output["y"] == large(1) for run in store.runs()].count(False) == 0
    assert y(chain(large, passing(4)), store) == (large(1), True)


def test_a_run_that_borrows_is_resumed(store):
    assert one(chain(large, passing(1)), store)[0].status == "Success"
    assert one(chain(large, lambda x: 1 / 0), store)[0].status == "Error"
    mended = chain(large, passing(2))
    assert mended.resume("k", store=store).output["y"] == large(1)
    assert store.result("k").executions["first"][0].reused
