"""Whatever the edit, a backtest with no `live` does nothing but ask models. Workflows are drawn at random."""

import asyncio
import os
import random
import zlib
from collections import Counter
from functools import partial

import loopledger
import pytest
from loopledger import flow, step
from loopledger.testing import Scripted, tool_call
from nodes.mcp_server import Server

WORKFLOWS = int(os.environ.get("LOOPLEDGER_BACKTESTS", "15"))
EFFECTS = []
X = {"from": "input.x", "default": 1}  # a chat's turn has none


def plain(x: int):
    EFFECTS.append("plain")
    return {"x": x + 1}


async def waiting(x: int):
    EFFECTS.append("async")
    return {"x": x * 2}


def failing(x: int):
    EFFECTS.append("failing")
    raise loopledger.ToolError("no")


class Shared(loopledger.ResettableExecutor):
    def __call__(self, x: int):
        EFFECTS.append("shared")
        return {"x": x}

    def reset(self):
        EFFECTS.append("reset")


class Entered:
    def __init__(self):
        EFFECTS.append("made")

    def __enter__(self):
        EFFECTS.append("entered")

    def __exit__(self, *_):
        EFFECTS.append("left")

    def __call__(self, x: int):
        return {"x": x}


@loopledger.node_type
def parent(setup):
    child = setup.executor("plain")

    def run(ctx, x):
        EFFECTS.append("parent")
        [output] = yield ctx.run([(child, {"x": x})])
        return output

    return run


named = step(plain, name="named")
question = step.checkpoint("question")


@flow
async def body(x: int):
    made = step(waiting, name="made")  # it is unknown until the flow runs
    calls = [named.acall(x), made(x), *([] if x % 5 else [question(x=x)])]
    try:
        await asyncio.wait_for(asyncio.gather(*calls), 1000)
    finally:
        await named.acall(-x)
    return {"x": x}


def model(request):
    """Calls a tool that its prompt decides, and then answers."""
    prompt = request.messages[0]["content"]
    number = zlib.crc32(prompt.encode())
    if request.messages[-1]["role"] == "tool":
        return f"done: {request.messages[-1]['content']}"
    offered = [
        tool["name"] for tool in request.tools if tool["name"].startswith("tool_") or tool["name"] == "add"
    ]
    name = offered[number % len(offered)]
    return tool_call(name, **{"a": number % 3, "b": 1} if name == "add" else {"x": number % 3})


EXECUTORS = ["plain", "waiting", "failing", "shared", "entered", "pooled"]
KINDS = [*EXECUTORS, "parent", "body", "checkpoint", "wait", "mcp", "agent", "agent", "iterator", "transform"]


def node(rng, id, depth):
    kind, x = rng.choice(KINDS), rng.choice([X, {"value": rng.randrange(3)}])
    config = {"variables": {"x": x}, "error_handling": {"on_exhausted": "continue"}}
    if kind == "iterator" and depth:
        kind = "plain"
    if kind == "checkpoint":
        config = {"output": {"x": x}}
    elif kind == "wait":
        config = {"seconds": 0}
    elif kind == "mcp":
        config |= {"server": "test", "tool": "add", "variables": {"a": x, "b": x}}
    elif kind == "iterator":
        config |= {
            "items": {"value": [1] * rng.randrange(3)},
            "subgraph": "inner",
            "parallel": rng.random() < 0.5,
        }
    elif kind == "transform":
        config["script"] = "#{x: x}"
    elif kind == "agent":
        refs = [*EXECUTORS, "body"] + ["inner"] * (not depth)
        tools = [{"name": f"tool_{ref}", "ref": ref} for ref in rng.sample(refs, 2)]
        config |= {"provider": "llm", "model": "m", "template": rng.choice("ab"), "tools": tools}
        kind, config = "generate", config | ({} if depth else {"mcp_tool_sets": ["tools"]})
    return {"id": id, "type": kind, "config": config}


def graph(rng, depth, like=None):
    """Draws a graph, or edits one: nodes are replaced, added, removed and rewired."""
    old = {each["id"]: each for each in like["nodes"]} if like else {}
    ids = [f"n{number}" for number in range(rng.randint(1, 5))]
    nodes = [old[id] if id in old and rng.random() < 0.7 else node(rng, id, depth) for id in ids]
    edges = [
        {"from": rng.choice(ids[:at]), "to": id} for at, id in enumerate(ids) if at and rng.random() < 0.7
    ]
    if edges and rng.random() < 0.3:
        edges.append({"from": edges[-1]["to"], "to": edges[-1]["from"], "max_iterations": 1})
    if not depth:
        nodes.append({"id": "tools", "type": "mcp_tools", "config": {"server": "test"}})
        fields = [f"{id}.{field}" for id in ids for field in ("x", "output", "count", "result", "_error")]
        output = {field.replace(".", "_"): {"from": field, "default": None} for field in fields}
        output["reply"] = {"value": "Done."}
        nodes.append({"id": "done", "type": "response", "config": {"output": output}})
        edges += [{"from": "tools", "to": id} for id in ids] + [{"from": id, "to": "done"} for id in ids]
    else:
        nodes.append({"id": "begin", "type": "start"})
        edges += [{"from": "begin", "to": id} for id in ids]
    return {"nodes": nodes, "edges": edges}


