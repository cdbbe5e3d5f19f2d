"""The routes for runs and pauses, as an operator uses them."""

import json
import sys
import types
import uuid
from dataclasses import dataclass
from datetime import date

import jsonschema
import loopledger
import pytest
from fastapi.testclient import TestClient
from loopledger.server import Access, create_app
from pydantic import BaseModel

from .support import DOUBLE, GATE, double, events_in


def as_operator(request):
    return Access(operator=True)


def test_a_run_is_started_followed_and_read(operator):
    run_id = operator.start("double", {"n": 21}, run_id="orders/7 é", tags={"shop": "a=b"})
    *events, end = operator.events(run_id)

    assert [event["id"] for event in events] == [str(n + 1) for n in range(len(events))]
    assert [event["data"] for event in events if event["kind"] == "emit"] == ["SECRET progress"]
    assert (end["kind"], end["data"]) == ("end", operator.read(f"/runs/{run_id}"))
    assert (run_id, end["data"]["status"], end["data"]["output"]) == ("orders/7 é", "Success", {"n": 42})
    assert [*operator.events(run_id, after="2")] == [*events[2:], end]
    assert [run["run_id"] for run in operator.read("/runs", tag="shop=a=b")] == [run_id]
    taken = operator.post("/runs", json={"workflow": "double", "input": {"n": 1}, "run_id": run_id})
    assert (taken.status_code, "already has a run" in taken.text) == (409, True)


def test_runs_are_filtered_and_paged(operator):
    tag = uuid.uuid4().hex
    ids = [operator.result(operator.start("double", {"n": n}, tags={"t": tag}))["run_id"] for n in (1, -1, 2)]

    def listed(**query):
        return [run["run_id"] for run in operator.read("/runs", tag=f"t={tag}", **query)]

    assert listed(limit=2) + listed(after=ids[1]) == ids[::-1]
    assert (listed(status="Error"), listed(workflow="gate"), listed(until=10**11)) == ([ids[1]], [], [])
    assert "SECRET failure" in operator.result(ids[1])["error"]


def test_a_pause_is_answered_once(operator):
    run_id = operator.start("gate", tags={"t": (tag := uuid.uuid4().hex)})
    [pause] = operator.result(run_id)["pending"]
    assert operator.read("/pending", tag=f"t={tag}") == [pause]

    first, second = (operator.answer(run_id, pause["id"]) for _ in range(2))

    assert (first.status_code, second.status_code) == (200, 409)
    assert "answered already" in second.json()["detail"]
    assert operator.result(run_id)["output"] == {"passed": True}


def test_a_run_is_cancelled_once(operator):
    run_id = operator.result(operator.start("gate"))["run_id"]
    assert [operator.post(f"/runs/{run_id}/cancel").status_code for _ in range(2)] == [200, 409]
    assert operator.result(run_id)["status"] == "Cancelled"


def test_waiting_ends_with_the_run_as_it_is_then(operator):
    run_id = operator.say(uuid.uuid4().hex, "story")
    assert operator.read(f"/runs/{run_id}", wait=0.01)["status"] in ("Queued", "Running")


