"""What a flow is given and what it gets back, in both kinds of flow."""

import asyncio
import contextvars
import dataclasses
import datetime
import enum
import threading
from decimal import Decimal

import pydantic
import pytest
from loopledger import InputError, LoopledgerError, RunFailed, StepFailed, flow, step


@step
def double(n: int) -> int:
    return n * 2


@step
async def add_one(n: int) -> int:
    return n + 1


@step
async def slowly(value, seconds=0.0):
    await asyncio.sleep(seconds)
    return value


@step
def refuse(text):
    raise KeyError(text)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    tags: list[str]


class Order(pydantic.BaseModel):
    total: Decimal
    where: Point


RESULTS = [
    *(None, 0, False, "", 1.5, b"\x00", 10**30, [], {}, (1, 2), {1, 2}, {"result": 1}, {"a": None}, {1: "a"}),
    *(Colour.RED, datetime.date(2030, 1, 2), Point(1, ["a"]), [Point(2, [])], {"p": (Point(3, []),)}),
    Order(total=Decimal("1.10"), where=Point(4, [])),
]


def test_a_def_flow_keeps_its_loop():
    @flow
    def grow(n: int, limit: int = 20):
        while n < limit:
            n = double(n)
        return {"n": n}

    result = grow.build().run({"n": 3})
    assert result.output == {"n": 24}
    assert result.read("double[*].result") == [6, 12, 24]
    assert [record.variables for record in result.executions["double"]] == [{"n": 3}, {"n": 6}, {"n": 12}]
    assert grow.build().run({"n": 3, "limit": 0}).read("double[*].result") == []


@pytest.mark.parametrize("how", ["run", "arun"])
def test_either_kind_of_flow_calls_either_kind_of_step(how):
    @flow
    def blocking(n):
        return add_one.call(double(n))

    @flow
    async def awaiting(n):
        return await double.acall(await add_one(n))

    @flow
    async def both(n):
        return [await blocking.acall(n), await awaiting(n=n)]

    workflow = both.build()
    result = workflow.run({"n": 5}) if how == "run" else asyncio.run(workflow.arun({"n": 5}))
    assert result.output == {"result": [11, 12]}
    assert list(result.executions["awaiting"][0].frames) == ["awaiting[0]/0"]


@pytest.mark.parametrize("through_a_flow", [False, True])
def test_the_flow_gets_what_the_step_returned_live_and_on_replay(through_a_flow):
    give, ask, seen = step(lambda place: RESULTS[place], name="give"), step.checkpoint("ask"), []
    inner = flow(lambda place: give(place), name="inner")

    @flow
    def collect():
        seen.append([(inner if through_a_flow else give)(place) for place in range(len(RESULTS))])
        ask.call()

    workflow = collect.build()
    paused = workflow.run()
    workflow.resume(paused, {})
    workflow.resume(type(paused.checkpoint).from_json(paused.checkpoint.to_json()), {})
    assert len(seen) == 3
    for values in seen:
        assert values == RESULTS
        assert list(map(type, values)) == list(map(type, RESULTS))


def test_the_flow_owns_its_objects_and_a_step_does_not():
    @step
    def make():
        return {"items": [1]}

    @step
    def spoil(items):
        items.append(0)

    @flow
    def main(found: list, where: Point):
        found.append(2)
        where.tags.append("b")
        (made := make())["items"].append(2)
        with pytest.raises(StepFailed, match="read-only"):
            spoil(made["items"])
        return {"found": found, "made": made, "tags": where.tags}

    result = main.build().run({"found": [1], "where": {"x": 1, "tags": ["a"]}})
    assert result.output == {"found": [1, 2], "made": {"items": [1, 2]}, "tags": ["a", "b"]}
    assert (result.read("make.items"), result.read("input.found")) == ([1], [1])


def test_the_input_is_checked_against_the_parameters():
    @flow
    def main(count: int, label: str | None = "x", *, rounds: int = 3):
        return {"given": [count, label, rounds]}

    workflow = main.build()
    assert workflow.run({"count": 1, "unknown": 0}).output == {"given": [1, "x", 3]}
    assert workflow.run({"count": 1, "label": None}).output == {"given": [1, None, 3]}
    for bad in ({}, {"count": "one"}):
        with pytest.raises(InputError, match="count"):
            workflow.run(bad)


def test_records_stand_in_the_order_of_the_calls():
    @flow
    async def main():
        return await asyncio.gather(*(slowly(n, 0.03 * (3 - n)) for n in range(3)))

    result = main.build().run()
    assert result.output["result"] == result.read("slowly[*].result") == [0, 1, 2]
    records = result.executions["slowly"]
    assert [record.execution_index for record in records] == [0, 1, 2]
    assert result.read(f"slowly[{records[2].short_id}].result") == 2


def test_map_overlaps_its_calls_up_to_its_concurrency():
    barrier, lock, running = threading.Barrier(3), threading.Lock(), [0, 0]

    @step
    def meet(n):
        with lock:
            running[0] += 1
            running[1] = max(running)
        barrier.wait(20)
        with lock:
            running[0] -= 1
        return -n

    assert flow(lambda: meet.map(range(6), concurrency=3), name="f").build().run().output == {
        "result": [0, -1, -2, -3, -4, -5]
    }
    assert running[1] == 3


