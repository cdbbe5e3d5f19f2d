"""A resumed flow gets its records back by content, and is refused if it does something else."""

import asyncio
import contextlib
import dataclasses
import functools
import random
import time

import pytest
from loopledger import (
    Checkpoint,
    Graph,
    InputError,
    ResumeError,
    RunFailed,
    StepFailed,
    Store,
    flow,
    shareable,
    step,
)
from loopledger.testing import Scripted


@dataclasses.dataclass
class Verdict:
    approved: bool
    note: str = "none"


approve = step.checkpoint("approve", answer=Verdict, message="Go on?")
YES = {"approved": True}


class Shop:
    """Steps that note their calls. Those named in `broken` fail."""

    def __init__(self):
        self.calls, self.broken = [], set()
        for name in ("reserve", "check", "pay", "ship", "refund"):
            setattr(self, name, step(self._function(name), name=name))

    def _function(self, name):
        async def call(amount=0):
            self.calls.append(name)
            if name in self.broken:
                raise OSError(f"{name} is down")
            return amount

        return call


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["result", "checkpoint", "store"])
def keeper(request, tmp_path):
    """Runs and resumes in each of the ways in which a run is kept."""

    class Keeper:
        store = Store(tmp_path / "runs.db") if request.param == "store" else None

        def run(self, main, input=None):
            return main.build().run(input, check=False, store=self.store)

        def resume(self, main, result, *answer, **options):
            if self.store:
                return main.build().resume(result.run_id, *answer, store=self.store, check=False, **options)
            origin = (
                result if request.param == "result" else Checkpoint.from_json(result.checkpoint.to_json())
            )
            return main.build().resume(origin, *answer, check=False, **options)

    yield Keeper()
    if Keeper.store:
        Keeper.store.close()


def test_a_pause_gives_the_answer_as_its_class(shop, keeper):
    @flow
    async def main(amount):
        await shop.reserve(amount)
        verdict = await approve(amount=amount)
        return [type(verdict).__name__, verdict.note, await shop.pay(amount)]

    paused = keeper.run(main, {"amount": 5})
    [pause] = paused.pending
    assert (pause.id, pause.output) == ("approve[0]", {"message": "Go on?", "amount": 5})
    with pytest.raises(InputError, match="approved"):
        keeper.resume(main, paused, {"approved": "perhaps"})
    assert keeper.resume(main, paused, YES).output == {"result": ["Verdict", "none", 5]}
    assert shop.calls == ["reserve", "pay"]


@pytest.mark.parametrize("changing", [random.random, time.time_ns])
def test_a_flow_that_pays_what_it_read_off_the_clock_pays_once(shop, keeper, changing):
    @flow
    def main():
        shop.pay.call(changing())
        approve.call()

    paused = keeper.run(main)
    with pytest.raises(
        ResumeError, match=r"it had called `pay\[0\]` .* calls `pay` .* move that into a step"
    ):
        keeper.resume(main, paused, YES)
    assert shop.calls == ["pay"]
    if keeper.store:
        assert [pause.id for pause in keeper.store.pending()] == ["approve[0]"]


def test_an_inserted_step_is_refused_and_an_upgrade_calls_only_that(shop, keeper):
    def version(has_check):
        @flow
        async def main():
            await shop.reserve(1)
            if has_check:
                await shop.check(2)
            await shop.pay(3)
            first = await approve(round=1)
            return [first.approved, (await approve(round=2)).approved]

        return main

    paused = keeper.run(version(False))
    with pytest.raises(ResumeError, match=r"had called `pay\[0\]`.*now it calls `check` with .*upgrade=True"):
        keeper.resume(version(True), paused, YES)
    assert shop.calls == ["reserve", "pay"]
    again = keeper.resume(version(True), paused, YES, upgrade=True)
    assert [pause.id for pause in again.pending] == ["approve[1]"]
    # From then on the run is one of the new code.
    assert keeper.resume(version(True), again, {"approved": False}).output == {"result": [True, False]}
    assert shop.calls == ["reserve", "pay", "check"]


