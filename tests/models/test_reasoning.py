"""What a model says and thinks beside its answer, and which server gets that back."""

import json
import re

import loopledger
import pytest

from .flows import ANSWER, asking, definition, outputs
from .protocols import anthropic_reply, openai_reply, responses_reply
from .server import ModelServer, Raw, Say, fail
from .vendors import ADD, KEY, VENDORS, calling, url_of

ADDING = Say(calls=[("add", {"a": 41})], thinking="private")
SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]


def with_commentary(vendor, commentary, answer):
    if vendor == "anthropic":
        whole = anthropic_reply(Say(answer))[0]
        return Raw(whole | {"content": [{"type": "text", "text": commentary}, *SEARCH, *whole["content"]]})
    (said,), whole = responses_reply(Say(commentary))[0]["output"], responses_reply(Say(answer))[0]
    items = [said | {"id": "msg_0", "phase": "commentary"}, whole["output"][0] | {"phase": "final_answer"}]
    return Raw(whole | {"output": items})


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_commentary_is_not_the_answer_but_goes_back_to_its_model(server, vendor):
    server.script(with_commentary(vendor, "I'll search for that.", "It is late."), "ok")
    first = outputs(calling(server, vendor, {"enable_search": True}).run({}))
    assert first["output"] == first["_messages"][-1]["content"] == "It is late."
    calling(server, vendor, {"enable_search": True}, messages="input.chat").run({"chat": first["_messages"]})
    assert re.search(r"I'll search for that\.\".*\"It is late\.", server.requests[1].text)


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_json_in_commentary_is_not_the_answer(server, vendor):
    draft, final = (json.dumps({"answer": text, "sure": True}) for text in ("draft", "final"))
    server.script(with_commentary(vendor, draft, final))
    assert outputs(calling(server, vendor, output_schema=ANSWER).run({}))["answer"] == "final"


def test_text_before_a_search_is_the_answer_if_nothing_follows(server):
    server.script(with_commentary("anthropic", "It is late.", ""))
    assert outputs(calling(server, "anthropic").run({}))["output"] == "It is late."


def falling_back(first, second, models=("m", "m")):
    flow = definition(
        model=models[0], fallbacks=[{"provider": "other", "model": models[1]}], tools=ADD["tools"]
    )
    return loopledger.Workflow(flow, providers={"llm": first, "other": second}, executors=ADD["executors"])


@pytest.mark.parametrize("kind", ["openai_compatible", "anthropic", "openai"])
@pytest.mark.parametrize("other", ["another server", "another model behind one gateway"])
def test_reasoning_goes_back_only_to_the_model_that_sent_it(server, kind, other):
    entry = {"kind": kind} | ({"api": "responses"} if kind == "openai" else {})
    with ModelServer() as outside:
        second, model = (outside, "m") if other == "another server" else (server, "outside")
        server.script(ADDING, fail(400))
        second.script("42")
        falling_back(entry | {"base_url": server.url}, entry | {"base_url": second.url}, ("m", model)).run({})
    assert "private" in server.requests[1].text
    assert "42" in json.dumps(second.bodies[-1]) and "private" not in second.requests[-1].text


def after_another_models_round(server, entry, model="m"):
    """The request that a fallback gets."""
    server.script(Say(calls=[("add", {"a": 1}), ("add", {"a": 2})]), fail(400), "ok")
    falling_back({"base_url": server.url}, {"base_url": server.url} | entry, ("first", model)).run({})
    return server.bodies[-1]


def test_gemini_gets_a_signature_for_another_models_calls(server):
    first, second = after_another_models_round(server, {"kind": "gemini"})["messages"][1]["tool_calls"]
    assert first["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert "extra_content" not in second


def test_vertex_gets_a_signature_for_another_models_calls(server):
    entry = {"kind": "vertex", "base_url": url_of(server, "vertex"), "api_key": KEY}
    body = after_another_models_round(server, entry, VENDORS["vertex"][1])
    assert body["contents"][1]["parts"][0]["thoughtSignature"]


@pytest.mark.parametrize(
    ("kind", "blank"), [("deepseek", ""), ("moonshot", " "), ("openai_compatible", None)]
)
def test_a_service_that_demands_reasoning_gets_a_blank_for_another_models_calls(server, kind, blank):
    assert after_another_models_round(server, {"kind": kind})["messages"][1].get("reasoning_content") == blank


def test_mistral_gets_ids_of_nine_letters_and_digits(server):
    _, asked, *results = after_another_models_round(server, {"kind": "mistral"}, "mistral-large-latest")[
        "messages"
    ]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert ids == [result["tool_call_id"] for result in results]
    assert len(set(ids)) == 2 and all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in ids)


def test_reasoning_goes_back_in_the_field_that_it_came_in(server, stream):
    reply = json.dumps(openai_reply(ADDING)[stream]).replace("reasoning_content", "reasoning")
    server.script(Raw(json.loads(reply)), Say(calls=[("add", {"a": 1})]), "42")
    asking({"base_url": server.url}, stream=stream, **ADD).run({})
    said = [each for each in server.bodies[2]["messages"] if each["role"] == "assistant"]
    assert [each["reasoning"] for each in said] == ["private", ""]


def test_a_deployment_that_does_not_reason_is_not_asked_for_its_reasoning_again(server):
    def plain_model(request):
        if request.body.get("include"):
            return fail(400, "Encrypted content is not supported with this model.")
        return "ok"

    server.otherwise = plain_model
    workflow = calling(server, "azure")
    assert [outputs(workflow.run({}))["output"] for _ in range(2)] == ["ok", "ok"]
    assert [body.get("include") for body in server.bodies] == [["reasoning.encrypted_content"], None, None]


def test_an_id_that_another_server_used_twice_reaches_claude_once(server):
    def round(result):
        call = {"id": "call_0", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_0", "content": result},
        ]

    server.script("ok")
    text = "nodes: [{id: say, type: generate, config: {provider: llm, model: m, messages: input.chat}}]"
    workflow = loopledger.loads(text, providers={"llm": {"kind": "anthropic", "base_url": server.url}})
    workflow.run({"chat": [{"role": "user", "content": "Look twice."}, *round("one"), *round("two")]})
    _, first, one, second, two = (message["content"][0] for message in server.bodies[0]["messages"])
    assert one["tool_use_id"] == first["id"] != second["id"] == two["tool_use_id"]
