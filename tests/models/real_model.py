"""`generate` against llama.cpp's server, in both protocols: `pytest tests/models/real_model.py`.

The file's name keeps it out of the default tests, as it downloads a model. That model is too small
to answer well, so these tests look at the structure of replies and not at what they say.
"""

import json
import shutil
import socket
import subprocess
import urllib.request
from contextlib import contextmanager

import loopledger
import pytest
from loopledger import RunFailed

from .flows import (
    ANSWER,
    EXAMPLES,
    asking,
    data_of,
    outputs,
    run_example,
    streamed,
    support,
    wait_until,
)
from .gguf_file import write_gguf
from .server import fail

QUESTION = "What is the capital of France?"
SETTLED = {"config": {"temperature": 0, "max_tokens": 200}}
# The model's own template has no tools. From this one, llama.cpp derives a grammar and a parser for calls.
TEMPLATE = """\
<|im_start|>system
You are a helpful AI assistant.
{% for tool in tools or [] %}Tool: {{ tool.function | tojson }}
{% endfor %}<|im_end|>
{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}
{%- else %}{% for part in message.content or [] %}{{ part.text }}{% endfor %}{% endif %}
{%- for call in message.tool_calls or [] -%}
<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@contextmanager
def llama_server(request, window, *more):
    assert shutil.which("llama-server"), "put llama.cpp's `llama-server` on the PATH"
    model = request.config.cache.mkdir("models") / "smollm2-135m.gguf"
    if not model.exists():
        write_gguf(partial := model.with_suffix(".part"))
        partial.rename(model)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --jinja --ctx-size {window} --parallel 1 --temp 0 --threads 1"
    process = subprocess.Popen(["llama-server", "--model", model, *options.split(), *more])

    def is_ready():
        assert process.poll() is None
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                return True
        except OSError:
            return False

    try:
        wait_until(is_ready)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def url(request):
    with llama_server(request, 8192) as url:
        yield url


@pytest.fixture(scope="module")
def small_url(request):
    with llama_server(request, 512, "--chat-template", TEMPLATE) as url:
        yield url


@pytest.fixture
def provider(url, kind):
    return {"kind": kind, "base_url": url}


@pytest.fixture
def small_provider(small_url, kind):
    return {"kind": kind, "base_url": small_url}


def test_text(provider):
    result = asking(provider, QUESTION, template=SETTLED | {"system_prompt": "Be brief."}).run({})
    assert result.read("ask.output").strip()
    assert result.usage["input_tokens"] > 10
    assert 0 < result.usage["output_tokens"] <= 200


def test_streaming(provider):
    events, result = streamed(asking(provider, QUESTION, template=SETTLED, stream=True))
    tokens = data_of(events, "token")
    assert len(tokens) > 1
    assert "".join(tokens) == result.read("ask.output")
    assert result.usage["input_tokens"] > 10
    assert result.usage["output_tokens"] >= len(tokens)


def test_a_schema(provider, stream):
    answer = outputs(
        asking(provider, QUESTION, template=SETTLED, output_schema=ANSWER, stream=stream).run({})
    )
    assert (type(answer["answer"]), type(answer["sure"])) == (str, bool)


def test_a_reply_that_is_cut_off(provider, stream):
    short = {"config": {"temperature": 0, "max_tokens": 2}}
    assert asking(provider, QUESTION, template=short, stream=stream).run({}).read("ask._truncated")
    with pytest.raises(RunFailed, match="cut off by `max_tokens`"):
        asking(provider, QUESTION, template=short, output_schema=ANSWER, stream=stream).run({})


@pytest.mark.parametrize(
    ("name", "arguments", "fields"),
    [
        ("think", [], {"answer", "thoughts"}),
        ("agent", [], {"reply"}),
        ("summarize", ["-i", f"folder={EXAMPLES / 'summarize/documents'}"], {"overview", "summaries"}),
    ],
)
def test_an_example(url, tmp_path, name, arguments, fields):
    finished = run_example(name, url, tmp_path, *arguments)
    assert finished.returncode == 0, finished.stderr
    assert {name for name, value in json.loads(finished.stdout).items() if value} == fields


def test_the_support_example(url, server, tmp_path):
    server.otherwise = lambda _: fail(400)
    assert support(tmp_path, "Where is my teapot?\n", "--url", url)
    assert support(tmp_path, "What did it cost?\n", "--url", server.url, "--backup-url", url)
    with loopledger.Store(tmp_path / "support.db") as store:
        turns = [store.result(run.run_id).read("input.message") for run in store.runs(tags={"chat": "ann"})]
    assert turns == ["What did it cost?", "Where is my teapot?"]
    assert server.requests


def test_a_tool_round(small_provider, stream):
    def capital_of(country: str) -> str:
        """Look up a country's capital."""
        return "Paris"

    def example(country, city):
        function = {"name": "capital_of", "arguments": json.dumps({"country": country})}
        call = {"id": country, "type": "function", "function": function}
        return [
            {"role": "user", "content": f"What is the capital of {country}?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": country, "content": city},
            {"role": "assistant", "content": f"It is {city}."},
        ]

    tools = {"tools": [{"name": "capital_of", "ref": "capital_of"}], "executors": [capital_of]}
    workflow = asking(
        small_provider, QUESTION, template=SETTLED, messages="input.chat", stream=stream, **tools
    )
    result = workflow.run({"chat": [example("Spain", "Madrid"), example("Peru", "Lima")]})
    _, asked, told, answered = outputs(result)["_messages"]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"country": "France"}
    assert told["content"] == "Paris" and "Paris" in answered["content"]


def test_a_long_request_is_refused_as_such(small_provider, stream):
    with pytest.raises(RunFailed) as failed:
        asking(small_provider, QUESTION * 100, template=SETTLED, stream=stream).run({})
    assert failed.value.__cause__.too_long
    assert len(failed.value.result.model_calls) == 1


@pytest.mark.parametrize("summarize", [False, True])
def test_a_chat_outlasts_the_window(small_provider, summarize):
    config = {"provider": "llm", "model": "m", "messages": "input.messages", "template": "t"}
    flow = {
        "nodes": [
            {"id": "ask", "type": "generate", "config": config | {"summarize": summarize}},
            {"id": "done", "type": "response", "config": {"output": {"reply": "ask.output"}}},
        ],
        "edges": [{"from": "ask", "to": "done"}],
        "templates": {"t": {"system_prompt": "Be brief.", "config": {"temperature": 0, "max_tokens": 10}}},
    }
    session = loopledger.Workflow(flow, providers={"llm": small_provider}).as_agent().session()
    turns = [session.send(f"Note {n}: {'The ferry leaves at noon. ' * 16}") for n in range(6)]
    assert "_trimmed" not in outputs(turns[0]) and any("_trimmed" in outputs(turn) for turn in turns)
    assert ("_summary" in turns[-1].read("input.messages[0]")) == summarize
    assert any("context size" in (call.error or "") for turn in turns for call in turn.model_calls)
    assert len(session.messages) == 12
