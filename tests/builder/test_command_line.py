"""`module:name` wherever a command takes a file."""

import pytest
from cli.support import Project

FLOW = """
    from dataclasses import dataclass
    from loopledger import Graph

    @dataclass
    class Order:
        n: int

    @dataclass
    class Verdict:
        ok: bool

    def double(n: int) -> int:
        return 2 * n

    def make(asks=False):
        graph = Graph("order", input=Order)
        step = graph.node(double).takes(n=graph.input.n)
        asked = [graph.checkpoint("ask", answer=Verdict)] if asks else []
        graph.chain(step, *asked, graph.response(n=step.out))
        return graph

    graph, asking = make(), make(asks=True)
    workflow = graph.build(executors={"double": lambda n: 3 * n})
"""


@pytest.fixture
def cli(tmp_path):
    project = Project(tmp_path)
    project.write("shop/flow.py", FLOW)
    return project


def test_a_graph_a_workflow_and_a_function_run(cli):
    assert cli("run", "shop.flow:graph", "-i", "n=2").json == {"n": 4}
    assert cli("run", "shop/flow.py:make", "-i", "n=2").json == {"n": 4}
    assert cli("run", "shop.flow:workflow", "-i", "n=2").json == {"n": 6}
    cli.write("other.py", "def double(n): return 0")
    assert cli("run", "shop.flow:graph", "-x", "other.py", "-i", "n=2").json == {"n": 0}


def test_its_yaml_runs_with_the_classes_that_a_module_declares(cli):
    cli.write("shop/flow.py", FLOW.replace("n: int\n", "n: list[int]\n") + "    schemas = graph.schemas\n")
    cli.write("flow.yaml", "{input: {schema: Order}, nodes: [{id: a, type: response}]}")
    for target in (["shop.flow:graph"], ["flow.yaml", "-x", "shop/flow.py"]):
        assert "`n.0` is refused" in cli("run", *target, "-i", 'n=["x"]', status=2).err


def test_it_is_checked_and_drawn(cli):
    assert "ok (3 nodes, 2 edges)" in cli("check", "shop.flow:asking").err
    assert 'n0["double"]' in cli("graph", "shop.flow:graph").out


def test_a_run_resumes_by_its_id_even_after_its_graph_has_changed(cli):
    for is_changed in (False, True):
        cli("run", "shop/flow.py:asking", "-i", "n=2", status=3)
        if is_changed:
            cli.write("shop/flow.py", FLOW.replace("asks=True", ""))
        done = cli("resume", "-a", "ok=true")
        assert (done.json, "has changed" in done.err) == ({"n": 4}, is_changed)


def test_each_input_runs_on_other_processes(cli):
    cli.write("inputs.jsonl", '{"n": 1}\n{"n": 2}\n')
    done = cli("run", "shop/flow.py:graph", "--each", "inputs.jsonl", "--processes", "1")
    assert done.lines == [{"n": 2}, {"n": 4}]


def test_a_run_is_queued_and_another_name_takes_it_up(cli):
    run_id = cli("start", "shop.flow:graph", "-i", "n=5").out.strip()
    assert cli("resume", run_id, "--file", "shop.flow:workflow").json == {"n": 15}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("shop.flow:grahp", "shop.flow has no `grahp`; did you mean `graph`?"),
        ("shop.flow:Order", "not a `Graph`, a flow or a `Workflow`"),
        ("shop.flow:double", "it failed when it was called"),
        ("shop.gone:graph", "there is no such module"),
        ("shop/flow.py", "as in shop/flow.py:graph"),
        ("faulty:graph", "faulty.py:2: `input` must be a class with fields"),
    ],
)
def test_a_wrong_target_is_named(cli, target, message):
    cli.write("faulty.py", "import loopledger\ngraph = loopledger.Graph(input={})")
    assert message in cli("worker", target, status=2).err
