"""What a caller with tags can't reach, and who is refused altogether."""

import json
import re
import threading
import uuid

import loopledger
import pytest
from cli.support import DEADLINE
from fastapi import HTTPException
from fastapi.testclient import TestClient
from loopledger.server import Access, create_app
from pydantic import BaseModel
from stores.test_backtest_runs import tried

from .support import DOUBLE, Client, by_header, double, events_in, serving, shown


def test_no_route_reaches_another_tenant(server, ann, eve, operator):
    run_id = ann.say("c", "my diary", "naming")
    before = operator.result(run_id)
    stored_id, tenant, pause = before["tags"]["chat"], before["tags"]["tenant"], before["pending"][0]["id"]
    resume = [{"interruptId": f"{run_id}:{pause}", "status": "resolved", "payload": "Eve"}]
    abandon = [resume[0] | {"status": "cancelled"}]
    turn = {"workflow": "naming", "message": "mine now"}

    def ag_ui(thread, entries):
        return {"json": {"threadId": thread, "runId": run_id, "messages": [], "resume": entries}}

    # Each route of the API, with what Eve tries on it and the status that she gets.
    attempts = {
        "GET /runs": [
            ({}, {}, 200),
            ({}, {"params": {"tag": f"tenant={tenant}"}}, 422),
            ({}, {"params": {"tag": f"chat={stored_id}"}}, 200),
            ({}, {"params": {"after": run_id}}, 404),
        ],
        "GET /pending": [({}, {}, 200), ({}, {"params": {"tag": f"tenant={tenant}"}}, 422)],
        "GET /runs/{run_id}": [({}, {}, 404), ({}, {"params": {"wait": 60}}, 404)],
        "GET /runs/{run_id}/events": [({}, {}, 404)],
        "POST /runs/{run_id}/answer": [({}, {"json": {"pause": pause, "answer": {"message": "Eve"}}}, 404)],
        "POST /runs/{run_id}/cancel": [({}, {}, 404)],
        "GET /chats/{chat_id}": [({"chat_id": id}, {}, 404) for id in ("c", stored_id)],
        "POST /ag-ui/{workflow}": [
            ({}, ag_ui(id, entries), 409) for id in ("c", stored_id) for entries in (resume, abandon)
        ],
        "POST /runs": [
            ({}, {"json": {"workflow": "gate", "run_id": run_id}}, 403),
            ({}, {"json": {"workflow": "gate", "tags": {"tenant": tenant}}}, 403),
        ],
        "POST /chats/{chat_id}/messages": [
            *(({"chat_id": id}, {"json": turn}, 200) for id in ("c", stored_id)),
            ({"chat_id": "d"}, {"json": turn | {"tags": {"tenant": tenant}}}, 422),
        ],
    }
    # Any other route, such as a new one, must be for operators only.
    for path, methods in server.app.openapi()["paths"].items():
        for method in map(str.upper, methods):
            if f"{method} {path.removeprefix('/api')}" not in attempts:
                assert eve.request(method, server.url + re.sub("{.*?}", run_id, path)).status_code == 403, (
                    path
                )

    for route, tries in attempts.items():
        method, path = route.split()
        for names, options, status in tries:
            response = eve.request(method, path.format(run_id=run_id, workflow="naming", **names), **options)
            assert response.status_code == status, (route, options, response.text)
            assert status != 200 or run_id not in response.text

    assert (operator.result(run_id), ann.said("c")) == (before, ["my diary", "Who are you?"])
    assert [run["run_id"] for run in ann.read("/runs")] == [run_id]
    assert eve.said("c")[0] == eve.said(stored_id)[0] == "mine now"
    missing = eve.get(f"/runs/{run_id[::-1]}")
    assert eve.get(f"/runs/{run_id}").text == missing.text.replace(run_id[::-1], run_id)


def test_a_caller_finds_only_what_has_all_its_tags(caller):
    shop = {"shop": uuid.uuid4().hex}
    whole, one, other = (caller(tags=shop | more) for more in ({}, {"user": "1"}, {"user": "2"}))
    first, second = whole.start("gate"), one.start("gate")

    assert [[run["run_id"] for run in each.read("/runs")] for each in (whole, one, other)] == [
        [second, first],
        [second],
        [],
    ]
    assert whole.read(f"/runs/{second}")["tags"] == shop | {"user": "1"}


