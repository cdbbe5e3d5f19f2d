"""The vendors' own APIs, through pydantic-ai and their real SDKs."""

import base64
import json
import re
import subprocess
import sys

import loopledger
import pytest
from loopledger import LoopledgerError, RunFailed
from loopledger._definition.model import PROVIDER_URLS
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from .flows import ANSWER, asking, data_of, definition, outputs, streamed
from .protocols import anthropic_reply, openai_reply
from .server import Raw, Say, fail
from .vendors import ADD, KEY, ONCE, TWICE, VENDORS, calling, url_of


def test_a_tool_round_goes_back_with_its_signed_reasoning(server, vendor, stream):
    server.script(Say("Adding", [("add", {"a": 41})], thinking="Hmm"), "It is <think>so</think> 42")
    events, result = streamed(calling(server, vendor, stream=stream, **ADD))
    assert outputs(result)["output"] == "It is <think>so</think> 42"
    assert "".join(data_of(events, "token")) == ("AddingIt is <think>so</think> 42" if stream else "")
    assert (result.usage["input_tokens"], result.usage["output_tokens"]) == (22, 14)
    first, second = server.requests
    assert first.path.startswith(VENDORS[vendor][2])
    assert KEY in (first.headers.get("authorization") or first.headers["x-goog-api-key"])
    assert "42" in json.dumps(second.body) and "Adding" in second.text
    if vendor not in ("openrouter", "mistral"):
        assert "signed" in second.text or base64.b64encode(b"signed").decode() in second.text
    assert json.dumps(outputs(result)["_messages"]).count("Adding") == 1


def test_a_file_names_a_vendor_and_the_environment_has_its_key(server, vendor, monkeypatch):
    monkeypatch.setenv(f"{vendor.upper()}_BASE_URL", url_of(server, vendor))
    monkeypatch.setenv(f"{vendor.upper()}_API_KEY", KEY)
    settings, model, path = VENDORS[vendor]
    server.script("ok")
    flow = definition(provider=vendor, model=model, file={"providers": {vendor: settings}})
    assert outputs(loopledger.Workflow(flow).run({}))["output"] == "ok"
    assert server.requests[0].path.startswith(path) and KEY in server.requests[0].text


def test_no_credential_from_the_environment_goes_to_another_url(server, vendor, monkeypatch):
    names = "OPENAI AZURE AZURE_OPENAI ANTHROPIC OPENROUTER MISTRAL BEDROCK VERTEX GOOGLE GEMINI"
    others = (
        "OPENAI_ORG_ID AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_BEARER_TOKEN_BEDROCK"
    )
    for name in (*(f"{name}_API_KEY" for name in names.split()), *others.split()):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}")
    server.otherwise = "ok"
    settings, model, _ = VENDORS[vendor]
    workflow = asking({"kind": vendor, "base_url": url_of(server, vendor), **settings}, model=model)
    if vendor == "vertex":
        with pytest.raises(LoopledgerError, match="needs an `api_key`"):
            workflow.run({})
    else:
        workflow.run({})
        assert KEY not in server.requests[0].text


def test_bedrock_signs_with_the_aws_login_at_its_own_url(server, monkeypatch):
    monkeypatch.setenv("BEDROCK_BASE_URL", url_of(server, "bedrock"))
    for name, value in {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "REGION": "us-west-2",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server.script("ok")
    loopledger.Workflow(definition(provider="bedrock")).run({})
    assert "us-west-2/bedrock/aws4_request" in server.requests[0].headers["authorization"]


def test_vertex_takes_a_project_and_a_region(server):
    server.script("ok")
    entry = {"kind": "vertex", "base_url": url_of(server, "vertex"), "api_key": KEY}
    asking(entry | {"project": "p", "region": "europe-west4"}).run({})
    assert "/projects/p/locations/europe-west4/" in server.requests[0].path


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "bedrock", "region": "eu west"}, "must be a region"),
        ({"kind": "bedrock"}, "here or in AWS_REGION"),
        ({"kind": "azure"}, "AZURE_BASE_URL must be a URL"),
        ({"kind": "anthropic", "api": "chat"}, "`api` .* would have no effect"),
        ({"kind": "openai", "region": "us-east-1"}, "`region` .* would have no effect"),
    ],
)
def test_a_bad_entry_is_named_before_any_request(entry, message):
    with pytest.raises(LoopledgerError, match=message):
        asking(entry).run({})


