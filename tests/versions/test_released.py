"""Runs that release 0.2.0 stored have versions of the old kind."""

from pathlib import Path

import loopledger
import pytest
from loopledger.testing import Scripted

FLOW = """
name: old
nodes:
  - {id: clean, type: clean, config: {variables: {text: input.text}}}
  - id: write
    type: generate
    config: {provider: llm, model: m, template: t, variables: {text: clean.result}}
edges: [{from: clean, to: write}]
templates: {t: {user_prompt: "Shorten {{text}}"}}
"""

# Release 0.2.0 saved this from `workflow(Scripted(["Short."])).run({"text": " Long. "})`.
SAVED = Path(__file__).with_name("saved_by_0_2.json")


def clean(text):
    return text.strip()


def workflow(model, text=FLOW):
    return loopledger.loads(text, executors=[clean], providers={"llm": model})


def test_its_steps_run_again_and_its_model_calls_are_reused():
    result = workflow(model := Scripted([])).run({"text": " Long. "}, reuse=SAVED)
    assert not result.executions["clean"][0].reused
    assert (result.read("write.output"), model.requests) == ("Short.", [])
    other = workflow(Scripted(["Other."]), FLOW.replace("model: m", "model: n"))
    assert other.run({"text": " Long. "}, reuse=SAVED).read("write.output") == "Other."


def test_a_batch_says_why_it_counts_as_changed(tmp_path):
    store, unused = tmp_path / "runs.db", workflow(Scripted([]))
    checkpoint = loopledger.Checkpoint.from_json(SAVED.read_text())
    unused.resume(checkpoint, store=store, run_id="k")
    with pytest.raises(loopledger.ResumeError, match=r"clean: its version is from loopledger 0\.2\.0"):
        list(unused.map([{"text": " Long. "}], store=store, key=lambda _: "k"))
    [result] = unused.map([{"text": " Long. "}], store=store, key=lambda _: "k", changed="redo")
    assert result.read("write.output") == "Short."
