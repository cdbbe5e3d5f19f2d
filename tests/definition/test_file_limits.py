import enum
from collections import OrderedDict
from types import MappingProxyType

import loopledger
import pytest
from definition_support import error_of, holding

MB = 1024 * 1024
NODES = "nodes: [{id: start, type: start}]\n"


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def test_a_file_may_have_16_mb_and_no_more(tmp_path):
    path = tmp_path / "big.yaml"
    content = (NODES + "#").encode().ljust(16 * MB, b"x")
    path.write_bytes(content)
    assert loopledger.load(path).run({}).status == "Success"
    path.write_bytes(content + b"x")
    with pytest.raises(loopledger.DefinitionError, match=r"big\.yaml.*16 MB"):
        loopledger.load(path)


def test_size_is_counted_in_bytes():
    assert "16 MB" in str(error_of(NODES + "#" + "判" * 6 * MB))
    assert "16 MB" in str(error_of(holding("判" * 6 * MB)))


@pytest.mark.parametrize("use", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}], a: {0}}}"])
def test_aliases_count_as_what_they_repeat(use):
    levels = "".join(f"x-{i}: &a{i} {use.format(f'*a{i - 1}')}\n" for i in range(1, 60))
    error = error_of(f"{NODES}x-0: &a0 {{k: v}}\n{levels}")
    assert "aliases expanded" in str(error)
    assert 10 < error.line < 20


def test_a_repeated_text_counts_too():
    text = f"{NODES}x-text: &text {'x' * MB}\nx-uses: "
    loopledger.loads(f"{text}[{'*text,' * 14}]")
    assert "16 MB" in str(error_of(f"{text}[{'*text,' * 15}]"))


def test_a_container_used_many_times_in_python_counts_each_time():
    value = ["x"]
    for _ in range(60):
        value = [value, value]
    assert "16 MB" in str(error_of(holding(value)))


def test_nesting_may_reach_200_and_no_more():
    loopledger.loads(f"{NODES}x-data: {nested(199)}")
    loopledger.Workflow(holding(nested(199)))
    assert "limit of 200" in str(error_of(f"{NODES}x-data: {nested(200)}"))
    assert "limit of 200" in str(error_of(holding(nested(200))))


def test_nesting_is_counted_through_aliases_and_shared_containers():
    text = f"{NODES}x-inner: &inner [{nested(149)}, []]\nx-outer: "
    loopledger.loads(text + "[" * 49 + "*inner" + "]" * 49)
    assert "limit of 200" in str(error_of(text + "[" * 50 + "*inner" + "]" * 50))
    inner = nested(198)
    assert "limit of 200" in str(error_of(holding([inner, [inner]])))


@pytest.mark.parametrize("opener", ["[", "{a: ", "- ", "? "])
def test_endless_nesting_is_refused(opener):
    assert "limit of 200" in str(error_of(opener * 1_000_000))


def test_a_mapping_that_contains_itself_is_refused():
    loop = {}
    loop["again"] = loop
    assert "contain itself" in str(error_of(holding(loop)))


def test_the_deepest_output_schema_is_checked_to_the_bottom():
    schema = [{"name": "leaf", "type": "word"}]
    for _ in range(97):
        schema = [{"name": "branch", "type": "object", "children": schema}]
    error = error_of(holding(None) | {"templates": {"t": {"output_schema": schema}}})
    assert "`type` must be" in str(error)


def test_the_node_limit_counts_subgraphs():
    nodes = [{"id": "a", "type": "start"}] * 50_000
    error = error_of({"nodes": nodes, "subgraphs": {"more": {"nodes": [*nodes, nodes[0]]}}})
    assert [fault.message for fault in error.faults] == [
        "the workflow has more nodes than the limit of 100,000"
    ]


@pytest.mark.slow
def test_a_chain_of_100_000_nodes_loads():
    nodes = "".join(f"- {{id: n{i}, type: step}}\n" for i in range(100_000))
    edges = "".join(f"- {{from: n{i}, to: n{i + 1}}}\n" for i in range(99_999))
    workflow = loopledger.loads(f"nodes:\n{nodes}edges:\n{edges}", executors={"step": lambda: {"ran": True}})
    assert workflow.run({}).read("n99999.ran") is True


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.slow
def test_a_flood_of_faults_is_kept_whole_and_shown_in_part(separator):
    nodes = "".join(f"{{id: node{i}, type: start}},{separator}" for i in range(10_000))
    edges = "".join(f"{{from: nod{i}, to: noed{i}}},{separator}" for i in range(10_000))
    error = error_of(f"nodes: [{nodes}]\nedges: [{edges}]")
    assert len(error.faults) == 20_000
    assert error.suggestion == "did you mean `node0`?"
    assert str(error).endswith("... and 19,950 more faults")
    assert len(str(error)) < 30_000


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({1, 2}, "a Python set"),
        (b"x", "a Python bytes"),
        (float("nan"), "not finite"),
        pytest.param(10**5000, "digits", id="long"),
        pytest.param("\ud800", "surrogate", id="surrogate"),
        ({1: "a"}, "a key must be text"),
    ],
)
def test_a_mapping_holds_json_data_only(value, cause):
    message = str(error_of(holding([value])))
    assert message.startswith("x-data[0]: ")
    assert cause in message


def test_a_mapping_is_copied_as_plain_data():
    kind = enum.Enum("Kind", {"END": "response"}, type=str)
    items = [1]
    config = OrderedDict(output={"x": {"value": (items, items)}})
    workflow = loopledger.Workflow(
        MappingProxyType({"nodes": ({"id": "a", "type": kind.END, "config": config},)})
    )
    items.append(2)
    assert workflow.run({}).output == {"x": [[1], [1]]}