def test_records_that_an_upgrade_set_aside_outlast_another_stop(shop, keeper):
    @flow(name="main")
    async def old():
        await shop.pay(3)
        await approve()

    @flow(name="main")
    async def new():
        await shop.check()
        return [await shop.pay(3), (await approve()).approved]

    shop.broken = {"check"}
    failed = keeper.resume(new, keeper.run(old), upgrade=True)
    shop.broken = set()
    assert keeper.resume(new, keeper.resume(new, failed), YES).output == {"result": [3, True]}
    assert shop.calls == ["pay", "check", "check"]


def test_an_answer_never_serves_another_question(shop, keeper):
    def version(amount):
        @flow
        async def main():
            if (await approve(amount=amount)).approved:
                await shop.pay(amount)

        return main

    again = keeper.resume(version(500), keeper.run(version(5)), YES, upgrade=True)
    assert [(pause.id, pause.output["amount"]) for pause in again.pending] == [("approve[1]", 500)]
    assert shop.calls == []


def test_a_step_that_is_added_after_the_pause_needs_no_upgrade(shop, keeper):
    @flow(name="main")
    def new():
        approve.call()
        return shop.ship.call(7)

    assert (
        keeper.resume(new, keeper.run(flow(lambda: approve.call(), name="main")), YES).output["result"] == 7
    )


def test_a_flow_that_ends_before_its_journal_does_is_refused(shop, keeper):
    @flow(name="main")
    def old():
        shop.pay.call()
        approve.call()

    with pytest.raises(ResumeError, match=r"had called `pay\[0\]` with no arguments, and now it does not"):
        keeper.resume(flow(lambda: "done", name="main"), keeper.run(old), YES)


def test_no_call_is_made_until_every_flow_has_replayed(shop, keeper):
    @flow
    async def steady():
        await approve(who="steady")
        await shop.ship()

    @flow
    async def restless():
        await shop.pay(random.random())
        await approve(who="restless")

    @flow
    async def main():
        await asyncio.gather(steady(), restless())

    paused = keeper.run(main)
    with pytest.raises(ResumeError, match=r"`restless\(\)` does not repeat"):
        keeper.resume(main, paused, YES, pause="steady[0]/0/approve[0]")
    assert shop.calls == ["pay"]


@pytest.mark.parametrize("depth", [0, 2])
def test_a_failure_that_ended_the_run_is_tried_again(shop, keeper, depth):
    @flow
    async def main(depth):
        if depth:
            return await main(depth - 1)
        return await asyncio.gather(shop.reserve(1), shop.pay(2), shop.ship(3))

    shop.broken = {"pay", "ship"}
    failed = keeper.run(main, {"depth": depth})
    assert failed.status == "Error" and "step `pay` failed: OSError: pay is down" in failed.error
    shop.broken = set()
    done = keeper.resume(main, failed)
    assert done.output == {"result": [1, 2, 3]}
    assert shop.calls.count("reserve") == 1
    assert done.read("main[*].result" if depth else "pay[*].result") == [[1, 2, 3] if depth else 2]


def test_a_failure_that_was_handled_is_raised_again_and_not_retried(shop, keeper):
    @flow
    async def main():
        try:
            await shop.pay()
        except StepFailed as error:
            seen.append((str(error), error.matches(OSError), error.__cause__))
        await approve()

    seen, shop.broken = [], {"pay"}
    assert keeper.resume(main, keeper.run(main), YES).status == "Success"
    assert seen == [("step `pay` failed: OSError: pay is down", True, None)] * 2
    assert shop.calls == ["pay"]


def saga(shop, kind, between=approve):
    @flow(name="saga")
    def blocking():
        shop.pay.call()
        is_done = False
        try:
            between.call()
            shop.ship.call()
            is_done = True
        finally:
            if not is_done:
                shop.refund.call()

    @flow(name="saga")
    async def awaiting():
        await shop.pay()
        try:
            await between.acall()
            await shop.ship()
        except BaseException:
            await shop.refund()
            raise

    return blocking if kind == "def" else awaiting


@pytest.mark.parametrize("kind", ["def", "async"])
def test_a_compensation_runs_for_a_failure_and_not_for_a_pause(shop, keeper, kind):
    paused = keeper.run(saga(shop, kind))
    assert (paused.status, shop.calls) == ("Paused", ["pay"])
    shop.broken = {"ship"}
    failed = keeper.resume(saga(shop, kind), paused, YES)
    assert (failed.status, shop.calls) == ("Error", ["pay", "ship", "refund"])
    with pytest.raises(ResumeError, match=r"can't try `ship\[0\]` .* went on to call `refund\[0\]`"):
        keeper.resume(saga(shop, kind), failed)
    assert shop.calls == ["pay", "ship", "refund"]


