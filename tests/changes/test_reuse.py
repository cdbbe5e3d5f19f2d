import asyncio
import dataclasses
import gc
import os
import pickle
import weakref

import loopledger
import pytest
from engine.flows import counting, edge, every_way, flow, node, through_json
from loopledger.testing import Scripted, tool_call
from nodes.mcp_server import Server
from stores.processes import wait_until

from .support_desk import QUESTION, Desk

calls = []


@pytest.fixture(autouse=True)
def no_calls_yet():
    calls.clear()


def add(ctx, n):
    calls.append(ctx.node)
    return {"n": n + ctx.config.get("by", 1)}


def adding(by=1, *, middle=None, executors=None, **options):
    """first -> middle -> last, of which the last adds `by`."""
    nodes = [
        node("first", "add", n="input.n"),
        middle or node("middle", "add", n="first.n"),
        node("last", "add", config={"by": by}, n="middle.n"),
        node("done", "response", output={"n": "last.n"}),
    ]
    edges = ["first -> middle", "middle -> last", "last -> done"]
    return flow(nodes, edges, {"add": add} | (executors or {}), file={"name": "adding"}, **options)


ASKING = node("middle", "checkpoint", output={"n": "first.n"})


def reused(result):
    return [name for name, records in result.executions.items() if records[-1].reused]


@every_way
def test_only_what_changed_runs(run):
    earlier = adding().run({"n": 0})
    calls.clear()
    result = run(adding(10), {"n": 0}, reuse=earlier)
    assert (result.output, calls, reused(result)) == ({"n": 12}, ["last"], ["first", "middle"])
    assert loopledger.diff(earlier, result) == [
        ("last[0]", "changed", ("n",), "version"),
        ("done[0]", "changed", ("n",), "variables"),
    ]


def test_a_record_knows_what_it_was_given_and_what_made_it(store):
    result = adding().run({"n": 5}, reuse=adding(2).run({"n": 5}), store=store)
    for each in (result, store.result(result.run_id), pickle.loads(pickle.dumps(result))):
        first, middle, last = (each.executions[name][0] for name in ("first", "middle", "last"))
        assert (first.variables, last.variables, first.reused, last.reused) == (
            {"n": 5},
            {"n": 7},
            True,
            False,
        )
        assert first.version == middle.version != last.version
    assert pickle.loads(pickle.dumps(first)).reused


def test_variables_are_those_of_the_input_and_the_bindings_at_the_time():
    paused = adding(middle=ASKING).run({"n": 1})
    rebound = flow(
        [node("first", "add", n=0), ASKING, node("last", "add", n="input.n"), node("done", "response")],
        ["first -> middle", "middle -> last", "last -> done"],
        {"add": add},
    )
    executions = rebound.resume(paused, {}, input={"n": 50}).executions
    assert [executions[name][0].variables for name in ("first", "last")] == [{"n": 1}, {"n": 50}]


def test_variables_that_a_window_has_dropped_are_unknown_and_their_steps_run_again():
    def step(n):
        calls.append(n)
        return {"n": n + 1}

    workflow = counting(step, history="window")
    earlier = workflow.run({"to": 600})
    assert [record.variables for record in earlier.executions["step"][:2]] == [None, {"n": 101}]
    calls.clear()
    assert (workflow.run({"to": 600}, reuse=earlier).output, calls) == ({"n": 600}, list(range(101)))


def test_a_changed_helper_or_constant_counts_and_a_comment_does_not():
    source = "RATE = 2\ndef scaled(n):\n    return n * RATE\ndef step(n):\n    return {'n': scaled(n)}\n"

    def run(text, earlier=None):
        names = {"__name__": "__main__"}
        exec(text, names)
        workflow = flow([node("step", n="input.n")], executors={"step": names["step"]})
        return workflow.run({"n": 3}, reuse=earlier)

    earlier = run(source)
    edits = [("def step", "# why\n\ndef step"), ("RATE = 2", "RATE = 3"), ("n * RATE", "n + RATE")]
    records = [run(source.replace(*edit), earlier).executions["step"][0] for edit in edits]
    assert [(record.reused, record.outputs["n"]) for record in records] == [(True, 6), (False, 9), (False, 5)]