def test_a_run_without_stored_events_gives_only_its_end(server, operator):
    result = loopledger.loads(DOUBLE, executors=[double]).run({"n": 1}, store=server.store)
    assert [(each["kind"], each["data"]["output"]) for each in operator.events(result.run_id)] == [
        ("end", {"n": 2})
    ]


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/runs", '{"input": {}}', 422, "body.workflow"),
        ("/runs", '{"workflow": "double", "input": [NaN]}', 422, "body.input"),
        ("/runs", '{"workflow": "double", "input": {"n": "x"}}', 422, "`n`"),
        ("/runs", '{"workflow": "double", "inputs": {}}', 422, "body.inputs"),
        ("/runs", '{"workflow": "gate", "tags": {"a": ""}}', 422, "tag"),
        ("/runs", '{"workflow": "gate", "run_id": "\\ud800"}', 422, "run_id"),
        ("/runs", '{"workflow": "doubel"}', 404, "`double`"),
        ("/runs", '{"workflow": "os:system"}', 404, "no workflow"),
        ("/runs", '{"workflow": "gate", "input": {"amount": NaN}}', 422, "body.input.amount"),
        ("/runs", '{"workflow": ', 400, "line 1 column 14"),
        ("/runs", b'{"workflow": "\xff"}', 400, "byte 0xff in position 14"),
        pytest.param("/runs", "9" * 5000, 400, "5000 digits", id="long"),
        ("/runs/nothing/answer", '{"pause": "a", "answer": {"sums": [1e999]}}', 422, "body.answer.sums"),
        ("/runs/nothing/answer", '{"answer": {}}', 422, "body.pause"),
        ("/runs/nothing/answer", '{"pause": "a", "answer": {}}', 404, "no run"),
        ("/runs/%00/cancel", "", 404, "no run"),
        ("/chats/%00/messages", '{"workflow": "desk", "message": "a"}', 422, "`id`"),
        ("/chats/a/messages", '{"workflow": "desk", "message": 1}', 422, "body.message"),
        ("/ag-ui/desk", '{"runId": "r", "messages": []}', 422, "body.threadId"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(operator, path, body, status, named):
    response = operator.post(path, content=body, headers={"content-type": "application/json"})
    assert (response.status_code, named in response.json()["detail"]) == (status, True), response.text


def test_a_tenants_chat_needs_an_id_and_a_fault_is_named_once(ann):
    body = {"runId": "r", "messages": [{"id": "1", "role": "user", "content": "hi"}]}
    assert "a chat's `id`" in ann.post("/ag-ui/desk", json=body | {"threadId": ""}).json()["detail"]
    assert ann.post("/ag-ui/desk", json=body).json() == {"detail": "body.threadId: Field required"}


def test_a_body_of_another_type_is_told_the_header(operator):
    response = operator.post("/runs", data={"workflow": "gate"})
    assert (response.status_code, "Content-Type" in response.json()["detail"]) == (422, True)


class Ticket(BaseModel):
    due: date


@loopledger.flow
def triage(tickets: list[Ticket]):
    return {"first": min(ticket.due for ticket in tickets)}


def test_a_flows_arguments_are_checked_before_it_is_queued(tmp_path):
    client = TestClient(create_app(tmp_path / "runs.db", triage.build(), authorize=as_operator))
    good, bad = (
        client.post("/api/runs", json={"workflow": "triage", "input": {"tickets": [{"due": due}]}})
        for due in ("2030-01-02", "soon")
    )
    assert (good.status_code, bad.status_code, len(client.get("/api/runs").json())) == (200, 422, 1)
    assert bad.json()["detail"].startswith("body.input.tickets.0.due: ")


def test_a_stream_goes_on_if_its_pause_is_answered_as_it_ends(tmp_path):
    class Quick(loopledger.Store):
        async def aevents(self, run_id, after):
            async for event in super().aevents(run_id, after=after):
                yield event
            for pause in await self.apending(run_id):
                await self.aanswer(run_id, {}, pause=pause.id)
                await self.await_result(run_id)

    workflow = loopledger.loads(GATE)
    with Quick(tmp_path / "runs.db") as store, loopledger.Worker(store, workflow):
        client = TestClient(create_app(store, authorize=as_operator))
        store.wait(run_id := workflow.start({}, store=store))
        *events, end = events_in(client.get(f"/api/runs/{run_id}/events"))

    assert (events[-1]["node"], end["data"]["status"]) == ("done", "Success")


def test_a_body_past_the_limit_is_refused(server):
    client, headers = TestClient(server.app), {"x-access": '{"operator": true}'}
    body = json.dumps({"workflow": "gate", "input": {"text": "x" * 10_000_000}}).encode()
    for content in (body, iter([body])):  # the second has no Content-Length
        assert client.post("/api/runs", content=content, headers=headers).status_code == 413


def test_any_value_is_served_as_json_without_importing_its_class(tmp_path, monkeypatch):
    @dataclass
    class Parcel:
        due: date

    (tmp_path / "parcels.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    Parcel.__module__, Parcel.__qualname__ = "parcels", "Parcel"
    sys.modules["parcels"] = types.ModuleType("parcels")
    sys.modules["parcels"].Parcel = Parcel
    value = [Parcel(date(2030, 1, 2)), float("nan"), b"hi", "</script>\ud800\u2028\n\ndata: 1"]
    workflow = loopledger.loads(DOUBLE, executors={"double": lambda n: {"n": value}})
    with loopledger.Store(tmp_path / "runs.db") as store:
        with loopledger.Worker(store, workflow):
            store.wait(run_id := workflow.start({"n": 1}, store=store))
        del sys.modules["parcels"]
        stream = TestClient(create_app(store, authorize=as_operator)).get(f"/api/runs/{run_id}/events")

    *events, end = [json.loads(line[6:]) for line in stream.text.splitlines() if line.startswith("data: ")]
    expected = {"n": [{"due": "2030-01-02"}, None, "aGk=", value[-1]]}
    assert (events[-1]["data"], end["data"]["output"], "parcels" in sys.modules) == (
        expected,
        expected,
        False,
    )
    assert "default-src 'none'" in stream.headers["content-security-policy"]
    assert stream.headers["x-content-type-options"] == "nosniff"


def test_an_integer_of_any_size_is_served(server, operator):
    run_id = loopledger.loads(DOUBLE, executors=[double]).run({"n": 10**5000}, store=server.store).run_id
    assert f'"n":2{"0" * 5000}}}' in operator.get(f"/runs/{run_id}").text


def test_responses_fit_the_openapi_document(server, operator):
    document = operator.read(f"{server.url}/openapi.json")
    chat = uuid.uuid4().hex
    operator.result(run_id := operator.say(chat, "refund"))
    for path in ("/runs", "/runs/{run_id}", "/pending", "/chats/{chat_id}"):
        described = document["paths"][f"/api{path}"]["get"]["responses"]["200"]["content"]["application/json"]
        body = operator.read(path.format(run_id=run_id, chat_id=chat))
        assert body
        jsonschema.validate(body, described["schema"] | {"components": document["components"]})
    assert document["servers"] == [{"url": "/under/here"}]


def test_an_app_needs_authorize_and_workflows_with_their_own_names(tmp_path):
    where = tmp_path / "runs.db"
    with pytest.raises(TypeError, match="authorize"):
        create_app(where, [])
    with pytest.raises(loopledger.InputError, match="`authorize` is a function"):
        create_app(where, [], authorize=None)
    with pytest.raises(loopledger.InputError, match="two of the workflows are named `gate`"):
        create_app(where, [loopledger.loads(GATE), loopledger.loads(GATE)], authorize=as_operator)
    with pytest.raises(loopledger.InputError, match="Add `name:`"):
        create_app(where, loopledger.loads(GATE.replace("name: gate", "")), authorize=as_operator)
