import json
import pickle
import sys

import loopledger
import pytest
from loopledger import DefinitionError, InputError, RunFailed

from .flows import count, count_async, counting, edge, every_way, flow, node


def think(ctx):
    return {"thought": f"t{ctx.execution_index}", "more": True}


def thinking(**limit):
    return flow(
        ["start", "think", node("done", "response", output={"all": "think[*].thought"})],
        [
            "start -> think",
            edge("think -> think", "think.more", **limit),
            edge("think -> done", is_default=True),
        ],
        [think],
    )


@every_way
def test_a_limit_of_three_gives_four_rounds_and_leaves_by_the_default_edge(run):
    result = run(thinking(max_iterations=3))
    assert (result.status, result.output) == ("Success", {"all": ["t0", "t1", "t2", "t3"]})
    assert [(e.source, e.target, e.limit) for e in result.limits_hit] == [("think", "think", 3)]
    assert {"from": "think", "to": "think", "ordinal": 0, "count": 3} in result.edge_counts
    assert [(r.short_id, r.execution_index) for r in result.executions["think"]] == list(
        zip("bcde", range(4), strict=True)
    )


@every_way
def test_a_cycle_with_no_limit_stops_at_the_default_and_is_partial(run):
    with pytest.raises(RunFailed, match=r"think -> think .* default limit of 100.*max_iterations") as failure:
        run(thinking())
    result = pickle.loads(pickle.dumps(failure.value)).result
    assert (result.status, len(result.output["all"]), result.checkpoint) == ("Partial", 101, None)
    assert [(e.limit, e.by_default) for e in result.limits_hit] == [(100, True)]


def branching(reader):
    nodes = ["start", node("a", "step"), node("after_a", "step"), node("b", "step"), reader]
    edges = [edge("start -> a", "start.n > 1"), "a -> after_a", edge("start -> b", is_default=True)]
    return flow(nodes, [*edges, "after_a -> end", "b -> end"], {"step": lambda x=0: {"x": x}})


def test_reading_a_dead_node_fails_at_once_and_says_why_it_was_skipped():
    result = branching(node("end", "step", x="after_a.x")).run({"n": 0}, check=False)
    assert result.status == "Error"
    for part in (
        "node `end`",
        "`after_a.x`",
        "`after_a` was skipped",
        "`start.n > 1` on the edge start -> a was false",
    ):
        assert part in result.error
    assert result.dead_nodes == ["a", "after_a"]
    assert [(e.source, e.target) for e in result.dead_edges] == [
        ("start", "a"),
        ("a", "after_a"),
        ("after_a", "end"),
    ]


def test_a_dead_node_is_null_in_an_output_and_gives_way_to_a_default():
    output = {
        "dead": "a.x",
        "default": {"from": "a.x", "default": 7},
        "either": ["a.x", "b.x"],
        "all": "a[*].x",
    }
    result = branching(node("end", "response", output=output)).run({"n": 0})
    assert result.output == {"dead": None, "default": 7, "either": 0, "all": []}


def test_a_field_that_a_record_lacks_fails_even_an_output():
    with pytest.raises(RunFailed, match="`b` has no field `y`; it has `x`"):
        branching(node("end", "response", output={"y": "b.y"})).run({"n": 0})


def test_the_merge_after_a_branch_gets_this_rounds_value():
    nodes = ["start", node("turn", "count", n={"from": "turn.n", "default": 0}), "odd", "even"]
    nodes.append(node("merge", value={"from": ["odd.value", "even.value"], "default": "none"}))
    edges = [
        "start -> turn",
        edge("turn -> odd", "turn.n == 1 || turn.n == 3"),
        edge("turn -> even", is_default=True),
    ]
    edges += ["odd -> merge", "even -> merge", edge("merge -> turn", "turn.n < 4")]
    executors = {
        "count": count,
        "odd": lambda: {"value": "odd"},
        "even": lambda ctx: {"value": None if ctx.execution_index else "even"},
        "merge": lambda value: {"value": value},
    }
    assert flow(nodes, edges, executors).run().read("merge[*].value") == ["odd", "even", "odd", "none"]


def test_a_run_in_which_no_response_ran_is_partial():
    workflow = flow(["start", "response"], [edge("start -> response", "start.go")])
    result = workflow.run({"go": False}, check=False)
    assert (result.status, result.output) == ("Partial", {})
    assert "`start.go`" in result.error
    assert "is_default" in result.error


def test_responses_are_merged_in_file_order():
    nodes = [node("late", "response", output={"a": 1, "b": 1}), node("early", "response", output={"b": 2})]
    assert flow(nodes, ["early -> late"]).run().output == {"a": 1, "b": 2}