class Total:
    def __call__(self, n):
        calls.append("middle")
        return {"n": n + 1}


def reading(ctx, n):
    return add(ctx, ctx.read("first.n"))


def depending(ctx, n):
    return add(ctx, n + ctx.deps)


@pytest.mark.parametrize(
    ("executor", "keys", "options", "runs"),
    [
        (add, {}, {"rerun": ["middle"]}, True),
        (add, {"reuse": False}, {}, True),
        (Total, {}, {}, True),
        (reading, {}, {}, True),
        (depending, {}, {}, True),
        (reading, {"reuse": True}, {}, False),
        (depending, {"reuse": True}, {}, False),
        (depending, {"reuse": True}, {"rerun": "middle"}, True),
    ],
)
def test_what_always_runs(executor, keys, options, runs):
    workflow = adding(middle=node("middle", "own", n="first.n") | keys, executors={"own": executor})
    earlier = workflow.run({"n": 0}, deps=0)
    calls.clear()
    workflow.run({"n": 0}, reuse=earlier, deps=0, **options)
    assert calls == ["middle"] * runs


def test_a_failure_is_tried_again_and_a_wait_is_not_waited_again():
    def flaky(n):
        calls.append("flaky")
        return {"n": 1 / (len(calls) - 1)}

    nodes = [
        node("flaky", config={"error_handling": {"on_exhausted": "continue"}}, n=1),
        node("rest", "wait", config={"seconds": 0.01}),
    ]
    workflow = flow(nodes, ["flaky -> rest"], {"flaky": flaky})
    result = workflow.run(reuse=workflow.run())
    assert (result.read("flaky.n"), reused(result)) == (1, ["rest"])


def test_a_pause_asks_again_and_the_run_goes_on_reusing():
    workflow = adding(middle=ASKING)
    earlier = workflow.resume(workflow.run({"n": 0}), {})
    calls.clear()
    paused = workflow.run({"n": 0}, reuse=earlier)
    checkpoint = through_json(paused.checkpoint)
    assert (reused(workflow.resume(checkpoint, {})), calls) == (["first", "last"], [])
    assert reused(workflow.resume(checkpoint, {"n": 9})) == ["first"]
    assert reused(workflow.resume(checkpoint, {}, reuse=False)) == ["first"]


def test_a_run_whose_earlier_run_was_deleted_says_so(store):
    workflow = adding(middle=ASKING)
    workflow.resume(workflow.run({"n": 0}, store=store, run_id="old"), {})
    workflow.run({"n": 0}, store=store, run_id="new", reuse="old")
    store.delete("old")
    with pytest.raises(loopledger.ResumeError, match=r"reuses run `old`.*reuse=False"):
        workflow.resume("new", {}, store=store)
    assert workflow.resume("new", {}, store=store, reuse=False).output == {"n": 2}


def hanging(ctx, n):
    if os.environ.get("HANG"):
        open(os.environ["HANG"], "w").close()
        wait_until(lambda: False)
    return add(ctx, n)


def hanging_flow():
    return adding(middle=node("middle", "own", n="first.n") | {"version": 1}, executors={"own": hanging})


def reuse_until_killed(where, marker, earlier):
    os.environ["HANG"] = marker
    hanging_flow().run({"n": 0}, store=where, run_id="new", reuse=earlier, rerun=["middle"])


