"""Chats that are longer than their model's context window."""

import json
import re

import loopledger
import pytest
from loopledger import ModelError, RunFailed, Worker
from loopledger.testing import Scripted, replay, tool_call

from .server import Raw, Say, fail
from .test_chats import DEADLINE, PNG, reopened, said  # noqa: F401

# ruff: noqa: F811

WINDOW = 6000  # characters


def definition(messages="input.messages", **config):
    config = {"provider": "llm", "model": "m", "messages": messages, **config}
    talk = {
        "id": "talk",
        "type": "generate",
        "config": config | {"tools": [{"name": "orders", "ref": "orders"}]},
    }
    done = {"id": "done", "type": "response", "config": {"output": {"reply": "talk.output"}}}
    return {"name": "talk", "nodes": [talk, done], "edges": [{"from": "talk", "to": "done"}]}


class Small:
    """A model with a small window. Its summaries name the first and the last of the turns that they cover."""

    def __init__(self, window=WINDOW):
        self.window, self.answered, self.summarized, self.refused, self.is_down = window, [], [], 0, False

    def reply(self, messages):
        if len(json.dumps(messages)) > self.window:
            self.refused += 1
            return None
        last = messages[-1]["content"]
        if "You write the summary" in messages[0]["content"]:
            self.summarized += map(int, re.findall(r"user: turn (\d+)", last))
            numbers = re.findall(r"(?:turn|from|to) (\d+)", last) or ["none"]
            return f"from {numbers[0]} to {numbers[-1]}"
        if self.is_down:
            raise ModelError("the model is down")
        self.answered.append(messages)
        return tool_call("orders") if last == "orders" else "ok"

    def __call__(self, request):
        return self.reply(request.messages) or ModelError("too long", too_long=True)

    def workflow(self, text=None, provider=None, **config):
        providers = {"llm": provider or Scripted(self), "big": Scripted(lambda request: "big")}
        executors = {"orders": lambda: "first " + "x" * 50_000 + " last"}
        return loopledger.Workflow(text or definition(**config), executors=executors, providers=providers)

    def last(self):
        return [each["content"] for each in self.answered[-1]]


def turn(number):
    return f"turn {number} " + "and so on " * 20


def chat_of(count):
    pairs = (
        [{"role": "user", "content": turn(n)}, {"role": "assistant", "content": "ok"}] for n in range(count)
    )
    return [message for pair in pairs for message in pair][:-1]


def session_with(agent, count):
    messages = [*chat_of(count), {"role": "assistant", "content": "ok"}]
    return agent.session(json.dumps({"format": 2, "messages": messages, "waiting": []}))


def test_a_large_result_is_cut_before_any_turn_is_left_out(reopened):
    model = Small()
    session = reopened(model.workflow().as_agent())
    assert session.send("hello").read("talk._trimmed") is None
    with pytest.raises(RunFailed, match="too long"):
        session.send("orders")
    assert session.send("well?").read("talk._trimmed") is True
    hello, _, orders, _, result, _ = model.last()
    assert (hello, orders) == ("hello", "orders")
    assert re.fullmatch(r"first x+\n\[\.\.\. cut here: \d+ characters are left out \.\.\.\]\nx+ last", result)


def test_the_oldest_turns_are_left_out_and_the_user_still_has_them():
    model = Small()
    session = session_with(model.workflow().as_agent(), 100)
    session.send("now")
    assert (model.last()[-3:], model.last()[0].startswith("turn ")) == ([turn(99), "ok", "now"], True)
    assert (len(model.last()) > 20, len(said(session))) == (True, 202)


def test_a_message_that_is_too_long_fails_only_its_own_turn():
    for summarize in (False, True):
        session = Small().workflow(summarize=summarize).as_agent().session()
        texts = "hello", "x" * 50_000, "hello"
        assert [session.send(text, check=False).status for text in texts] == ["Success", "Error", "Success"]


@pytest.mark.parametrize("length", [WINDOW + 500, 100 * WINDOW])
@pytest.mark.parametrize("config", [{}, {"max_context_tokens": 1500}])
def test_a_message_that_is_too_long_does_not_push_out_the_turns_before_it(length, config):
    model = Small()
    session = session_with(model.workflow(**config).as_agent(), 10)
    assert session.send("x" * length, check=False).status == "Error"
    session.send("now")
    *earlier, long, _ = model.last()
    assert (earlier[-4:], "cut here" in long) == ([turn(8), "ok", turn(9), "ok"], True)


