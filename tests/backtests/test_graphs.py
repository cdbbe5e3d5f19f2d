"""Backtests of graphs: what is called, what stands in for the rest, and each outcome."""

import datetime
import itertools
import sys

import loopledger
import pytest
from loopledger import InputError, ModelError, ResumeError, ToolError
from loopledger.testing import Scripted, tool_call
from nodes.mcp_server import Server

from .desk import MESSAGES, clean_loudly, definition, desk, load, note, noted, outcomes, row_of
from .desk import week as stored_week

GOES_ON = {"error_handling": {"on_exhausted": "continue"}}


def chain(*nodes, executors=None, model=None, output=None, **more):
    """A workflow of these nodes in a row. Each is a mapping, or an id and its variables."""
    nodes = [
        each if isinstance(each, dict) else {"id": each[0], "type": each[0], "config": {"variables": each[1]}}
        for each in nodes
    ]
    nodes.append({"id": "done", "type": "response", "config": {"output": output or {}}})
    edges = [{"from": a["id"], "to": b["id"]} for a, b in itertools.pairwise(nodes)]
    file = {"nodes": nodes, "edges": edges + more.pop("edges", []), **more}
    return loopledger.Workflow(file, executors=executors, providers={"llm": model} if model else None)


def ask(id="ask", **config):
    return {
        "id": id,
        "type": "generate",
        "config": {"provider": "llm", "model": "m", "template": "t", **config},
    }


def prompt(text):
    return {"t": {"user_prompt": text}}


@pytest.mark.parametrize("live", [(), True])
def test_an_unchanged_workflow_is_the_same_and_calls_nothing(week, live):
    report = desk().backtest(week, live=live)
    assert report.counts == {"same": 4}
    assert noted() == []
    assert report.usage["input_tokens"] == 0 and report.untested == [] and report.passed
    row = row_of(report, "a")
    assert row["before"] == row["after"] == {"reply": "paid 40 Bye", "kind": "money"}
    assert (row["node"], row["cost_before"], row["cost_after"], row["tokens"]) == (None, 0.75, 0.75, 0)


def test_only_the_model_calls_that_an_edit_reaches_are_paid(week):
    report = desk(agent="Refund 40 and say Cheers").backtest(week)
    assert outcomes(report) == {"a": "output", "b": "same", "c": "output", "d": "same"}
    assert [call[:2] for call in noted()] == [("model", "Refund 40 and say Cheers")] * 4
    row = row_of(report, "a")
    assert (row["node"], row["after"]["reply"]) == ("agent", "paid 40 Cheers")
    assert "agent: the template `agent`" in row["cause"]
    assert (row["cost_before"], row["cost_after"], row["tokens"]) == (0.75, 0.75, 30)
    assert report.usage["cost"] == 1


def test_a_larger_refund_stops_the_run_and_is_not_paid(week):
    report = desk(agent="Refund 100 and say Bye").backtest(week)
    assert report.counts == {"stopped": 2, "same": 2} and not report.passed
    assert {call[0] for call in noted()} == {"model"}
    row = row_of(report, "a")
    assert row["call"] == {
        "node": "refund",
        "before": {"order": "A1", "amount": 40},
        "after": {"order": "A1", "amount": 100},
    }
    assert (row["node"], row["after"], row["cost_after"]) == ("refund", None, None)
    assert row["cause"] == "agent: the template `agent`; it would call `refund`"


def test_naming_a_node_does_not_make_its_tools_live(week):
    new = desk(agent="Refund 100 and say Bye")
    assert new.backtest(week, live=["agent"]).counts["stopped"] == 2
    assert "refund" not in {call[0] for call in noted()}
    report = new.backtest(week, live=["refund"])
    assert sorted(call for call in noted() if call[0] != "model") == [
        ("refund", "A1", 100),
        ("refund", "C3", 100),
    ]
    assert outcomes(report) == {"a": "route", "b": "same", "c": "route", "d": "same"}


