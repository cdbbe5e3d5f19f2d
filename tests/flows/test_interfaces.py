"""What `build` gives is a workflow like any other, and a flow can be a part of a graph."""

import asyncio
import dataclasses
import gc
import json
import os
import pickle
import random
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pydantic
import pytest
from loopledger import (
    Graph,
    InputError,
    ResettableExecutor,
    ResumeError,
    Store,
    Worker,
    WorkflowBusy,
    flow,
    per_run,
    step,
)
from loopledger.testing import Scripted, tool_call
from stores.processes import wait_until

from .desk import approve, gate, square, squares


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db") as opened:
        yield opened


class Working:
    """A worker on a thread."""

    def __init__(self, *arguments, **options):
        self.worker = Worker(*arguments, **options)
        self.thread = threading.Thread(target=self.worker.run)

    def __enter__(self):
        self.thread.start()

    def __exit__(self, *_):
        self.worker.stop()
        self.thread.join()


def test_a_stream_has_each_calls_events():
    @step
    def spell(ctx, word):
        for letter in word:
            ctx.emit(letter)

    inner = flow(lambda: spell("c"), name="inner")
    with flow(lambda: [spell("ab"), inner()], name="main").build().stream() as events:
        seen = [(each.kind, each.frame, each.node, each.execution_index) for each in events]
    assert [each for each in seen if each[2] == "spell"] == [
        *((kind, None, "spell", 0) for kind in ("started", "emit", "emit", "finished")),
        *((kind, "inner[0]/0", "spell", 0) for kind in ("started", "emit", "finished")),
    ]
    assert seen[-1] == ("finished", None, "main()", 0)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_slow_reader_gets_every_event(is_async):
    async def awaiting():
        return [await square.acall(n) for n in range(3000)]

    main = flow(awaiting if is_async else lambda: [square(n) for n in range(3000)], name="main")
    with main.build().stream(kinds=["finished"]) as events:
        assert [each.data["result"] for each in events][:-1] == [n * n for n in range(3000)]


def test_what_a_flow_emits_is_not_repeated_by_its_resume():
    @flow
    def main(ctx):
        ctx.emit("before")
        approve.call()
        ctx.emit("after")

    workflow = main.build()
    with workflow.stream_resume(workflow.run(), {}, kinds=["emit"]) as events:
        assert [each.data for each in events] == ["after"]


@pytest.mark.slow
def test_map_runs_a_flow_on_processes():
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        outputs = [each.output for each in squares.build().map([{"n": 2}, {"n": 3}], on=pool)]
    assert [each["squares"] for each in outputs] == [[0, 1], [0, 1, 4]]
    assert os.getpid() not in {each["pid"] for each in outputs}


def test_steps_pickle_by_name_and_results_whole():
    assert all(pickle.loads(pickle.dumps(each)) is each for each in (square, approve, squares))
    result = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(squares.build())).run()))
    assert result.read("square[*].result") == [0, 1, 4] and result.executions["square"][2].variables == {
        "n": 2
    }


def test_a_worker_drives_a_flow_through_its_pause_and_its_sleep(store):
    @flow
    def main(n):
        step.sleep(0.1)
        return gate(n)

    workflow = main.build()
    with Working(store, workflow):
        run_id = workflow.start({"n": 4}, store=store)
        pause = next(each for each in store.events(run_id) if each.kind == "paused")
        assert (pause.frame, pause.data) == ("gate[0]/0", {"n": 4})
        store.answer(run_id, {"approved": True}, pause="gate[0]/0/approve[0]")
        while (result := store.wait(run_id, timeout=60)).status == "Paused":
            pass
    assert result.output == {"n": 16, "approved": True}


def test_a_worker_that_leaves_runs_no_compensation(store):
    calls, is_running, may_end = [], threading.Event(), threading.Event()
    note = step(lambda what: calls.append(what), name="note")

    @step
    def linger():
        is_running.set()
        assert may_end.wait(60)

    @flow
    def saga():
        try:
            linger()
            note("shipped")
        except BaseException:
            note("refunded")
            raise

    workflow = saga.build()
    run_id = workflow.start(store=store)
    with (working := Working(store, workflow)):
        assert is_running.wait(60)
        working.worker.stop()
        may_end.set()
    with Working(store, workflow):
        assert store.wait(run_id, timeout=60).status == "Success"
    assert calls == ["shipped"]


