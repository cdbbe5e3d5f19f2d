"""What goes and what stays when a stored chat is deleted, or its store is pruned."""

import pytest
from loopledger import Store, Worker, WorkflowBusy
from stores.conftest import postgres, store, where  # noqa: F401
from stores.server import sql

from .test_chat_recovery import Till, crash, ids
from .test_chats import DEADLINE, desk, said

# ruff: noqa: F811


def granted(store):
    """A chat whose refund a worker has finished since its last turn."""
    agent, _ = desk()
    session = agent.session(id="ann", store=store, tags={"user": "7"})
    session.send("refund")
    [pause] = session.pending
    store.answer(pause.run_id, {"ok": True}, pause=pause.id)
    with Worker(store, agent.workflow):
        assert store.wait(pause.run_id, timeout=DEADLINE).status == "Success"
    return session


def once_after(monkeypatch, method, action):
    """Lets another process act between two steps of this one."""
    original = getattr(Store, method)

    def call(*arguments):
        monkeypatch.undo()
        outcome = original(*arguments)
        action()
        return outcome

    monkeypatch.setattr(Store, method, call)


def test_pruning_leaves_a_reply_that_the_chat_has_yet_to_take_in(store):
    session = granted(store)
    desk()[0].session().send("hello", store=store, tags={"chat": "ann"})
    assert store.prune(before=2**62) == 1
    session.send("thanks")
    assert (said(session), ids(store)) == (["refund", "<true>", "thanks", "<thanks>"], ["ann"])


def test_pruning_what_a_crash_has_left_takes_no_chat(store, where):
    crash(where, "hello", "pay")
    assert store.prune(status="Interrupted") == 0
    till = Till()
    session = till.agent.session(id="ann", store=store)
    session.send("pay")
    assert (said(session), till.payments) == (["hello", "<hello>", "pay", "<paid>"], 0)


@pytest.mark.parametrize("way", ["named", "cancelled", "deleted", "replaced"])
def test_a_users_chat_can_be_pruned_with_its_runs(store, way):
    granted(store)
    if way == "cancelled":
        store.cancel("ann")
    elif way != "named":
        store.delete("ann")
    if way == "replaced":
        desk()[0].session(id="ann", store=store).send("hello")
    store.prune(tags={"user": "7"}, status=["Success", "Paused"] if way == "named" else None)
    assert ids(store) == (["ann"] if way == "replaced" else [])


def test_a_turn_that_reused_a_run_leaves_none_of_it(store, where):
    agent, _ = desk()
    session = agent.session(id="ann", store=store)
    session.send("again", reuse=session.send("my secret"))
    session.delete()
    assert "my secret" not in repr(sql(where, "SELECT text FROM loopledger2_texts"))


def test_a_deletion_that_is_refused_removes_nothing(store, monkeypatch):
    agent, _ = desk()
    session = agent.session(id="ann", store=store)
    session.send("refund")
    holds = []
    once_after(monkeypatch, "_status_of", lambda: holds.append(session._place.take()))
    with pytest.raises(WorkflowBusy):
        session.delete()
    holds[0].end()
    assert len(session.pending) == 1


@pytest.mark.parametrize("is_turn", [False, True])
def test_a_chat_that_is_deleted_just_as_it_is_opened_is_empty(store, monkeypatch, is_turn):
    agent, _ = desk()
    session = agent.session(id="ann", store=store)
    session.send("hello")
    other = agent.session(id="ann", store=store)
    once_after(monkeypatch, "_status_of" if is_turn else "_load_own", other.delete)
    if is_turn:
        session.send("again")
    assert said(session) == (["again", "<again>"] if is_turn else [])