def test_openai_speaks_responses_at_its_own_url_and_chat_elsewhere(server, monkeypatch):
    server.otherwise = "ok"
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    loopledger.Workflow(definition(provider="openai")).run({})
    monkeypatch.setitem(PROVIDER_URLS, "openai", server.url)
    loopledger.Workflow(definition(provider="openai")).run({})
    loopledger.Workflow(definition(provider="openai"), providers={"openai": {"api": "chat"}}).run({})
    assert [request.path for request in server.requests] == [
        "/v1/chat/completions",
        "/v1/responses",
        "/v1/chat/completions",
    ]
    assert server.bodies[1]["store"] is False


@pytest.mark.parametrize("id", ["azure", "bedrock", "vertex", "mistral", "openrouter"])
def test_an_entry_with_a_vendors_name_and_its_own_url_is_a_chat_server(server, id):
    server.script("ok")
    loopledger.Workflow(definition(provider=id, file={"providers": {id: {"base_url": server.url}}})).run({})
    assert server.bodies == [{"model": "m", "messages": [{"role": "user", "content": "Hello"}]}]


def test_only_a_whole_reply_is_a_success(server, vendor, stream):
    aborted = {
        "vertex": "MALFORMED_FUNCTION_CALL",
        "bedrock": "malformed_tool_use",
        "anthropic": "schema_enforcement_failed",
    }
    ran = []
    tools = {**ADD, "executors": {"add": lambda a: ran.append(a)}}
    broken = [
        Say(),
        Say("half", reason="something_new"),
        Say("half", [("add", {"a": 1})], reason=aborted.get(vendor, "error")),
    ]
    workflow = calling(server, vendor, stream=stream, error_handling=TWICE, **tools)
    for reply in broken + [Say("half of this is lost on the way", cut="closed")] * stream:
        server.script(reply, "whole")
        assert outputs(workflow.run({}))["output"] == "whole", reply
    assert ran == []


def test_a_filtered_reply_fails_and_a_cut_one_is_marked(server, vendor, stream):
    workflow = calling(server, vendor, stream=stream)
    server.script(Say("Once upon", stop="max_tokens"))
    assert outputs(workflow.run({}))["_truncated"]
    if vendor != "mistral":  # which has no such reason
        is_openai = vendor in ("openai", "azure", "openrouter")
        server.script(Say("half", reason="content_filter") if is_openai else Say("half", stop="refusal"))
        with pytest.raises(RunFailed, match="refused to answer"):
            workflow.run({})


def test_statuses_mean_the_same_for_all_and_no_sdk_retries(server, vendor, stream):
    server.script(
        fail(503, retry_after=0),
        "ok",
        Raw({"error": {"message": f"bad {KEY}", "code": 401}, "message": f"bad {KEY}"}, 401),
    )
    workflow = calling(server, vendor, stream=stream)
    events, result = streamed(workflow)
    assert (outputs(result)["output"], len(data_of(events, "retry"))) == ("ok", 1)
    with pytest.raises(RunFailed, match=r"answered 401: .*bad \[redacted\]"):
        workflow.run({})
    assert len(server.requests) == 3


