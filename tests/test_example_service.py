"""examples/service, in two processes that share a store, with a model's server on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import pytest
from cli.support import DEADLINE, wait_until

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")
pytest.importorskip("openai")
pytestmark = pytest.mark.skipif(os.name == "nt", reason="the servers inherit their sockets")

STORY = "one two three four five six"


class Clerk(BaseHTTPRequestHandler):
    """Says which desk got what. It tells three words of a story, and the rest once `may_go_on` is set."""

    may_go_on = threading.Event()
    requests = []  # noqa: RUF012

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        self.requests.append(messages)
        desk, last = (
            "billing" if "billing desk" in messages[0]["content"] else "front",
            messages[-1]["content"],
        )
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        if last.startswith("refund "):
            name, arguments = (
                ("refund", {"amount": float(last[7:])}) if desk == "billing" else ("to_billing", {})
            )
            function = {"name": name, "arguments": json.dumps(arguments)}
            self.send(
                {"tool_calls": [{"index": 0, "id": uuid.uuid4().hex, "function": function}]}, "tool_calls"
            )
            return
        for number, word in enumerate((STORY if last == "story" else f"{desk}: {last}").split()):
            if last == "story" and number == 3:
                self.may_go_on.wait(DEADLINE)
            self.send({"content": f" {word}" if number else word})
        self.send({}, "stop")

    def send(self, delta, reason=None):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 100}} if reason else {}
        self.wfile.write(f"data: {json.dumps(chunk | usage)}\n\n".encode())

    def log_message(self, *_):
        pass


class Services:
    """Two processes of the example. Each keeps its port when it is started again."""

    def __init__(self, folder, model_url):
        self.folder = folder
        self.environment = os.environ | {"LOOPLEDGER_STORE": "desk.db", "LLM_URL": model_url}
        self.listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        self.processes = [self.start(listener) for listener in self.listeners]

    def start(self, listener):
        example, number = Path(__file__).parents[1] / "examples/service", listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", example, "--fd", str(number)]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, pass_fds=[number])

    def kill(self):
        for process in self.processes:
            process.kill()
            process.wait(DEADLINE)

    def kill_and_restart(self):
        self.kill()
        self.processes = [self.start(listener) for listener in self.listeners]

    def user(self, name, tenant="shop"):
        """That user's page, once on each process."""
        return [Page(each.getsockname()[1], {"X-Tenant": tenant, "X-User": name}) for each in self.listeners]


class Page:
    def __init__(self, port, headers):
        self.url, self.headers = f"http://127.0.0.1:{port}", headers

    def ask(self, method, path, **options):
        return httpx.request(
            method, self.url + path, headers=self.headers, timeout=DEADLINE, trust_env=False, **options
        )

    def send(self, message, message_id=None):
        body = {"message": message, "message_id": message_id or uuid.uuid4().hex}
        return self.ask("POST", "/chat", json=body).json()["turn"]

    def said(self):
        return [message["content"] for message in self.ask("GET", "/chat").json()["messages"]]

    def changes(self, turn, after="", count=None):
        """Each with its id."""
        url, headers = f"{self.url}/chat/turns/{turn}", self.headers | {"Last-Event-ID": after}
        with httpx.stream("GET", url, headers=headers, timeout=DEADLINE, trust_env=False) as response:
            values = (line.partition(": ")[2] for line in response.iter_lines() if line)
            return list(islice(zip(values, map(json.loads, values), strict=True), count))

    def reply_to(self, message):
        return shown(self.changes(self.send(message)))


def shown(changes):
    text = ""
    for _, change in changes:
        text = text[: len(text) - change.get("discard", 0)] + change.get("add", "")
    return text


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Clerk) as model:
        model.handle_error = lambda *_: None  # its clients get killed
        threading.Thread(target=model.serve_forever, daemon=True).start()
        services = Services(tmp_path_factory.mktemp("service"), f"http://127.0.0.1:{model.server_port}/v1")
        try:
            yield services
        finally:
            Clerk.may_go_on.set()
            services.kill()
            model.shutdown()
            for listener in services.listeners:
                listener.close()


@pytest.fixture(autouse=True)
def held_story():
    Clerk.may_go_on.clear()
    yield
    Clerk.may_go_on.set()


def test_each_word_is_shown_once_through_a_reload_and_a_kill(services):
    one, other = services.user("ann")
    turn = one.send("story")
    assert shown(one.changes(turn, count=3)) == "one two three"

    assert other.ask("GET", "/chat").json() == {
        "messages": [{"role": "user", "content": "story"}],
        "turns": [turn],
    }
    seen = other.changes(turn, count=3)
    services.kill_and_restart()
    Clerk.may_go_on.set()
    seen += one.changes(turn, after=seen[-1][0])

    assert {"discard": len("one two three")} in [change for _, change in seen]
    assert (shown(seen), other.said()) == (STORY, ["story", STORY])
    assert services.user("eve")[0].ask("GET", f"/chat/turns/{turn}").status_code == 404


def test_two_quick_messages_are_answered_in_order_and_a_repeated_one_once(services):
    one, other = services.user("bob")
    first, second = one.send("story"), other.send("thanks", "2")
    assert (one.send("thanks", "2"), one.said()) == (second, ["story", "thanks"])

    Clerk.may_go_on.set()
    assert [shown(other.changes(turn)) for turn in (second, first)] == ["front: thanks", STORY]
    assert one.said() == ["story", STORY, "thanks", "front: thanks"]
    assert [message["content"] for message in Clerk.requests[-1][1:]] == ["story", STORY, "thanks"]


def test_the_stop_button_works_from_any_process(services):
    one, other = services.user("cy")
    turn = one.send("story")
    one.changes(turn, count=3)

    other.ask("POST", "/chat/stop").raise_for_status()

    assert shown(one.changes(turn)) == "one two three"
    assert (one.reply_to("sorry"), one.said()) == ("front: sorry", ["story", "sorry", "front: sorry"])


def test_a_manager_edits_a_refund_after_a_restart_and_the_hand_off_lasts(services):
    one, other = services.user("dee", "mall")
    assert one.reply_to("refund 100") == ""
    services.kill_and_restart()

    [asked] = other.ask("GET", "/approvals").json()
    assert asked["amount"] == 100
    decision = {"params": {"pause": asked["pause"]}, "json": {"approved": True, "amount": 60}}
    path, stranger = f"/approvals/{asked['turn']}", services.user("dee", "shop")[0]
    assert [page.ask("POST", path, **decision).status_code for page in (stranger, other, one)] == [
        404,
        200,
        404,
    ]

    wait_until(lambda: one.said() == ["refund 100", "billing: refunded 60.00"])
    assert one.reply_to("thanks") == "billing: thanks"
    assert "refunded 60.00" in [message["content"] for message in Clerk.requests[-1]]


def test_a_tenants_cost_and_erasing_one_user(services):
    fay, gil = services.user("fay", "kiosk")[0], services.user("gil", "kiosk")[1]
    for page, message in ((fay, "hello"), (fay, "my-secret-word"), (gil, "hello")):
        page.reply_to(message)
    each_call = (1000 * 0.25 + 100 * 2) / 1e6
    assert gil.ask("GET", "/cost").json() == pytest.approx({"fay": 2 * each_call, "gil": each_call})

    fay.ask("DELETE", "/chat").raise_for_status()

    assert (fay.said(), gil.said()) == ([], ["hello", "front: hello"])
    assert not [file for file in services.folder.glob("desk.db*") if b"my-secret-word" in file.read_bytes()]
