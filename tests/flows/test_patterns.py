"""The flows in examples/patterns, with a scripted model."""

import asyncio

from builder.support import example
from loopledger.testing import Scripted

SNOWDON, BEN_NEVIS = "Snowdon is 1085 m high.", "Ben Nevis is 1345 m high."


def pattern(file, name, replies=None):
    with example("patterns", f"{file}.py") as module:
        return module[name].build(**({"providers": {"openai": Scripted(replies)}} if replies else {}))


def prompt_of(request):
    return request.messages[-1]["content"]


def test_research_searches_until_the_model_knows_enough():
    replies = [{"queries": ["Snowdon", "Ben Nevis"]}, {"queries": []}, "260 m"]
    result = pattern("research", "research", replies).run({"question": "How much higher?"})
    assert result.output == {"answer": "260 m", "facts": [SNOWDON, BEN_NEVIS]}


def test_research_takes_its_limit_from_the_input():
    replies = [{"queries": ["Snowdon"]}, "1085 m"]
    result = pattern("research", "research", replies).run({"question": "How high?", "rounds": 1})
    assert result.output["answer"] == "1085 m"


def test_the_guardrail_lets_an_answer_through():
    def reply(request):
        return {"allowed": True, "reason": ""} if request.model == "gpt-5-nano" else "1085 m"

    assert pattern("guardrail", "guarded", reply).run({"question": "Snowdon?"}).output == {"reply": "1085 m"}


def test_the_guardrail_cancels_an_agent_that_has_started():
    has_started = asyncio.Event()

    async def reply(request):
        if request.model == "gpt-5-nano":
            await has_started.wait()
            return {"allowed": False, "reason": "No mountain"}
        has_started.set()
        await asyncio.Event().wait()

    result = pattern("guardrail", "guarded", reply).run({"question": "Tea?"}, timeout=30)
    assert result.output == {"refusal": "No mountain"}


def test_the_beam_keeps_a_second_best_start_that_ends_best():
    def reply(request):
        if "Propose" in prompt_of(request):
            return {"next_steps": ["north", "east", "south"]}
        words = [word for word in prompt_of(request).split('"') if word in ("north", "east", "south")]
        return {"points": {"north": 5, "east": 4, "east south": 9}.get(" ".join(words), 0)}

    result = pattern("beam_search", "beam_search", reply).run({"problem": "Get home", "depth": 2})
    assert result.output == {"steps": ["east", "south"]}
    assert len(result.read("judge[*].points")) == 3 + 6


def test_the_recursive_search_follows_leads_to_its_depth():
    def reply(request):
        return {
            "questions": ["Snowdon", "Scafell"] if "Question: Peaks" in prompt_of(request) else ["Ben Nevis"]
        }

    workflow = pattern("recursive_search", "explore", reply)
    assert workflow.run({"question": "Peaks", "depth": 1}).output == {"result": [SNOWDON]}
    assert workflow.run({"question": "Peaks"}).output == {"result": [BEN_NEVIS, SNOWDON]}


def test_the_saga_cancels_its_bookings_only_if_the_payment_fails(capsys):
    workflow = pattern("saga", "trip")
    assert workflow.run({"balance": 1000}).output["balance"] == 140
    assert capsys.readouterr().out == ""
    failed = workflow.run({"balance": 10}, check=False)
    assert "the trip costs 860" in failed.error
    cancelled = [line.removeprefix("cancelled ") for line in capsys.readouterr().out.splitlines()]
    assert cancelled == list(failed.read("book[*].result"))[::-1] and len(cancelled) == 3
