"""What the real SDKs send, and what comes of a good reply."""

import asyncio
import base64
import gc
import weakref
from unittest.mock import ANY

import loopledger
import pytest
from loopledger import RunFailed
from loopledger.testing import Scripted

from .flows import ANSWER, asking, data_of, definition, outputs, streamed, tokens, wait_until
from .server import Raw, Say

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
SETTINGS = {"temperature": 0, "max_tokens": 2000, "top_p": 0.5, "top_k": 3, "reasoning_effort": "low"}


def test_text_messages_and_usage(server, provider, stream):
    server.script("Bonjour à tous")
    result = asking(provider, stream=stream).run({})
    assert outputs(result) == {
        "output": "Bonjour à tous",
        "_messages": [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "Bonjour à tous"},
        ],
        "_usage": {"input_tokens": 11, "output_tokens": 7},
    }
    assert result.read("ask.text") == "Bonjour à tous"
    assert tokens(result) == {"input_tokens": 11, "output_tokens": 7}


def test_tokens_reach_the_stream(server, provider):
    server.script(Say("one two three", thinking="not for the reader"))
    events, result = streamed(asking(provider, stream=True))
    assert data_of(events, "token") == ["one ", "two ", "thre", "e"]
    assert {event.node for event in events} == {"ask"}
    assert outputs(result)["output"] == "one two three"


def test_only_what_the_file_gives_is_sent(server):
    server.script("a", "b")
    for kind in ("openai", "anthropic"):
        template = {"system_prompt": "Be brief", "config": {"enable_search": False}}
        asking({"kind": kind, "base_url": server.url}, template=template).run({})
    assert server.bodies == [
        {
            "model": "m",
            "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}],
        },
        {
            "model": "m",
            "system": "Be brief",
            "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}],
            "max_tokens": 8192,
            "stream": False,
        },
    ]


@pytest.mark.parametrize(
    ("kind", "config", "sent"),
    [
        ("openai_compatible", SETTINGS, SETTINGS),
        (
            "openai",
            {"max_tokens": 9, "enable_search": True},
            {"max_completion_tokens": 9, "web_search_options": {}},
        ),
        ("xai", {"max_tokens": 9}, {"max_completion_tokens": 9}),
        (
            "qwen",
            {"thinking_budget": 50, "enable_search": True},
            {"enable_thinking": True, "thinking_budget": 50, "enable_search": True},
        ),
        (
            "gemini",
            {"thinking_budget": 0},
            {"extra_body": {"google": {"thinking_config": {"thinking_budget": 0}}}},
        ),
        ("deepseek", {"thinking_budget": 0}, {"thinking": {"type": "disabled"}}),
        ("ollama", {"thinking_budget": 0}, {"reasoning_effort": "none"}),
        ("anthropic", {"thinking_budget": 0}, {"thinking": {"type": "disabled"}, "max_tokens": 8192}),
        (
            "gemini",
            {
                "seed": 0,
                "stop": "\n",
                "thinking_budget": 9,
                "extra_body": {"extra_body": {"google": {"x": False}}},
            },
            {
                "seed": 0,
                "stop": ["\n"],
                "extra_body": {"google": {"thinking_config": {"thinking_budget": 9}, "x": False}},
            },
        ),
        ("minimax", {}, {"reasoning_split": True}),
        (
            "anthropic",
            SETTINGS | {"thinking_budget": 1024, "enable_search": True},
            {
                **{name: SETTINGS[name] for name in ("temperature", "max_tokens", "top_p", "top_k")},
                "output_config": {"effort": "low"},
                "thinking": {"type": "enabled", "budget_tokens": 1024},
                "tools": [ANY],
            },
        ),
    ],
)
def test_settings_take_each_providers_names(server, kind, config, sent):
    server.script("ok")
    asking({"kind": kind, "base_url": server.url}, template={"config": config}).run({})
    assert {
        name: value for name, value in server.bodies[0].items() if name not in ("model", "messages", "stream")
    } == sent


@pytest.mark.parametrize(
    ("kind", "given", "path"),
    [
        ("openai", "/v1/", "/v1/chat/completions"),
        ("openai", "/v1/chat/completions", "/v1/chat/completions"),
        (
            "openai",
            "/deployments/x/chat/completions?api-version=7",
            "/deployments/x/chat/completions?api-version=7",
        ),
        ("anthropic", "", "/v1/messages"),
        ("anthropic", "/v1", "/v1/messages"),
        ("anthropic", "/proxy/v1/messages/", "/proxy/v1/messages"),
    ],
)
def test_base_url_with_or_without_its_last_part(server, kind, given, path):
    server.script("ok")
    asking({"kind": kind, "base_url": server.url.removesuffix("/v1") + given}).run({})
    assert server.requests[0].path == path


def test_an_override_is_laid_over_the_files_entry(server, monkeypatch):
    monkeypatch.setenv("MY_MODEL", "small")
    server.script("ok")
    entry = {
        "kind": "anthropic",
        "base_url": server.url + "/elsewhere",
        "default_model": "${MY_MODEL}-${SIZE:-1b}",
    }
    asking({"base_url": server.url}, model=None, file={"providers": {"llm": entry}}).run({})
    assert (server.requests[0].path, server.bodies[0]["model"]) == ("/v1/messages", "small-1b")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("http://localhost", "give a mapping"),
        ({"url": "http://localhost"}, "`url` is not a key of a provider; .*`base_url`"),
        ({"base_url": "localhost:8080"}, "must be a URL"),
        ({"api_key": "k"}, "`base_url` .* is missing"),
        ({"kind": "cohere"}, "`kind`"),
        ({"kind": "ollama", "requests_per_minute": 0}, "write a number from 0.001"),
        ({"kind": "openai", "api": "other"}, "`api` must be `chat` or `responses`"),
        ({"kind": "ollama", "api_key": b"k"}, "`api_key` of provider `llm` .* bytes"),
    ],
)
def test_a_bad_override_is_refused_at_load(override, message):
    with pytest.raises(loopledger.DefinitionError, match=message):
        asking(override)


