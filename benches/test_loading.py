"""All of `loads` (reading, checking, planning) beside PyYAML's C loader, which only reads."""

import loopledger
import pytest
import yaml

EXECUTORS = {"step": lambda n: {"n": n + 1}}


def chain(nodes, reads="n"):
    """Each node binds the one before it, and every tenth edge has a condition."""
    lines = ["nodes:", "  - id: n0", "    type: start"]
    for i in range(1, nodes):
        lines += [
            f"  - id: n{i}",
            "    type: step",
            "    config:",
            f"      variables: {{n: {reads}{i - 1}.n}}",
        ]
    lines.append("edges:")
    for i in range(1, nodes):
        lines += [f"  - from: n{i - 1}", f"    to: n{i}"]
        if i % 10 == 0:
            lines.append(f"    condition: n{i - 1}.n >= 0")
    return "\n".join(lines)


def loader(text):
    return lambda: loopledger.loads(text, executors=EXECUTORS)


def refusal(text):
    def refuse():
        with pytest.raises(loopledger.DefinitionError):
            loader(text)()

    return refuse


def test_a_file_of_1000_nodes(compare):
    text = chain(1000)
    assert loader(text)().run({"n": 0}).read("n999.n") == 999
    times = compare(
        {"loopledger": loader(text), "yaml.load": lambda: yaml.load(text, yaml.CSafeLoader)}, rounds=15
    )
    assert times["loopledger"] <= 1.25 * times["yaml.load"]


def test_time_per_node_up_to_the_limit(compare):
    sizes = {f"{nodes:,} nodes": nodes for nodes in (10_000, 100_000)}
    times = compare({name: loader(chain(nodes)) for name, nodes in sizes.items()}, per=sizes, rounds=3)
    assert times["100,000 nodes"] <= 2 * times["10,000 nodes"]


def test_time_per_fault(compare):
    sizes = {f"{nodes:,} nodes, each with a fault": nodes for nodes in (10_000, 100_000)}
    few, many = compare(
        {name: refusal(chain(nodes, reads="m")) for name, nodes in sizes.items()}, per=sizes, rounds=3
    ).values()
    assert many <= 2 * few


@pytest.mark.parametrize("nodes", [2, 100])
def test_what_versions_add_to_a_load(compare, nodes):
    load = loader(chain(nodes))
    times = compare({"load": load, "its snapshot": load()._compiled.versions.anew}, rounds=50)
    assert times["its snapshot"] <= 0.1 * times["load"]