@pytest.mark.parametrize("is_stored", [True, False])
def test_reuse_survives_a_kill(where, children, tmp_path, is_stored):
    earlier = hanging_flow().run({"n": 0}, store=where if is_stored else None)
    child = children.start(
        reuse_until_killed, where, str(tmp_path / "hangs"), earlier.run_id if is_stored else earlier
    )
    wait_until((tmp_path / "hangs").exists)
    child.kill()
    calls.clear()
    result = hanging_flow().resume("new", store=where)
    assert (result.output, calls, reused(result)) == ({"n": 3}, ["middle"], ["first", "last"])


def test_a_started_run_reuses_under_a_worker(store):
    earlier = adding().run({"n": 0}, store=store)
    calls.clear()
    ids = [adding(5).start({"n": 0}, store=store, reuse=earlier.run_id)]
    ids.append(asyncio.run(adding(5).astart({"n": 0}, store=store, reuse=earlier, rerun=["first"])))
    with loopledger.Worker(store, adding(5)):
        assert [reused(store.wait(id, timeout=60)) for id in ids] == [["first", "middle"], ["middle"]]


def test_a_chain_of_runs_does_not_keep_its_past():
    earlier = adding().run({"n": 0})
    gone, result = weakref.ref(earlier), adding().run({"n": 0}, reuse=earlier)
    del earlier
    gc.collect()
    assert (gone(), len(reused(result))) == (None, 3)


def test_an_agent_that_must_ask_again_pays_for_no_reply_and_no_tool_again():
    earlier, desk = Desk().approved(), Desk()
    result = desk.approved(reuse=earlier)
    assert (result.output, desk.calls, desk.model.requests) == (earlier.output, ["lookup"], [])
    assert (result.usage["input_tokens"], earlier.usage["input_tokens"] > 0) == (0, True)

    refused = desk.workflow.resume(desk.workflow.run(QUESTION, reuse=result), {"ok": False})
    assert (refused.output, len(desk.model.requests)) == ({"reply": 'It came to {"approved": false}'}, 1)


@pytest.mark.parametrize(
    ("changes", "options", "requests", "tools"),
    [
        (("Be brief", "Be kind"), {}, 4, []),
        (("model: m", "model: other"), {}, 4, []),
        ((), {"rerun": ["agent"]}, 4, ["voucher"]),
        ((), {"rerun": ["voucher"]}, 0, ["voucher"]),
    ],
)
def test_a_reply_is_reused_only_for_the_same_request_to_the_same_model(changes, options, requests, tools):
    earlier, desk = Desk().approved(), Desk(*changes)
    desk.approved(reuse=earlier, **options)
    assert (len(desk.model.requests), desk.calls) == (requests, [*tools, "lookup"])


def agent(tools, replies, **keys):
    config = {
        "provider": "llm",
        "model": "m",
        "template": "t",
        "tools": [{"name": t, "ref": t} for t in tools],
    }
    model = Scripted(lambda request: replies[sum(m["role"] == "tool" for m in request.messages)])
    file = {"templates": {"t": {"user_prompt": "Go"}}}
    return flow(
        [node("agent", "generate", config=config) | keys], [], tools, file=file, providers={"llm": model}
    )


@pytest.mark.parametrize("fails", [False, True])
def test_a_tool_that_used_deps_runs_again_unless_its_node_is_trusted(fails):
    def balance(ctx):
        calls.append(ctx.deps)
        if fails:
            raise loopledger.ToolError(f"nothing for {ctx.deps}")
        return ctx.deps

    for keys, expected in (({}, ["ann", "bob"]), ({"reuse": True}, ["ann"])):
        calls.clear()
        workflow = agent({"balance": balance}, [tool_call("balance"), "done"], **keys)
        result = workflow.run(deps="bob", reuse=workflow.run(deps="ann"))
        assert calls == expected
        assert expected[-1] in result.read("agent._messages")[2]["content"]


def test_a_reply_to_an_old_prompt_does_not_pass_for_one_to_the_new():
    paused, desk = Desk().workflow.run(QUESTION), Desk("Be brief", "Be kind")
    mixed = desk.workflow.resume(paused, {"ok": True})
    desk.model.requests.clear()
    desk.approved(reuse=mixed)
    assert len(desk.model.requests) >= 3


