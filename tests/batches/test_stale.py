"""A batch that is started again after its inputs or its workflow have changed."""

import os

import loopledger
import pytest

FLOW = """
nodes:
  - {id: divide, type: divide, config: {variables: {x: input.x}, total: 100}}
  - {id: done, type: response, config: {output: {y: divide.y, key: divide.key}}}
edges: [{from: divide, to: done}]
"""


def divide(ctx, x):
    ctx.add_usage(3, 1)
    ctx.check_budget()
    return {"y": ctx.config["total"] // x, "key": ctx.key}


@pytest.fixture
def store(where):
    with loopledger.Store(where) as store:
        yield store


def flow(old="", new=""):
    return loopledger.loads("name: share" + FLOW.replace(old, new), executors=[divide])


def batch(workflow, store, *xs, **options):
    inputs = [{"id": number, "x": x} for number, x in enumerate(xs)]
    return workflow.map(inputs, store=store, key=lambda input: input["id"], **options)


def ys(results):
    return [result.output.get("y") for result in results]


def test_another_input_gives_a_failed_result(store):
    list(batch(flow(), store, 1, 0, 4))
    finished, failed, same = batch(flow(), store, 50, 5, 4.0)
    for result in (finished, failed):
        assert result.status == "Error"
        assert "had another input (`x`)" in result.error
        assert 'changed="redo"' in result.error
    assert same.output["y"] == 25
    assert ys(batch(flow(), store, 50, changed="keep")) == [100]
    assert ys(batch(flow(), store, 50, 5, 4, changed="redo")) == [2, 20, 25]
    assert {run.run_id for run in store.runs()} == {"0", "1", "2", "0~1", "1~1"}


def test_two_inputs_with_one_key_do_not_share_a_result(store):
    twins = flow().map([{"x": 1}, {"x": 50}], store=store, key=lambda _: 3)
    assert sorted(result.status for result in twins) == ["Error", "Success"]


def test_an_input_that_a_resume_mended_is_found_in_either_form(store):
    list(batch(flow(), store, 0))
    flow().resume("0", store=store, input={"x": 2})
    assert ys(batch(flow(), store, 0)) == ys(batch(flow(), store, 2)) == [50]
    assert ys(batch(flow(), store, 3)) == [None]


def test_a_new_optional_field_changes_no_input(store):
    list(batch(flow(), store, 1))
    assert ys(batch(flow("nodes:", "input: {fields: [{name: note}]}\nnodes:"), store, 1)) == [100]


def test_workflows_with_no_name_do_not_share_results(store):
    def run(job):
        workflow = loopledger.loads(f"nodes: [{{id: {job}, type: response}}]")
        return list(workflow.map([{}], store=store, key=lambda _: 1))

    run("translate")
    with pytest.raises(loopledger.ResumeError, match="node `translate` was removed"):
        run("summarize")


def test_another_workflow_raises_and_is_kept_or_redone(store):
    [old] = batch(flow(), store, 1)
    edited = flow("100", "200")
    with pytest.raises(loopledger.ResumeError, match=r'divide: its `total`.*changed="keep"'):
        list(batch(edited, store, 1))
    assert ys(batch(edited, store, 1, 2, changed="keep")) == [100, 100]

    redone = batch(edited, store, 1, 2, changed="redo")
    new, _ = redone
    assert (new.output["y"], redone.skipped) == (200, 1)
    assert new.output["key"] != old.output["key"]
    assert store.result("0~1").executions == old.executions
    assert "total: 100" in store.definition("0~1")
    assert ys(batch(edited, store, 1, 2)) == [200, 100]

    [newest] = batch(flow(), store, 1, changed="redo")
    assert newest.output["key"] not in (old.output["key"], new.output["key"])
    assert ys(map(store.result, ["0~1", "0~2", "0"])) == [100, 200, 100]


def test_an_unfinished_run_resumes_in_the_mended_workflow(store):
    assert ys(batch(flow("input.x", "input.typo"), store, 1)) == [None]
    assert ys(batch(flow(), store, 1)) == ys(batch(flow(), store, 1)) == [100]


def test_an_unfinished_run_of_another_graph_is_redone_only_if_asked(store):
    list(batch(flow("input.x", "input.typo"), store, 1))
    edited = flow("edges:", "  - {id: new, type: start}\nedges:")
    assert ys(batch(edited, store, 1)) == [None]
    assert ys(batch(edited, store, 1, changed="redo")) == [100]


def test_a_key_whose_newest_run_was_deleted_reuses_the_one_before(store):
    [old] = batch(flow(), store, 1)
    list(batch(flow("100", "200"), store, 1, changed="redo"))
    store.delete("0")
    [new] = batch(flow(), store, 1)
    assert new.executions["divide"][0].reused
    assert new.output == store.result("0~1").output == old.output


def test_workers_that_redo_one_key_move_it_once(store):
    list(batch(flow(), store, 1))
    twins = flow("100", "200").map([{"id": 0, "x": 1}] * 8, store=store, key=lambda _: 0, changed="redo")
    assert ys(twins) == [200] * 8
    assert len(store.runs()) == 2


def test_a_batch_counts_its_results_and_what_it_spent(store):
    first = batch(flow(), store, 1, 0)
    list(first)
    assert first.counts == {"Success": 1, "Error": 1}
    assert (first.usage["input_tokens"], first.usage["output_tokens"]) == (6, 2)
    again = batch(flow(), store, 1, 0)
    list(again)
    assert (again.counts, again.usage["input_tokens"]) == (first.counts, 3)


def test_a_budget_for_the_whole_batch(store):
    limited = batch(flow(), store, 1, 2, 4, 5, workers=1, total_token_budget=10)
    results = list(limited)
    assert ys(results) == [100, 50, None, None]
    assert "total_token_budget" in results[3].error
    assert limited.usage["input_tokens"] == 9
    assert ys(batch(flow(), store, 1, 2, 4, 5, workers=1, total_token_budget=1e1)) == [100, 50, 25, 20]


@pytest.mark.parametrize("options", [{"changed": "redo"}, {"changed": True}, {"total_token_budget": 0.5}])
def test_options_that_cannot_be_obeyed_are_refused(options):
    with pytest.raises(loopledger.InputError, match=next(iter(options))):
        flow().map([], **options)


def test_a_finished_result_reads_its_records_only_when_asked(store):
    list(batch(flow(), store, 1, 2))
    kept, deleted = batch(flow(), store, 1, 2)
    store.delete("1")
    for total in ("50", "20"):
        [redone] = batch(flow("100", total), store, 1, changed="redo")
    assert (ys([kept, deleted, redone]), kept.read("divide.y")) == ([100, 50, 20], 100)
    with pytest.raises(loopledger.StoreError, match="no longer has run `1`"):
        deleted.read("divide.y")


SCALING = """
name: scaling
nodes:
  - {id: first, type: scale, ignores: [IS_DOWN], config: {by: 1, variables: {x: input.x}}}
  - {id: each, type: iterator, config: {items: input.xs, subgraph: body}}
  - {id: ask, type: checkpoint}
  - {id: done, type: response, config: {output: {y: first.result, ys: each.results}}}
edges:
  - {from: first, to: each}
  - {from: each, to: ask, condition: input.asks}
  - {from: each, to: done, is_default: true}
subgraphs:
  body:
    nodes:
      - {id: item, type: scale, ignores: [IS_DOWN], config: {by: 10, variables: {x: input.item}}}
      - {id: out, type: response, config: {output: {y: item.result}}}
    edges: [{from: item, to: out}]
"""


def scale(ctx, x):
    if x == 2 and os.environ.get("IS_DOWN"):
        raise OSError("down")
    return x * ctx.config["by"]


def scaled(store, old="", new="", **input):
    workflow = loopledger.loads(SCALING.replace(old, new), executors=[scale])
    [result] = workflow.map([{"x": 1, "asks": False} | input], store=store, key=lambda _: "k", changed="redo")
    return result


@pytest.mark.parametrize(
    ("change", "xs", "y", "items", "runs"),
    [
        (("by: 1,", "by: 3,"), [1, 2], 3, [10, 20], 2),
        (("by: 10", "by: 30"), [1, 2], 1, [30, 60], 2),
        (("by: 10", "by: 30"), [2, 1], 1, [60, 30], 1),
        (("", ""), [1, 2], 1, [10, 20], 1),
    ],
)
def test_a_redo_does_not_finish_a_run_on_outdated_records(store, monkeypatch, change, xs, y, items, runs):
    monkeypatch.setenv("IS_DOWN", "1")
    assert scaled(store, xs=xs).status == "Error"
    monkeypatch.delenv("IS_DOWN")
    for _ in range(2):
        assert scaled(store, *change, xs=xs).output == {"y": y, "ys": [{"y": each} for each in items]}
        assert len(store.runs()) == runs


def test_a_redo_leaves_a_question_open(store):
    scaled(store, xs=[], asks=True)
    assert (scaled(store, "by: 1,", "by: 3,", xs=[], asks=True).status, len(store.runs())) == ("Paused", 1)
