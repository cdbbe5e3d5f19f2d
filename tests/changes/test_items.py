"""A child frame reuses the earlier one that had its input, wherever that stood."""

import loopledger
import pytest

FLOW = """
nodes: [{id: each, type: iterator, config: {items: input.items, subgraph: one}}]
subgraphs:
  one:
    nodes:
      - {id: fixed, type: fixed}
      - {id: own, type: own, config: {variables: {item: input.item}}}
      - {id: out, type: response, config: {output: {fixed: fixed.result, own: own.result}}}
    edges: [{from: fixed, to: own}, {from: own, to: out}]
"""


def workflow(text=FLOW, own=None):
    """Each call gives a new number, so a result tells which call made it."""
    numbers = iter(range(1000))
    executors = {"fixed": lambda: next(numbers), "own": own or (lambda item: f"{item}{next(numbers)}")}
    return loopledger.loads(text, executors=executors)


def results(run):
    return [f"{each['fixed']} {each['own']}" for each in run.read("each.results")]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("xaba", ["6 x7", "0 a1", "2 b3", "4 a5"]),
        ("baa", ["2 b3", "0 a1", "4 a5"]),
        ("aaab", ["0 a1", "4 a5", "6 a7", "2 b3"]),
        ("axa", ["0 a1", "2 x6", "4 a5"]),  # `x` takes the frame in its place
    ],
)
def test_items_pair_off_by_input_in_order_and_else_by_place(items, expected):
    flow = workflow()
    earlier = flow.run({"items": list("aba")})
    assert results(later := flow.run({"items": list(items)}, reuse=earlier)) == expected
    assert results(flow.run({"items": list(items)[::-1]}, reuse=later))[-1][-2] == items[0]


def test_the_frames_beneath_a_moved_item_move_with_it():
    outer = FLOW.replace("subgraph: one", "subgraph: row") + (
        "  row:\n    nodes: [{id: cells, type: iterator, config: {items: input.item, subgraph: one}}]"
    )
    flow = workflow(outer)
    later = flow.run({"items": [["x"], ["a", "b"]]}, reuse=flow.run({"items": [["a", "b"]]}))
    cells = later.executions["each"][0].frames["each[0]/1"]["cells"][0]
    assert cells.reused
    assert {key: frame["own"][0].outputs["result"] for key, frame in cells.frames.items()} == {
        "each[0]/1/cells[0]/0": "a1",
        "each[0]/1/cells[0]/1": "b3",
    }


@pytest.mark.parametrize("name", ["frame", "key"])
def test_a_step_that_asked_where_it_stands_is_reused_only_there(name):
    flow = workflow(own=lambda ctx, item: getattr(ctx, name))
    later = flow.run({"items": list("acb")}, reuse=flow.run({"items": list("abc")}))
    frames = later.executions["each"][0].frames
    assert [frame["own"][0].reused for frame in frames.values()] == [True, False, False]
    assert all(key in frame["own"][0].outputs["result"] for key, frame in frames.items())