def test_calls_to_an_mcp_server_are_reused_and_replayed():
    config = {"provider": "llm", "model": "m", "template": "t", "mcp_tool_sets": ["tools"]}
    config["tools"] = [{"name": "now", "ref": "now"}]
    nodes = [node("tools", "mcp_tools", config={"server": "s"}), node("agent", "generate", config=config)]
    replies = [tool_call("add", a=1, b=2), "three"]
    model = Scripted(lambda request: replies[len(request.messages) > 1])
    with Server().running() as server:
        file = {"templates": {"t": {"user_prompt": "Go"}}, "mcp_servers": {"s": {"url": server.url}}}
        workflow = flow(nodes, ["tools -> agent"], {"now": lambda: 0}, file=file, providers={"llm": model})
        earlier = workflow.run()
        server.requests.clear()
        result = workflow.run(reuse=earlier, rerun=["now"])
        loopledger.testing.replay(workflow, result)
        assert (server.requests, len(model.requests), loopledger.diff(earlier, result)) == ([], 2, [])


def test_a_secret_literal_is_not_noted_and_does_not_stand_in_the_way(tmp_path):
    def call(api_key, headers):
        calls.append(api_key)

    body = {"nodes": [node("call", api_key="input.api_key", headers={"value": {"Authorization": "hush-2"}})]}
    each = node("each", "iterator", config={"subgraph": "body", "items": {"value": [1]}}, api_key="hush-1")
    pause = node("ask", "checkpoint")
    workflow = flow(
        [each], [], {"call": call}, file={"subgraphs": {"body": {"nodes": [*body["nodes"], pause]}}}
    )
    earlier = workflow.resume(workflow.run(store=tmp_path / "runs.db"), {})
    assert workflow.run(reuse=earlier.run_id, store=tmp_path / "runs.db").status == "Paused"
    earlier.save(tmp_path / "run.json")
    loopledger.testing.replay(workflow, tmp_path / "run.json")
    assert calls == ["hush-1"]
    assert not [file.name for file in tmp_path.iterdir() if b"hush" in file.read_bytes()]