def test_naming_a_tool_does_not_make_another_with_its_executor_live(store):
    def request(verb: str, number: int):
        note(verb)

    def agent(number):
        def model(request):
            calls = [tool_call(name, number=number) for name in ("read", "pay")]
            return "done" if request.messages[-1]["role"] == "tool" else calls

        tools = [{"name": v, "ref": "request", "variables": {"verb": {"value": v}}} for v in ("read", "pay")]
        return chain(
            ask(tools=tools), executors=[request], model=Scripted(model), templates=prompt(f"Do {number}")
        )

    agent(1).run(store=store)
    noted()
    with pytest.raises(InputError, match="is also the tool `pay`"):
        agent(2).backtest(store.select(), live=["read"])
    assert noted() == []
    for live in ["read", "pay"], ["request"]:
        agent(2).backtest(store.select(), live=live)
        assert sorted(noted()) == [("pay",), ("read",)]


@pytest.mark.parametrize(
    "edit",
    [
        lambda: desk(sort="Sort by late"),
        lambda: desk(agent="Refund 7 and say Cheers"),
        lambda: load(definition(text="clean.text"), clean=clean_loudly),
    ],
)
def test_with_everything_live_each_output_is_that_of_a_fresh_run(week, edit):
    report = edit().backtest(week, live=True)
    assert {row["run_id"]: row["after"] for row in report.rows()} == {
        id: edit().run({"message": message}).output for id, message in MESSAGES.items()
    }
    assert set(report.counts) - {"same"}


def test_another_route_shows_where_it_branched_off(week):
    report = desk(sort="Sort by late").backtest(week, live=["archive"])
    assert outcomes(report) == {"a": "route", "b": "same", "c": "same", "d": "stopped"}
    assert {row_of(report, id)["node"] for id in "ad"} == {"sort"}
    assert row_of(report, "d")["call"] == {
        "node": "refund",
        "before": None,
        "after": {"order": "D4", "amount": 40},
    }
    assert (row_of(report, "a")["cost_before"], row_of(report, "a")["cost_after"]) == (0.75, 0.25)


def test_changed_code_that_is_not_live_is_untested(week, store):
    new = load(definition(text="clean.text"), clean=clean_loudly)
    report = new.backtest(week, name="blind")
    assert report.untested == ["clean"] and noted() == []
    assert row_of(report, "b")["after"]["text"] == "B2 hello"

    # Neither a later backtest nor `reuse` may take the old outcome for one of the new code.
    assert new.backtest(store.select(backtest="blind")).untested == ["clean"]
    again = new.backtest(store.select(backtest="blind"), live=["clean"])
    assert again.untested == [] and again.counts == {"same": 3, "output": 1}
    stand_in = store.result(row_of(report, "b")["backtest_run_id"])
    assert new.run({"message": "B2 hello"}, reuse=stand_in).output["text"] == "B2 HELLO"


def test_token_counts_and_prompts_alone_are_no_difference(store):
    def counting(text):
        output = {"reply": "ask.output", "all": "ask[-1]", "said": "ask._messages", "usage": "ask._usage"}
        output["tokens"] = "ask._usage.input_tokens"
        return chain(ask(), model=Scripted(lambda request: "Yes"), templates=prompt(text), output=output)

    counting("Well?").run(store=store)
    [row] = counting("Well, what do you say?").backtest(store.select()).rows()
    assert row["before"] != row["after"] and row["outcome"] == "same"


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_messages_that_a_workflow_makes_are_its_output(store, role):
    def writing(text):
        def wrap(line):
            return {"dialogue": [{"role": role, "content": "Hi", "note": line}]}

        return chain(
            ask(),
            ("wrap", {"line": "ask.output"}),
            executors=[wrap],
            model=Scripted(lambda request: request.messages[0]["content"]),
            templates=prompt(text),
            output={"dialogue": "wrap.dialogue"},
        )

    writing("one").run(store=store)
    assert writing("two").backtest(store.select(), live=True).counts == {"output": 1}


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        10**5000,
        b"\xff",
        "\ud83d",
        {(1, 2): {3}},
        datetime.timedelta(1),
        [{"role": "assistant", "content": None, "tool_calls": None}],
        [{"role": ["admin"], "content": 1}],
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_can_be_compared_and_shown(store, tmp_path, value):
    def passing(field):
        variables = {"x": f"input.{field}"}
        return chain(("same", variables), executors={"same": lambda x: {"x": x}}, output={"x": "same.x"})

    passing("a").run({"a": value, "b": [value, 1]}, store=store)
    for live, outcome in ((), "stopped"), (True, "output"):
        report = passing("b").backtest(store.select(), live=live, name=outcome)
        assert [row["outcome"] for row in report.rows()] == [outcome]
        report.save(tmp_path / "report.html")


