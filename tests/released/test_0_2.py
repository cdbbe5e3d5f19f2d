"""What release 0.2.0 stored opens whole, and its runs, batches and chats go on.

`store` was written by 0.2.0 alone. `shared` was written by 0.1.0 and then used by 0.2.0, so it has runs of
both formats. `make_0_2.py` tells how each run came to its state.
"""

import time

import loopledger
import pytest
from cli.support import Project
from loopledger import Checkpoint, ResumeError, Worker
from loopledger.testing import replay

from . import flows, values
from .flows_0_2 import EACH, EACH_FILES, events, finish, go_on, listed, load, pending, shown, work
from .samples import assert_same, open_sample, read, read_json

SAVED_RUNS, SAVED_CHATS = read_json("0.2.0/saved"), read_json("0.2.0/chats")


def those_with(member, kind="runs"):
    samples = {name: read_json(f"0.2.0/{name}.db")[kind] for name in ("store", "shared")}
    return [(name, id) for name, sample in samples.items() for id in sample if member in sample[id]]


@pytest.mark.parametrize("name", ["store", "shared"])
def test_a_store_shows_what_its_release_showed(where, name):
    store, seen = open_sample(where, name)

    assert listed(store) == [run["info"] for run in seen["runs"].values()]
    for run_id, run in seen["runs"].items():
        # That release listed a run that had not ended with its status, but called its result `Cancelled`.
        assert_same(shown(store.result(run_id)), run["shown"] | {"status": run["info"][2]})
        assert store.definition(run_id) == run["definition"]
        assert {id: store.definition(run_id, id) for id in run["definitions"]} == run["definitions"]
        if "events" in run:
            assert events(store, run_id) == run["events"]
    now = time.time() * 1000
    assert pending(store) == [pause for pause in seen["pending"] if pause[5] is None or pause[5] > now]


@pytest.mark.parametrize("name", ["store", "shared"])
def test_runs_are_found_by_their_status_workflow_and_tags(where, name):
    store, seen = open_sample(where, name)
    runs = [run["info"] for run in seen["runs"].values()]

    for workflow in {run[1] for run in runs}:
        assert listed(store, workflow=workflow) == [run for run in runs if run[1] == workflow]
    for status in {run[2] for run in runs}:
        assert listed(store, status=status) == [run for run in runs if run[2] == status]
    for tag in {tag for run in runs for tag in run[5].items()}:
        assert listed(store, tags=dict([tag])) == [run for run in runs if tag in run[5].items()]


@pytest.mark.parametrize("name", ["store", "shared"])
def test_stored_runs_finish_with_the_calls_and_keys_of_their_release(where, name):
    store, seen = open_sample(where, name)
    unfinished = {run_id: run for run_id, run in seen["runs"].items() if "end" in run}

    for run_id, run in unfinished.items():
        end = finish(run["info"][1], run_id, store=store)

        assert_same(end, run["end"])
        assert {"calls": end["calls"], **flows.shown(store.result(run_id), exactly=False)} == end
    assert unfinished and len(listed(store)) == len(seen["runs"])


@pytest.mark.parametrize(("name", "run_id"), those_with("worked"))
def test_a_worker_takes_a_started_run_and_its_events_count_on(where, name, run_id):
    store, seen = open_sample(where, name)

    assert work(store, run_id) == seen["runs"][run_id]["worked"]


def test_a_worker_acts_on_a_deadline_and_leaves_the_runs_that_wait_or_were_cancelled(where):
    store, seen = open_sample(where, "store")
    left = [
        "sleeping",
        "started-paused",
        "started-failed",
        "cancelled-while-queued",
        "cancelled-while-paused",
    ]

    with Worker(store, [load("refund", []), load("hurry", [])]):
        assert store.wait("overdue", timeout=60).output == {"paid": 0}
        assert store.wait("queued", timeout=60).status == "Paused"

    assert [run for run in listed(store) if run[0] in left] == [
        run["info"] for run_id, run in seen["runs"].items() if run_id in left
    ]


def test_a_run_that_had_deps_still_needs_them(where):
    store, _ = open_sample(where, "store")

    with pytest.raises(loopledger.LoopledgerError, match="deps"):
        load("refund", []).resume("with-deps", {"amount": 1}, store=store)
    with pytest.raises(ResumeError, match="answered already"):
        store.answer("started-answered", {"amount": 2}, pause="ask[0]")


def test_a_keyed_batch_goes_on_and_numbers_its_next_redo(where):
    store, _ = open_sample(where, "store")
    inputs, calls = [{"key": "key-a", "n": 5}, {"key": "key-b", "n": 3}], []

    def squares(**options):
        batch = load("squares", calls).map(inputs, store=store, key=lambda input: input["key"], **options)
        return [result.output["n"] for result in batch]

    assert (squares(), calls) == ([25, 9], [])
    inputs[0]["n"] = 6
    assert (squares(changed="redo"), calls) == ([36, 9], ["square 6"])
    assert [store.result(f"key-a~{n}").output["n"] for n in (1, 2, 3)] == [4, 16, 25]


def test_lines_that_were_finished_do_not_run_again(where, tmp_path):
    open_sample(where, "store")[0].close()
    cli = Project(tmp_path)
    for name, text in EACH_FILES.items():
        cli.write(name, text)
    cli.write("lines.jsonl", EACH_FILES["lines.jsonl"] + '{"n": 3}\n')

    done = cli(*EACH, "--store", where)

    assert done.lines == [{"n": n} for n in (1, 4, 4, 9)]
    assert done.err.count("squaring") == 1


def test_frames_arrays_and_objects_come_back_from_a_store_and_a_checkpoint(where):
    store, _ = open_sample(where, "store")

    for origin, options in (
        ("values", {"store": store}),
        (Checkpoint.from_json(read("0.2.0/values.json")), {}),
    ):
        assert values.load().resume(origin, {}, **options).read("use.checked") == 17


@pytest.mark.parametrize(("name", "id"), those_with("end", "chats"))
def test_a_stored_chat_goes_on(where, name, id):
    store, seen = open_sample(where, name)
    chat = seen["chats"][id]

    expected = {**chat["end"]}
    # That release hid a turn's message until the turn had succeeded.
    if id in ("failed-turn", "killed-turn"):
        before = [*expected["messages"], {"role": "user", "content": "look"}]
        expected |= {"messages": before, "after": before + expected["after"][2 + (id == "killed-turn") :]}
    assert go_on(chat["workflow"], chat["message"], id=id, store=store) == expected


@pytest.mark.parametrize("name", SAVED_CHATS)
def test_a_saved_chat_goes_on(name):
    chat = SAVED_CHATS[name]

    assert go_on(chat["workflow"], chat["message"], chat["text"]) == chat["end"]


@pytest.mark.parametrize("name", SAVED_RUNS)
def test_a_saved_run_is_replayed_and_equals_its_stored_run(name, tmp_path):
    saved, path, calls = SAVED_RUNS[name], tmp_path / "saved.json", []
    path.write_text(saved["text"], encoding="utf-8")
    store, _ = open_sample(str(tmp_path / "runs.db"), "store")

    result = replay(load(saved["workflow"], calls), path)

    assert_same(flows.shown(result, exactly=False) | {"run_id": None}, saved["replayed"])
    assert calls == []
    assert loopledger.diff(path, store.result(name)) == []