def test_a_child_that_fell_short_makes_the_new_run_partial_too():
    body = {"nodes": [node("spin", "add", n=0)], "edges": [edge("spin -> spin")]}
    each = node("each", "iterator", config={"subgraph": "body", "items": {"value": [1]}})
    workflow = flow([each], [], {"add": add}, file={"subgraphs": {"body": body}}, max_iterations=2)
    result = workflow.run(reuse=workflow.run(check=False), check=False)
    assert (result.status, len(calls)) == ("Partial", 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reuse": "abc"}, "pass the `store`"),
        ({"reuse": True}, "a run's id or a saved run's path, not bool"),
        ({"reuse": loopledger.Ledger().to_checkpoint()}, "of a Ledger"),
        ({"rerun": ["first"]}, "needs that too"),
        ({"rerun": ["frist"]}, "did you mean `first`"),
        ({"rerun": 3}, "list of names"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(loopledger.InputError, match=message):
        adding().run({"n": 0}, **options)


@pytest.mark.parametrize("middle", [ASKING | {"reuse": False}, node("middle", "own", n=1) | {"reuse": True}])
def test_a_reuse_key_that_would_do_nothing_is_refused(middle):
    with pytest.raises(loopledger.DefinitionError, match="`reuse` has no effect"):
        adding(middle=middle, executors={"own": Total})


@dataclasses.dataclass
class Point:
    x: float


class Handle:
    def __init__(self, name):
        self.name = name


@pytest.mark.parametrize("big", [2**80, 10**5000], ids=["big", "huge"])
def test_every_kind_of_value_is_reused_saved_and_replayed_exactly(tmp_path, big):
    numpy = pytest.importorskip("numpy")

    def make():
        odd = [float("nan"), -0.0, 1e300, big, b"\xff", "\ud83d", {1: {"$": 2}}, "long " * 9000]
        return {"all": [Point(1.5), numpy.arange(9000), Handle("h"), {3}, *odd]}

    def use(point: Point, all, by):
        calls.append((point, all[1].sum(), all[2].name))

    def load(by):
        nodes = ["make", node("use", point="make.all[0]", all="make.all", by=by)]
        codecs = {Handle: (lambda handle: handle.name, Handle)}
        return flow(nodes, ["make -> use"], [make, use], codecs=codecs)

    load(1).run(store=tmp_path / "runs.db", run_id="old").save(tmp_path / "old.json")
    results = [load(by).run(store=tmp_path / "runs.db", reuse="old") for by in (1, 2)]
    assert [*map(reused, results)] == [["make", "use"], ["make"]]
    assert calls == [(Point(1.5), 40495500, "h")] * 2
    assert results[0].executions["use"][0].variables["all"][2].name == "h"
    loopledger.testing.replay(load(1), tmp_path / "old.json", live=["make", "use"])


@pytest.mark.parametrize("handled_by", ["iterator", "edge"])
def test_an_item_that_failed_is_tried_again(handled_by):
    def load(is_up):
        def fetch(item):
            calls.append(item)
            if item == 2 and not is_up():
                raise OSError("down")
            return item

        body = {
            "nodes": [node("fetch", item="input.item"), node("out", "response", output={"n": "fetch.result"})]
        }
        body["edges"] = [edge("fetch -> out")]
        if handled_by == "edge":
            body["edges"].append(edge("fetch -> out", on_error=True))
        each = node(
            "each", "iterator", config={"subgraph": "body", "items": "input.ns", "on_error": "collect"}
        )
        return flow([each], executors=[fetch], file={"subgraphs": {"body": body}})

    workflow = load(lambda: calls.count(2) > 1)
    first = workflow.run({"ns": [1, 2, 3]})
    second = workflow.run({"ns": [1, 2, 3]}, reuse=first)
    third = workflow.run({"ns": [1, 2, 3]}, reuse=second)
    assert (calls, second.read("each.results")) == ([1, 2, 3, 2], [{"n": 1}, {"n": 2}, {"n": 3}])
    assert (reused(second), reused(third)) == ([], ["each"])


@pytest.mark.parametrize("as_given", [str, lambda path: path])
def test_a_saved_run_is_reused_by_its_path(tmp_path, as_given):
    adding().run({"n": 0}).save(tmp_path / "run.json")
    result = adding(by=5).run({"n": 0}, reuse=as_given(tmp_path / "run.json"))
    assert (result.output, reused(result)) == ({"n": 7}, ["first", "middle"])


def test_an_unchanged_agent_that_made_up_for_a_failed_tool_does_not_call_it_again():
    def refund():
        calls.append("refund")
        if len(calls) == 1:
            raise loopledger.ToolError("try again")

    workflow = agent({"refund": refund}, [tool_call("refund"), tool_call("refund"), "done"])
    workflow.run(reuse=workflow.run())
    assert calls == ["refund", "refund"]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_step_that_recalls_what_it_got_from_deps_is_not_reused_for_other_deps(retries):
    def greet(ctx):
        if (user := ctx.recall("user")) is None:
            ctx.remember("user", user := ctx.deps)
            if user == "ann":
                raise OSError
        return {"user": user}

    handling = {"error_handling": {"retry": retries, "retry_delay_ms": 0}}
    workflow = flow([node("greet", config=handling)], [], [greet])
    earlier = workflow.run(deps="ann", check=False)
    if not retries:
        earlier = workflow.resume(through_json(earlier.checkpoint), deps="ann")
    assert earlier.read("greet.user") == "ann"
    assert workflow.run(deps="bob", reuse=earlier).read("greet.user") == "bob"