PAID = []


@step
def pay(amount):
    PAID.append(amount)


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_workers_upgrade_needs_a_change_of_the_flows_code(store, has_changed):
    @flow(name="main")
    def old():
        pay(random.random())
        approve.call()

    @flow(name="main")
    def new():
        pay(1)
        approve.call()

    PAID.clear()
    paused = old.build().run(store=store)
    store.answer(paused.run_id, {}, pause="approve[0]")
    with Working(store, (new if has_changed else old).build(), upgrade=True):
        while (result := store.wait(paused.run_id, timeout=60)).status == "Paused":
            pass
    assert (result.status, len(PAID)) == (("Success", 2) if has_changed else ("Error", 1))
    assert has_changed or "move that into a step" in result.error


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_new_workers_leave_a_run_that_their_flow_no_longer_fits(store, is_upgraded):
    @flow(name="main", version=1)
    def old():
        pay(1)
        approve.call()
        pay(3)

    @flow(name="main", version=2)
    def new():
        tries.append(1)
        pay(2)
        approve.call()

    tries = []
    PAID.clear()
    run_id = old.build().start(store=store)
    with Worker(store, old.build()):
        assert store.wait(run_id, timeout=60).status == "Paused"
    store.answer(run_id, {}, pause="approve[0]")

    for number in range(1, 4):  # more workers than the run has recoveries
        with Worker(store, new.build(), max_recoveries=1) as worker:
            wait_until(lambda number=number: len(tries) == number and not worker.stats()["running"])
            wait_until(lambda: "upgrade=True" in (store.runs()[0].note or ""))
    assert (store.runs()[0].status, PAID) == ("Interrupted", [1])

    with Worker(store, (new if is_upgraded else old).build(), upgrade=is_upgraded):
        assert store.wait(run_id, timeout=60).status == "Success"
    assert [1, 2 if is_upgraded else 3] == PAID


@pytest.mark.slow
def test_a_crash_during_a_payment_of_a_random_amount_does_not_pay_again(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import os, random, signal\nfrom loopledger import flow, step\n"
        "@step\ndef pay(amount):\n    print('paid', flush=True)\n    os.kill(os.getpid(), signal.SIGKILL)\n"
        "@flow\ndef buy():\n    pay(random.random())\n"
    )
    first, second = (command(tmp_path, *words) for words in (["run", "shop:buy"], ["resume"]))
    assert [(each.stdout + each.stderr).count("paid\n") for each in (first, second)] == [1, 0]
    assert "move that into a step" in second.stderr