def test_a_call_is_found_wherever_it_stood_and_serves_once(store):
    numbers = itertools.count()

    def sending(items):
        each = {"items": {"value": items}, "subgraph": "one"}
        one = {
            "nodes": [
                {"id": "send", "type": "send", "config": {"variables": {"to": "input.item.to"}}},
                {"id": "sent", "type": "response", "config": {"output": {"id": "send.result"}}},
            ],
            "edges": [{"from": "send", "to": "sent"}],
        }
        return chain(
            {"id": "each", "type": "iterator", "config": each},
            executors={"send": lambda to: f"{to}{next(numbers)}"},
            subgraphs={"one": one},
            output={"sent": "each.results"},
        )

    sending([{"to": "a"}, {"to": "b"}, {"to": "a"}]).run(store=store)
    [row] = sending([{"to": to, "new": True} for to in "baa"]).backtest(store.select()).rows()
    assert sorted(each["id"] for each in row["after"]["sent"]) == ["a0", "a2", "b1"]
    assert row["after"]["sent"][0] == {"id": "b1"}
    [row] = sending([{"to": "b"}, {"to": "b"}]).backtest(store.select()).rows()
    assert (row["outcome"], row["call"]["after"]) == ("stopped", {"to": "b"})
    assert next(numbers) == 3


def test_a_checkpoint_gets_the_answer_to_an_equal_question_and_nobody_is_asked(store):
    def reviewing(text):
        question = {"id": "review", "type": "checkpoint", "config": {"output": {"draft": "ask.output"}}}
        model = Scripted(lambda request: request.messages[0]["content"].split()[0])
        return chain(ask(), question, model=model, templates=prompt(text), output={"ok": "review.ok"})

    old = reviewing("Hello there")
    old.resume(old.run(store=store), {"ok": True})
    [row] = reviewing("Hello you").backtest(store.select(), live=True).rows()
    assert (row["outcome"], row["after"]) == ("same", {"ok": True})
    [row] = reviewing("Hi").backtest(store.select(), live=True, name="hi").rows()
    assert row["call"] == {"node": "review", "before": {"draft": "Hello"}, "after": {"draft": "Hi"}}
    assert store.pending() == [] and store.result(row["backtest_run_id"]).pending == []
    with pytest.raises(InputError, match="asks nobody"):
        old.backtest(store.select(), live=["review"])


def test_waits_do_not_sleep(store):
    def waiting(seconds):
        return chain({"id": "nap", "type": "wait", "config": {"seconds": seconds}})

    waiting(0).run(store=store)
    assert waiting(1e6).backtest(store.select(), timeout=60).counts == {"same": 1}


def test_a_failure_is_an_outcome_too(store, caplog):
    def pay(amount: int):
        note("pay")
        raise ToolError("no funds") if amount == 1 else OSError("down")

    def paying(text):
        def model(request):
            told = [each["content"] for each in request.messages if each["role"] == "tool"]
            return " ".join(told) or [tool_call("pay", amount=1), tool_call("pay", amount=2)]

        return chain(
            {"id": "try", "type": "pay", "config": {"variables": {"amount": {"value": 2}}, **GOES_ON}},
            ask(tools=[{"name": "pay", "ref": "pay"}]),
            executors={"pay": pay},
            model=Scripted(model),
            templates=prompt(text),
            output={"said": "ask.output", "why": "try._error_message"},
        )

    assert "no funds" in paying("Pay").run(store=store).output["said"]
    noted()
    caplog.clear()
    assert paying("Pay now").backtest(store.select(), name="first").counts == {"same": 1}
    assert paying("Pay at once").backtest(store.select(backtest="first")).counts == {"same": 1}
    assert noted() == [] and caplog.text == ""
    [row] = [row for row in store.select(backtest="first").summary() if row["node"] == "pay"]
    assert (row["calls"], row["failures"]) == (0, 2)


