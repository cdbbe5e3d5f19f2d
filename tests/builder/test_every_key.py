"""One graph that uses every key of the file, so that a new key fails here until it has a Python form."""

from dataclasses import dataclass

import jsonschema
import pydantic
import yaml
from loopledger import Graph, Tool, first
from loopledger._definition import file_format, json_schema, rules

from .support import from_yaml, versions

NOTES = {"label": "l", "description": "d", "position": [1, 2], "layer": 1, "x": {"owner": "me"}}
HANDLING = {"retry": 1, "retry_delay_ms": 5, "timeout_ms": 900, "on_exhausted": "continue"}
FIELD = {"name": "a", "type": "string", "description": "d", "example": "x", "enum": ["x"], "required": False}
SCHEMA = [{"name": "o", "type": "object", "children": [FIELD]}]
WITHOUT_USE = {
    ("a `iterator` node's `config`", "subgraph_ref"),  # another spelling
    ("a `mcp_tools` node's `config`", "variables"),  # it refuses any
}


class Order(pydantic.BaseModel):
    item: str = pydantic.Field(description="what")
    count: int = pydantic.Field(1, ge=1)


@dataclass
class Verdict:
    approved: bool
    reasons: list[str] | None = None


def step(ctx, n=0):
    return {"n": n}


def everything():
    graph = Graph("all", input=Order, version=2, **NOTES)
    inner = Graph("inner", **NOTES)
    inner.template("own", user_prompt="hi")
    inner.edge(inner.start(), inner.response(n=1))
    child = Graph("child")
    child.response(n=1)

    llm = graph.provider(
        "llm",
        **{"kind": "openai", "api": "chat", "base_url": "http://127.0.0.1:1/v1", "api_key": "${KEY:-}"},
        **{"default_model": "m", "requests_per_minute": 1, "tokens_per_minute": 1, "max_concurrency": 1},
        prices={"m": {"input": 1, "output": 1, "cached_input": 1, "cache_write": 1}},
    )
    graph.provider("vertex", region="r", project="p")
    server = graph.mcp_server(
        "tools", "http://127.0.0.1:1/mcp", auth={"type": "bearer", "token": "${TOKEN:-}"}
    )
    usual = graph.template(
        "usual",
        **{
            "system_prompt": "s",
            "user_prompt": "{{n}}",
            "output_schema": SCHEMA,
            "temperature": 0,
            "max_tokens": 9,
        },
        **{"top_p": 1, "top_k": 1, "reasoning_effort": "low", "thinking_budget": 0, "enable_search": True},
        **{"tool_choice": "auto", "seed": 1, "stop": ["\n"], "extra_body": {"a": 1}},
    )

    start = graph.start(item=graph.input.item)
    seen = {"depends_on": {"files": ["*.txt"], "env": ["LANG"], "packages": ["rich"]}, "ignores": ["STARTED"]}
    own = graph.node(step, config={"free": 1}, version="1", reuse=False, **seen, **NOTES, **HANDLING)
    own.takes(n=first(own.out["n"], graph.input.count, default=0))
    ask = graph.checkpoint("ask", answer=Verdict, message="Well?", timeout_ms=5).takes(note="text")
    listed = graph.mcp_tools("listed", server, retry=1)
    tool = Tool(
        step,
        name="t",
        description="d",
        parameters={"type": "object"},
        on_error="fail",
        variables={"n": 1},
        ends_turn=True,
    )
    model = graph.generate(
        "model",
        llm,
        **{"model": "m", "fallbacks": [{"provider": llm, "model": "n"}], "template": usual, "retry": 1},
        **{"templates_when": [(own.out["n"] > 1, usual)], "messages": [], "max_messages": 2, "stream": True},
        **{"output_schema": Verdict, "images": [graph.input.item], "files": [graph.input.item]},
        **{"tools": [tool, inner], "max_tool_rounds": 2, "mcp_tool_sets": [listed], "cache": True},
        **{"max_context_tokens": 1000, "summarize": True},
    ).takes(n=1)
    each = graph.iterator(
        inner,
        **{"items": [1], "item_var": "a", "index_var": "i", "parallel": True, "max_concurrency": 2},
        **{"max_iterations": 3, "on_error": "collect", "retry": 1},
    ).takes(n=1)
    others = [
        graph.workflow(child, output={"m": "n"}, retry=1).takes(n=1),
        graph.transform("inline", "1", retry=1).takes(n=1),
        graph.transform("named", file=graph.script("one", "1")),
        graph.mcp("call", server, "add", retry=1).takes(a=1),
        graph.wait("nap", seconds=1),
        graph.wait("alarm", until="2030-01-01T00:00:00Z"),
    ]
    done = graph.response(n=1).options(retry=0)
    graph.chain(start.options(retry=0), own, ask, listed, model, each, *others)
    graph.edge(own, own, when=own.out["n"] < 3, max_iterations=2, limit_per="run", **NOTES)
    graph.edge(others[-1], done, is_default=True)
    graph.edge(ask, done, on_error=True)
    return graph


