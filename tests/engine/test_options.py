"""An option is obeyed, or refused at the call that it is given to."""

import loopledger
import pytest
from loopledger import DefinitionError, InputError, ModelError
from loopledger.testing import Scripted

from .flows import flow, node


def asking():
    return flow([node("ask", "checkpoint")])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w: w.resume(w.run(), pause="ask[0]"), InputError, "no answer"),
        (lambda w: w.resume(w.run(), fresh=3), InputError, "`fresh`"),
        (lambda w: w.resume(w.run(), {}, upgrade=None), InputError, "`upgrade`"),
        (lambda w: w.run(run_id=""), InputError, "`run_id`"),
        (lambda w: w.run(group=None), TypeError, "`group`"),
        (lambda w: w.start(store=None), InputError, "`store`"),
        (lambda w: w.stream(kinds=["token", 3]), InputError, "`kinds`"),
        (lambda w: w.stream(timout=3), TypeError, "`timout`"),
        (lambda w: w.astream_resume(w.run(), timeout="soon"), InputError, "`timeout`"),
        (lambda w: w.map([{}], token_budget=-1), InputError, "`token_budget`"),
        (lambda w: w.map([{}], workers=True), InputError, "`workers`"),
        (lambda w: flow(["start"], tracing="no"), DefinitionError, "`tracing`"),
        (lambda w: flow(["start"], providers={3: {}}), DefinitionError, "`providers`"),
    ],
)
def test_a_bad_option_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(asking())


def test_a_paused_chat_refuses_the_options_that_a_first_turn_does():
    session = asking().as_agent().session()
    session.send("hello")
    with pytest.raises(TypeError, match="`input`"):
        session.send("again", input={})


@pytest.mark.parametrize(("handling", "requests"), [({}, 3), ({"retry": 0}, 1)])
def test_a_retry_of_zero_turns_a_models_retries_off(handling, requests):
    model = Scripted(lambda request: ModelError("busy", retryable=True))
    config = {"provider": "model", "messages": {"value": [{"role": "user", "content": "hi"}]}}
    nodes = [node("ask", "generate", config=config | {"error_handling": handling})]
    assert flow(nodes, providers={"model": model}).run(check=False).status == loopledger.Status.Error
    assert len(model.requests) == requests
