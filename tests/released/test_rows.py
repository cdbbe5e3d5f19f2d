"""The runs that older releases stored answer the questions of a `RunSet`."""

from collections import Counter

import pytest
from stores.test_runsets import assert_rows_agree_with_results

from .samples import fill, open_sample, opened


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_migrated_store_gives_rows(where, release):
    store = opened(fill(where)) if release == "0.1.0" else open_sample(where, "shared")[0]
    runs = store.select()
    results = [store.result(run.run_id) for run in store.runs()]

    assert [row["run_id"] for row in runs.rows()] == [result.run_id for result in results]
    assert_rows_agree_with_results(store, runs)
    nodes = runs.summary()
    spent = sum(result.usage["input_tokens"] for result in results)
    assert runs.usage()[0]["input_tokens"] == sum(node["input_tokens"] for node in nodes) == spent > 0
    failures = Counter(node["node"] for node in nodes for _ in range(node["failures"]))
    assert failures >= Counter(filter(None, (result.failed_node for result in results))) > Counter()
    for node in {node["node"] for node in nodes}:
        found = {(row["run_id"], row["short_id"]) for row in runs.rows(node) if row["frame"] is None}
        records = ((result, result.executions.get(node, ())) for result in results)
        assert found >= {(result.run_id, each.short_id) for result, own in records for each in own}
