"""Chats whose runs had gone further than release 0.2.0 had taken in. Run by it, this makes the sample."""

import gzip
import tempfile
from pathlib import Path

import loopledger
from loopledger.testing import Scripted, tool_call

TEXT = """
name: desk
nodes:
  - {id: aside, type: generate, config: {provider: aside, template: t, tools: [{name: look, ref: look}]}}
  - id: talk
    type: generate
    config:
      provider: llm
      messages: input.messages
      tools: [{name: look, ref: look}, {name: refund, ref: refund}]
  - {id: done, type: response, config: {output: {reply: talk.output}}}
edges: [{from: aside, to: talk}, {from: talk, to: done}]
templates: {t: {user_prompt: "This is private."}}
subgraphs:
  refund:
    nodes:
      - {id: manager, type: checkpoint, config: {fields: [{name: ok, type: boolean, required: true}]}}
      - {id: pay, type: pay}
      - {id: done, type: response, config: {output: {result: pay.result}}}
    edges: [{from: manager, to: pay}, {from: pay, to: done}]
"""
FORM = """
name: form
nodes:
  - {id: age, type: checkpoint, config: {output: {reply: {value: "How old?"}}, fields: [{name: message}]}}
  - {id: read, type: read, config: {variables: {text: age.message}}}
  - {id: done, type: response, config: {output: {reply: read.result}}}
edges: [{from: age, to: read}, {from: read, to: done}]
"""


def desk(after_paying=lambda: "done"):
    """The message `refund` has the order looked up and then refunded."""

    def reply(request):
        last = request.messages[-1]["content"]
        if last == "paid":
            return after_paying()
        return {"refund": tool_call("look"), "shipped": tool_call("refund")}.get(last, "ok")

    model = Scripted(reply)
    aside = Scripted(lambda request: "noted" if len(request.messages) > 1 else tool_call("look"))
    executors = {"look": lambda: "shipped", "pay": lambda: "paid"}
    return loopledger.loads(TEXT, executors=executors, providers={"llm": model, "aside": aside}), model


def form():
    return loopledger.loads(FORM, executors={"read": lambda text: int(text)})


def fill(store):
    def cancel():
        store.cancel(pause.run_id)
        return "too late"

    endings = {
        "finished": lambda: "done",
        "failed": lambda: loopledger.ModelError("down"),
        "cancelled": cancel,
        "asked-again": lambda: tool_call("refund", more=1),
        "answered": None,
    }
    for id, ending in endings.items():
        workflow, _ = desk(ending)
        session = workflow.as_agent().session(id=id, store=store)
        session.send("refund")
        [pause] = session.pending
        store.answer(pause.run_id, {"ok": True}, pause=pause.id)
        if ending:
            with loopledger.Worker(store, workflow):
                store.wait(pause.run_id)
    for text in ("hello", "old"):
        form().as_agent().session(id="form", store=store).send(text, check=False)


if __name__ == "__main__":
    assert loopledger.__version__ == "0.2.0"
    with tempfile.TemporaryDirectory() as folder:
        with loopledger.Store(path := Path(folder, "turns.db")) as store:
            fill(store)
        with (Path(__file__).parent / "stored/0.2.0/turns.db.gz").open("xb") as file:
            file.write(gzip.compress(path.read_bytes(), mtime=0))