def test_reading_a_later_node_outside_a_loop_is_refused_at_load():
    with pytest.raises(DefinitionError, match="`a` reads `b`, which runs after it"):
        flow([node("a", "count", n="b.n"), node("b", "count", n=1)], ["a -> b"], [count])
    with pytest.raises(DefinitionError, match="reads itself"):
        flow([node("a", "count", n="a.n")], [], [count])


def test_the_input_is_checked_before_anything_runs():
    fields = [{"name": "n", "type": "integer", "required": True}, {"name": "tag", "default": "x"}]
    workflow = flow(["start"], file={"input": {"fields": fields}})
    assert workflow.run({"n": 1}).read("start[0]") == {"n": 1, "tag": "x"}
    for bad in ({}, {"n": "1"}, [1]):
        with pytest.raises(InputError):
            workflow.run(bad)


@pytest.mark.parametrize(
    "options", [{"timeout": "1"}, {"timeout": float("nan")}, {"run_id": ""}, {"token_budget": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        counting().run({"to": 1}, **options)


def test_to_json_is_strict_json_of_the_whole_result():
    result = counting().run({"to": 600}, run_id="mine")
    data = json.loads(result.to_json())
    assert (data["status"], data["output"], data["error"], data["run_id"]) == (
        "Success",
        {"n": 600},
        None,
        "mine",
    )
    assert data["timing"]["duration_ms"] >= 0
    fields = ("short_id", "execution_index", "outputs", "started_at", "timestamp")
    assert data["executions"] == {
        name: [{field: getattr(record, field) for field in fields} for record in records]
        for name, records in result.executions.items()
    }
    assert json.loads(pickle.loads(pickle.dumps(result)).to_json()) == data


def test_run_yaml_takes_the_options_of_loading_and_running():
    text = "nodes: [{id: a, type: start}]\nedges: [{from: a, to: a}]"
    result = loopledger.run_yaml(text, {"x": 1}, max_iterations=2, check=False)
    assert result.read("a[*].x") == [1, 1, 1]


def test_no_python_code_of_ours_runs_between_two_steps():
    calls = []
    workflow = counting()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        workflow.run({"to": 1000})
    finally:
        sys.setprofile(None)
    first = calls.index("count")
    assert calls[first : first + 1000] == ["count"] * 1000


@every_way
@pytest.mark.parametrize("executor", [count, count_async, lambda n: count_async(n)])
def test_long_loops_through_every_interface(run, executor):
    assert run(counting(executor, output={"all": "step[*].n"}), {"to": 2000}).output["all"] == list(
        range(1, 2001)
    )


def test_a_chain_of_many_nodes():
    size = 20_000
    nodes = [node(f"n{i}", "count", n=f"n{i - 1}.n" if i else 0) for i in range(size)]
    edges = [f"n{i} -> n{i + 1}" for i in range(size - 1)]
    assert flow(nodes, edges, [count]).run().read(f"n{size - 1}.n") == size


def test_a_chain_of_many_loops():
    size = 3000
    nodes = [node(f"n{i}", "count", n=[f"n{i}.n", f"n{i - 1}.n" if i else "input.n"]) for i in range(size)]
    edges = [edge(f"n{i} -> n{i}", max_iterations=1) for i in range(size)]
    edges += [edge(f"n{i} -> n{i + 1}", is_default=True) for i in range(size - 1)]
    assert flow(nodes, edges, [count]).run({"n": 0}).read(f"n{size - 1}.n") == 2 * size


def test_cycles_within_cycles_have_a_limit():
    size = 1100
    edges = [f"n{a} -> n{b}" for i in range(size - 1) for a, b in ((i, i + 1), (i + 1, i))]
    with pytest.raises(DefinitionError, match="more than 1000 deep"):
        flow([node(f"n{i}", "start") for i in range(size)], edges)


def test_every_public_name_is_there_and_every_error_pickles():
    errors, more = [], {RunFailed: [None], loopledger.StepFailed: ["pay", "builtins:OSError"]}
    for name in loopledger.__all__:
        value = getattr(loopledger, name)
        if isinstance(value, type) and issubclass(value, Exception):
            errors.append(value("cause", *more.get(value, ())))
    assert len(errors) >= 9
    for error in errors:
        assert isinstance(error, loopledger.LoopledgerError)
        assert str(pickle.loads(pickle.dumps(error))) == "cause"


def test_a_loop_does_not_keep_a_ready_node_beside_it_waiting():
    nodes = [node("start", "start"), node("again", "response"), node("beside", "response")]
    edges = ["start -> again", "start -> beside", {"from": "again", "to": "again", "max_iterations": 5}]
    executions = flow(nodes, edges).run().executions
    assert executions["beside"][0].short_id < executions["again"][1].short_id