def test_a_caller_with_fewer_tags_cannot_speak_in_a_users_chat(caller):
    shop = {"shop": uuid.uuid4().hex}
    whole, user = caller(tags=shop), caller(tags=shop | {"user": "1"})
    [question] = user.result(run_id := user.say("c", "hello", "naming"))["pending"]

    assert whole.result(run_id)["pending"] == whole.read("/pending") == []
    assert whole.answer(run_id, question["id"], message="Eve").status_code == 403
    assert user.said("c") == ["hello", "Who are you?"]


def test_a_tenant_sees_no_prompt_record_error_or_other_pause(ann, operator):
    ids = [ann.start("double", {"n": n}) for n in (1, -1)] + [ann.start("gate")]
    ids += [ann.say(message, message) for message in ("refund", "fail", "stutter")]

    for run_id in ids:
        assert "SECRET" in json.dumps([*operator.events(run_id)])
        assert "SECRET" not in json.dumps([*ann.events(run_id), ann.result(run_id)])
    assert "SECRET" not in json.dumps([ann.read(path) for path in ("/runs", "/pending", "/chats/refund")])
    for message in ("refund", "fail"):
        body = {
            "threadId": f"2{message}",
            "runId": "r",
            "messages": [{"id": "1", "role": "user", "content": message}],
        }
        assert "SECRET" not in json.dumps([*events_in(ann.post("/ag-ui/desk", json=body))])

    statuses = ["Success", "Error", "Paused", "Paused", "Error", "Success"]
    assert [ann.result(run_id)["status"] for run_id in ids] == statuses
    assert [each["data"]["name"] for each in ann.events(ids[3]) if each["kind"] == "tool_call"] == ["refund"]
    assert shown(ann.events(ids[5])) == "You said stutter"


def test_a_tenant_cannot_approve_its_own_request(ann, operator):
    for run_id, answer in (
        (ann.say("c", "refund"), {"approved": True}),
        (ann.start("gate"), {"message": "go"}),
    ):
        [pause] = operator.result(run_id)["pending"]
        resume = [{"interruptId": f"{run_id}:{pause['id']}", "status": "resolved", "payload": answer}]
        body = {"threadId": "c", "runId": "r", "messages": [], "resume": resume}

        assert ann.answer(run_id, pause["id"], **answer).status_code == 403
        assert ann.post("/ag-ui/desk", json=body).status_code == 409
        assert operator.result(run_id)["pending"] == [pause]


def test_a_tenant_cannot_pass_a_gate_by_chatting_with_it(ann, operator):
    body = {"workflow": "gate", "message": "open up"}
    statuses = [
        each.post(f"/chats/{uuid.uuid4().hex}/messages", json=body).status_code for each in (ann, operator)
    ]
    assert (statuses, ann.read("/runs")) == ([403, 200], [])


@loopledger.flow
def publish(message: str = ""):
    loopledger.step.checkpoint("editor").call(text=message)
    return {"reply": "published"}


@pytest.mark.parametrize("is_in_graph", [False, True])
def test_a_tenant_cannot_pass_a_gate_that_a_flow_makes_as_it_runs(tmp_path, is_in_graph):
    definition = {"name": "publish", "nodes": [{"id": "a", "type": "inner"}]}
    workflow = (
        loopledger.Workflow(definition, executors={"inner": publish}) if is_in_graph else publish.build()
    )
    client = TestClient(create_app(tmp_path / "runs.db", workflow, authorize=by_header))
    body, headers = {"workflow": "publish", "message": "hi"}, {"x-access": '{"tags": {"user": "ann"}}'}
    assert client.post("/api/chats/c/messages", json=body, headers=headers).status_code == 403


def test_a_tenants_stop_spares_a_managers_decision(tmp_path):
    paying, may_end = threading.Event(), threading.Event()
    manager = loopledger.step.checkpoint("manager", answer=Verdict)

    @loopledger.step
    def pay():
        paying.set()
        return may_end.wait(DEADLINE)

    @loopledger.flow
    def desk(messages: list):
        return {"reply": "paid" if manager.call().approved and pay() else "refused"}

    with loopledger.Store(tmp_path / "runs.db") as store, loopledger.Worker(store, workflow := desk.build()):
        app = create_app(store, workflow, authorize=by_header)
        with (
            serving(app) as url,
            Client(url, tags={"user": "ann"}) as ann,
            Client(url, operator=True) as boss,
        ):
            [pause] = boss.result(run_id := ann.say("c", "refund"))["pending"]
            stops = [ann.post(f"/runs/{run_id}/cancel")]
            boss.answer(run_id, pause["id"], approved=True).raise_for_status()
            assert paying.wait(DEADLINE)
            stops.append(ann.post(f"/runs/{run_id}/cancel"))
            may_end.set()

            assert {(each.status_code, "decision" in each.text) for each in stops} == {(409, True)}
            assert ann.result(run_id)["output"] == {"reply": "paid"}
            boss.result(again := ann.say("c", "refund"))
            assert boss.post(f"/runs/{again}/cancel").status_code == 200


