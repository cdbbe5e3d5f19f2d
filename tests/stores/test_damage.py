"""A damaged store gives an error, and never another value. LOOPLEDGER_DAMAGES=1000 gives the full test."""

import os
import random
from collections import Counter
from pathlib import Path

import loopledger
import pytest
from loopledger import ResumeError, Store, StoreError

from .server import sql

DAMAGES = int(os.environ.get("LOOPLEDGER_DAMAGES", 200))

TEXT = """\
name: till
nodes:
  - {id: add, type: add, config: {variables: {amount: input.amount}}}
  - {id: ask, type: checkpoint, config: {output: {sum: add.sum}}}
  - {id: tip, type: add, config: {variables: {amount: ask.tip}}}
  - {id: done, type: response, config: {output: {sums: "add[*].sum", total: tip.sum}}}
edges:
  - {from: add, to: add, max_iterations: 60}
  - {from: add, to: ask, is_default: true}
  - {from: ask, to: tip}
  - {from: tip, to: done}
"""


def till(calls):
    class Add:
        sum = 0

        def __call__(self, amount):
            calls.append(amount)
            self.sum += amount
            return {"sum": self.sum}

        def snapshot(self):
            return self.sum

        def restore(self, sum):
            self.sum = sum

    return loopledger.loads(TEXT, executors={"add": Add})


def fill(where):
    with Store(where) as store:
        for run_id in ("finished", "paused"):
            till([]).run({"amount": 123456}, store=store, run_id=run_id)
        till([]).resume("finished", {"tip": 7}, store=store)


def outcomes(where, workflow):
    """What each way to use the store gives, or None for an error."""
    uses = [
        lambda store: store.result("finished").to_json(),
        lambda store: store.result("paused").checkpoint.to_json(),
        lambda store: store.definition("paused"),
        lambda store: [run[:3] for run in store.runs(limit=1)],
        lambda store: workflow.resume("paused", {"tip": 7}, store=store).output,
    ]
    for use in uses:
        try:
            with Store(where, lease=1) as store:
                yield use(store)
        except StoreError:
            yield None
        except ResumeError as error:
            assert "has no run" in str(error)  # its entry in an index was hit
            yield None


def test_one_changed_byte_gives_an_error_or_changes_nothing(tmp_path):
    fill(tmp_path / "whole.db")
    whole, workflow = (tmp_path / "whole.db").read_bytes(), till([])
    expected = list(outcomes(tmp_path / "whole.db", workflow))
    assert None not in expected
    chance, seen = random.Random(5), Counter()
    # Most of a small file is empty, and damage there proves little.
    used = [place for place in range(len(whole)) if any(whole[max(place - 2, 0) : place + 3])]

    for number in range(DAMAGES):
        damaged, place = bytearray(whole), chance.choice(used)
        damaged[place] ^= chance.choice([1 << chance.randrange(8), chance.randrange(1, 256)])
        path = Path(tmp_path, f"{number}.db")
        path.write_bytes(damaged)
        for found, right in zip(outcomes(path, workflow), expected, strict=True):
            assert found in (right, None), f"byte {place}"
            seen[found is None] += 1
        path.unlink()

    assert min(seen[True], seen[False]) > DAMAGES / 2


CHANGES = [
    "UPDATE loopledger3_runs SET status = 'Success'",
    "UPDATE loopledger3_runs SET workflow = 'other'",
    "UPDATE loopledger3_journal SET data = (SELECT data FROM loopledger3_journal "
    "WHERE position = 4294967301) WHERE position = 8589934597",
    "UPDATE loopledger3_journal SET position = position + 1000 WHERE position = 8589934597",
    "DELETE FROM loopledger3_journal WHERE position = (SELECT max(position) FROM loopledger3_journal)",
    "DELETE FROM loopledger3_states",
    "UPDATE loopledger3_states SET state = (SELECT state FROM loopledger3_states WHERE run = 1)",
    "DELETE FROM loopledger3_endings",
    "UPDATE loopledger3_endings SET summary = (SELECT summary FROM loopledger3_endings WHERE run = 1)",
    "UPDATE loopledger3_starts SET previous = digest",
    "DELETE FROM loopledger3_starts",
    "UPDATE loopledger3_starts SET data = substr(data, 2)",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_row_is_refused_before_anything_runs_and_the_run_can_be_deleted(where, change):
    fill(where)
    sql(where, change)
    store, calls = Store(where), []

    for _ in range(2):
        with pytest.raises(StoreError, match=r"is damaged: .* of run `paused`"):
            till(calls).resume("paused", {"tip": 7}, store=store)
    with pytest.raises(StoreError, match="is damaged"):
        store.result("paused").to_json()

    assert calls == []
    store.delete("paused")
    assert sql(where, "SELECT run_id FROM loopledger3_runs") == [("finished",)]
