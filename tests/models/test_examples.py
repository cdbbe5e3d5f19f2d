"""The examples that call a model, run by the command line as their first lines say."""

import json
import runpy

import pytest
from loopledger.testing import Scripted, tool_call

from .flows import EXAMPLES, command, run_example, support
from .server import ModelServer, Say, fail


def test_think(server, tmp_path):
    server.script(*({"thought": f"step {n}", "needs_more": n < 2} for n in range(3)), "Fifteen minutes.")
    finished = run_example("think", server.url, tmp_path)
    assert json.loads(finished.stdout) == {
        "answer": "Fifteen minutes.",
        "thoughts": ["step 0", "step 1", "step 2"],
    }
    assert "- step 0\n- step 1\nTake" in server.bodies[2]["messages"][-1]["content"]


def test_agent(server, tmp_path):
    server.script(
        Say(calls=[("find_order", {"order_id": "A17"})]),
        Say(calls=[("request_refund", {"order_id": "A17", "amount": 24.5})]),
        "Your refund is on its way.",
    )
    assert run_example("agent", server.url, tmp_path).returncode == 3
    finished = command(tmp_path, "resume", "-a", "approved=true", "--provider", f"llm={server.url}")
    assert json.loads(finished.stdout) == {"reply": "Your refund is on its way."}
    order, decision = (json.loads(m["content"]) for m in server.bodies[2]["messages"] if m["role"] == "tool")
    assert (order["item"], decision) == ("teapot", {"approved": True})


def test_summarize(server, tmp_path):
    def first_words(request):
        return " / ".join(line.split()[0] for line in request.body["messages"][-1]["content"].splitlines())

    server.otherwise = first_words
    finished = run_example(
        "summarize", server.url, tmp_path, "-i", f"folder={EXAMPLES / 'summarize/documents'}"
    )
    output = json.loads(finished.stdout)
    assert output["overview"] == "friday.txt: / monday.txt: / wednesday.txt:"
    assert [item["summary"].split()[0] for item in output["summaries"]] == ["Order", "Checkout", "Search"]


@pytest.mark.slow
def test_support(server, tmp_path):
    server.script(
        {"desk": "billing"},
        Say(calls=[("to_delivery", {})]),
        Say(calls=[("my_orders", {})]),
        Say(calls=[("track", {"parcel": "P-100"})]),
        fail(400),
        {"desk": "billing"},
        Say(calls=[("refund", {"order_id": "A17", "said": "I insist"})]),
        "You get 24.50 back.",
    )
    with ModelServer() as backup:
        backup.script("It came on Monday.")
        urls = "--url", server.url, "--backup-url", backup.url
        assert support(tmp_path, "Where is my teapot?\n", *urls) == ["It came on Monday."]
        orders, parcel = (each["content"] for each in backup.bodies[0]["messages"] if each["role"] == "tool")
        assert (list(json.loads(orders)["orders"]), parcel) == (["A17"], "delivered on Monday")

        assert support(tmp_path, "It is broken.\n", *urls) == ["One moment: a manager has to look at that."]
        assert "delivered on Monday" in json.dumps(server.bodies[-1]["messages"])
        assert "It is broken." in command(tmp_path, "pending", "--store", "support.db").stdout
        assert support(tmp_path, "", "--manager", "approve", *urls) == ["You get 24.50 back."]
    assert server.bodies[-1]["messages"][-1]["content"] == "refunded 24.50"


def test_supports_specialists_do_not_hand_off_for_ever():
    steps = runpy.run_path(str(EXAMPLES / "support/steps.py"))
    model = Scripted([{"desk": "delivery"}, *map(tool_call, ["to_billing", "to_delivery", "to_billing"])])
    session = steps["load"]({"llm": model, "backup": Scripted([])}).as_agent().session()
    session.send("What is the time?", deps=steps["Customer"]("bob"))
    assert session.reply.startswith("Sorry")
