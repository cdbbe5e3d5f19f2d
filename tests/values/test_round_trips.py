"""What a step returns is what the next one gets, however it travels."""

import json
import multiprocessing
import pickle
import random
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import pytest
from engine.flows import through_json
from loopledger import Checkpoint

from .flows import received, relaying
from .samples import CODECS, HASHABLE, OTHERS, Box, Sealed, described, nested

EVERYTHING = HASHABLE + OTHERS


def boxes(count):
    return [Box(EVERYTHING), *(Box(nested(random.Random(seed))) for seed in range(count))]


@pytest.mark.parametrize("value", EVERYTHING, ids=lambda value: type(value).__name__)
def test_a_parameter_annotated_with_its_class_gets_the_same(value):
    # To a path, pandas' missing values are null.
    if type(value) in (dict, list, type(pd.NaT), type(pd.NA)):
        value = Box(value)
    assert described(received(value, type(value), codecs=CODECS)) == described(value)


def test_in_a_plain_run():
    workflow = relaying(pauses=False)
    for box in boxes(300):
        assert workflow.run({"box": box}).output["described"] == repr(described(box))


def test_after_a_checkpoint():
    workflow = relaying(pauses=True)
    for box in boxes(100):
        checkpoint = through_json(workflow.run({"box": box}).checkpoint)
        assert workflow.resume(checkpoint, {}).output["described"] == repr(described(box))


def test_after_a_checkpoint_that_another_json_library_has_written_again():
    workflow, [box] = relaying(pauses=True), boxes(0)
    text = json.dumps(json.loads(workflow.run({"box": box}).checkpoint.to_json()), indent=1, allow_nan=False)
    assert workflow.resume(Checkpoint.from_json(text), {}).output["described"] == repr(described(box))


def test_from_a_store(store):
    workflow = relaying(pauses=True)
    for box in boxes(60):
        run_id = workflow.run({"box": box}, store=store).run_id
        assert workflow.resume(run_id, {}, store=store).output["described"] == repr(described(box))


def test_through_a_batch_on_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        results = list(relaying(pauses=False).map(({"box": box} for box in boxes(40)), on=processes))
    assert [result.output["described"] for result in results] == [repr(described(box)) for box in boxes(40)]


def test_a_result_reads_the_same_wherever_it_has_been(store):
    workflow = relaying(pauses=False)
    live = workflow.run({"box": Box(EVERYTHING)}, store=store)
    for other in (store.result(live.run_id), pickle.loads(pickle.dumps(live))):
        assert described(other.read("relay.box")) == described(live.read("relay.box"))
        assert other.executions["relay"] == live.executions["relay"]
        assert other.to_json() == live.to_json()
    assert json.loads(live.to_json(), parse_constant=pytest.fail)["status"] == "Success"


def test_each_member_of_nested_sets_is_taken_apart_once():
    encoded = []
    value = leaf = Sealed("x")
    for level in range(60):
        value = frozenset([value, level])
    back = received(value, codecs={Sealed: (lambda sealed: encoded.append(sealed), Sealed)})
    assert (encoded, 59 in back) == ([leaf], True)


def test_a_sets_members_are_kept_in_the_order_that_stored_digests_rest_on():
    members = {3, 2.5, -(2**70), "a", "b", None, True, (1, "x"), frozenset({1, "y"})}
    assert received(members, list) == [-(2**70), 2.5, 3, None, True, [1, "x"], "a", frozenset({1, "y"}), "b"]
