"""Questions of many runs: `store.select`, `batch.runs` and `session.turns`."""

import pickle
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import reduce

import loopledger
import pytest
from loopledger import InputError, ModelError, ModelReply, Status, flow, step
from loopledger._results.prices import Prices, cost_of
from loopledger.testing import Scripted

from .flows import COUNTER, approval, count, counter
from .server import sql

DESK = """
name: desk
nodes:
  - id: fetch
    type: fetch
    config:
      variables: {trouble: {from: input.trouble, default: 0}}
      error_handling: {retry: 2, retry_delay_ms: 0}
  - id: each
    type: iterator
    config: {items: input.words, subgraph: word, item_var: word, on_error: collect}
  - {id: done, type: response, config: {output: {said: each.results}}}
edges:
  - {from: fetch, to: each}
  - {from: each, to: done}
subgraphs:
  word:
    nodes:
      - {id: check, type: check, config: {variables: {word: input.word}}}
      - id: say
        type: generate
        config: {provider: openai, model: gpt-5-mini, template: say, variables: {word: input.word}}
      - {id: out, type: response, config: {output: {text: say.output}}}
    edges:
      - {from: check, to: say}
      - {from: say, to: say, max_iterations: 1}
      - {from: say, to: out, is_default: true}
templates:
  say: {user_prompt: "Say {{word}}"}
"""
SPENT = ["input_tokens", "output_tokens", "cached_tokens", "cost"]


def fetch(ctx, trouble):
    if ctx.attempt <= trouble:
        raise ConnectionError("the line is busy")
    return {"cost": "the user's own"}


def check(word):
    return {"size": len(word)}


def answer(request):
    return ModelReply("said", input_tokens=100, output_tokens=10, cached_tokens=40, cost=0.25)


def desk(replies=answer):
    return loopledger.loads(DESK, executors=[fetch, check], providers={"openai": Scripted(replies)})


def pick(row, *names):
    return tuple(row[name] for name in names)


def by_node(runs):
    return {row["node"]: row for row in runs.summary()}


def assert_rows_agree_with_results(store, runs):
    for row in runs.rows():
        result = store.result(row["run_id"])
        assert pick(row, "status", "output", "error", "failed_node") == (
            result.status,
            result.output,
            result.error,
            result.failed_node,
        )
        assert pick(row, *SPENT) == pick(result.usage, *SPENT)


@pytest.fixture
def week(store):
    workflow = desk()
    for run_id, input, tags in [
        ("plain", {"words": ["a", "b"]}, {"team": "red"}),
        ("retried", {"words": ["c"], "trouble": 2}, {"team": "blue"}),
        ("failed", {"words": ["d"], "trouble": 3}, {"team": "red"}),
        ("partly", {"words": [7, "e"]}, {}),
    ]:
        workflow.run(input, store=store, run_id=run_id, tags=tags, check=False)
    return store.select()


def test_a_row_for_each_run(store, week):
    partly, failed, _, plain = week.rows()

    assert plain == {
        "run_id": "plain",
        "key": "plain",
        "workflow": "desk",
        "status": "Success",
        "tags": {"team": "red"},
        "started_at": store.runs()[-1].started_at,
        "finished_at": plain["finished_at"],
        "duration_ms": plain["duration_ms"],
        "input": {"words": ["a", "b"]},
        "output": {"said": [{"text": "said"}] * 2},
        "error": None,
        "failed_node": None,
        "input_tokens": 400,
        "output_tokens": 40,
        "cached_tokens": 160,
        "cost": 1.0,
    }
    assert 0 <= plain["duration_ms"] < 60_000 < plain["finished_at"]
    assert pick(failed, "status", "failed_node", "cost") == ("Error", "fetch", 0)
    assert partly["input"] == {"words": [7, "e"]}
    assert_rows_agree_with_results(store, week)


def test_rows_and_usage_need_no_journal(where, week):
    rows, usage = list(week.rows()), week.usage(by="team")
    sql(where, "DELETE FROM loopledger3_journal")
    assert (week.rows(), week.usage(by="team")) == (rows, usage)


def test_rows_are_worked_out_from_the_journal_if_their_overviews_are_damaged(where, week):
    rows = list(week.rows())
    sql(where, "UPDATE loopledger3_endings SET overview = summary")
    assert week.rows() == rows


