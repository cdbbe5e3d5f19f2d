"""A loop that can't get through its first round is refused at load. The messages are in mistakes/."""

import loopledger
import pytest
from engine.flows import node
from loopledger import DefinitionError


def load(edges, **reads):
    """An edge `a-b` is taken twice at most, and `a?b` only from round two on. `reads` are bindings."""
    ids = dict.fromkeys(end for edge in edges.split() for end in (edge[0], edge[2]))
    nodes = [node(id, "step", **({"n": reads[id]} if id in reads else {})) for id in ids]
    written = [
        {"from": a, "to": b, "max_iterations": 2}
        | ({"condition": f"len({a}[*].n) > 1"} if how == "?" else {})
        for a, how, b in edges.split()
    ]
    return loopledger.Workflow({"nodes": nodes, "edges": written}, executors={"step": lambda n=0: {"n": 1}})


@pytest.mark.parametrize(
    ("edges", "reads", "message"),
    [
        ("a-b b-a", {"a": "b.n"}, "the loop begins at `a`, which needs `b.n` before `b` has run"),
        ("a-b b-a", {"a": ["b.n", "a.n"]}, "the loop begins at `a`"),
        ("a-b b-a", {"a": "b[0].n"}, "the loop begins at `a`"),
        ("a-b b-a", {"a": "b._error"}, "the loop begins at `a`"),
        ("s-a a-b b-a", {"a": "b.n"}, "node `a` needs `b.n` in its first round"),
        ("a-b b-c c-a", {"b": "c.n"}, "node `b` needs `c.n` in its first round"),
        ("a-b b-c c-b c-d d-a", {"b": "d.n"}, "node `b` needs `d.n` in its first round"),
    ],
)
def test_a_node_that_needs_what_only_follows_it_is_refused(edges, reads, message):
    with pytest.raises(DefinitionError, match=message):
        load(edges, **reads)


@pytest.mark.parametrize(
    ("edges", "reads"),
    [
        ("a-b b-a", {"b": "a.n"}),
        ("a-b b-a", {"a": {"from": "b.n", "default": None}}),
        ("a-b b-a", {"a": ["b.n", "input.n"]}),
        ("s-a a-b b-a", {"a": ["b.n", "s.n"]}),
        ("a-b b-a", {"a": "b[*].n"}),
        ("a-b b-a", {"a": "b[-2:].n"}),
        ("a-c a?b b-c c-a", {"b": "c.n"}),  # the first round passes `b` by
    ],
)
def test_a_loop_that_has_a_first_value_runs(edges, reads):
    assert load(edges, **reads).run({"n": 1}).status == "Success"


def test_the_bindings_of_a_node_type_and_of_a_subgraph_count_too():
    each = {"id": "each", "type": "iterator", "config": {"items": "each.results", "subgraph": "one"}}
    looping = {"nodes": [each], "edges": [{"from": "each", "to": "each"}]}
    subgraphs = {"looping": looping, "one": {"nodes": [node("start")]}}

    with pytest.raises(DefinitionError, match=r"looping.nodes\[0\].config.items: node `each` needs"):
        loopledger.Workflow({"nodes": [node("start")], "subgraphs": subgraphs})