def test_a_redirect_is_not_followed(server, vendor):
    server.script(Raw({}, 307, {"location": f"{server.url}/moved"}))
    assert calling(server, vendor, error_handling=ONCE).run({}, check=False).status == "Error"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "config",
    [
        {"temperature": 0.37},
        {"top_p": 0.37},
        {"top_k": 37},
        {"seed": 37},
        {"max_tokens": 3737},
        {"stop": "37"},
        {"thinking_budget": 3737},
        {"extra_body": {"own": 37}},
    ],
    ids=lambda config: next(iter(config)),
)
@pytest.mark.filterwarnings("ignore:Sampling parameters")
def test_a_setting_is_sent_or_fails_the_node(server, vendor, config):
    server.script("ok")
    result = calling(server, vendor, config).run({}, check=False)
    if result.status == "Success":
        assert "37" in json.dumps(server.bodies[0])
    else:
        assert f"does not take `{next(iter(config))}`" in result.error
        assert server.requests == []


def test_an_effort_is_sent_or_fails_the_node(server, vendor):
    server.script("ok")
    result = calling(server, vendor, {"reasoning_effort": "high"}).run({}, check=False)
    assert '"high"' in json.dumps(server.bodies).lower() or "does not take `reasoning_effort" in result.error


def test_newer_claudes_think_adaptively(server):
    server.script("ok")
    calling(server, "anthropic", {"reasoning_effort": "low"}).run({})
    assert (server.bodies[0]["thinking"], server.bodies[0]["output_config"]) == (
        {"type": "adaptive"},
        {"effort": "low"},
    )


@pytest.mark.filterwarnings("ignore::pydantic_ai.models.anthropic.AnthropicStaleThinkingBlockWarning")
def test_claude_takes_a_chat_whose_thinking_was_signed_under_another_prompt(server):
    def strict(request):
        binding = request.body.get("thinking", {}).get("block_binding", {})
        if "signed" in request.text and binding.get("prefix_mismatch_behavior") != "drop_block":
            return fail(
                400,
                "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
            )
        return "taken"

    server.script(Say(calls=[("add", {"a": 1})], thinking="Hmm"), "2")
    chat = outputs(calling(server, "anthropic", **ADD).run({}))["_messages"]
    server.otherwise = strict
    other = calling(server, "anthropic", messages="input.chat", template={"system_prompt": "Another"})
    assert outputs(other.run({"chat": chat}))["output"] == "taken"


def test_openrouters_reasoning_fragments_go_back_whole(server):
    _, events = openai_reply(Say(calls=[("add", {"a": 1})]))
    block = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    for place, fragment in enumerate(
        [{"text": "I should "}, {"text": "add"}, {"text": "", "signature": "signed"}], 1
    ):
        events.insert(
            place, events[0] | {"choices": [{"index": 0, "delta": {"reasoning_details": [block | fragment]}}]}
        )
    for workflow in (
        calling(server, "openrouter", stream=True, **ADD),
        asking({"base_url": server.url}, stream=True, **ADD),
    ):
        server.script(Raw(events), "2")
        workflow.run({})
        (detail,) = server.bodies[-1]["messages"][1]["reasoning_details"]
        assert (detail["text"], detail["signature"]) == ("I should add", "signed")


@pytest.mark.parametrize("kind", ["openrouter", "openai_compatible"])
def test_an_error_inside_a_200(server, kind):
    server.script(
        Raw({"error": {"code": 502, "message": "upstream"}}),
        "ok",
        Raw({"error": {"code": 402, "message": "no credit"}}),
    )
    workflow = asking({"kind": kind, "base_url": server.url}, model="a/b", error_handling=TWICE)
    assert outputs(workflow.run({}))["output"] == "ok"
    with pytest.raises(RunFailed, match="no credit"):
        workflow.run({})
    assert len(server.requests) == 3


@pytest.mark.parametrize("kind", ["gemini", "vertex"])
def test_a_wait_that_the_body_names(server, kind):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "3600s"}]
    error = {"error": {"code": 429, "message": "quota", "status": "RESOURCE_EXHAUSTED", "details": details}}
    server.script(Raw(json.dumps([error] if kind == "gemini" else error), 429))
    with pytest.raises(RunFailed, match=r"429: quota.*a wait of 3600 s"):
        asking({"kind": kind, "base_url": server.url, "api_key": KEY}).run({})


