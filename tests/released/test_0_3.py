"""What release 0.3.0 stored opens whole, and goes on. `make_0_3.py` tells how each run came to its state."""

import pytest
from loopledger import Checkpoint
from loopledger.testing import replay

from . import flows, values
from .flows_0_2 import events, finish, go_on, listed, load, shown, work
from .flows_0_3 import answers, finish_queued_turns, finish_trip
from .samples import assert_same, file_for, open_sample, read, read_json


@pytest.fixture
def sample(where):
    return open_sample(where, "store", "0.3.0")


@pytest.fixture
def additions(where):
    return read_json(file_for(where, "additions", "0.3.0"))


def test_a_store_shows_what_its_release_showed(sample, additions):
    store, seen = sample

    assert listed(store) == [run["info"] for run in seen["runs"].values()]
    for run_id, run in seen["runs"].items():
        assert_same(shown(store.result(run_id)), run["shown"])
        assert store.definition(run_id) == run["definition"]
        if "events" in run:
            assert events(store, run_id) == run["events"]
    assert answers(store) == additions["answers"]


def test_stored_runs_flows_and_chats_go_on(sample, additions):
    store, seen = sample

    for run_id, end in additions["trips"].items():
        assert_same(finish_trip(run_id, store=store), end)
    for run_id, run in seen["runs"].items():
        if "end" in run:
            assert_same(finish(run["info"][1], run_id, store=store), run["end"])
    for id, chat in seen["chats"].items():
        assert go_on(chat["workflow"], chat["message"], id=id, store=store) == chat["end"]
    assert finish_queued_turns(store) == additions["queued-turns"]


@pytest.mark.parametrize("run_id", ["queued", "started-answered"])
def test_a_worker_takes_a_started_run(sample, run_id):
    store, seen = sample

    assert work(store, run_id) == seen["runs"][run_id]["worked"]


def test_checkpoints_go_on():
    for run_id, saved in read_json("0.3.0/checkpoints").items():
        assert_same(
            finish(saved["workflow"], Checkpoint.from_json(saved["text"]), run_id=run_id), saved["end"]
        )
    of_flow = read_json("0.3.0/additions.db")["checkpoint"]
    assert_same(finish_trip(Checkpoint.from_json(of_flow["text"])), of_flow["end"])
    of_values = Checkpoint.from_json(read("0.3.0/values.json"))
    assert values.load().resume(of_values, {}).read("use.checked") == 17


def test_saved_chats_go_on():
    for chat in read_json("0.3.0/chats").values():
        assert go_on(chat["workflow"], chat["message"], chat["text"]) == chat["end"]


def test_saved_runs_are_replayed(tmp_path):
    for saved in read_json("0.3.0/saved").values():
        (path := tmp_path / "saved.json").write_text(saved["text"], encoding="utf-8")
        result = replay(load(saved["workflow"], []), path)

        assert_same(flows.shown(result, exactly=False) | {"run_id": None}, saved["replayed"])
