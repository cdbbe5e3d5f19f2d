"""What a run has spent, and the record of each model call."""

import asyncio
import json
import pickle

import loopledger
import pytest
from genai_prices import Usage, calc_price
from loopledger import ModelError, ModelReply, RunFailed
from loopledger.testing import Scripted, tool_call

from .flows import asking, command, definition

SYSTEM = "You answer for the Lindholm ferry company, briefly and in the customer's language. " * 4
GPT = {"provider": "openai", "model": "gpt-5-mini"}


def price(model, seller, input=1000, output=100, cached=0):
    usage = Usage(input_tokens=input, output_tokens=output, cache_read_tokens=cached)
    return float(calc_price(usage, model, provider_id=seller).total_price)


def paid(text="ok", **more):
    return ModelReply(text, input_tokens=1000, output_tokens=100, **more)


def timetable(port: str) -> str:
    """Tell when the ferries leave a port, on working days and at weekends, and what a ticket costs."""
    return "hourly"


def ferry(providers, rounds=1, **config):
    flow = definition(
        "When?",
        template={"system_prompt": SYSTEM, "config": {"temperature": 0.5}},
        tools=[{"name": "timetable", "ref": "timetable"}],
        file={"name": "ferry", "edges": [{"from": "ask", "to": "ask", "max_iterations": rounds - 1}]},
        **GPT | config,
    )
    return loopledger.Workflow(flow, executors=[timetable], providers=providers)


def test_usage_has_the_cost_of_each_model():
    providers = {
        "openai": Scripted([paid(cached_tokens=600), ModelError("overloaded", status=400)]),
        "anthropic": Scripted([paid()]),
    }
    result = ferry(providers, 2, fallbacks=[{"provider": "anthropic", "model": "claude-haiku-4-5"}]).run()
    gpt, claude = price("gpt-5-mini", "openai", cached=600), price("claude-haiku-4-5", "anthropic")
    assert 0 < gpt < price("gpt-5-mini", "openai")
    tokens = {"input_tokens": 1000, "output_tokens": 100}
    assert result.usage == {
        "input_tokens": 2000,
        "output_tokens": 200,
        "cached_tokens": 600,
        "cost": pytest.approx(gpt + claude),
        "by_model": {
            "gpt-5-mini": tokens | {"cached_tokens": 600, "cost": gpt},
            "claude-haiku-4-5": tokens | {"cached_tokens": 0, "cost": claude},
        },
    }
    assert [(call.key, call.provider, call.cost, call.error) for call in result.model_calls] == [
        ("ask[0]", "openai", gpt, None),
        ("ask[1]", "openai", None, "overloaded"),
        ("ask[1]", "anthropic", claude, None),
    ]
    assert pickle.loads(pickle.dumps(result)).usage == result.usage


def test_one_unknown_price_makes_the_sum_unknown():
    providers = {"openai": Scripted([paid(), ModelError("no")]), "own": Scripted([paid()])}
    usage = ferry(providers, 2, fallbacks=[{"provider": "own", "model": "mine"}]).run().usage
    assert usage["cost"] is usage["by_model"]["mine"]["cost"] is None
    assert usage["by_model"]["gpt-5-mini"]["cost"] > 0


def test_a_deployment_is_priced_as_the_model_that_answered():
    result = ferry({"azure": Scripted([paid(model="gpt-4o")])}, provider="azure", model="prod-7").run()
    assert result.usage["by_model"]["prod-7"]["cost"] == price("gpt-4o", "azure")


def test_a_service_has_its_prices_only_at_its_own_url(server, monkeypatch):
    entry = {"base_url": server.url, "api_key": "sk-0123456789abcdef"}
    server.script("ok", "ok")
    assert ferry({"openai": entry}).run().usage["cost"] is None
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    usage = ferry({"openai": {"api_key": entry["api_key"]}}).run().usage
    assert usage["cost"] == price("gpt-5-mini", "openai", 11, 7, usage["cached_tokens"])


def test_a_provider_or_an_executor_may_name_its_cost():
    assert asking(Scripted([paid(cost=0.25)])).run().usage["cost"] == 0.25

    def embed(ctx):
        ctx.add_usage(40, 0, model="embedder", cost=0.5)
        with pytest.raises(ValueError, match="at least 0"):
            ctx.add_usage(1, 1, cost=float("nan"))

    result = loopledger.Workflow({"nodes": [{"id": "embed", "type": "embed"}]}, executors=[embed]).run()
    assert (result.usage["cost"], list(result.usage["by_model"]), result.model_calls) == (
        0.5,
        ["embedder"],
        [],
    )


