import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from loopledger import InputError, ResumeError, RunFailed

from .flows import edge, flow, node
from .test_lifecycle import Aggregator


def echo(message, messages):
    assert message != "fail"
    return {"text": f"{message} {len(messages)}"}


def agent(output=None):
    nodes = [node("echo", message="input.message", messages="input.messages"), "shared"]
    nodes.append(node("done", "response", output=output or {"only": "echo.text"}))
    return flow(nodes, ["echo -> done"], {"echo": echo, "shared": Aggregator()}).as_agent()


def test_a_session_keeps_the_chat_through_every_interface_and_through_json():
    partner = agent()
    session = partner.session()
    assert session.send("a").output == {"only": "a 1"}
    asyncio.run(session.asend("b"))
    session = partner.session(session.to_json())
    with session.stream("c") as events:
        assert list(events)

    async def stream():
        return [event async for event in session.astream("d")]

    assert asyncio.run(stream())
    assert [message["content"] for message in session.messages] == [
        "a",
        "a 1",
        "b",
        "b 3",
        "c",
        "c 5",
        "d",
        "d 7",
    ]
    assert (session.reply, partner.session().messages) == ("d 7", [])


def test_a_failed_turn_leaves_only_its_message():
    session = agent().session()
    with pytest.raises(RunFailed):
        session.send("fail")
    assert (session.messages, session.reply) == ([{"role": "user", "content": "fail"}], None)
    assert session.send("a").output == {"only": "a 2"}


def test_sessions_queue_for_shared_executors():
    partner = agent({"reply": "echo.text", "other": 1})

    def talk(name):
        session = partner.session()
        for _ in range(20):
            session.send(name)
        return session.reply

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(talk, "abcd")) == [f"{name} 39" for name in "abcd"]


def test_a_message_answers_a_pause():
    nodes = [
        node("ask", "checkpoint", output={"reply": "Sure?"}),
        node("done", "response", output={"reply": "input.message"}),
    ]
    partner = flow(nodes, [edge("ask -> done", "ask.message == 'yes'")]).as_agent()
    session = partner.session()
    assert (session.send("delete it").status, session.reply) == ("Paused", "Sure?")
    session = partner.session(session.to_json())
    assert (session.send("yes").status, session.reply) == ("Success", "delete it")


def test_mistakes_are_named():
    with pytest.raises(InputError, match="`reply`"):
        agent({"a": 1, "b": 2}).session().send("hello")
    with pytest.raises(ResumeError, match="not a whole session"):
        agent().session("{}")


def test_a_stored_session_goes_on_after_a_turn_that_failed(tmp_path):
    nodes = [node("ask", "checkpoint"), node("echo", message="ask.message", messages="input.messages")]
    session = flow(nodes, ["ask -> echo"], [echo]).as_agent().session()
    statuses = [
        session.send(text, store=tmp_path / "runs.db", check=False).status for text in ("a", "fail", "b")
    ]
    assert statuses == ["Paused", "Error", "Success"]
