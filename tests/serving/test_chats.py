"""The routes for chats, as their users reach them."""

import json
from concurrent.futures import ThreadPoolExecutor

import loopledger
from loopledger.server import create_app

from .support import Clerk, Client, by_header, events_in, serving, shown, tokens, workflows


def test_a_reload_in_mid_reply_loses_no_word(server, ann):
    run_id = ann.say("a/b", "story", message_id="1")
    assert next(tokens(ann.events(run_id)))["data"] == "You said "

    chat = ann.read("/chats/a/b")
    server.clerk.may_go_on.set()

    assert (chat["messages"], chat["under_way"]) == ([{"role": "user", "content": "story"}], [run_id])
    assert shown(ann.events(run_id)) == "You said story"
    assert ann.say("a/b", "story", message_id="1") == run_id
    assert (ann.said("a/b"), ann.read("/chats/a/b")["under_way"]) == (["story", "You said story"], [])
    assert [(run["run_id"], run["tags"]["chat"]) for run in ann.read("/runs", tag="chat=a/b")] == [
        (run_id, "a/b")
    ]


def test_the_answer_to_a_question_joins_the_chat_once(ann, caller):
    run_id = ann.say("c", "hello", "naming")
    [question] = ann.result(run_id)["pending"]
    assert ann.read("/pending") == ann.read("/chats/c")["pending"] == [question]
    assert ann.answer(run_id, question["id"], message="Ann", is_staff=True).status_code == 422

    tabs = [caller(**json.loads(ann.headers["x-access"])) for _ in range(4)]
    with ThreadPoolExecutor() as clicks:
        responses = [*clicks.map(lambda tab: tab.answer(run_id, question["id"], message="Ann"), tabs)]

    assert {200} <= {each.status_code for each in responses} <= {200, 409}
    assert ann.result(run_id)["output"] == {"reply": "Ann", "is_staff": False}
    assert (ann.said("c"), len(ann.read("/runs"))) == (["hello", "Who are you?", "Ann", "Ann"], 1)


def test_an_operator_approves_and_goes_on_with_a_tenants_chat(ann, operator):
    run_id = ann.say("c", "refund")
    run = operator.result(run_id)
    operator.answer(run_id, run["pending"][0]["id"], approved=True).raise_for_status()
    assert ann.result(run_id)["output"] == {"reply": "You said true"}

    ann.result(operator.say(run["tags"]["chat"], "thanks"))

    assert ann.said("c") == ["refund", "You said true", "thanks", "You said thanks"]


def test_a_chat_stays_with_its_workflow(server, ann):
    ann.say("c", "hello")
    response = ann.post("/chats/c/messages", json={"workflow": "naming", "message": "hello"})
    assert (response.status_code, "runs.db" in response.text) == (409, False)


def test_two_apps_share_a_tenants_chat_and_its_reply(postgres):
    url, clerk = postgres.new_store(), Clerk()
    served, ann = workflows(clerk), {"tags": {"tenant": "ann"}}
    with (
        loopledger.Store(url) as first,
        loopledger.Store(url) as second,
        loopledger.Worker(second, served, grace=0),
        serving(create_app(second, served, authorize=by_header)) as second_url,
        Client(second_url, **ann) as other,
    ):
        with serving(create_app(first, served, authorize=by_header)) as url, Client(url, **ann) as one:
            stream = tokens(one.events(run_id := one.say("c", "story")))
            seen = [next(stream)]
        clerk.may_go_on.set()
        seen += other.events(run_id, after=seen[-1]["id"])

        assert (shown(seen), other.said("c")) == ("You said story", ["story", "You said story"])


def test_streams_end_when_their_chat_is_erased(server, ann):
    body = {"threadId": "c", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "story"}]}
    with ann.stream("POST", "/ag-ui/desk", json=body) as response:
        [run] = ann.read("/runs")
        next(stream := ann.events(run["run_id"]))

        server.store.erase(tags={"tenant": run["tags"]["tenant"]})

        *_, last = events_in(response)
        assert last["type"] == "RUN_ERROR" or last["outcome"] == {"type": "cancelled"}
        assert all(event["data"]["status"] == "Cancelled" for event in stream if event["kind"] == "end")
    assert ann.get(f"/runs/{run['run_id']}/events").status_code == 404
