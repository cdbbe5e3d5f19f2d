"""A migrated chat has all that its runs had done, also what release 0.2.0 had not taken in yet."""

import sqlite3
from contextlib import closing

import pytest
from loopledger import Store, StoreError

from .samples import fill
from .turns_0_2 import desk, form

PAID = ["refund", None, "shipped", None, "paid"]


@pytest.fixture
def path(tmp_path):
    return fill(str(tmp_path / "runs.db"), "0.2.0/turns.db")


@pytest.mark.parametrize(
    ("id", "told"),
    [("finished", [*PAID, "done"]), ("failed", PAID), ("cancelled", PAID), ("answered", [*PAID, "done"])],
)
def test_the_model_is_told_of_each_call_once(path, id, told):
    workflow, model = desk()
    workflow.as_agent().session(id=id, store=path).send("well?")
    assert [each["content"] for each in model.requests[-1].messages] == [*told, "well?"]


@pytest.mark.parametrize(
    ("id", "answer", "more"), [("failed", None, []), ("asked-again", {"ok": True}, [None, "paid"])]
)
def test_a_run_that_goes_on_adds_only_what_is_new(path, id, answer, more):
    workflow, model = desk()
    session = workflow.as_agent().session(id=id, store=path)
    session.resume(answer)
    session.send("well?")
    assert [each["content"] for each in model.requests[-1].messages] == [*PAID, *more, "done", "well?"]


def test_a_question_whose_answer_failed_is_still_open(path):
    session = form().as_agent().session(id="form", store=path)
    assert session.send("70").output == {"reply": 70}
    assert [each["content"] for each in session.messages] == ["hello", "How old?", "old", "70", "70"]
    session.delete()
    assert Store(path).runs(tags={"chat": "form"}) == []


def test_a_damaged_chat_stays_damaged_and_stops_no_other(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE loopledger2_runs SET commits = commits + 1 WHERE run_id = 'failed'")
    agent = desk()[0].as_agent()
    with pytest.raises(StoreError, match="parts of the chat `failed`"):
        agent.session(id="failed", store=path).send("well?")
    assert agent.session(id="finished", store=path).reply == "done"
    assert len(Store(path).chats()) == 6