def test_an_image_that_the_model_refuses_fails_only_its_own_turn():
    def text_only(request):
        is_text = all(isinstance(message["content"], str) for message in request.messages)
        return request.messages[0]["content"] if is_text else ModelError("no images", status=400)

    session = Small().workflow(provider=Scripted(text_only)).as_agent().session()
    assert session.send(["Look!", PNG], check=False).status == "Error"
    assert session.send("Well?").read("talk._trimmed")
    assert session.reply == "Look!\n[cut here: an image or a file is left out]"


@pytest.mark.parametrize("text", ["filtered", "refused", "half an emoji \ud83d"], ids=ascii)
@pytest.mark.parametrize("config", [{}, {"fallbacks": [{"provider": "llm", "model": "other"}]}])
def test_a_text_that_the_service_refuses_fails_only_its_own_turn(server, provider, text, config):
    def reply(request):
        if "filtered" in request.text:
            return fail(400, "the prompt is against the content policy")
        return Say("No.", stop="refusal") if "refused" in request.text else "ok"

    server.otherwise = reply
    session = Small().workflow(provider=provider, **config).as_agent().session()
    results = [session.send(each, check=False) for each in ("I am Ann", text, "well?", "so?")]
    assert [result.status for result in results] == ["Success", "Error", "Success", "Success"]
    assert all(each in server.requests[-1].text for each in ("I am Ann", "got no reply", "well?"))
    assert (results[-1].read("talk._trimmed"), said(session)[2]) == (True, text)


def filtering(model, word):
    return Scripted(lambda r: ModelError("filtered", status=400) if word in str(r.messages) else model(r))


def test_a_result_that_the_service_refuses_is_withheld_and_its_call_is_not():
    model = Small()
    session = model.workflow(provider=filtering(model, "first x")).as_agent().session()
    assert [session.send(text, check=False).status for text in ("orders", "well?")] == ["Error", "Success"]
    asked, call, result, _ = model.answered[-1]
    assert (asked["content"], call["tool_calls"][0]["function"]["name"]) == ("orders", "orders")
    assert "The call was made" in result["content"]


@pytest.mark.parametrize("config", [{}, {"max_context_tokens": 1200}])
def test_a_refused_text_does_not_stop_the_summaries(config):
    model = Small()
    session = model.workflow(provider=filtering(model, "rude"), summarize=True, **config).as_agent().session()
    assert session.send("rude", check=False).status == "Error"
    for number in range(40):
        session.send(turn(number))
    assert (model.summarized, len(model.summarized) > 10) == (list(range(len(model.summarized))), True)


@pytest.mark.parametrize(("status", "requests"), [(400, 3), (401, 2), (None, 2)])
def test_only_a_refusal_is_asked_again_and_only_once(status, requests):
    model = Scripted(lambda request: ModelError("no", status=status))
    session = Small().workflow(provider=model).as_agent().session()
    assert [session.send(text, check=False).status for text in ("one", "two")] == ["Error", "Error"]
    assert len(model.requests) == requests


def test_a_fallback_that_takes_the_whole_chat_gets_it():
    agent = Small().workflow(fallbacks=[{"provider": "big", "model": "m"}]).as_agent()
    result = session_with(agent, 100).send("now")
    assert (result.output, result.read("talk._trimmed")) == ({"reply": "big"}, None)


def test_messages_that_are_no_chat_are_shortened_only_if_the_node_says_so():
    model, input = Small(), {"chat": [{"role": "system", "content": "Be brief."}, *chat_of(100)]}
    with pytest.raises(RunFailed, match="too long"):
        model.workflow(messages="input.chat").run(input)
    result = model.workflow(messages="input.chat", max_context_tokens=1000).run(input)
    assert (result.read("talk._trimmed"), model.refused, model.last()[0]) == (True, 1, "Be brief.")
    assert 2000 < len("".join(model.last())) < 3000


def test_max_context_tokens_cuts_this_turns_results_too():
    model = Small()
    session = session_with(model.workflow(max_context_tokens=1500).as_agent(), 3)
    assert session.send("orders").read("talk._trimmed")
    assert (model.refused, model.last()[0], "cut here" in model.last()[-1]) == (0, turn(0), True)