def test_a_loop_keeps_its_chat():
    flow = definition("More", template={"system_prompt": "Count"}, messages="ask[*]._messages")
    flow["edges"] = [{"from": "ask", "to": "ask", "max_iterations": 2}]
    model = Scripted(["1", "2", "3"])
    result = loopledger.Workflow(flow, providers={"llm": model}).run({})
    assert [message["content"] for message in model.requests[2].messages] == [
        "Count",
        "More",
        "1",
        "More",
        "2",
        "More",
    ]
    assert result.usage["output_tokens"] == 3


def test_a_chat_needs_no_template(server, provider, kind):
    server.script("Ann")
    flow = definition(messages="input.messages")
    del flow["nodes"][0]["config"]["template"]
    chat = [("system", "Be kind"), ("user", "I am Ann"), ("assistant", "Hi"), ("user", "Who am I?")]
    messages = [{"role": role, "content": content} for role, content in chat]
    result = loopledger.Workflow(flow, providers={"llm": provider}).run({"messages": messages})
    assert outputs(result)["_messages"] == [{"role": "assistant", "content": "Ann"}]
    if kind == "openai":
        assert server.bodies[0]["messages"] == messages
    else:
        assert server.bodies[0]["system"][0]["text"] == "Be kind"
        assert [(turn["role"], turn["content"][0]["text"]) for turn in server.bodies[0]["messages"]] == chat[
            1:
        ]


@pytest.mark.parametrize(
    "bad", ["hi", [{"role": "human", "content": "hi"}], [{"role": "tool", "content": "1"}]]
)
def test_what_is_not_a_chat_is_named(bad):
    with pytest.raises(RunFailed, match="item 0 of `messages`"):
        asking(Scripted([]), messages="input.chat").run({"chat": bad})


def test_a_malformed_part_of_a_message_is_named(server):
    workflow = asking({"kind": "anthropic", "base_url": server.url}, messages="input.chat")
    with pytest.raises(RunFailed, match="an item of `messages` lacks the shape"):
        workflow.run({"chat": [{"role": "user", "content": [{"text": "no type"}]}]})


def test_images(server, provider, kind):
    server.script("a cat")
    link, inline = f"{server.url}/cat.jpg", f"data:image/png;base64,{PNG}"
    images = ["input.raw", "input.more", {"from": "input.absent", "default": None}]
    asking(provider, images=images).run({"raw": PNG, "more": [link, inline]})
    _, *parts = server.bodies[0]["messages"][0]["content"]
    if kind == "openai":
        assert [part["image_url"]["url"] for part in parts] == [inline, link, inline]
    else:
        data = {"type": "base64", "media_type": "image/png", "data": PNG}
        assert [part["source"] for part in parts] == [data, {"type": "url", "url": link}, data]


def test_an_image_is_never_read_from_a_path():
    with pytest.raises(RunFailed, match="is not an image"):
        asking(Scripted([]), images=["input.image"]).run({"image": __file__})


def test_a_paused_turn_goes_on(server):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}}
    blocks = [{"type": "text", "text": "Looking. "}, search]
    server.script(
        Raw({"content": blocks, "stop_reason": "pause_turn", "usage": {"input_tokens": 1}}), "Found."
    )
    result = asking(
        {"kind": "anthropic", "base_url": server.url}, template={"config": {"enable_search": True}}
    ).run({})
    assert server.bodies[1]["messages"][-1] == {"role": "assistant", "content": blocks}
    assert outputs(result)["output"] == "Found."


def test_steps_runs_and_workflows_share_a_connection(server, provider, stream):
    server.otherwise = {"answer": "a", "sure": True}
    first, second = asking(provider, stream=stream), asking(provider, stream=stream, output_schema=ANSWER)
    for workflow in (first, first, second):
        workflow.run({})
    assert len(server.requests) == 3
    assert len({request.port for request in server.requests}) == 1


def test_connections_close_with_their_event_loop(server, provider):
    server.otherwise = "ok"
    workflow = asking(provider)
    loops = []

    async def twice():
        loops.append(weakref.ref(asyncio.get_running_loop()))
        await workflow.arun({})
        await workflow.arun({})

    for _ in range(3):
        asyncio.run(twice())
    assert len({request.port for request in server.requests}) == 3
    wait_until(lambda: not server.open_connections)
    gc.collect()
    assert [loop() for loop in loops] == [None] * 3


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_loops_that_were_closed_by_hand_are_let_go(server, provider):
    server.otherwise = "ok"
    workflow = asking(provider)
    for _ in range(3):
        loop = asyncio.new_event_loop()
        loop.run_until_complete(workflow.arun({}))
        loop.close()
    asyncio.run(workflow.arun({}))
    gc.collect()
    wait_until(lambda: not server.open_connections)
    assert len(server.requests) == 4
