import loopledger
import pytest
from loopledger import DefinitionError, ModelError, RunFailed
from loopledger.testing import Scripted, tool_call
from nodes.mcp_server import Server

from .flows import definition


@pytest.fixture
def mcp():
    with Server().running() as server:
        yield server


def with_mcp(mcp, model, tool_set="found", **config):
    file = {"mcp_servers": {"test": {"url": mcp.url}}, "edges": [{"from": "found", "to": "ask"}]}
    flow = definition(mcp_tool_sets=[tool_set], file=file, **config)
    flow["nodes"].append({"id": "found", "type": "mcp_tools", "config": {"server": "test"}})
    return loopledger.Workflow(flow, providers={"llm": model}, executors={"local": lambda: "from Python"})


def test_a_servers_tools_are_offered_and_no_call_is_repeated(mcp):
    calls = [tool_call("add", a=2, b=3), tool_call("local"), tool_call("headers", fail=True)]
    model = Scripted([calls, ModelError("down"), "done"])
    workflow = with_mcp(mcp, model, tools=[{"name": "local", "ref": "local"}])
    failed = workflow.run({}, check=False)
    served = len(mcp.requests)
    assert workflow.resume(failed.checkpoint).read("ask.output") == "done"
    assert len(mcp.requests) == served

    offered = {tool["name"]: tool for tool in model.requests[0].tools}
    assert offered["add"]["description"] == "Adds two numbers."
    assert offered["add"]["parameters"]["required"] == ["a", "b"]
    added, local, refused = model.requests[2].messages[2:]
    assert (added["content"], local["content"]) == ("5", "from Python")
    assert refused["_error"] and "refused" in refused["content"]


def test_the_model_gets_a_tools_text_as_it_was_written(mcp):
    texts = ["3.10", '{"price": 1.10, "amount": 12345678901234567.89, "n": 1e3}', '"quoted"', "null"]
    calls = [tool_call(name, value=text) for name in ("text", "unstructured") for text in texts]
    model = Scripted([[*calls, tool_call("listed", values=["a", "b"])], "done"])
    with_mcp(mcp, model).run({})
    assert [each["content"] for each in model.requests[1].messages[2:]] == [*texts, *texts, '["a", "b"]']


def test_two_tools_of_one_name_fail_the_node(mcp):
    with pytest.raises(RunFailed, match="two tools are named `add`"):
        with_mcp(mcp, Scripted([]), tools=[{"name": "add", "ref": "local"}]).run({})


def test_a_tool_set_must_be_an_mcp_tools_node(mcp):
    with pytest.raises(DefinitionError, match="`ask` is not an `mcp_tools` node"):
        with_mcp(mcp, Scripted([]), tool_set="ask")