def command(folder, *words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
    line = [sys.executable, "-m", "loopledger", *words]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_command_line_runs_resumes_and_draws_a_flow(tmp_path):
    assert "approve[0]" in (ran := command(tmp_path, "run", "desk:gate", "-i", "n=5")).stdout + ran.stderr
    assert json.loads(command(tmp_path, "resume", "-a", "approved=true").stdout) == {
        "n": 25,
        "approved": True,
    }
    assert "square" in command(tmp_path, "show").stdout
    assert command(tmp_path, "timeline", "-o", "run.html").returncode == 0
    assert all(name in (tmp_path / "run.html").read_text("utf-8") for name in ('"square"', '"approve"'))


class Plan(pydantic.BaseModel):
    queries: list[str]


plan = step.generate("plan", "llm", model="small", output_schema=Plan, user_prompt="Plan for {{question}}")
write = step.generate("write", "llm", model="small", user_prompt="Write about {{topic}}")


def test_model_steps_give_their_class_or_text_and_count_their_tokens():
    @flow
    async def main(question):
        todo = await plan(question=question)
        assert todo == Plan(queries=["tea"])
        return [await write(topic=todo.queries[0]), await write.options(model="large")("more")]

    model = Scripted([{"queries": ["tea"]}, "Tea is brown", "It is"])
    result = main.build(providers={"llm": model}).run({"question": "why"})
    assert result.output == {"result": ["Tea is brown", "It is"]}
    assert [each.model for each in model.requests] == ["small", "small", "large"]
    assert model.requests[1].messages[-1]["content"] == "Write about tea"
    assert [call.key for call in result.model_calls] == ["plan[0]", "write[0]", "write[1]"]
    assert result.usage["output_tokens"] == sum(call.output_tokens for call in result.model_calls) > 0


@pytest.mark.parametrize("keyword", ["history", "temperature"])
def test_a_model_step_refuses_a_keyword_that_it_would_not_send(keyword):
    model = Scripted(["Tea is brown"])
    main = flow(lambda: write.call(topic="tea", **{keyword: 0}), name="main")
    error = main.build(providers={"llm": model}).run(check=False).error
    assert f"has no parameter `{keyword}`; it takes `topic`, `messages`, `images`, `files`" in error
    assert not model.requests


def test_a_model_step_sends_the_images_and_files_of_its_call():
    @flow
    def main(png: bytes):
        write.call(topic="tea", images=[png], files=b"%PDF-1.7")
        approve.call()
        return write.call(topic="tea")

    model = Scripted(["With pictures", "Without"])
    workflow = main.build(providers={"llm": model})
    paused = workflow.run({"png": b"\x89PNG\r\n\x1a\n" + bytes(20)})
    assert workflow.resume(paused.checkpoint, {"approved": True}).output == {"result": "Without"}
    first, second = (request.messages[-1]["content"] for request in model.requests)
    assert [part["type"] for part in first] == ["text", "image_url", "file"]
    assert second == "Write about tea"


def test_a_prompt_may_have_a_variable_called_files():
    review = step.generate("review", "llm", model="m", user_prompt="Review {{files}}")
    model = Scripted(["Fine"])
    flow(lambda: review.call(files=["a.py"]), name="main").build(providers={"llm": model}).run()
    assert model.requests[0].messages == [{"role": "user", "content": 'Review ["a.py"]'}]


def test_a_budget_ends_a_flow_whatever_it_catches():
    @flow
    async def main():
        while True:
            await asyncio.gather(write(topic="tea"), return_exceptions=True)

    result = main.build(providers={"llm": Scripted(lambda _: "word")}).run(token_budget=20, check=False)
    assert "token_budget is 20" in result.error


def test_a_chat_says_how_to_put_a_question_to_somebody_else():
    manager = step.checkpoint("manager")
    session = flow(lambda: manager.call(order="A1", amount=5), name="main").build().as_agent().session()
    with pytest.raises(InputError, match="give the checkpoint an `answer` class"):
        session.send("A refund, please")


def test_a_flow_is_a_chat_partner_with_tools():
    answer = step.generate("answer", "llm", model="m", system_prompt="Be brief", tools=[square])

    @flow
    async def chat(messages):
        return {"reply": await answer(messages=messages)}

    model = Scripted([tool_call("square", n=7), "49", "Yes"])
    session = chat.build(providers={"llm": model}).as_agent().session()
    session.send("7 squared?")
    session.send("Sure?")
    assert [each["content"] for each in session.messages] == ["7 squared?", "49", "Sure?", "Yes"]
    assert [each["role"] for each in model.requests[2].messages].count("tool") == 1


def test_a_flow_is_a_tool_that_may_pause():
    agent = step.generate("agent", "llm", model="m", user_prompt="Go", tools=[gate])
    model = Scripted([tool_call("gate", n=3), "Done"])
    workflow = flow(lambda: agent.call(), name="main").build(providers={"llm": model})
    paused = workflow.run()
    assert [pause.id for pause in paused.pending] == ["agent[0]/0/approve[0]"]
    assert workflow.resume(paused.checkpoint, {"approved": True}).output == {"result": "Done"}
    assert json.loads(model.requests[1].messages[-1]["content"]) == {"n": 9, "approved": True}


@dataclasses.dataclass
class Number:
    n: int


def test_a_flow_is_a_node_of_a_graph_which_is_a_step_of_a_flow():
    graph = Graph("checked", input=Number)
    node = graph.node(gate).takes(n=graph.input.n)
    graph.edge(node, graph.response(value=graph.path("gate.n")))
    assert graph.build().resume(graph.build().run({"n": 2}).checkpoint, {"approved": True}).output == {
        "value": 4
    }

    checked = step(graph)
    workflow = flow(lambda: [checked.call(3), square(2)], name="main").build()
    paused = workflow.run()
    assert [pause.id for pause in paused.pending] == ["checked[0]/0/gate[0]/0/approve[0]"]
    assert workflow.resume(paused.checkpoint, {"approved": True}).output == {"result": [{"value": 9}, 4]}


def test_deps_reach_the_flow_and_its_steps_and_build_replaces_a_step():
    look = step(lambda ctx, key: ctx.deps[key], name="look")

    @flow
    def main(ctx):
        return [ctx.deps["a"], look("b"), square(3)]

    workflow = main.build(executors={"square": lambda n: "replaced"})
    assert workflow.run(deps={"a": 1, "b": 2}).output == {"result": [1, 2, "replaced"]}


class Tally:
    def __init__(self):
        self.total = 0

    def __call__(self, n):
        self.total += n
        return self.total


class KeptTally(Tally):
    def snapshot(self):
        return self.total

    def restore(self, total):
        self.total = total


def test_each_run_has_its_own_instance_of_a_stateful_step_which_outlasts_a_pause():
    def workflow(kind):
        add = step(per_run(kind), name="add")
        return flow(lambda: [add(1), approve.call(), add.options(retry=1)(2)][::2], name="main").build()

    kept = workflow(KeptTally)
    assert [kept.resume(kept.run().checkpoint, {}).output["result"] for _ in range(2)] == [[1, 3], [1, 3]]
    forgetful = workflow(Tally)
    with pytest.raises(ResumeError, match="`add` holds state"):
        forgetful.resume(forgetful.run().checkpoint, {})
    assert forgetful.resume(forgetful.run().checkpoint, {}, fresh=["add"]).output["result"] == [1, 2]


def test_a_resettable_step_is_owned_by_one_run_and_reset_after_it():
    class Shared(Tally, ResettableExecutor):
        def reset(self):
            self.total = 0

    add = step(Shared(), name="add")

    @step
    def intrude():
        with pytest.raises(WorkflowBusy):
            workflow.run()

    @flow
    async def main():
        await intrude.acall()
        return sorted(await asyncio.gather(add.acall(1), add.acall(1)))

    workflow = main.build()
    assert [workflow.run().output["result"] for _ in range(2)] == [[1, 2], [1, 2]]


def test_steps_are_spans_within_their_run():
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    flow(lambda: squares.call(1), name="main").build(tracing=provider).run()
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert sorted((span.name, names[span.parent.span_id]) for span in spans if span.parent) == [
        ("step main()", "run main"),
        ("step pid", "step squares"),
        ("step square", "step squares"),
        ("step squares", "run main"),
        ("step squares()", "step squares"),
    ]


@pytest.mark.parametrize("main", [squares, gate])
def test_nothing_outlives_a_run(main):
    class Deps:
        pass

    workflow, alive = main.build(), weakref.ref(deps := Deps())
    workflow.run({"n": 2}, deps=deps)
    del deps
    gc.collect()
    assert alive() is None


def test_an_async_flow_runs_under_uvloop():
    uvloop = pytest.importorskip("uvloop")
    assert uvloop.run(squares.build().arun()).output["squares"] == [0, 1, 4]


@pytest.mark.slow
def test_a_tool_of_an_mcp_server_is_a_step():
    pytest.importorskip("mcp")
    count = step.mcp("count", "tools", "count")
    server = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "models/stdio_server.py")]}

    @flow
    async def main():
        made_here = step.mcp("again", "tools", "count")
        return [(await each())["count"] for each in (count, count, made_here)]

    assert main.build(mcp_servers={"tools": server}).run().output == {"result": [1, 2, 3]}


def test_a_stored_flow_streams_pauses_and_resumes_on_an_event_loop(tmp_path):
    async def main(store):
        async with gate.build().astream({"n": 3}, store=store) as events:
            finished = [event.node async for event in events if event.kind == "finished"]
        assert finished == ["square"]
        return await gate.build().aresume(events.result.run_id, {"approved": True}, store=store)

    with Store(tmp_path / "runs.db") as store:
        assert asyncio.run(main(store)).output == {"n": 9, "approved": True}
