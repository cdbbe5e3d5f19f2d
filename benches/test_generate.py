"""A `generate` step beside the request of the library beneath it, and the cost of a long chat."""

import asyncio
import itertools
import json
import subprocess
import sys
from functools import partial

import loopledger
import pytest
from loopledger import ModelReply
from loopledger.testing import Scripted, tool_call

ROUNDS = 1200
QUESTION = "What is the capital of France?"
REPLY = {  # fits all three protocols
    "id": "1",
    "model": "m",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Paris"}, "finish_reason": "stop"}],
    "content": [{"type": "text", "text": "Paris"}],
    "created_at": 1,
    "status": "completed",
    "output": [
        {
            "type": "message",
            "id": "1",
            "content": [{"type": "output_text", "text": "Paris", "annotations": []}],
        }
    ],
    "stop_reason": "end_turn",
    "usage": {"prompt_tokens": 9, "completion_tokens": 1, "input_tokens": 9, "output_tokens": 1},
}
SERVER = r"""
import asyncio, re, sys

body = sys.argv[1].encode()
response = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
response += b"content-length: %d\r\n\r\n%s" % (len(body), body)

async def answer(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            writer.write(response)
    except asyncio.IncompleteReadError:
        writer.close()

async def serve():
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()

asyncio.run(serve())
"""


@pytest.fixture(scope="module")
def url():
    with subprocess.Popen(
        [sys.executable, "-c", SERVER, json.dumps(REPLY)], stdout=subprocess.PIPE
    ) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


def asking(provider, prompt, steps, executors=(), **config):
    config |= {"provider": "llm", "model": "m", "template": "t", "variables": {"subject": "input.subject"}}
    definition = {
        "nodes": [{"id": "ask", "type": "generate", "config": config}],
        "edges": [{"from": "ask", "to": "ask", "max_iterations": steps - 1}],
        "templates": {"t": {"user_prompt": prompt, "config": {"max_tokens": 50}}},
    }
    return loopledger.Workflow(definition, providers={"llm": provider}, executors=executors)


def library_request(api, options, chat):
    """The library's own call, with its messages made beforehand."""
    if api == "chat":
        create = pytest.importorskip("openai").AsyncOpenAI(**options).chat.completions.create
        return lambda: create(model="m", max_tokens=50, messages=chat)
    ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.direct import model_request
    from pydantic_ai.models import anthropic, openai
    from pydantic_ai.providers import infer_provider_class

    kind, name = (
        (anthropic.AnthropicModel, "anthropic")
        if api == "anthropic"
        else (openai.OpenAIResponsesModel, "openai")
    )
    model = kind("m", provider=infer_provider_class(name)(**options))
    messages = [
        ai.ModelRequest([ai.UserPromptPart(each["content"])])
        if each["role"] == "user"
        else ai.ModelResponse([ai.TextPart(each["content"])])
        for each in chat
    ]
    return lambda: model_request(model, messages, model_settings={"max_tokens": 50}, instrument=False)


@pytest.mark.parametrize(("turns", "steps"), [(0, 100), (1000, 1), (1000, 5)])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_step_beside_the_library(compare, url, api, turns, steps):
    """With one step, the history is new to the run, as in each turn of a chat."""
    options = {"base_url": url, "api_key": "sk-0123456789abcdef"}
    entry = {"kind": "anthropic"} if api == "anthropic" else {"kind": "openai", "api": api}
    workflow = asking(entry | options, "What is the capital of {{subject}}?", steps, messages="input.chat")
    chat = [
        {"role": role, "content": f"{QUESTION} {n}"} for n in range(turns) for role in ("user", "assistant")
    ]
    request = library_request(api, options, [*chat, {"role": "user", "content": QUESTION}])
    input = {"subject": "France", "chat": chat}

    async def requests():
        return [await request() for _ in range(steps)]

    assert workflow.run(input).read("ask[*].output") == ["Paris"] * steps
    with asyncio.Runner() as runner:
        compare(
            {
                "the library": lambda: runner.run(requests()),
                "loopledger, arun": lambda: runner.run(workflow.arun(input)),
                "loopledger, run": lambda: workflow.run(input),
            },
            per=steps,
            rounds=21,
        )


class Instant:
    """Calls a tool for so many rounds, and then answers."""

    def __init__(self, tool_rounds=0):
        self.replies = itertools.cycle([tool_call("work")] * tool_rounds + [ModelReply("Paris")])

    async def complete(self, request, on_token):
        return next(self.replies)


def test_rounds_that_read_the_whole_chat(compare):
    chats = {
        "the last message": {"from": "ask._messages", "default": []},
        "the whole chat": "ask[*]._messages",
    }
    workflows = {name: asking(Instant(), QUESTION, ROUNDS, messages=chat) for name, chat in chats.items()}
    compare(
        {name: partial(workflow.run, {"subject": ""}) for name, workflow in workflows.items()},
        per=ROUNDS,
        rounds=9,
    )


def test_a_long_tool_loop(compare):
    async def work():
        return "done"

    tools = {"tools": [{"name": "work", "ref": "work"}], "max_tool_rounds": ROUNDS, "executors": [work]}
    windows = {"the last message": {"max_messages": 1}, "the whole chat": {}}
    workflows = {
        name: asking(Instant(ROUNDS), QUESTION, 1, **tools, **window) for name, window in windows.items()
    }
    workflows["the whole chat, a tenth of the rounds"] = asking(Instant(ROUNDS // 10), QUESTION, 1, **tools)
    compare(
        {name: partial(workflow.run, {"subject": ""}) for name, workflow in workflows.items()},
        per=dict(zip(workflows, (ROUNDS, ROUNDS, ROUNDS // 10), strict=True)),
        rounds=9,
    )


def test_a_template_is_linear_in_its_rows(compare):
    workflow = asking(
        Scripted(lambda _: "ok"), "{{#each subject}}{{@index}}. {{name}}: {{tags}}\n{{/each}}", 1
    )
    inputs = {
        f"{count:,} rows": {"subject": [{"name": f"row {n}", "tags": ["a", n]} for n in range(count)]}
        for count in (10_000, 100_000)
    }
    compare(
        {name: lambda input=input: workflow.run(input) for name, input in inputs.items()},
        per={name: len(input["subject"]) for name, input in inputs.items()},
    )
