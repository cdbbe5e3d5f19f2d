"""Prompt caching, prices that an entry or a service names, and requests that are cut off."""

import asyncio
import socket

import loopledger
import pytest
from genai_prices import Usage, calc_price
from loopledger import DefinitionError, ModelReply
from loopledger.testing import Scripted

from .flows import asking, definition
from .protocols import anthropic_reply, openai_reply
from .server import Raw, Say, fail
from .vendors import ADD, KEY, ONCE, VENDORS, calling

CLAUDES = {
    "anthropic": ("claude-opus-5-5", "cache_control"),
    "openrouter": ("anthropic/claude-sonnet-4.5", "cache_control"),
    "bedrock": (VENDORS["bedrock"][1], "cachePoint"),
}
PRICES = {"m": {"input": 2, "output": 10, "cached_input": 0.5}}


@pytest.mark.parametrize("vendor", CLAUDES)
@pytest.mark.parametrize(
    ("option", "asked"), [({}, [False, True]), ({"cache": True}, [True] * 2), ({"cache": False}, [False] * 2)]
)
def test_claude_is_asked_to_cache_from_the_second_call_on(server, vendor, option, asked):
    model, marker = CLAUDES[vendor]
    server.script(Say(calls=[("add", {"a": 1})]), "2")
    calling(server, vendor, model=model, template={"system_prompt": "Add"}, **ADD, **option).run({})
    assert [marker in request.text for request in server.requests] == asked


def test_a_service_that_caches_by_itself_is_sent_nothing_more(server):
    server.script("ok")
    asking({"base_url": server.url}, cache=True).run({})
    assert server.bodies[0].keys() == {"model", "messages"}


def with_usage(reply, **usage):
    whole = reply(Say("ok"))[0]
    return Raw(whole | {"usage": whole["usage"] | usage})


def cost_at_home(server, monkeypatch, provider, model):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
    return loopledger.Workflow(definition(provider=provider, model=model)).run().usage["cost"]


def listed(model, seller, **counts):
    usage = Usage(input_tokens=1000, output_tokens=7, **counts)
    return float(calc_price(usage, model, provider_id=seller).total_price)


def test_the_chat_apis_cache_writes_are_priced(server, monkeypatch):
    details = {"cached_tokens": 0, "cache_write_tokens": 900}
    server.script(with_usage(openai_reply, prompt_tokens=1000, prompt_tokens_details=details))
    cost = cost_at_home(server, monkeypatch, "openai", "gpt-5.6")
    assert cost == listed("gpt-5.6", "openai", cache_write_tokens=900) > listed("gpt-5.6", "openai")


def test_cache_writes_for_an_hour_cost_more(server, monkeypatch):
    written = {"cache_creation": {"ephemeral_1h_input_tokens": 900, "ephemeral_5m_input_tokens": 0}}
    counts = {"input_tokens": 100, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 900}
    server.script(with_usage(anthropic_reply, **counts, **written))
    claude = "claude-opus-5-5", "anthropic"
    cost = cost_at_home(server, monkeypatch, "anthropic", claude[0])
    assert cost == listed(*claude, cache_write_tokens=900, cache_write_1h_tokens=900)
    assert cost > listed(*claude, cache_write_tokens=900)


@pytest.mark.parametrize("kind", ["openrouter", "openai_compatible"])
def test_a_price_that_the_service_reports_wins(server, kind):
    own_key = {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}
    server.script(with_usage(openai_reply, cost=0.25), with_usage(openai_reply, cost=0.25, **own_key))
    workflow = asking({"kind": kind, "base_url": server.url, "prices": {"a/m": PRICES["m"]}}, model="a/m")
    assert [workflow.run().usage["cost"] for _ in range(2)] == [0.25, 0.75]


def test_an_entry_names_its_prices(server, provider):
    server.otherwise = "ok"
    expected = pytest.approx((8 * 2 + 3 * 0.5 + 7 * 10) / 1e6)
    assert asking(provider | {"prices": PRICES}).run().usage["cost"] == expected
    assert asking(provider, file={"providers": {"llm": {"prices": PRICES}}}).run().usage["cost"] == expected
    assert asking(provider | {"prices": PRICES}, model="other").run().usage["cost"] is None


def test_an_entrys_prices_hold_for_an_object():
    model = Scripted([ModelReply("ok", input_tokens=1_000_000, output_tokens=100_000)])
    assert asking(model, file={"providers": {"llm": {"prices": PRICES}}}).run().usage["cost"] == 3


@pytest.mark.parametrize(
    "price", [3, {"input": 1}, {"input": 1, "output": -1}, {"input": 1, "output": 1, "x": 1}]
)
def test_a_bad_price_is_refused_at_load(server, price):
    entry = {"base_url": server.url, "prices": {"m": price}}
    with pytest.raises(DefinitionError, match="`prices` of provider `llm`"):
        asking(entry)
    with pytest.raises(DefinitionError):
        asking({}, file={"providers": {"llm": entry}})


def test_a_broken_reply_makes_the_cost_unknown_and_a_refused_request_does_not(server, provider):
    retrying = {"error_handling": {"retry": 1, "retry_delay_ms": 0}}
    workflow = asking(provider | {"prices": PRICES}, stream=True, **retrying)
    server.script(fail(503), "ok", Say("half of this is lost", cut="dropped"), "ok")
    refused, broken = workflow.run(), workflow.run()
    assert (len(refused.model_calls), len(broken.model_calls)) == (2, 2)
    assert refused.usage["cost"] > 0 and broken.usage["cost"] is None
    assert broken.usage["output_tokens"] == refused.usage["output_tokens"]


def test_a_server_that_was_not_reached_costs_nothing(server, vendor):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server.url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        result = calling(server, vendor, error_handling=ONCE).run(check=False)
    assert (len(result.model_calls), result.usage["cost"]) == (1, 0)


def test_a_request_that_another_process_stops_has_its_call(tmp_path):
    async def never_answer(request):
        await asyncio.sleep(0)
        await asyncio.to_thread(store.cancel, run_id)
        await asyncio.Event().wait()

    workflow = asking(Scripted(never_answer), file={"name": "stopped"})
    with loopledger.Store(tmp_path / "runs.db") as store:
        run_id = workflow.start(store=store)
        with loopledger.Worker(store, [workflow]):
            store.wait(run_id)
        result = store.result(run_id)
    (call,) = result.model_calls
    assert (result.status, result.usage["cost"], call.cost) == ("Cancelled", None, None)
    assert "cut off" in call.error and call.messages == [{"role": "user", "content": "Hello"}]
