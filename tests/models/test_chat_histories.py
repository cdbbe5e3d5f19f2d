"""A store keeps a chat's messages once, and each run is as whole as if it had a copy of them."""

import random
from dataclasses import dataclass
from pathlib import Path

import loopledger
import pytest
from loopledger import Checkpoint, Store, StoreError
from stores.conftest import postgres, store, where  # noqa: F401
from stores.server import sql

from .test_chats import desk, form, said

# ruff: noqa: F811

PARROT = """
name: parrot
nodes:
  - {id: start, type: start}
  - {id: done, type: response, config: {output: {reply: input.message}}}
edges: [{from: start, to: done}]
"""


def long(text, size=5000):
    """A large value, to which a journal only refers."""
    return f"[{text}]".ljust(size, ".")


def texts_in(result):
    return [each["content"] for each in result.read("input.messages")]


def stored_bytes(where):
    sums = (
        sql(where, f"SELECT sum(length(data)) FROM loopledger3_{name}") for name in ("journal", "histories")
    )
    return sum(int(total or 0) for [(total,)] in sums)


def all_that_is_in(where):
    if where.startswith("postgresql://"):
        return sql(where, "SELECT data FROM loopledger3_histories UNION SELECT data FROM loopledger3_journal")
    return [file.read_bytes() for file in (Path(where), Path(f"{where}-wal")) if file.exists()]


@pytest.mark.parametrize("size", [200, 5000])
@pytest.mark.parametrize("is_reopened", [False, True])
def test_the_runs_of_a_session_without_an_id_grow_with_its_turns(store, where, size, is_reopened):
    agent = loopledger.loads(PARROT).as_agent()
    session, sizes = agent.session(), []
    for turn in range(80):
        session = agent.session(session.to_json()) if is_reopened else session
        last = session.send(long(turn, size), store=store)
        sizes.append(stored_bytes(where))
    assert sizes[79] - sizes[59] <= 1.05 * (sizes[39] - sizes[19])
    assert len(store.runs()) == 80
    assert texts_in(store.result(last.run_id)) == said(session)[:-1]


@dataclass
class Said:
    role: str
    content: str


@dataclass
class Turn:
    message: str
    messages: list[Said]


def test_they_grow_no_faster_if_the_input_has_a_class(store, where):
    agent = loopledger.loads(PARROT + "input: {schema: Turn}", schemas={"Turn": Turn}).as_agent()
    session, sizes = agent.session(), []
    for turn in range(60):
        last = session.send(long(turn, 300), store=store)
        sizes.append(stored_bytes(where))
    assert sizes[59] - sizes[39] <= 1.05 * (sizes[39] - sizes[19])
    assert store.result(last.run_id).read("input.messages[0].content") == long(0, 300)


def test_they_grow_no_faster_while_a_manager_is_asked(store, where):
    session, sizes = desk()[0].session(), []
    session.send("refund", store=store)
    for turn in range(60):
        session.send(long(turn, 300), store=store)
        sizes.append(stored_bytes(where))
    assert sizes[59] - sizes[39] <= 1.05 * (sizes[39] - sizes[19])


def test_they_grow_no_faster_if_answers_fail_and_are_given_again(store, where):
    session, sizes = form().session(), []
    for turn in range(18):
        texts = long(turn), "old", "70"
        statuses = [session.send(text, store=store, check=False).status for text in texts]
        assert statuses == ["Paused", "Error", "Success"]
        sizes.append(stored_bytes(where))
    assert sizes[17] - sizes[11] <= 1.05 * (sizes[11] - sizes[5])


def test_runs_are_deleted_in_any_order_and_take_along_the_text_that_no_other_has(store, where):
    agent, chance = loopledger.loads(PARROT).as_agent(), random.Random(7)
    saved, runs = [agent.session().to_json()], {}
    for turn in range(12):
        session = agent.session(chance.choice(saved[-3:]))  # so the chat has branches
        result = session.send(long(f"secret {turn}"), store=store)
        runs[result.run_id] = texts_in(result)
        saved.append(session.to_json())
    for run_id in chance.sample(list(runs), len(runs)):
        store.delete(run_id)
        del runs[run_id]
        assert {run_id: texts_in(store.result(run_id)) for run_id in runs} == runs
        kept = repr(all_that_is_in(where))
        for turn in range(12):
            assert (f"[secret {turn}]" in kept) == any(
                long(f"secret {turn}") in each for each in runs.values()
            )


def test_a_chat_goes_on_after_its_runs_were_pruned(store):
    session = loopledger.loads(PARROT).as_agent().session()
    for turn in range(3):
        session.send(long(turn), store=store)
    assert store.prune(status="Success") == 3
    assert texts_in(store.result(session.send("on", store=store).run_id)) == said(session)[:-1]


@pytest.mark.parametrize("way", ["id", "result", "text", "session"])
def test_a_paused_turn_goes_on_without_the_runs_before_it(store, tmp_path, way):
    """After its pause, it writes a large text that it had only as a part of its history."""
    workflow = loopledger.loads("""
    nodes:
      - {id: start, type: start}
      - {id: ask, type: checkpoint}
      - {id: recall, type: response, config: {output: {reply: "input.messages[0].content"}}}
      - {id: done, type: response, config: {output: {reply: {value: ok}}}}
    edges:
      - {from: start, to: ask, condition: "input.message == 'ask'"}
      - {from: start, to: done, is_default: true}
      - {from: ask, to: recall}
    """)
    session = workflow.as_agent().session()
    session.send(long("first"), store=store)
    paused = session.send("ask", store=store)
    assert paused.executions["start"][0].variables is not None
    store.prune(status="Success")
    if way == "session":
        session.send("yes", store=store)
    elif way == "text":
        checkpoint = Checkpoint.from_json(store.result(paused.run_id).checkpoint.to_json())
        store = Store(tmp_path / "other.db")
        workflow.resume(checkpoint, {}, store=store)
    else:
        workflow.resume(paused if way == "result" else paused.run_id, {}, store=store)
    assert store.result(paused.run_id).output == {"reply": long("first")}


def test_a_chat_with_an_id_leaves_nothing_behind(store, where):
    agent, _ = desk()
    ann, bob = (agent.session(id=name, store=store) for name in ("ann", "bob"))
    for text in ("hello", long("again"), "refund", "bye"):
        ann.send(text)
        bob.send(text, message_id=text[:9])
    ann.delete()
    store.prune(status="Success")
    [waiting] = store.runs()
    assert agent.workflow.resume(waiting.run_id, {"ok": True}, store=store).output == {"reply": "<true>"}
    assert bob.reply == "<true>"
    bob.delete()
    for table in ("runs", "histories", "chats", "chat_tags", "messages", "turns", "message_ids"):
        assert sql(where, f"SELECT count(*) FROM loopledger3_{table}") == [(0,)]


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM loopledger3_histories WHERE id = 1",
        "DELETE FROM loopledger3_histories WHERE id = 3",
        "UPDATE loopledger3_histories SET base = 1 WHERE id = 3",
        "UPDATE loopledger3_histories SET base = id",
        "UPDATE loopledger3_histories SET data = key WHERE id = 2",
    ],
)
def test_a_changed_history_is_refused_and_its_runs_can_be_deleted(store, where, change):
    session = loopledger.loads(PARROT).as_agent().session()
    last = [session.send(long(turn), store=store) for turn in range(4)][-1]
    sql(where, change)
    with pytest.raises(StoreError, match="damaged"):
        store.result(last.run_id)
    assert store.prune(status="Success") == 4
