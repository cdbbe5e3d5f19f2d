"""What the model knows, and may do, while a run of its chat waits for somebody other than the user."""

import loopledger
import pytest
from loopledger import ModelReply
from loopledger.testing import Scripted, tool_call
from stores.conftest import postgres, store, where  # noqa: F401

from .flows import wait_until
from .test_chats import DESK, clerk, desk, reopened, said  # noqa: F401

# ruff: noqa: F811


def told(model):
    """The last request: the tools' names for a call, and else the text."""
    return [
        [call["function"]["name"] for call in each.get("tool_calls", ())] or each["content"]
        for each in model.requests[-1].messages
    ]


def load(text):
    model = Scripted(clerk)
    return loopledger.loads(text, executors={"look": lambda: 1}, providers={"llm": model}).as_agent(), model


def test_the_model_sees_the_call_that_waits_until_it_has_a_result(reopened):
    agent, model = desk()
    session = reopened(agent)
    session.send("refund 7")
    for _ in range(2):
        session = reopened(agent, session)
        session.send("news?")
        assert told(model)[-3::2] == [["refund"], "news?"]
        assert "waits for someone's decision" in told(model)[-2]
    assert "pest" not in str(model.requests[-1].messages)
    session.resume({"ok": True})
    reopened(agent, session).send("thanks")
    assert told(model) == ["refund 7", *["news?", "<news?>"] * 2, ["refund"], "true", "<true>", "thanks"]


def test_a_model_that_asks_again_all_the_same_is_refused_until_the_decision(reopened):
    agent, _ = desk()
    session = reopened(agent)
    session.send("refund 7")
    session = reopened(agent, session)
    assert session.send("refund 7").status == "Success"
    assert ("the same call was made earlier" in session.reply, len(session.pending)) == (True, 1)
    session.resume({"ok": False})
    assert session.send("refund 7").status == "Paused"


def test_the_model_sees_the_other_calls_of_the_node_that_waits_and_may_repeat_those():
    both = [{"id": name, "name": name, "arguments": "{}"} for name in ("look", "refund")]
    agent, model = desk([tool_call("look"), ModelReply("", both), tool_call("look"), "ok"])
    session = agent.session()
    session.send("help")
    session.send("well?")
    _, first, shipped, second, beside, waiting, _, _, again = told(model)
    assert (first, second, [shipped, beside, again]) == (["look"], ["look", "refund"], ["shipped"] * 3)
    assert "Do not make it again" in waiting
    assert said(session) == ["help", "well?", "ok"]


def test_a_broken_call_beside_the_one_that_waits_spoils_no_later_turn():
    both = [{"id": text, "name": "refund", "arguments": text} for text in ("{broken", "{}")]
    session = desk([ModelReply("", both), tool_call("refund", order="8")])[0].session()
    assert [session.send("help").status for _ in range(2)] == ["Paused", "Paused"]


def test_a_call_that_waits_in_a_child_workflow_is_known_too(tmp_path):
    (tmp_path / "desk.yaml").write_text(DESK)
    (tmp_path / "front.yaml").write_text("""
    nodes:
      - {id: desk, type: workflow, config: {workflow: desk, variables: {messages: input.messages}}}
      - {id: done, type: response, config: {output: {reply: desk.reply}}}
    edges: [{from: desk, to: done}]
    """)
    options = {"executors": {"look": lambda: "shipped"}, "providers": {"llm": Scripted(clerk)}}
    session = loopledger.load(tmp_path / "front.yaml", **options).as_agent().session()
    assert [session.send("refund 7").status for _ in range(2)] == ["Paused", "Success"]


def test_a_pause_outside_any_tool_is_a_note_for_the_model():
    agent, model = load("""
    nodes:
      - {id: talk, type: generate, config: {provider: llm, messages: input.messages}}
      - {id: manager, type: checkpoint, config: {fields: [{name: ok}]}}
      - {id: done, type: response, config: {output: {reply: talk.output}}}
    edges:
      - {from: talk, to: manager, condition: "talk.output == '<money>'"}
      - {from: talk, to: done, is_default: true}
      - {from: manager, to: done}
    """)
    session = agent.session()
    session.send("money")
    session.send("news?")
    assert "waits for someone's decision" in told(model)[1]
    assert said(session) == ["money", "news?", "<news?>"]


def test_a_call_that_only_its_variables_describe_may_be_made_again():
    agent, _ = load(DESK.replace("ref: refund}", "ref: refund, variables: {wish: input.message}}"))
    session = agent.session()
    assert [session.send("refund").status for _ in range(2)] == ["Paused", "Paused"]


def test_a_call_may_be_made_again_once_its_run_is_cancelled(store):
    session = desk()[0].session(id="ann", store=store)
    store.cancel(session.send("refund 7").run_id)
    assert session.send("refund 7").status == "Paused"


def test_a_decision_is_not_asked_for_again_when_its_run_has_been_deleted(store):
    agent, _ = desk()
    session = agent.session()
    run_id = session.send("refund 7", store=store).run_id
    assert len(session.pending) == 1
    assert agent.workflow.resume(run_id, {"ok": True}, store=store).status == "Success"
    store.delete(run_id)
    assert session.pending == []
    with pytest.raises(loopledger.ResumeError, match="no paused run"):
        session.resume({"ok": True})


def test_a_call_may_be_made_again_once_nobody_can_answer_it(store):
    agent, _ = load(DESK.replace("type: boolean}]}", "type: boolean}], error_handling: {timeout_ms: 200}}"))
    session = agent.session(id="ann", store=store)
    session.send("refund 7")
    wait_until(lambda: not session.pending)
    assert session.send("refund 7").status == "Paused"


def test_a_call_is_refused_also_where_the_node_gets_more_than_the_chat():
    def brief(messages):
        return [*messages, {"role": "assistant", "content": "Over to billing"}, messages[-1]]

    text = DESK.replace("messages: input.messages", "messages: brief.result")
    text = text.replace("edges: [{from: talk", "edges: [{from: brief, to: talk}, {from: talk")
    node = "  - {id: brief, type: brief, config: {variables: {messages: input.messages}}}\n"
    workflow = loopledger.loads(
        text.replace("  - id: talk", node + "  - id: talk"),
        executors={"look": lambda: 1, "brief": brief},
        providers={"llm": Scripted(clerk)},
    )
    session = workflow.as_agent().session()
    assert [session.send("refund 7").status for _ in range(2)] == ["Paused", "Success"]
    assert len(session.pending) == 1


def test_a_pause_that_a_message_alone_cannot_answer_is_not_the_users(reopened):
    agent, _ = load(DESK.replace("type: boolean}]", "type: boolean, required: true}, {name: message}]"))
    session = reopened(agent)
    session.send("refund 7")
    session = reopened(agent, session)
    session.send("news?")
    session.resume({"ok": True, "message": "Sorry"}, pause=session.pending[0])
    assert said(session) == ["refund 7", "news?", "<news?>", "<true>"]


def test_a_pause_with_only_a_schema_is_not_taken_for_the_users():
    schema = "answer_schema: {type: object, required: [ok]}"
    with pytest.raises(loopledger.DefinitionError, match=r"`manager`.*`fields`"):
        load(DESK.replace("fields: [{name: ok, type: boolean}]", schema))