@pytest.mark.parametrize("kind", ["def", "async"])
def test_a_compensation_does_not_run_for_a_timeout(shop, kind):
    delays = [0, 60]

    @step
    async def linger():
        await asyncio.sleep(delays.pop())

    workflow = saga(shop, kind, linger).build()
    stopped = workflow.run(timeout=0.5, check=False)
    assert stopped.status == "Timeout"
    assert workflow.resume(stopped).status == "Success"
    assert shop.calls == ["pay", "ship"]


def test_a_retried_flow_tries_its_failed_step_again(shop):
    @flow
    async def order():
        await shop.reserve()
        shop.broken = {"pay"} if "pay" not in shop.calls else set()
        return await shop.pay(4)

    main = flow(lambda: order.options(retry=1, retry_delay_ms=1).call(), name="main")
    assert main.build().run().output == {"result": 4}
    assert shop.calls == ["reserve", "pay", "pay"]


def test_a_sleep_is_not_slept_again(keeper):
    @flow
    def main():
        step.sleep(0.05)
        approve.call()

    done = keeper.resume(main, keeper.run(main), YES)
    [record] = done.executions["sleep()"]
    assert record.timestamp - record.started_at >= 50


def test_a_timeout_around_a_question_pauses_the_run_and_keeps_its_deadline(keeper):
    @flow
    async def main(seconds):
        try:
            return (await asyncio.wait_for(approve(), seconds)).approved
        except TimeoutError:
            return "too late"

    assert keeper.resume(main, keeper.run(main, {"seconds": 600}), YES).output == {"result": True}
    paused = keeper.run(main, {"seconds": 0.5})
    assert paused.status == "Paused"
    time.sleep(0.5)
    assert keeper.resume(main, paused).output == {"result": "too late"}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("is_in_time", [True, False])
def test_a_late_resume_goes_by_when_a_stored_answer_came(tmp_path, nested, is_in_time):
    @flow
    async def ask():
        return await approve()

    @flow
    async def main():
        try:
            async with asyncio.timeout(seconds):
                return (await (ask() if nested else approve())).approved
        except TimeoutError:
            return "too late"

    store = Store(tmp_path / "runs.db")
    for seconds in 0.3, 3, 30:  # a slow machine may need longer to answer
        workflow, began = main.build(), time.monotonic()
        paused = workflow.run(store=store)
        if paused.status == "Paused":
            time.sleep(0 if is_in_time else seconds + 0.01)
            store.answer(paused.run_id, YES, pause=paused.pending[0].id)
            if not is_in_time or time.monotonic() < began + seconds - 0.01:
                break
    time.sleep(seconds if is_in_time else 0)

    assert workflow.resume(paused.run_id, store=store).output == {"result": is_in_time or "too late"}


def test_timers_that_passed_during_a_pause_fire_in_their_order(keeper):
    @flow
    async def main():
        question = asyncio.create_task(approve())
        result = await asyncio.wait_for(asyncio.sleep(0.4, "in time"), 0.45)
        await question
        return result

    paused = keeper.run(main)
    time.sleep(0.5)
    assert keeper.resume(main, paused, YES).output == {"result": "in time"}


def test_a_question_may_have_a_deadline(keeper):
    @flow
    def main():
        try:
            approve.options(timeout_ms=300).call()
        except StepFailed as error:
            return error.matches(TimeoutError)

    paused = keeper.run(main)
    assert paused.pending[0].deadline
    time.sleep(0.35)
    assert keeper.resume(main, paused).output == {"result": True}


def test_the_limit_holds_over_resumes_and_can_be_raised(shop, keeper):
    def endless(max_steps):
        @flow(max_steps=max_steps)
        def main():
            for n in range(7):
                shop.check.call(n)

        return main

    failed = keeper.resume(endless(5), keeper.run(endless(5)))
    assert "has reached its limit of 5 steps" in failed.error and len(shop.calls) == 5
    assert keeper.resume(endless(7), failed).status == "Success" and len(shop.calls) == 7