@pytest.mark.parametrize("live", [(), True])
@pytest.mark.parametrize("retries", [0, 1, 2])
def test_a_tool_that_fails_its_node_does_so_as_often_as_it_did(store, retries, live):
    def pay():
        note("pay")
        raise OSError("down")

    def paying(text):
        handling = {"on_exhausted": "continue", "retry": retries, "retry_delay_ms": 1}
        node = ask(tools=[{"name": "pay", "ref": "pay", "on_error": "fail"}], error_handling=handling)
        model = Scripted(lambda request: tool_call("pay"))
        return chain(node, executors=[pay], model=model, templates=prompt(text), output={"e": "ask._error"})

    paying("Pay").run(store=store)
    calls = noted()
    assert paying("Pay now").backtest(store.select(), live=live).counts == {"same": 1}
    assert len(calls) == retries + 1 and noted() == (calls if live else [])


def test_a_model_that_failed_is_not_asked_again_unless_something_changed(store):
    model = Scripted([ModelError("down"), "fine"])

    def asking(text):
        node = ask(**GOES_ON)
        return chain(node, model=model, templates=prompt(text), output={"all": "ask[-1]"})

    asking("Hi").run(store=store)
    assert asking("Hi").backtest(store.select()).counts == {"same": 1} and len(model.requests) == 1
    assert asking("Ho").backtest(store.select()).counts == {"output": 1}


def test_a_run_that_the_change_breaks_has_failed(week):
    file = definition()
    file["nodes"][3]["config"]["variables"]["kind"] = "sort.no_such_field"
    report = load(file).backtest(week)
    assert outcomes(report) == {"a": "same", "b": "failed", "c": "same", "d": "failed"}
    assert row_of(report, "b")["node"] == "archive" and "no_such_field" in row_of(report, "b")["error"]
    assert f"The first error: {row_of(report, 'd')['error']}" in str(report)
    stricter = definition() | {"input": {"fields": [{"name": "user", "type": "string", "required": True}]}}
    assert all("`user`" in row["error"] for row in load(stricter).backtest(week).rows())
    assert noted() == []


@pytest.fixture
def mcp():
    with Server().running() as server:
        yield server


def test_an_mcp_server_is_reached_only_if_it_is_live(mcp, store):
    def adding(b, text="Add"):
        def model(request):
            last = request.messages[-1]
            return (
                last["content"]
                if last["role"] == "tool"
                else tool_call("add", a=1, b=int(last["content"][-1]))
            )

        direct = {"server": "test", "tool": "add", "variables": {"a": {"value": 2}, "b": {"value": 2}}}
        return chain(
            {"id": "direct", "type": "mcp", "config": direct},
            {"id": "found", "type": "mcp_tools", "config": {"server": "test"}},
            ask(mcp_tool_sets=["found"]),
            model=Scripted(model),
            templates=prompt(f"{text} {b}"),
            mcp_servers={"test": {"url": mcp.url}},
            output={"sum": "ask.output"},
        )

    adding(2).run(store=store)
    served = len(mcp.requests)
    assert adding(2, "Please add").backtest(store.select()).counts == {"same": 1}
    [row] = adding(3).backtest(store.select(), live=["ask", "found"]).rows()
    assert row["call"] == {"node": "add", "before": {"a": 1, "b": 2}, "after": {"a": 1, "b": 3}}
    assert adding(3).backtest(store.select(), live=True, dry_run=True).counts == {"affected": 1}
    assert len(mcp.requests) == served
    for live in (["test"], ["add"], True):
        [row] = adding(3).backtest(store.select(), live=live).rows()
        assert (row["outcome"], row["after"]) == ("route", {"sum": "4"})


def test_an_mcp_servers_command_is_not_started(mcp, store, tmp_path):
    def adding(server, b):
        call = {"server": "test", "tool": "add", "variables": {"a": {"value": 2}, "b": {"value": b}}}
        return loopledger.Workflow(
            {"nodes": [{"id": "add", "type": "mcp", "config": call}]}, mcp_servers={"test": server}
        )

    adding({"url": mcp.url}, 2).run(store=store)
    command = {"command": [sys.executable, "-c", f"open({str(tmp_path / 'started')!r}, 'w')"]}
    assert adding(command, 2).backtest(store.select()).counts == {"same": 1}
    assert adding(command, 3).backtest(store.select()).counts == {"stopped": 1}
    assert not (tmp_path / "started").exists()
    assert adding(command, 3).backtest(store.select(), live=True).counts == {"failed": 1}
    assert (tmp_path / "started").exists()


