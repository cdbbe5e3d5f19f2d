"""What a `Store` tells of its runs, on both databases."""

import json
import pickle
import threading
import time

import loopledger
import pytest
from loopledger import InputError, ResumeError, Store, StoreError

from .flows import COUNTER, Log, approval, count, counter, numbers, trail
from .server import sql


def ids(runs):
    return [run.run_id for run in runs]


def test_a_stored_result_equals_the_one_that_was_returned(where):
    result = counter().run({"to": 700}, store=where)

    stored = Store(where).result(result.run_id)

    assert stored.output == trail(700)
    assert stored.read("step[0].n") == 1
    assert stored.to_json() == result.to_json()


def test_a_stored_loop_stays_on_the_callers_thread(where):
    threads = set()

    def step(n, **others):
        threads.add(threading.get_ident())
        return {"n": n + 1, "slow to commit": "x" * 1_000_000}

    loopledger.loads(COUNTER, executors={"count": step}).run({"to": 20}, store=where)

    assert threads == {threading.get_ident()}


def test_runs_are_listed_newest_first_and_can_be_filtered(where):
    before = time.time() * 1000
    counter().run({}, store=where, run_id="good")
    counter().run({"fail_at": 1}, store=where, run_id="bad", check=False)
    approval().run({"question": "?"}, store=where, run_id="asking")
    store = Store(where)

    assert [run[:3] for run in store.runs()] == [
        ("asking", "approval", "Paused"),
        ("bad", "counter", "Error"),
        ("good", "counter", "Success"),
    ]
    assert all(
        before - 5 <= run.started_at <= run.updated_at <= time.time() * 1000 + 5 for run in store.runs()
    )
    assert ids(store.runs(limit=2)) == ["asking", "bad"]
    assert ids(store.runs(workflow="counter")) == ["bad", "good"]
    assert ids(store.runs(status=store.result("bad").status)) == ["bad"]
    assert ids(store.runs(status="Success", workflow="counter", limit=1)) == ["good"]
    assert store.runs(status="Running") == store.runs(limit=0) == store.runs(workflow="' OR 1=1 --") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"status": "paused"}, "There are: Success"),
        ({"limit": -1}, "`limit`"),
        ({"limit": "1"}, "`limit`"),
        ({"limit": True}, "`limit`"),
        ({"workflow": 3}, "`workflow`"),
    ],
)
def test_a_wrong_filter_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Store(tmp_path / "runs.db").runs(**options)


def test_a_run_is_found_by_the_start_of_its_id(where):
    store = Store(where)
    with pytest.raises(StoreError, match="has no runs"):
        store.find()
    for run_id in ["abc", "abcd", "a%z", "Bär"]:
        counter().run({}, store=store, run_id=run_id)

    assert [store.find(prefix) for prefix in [None, "abc", "abcd", "a%", "B"]] == [
        "Bär",
        "abc",
        "abcd",
        "a%z",
        "Bär",
    ]
    with pytest.raises(StoreError, match=r"several runs .* abc, abcd"):
        store.find("ab")
    with pytest.raises(StoreError, match="no run whose id starts with `a_`"):
        store.find("a_")
    with pytest.raises(InputError, match="not by ''"):
        store.find("")


def test_an_unknown_run_is_named(where):
    store = Store(where)
    for call in (store.result, store.definition, store.delete):
        with pytest.raises(StoreError, match="has no run `ghost`"):
            call("ghost")
    with pytest.raises(ResumeError, match="has no run `ghost`"):
        counter().resume("ghost", store=store)


def test_a_used_run_id_is_refused_and_its_run_is_kept(where):
    counter().run({"to": 2}, store=where, run_id="once")

    with pytest.raises(ResumeError, match="already has a run `once`"):
        counter().run({"to": 5}, store=where, run_id="once")

    assert Store(where).result("once").output == trail(2)


@pytest.mark.parametrize("run_id", ["a\0b", "\ud800", "x" * 501])
def test_a_run_id_that_can_not_be_kept_is_refused(where, run_id):
    with pytest.raises(InputError, match=r"1 to 500 characters|printable text"):
        counter().run({}, store=where, run_id=run_id)
    assert Store(where).runs() == []