@pytest.mark.parametrize(
    "config", [{}, {"max_context_tokens": 1200}, {"max_context_tokens": 900, "max_messages": 30}]
)
def test_each_turn_is_summarised_once_and_later_turns_start_from_that(reopened, config):
    model = Small()
    agent = model.workflow(summarize=True, stream=True, **config).as_agent()
    session = reopened(agent)
    for number in range(80):
        with session.stream(turn(number), kinds=["token"]) as events:
            assert [event.data for event in events] == ["ok"]
        session = reopened(agent, session)
    last = model.summarized[-1]
    assert (model.summarized, last > 50) == (list(range(last + 1)), True)
    summary, _, next_turn, *_ = model.last()
    assert (summary.endswith(f"from 0 to {last}"), next_turn) == (True, turn(last + 1))
    assert (len(events.result.read("input.messages")) < 60, len(said(session))) == (True, 160)
    assert (model.refused == 0) == bool(config)


def test_a_long_past_is_summarised_in_parts_that_fit():
    model = Small()
    result = session_with(model.workflow(summarize=True).as_agent(), 300).send("now")
    assert model.summarized == list(range(len(model.summarized)))
    assert model.last()[0].endswith(f"from 0 to {model.summarized[-1]}")
    assert result.read("talk._usage.input_tokens") == result.usage["input_tokens"]


@pytest.mark.parametrize("next_text", ["now", "other"])
def test_a_summary_outlasts_the_failure_of_its_turn(next_text):
    model = Small()
    session = session_with(model.workflow(summarize=True, max_context_tokens=1200).as_agent(), 30)
    model.is_down = True
    assert session.send("now", check=False).status == "Error"
    model.is_down, paid = False, [*model.summarized]
    session.send(next_text)
    assert (model.summarized, model.last()[0].endswith(f"to {paid[-1]}")) == (paid, True)


def test_a_turn_with_a_summary_is_replayed_and_reused_without_a_call():
    model = Small()
    workflow = model.workflow(summarize=True)
    result = session_with(workflow.as_agent(), 40).send("now")
    calls = len(model.answered), len(model.summarized), model.refused
    assert replay(workflow, result).read("talk[-1]") == result.read("talk[-1]")
    assert workflow.run(result.read("input"), reuse=result).read("talk._trimmed")
    assert (len(model.answered), len(model.summarized), model.refused) == calls


def test_a_node_in_a_loop_summarises_each_round_once():
    text = definition("talk[*]._messages", summarize=True, max_context_tokens=1200, template="t")
    text["nodes"][0]["config"]["variables"] = {"before": "talk[*].output"}
    text["templates"] = {"t": {"user_prompt": "turn {{len before}} " + "and so on " * 20}}
    text["edges"] = [
        {"from": "talk", "to": "talk", "max_iterations": 60},
        text["edges"][0] | {"is_default": True},
    ]
    model = Small()
    model.workflow(text).run()
    assert (model.summarized, len(model.summarized) > 40) == (list(range(len(model.summarized))), True)


def test_a_summary_in_a_large_window_asks_for_no_more_output_than_models_give():
    model = Small(100_000)

    def reply(request):
        is_possible = request.config["max_tokens"] <= 4096
        return model(request) if is_possible else ModelError("max_tokens is too large", status=400)

    text = definition(summarize=True, template="t")
    text["templates"] = {"t": {"system_prompt": "Be brief.", "config": {"max_tokens": 500}}}
    session_with(model.workflow(text, Scripted(reply)).as_agent(), 500).send("now")
    assert model.last()[1].endswith(f"from 0 to {model.summarized[-1]}")


def test_a_window_with_no_room_for_a_summary_still_takes_each_turn():
    session = Small(400).workflow(summarize=True).as_agent().session()
    assert {session.send(turn(number)).status for number in range(5)} == {"Success"}


@pytest.mark.slow
@pytest.mark.timeout(
    900
)  # thousands of syncs and switches between threads, which a busy machine slows tenfold
def test_two_thousand_turns_against_a_server_with_a_small_window(server, tmp_path):
    model = Small(12_000)
    too_long = Raw({"error": {"message": "too many tokens", "code": "context_length_exceeded"}}, 400)
    server.otherwise = lambda request: (
        (server.requests.clear(), model.reply(request.body["messages"]))[1] or too_long
    )
    workflow = model.workflow(provider={"base_url": server.url}, summarize=True)
    with loopledger.Store(tmp_path / "chats.db") as store:
        session = workflow.as_agent().session(id="ann", store=store)
        for number in range(1950):
            session.send(turn(number))
        with Worker(store, workflow):
            queued = [session.start(turn(number)) for number in range(1950, 2000)]
            assert {store.wait(run_id, timeout=DEADLINE).status for run_id in queued} == {"Success"}
        assert said(session) == [text for number in range(2000) for text in (turn(number), "ok")]
    assert (model.summarized, len(model.summarized) > 1950) == (list(range(len(model.summarized))), True)
    assert (len(model.answered), model.refused < 100) == (2000, True)