def test_a_row_for_each_record_in_any_frame(store, week):
    rows = store.select(tags={"team": "red"}).rows("say")

    assert [pick(row, "run_id", "frame", "execution_index", "round_of_say") for row in rows] == [
        ("plain", f"each[0]/{item}", round, round) for item in (0, 1) for round in (0, 1)
    ]
    assert {pick(row, "output", "attempts", "reused", *SPENT) for row in rows} == {
        ("said", 1, False, 100, 10, 40, 0.25)
    }
    retried, [own] = week.rows("fetch")[1], store.result("retried").rows("fetch")
    assert retried.items() >= own.items()
    assert pick(retried, "frame", "attempts", "cost", "_cost") == (None, 3, "the user's own", 0)
    with pytest.raises(InputError, match="no node `sai`; did you mean `say`"):
        list(week.rows("sai"))
    assert store.select(status="Error").rows("say") == []


def test_the_summary_counts_failures_that_left_no_record(store, week):
    nodes = by_node(week)

    counts = ("calls", "reused", "retries", "failures")
    assert {node: pick(row, *counts) for node, row in nodes.items()} == {
        "fetch": (4, 0, 4, 1),
        "each": (3, 0, 0, 0),
        "done": (3, 0, 0, 0),
        "check": (5, 0, 0, 1),
        "say": (8, 0, 0, 0),
        "out": (4, 0, 0, 0),
    }
    assert [pick(nodes[node], *SPENT) for node in ("say", "each")] == [(800, 80, 320, 2.0), (0, 0, 0, 0)]

    desk().resume("failed", store=store, input={"trouble": 0})
    assert pick(by_node(week)["fetch"], *counts) == (5, 0, 4, 1)
    assert_rows_agree_with_results(store, week)


def test_a_request_that_is_made_again_counts_as_a_retry(store):
    desk([ModelError("slow down", retryable=True), "one", "two"]).run({"words": ["a"]}, store=store)
    assert pick(by_node(store.select())["say"], "calls", "retries", "failures") == (2, 1, 0)


def test_times_are_those_that_pandas_finds_and_leave_out_reused_records(store):
    pandas = pytest.importorskip("pandas")
    workflow = loopledger.loads("nodes: [{id: nap, type: wait, config: {seconds: input.seconds}}]")
    for ms in (1, 9, 4, 20):
        last = workflow.run({"seconds": ms / 1000}, store=store)
    again = workflow.run({"seconds": 0.02}, store=store, reuse=last)

    frame, [nap] = pandas.DataFrame(store.select().rows("nap")), store.select().summary()

    assert frame["duration_ms"].isna().tolist() == frame["reused"].tolist() == [True] + [False] * 4
    assert (again.rows("nap")[0]["duration_ms"], again.executions["nap"][0].attempts) == (None, 0)
    assert pick(nap, "calls", "reused") == (4, 1)
    assert pick(nap, "median_ms", "p95_ms") == pytest.approx([*frame["duration_ms"].quantile([0.5, 0.95])])


def test_usage_by_a_tag(store, week):
    assert [pick(row, "team", "runs", "input_tokens", "cost") for row in week.usage(by="team")] == [
        ("blue", 1, 200, 0.5),
        ("red", 2, 400, 1.0),
        (None, 1, 200, 0.5),
    ]
    assert week.usage() == [dict(zip(["runs", *SPENT], [4, 800, 80, 320, 2.0], strict=True))]

    unknown = loopledger.loads("nodes: [{id: a, type: a}]", executors={"a": lambda ctx: ctx.add_usage(1, 2)})
    unknown.run(store=store, tags={"team": "blue"})
    assert [row["cost"] for row in week.usage(by="team")] == [None, 1.0, 0.5]


def test_listed_prices_are_those_of_the_results(store):
    desk(lambda request: ModelReply("x", input_tokens=999, output_tokens=77, cached_tokens=500)).run(
        {"words": ["a"]}, store=store
    )
    assert store.select().rows()[0]["cost"] > 0
    assert_rows_agree_with_results(store, store.select())


