"""`ModelError.too_long`, from each service's way to refuse a request that is more than its model takes."""

import loopledger
import pytest
from loopledger import ModelError, RunFailed
from loopledger.testing import Scripted

from .flows import asking, definition, outputs
from .server import Raw, Say, fail
from .vendors import calling

OPENAI = {
    "code": "context_length_exceeded",
    "message": "Your input exceeds the context window.",
}
CLAUDE = {"type": "invalid_request_error", "message": "prompt is too long: 213462 tokens > 200000 maximum"}
GEMINI = {
    "code": 400,
    "status": "INVALID_ARGUMENT",
    "message": "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
}
LLAMA_CPP = {
    "code": 400,
    "type": "exceed_context_size_error",
    "message": "request (900 tokens) exceeds the available context size (512 tokens), try increasing it",
}
REFUSALS = {
    "openai": Raw({"error": OPENAI}, 400),
    "azure": Raw({"error": OPENAI}, 400),
    "anthropic": Raw({"type": "error", "error": CLAUDE}, 400),
    "openrouter": Raw(
        {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": str(CLAUDE)}}}, 400
    ),
    "mistral": Raw(
        {
            "code": "3051",
            "message": "Prompt contains 9 tokens, too large for model with 8 maximum context length",
        },
        400,
    ),
    "bedrock": Raw(
        {"message": "Input is too long for requested model."},
        400,
        {"x-amzn-errortype": "ValidationException"},
    ),
    "vertex": Raw({"error": GEMINI}, 400),
}


def error_of(workflow):
    with pytest.raises(RunFailed) as failed:
        workflow.run({})
    return failed.value.__cause__


def test_a_vendor_refuses_a_long_request(server, vendor, stream):
    server.script(REFUSALS[vendor], fail(413, "Payload Too Large"), fail(400, "`stop` is too long"))
    workflow = calling(server, vendor, stream=stream)
    assert [error_of(workflow).too_long for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    "refusal",
    [
        Raw({"error": LLAMA_CPP}, 400),
        Raw({"error": LLAMA_CPP}),
        Raw({"error": OPENAI}),
        Raw({"error": GEMINI}, 400),
        fail(400, "This model's maximum context length is 131072 tokens. However, you requested 140000"),
        fail(400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens."),
        fail(400, "Invalid request: Your request exceeded model token limit: 262144"),
        fail(400, "InternalError.Algo.InvalidParameter: Range of input length should be [1, 129024]"),
        fail(400, "invalid params, context window exceeds limit"),
        fail(400, "Prompt exceeds max length"),
        fail(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 40000."),
        Say(reason="model_context_window_exceeded"),
    ],
)
def test_a_chat_server_refuses_a_long_request(server, refusal):
    server.script(refusal)
    assert error_of(asking({"base_url": server.url})).too_long
    assert len(server.requests) == 1


def test_a_stream_refuses_a_long_request(server):
    server.script(Raw([{"type": "error", "error": OPENAI}]), Raw([{"error": LLAMA_CPP}]))
    assert error_of(calling(server, "openai", stream=True)).too_long
    assert error_of(asking({"base_url": server.url}, stream=True)).too_long
    assert len(server.requests) == 2


def test_a_rate_limit_on_tokens_is_not_a_long_request(server):
    server.otherwise = fail(429, "Too many tokens, please wait before trying again.", retry_after=0)
    error = error_of(asking({"base_url": server.url}, error_handling={"retry": 0}))
    assert (error.too_long, error.retryable) == (False, True)


def test_text_that_filled_the_window_is_kept(server):
    server.script(Say("Once upon", reason="model_context_window_exceeded"))
    assert outputs(calling(server, "anthropic").run({}))["_truncated"]


def test_a_request_is_too_long_only_if_no_fallback_takes_it():
    providers = {
        "llm": Scripted([ModelError("long", too_long=True)] * 2),
        "large": Scripted(["ok", ModelError("no credit")]),
    }
    workflow = loopledger.Workflow(definition(fallbacks=[{"provider": "large"}]), providers=providers)
    assert outputs(workflow.run({}))["output"] == "ok"
    assert error_of(workflow).too_long
