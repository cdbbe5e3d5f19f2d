"""Each example's graph.py against its workflow.yaml, and the agent patterns with a scripted model."""

import json
import sys

import loopledger
import pytest
from loopledger.testing import Scripted, tool_call

from .support import EXAMPLES, example, from_yaml, versions

THOUGHTS = [{"thought": "90 / 6", "needs_more": True}, {"thought": "15", "needs_more": False}, "15 minutes"]
REFUND = [
    tool_call("find_order", order_id="A17"),
    tool_call("request_refund", order_id="A17", amount=24.5),
    "Done.",
]
# The input, the model's replies, and the answers to the pauses.
CASES = {
    "agent": ({}, REFUND, [{"approved": True}]),
    "aggregator": ({"item": "desk"}, [], []),
    "approval": ({}, [], [{"approved": False, "add": "Sorry."}, {"approved": True}]),
    "chat": ({"message": "4 people on friday at 7pm"}, [], []),
    "fit": ({}, [], []),
    "refine": ({}, [], []),
    "review": ({}, [], []),
    "service": (
        {"message": "Pay!", "messages": [{"role": "user", "content": "Pay!"}]},
        [tool_call("to_billing"), tool_call("refund", amount=100), "Done."],
        [{"approved": True, "amount": 60}],
    ),
    "summarize": ({"folder": str(EXAMPLES / "summarize/documents")}, lambda request: "In short.", []),
    "support": (
        {"message": "Well?", "messages": [{"role": "user", "content": "Well?"}]},
        [{"desk": "delivery"}, tool_call("to_billing"), "It is paid."],
        [],
    ),
    "think": ({}, THOUGHTS, []),
}


def run(workflows, input, answers):
    """Each resume takes the next of the workflows."""
    result = workflows[0].run(input)
    for number, answer in enumerate(answers, 1):
        checkpoint = loopledger.Checkpoint.from_json(result.checkpoint.to_json())
        result = workflows[number % len(workflows)].resume(checkpoint, answer)
    assert result.status == "Success"
    data = json.loads(result.to_json())
    return comparable(data["executions"]), data["output"]


def comparable(value):
    """Without what differs between any two runs."""
    if isinstance(value, dict):
        varying = ("id", "tool_call_id", "short_id", "started_at", "timestamp")
        return {key: comparable(each) for key, each in value.items() if key not in varying}
    return [*map(comparable, value)] if isinstance(value, list) else value


@pytest.mark.parametrize("name", sorted(path.parent.name for path in EXAMPLES.glob("*/workflow.yaml")))
@pytest.mark.slow
def test_an_examples_graph_is_its_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    input, replies, answers = CASES[name]
    with example(name, "graph.py") as module:
        graph, steps = module["graph"], vars(sys.modules["steps"]) if name != "think" else {}

        def forms():
            options = {"providers": {"llm": Scripted(replies)}, "mcp_servers": steps.get("MCP_SERVERS")}
            executors = steps.get("executors", steps)
            file = loopledger.load(EXAMPLES / name / "workflow.yaml", executors=executors, **options)
            return file, graph.build(**options), from_yaml(graph, **options)

        file, built, written = forms()
        assert versions(file) == versions(built) == versions(written)
        assert file._compiled.definition.input_fields == built._compiled.definition.input_fields
        expected = run([file], input, answers)
        for order in ([1], [2], [0, 1], [1, 0], [1, 2]):
            fresh = forms()
            assert run([fresh[each] for each in order], input, answers) == expected


def pattern(name, replies):
    model = Scripted(replies)
    with example("patterns", f"{name}.py") as module:
        return module["graph"].build(providers={"openai": model}), model


def test_the_tool_agent_searches_and_remembers_the_chat():
    workflow, model = pattern("tool_agent", [tool_call("search", query="Snowdon"), "1085 m.", "In Wales."])
    chat = workflow.as_agent().session()
    assert chat.send("How high is Snowdon?").output == {"reply": "1085 m."}
    assert "1085 m high" in model.requests[1].messages[-1]["content"]
    assert chat.send("Where is it?").output == {"reply": "In Wales."}
    said = [message["content"] for message in model.requests[2].messages if message["role"] == "user"]
    assert said == ["How high is Snowdon?", "Where is it?"]


def test_reflection_revises_with_the_advice_until_the_critic_is_content():
    replies = [
        "one",
        {"good_enough": False, "advice": "Be brief"},
        "two",
        {"good_enough": True, "advice": ""},
    ]
    workflow, model = pattern("reflection", replies)
    assert workflow.run({"topic": "tea"}).output == {"essay": "two", "drafts": ["one", "two"]}
    assert all(part in model.requests[2].messages[-1]["content"] for part in ("draft: one", "Be brief"))


def test_reflection_gives_the_last_draft_when_the_rounds_run_out():
    workflow, _ = pattern("reflection", ["draft", {"good_enough": False, "advice": "More"}] * 4)
    assert workflow.run({"topic": "tea"}).output["drafts"] == ["draft"] * 4


def test_plan_and_execute_plans_again_after_each_step():
    replies = [
        {"steps": ["Look up Ben Nevis", "Look up Snowdon"]},
        *(tool_call("search", query="Ben Nevis"), "1345 m"),
        {"steps": ["Look up Snowdon"]},
        "1085 m",
        {"steps": [], "answer": "260 m"},
    ]
    workflow, model = pattern("plan_and_execute", replies)
    output = workflow.run({"goal": "Compare them"}).output
    assert (output["answer"], [*map(len, output["plans"])]) == ("260 m", [2, 1, 0])
    assert "found: Look up Snowdon" in model.requests[4].messages[-1]["content"]
    assert all(height in model.requests[5].messages[-1]["content"] for height in ("1345 m", "1085 m"))


def test_the_supervisor_hands_out_jobs_and_reads_the_reports():
    replies = [
        {"to": "researcher", "message": "Find both heights"},
        *(tool_call("search", query="Ben Nevis, Snowdon"), "1345 and 1085"),
        {"to": "calculator", "message": "1345 - 1085"},
        *(tool_call("add", numbers=[1345, -1085]), "It is 260"),
        {"to": "user", "message": "260 m"},
    ]
    workflow, model = pattern("supervisor", replies)
    assert workflow.run({"question": "How much higher?"}).output == {"answer": "260 m"}
    assert model.requests[5].messages[-1]["content"].startswith("260")
    assert all(
        report in model.requests[6].messages[-1]["content"] for report in ("1345 and 1085", "It is 260")
    )