def test_a_schema_and_a_forced_tool(server, vendor):
    server.script({"answer": "a", "sure": True}, Say(calls=[("add", {"a": 1})]), "2")
    assert outputs(calling(server, vendor, output_schema=ANSWER).run({}))["answer"] == "a"
    if vendor not in ("mistral", "openrouter"):
        assert '"required": ["answer", "sure"]' in json.dumps(server.bodies[0]).replace("\\", "").replace(
            '":[', '": ['
        ).replace('","', '", "')
    model = {"model": "claude-sonnet-4-5"} if vendor == "anthropic" else {}
    calling(server, vendor, {"tool_choice": "add"}, **ADD, **model).run({})
    forced, free = (
        json.dumps([body.get("tool_choice"), body.get("toolConfig")]).lower() for body in server.bodies[1:]
    )
    assert "auto" not in forced and "auto" in free


def test_a_chat_moves_between_vendors_without_their_reasoning(server, vendor):
    server.script(Say(calls=[("add", {"a": 41})], thinking="private"), "done", "ok")
    first = "anthropic" if vendor != "anthropic" else "openai"
    chat = outputs(calling(server, first, **ADD).run({}))["_messages"]
    calling(server, vendor, messages="input.chat", **ADD).run({"chat": chat})
    assert "42" in json.dumps(server.bodies[2]) and "private" not in server.requests[2].text


def test_a_chat_of_format_1_goes_on_with_its_own_blocks(server):
    search = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
    ]
    *said, use = anthropic_reply(Say("Adding", [("add", {"a": 1})], thinking="Hmm"))[0]["content"]
    blocks = [{"type": "redacted_thinking", "data": "hidden"}, *said, *search, use]
    call = {"id": "id0", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    chat = [
        {"role": "user", "content": "Add"},
        {"role": "assistant", "content": "Adding", "tool_calls": [call], "_native": {"anthropic": blocks}},
        {"role": "tool", "tool_call_id": "id0", "content": "2"},
    ]
    server.script("ok")
    calling(server, "anthropic", {"enable_search": True}, messages="input.chat", **ADD).run({"chat": chat})
    assert server.bodies[0]["messages"][1]["content"] == blocks


def test_a_pydantic_ai_model_is_a_provider():
    def answer(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(info.function_tools[0].name, {"a": 1})])
        return ModelResponse([TextPart(f"It is {messages[-1].parts[0].content}")])

    assert outputs(asking(FunctionModel(answer), **ADD).run({}))["output"] == "It is 2"


def test_a_users_own_model_keeps_its_settings_and_gets_ours(server):
    server.script("ok")
    provider = OpenAIProvider(base_url=server.url, api_key="dummy")
    model = OpenAIResponsesModel("gpt-5.2", provider=provider, settings={"extra_body": {"own": 1}})
    result = asking(model, template={"config": {"temperature": 0.5}}).run({})
    assert {"own": 1, "temperature": 0.5, "store": False, "model": "gpt-5.2"}.items() <= server.bodies[
        0
    ].items()
    assert outputs(result)["output"] == "ok"


def test_the_library_is_imported_only_for_a_provider_that_needs_it(server):
    server.script("ok")
    script = f"""
import sys, loopledger
loopledger.Workflow({definition()!r}, providers={{"llm": {{"base_url": {server.url!r}}}}}).run({{}})
print("pydantic_ai" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_a_tools_error_is_marked_once(server, vendor):
    def find():
        raise loopledger.ToolError("no such city")

    server.script(Say(calls=[("find", {})]), "Sorry")
    calling(server, vendor, tools=[{"name": "find", "ref": "find"}], executors=[find]).run({})
    sent = server.requests[1].text
    assert "no such city" in sent
    assert len(re.findall(r'error\\*"', sent)) == 1
