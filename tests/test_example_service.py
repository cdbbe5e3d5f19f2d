"""examples/service, in two processes that share a store, with a model's server on loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path

import pytest
from cli.support import DEADLINE, wait_until
from serving.support import Client, shown, tokens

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
        self.environment["MANAGER_PASSWORD"] = "open sesame"
        self.listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        self.processes = [self.start(listener) for listener in self.listeners]

    def start(self, listener):
        example, number = Path(__file__).parents[1] / "examples/service", listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", example, "--fd", str(number)]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, pass_fds=[number])

    def kill(self):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait(DEADLINE)

    def kill_and_restart(self):
        self.kill()
        self.processes = [self.start(listener) for listener in self.listeners]

    def clients(self, headers):
        """One for each process."""
        urls = (f"http://127.0.0.1:{each.getsockname()[1]}/desk" for each in self.listeners)
        return [Client(url, headers) for url in urls]

    def user(self, name, tenant="shop"):
        return self.clients({"X-Tenant": tenant, "X-User": name})

    def manager(self, password="open sesame"):
        return self.clients({"authorization": f"Basic {b64encode(f'boss:{password}'.encode()).decode()}"})[0]


def reply_to(user, message):
    return shown(user.events(user.say("help", message)))


def first_words(user, turn):
    return [*islice(tokens(user.events(turn)), 3)]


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
    turn = one.say("help", "story")
    assert shown(first_words(one, turn)) == "one two three"

    assert (other.said("help"), other.read("/chats/help")["under_way"]) == (["story"], [turn])
    seen = first_words(other, turn)
    services.kill_and_restart()
    Clerk.may_go_on.set()
    seen += one.events(turn, after=seen[-1]["id"])

    assert {"discard": len("one two three")} in [event["data"] for event in seen]
    assert (shown(seen), other.said("help")) == (STORY, ["story", STORY])
    assert services.user("eve")[0].get(f"/runs/{turn}/events").status_code == 404


def test_two_quick_messages_are_answered_in_order_and_a_repeated_one_once(services):
    one, other = services.user("bob")
    first, second = one.say("help", "story"), other.say("help", "thanks", message_id="2")
    assert (one.say("help", "thanks", message_id="2"), one.said("help")) == (second, ["story", "thanks"])

    Clerk.may_go_on.set()
    assert [shown(other.events(turn)) for turn in (second, first)] == ["front: thanks", STORY]
    assert one.said("help") == ["story", STORY, "thanks", "front: thanks"]
    assert [message["content"] for message in Clerk.requests[-1][1:]] == ["story", STORY, "thanks"]


def test_the_stop_button_works_from_any_process(services):
    one, other = services.user("cy")
    first_words(one, turn := one.say("help", "story"))

    other.post(f"/runs/{turn}/cancel").raise_for_status()

    assert shown(one.events(turn)) == "one two three"
    assert (reply_to(one, "sorry"), one.said("help")) == ("front: sorry", ["story", "sorry", "front: sorry"])


def test_a_manager_edits_a_refund_after_a_restart_and_the_hand_off_lasts(services):
    user, manager = services.user("dee", "mall")[1], services.manager()
    assert reply_to(user, "refund 100") == ""
    services.kill_and_restart()

    [asked] = manager.read("/pending", tag="tenant=mall")
    assert asked["output"] == {"amount": 100}
    deciders = services.manager("guess"), services.user("dee", "shop")[0], user, manager, manager
    decisions = [each.answer(asked["run_id"], asked["id"], approved=True, amount=60) for each in deciders]
    assert [each.status_code for each in decisions] == [401, 404, 403, 200, 409]

    wait_until(lambda: user.said("help") == ["refund 100", "billing: refunded 60.00"])
    assert reply_to(user, "thanks") == "billing: thanks"
    assert "refunded 60.00" in [message["content"] for message in Clerk.requests[-1]]


def test_a_tenants_cost_and_erasing_one_user(services):
    fay, gil, manager = services.user("fay", "kiosk")[0], services.user("gil", "kiosk")[1], services.manager()
    for user, message in ((fay, "hello"), (fay, "my-secret-word"), (gil, "hello")):
        reply_to(user, message)
    each_call, cost = (1000 * 0.25 + 100 * 2) / 1e6, manager.base_url.join("/cost/kiosk")
    assert manager.read(cost) == pytest.approx({"fay": 2 * each_call, "gil": each_call})
    assert gil.get(cost).status_code == 401

    fay.delete(fay.base_url.join("/me")).raise_for_status()

    assert (fay.get("/chats/help").status_code, gil.said("help")) == (404, ["hello", "front: hello"])
    assert not [file for file in services.folder.glob("desk.db*") if b"my-secret-word" in file.read_bytes()]