def test_map_starts_no_call_after_a_failure():
    result = flow(lambda: refuse.map("abc", concurrency=1), name="f").build().run(check=False)
    assert result.read("refuse[*]._error_message") == ["KeyError: 'a'"]


def test_map_raises_its_first_items_failure_and_chains_the_others():
    @flow
    def main():
        try:
            refuse.map("ab")
        except StepFailed as error:
            return [str(error), *map(str, error.__context__.exceptions)]

    assert main.build().run().output["result"] == [f"step `refuse` failed: KeyError: '{n}'" for n in "ab"]


def test_a_failure_is_raised_in_the_flow_and_matches_its_class():
    @flow
    def inner():
        refuse("lost")

    @flow
    def main():
        found = []
        for call in (lambda: refuse("lost"), inner):
            try:
                call()
            except StepFailed as error:
                found.append([error.step, *map(error.matches, (KeyError, LookupError, ValueError))])
        return found

    result = main.build().run()
    assert result.output["result"] == [["refuse", True, True, False], ["inner", True, True, False]]
    assert result.read("refuse._error_message") == "KeyError: 'lost'"


def test_a_failure_that_ends_the_run_has_its_cause_and_its_line():
    with pytest.raises(
        RunFailed, match=r"step `refuse` failed: KeyError: 'x' \(at test_basics.py:"
    ) as caught:
        flow(lambda: refuse("x"), name="main").build().run()
    assert isinstance(caught.value.__cause__.__cause__, KeyError)


def test_a_step_has_a_nodes_retries_and_timeout():
    keys, release = [], threading.Event()

    @step(retry=2, retry_delay_ms=1)
    def flaky(ctx):
        keys.append(ctx.key)
        if ctx.attempt < 3:
            raise OSError
        return ctx.attempt

    hang = step(lambda: release.wait(30), name="hang", timeout_ms=30)

    @flow
    def main():
        with pytest.raises(StepFailed) as caught:
            hang()
        return [caught.value.matches(TimeoutError), flaky(), flaky()]

    try:
        assert main.build().run().output == {"result": [True, 3, 3]}
    finally:
        release.set()
    assert len(keys) == 6 and len(set(keys)) == 2


def test_flows_recurse_and_a_step_may_sit_in_a_dict():
    steps = {"double": double}

    @flow
    def power(n: int) -> int:
        return steps["double"](power(n - 1)) if n else 1

    assert power.build().run({"n": 60}).output == {"result": 2**60}
    assert "more than 100 deep" in power.build().run({"n": -1}, check=False).error


def test_a_step_may_be_made_while_the_flow_runs():
    @flow
    def main(n):
        for factor in (2, 3):
            n = step(lambda n, factor=factor: n * factor, name="scale")(n)
        return double.options(retry=1)(n)

    workflow = main.build()
    assert [workflow.run({"n": n}).output["result"] for n in (1, 2)] == [12, 24]


def test_steps_run_where_executors_do():
    variable = contextvars.ContextVar("variable")

    @step
    async def where():
        return [id(asyncio.get_running_loop()), variable.get(), asyncio.current_task().get_loop() is loop[0]]

    @flow
    async def main():
        variable.set("the flow's")
        own = asyncio.current_task()
        places = [await where(), *await asyncio.gather(where(), where())]
        assert asyncio.current_task() is own and asyncio.get_running_loop() is not loop[0]
        return places

    async def caller():
        variable.set("the caller's")
        loop.append(asyncio.get_running_loop())
        task, result = asyncio.current_task(), await main.build().arun()
        assert asyncio.current_task() is task
        return result

    loop = []
    assert asyncio.run(caller()).output["result"] == [[id(loop[0]), "the caller's", True]] * 3


def test_only_a_flows_body_calls_a_step():
    errors = []

    def elsewhere():
        with pytest.raises(LoopledgerError, match=r"outside a flow's body \(at test_basics.py:") as caught:
            double(1)
        errors.append(caught.value)

    @flow
    def main():
        thread = threading.Thread(target=contextvars.copy_context().run, args=(elsewhere,))
        thread.start()
        thread.join()
        step(elsewhere)()

    elsewhere()
    main.build().run()
    assert len(errors) == 3 and double.fn(2) == 4


def test_a_race_cancels_its_loser():
    cancelled = threading.Event()

    @step
    async def never():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    @flow
    async def main():
        tasks = [asyncio.create_task(never()), asyncio.create_task(slowly("won", 0.01))]
        [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(never(), 0.03)
        return winner.result()

    result = main.build().run()
    assert result.output == {"result": "won"} and "never" not in result.executions
    assert cancelled.wait(10)


def test_a_timer_that_is_too_long_to_record_never_rings(caplog):
    @flow
    async def main():
        async with asyncio.timeout(2**63):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(asyncio.sleep(1e12), 0.01)

    assert (main.build().run().status, caplog.records) == ("Success", [])


def test_the_error_of_a_run_names_the_step_that_failed_in_a_task_group():
    @step
    async def pay():
        raise PermissionError("declined")

    @flow
    async def main():
        async with asyncio.TaskGroup() as group:
            group.create_task(pay())

    error = main.build().run(check=False).error
    assert "step `pay` failed: PermissionError: declined (at test_basics.py" in error