def test_a_tenant_is_not_told_why_a_validator_broke(tmp_path):
    definition = {"name": "a", "input": {"schema": "Order"}, "nodes": [{"id": "a", "type": "start"}]}
    app = create_app(
        tmp_path / "runs.db", loopledger.Workflow(definition, schemas={"Order": Order}), authorize=by_header
    )
    for access, is_told in (({"tags": {"user": "ann"}}, False), ({"operator": True}, True)):
        body, headers = {"workflow": "a", "input": {"id": 1}}, {"x-access": json.dumps(access)}
        response = TestClient(app).post("/api/runs", json=body, headers=headers)
        assert (response.status_code, "SECRET" in response.text) == (422, is_told)


def test_a_tenant_does_not_see_the_backtests_of_its_runs(server, ann, operator):
    original = ann.result(ann.start("double", {"n": 1}))["run_id"]
    run_id = tried(server.store, loopledger.loads(DOUBLE, executors=[double]), "trial", original, {"n": 1})
    for path in (f"/runs/{run_id}", f"/runs/{run_id}?wait=60", f"/runs/{run_id}/events"):
        assert [each.get(path).status_code for each in (ann, operator)] == [404, 200]


class Verdict(BaseModel):
    approved: bool


class Order(BaseModel):
    id: int

    def model_post_init(self, context):
        raise ConnectionError("SECRET database")


class Turn(BaseModel):
    messages: list = []


@loopledger.flow
def chatting(messages: list | None = None):
    return {"reply": len(messages or ())}


@pytest.mark.parametrize(
    ("definition", "input"),
    [
        ({"input": {"fields": [{"name": "messages"}]}}, {}),
        ({"input": {"schema": "Turn"}}, {}),
        ({"nodes": [{"id": "a", "type": "response", "config": {"output": {"a": "input.messages[0]"}}}]}, {}),
        ({}, {"messages": []}),  # a step may read it through `ctx.read`
        ({}, {"message": "hi", "previous": {"is_verified": True}}),
        (None, {}),
    ],
)
def test_a_tenant_cannot_write_a_chats_history(tmp_path, definition, input):
    plain = {"name": "chatting", "nodes": [{"id": "a", "type": "start"}]}
    workflow = (
        chatting.build()
        if definition is None
        else loopledger.Workflow(plain | definition, schemas={"Turn": Turn})
    )
    for access, status in ((Access(tags={"tenant": "a"}), 403), (Access(operator=True), 200)):
        client = TestClient(create_app(tmp_path / "runs.db", workflow, authorize=lambda _, it=access: it))
        assert client.post("/api/runs", json={"workflow": "chatting", "input": input}).status_code == status


def test_a_tenant_reaches_a_model_chat_only_as_a_chat(ann):
    assert ann.post("/runs", json={"workflow": "desk", "input": {"message": "hi"}}).status_code == 403


def raising(error):
    def authorize(request):
        raise error

    return authorize


@pytest.mark.parametrize(
    ("authorize", "status"),
    [
        (lambda request: None, 401),
        (lambda request: True, 401),
        (lambda request: Access(), 401),
        (lambda request: Access(tags={}), 401),
        (lambda request: Access(tags={"tenant": request.headers.get("x-tenant")}), 401),
        (lambda request: Access(tags={"chat": "c"}), 401),
        (lambda request: Access(operator="false"), 401),
        (lambda request: Access(operator=True, tags={"tenant": "a"}), 401),
        (raising(KeyError("SECRET")), 401),
        (raising(HTTPException(402)), 402),
    ],
)
def test_anything_but_an_access_refuses_every_path(tmp_path, authorize, status):
    client = TestClient(create_app(tmp_path / "runs.db", authorize=authorize))
    responses = [client.get(path) for path in ("/", "/api/runs", "/openapi.json", "/nothing")]
    responses.append(client.post("/api/runs", content="{", headers={"content-type": "application/json"}))
    assert {(each.status_code, "SECRET" in each.text) for each in responses} == {(status, False)}


def test_a_form_of_another_site_cannot_cancel_a_run(operator):
    run_id = operator.result(operator.start("gate"))["run_id"]
    response = operator.post(
        f"/runs/{run_id}/cancel", data={"a": "b"}, headers={"origin": "http://other.test"}
    )
    assert (response.status_code, operator.result(run_id)["status"]) == (403, "Paused")