def drawn(rng, url, like=None):
    templates = {name: {"user_prompt": f"{name} {rng.randrange(3)} {{{{x}}}}"} for name in "ab"}
    inner = graph(rng, 1, like and like["subgraphs"]["inner"])
    more = {"subgraphs": {"inner": inner}, "templates": templates, "mcp_servers": {"test": {"url": url}}}
    return graph(rng, 0, like) | more


def loaded(file, **replaced):
    executors = {"plain": plain, "waiting": waiting, "failing": failing, "parent": parent, "body": body}
    executors |= {
        "shared": Shared(),
        "entered": loopledger.per_run(Entered),
        "pooled": loopledger.pool(Shared, 2),
    }
    return loopledger.Workflow(file, executors=executors | replaced, providers={"llm": Scripted(model)})


def replacement(**variables):
    EFFECTS.append("an executor in place of a built-in type")


@pytest.fixture
def mcp():
    with Server().running() as server:
        yield server


def answered(workflow, input, chat=None, **options):
    """Runs a workflow to its end, by itself or as the turn of a chat."""
    result = chat.send("Hello", check=False) if chat else workflow.run(input, check=False, **options)
    while result.status == "Paused":
        resume = chat.resume if chat else partial(workflow.resume, result)
        result = resume({}, pause=result.pending[0], fresh=["shared", "entered", "pooled"], check=False)
    return result


def test_with_everything_live_any_edit_gives_the_output_of_a_fresh_run(mcp, store):
    compared = 0
    for seed in range(WORKFLOWS):
        rng, tags = random.Random(seed), {"seed": str(seed)}
        answered(
            loaded(file := drawn(rng, mcp.url)), input := {"x": rng.randrange(6)}, store=store, tags=tags
        )
        new = loaded(drawn(rng, mcp.url, file))
        for row in new.backtest(store.select(tags=tags), live=True, timeout=60).rows():
            if row["outcome"] == "stopped":
                assert new.run(input, check=False).status == "Paused", seed
            else:
                fresh, compared = answered(new, input), compared + 1
                assert row["after"] == (None if fresh.status == "Error" else fresh.output), seed
    assert compared > WORKFLOWS / 3


def test_no_edit_makes_a_backtest_act(mcp, store):
    seen = Counter()
    for seed in range(WORKFLOWS):
        rng, tags = random.Random(seed), {"seed": str(seed)}
        old = loaded(file := drawn(rng, mcp.url))
        chat = old.as_agent().session(id=str(seed), store=store, tags=tags)
        result = answered(old, {"x": rng.randrange(6)}, chat if seed % 3 else None, store=store, tags=tags)
        if result.status not in ("Success", "Partial"):
            continue
        runs, recorded, served = (
            store.select(tags=tags),
            (store.result(result.run_id).to_json(), chat.to_json()),
            len(mcp.requests),
        )
        EFFECTS.clear()

        unchanged = old.backtest(runs)
        assert (unchanged.counts, unchanged.usage["input_tokens"]) == ({"same": 1}, 0), seed
        for edit in range(6):
            replaced = {"transform": replacement} if edit == 5 else {}
            new = loaded(drawn(rng, mcp.url, file), **replaced)
            dry = new.backtest(runs, dry_run=True, live=edit % 2 == 1, timeout=60)
            real = new.backtest(runs, name=f"{seed}.{edit}" if edit % 2 else None, timeout=60)
            seen += real.counts
            if real.name:
                again = new.backtest(runs, name=real.name, timeout=60)
                assert (again.counts, again.usage["input_tokens"]) == (real.counts, 0), (seed, edit)
            if edit % 2 == 0:
                is_reached = not real.counts["same"] or real.usage["input_tokens"] > 0
                assert dry.counts == {"affected" if is_reached else "same": 1}, (seed, edit)
            assert not any("timed out" in (row["error"] or "") for row in real.rows()), (seed, edit)

        assert (EFFECTS, len(mcp.requests), store.pending()) == ([], served, []), seed
        assert (store.result(result.run_id).to_json(), chat.to_json()) == recorded
    assert seen["stopped"] > WORKFLOWS and seen["route"] and seen["same"]
