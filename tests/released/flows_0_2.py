"""The workflows that the samples of 0.2.0 add, and how they are read. It runs under 0.2.0 and later ones."""

import json

import loopledger
from loopledger import ModelReply, Worker
from loopledger.testing import Scripted

from . import flows

# One step at a time, so that its events always come in the same order.
REFUND = """\
name: refund
nodes:
  - {id: count, type: count}
  - {id: say, type: generate, config: {provider: llm, model: m, template: say, stream: true}}
  - {id: nap, type: wait, config: {seconds: {from: input.nap, default: 0}}}
  - id: ask
    type: checkpoint
    config:
      output: {said: say.output}
      fields: [{name: amount, type: integer}]
  - {id: pay, type: count, reuse: false}
  - {id: done, type: response, config: {output: {paid: {from: pay.n, default: 0}}}}
edges:
  - {from: count, to: say}
  - {from: say, to: nap}
  - {from: nap, to: ask}
  - {from: ask, to: pay, condition: ask.amount > 0}
  - {from: ask, to: done, on_error: true}
  - {from: pay, to: done}
templates:
  say: {system_prompt: Be brief, user_prompt: hello}
"""

DESK = """\
name: desk
nodes:
  - id: agent
    type: generate
    config:
      provider: llm
      model: m
      messages: input.messages
      tools: [{name: look, ref: look}, {name: pay, ref: approval}]
  - {id: done, type: response, config: {output: {reply: agent.output}}}
edges:
  - {from: agent, to: done}
subgraphs:
  approval:
    nodes:
      - id: approve
        type: checkpoint
        config: {output: {amount: input.amount}, fields: [{name: ok, type: boolean, required: true}]}
      - {id: out, type: response, config: {output: {approved: approve.ok}}}
    edges:
      - {from: approve, to: out}
"""

SQUARES = """\
name: squares
nodes:
  - {id: square, type: square, version: "1", config: {variables: {n: input.n}}}
  - {id: done, type: response, config: {output: {n: square.n}}}
edges:
  - {from: square, to: done}
"""


def _with_deadline(name, timeout_ms):
    text = REFUND.replace("name: refund", f"name: {name}")
    return text.replace("      fields:", f"      error_handling: {{timeout_ms: {timeout_ms}}}\n      fields:")


TEXTS = {
    "refund": REFUND,
    "hurry": _with_deadline("hurry", 500),
    "patient": _with_deadline("patient", 2**32 - 1),
    "desk": DESK,
    "squares": SQUARES,
}

# For `loopledger run --each`, in a folder that has these files.
EACH = ("run", "lines.yaml", "-x", "lines.py", "--each", "lines.jsonl")
EACH_FILES = {
    "lines.yaml": SQUARES.replace("name: squares", "name: lines"),
    "lines.py": "def square(n):\n    print('squaring', n)\n    return {'n': n * n}\n",
    "lines.jsonl": '{"n": 1}\n{"n": 2}\n{"n": 2}\n',
}


def load(name, calls, stop=lambda place: None, requests=None):
    """Like `flows.load`, for the workflows of both files. The model's requests are added to `requests`."""
    if name in flows.TEXTS:
        return flows.load(name, calls, stop)

    def called(place):
        calls.append(place)
        stop(place)

    class Count:
        n = 0

        def __call__(self, ctx):
            called(f"count {self.n}")
            self.n += 1
            ctx.emit({"counted": self.n})
            return {"n": self.n}

        def snapshot(self):
            return self.n

        def restore(self, n):
            self.n = n

    def look():
        called("look")
        return {"due": 5}

    def square(n):
        called(f"square {n}")
        return {"n": n * n}

    def model(request):
        """Calls the tool that the user names, and otherwise repeats what it was told last."""
        last, count = request.messages[-1], len(request.messages)
        called(f"model after {last['role']}")
        if requests is not None:
            requests.append(request)
        if arguments := {"look": "{}", "pay": '{"amount": 5}'}.get(last["content"]):
            call = {"id": f"call-{count}", "name": last["content"], "arguments": arguments}
            return ModelReply(tool_calls=[call], input_tokens=7, output_tokens=1)
        text = f"You said {last['content']}"
        return ModelReply(text, input_tokens=9, output_tokens=3, cached_tokens=2, cost=0.25)

    executors = {"count": Count, "look": look, "square": square}
    return loopledger.loads(TEXTS[name], executors=executors, providers={"llm": Scripted(model)})


def plain(value):
    return json.loads(json.dumps(value))


def shown(result):
    """Adds to `flows.shown` what release 0.2.0 began to record."""
    fields = ["key", "provider", "model", "system", "earlier", "messages", "input_tokens", "output_tokens"]
    fields += ["cached_tokens", "cost", "error"]
    reused = {node: [record.reused for record in all] for node, all in result.executions.items()}
    return {
        **flows.shown(result),
        "input": plain(result.read("input")),
        "model_calls": plain([[getattr(call, field) for field in fields] for call in result.model_calls]),
        "deadlines": [pause.deadline for pause in result.pending],
        "cost": result.usage["cost"],
        "reused": [node for node, flags in reused.items() if any(flags)],
    }


def listed(store, **filters):
    """The store's runs, but for its chats and their turns, which are read as chats."""
    return [plain(run[:7]) for run in store.runs(**filters) if "chat" not in run.tags]


def pending(store):
    pauses = ([p.run_id, p.id, p.node, p.output, p.fields, p.deadline, p.refusal] for p in store.pending())
    own = {run[0] for run in listed(store)}
    return sorted(plain([pause for pause in pauses if pause[0] in own]), key=lambda pause: pause[:2])


def events(store, run_id):
    """With `data` only where it has no times or ids in it."""
    kinds = ("token", "custom", "finished")
    return [
        plain([e.id, e.kind, e.node, e.execution_index, e.attempt, e.frame, e.kind in kinds and e.data])
        for e in store.events(run_id)
    ]


def finish(name, origin, **options):
    """Like `flows.finish`, for the workflows of both files."""
    if name in flows.TEXTS:
        return flows.finish(name, origin, **options)
    calls = []
    workflow = load(name, calls)
    result = workflow.resume(origin, deps="deps", **options)
    if result.pending:
        result = workflow.resume(result, {"amount": 1}, deps="deps")
    return {"calls": calls, **flows.shown(result, exactly=False)}


def work(store, run_id):
    """Lets a worker take a started run as far as it goes without a further answer."""
    with Worker(store, [load("refund", [])]):
        result = store.wait(run_id, timeout=60)
    return {
        "status": result.status,
        "output": result.output,
        "nodes": {node: len(records) for node, records in result.executions.items()},
        "events": events(store, run_id),
    }


def go_on(name, next_message, saved=None, **place):
    """Reads a chat, answers what waits for somebody else, and sends it another message."""
    calls, requests = [], []
    session = load(name, calls, requests=requests).as_agent().session(saved, **place)
    before = {"messages": session.messages, "pending": [[p.id, p.node, p.output] for p in session.pending]}
    for pause in session.pending:
        session.resume({"ok": True}, pause=pause)
    session.send(next_message)
    fields = ("role", "content", "tool_calls", "tool_call_id")
    sent = [{key: each[key] for key in fields if key in each} for r in requests[-1:] for each in r.messages]
    places = [call if isinstance(call, str) else call[0] for call in calls]
    return plain({**before, "after": session.messages, "sent_to_the_model": sent, "calls": places})