def test_any_text_and_number_comes_back_exactly(where):
    run_id = "?'; DROP TABLE loopledger3_runs; -- %s" + "".join(map(chr, range(0x20000, 0x20000 + 450)))
    question = ["a\0b\n\r\\", "\ud800", "日本語😀", 2**200, 0.1 + 0.2, -0.0, "x" * 2_000_000]

    approval().run({"question": question}, store=where, run_id=run_id)

    stored = Store(where).result(run_id).pending[0].output["question"]
    assert json.dumps(stored) == json.dumps(question)


def test_a_failed_run_is_resumed_from_the_step_that_failed(where, tmp_path):
    log = Log(tmp_path / "log")
    failed = counter().run({"to": 5, "log": log.path, "fail_at": 3}, store=where, check=False)
    assert "failed at 3" in Store(where).result(failed.run_id).error
    log.open_gate()

    assert counter().resume(failed.run_id, store=where).output == trail(5)
    assert counter().resume(failed.run_id, store=where).output == trail(5)

    assert log.lines() == numbers(range(4), range(3, 5))
    assert Store(where).runs()[0].status == "Success"


def test_a_refused_resume_leaves_the_run_paused_and_free(where):
    approval().run({"question": "?"}, store=where, run_id="r")

    with pytest.raises(ResumeError):
        counter().resume("r", store=where)

    assert Store(where).runs()[0].status == "Paused"
    assert approval().resume("r", {"n": 1}, store=where).output == {"n": 2}


def test_the_definition_is_kept_once_and_without_keys(where):
    text = COUNTER + "providers:\n  mine: {kind: openai, api_key: sk-very-secret}\n"
    workflow = loopledger.loads(text, executors=[count])
    first, second = (workflow.run({}, store=where).run_id for _ in range(2))
    store = Store(where)

    assert sql(where, "SELECT count(*) FROM loopledger3_starts") == [(1,)]
    for table in ("runs", "journal", "endings", "starts"):
        assert "very-secret" not in repr(sql(where, f"SELECT * FROM loopledger3_{table}"))
    store.delete(first)
    assert store.definition(second).startswith(COUNTER)


class Tally:
    def __init__(self):
        self.calls = []

    def __call__(self, n, fail_at, **others):
        outputs = count(n, fail_at=fail_at)
        self.calls.append(n)
        return outputs | {"calls": len(self.calls)}

    def snapshot(self):
        return self.calls

    def restore(self, calls):
        self.calls = list(calls)


def test_only_the_latest_snapshot_is_kept_and_it_is_restored(where):
    workflow = loopledger.loads(COUNTER, executors={"count": Tally})
    workflow.run({"to": 30, "fail_at": 20}, store=where, run_id="r", check=False)
    assert sql(where, "SELECT count(*) FROM loopledger3_states") == [(1,)]

    result = workflow.resume("r", store=where, input={"fail_at": -1})

    assert result.read("step[*].calls") == list(range(1, 31))


def test_deleting_leaves_nothing_behind_and_frees_the_id(where):
    workflow = loopledger.loads(COUNTER, executors={"count": Tally})
    workflow.run({"fail_at": 2}, store=where, run_id="r", check=False)

    Store(where).delete("r")

    for table in ("runs", "journal", "states", "endings", "starts"):
        assert sql(where, f"SELECT count(*) FROM loopledger3_{table}") == [(0,)]
    assert workflow.run({}, store=where, run_id="r").output == trail(3)


def test_a_store_can_be_closed_and_pickled(where):
    with Store(where) as store:
        counter().run({}, store=store, run_id="r")

    assert ids(store.runs()) == ids(pickle.loads(pickle.dumps(store)).runs()) == ["r"]


def test_a_newer_format_is_refused_and_left_alone(where):
    counter().run({}, store=Store(where), run_id="r")
    sql(where, "UPDATE loopledger_format SET version = 99")

    with pytest.raises(StoreError, match=r"has format 99.*Upgrade loopledger"):
        counter().run({}, store=where)

    assert sql(where, "SELECT run_id FROM loopledger3_runs") == [("r",)]


def test_a_journal_with_a_missing_step_is_refused(where):
    counter().run({"to": 9, "fail_at": 8}, store=where, run_id="r", check=False)
    sql(where, "DELETE FROM loopledger3_journal WHERE position % 4294967296 = 4")

    with pytest.raises(StoreError, match="steps of run `r` are missing"):
        counter().resume("r", store=where)

    assert Store(where).runs()[0].status == "Error"
