"""What goes and what stays when a stored chat is deleted or erased, its store is pruned, or it is damaged."""

import time

import pytest
from loopledger import StoreError, Worker
from stores.conftest import postgres, store, where  # noqa: F401
from stores.server import sql

from .test_chat_recovery import Till, crash
from .test_chats import DEADLINE, desk, said

# ruff: noqa: F811


def chat_ids(store, **filters):
    return [chat.id for chat in store.chats(**filters)]


def test_a_chat_keeps_what_its_pruned_turns_did(store):
    agent, model = desk()
    session = agent.session(id="ann", store=store)
    run_id = session.send("refund").run_id
    store.answer(run_id, {"ok": True}, pause=session.pending[0])
    with Worker(store, agent.workflow):
        assert store.wait(run_id, timeout=DEADLINE).status == "Success"
    assert (store.prune(before=2**62), store.runs()) == (1, [])
    session.send("thanks")
    assert [each["content"] for each in model.requests[-1].messages] == [
        "refund",
        None,
        "true",
        "<true>",
        "thanks",
    ]


def test_a_crashed_turn_that_is_pruned_has_still_paid(store, where):
    crash(where, "pay")
    assert store.prune(status="Interrupted") == 1
    till = Till()
    till.agent.session(id="ann", store=store).send("hello")
    assert (till.roles(), till.payments) == ("user assistant tool user", 0)


def test_a_call_whose_paused_run_is_deleted_was_cut_off(store):
    agent, model = desk()
    session = agent.session(id="ann", store=store)
    store.delete(session.send("refund").run_id)
    session.send("well?")
    assert "cut off" in model.requests[-1].messages[-2]["content"]


def test_pruning_takes_a_chat_only_if_it_names_paused_and_the_chat_is_idle(store):
    agent, _ = desk()
    for id in ("old", "queued"):
        agent.session(id=id, store=store, tags={"user": "7"}).send("refund")
    agent.session(id="queued", store=store).start("hello")
    agent.session(id="other", store=store).send("hello")
    time.sleep(0.01)
    agent.session(id="new", store=store, tags={"user": "7"}).send("hello")
    assert (chat_ids(store, limit=2), len(chat_ids(store, tags={"user": "7"}))) == (["new", "other"], 3)

    store.prune(tags={"user": "7"})
    assert len(store.chats()) == 4
    store.prune(tags={"user": "7"}, status="Paused", before=store.chats()[0].updated_at)
    assert (sorted(chat_ids(store)), store.runs(tags={"chat": "old"})) == (["new", "other", "queued"], [])


def test_erasing_takes_a_chat_with_the_turns_from_before_it_had_the_tag(store):
    agent, _ = desk()
    agent.session(id="ann", store=store).send("hello")
    session = agent.session(id="ann", store=store, tags={"user": "7"})
    session.send("refund")
    session.start("later")
    kept = agent.session(id="bob", store=store, tags={"user": "8"}).send("hello")
    assert store.erase(tags={"user": "7"}) == 4
    assert (chat_ids(store), [run.run_id for run in store.runs()], session.messages) == (
        ["bob"],
        [kept.run_id],
        [],
    )


def test_a_turn_that_reused_a_run_leaves_none_of_it(store, where):
    session = desk()[0].session(id="ann", store=store)
    session.send("again", reuse=session.send("my secret"))
    session.delete()
    assert "my secret" not in repr(sql(where, "SELECT data FROM loopledger3_starts"))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE loopledger3_chats SET seal = seal + 1",
        "UPDATE loopledger3_turns SET seal = seal + 1",
        "UPDATE loopledger3_messages SET seal = seal + 1 WHERE length = 2",
        "DELETE FROM loopledger3_messages WHERE length = 1",
        "DELETE FROM loopledger3_messages WHERE length = 3",
    ],
)
def test_a_damaged_chat_is_refused_and_can_be_deleted(store, where, change):
    session = desk()[0].session(id="ann", store=store)
    session.send("hello")
    waiting = session.send("refund")
    sql(where, change)
    with pytest.raises(StoreError, match="parts of the chat `ann` are missing or changed"):
        session.send("well?")
    store.cancel(waiting.run_id)
    session.delete()
    session.send("again")
    assert said(session) == ["again", "<again>"]