def parts(rule):
    match rule:
        case rules.Named():
            return [rule.definitions[rule.name]]
        case rules.Either():
            return rule.rules
        case rules.ListOf():
            return [rule.item]
        case rules.MapOf():
            return [rule.entry]
        case rules.Keys():
            return rule.rules.values()
    return [file_format.BINDING_KEYS] if rule is file_format._DEFINITIONS["binding"] else []


def all_keys():
    waiting, seen = [file_format.FILE, file_format.EXECUTOR_CONFIG, *file_format.CONFIGS.values()], set()
    while waiting:
        if (rule := waiting.pop()) not in seen:
            seen.add(rule)
            waiting += parts(rule)
    return {(rule.what, key) for rule in seen if isinstance(rule, rules.Keys) for key in rule.rules}


def used_keys(rule, value):
    if isinstance(rule, rules.Keys):
        for key in value.keys() & rule.rules.keys() if isinstance(value, dict) else ():
            yield rule.what, key
            is_config = rule is file_format._DEFINITIONS["node"] and key == "config"
            inner = file_format.CONFIGS.get(value["type"], file_format.EXECUTOR_CONFIG) if is_config else None
            yield from used_keys(inner or rule.rules[key], value[key])
    elif type(value) in rule.types:
        items = [value]
        if isinstance(rule, rules.ListOf | rules.MapOf):
            items = value.values() if isinstance(value, dict) else value
        for part in parts(rule):
            for item in items:
                yield from used_keys(part, item)


def test_every_key_of_the_file_has_a_python_form():
    written = yaml.safe_load(everything().to_yaml())
    assert all_keys() - set(used_keys(file_format.FILE, written)) <= WITHOUT_USE
    assert written["x-owner"] == written["edges"][-3]["x-owner"] == "me"
    jsonschema.validate(written, json_schema())


def test_the_yaml_of_all_that_loads_to_the_same_workflow():
    graph = everything()
    built, loaded = graph.build(), from_yaml(graph)
    assert built._compiled.definition == loaded._compiled.definition
    assert versions(built) == versions(loaded)
    assert built._compiled.versions.makeup.wiring.digest == loaded._compiled.versions.makeup.wiring.digest


def test_the_yaml_leaves_out_secrets_and_keeps_the_names_of_variables():
    graph = Graph()
    graph.provider("given", kind="openai", api_key="sesame-1")
    graph.provider("named", kind="openai", api_key="${KEY}")
    graph.mcp_server("tools", "http://ann:sesame-2@127.0.0.1:1", auth={"type": "bearer", "token": "sesame-3"})
    graph.provider("local", kind="openai", api_key="${K:-sesame-4}", base_url="${U:-http://h/?key=sesame-5}")
    graph.generate("ask", "given", model="m", user_prompt="End with {{token}}").takes(token="<eos>")

    text = graph.to_yaml()
    assert "sesame" not in text
    assert "<eos>" in text
    _, named, local = yaml.safe_load(text)["providers"].values()
    assert named["api_key"] == "${KEY}"
    assert (local["api_key"], local["base_url"]) == ("${K:-}", "${U:-http://h/?key=left-out}")
