"""On random graphs, a run that is upgraded at each stop to a graph that differs only ahead of it equals a
fresh run of the last graph."""

import copy
import os
import random
from collections import Counter

import loopledger
import pytest

from .graphs import Steps, answer_to, finished, mixed, new_node, random_graph, records_of, story

GRAPHS = int(os.environ.get("LOOPLEDGER_GRAPHS", 120))
INPUT = {"item": 0, "tone": "calm"}


def edited_ahead(graph, ran, rng, name):
    """Only the edges of nodes that have no record yet change."""
    graph = copy.deepcopy(graph)
    ahead = [node["id"] for node in graph["nodes"] if node["id"] not in ran and node["type"] != "response"]
    edges = [edge for edge in graph["edges"] if edge["from"] in ahead]
    leaves = [edge for edge in edges if edge["to"].startswith("leaf") and edge["to"] in ahead]
    leaves = [edge for edge in leaves if all(other["from"] != edge["to"] for other in graph["edges"])]
    if leaves and rng.random() < 0.4:
        graph["nodes"] = [node for node in graph["nodes"] if node["id"] != leaves[0]["to"]]
        graph["edges"].remove(leaves[0])
    elif edges and rng.random() < 0.6:
        edge = rng.choice(edges)
        graph["nodes"].append(new_node(f"a{name}", rng.choice(["step", "checkpoint"]), [edge["from"]], rng))
        graph["edges"].append({"from": f"a{name}", "to": edge["to"]})
        edge["to"] = f"a{name}"  # its name sorts first, so the ranks of the other edges change
    elif ahead:
        source = rng.choice(ahead)
        graph["nodes"].append(new_node(f"leaf{name}", "step", [source], rng))
        graph["edges"].append({"from": source, "to": f"leaf{name}"})
    return graph


def nodes_that_ran(result):
    frames = loopledger._core.load_json(result.to_json())
    return {node for each in (frames["executions"], *frames["frames"].values()) for node in each}


def limits_of(workflow):
    """Where a load puts the default limit depends on the whole cycle, and so may change behind the run."""
    graphs = workflow._compiled.header.graphs.values()
    return {(edge[0], edge[1]) for graph in graphs for edge in graph["edges"] if edge[4] is not None}


@pytest.mark.parametrize(("depth", "is_stored"), [(0, False), (1, False), (2, False), (0, True), (1, True)])
@pytest.mark.timeout(3600)
@pytest.mark.slow
def test_upgrading_ahead_of_the_position_equals_a_fresh_run(depth, is_stored, tmp_path):
    counts, options = Counter(), {"store": tmp_path / "runs.db"} if is_stored else {}
    for seed in range(GRAPHS // (1 + depth + 2 * is_stored)):
        rng, steps, failed = random.Random(seed), Steps(), set()
        steps.fails = lambda key: key not in failed and mixed(seed, key) % 6 == 0 and not failed.add(key)  # noqa: B023
        graph = random_graph(seed, pauses=0.25)
        if (workflow := steps.load(graph, depth)) is None:
            continue
        result, upgrades = workflow.run(INPUT, check=False, **options), 0
        while result.status == "Paused" or "planned" in (result.error or ""):
            run = result.run_id if is_stored else loopledger.Checkpoint.from_json(result.checkpoint.to_json())
            ran = nodes_that_ran(result)
            changed = edited_ahead(graph, ran, rng, upgrades) if upgrades < 4 else graph
            if (new := steps.load(changed, depth)) and all(
                source not in ran for source, _ in limits_of(new) ^ limits_of(workflow)
            ):
                if new.obstacles(run, **options):
                    counts["refused"] += 1
                else:
                    counts["upgraded"] += changed != graph
                    graph, workflow, upgrades = changed, new, upgrades + 1
            answers = {pause.id: answer_to(pause) for pause in result.pending[: rng.randint(1, 2)]}
            result = workflow.resume(run, answers=answers, upgrade=True, check=False, **options)

        fresh = Steps()
        workflow = fresh.load(graph, depth)
        expected = finished(workflow, workflow.run(INPUT, check=False))
        if expected.status == "Error":
            continue
        if is_stored:
            result = loopledger.Store(options["store"]).result(result.run_id)
        assert story(result) == story(expected), seed
        assert (result.edge_counts, result.dead_nodes) == (expected.edge_counts, expected.dead_nodes), seed
        assert (steps.calls, steps.repeated) == (fresh.calls, []), seed
        records = records_of(result.executions)
        assert {key: records[key].variables for key in fresh.calls} == {
            key: variables for key, (_, variables) in fresh.calls.items()
        }, seed

        steps.fails = lambda key: False
        rewound = result.rewind(rng.choice(list(records.values())).short_id)
        if not workflow.obstacles(rewound):
            assert story(finished(workflow, workflow.resume(rewound, upgrade=True, check=False))) == story(
                expected
            ), seed
    assert counts["upgraded"] > 10
    assert counts["refused"] < counts["upgraded"] / 3