def test_a_turn_of_a_chat_runs_on_the_history_that_it_had(store):
    def chatting(sign):
        def model(request):
            return f"{request.messages[0]['content']} {[each['content'] for each in request.messages[1:]]}"

        templates = {"t": {"system_prompt": sign, "user_prompt": ""}}
        node = ask(messages="input.messages")
        return chain(
            node, model=Scripted(model), templates=templates, output={"reply": "ask.output"}, name="chat"
        )

    session = chatting("old").as_agent().session(store=store, id="c")
    session.send("one")
    session.send("two")
    messages = session.messages
    report = chatting("new").backtest(session.turns, name="new")
    assert sorted(row["after"]["reply"] for row in report.rows()) == [
        """new ['one', "old ['one']", 'two']""",
        "new ['one']",
    ]
    assert session.messages == messages and len(session.turns) == 2
    assert chatting("new").backtest(store.select(backtest="new")).counts == {"same": 2}


def test_live_steps_get_the_deps_and_their_instances(store):
    class Counter(loopledger.ResettableExecutor):
        def __init__(self, name):
            self.name = name

        def __call__(self, ctx):
            note("call", self.name, ctx.deps)

        def reset(self):
            note("reset", self.name)

    workflow = chain(("one", {}), ("two", {}), executors={"one": Counter("one"), "two": Counter("two")})
    workflow.run(store=store, deps="real")
    noted()
    assert workflow.backtest(store.select(), live="two", deps="sandbox").counts == {"same": 1}
    assert noted() == [("call", "two", "sandbox"), ("reset", "two")]


def test_a_reused_record_shows_as_reused(week, store):
    report = desk(agent="Refund 40 and say Cheers").backtest(week, name="cheers")
    result = store.result(row_of(report, "a")["backtest_run_id"])
    assert [result.executions[id][0].reused for id in ("clean", "sort", "agent")] == [True, True, False]
    nodes = {row["node"]: row for row in store.select(backtest="cheers").summary()}
    assert (nodes["refund"]["calls"], nodes["refund"]["reused"], nodes["refund"]["median_ms"]) == (0, 2, None)


def test_no_way_leads_from_a_backtests_run_to_real_calls(week, store):
    new = desk(agent="Refund 100 and say Bye")
    run_id = row_of(new.backtest(week, name="more"), "a")["backtest_run_id"]
    noted()
    result = store.result(run_id)
    text = loopledger.Checkpoint.from_json(result.checkpoint.to_json())
    for origin, options in (
        (run_id, {"store": store}),
        (result, {}),
        (text, {}),
        (text, {"store": store, "run_id": "fresh"}),
        (result.rewind(result.executions["sort"][0].short_id), {}),
    ):
        with pytest.raises(ResumeError, match="backtest"):
            new.resume(origin, **options)
    assert noted() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"live": ["refnud"]}, "did you mean `refund`"),
        ({"live": 3}, "`live` must be a list of names"),
        ({"score": len}, "`score` maps names to functions"),
        ({"score": {"cost": len}}, "another name"),
        ({"name": ""}, "`name`"),
        ({"dry_run": "no"}, "`dry_run` is True or False"),
        ({"workers": 0}, "`workers`"),
        ({"timeout": -1}, "`timeout`"),
    ],
)
def test_bad_options_are_refused_at_once(week, store, options, message):
    with pytest.raises(InputError, match=message):
        desk().backtest(week, **{"name": "bad"} | options)
    assert store.backtests() == []


def test_a_backtest_of_no_run_has_not_passed(store, week):
    assert not desk().backtest(store.select(workflow="dsek")).passed


def test_only_stored_runs_can_be_backtested(store):
    stored_week(store)
    with pytest.raises(InputError, match=r"store\.select"):
        desk().backtest(store.runs())
