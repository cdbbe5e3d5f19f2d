"""A `model` that is a binding."""

from dataclasses import dataclass

import loopledger
import pytest
from loopledger import DefinitionError, ModelError, RunFailed
from loopledger.testing import Scripted

from .flows import asking, outputs

BOUND = {"from": "input.model"}


async def name_itself(request):
    if request.model == "down":
        raise ModelError("down")
    return request.model


def test_each_run_names_its_model(server, provider):
    server.otherwise = "ok"
    workflow = asking(provider, model=BOUND)
    results = [workflow.run({"model": name}) for name in ("small", "org/large:v1.5")]
    assert [body["model"] for body in server.bodies] == ["small", "org/large:v1.5"]
    assert [list(result.usage["by_model"]) for result in results] == [["small"], ["org/large:v1.5"]]


def test_null_stands_for_the_default_model():
    file = {"providers": {"llm": {"default_model": "usual"}}}
    assert (
        outputs(asking(Scripted(name_itself), model=BOUND, file=file).run({"model": None}))["output"]
        == "usual"
    )


@pytest.mark.parametrize("name", [None, "", 7, "../files", "m?key=1", "m\n"])
def test_what_is_no_name_fails_the_node(server, name):
    with pytest.raises(RunFailed, match="not the name of a model"):
        asking({"base_url": server.url}, model=BOUND).run({"model": name})
    assert server.requests == []


def test_a_binding_is_checked_at_load():
    with pytest.raises(DefinitionError, match="inptu"):
        asking(Scripted([]), model={"from": "inptu.model"})


def test_a_reply_is_reused_only_for_the_same_model():
    model = Scripted(name_itself)
    workflow = asking(model, model=BOUND)
    first = workflow.run({"model": "small"})
    assert outputs(workflow.run({"model": "small", "other": 1}, reuse=first))["output"] == "small"
    assert outputs(workflow.run({"model": "large"}, reuse=first))["output"] == "large"
    assert len(model.requests) == 2


def test_a_graph_binds_its_model_and_its_fallbacks():
    @dataclass
    class Choice:
        model: str
        spare: str

    graph = loopledger.Graph("choice", input=Choice)
    fallbacks = [{"provider": "llm", "model": graph.input.spare}]
    graph.generate("ask", "llm", model=graph.input.model, fallbacks=fallbacks, user_prompt="Hello")
    workflow = graph.build(providers={"llm": Scripted(name_itself)})
    assert outputs(workflow.run(Choice("down", "spare")))["output"] == "spare"