def test_a_flow_can_be_rewound(shop):
    @flow
    async def main():
        return [await shop.reserve(1), await shop.pay(2), await shop.ship(3)]

    workflow = main.build()
    first = workflow.run()
    assert workflow.resume(first.rewind(first.executions["pay"][0].short_id)).output == first.output
    assert shop.calls == ["reserve", "pay", "ship", "pay", "ship"]


def test_putting_a_flow_away_ends_its_tasks(shop):
    ended = []

    async def stubborn():
        try:
            for _ in range(3):
                with contextlib.suppress(asyncio.CancelledError):
                    await approve()
            await shop.refund()
        finally:
            ended.append(asyncio.current_task().get_name())

    @flow
    async def main():
        await asyncio.gather(*(asyncio.create_task(stubborn(), name=name) for name in "ab"))

    assert len(main.build().run().pending) == 2
    assert (ended, shop.calls) == (["a", "b"], [])


def test_calls_under_way_finish_when_the_flow_fails(shop):
    @step
    async def slow():
        await asyncio.sleep(0.05)
        shop.calls.append("slow")

    @flow
    async def main():
        await asyncio.gather(slow(), shop.pay())

    shop.broken, workflow = {"pay"}, main.build()
    with pytest.raises(RunFailed) as caught:
        workflow.run()
    shop.broken = set()
    workflow.resume(caught.value.result)
    assert shop.calls == ["pay", "slow", "pay"]


write = step.generate("write", "llm", model="m", user_prompt="Hello")


@pytest.mark.parametrize(
    "chosen",
    [
        lambda word: write.options(model=word),
        lambda word: write.options(user_prompt=f"Say {word}").options(retry=1),
        lambda word: write.options(stop=[word]),
        lambda word: step.generate("say", "llm", model="m", user_prompt=f"Say {word}"),
    ],
)
def test_a_reply_never_serves_another_model_or_prompt_that_the_flow_chose(chosen):
    words = ["b"]

    @flow
    def main():
        replies = {word: chosen(word).call() for word in words}
        approve.call()
        return replies

    workflow = main.build(providers={"llm": Scripted(["for b", "for a"])})
    paused = workflow.run().checkpoint
    assert workflow.resume(paused, YES).output == {"b": "for b"}
    words.insert(0, "a")
    with pytest.raises(ResumeError, match="does not repeat what it did before"):
        workflow.resume(paused, YES)
    assert workflow.resume(paused, YES, upgrade=True).output == {"a": "for a", "b": "for b"}


def test_a_resume_allows_other_retries_and_another_model_that_the_flow_did_not_choose():
    def workflow(model, retry):
        chosen = write.options(model=model)
        main = flow(lambda: [chosen.options(retry=retry).call(), approve.call()][0], name="main")
        return main.build(providers={"llm": Scripted([model])})

    assert workflow("new", 2).resume(workflow("old", 1).run(), YES).output == {"result": "old"}


@step
def configured(ctx):
    return ctx.config["word"]


@dataclasses.dataclass
class Page:
    text: str


class Sayer:
    def __init__(self, word):
        self.word = word

    def __call__(self):
        return self.word


def echo(word):
    return word


def in_a_dataclass(word):
    page = Page(word)
    return step(lambda: page.text, name="say")


def in_an_async_step(word):
    async def say(ctx, suffix=""):
        return word + suffix

    return step(say)


def in_an_inner_flow(word):
    say = step(lambda: word, name="say")
    return flow(lambda: say(), name="inner")


COPIES = {word: configured.options(config={"word": word}) for word in "ab"}


@pytest.mark.parametrize(
    "holding",
    [
        lambda word: step(lambda: word, name="say"),
        lambda word: step(lambda word=word: word, name="say").options(retry=1),
        lambda word: step(functools.partial(echo, word), name="say"),
        lambda word: step(shareable(Sayer(word)), name="say"),
        lambda word: step(configured.fn, name="say", config={"word": word}),
        lambda word: configured.options(config={"word": word}),
        lambda word: COPIES[word],
        in_a_dataclass,
        in_an_async_step,
        in_an_inner_flow,
    ],
)
def test_a_result_never_serves_a_step_that_holds_other_data(holding, keeper):
    words = ["b"]

    @flow
    def main():
        said = {word: holding(word).call() for word in words}
        approve.call()
        return said

    assert keeper.resume(main, keeper.run(main), YES).output == {"b": "b"}
    paused = keeper.run(main)
    words.insert(0, "a")
    with pytest.raises(ResumeError, match="does not repeat what it did before"):
        keeper.resume(main, paused, YES)
    assert keeper.resume(main, paused, YES, upgrade=True).output == {"a": "a", "b": "b"}