def test_remembered_rates_give_the_librarys_price_for_every_model():
    from genai_prices.data import providers

    rng, prices, priced = random.Random(1), Prices(), 0
    models = [(provider.id, model) for provider in providers for model in provider.models]
    special = [each for each in models if "tiers" in repr(each[1].prices) or isinstance(each[1].prices, list)]
    for seller, model in [*special, *rng.sample(models, 100)]:
        for input in (rng.randrange(10, 5000), 200_000, 200_001, 1_000_000):
            cached, written = (rng.choice([0, rng.randrange(input * 2 // 3)]) for _ in range(2))
            at = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp()) + rng.randrange(10**8)
            charge = input, rng.randrange(999), cached, None, written, 0, at, seller, "unlisted", model.id
            cost = cost_of(charge)
            assert prices.total([charge])[3] == cost, charge
            priced += bool(cost)
    assert priced > 300


@step(retry=1, retry_delay_ms=0)
def halve(number: int) -> int:
    if number % 2:
        raise ValueError("odd")
    return number // 2


name_it = step.generate("name_it", "openai", model="gpt-5-mini", user_prompt="Name {{number}}")


@flow
def halves(number: int):
    with suppress(loopledger.StepFailed):
        halve(1)
    name_it.call(number=number)
    return halve(number)


def test_a_flows_steps_are_its_nodes(store):
    workflow = halves.build(providers={"openai": Scripted(answer)})
    workflow.run({"number": 4}, store=store)
    failed = workflow.run({"number": 3}, store=store, check=False)

    runs = store.select()
    assert [row["failed_node"] for row in runs.rows()] == [failed.failed_node, None] == ["halve", None]
    assert [row["attempts"] for row in runs.rows("halve")] == [2, 2, 2, 1]
    assert [row["cost"] for row in runs.rows("name_it")] == [0.25, 0.25]
    with pytest.raises(InputError, match="did you mean `halve`"):
        list(runs.rows("halv"))
    assert {
        node: pick(row, "calls", "retries", "failures", "cost") for node, row in by_node(runs).items()
    } == {
        "halves()": (2, 0, 1, 0),
        "halve": (4, 3, 3, 0),
        "name_it": (2, 0, 0, 0.5),
    }


def test_a_record_keeps_its_attempts_wherever_it_goes(tmp_path):
    result = desk().run({"words": [], "trouble": 1})
    [record] = result.executions["fetch"]
    copies = [pickle.loads(pickle.dumps(result)).executions["fetch"][0], pickle.loads(pickle.dumps(record))]
    assert [each.attempts for each in (record, *copies)] == [2, 2, 2]
    assert result.to_json().count('"attempts":2') == 1


def test_runs_that_have_not_ended_and_large_values(store):
    counter().run({"to": 3000, "log": ""}, store=store, run_id="large")
    counter().start({"to": 2}, store=store, run_id="queued")
    for run_id in ("paused", "cancelled"):
        approval().run({"question": "x" * 5000}, store=store, run_id=run_id)
    store.cancel("cancelled")

    cancelled, paused, queued, large = store.select().rows()

    assert len(large["output"]["trail"]) == 3000 and cancelled["status"] == "Cancelled"
    assert pick(paused, "status", "input", "finished_at") == ("Paused", {"question": "x" * 5000}, None)
    assert (queued["status"], queued["input"]["to"], queued["duration_ms"]) == ("Queued", 2, None)
    assert_rows_agree_with_results(store, store.select())


def test_an_overview_gives_values_as_the_journal_does(store):
    workflow = loopledger.loads("nodes: [{id: echo, type: response, config: {output: {value: input.value}}}]")
    deepest = reduce(lambda inner, _: [inner], range(200), 1)
    for value in (
        b"\0\xff",
        {1, 2},
        {1: 2},
        {"$": 1},
        float("inf"),
        10**50,
        "\ud800\0",
        datetime.now(),
        deepest,
    ):
        workflow.run({"value": value}, store=store)
    assert [row["input"] for row in store.select().rows()] == [row["output"] for row in store.select().rows()]
    assert_rows_agree_with_results(store, store.select())


def test_a_window_hides_no_record_from_the_summary(store):
    workflow = loopledger.loads(COUNTER.replace("step[*]", "step"), executors=[count], history="window")
    workflow.run({"to": loopledger.MAX_RECORDS_PER_NODE + 5}, store=store)
    assert by_node(store.select())["step"]["calls"] == loopledger.MAX_RECORDS_PER_NODE + 5


def test_a_damaged_run_stops_no_question(where, week, caplog):
    sql(where, "UPDATE loopledger3_runs SET workflow = 'other' WHERE run_id = 'retried'")

    damaged = week.rows()[2]

    assert damaged["status"] == "Damaged" and "is damaged" in damaged["error"]
    assert damaged.keys() == week.rows()[0].keys()
    assert (week.usage()[0]["runs"], by_node(week)["done"]["calls"], len(week.rows("done"))) == (3, 2, 2)
    assert caplog.text.count("left out 1 damaged run") == 3 and "`retried`" in caplog.text


def test_a_selection_takes_the_filters_of_runs_over_many_pages(store, monkeypatch):
    monkeypatch.setattr("loopledger._stores.listing.PAGE", 3)
    workflow = counter()
    lazy = store.select()
    for number in range(11):
        input = {"to": 2, "fail_at": 1 if number % 3 == 0 else -1}
        workflow.run(input, store=store, run_id=f"r{number}", tags={"odd": str(number % 2)}, check=False)

    for filters, numbers in [
        ({}, range(10, -1, -1)),
        ({"tags": {"odd": "0"}, "limit": 5}, [10, 8, 6, 4, 2]),
        ({"status": Status.Error, "after": "r9"}, [6, 3, 0]),
        ({"until": timedelta(days=1)}, []),
        ({"limit": 0}, []),
    ]:
        runs = store.select(**filters)
        assert [row["run_id"] for row in runs.rows()] == [f"r{number}" for number in numbers]
        assert len(runs) == len(numbers)
    assert len(lazy) == 11
    with pytest.raises(InputError, match="not a status"):
        store.select(status="Fine")


def test_a_batch_keeps_its_runs_when_another_redoes_them(store):
    def mapped(replies, **options):
        inputs = [{"words": [word]} for word in "baa"]
        batch = desk(replies).map(inputs, store=store, key=lambda input: input["words"][0], **options)
        list(batch)
        return batch.runs

    first, skipped = mapped(answer), mapped(answer)
    second = mapped(lambda request: "anew", changed="redo")

    def seen(runs):
        return [(row["run_id"], row["key"], row["output"]["said"][0]["text"]) for row in runs.rows()]

    assert seen(first) == seen(skipped) == [("b~1", "b", "said"), ("a~1", "a", "said")]
    assert seen(second) == [("b", "b", "anew"), ("a", "a", "anew")]
    assert pick(by_node(second)["fetch"], "calls", "reused", "median_ms") == (0, 2, None)
    with pytest.raises(InputError, match="needs `store`"):
        _ = desk().map([]).runs


CHAT = """
name: chat
nodes:
  - {id: say, type: generate, config: {provider: openai, model: m, messages: input.messages}}
  - {id: done, type: response, config: {output: {reply: say.output}}}
edges: [{from: say, to: done}]
"""


def test_a_chats_turns(store):
    agent = loopledger.Agent(loopledger.loads(CHAT, providers={"openai": Scripted(answer)}))
    session = agent.session(id="ours", store=store)
    turns = session.turns
    ids = [session.send(text).run_id for text in ("one", "two")]
    agent.session(id="theirs", store=store).send("three")

    assert [(row["run_id"], row["input"]["messages"][-1]["content"]) for row in turns.rows()] == [
        (ids[0], "one"),
        (ids[1], "two"),
    ]
    assert turns.usage()[0]["cost"] == session.usage["cost"] == 0.5
    with pytest.raises(InputError, match="`id` and `store`"):
        _ = agent.session().turns


def test_a_notebook_shows_a_summary_with_names_as_text(store, week):
    loopledger.loads('name: "<b>"\nnodes: [{id: a, type: start}]').run(store=store)
    html = week._repr_html_()
    assert all(part in html for part in ["5 runs", "1 Error", "desk: say", "$2.00", "&lt;b&gt;: a"])
    assert "0 runs" in store.select(workflow="none")._repr_html_()
