"""An app on a loopback port, clients for it, and the workflows that the server's tests use."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager

import httpx
import loopledger
import uvicorn
from cli.support import DEADLINE
from loopledger import ModelError, ModelReply
from loopledger.server import Access
from loopledger.testing import tool_call

# Each text with SECRET in it is for operators only.
DESK = """
name: desk
providers: {llm: {base_url: "http://127.0.0.1/unused", default_model: any}}
nodes:
  - id: talk
    type: generate
    config:
      provider: llm
      template: clerk
      messages: input.messages
      stream: true
      error_handling: {retry: 1, retry_delay_ms: 1}
      tools:
        - name: refund
          ref: refund
          parameters: {type: object, properties: {reason: {type: string}}}
  - {id: done, type: response, config: {output: {reply: talk.output}}}
edges: [{from: talk, to: done}]
subgraphs:
  refund:
    nodes:
      - id: manager
        type: checkpoint
        config:
          output: {reason: input.reason}
          fields: [{name: approved, type: boolean, required: true}]
          error_handling: {timeout_ms: 3600000}
      - {id: done, type: response, config: {output: {result: manager.approved}}}
    edges: [{from: manager, to: done}]
templates: {clerk: {system_prompt: SECRET instructions}}
"""

NAMING = """
name: naming
nodes:
  - id: ask
    type: checkpoint
    config:
      output: {reply: {value: "Who are you?"}}
      fields: [{name: message, type: string, required: true}, {name: is_staff, type: boolean, default: false}]
  - {id: done, type: response, config: {output: {reply: ask.message, is_staff: ask.is_staff}}}
edges: [{from: ask, to: done}]
"""

DOUBLE = """
name: double
input: {fields: [{name: n, type: integer, required: true}]}
nodes:
  - {id: double, type: double, config: {variables: {n: input.n}}}
  - {id: done, type: response, config: {output: {n: double.n}}}
edges: [{from: double, to: done}]
"""

# Its pause has no fields, like a chat's question to its user, but it is no chat.
GATE = """
name: gate
nodes:
  - {id: gate, type: checkpoint, config: {output: {why: {value: SECRET question}}}}
  - {id: done, type: response, config: {output: {passed: {value: true}}}}
edges: [{from: gate, to: done}]
"""


def double(n, ctx):
    ctx.emit("SECRET progress")
    if n < 0:
        raise ValueError("SECRET failure")
    return {"n": 2 * n, "note": "SECRET record"}


class Clerk:
    """A model that repeats the last message, unless that is `refund`, `fail`, `stutter` or `story`."""

    def __init__(self):
        self.requests, self.may_go_on, self._has_stuttered = [], threading.Event(), False

    async def complete(self, request, on_token):
        self.requests.append(request)
        said = request.messages[-1]["content"]
        if said == "refund":
            return tool_call("refund", reason="SECRET argument")
        if said == "fail":
            raise ModelError("SECRET failure")
        on_token("You said ")
        if said == "stutter" and not self._has_stuttered:
            self._has_stuttered = True
            raise ConnectionError("SECRET outage")
        while said == "story" and not self.may_go_on.is_set():
            await asyncio.sleep(0.01)
        on_token(str(said))
        return ModelReply(f"You said {said}")


def workflows(clerk):
    return [
        loopledger.loads(DESK, providers={"llm": clerk}),
        loopledger.loads(NAMING),
        loopledger.loads(DOUBLE, executors=[double]),
        loopledger.loads(GATE),
    ]


async def by_header(request):
    return Access(**json.loads(request.headers["x-access"]))


@contextmanager
def serving(app):
    """Runs an app on a thread, and gives its URL."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, timeout_keep_alive=3600)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(DEADLINE)


class Client(httpx.Client):
    """A caller of the API at `url`. With `access`, it tells `by_header` who it is."""

    def __init__(self, url, headers=(), **access):
        headers = dict(headers) | ({"x-access": json.dumps(access)} if access else {})
        headers["connection"] = "close"  # a server may close an idle connection just as it is used again
        super().__init__(base_url=f"{url}/api", headers=headers, timeout=DEADLINE, trust_env=False)

    def read(self, path, **query):
        return self.get(path, params=query).raise_for_status().json()

    def start(self, workflow, input=None, **more):
        body = {"workflow": workflow, "input": input or {}, **more}
        return self.post("/runs", json=body).raise_for_status().json()["run_id"]

    def say(self, chat, message, workflow="desk", **more):
        body = {"workflow": workflow, "message": message, **more}
        return self.post(f"/chats/{chat}/messages", json=body).raise_for_status().json()["run_id"]

    def answer(self, run_id, pause, **answer):
        return self.post(f"/runs/{run_id}/answer", json={"pause": pause, "answer": answer})

    def result(self, run_id):
        return self.read(f"/runs/{run_id}", wait=DEADLINE)

    def said(self, chat):
        return [message["content"] for message in self.read(f"/chats/{chat}")["messages"]]

    def events(self, run_id, after=""):
        """Gives each event as it comes, with its `id` if it has one."""
        with self.stream("GET", f"/runs/{run_id}/events", headers={"Last-Event-ID": after}) as response:
            yield from events_in(response)


def events_in(response):
    fields = {}
    for line in response.raise_for_status().iter_lines():
        name, _, value = line.partition(": ")
        if line:
            fields[name] = value
        elif "data" in fields:
            yield json.loads(fields.pop("data")) | ({"id": fields.pop("id")} if "id" in fields else {})


def tokens(events):
    """Gives only the events that change the text of a reply."""
    return (event for event in events if event["kind"] in ("token", "retry"))


def shown(events):
    text = ""
    for event in tokens(events):
        is_token = event["kind"] == "token"
        text = text + event["data"] if is_token else text[: len(text) - event["data"]["discard"]]
    return text