def test_a_closure_counts_as_it_is_at_each_call_but_for_what_the_flow_has_from_outside(keeper):
    words, calls = ["b"], []

    @flow
    async def main(ctx):
        word, said = None, {}

        @step
        async def say(suffix):
            calls.append((word, ctx.attempt))
            return word + suffix

        for word in words:
            said[word] = await say("!")
        await approve()
        return said

    paused = keeper.run(main)
    words.insert(0, "a")
    assert keeper.resume(main, paused, YES, upgrade=True).output == {"a": "a!", "b": "b!"}
    assert [word for word, _ in calls] == ["b", "a"]


def test_a_graph_from_outside_can_be_made_a_step_in_the_flow(keeper):
    graph = Graph("echoing")
    graph.response("echo").takes(result="echoed")
    main = flow(lambda: [step(graph).call(), approve.call()][0], name="main")
    assert keeper.resume(main, keeper.run(main), YES).output == {"result": "echoed"}


def test_a_reply_never_serves_a_tool_that_holds_other_data():
    words = ["b"]

    def ask(word):
        def look_up() -> str:
            """Returns the word."""
            return word

        return write.options(tools=[look_up]).call()

    main = flow(lambda: [{word: ask(word) for word in words}, approve.call()][0], name="main")
    workflow = main.build(providers={"llm": Scripted(["for b", "for a"])})
    paused = workflow.run().checkpoint
    words.insert(0, "a")
    assert workflow.resume(paused, YES, upgrade=True).output == {"a": "for a", "b": "for b"}


def test_a_closure_that_cannot_be_compared_is_refused():
    @flow
    def main():
        client = object()
        step(lambda: str(client), name="use")()

    with pytest.raises(RunFailed, match=r"test_resuming.py:\d+.*`client` holds an object of type object"):
        main.build().run()


def test_steps_of_one_name_that_a_loop_made_outside_the_flow_are_refused():
    steps = [step(lambda word=word: word, name="say") for word in "ab"]
    main = flow(lambda ctx: [each() for each in ctx.deps], name="main")
    with pytest.raises(RunFailed, match="two steps are called `say`"):
        main.build().run(deps=steps)


def test_a_stateful_step_is_refused_a_second_config():
    class Counter:
        def __call__(self, ctx):
            return ctx.config["by"]

    count = step(Counter, name="count", config={"by": 1})
    main = flow(lambda by: count.options(config={"by": by})(), name="main").build()
    assert main.run({"by": 1}).output == {"result": 1}
    with pytest.raises(RunFailed, match="all its calls must have one `config`"):
        main.run({"by": 2})


@dataclasses.dataclass
class Grant:
    approved: bool
    amount: int | None = None
    message: str | None = None


def test_a_field_that_an_answer_leaves_out_has_its_default_and_not_the_questions_value(keeper):
    grant = step.checkpoint("grant", answer=Grant, message="How much?")
    main = flow(lambda: grant.call(amount=500), name="main")
    expected = {"approved": True, "amount": None, "message": None}
    assert keeper.resume(main, keeper.run(main), YES).output == expected
    assert keeper.resume(main, keeper.run(main), YES | {"amount": 5}).output == expected | {"amount": 5}
    if keeper.store:
        paused = keeper.run(main)
        keeper.store.answer(paused.run_id, YES, pause="grant[0]")
        assert keeper.resume(main, paused).output == expected


def test_matches_takes_classes_as_isinstance_does(shop):
    shop.broken = {"pay"}

    @flow
    def main():
        try:
            shop.pay.call()
        except StepFailed as error:
            with pytest.raises(TypeError, match="takes classes of exceptions, not 'OSError'"):
                error.matches("OSError")
            return [
                error.matches(each) for each in [(KeyError, OSError), KeyError | OSError, (KeyError,), ()]
            ]

    assert main.build().run().output == {"result": [True, True, False, False]}
