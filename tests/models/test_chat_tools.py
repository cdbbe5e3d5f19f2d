"""What a chat reads from a turn's journal is what the turn's own model was told, for each kind of tool."""

import datetime
import sys
from dataclasses import dataclass
from decimal import Decimal

import loopledger
import pytest
from loopledger import Graph, ModelError, ModelReply, ToolError, flow, step
from loopledger.testing import Scripted

from .flows import EXAMPLES
from .test_chats import reopened  # noqa: F401

# ruff: noqa: F811


@dataclass
class Order:
    price: Decimal
    due: datetime.date


class Money:
    def __str__(self):
        return "5 euros"


def order():
    return Order(Decimal("3.10"), datetime.date(2030, 1, 2))


def several():
    return {"tags": {"a"}, "ratio": float("nan"), "long": "x" * 10_000}


def money():
    return Money()


def nothing():
    pass


def refusing():
    raise ToolError("not today")


def broken():
    raise ValueError("a secret")


@step
def square(n: int):
    return n * n


@flow
async def squares():
    return [await square.acall(n) for n in (2, 3)]


def silent_graph():
    graph = Graph("silent")
    graph.node(nothing)
    return graph


TOOLS = [order, several, money, nothing, refusing, broken, squares]
NAMES = ["order", "several", "money", "nothing", "refusing", "broken", "squares", "silent", "unknown"]
CODECS = {Money: (lambda money: 5, lambda data: Money())}


def calling(names, arguments="{}"):
    """A model that calls these tools, fails when it gets their results, and answers the next message."""
    calls = [{"id": name, "name": name, "arguments": arguments} for name in names]
    return Scripted([ModelReply("Let me see.", calls, native={"signed": 1}), ModelError("down"), "ok"])


def assert_told_again(session, model, reopen):
    assert session.send("go", check=False).status == "Error"
    reopen(session).send("well?")
    assert model.requests[2].messages[:-1] == model.requests[1].messages
    assert "a secret" not in str(model.requests[2].messages)


@pytest.mark.parametrize("is_flow", [False, True])
def test_python_tools_subgraphs_and_flows(reopened, is_flow):
    model, tools = calling(NAMES), [*TOOLS, silent_graph()]
    if is_flow:
        talk = step.generate("talk", "llm", model="m", tools=tools)

        @flow
        async def graph(messages):
            return {"reply": await talk(messages=messages)}
    else:
        graph = Graph("desk")
        talk = graph.generate("talk", "llm", model="m", messages=graph.input.messages, tools=tools)
        graph.edge(talk, graph.response("done", reply=talk.out.output))
    agent = graph.build(providers={"llm": model}, codecs=CODECS).as_agent()
    assert_told_again(reopened(agent), model, lambda session: reopened(agent, session))


@pytest.mark.slow
def test_an_mcp_servers_tools(reopened):
    pytest.importorskip("mcp")
    model, graph = calling(["track"], '{"parcel": "P-100"}'), Graph("desk")
    carrier = graph.mcp_tools("carrier", "carrier")
    talk = graph.generate("talk", "llm", model="m", messages=graph.input.messages, mcp_tool_sets=[carrier])
    graph.chain(carrier, talk, graph.response("done", reply=talk.out.output))
    servers = {"carrier": {"command": sys.executable, "args": [str(EXAMPLES / "support/carrier.py")]}}
    agent = graph.build(providers={"llm": model}, mcp_servers=servers).as_agent()
    assert_told_again(reopened(agent), model, lambda session: reopened(agent, session))
    assert "Monday" in model.requests[2].messages[2]["content"]


def test_a_flow_takes_queued_turns_and_asks_its_user(tmp_path):
    ask = step.checkpoint("ask")

    @flow
    async def bot(message: str, previous: dict | None = None):
        answer = await ask(reply=f"{message}?")
        return {"reply": answer["message"], "turns": previous["turns"] + 1 if previous else 1}

    workflow, store = bot.build(), loopledger.Store(tmp_path / "runs.db")
    session = workflow.as_agent().session(id="ann", store=store)
    with loopledger.Worker(store, workflow):
        last = [store.wait(session.start(text), timeout=60) for text in "abcd"][-1]
    assert [each["content"] for each in session.messages] == ["a", "a?", "b", "b", "c", "c?", "d", "d"]
    assert last.output["turns"] == 2