def test_a_rewound_run_counts_only_what_it_spends():
    workflow = ferry({"openai": Scripted(lambda _: paid())}, 3)
    first = workflow.run()
    again = workflow.resume(first.rewind(first.executions["ask"][2].short_id), token_budget=2000)
    assert (first.usage["input_tokens"], again.usage["input_tokens"]) == (3000, 1000)
    assert [call.key for call in again.model_calls] == ["ask[2]"]


def test_a_batch_sums_the_costs():
    batch = ferry({"openai": Scripted(lambda _: paid())}).map([{}] * 3)
    assert len(list(batch)) == 3
    total = pytest.approx(3 * price("gpt-5-mini", "openai"))
    assert batch.usage["cost"] == total
    assert batch.usage["by_model"]["gpt-5-mini"]["cost"] == total


def test_each_call_is_recorded_as_it_was_sent():
    model = Scripted([tool_call("timetable", port="Visby"), "Hourly."])
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hej"}]
    calls = ferry({"openai": model}, messages="input.chat").run({"chat": chat}).model_calls
    assert [(call.earlier, len(call.messages)) for call in calls] == [(2, 1), (3, 2)]
    for call, request in zip(calls, model.requests, strict=True):
        assert (call.model, call.settings, call.system) == ("gpt-5-mini", {"temperature": 0.5}, SYSTEM)
        assert (call.tools, call.messages) == (request.tools, request.messages[1 + call.earlier :])


def test_each_text_is_kept_once_through_a_resume(tmp_path):
    replies = [paid()] * 20 + [ModelError("down")] + [paid()] * 20
    workflow = ferry({"openai": Scripted(replies)}, 40)
    with loopledger.Store(tmp_path / "runs.db") as store:
        failed = workflow.run(store=store, check=False)
        assert failed.checkpoint.to_json().count("Lindholm") == 4
        done = workflow.resume(failed.run_id, store=store)
        stored = store.result(done.run_id)
        assert len(stored.model_calls) == 41
        assert (stored.model_calls, stored.usage) == (done.model_calls, done.usage)
    assert (tmp_path / "runs.db").read_bytes().count(b"what a ticket costs") == 1
    text = done.to_json()
    assert (text.count("Lindholm"), text.count("what a ticket costs")) == (4, 1)
    data = json.loads(text)
    assert data["model_call_parts"][data["model_calls"][-1]["system"]] == SYSTEM


def test_a_foreign_exception_is_recorded_without_its_text():
    providers = {"openai": Scripted([OSError("token=hunter2")]), "own": Scripted(["ok"])}
    result = ferry(providers, fallbacks=[{"provider": "own"}]).run()
    assert result.model_calls[0].error == "OSError"
    assert "hunter2" not in result.to_json()


def test_a_call_that_timed_out_is_recorded():
    class Silent:
        async def complete(self, request, on_token):
            if not hasattr(self, "was_asked"):
                self.was_asked = True
                await asyncio.Event().wait()
            return paid()

    handling = {"timeout_ms": 500, "retry": 5, "retry_delay_ms": 50}
    result = ferry({"openai": Silent()}, error_handling=handling).run()
    assert {call.error for call in result.model_calls} == {"the request was cut off before its reply", None}
    assert result.usage["cost"] is None


def test_show_gives_each_call_and_its_cost(tmp_path):
    model = Scripted([tool_call("timetable", port="Visby")._replace(input_tokens=1000, output_tokens=100)])
    with pytest.raises(RunFailed):
        ferry({"openai": model}).run(store=tmp_path / "runs.db")
    assert (
        "gpt-5-mini: 1,000 tokens in, 100 out, $0.00045"
        in command(tmp_path, "show", "--store", "runs.db").stdout
    )
    shown = command(tmp_path, "show", "--calls", "--store", "runs.db").stdout
    assert "1. ask[0]  openai/gpt-5-mini: 1,000 tokens in, 100 out, $0.00045" in shown
    assert "2. ask[0]  openai/gpt-5-mini failed: Scripted has no reply left" in shown
    for part in (SYSTEM.strip(), "system: as in call 1", "user: When?", "tool: hourly", '"temperature": 0.5'):
        assert shown.count(part) == 1
