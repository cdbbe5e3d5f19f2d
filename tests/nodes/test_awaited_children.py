"""A node type that awaits its children can give them up, and then no interface waits for them."""

import asyncio
import threading

import loopledger
import pytest

from .flows import DEADLINE, build, chain, node, work


async def time_out(children, has_begun):
    async with asyncio.timeout(None) as limit:
        task = asyncio.ensure_future(asyncio.to_thread(has_begun.wait, DEADLINE))
        task.add_done_callback(lambda _: limit.reschedule(0))
        await children


async def cancel(children, has_begun):
    task = asyncio.ensure_future(children)
    await asyncio.to_thread(has_begun.wait, DEADLINE)
    task.cancel()


INTERFACES = {
    "run": lambda workflow: workflow.run(),
    "arun": lambda workflow: asyncio.run(workflow.arun()),
    "map": lambda workflow: next(iter(workflow.map([{}]))),
}


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("give_up", [time_out, cancel])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_blocking_child_that_was_given_up_is_left_behind(interface, give_up, is_wrapped):
    has_begun, may_return, has_returned = threading.Event(), threading.Event(), threading.Event()

    def block(item):
        has_begun.set()
        may_return.wait(DEADLINE)
        has_returned.set()

    @loopledger.node_type
    def impatient(setup):
        child = setup.subgraph("body")

        async def execute(ctx):
            try:
                await give_up(ctx.run([(child, {"item": 1})]), has_begun)
            except TimeoutError:
                return "timed out"
            return "cancelled"

        return (lambda ctx: execute(ctx)) if is_wrapped else execute

    definition = chain(node("impatient"), output={"how": "impatient.result"}, subgraphs={"body": work()})
    try:
        result = INTERFACES[interface](build(definition, impatient=impatient, work=block))
        assert not has_returned.is_set()
        assert result.output == {"how": "timed out" if give_up is time_out else "cancelled"}
    finally:
        may_return.set()


def test_the_children_of_a_node_type_that_yields_stay_on_the_callers_thread():
    @loopledger.node_type
    def patient(setup):
        child = setup.subgraph("body")

        def execute(ctx):
            return (yield ctx.run([(child, {"item": 1})]))[0]

        return execute

    definition = chain(node("patient"), subgraphs={"body": work()})
    workflow = build(definition, patient=patient, work=lambda item: threading.get_ident())
    assert workflow.run().read("patient.n") == threading.get_ident()


@pytest.mark.parametrize(
    ("children", "advice"),
    [([(print, {})], "`setup.executor`"), ([print], "pairs"), (print, "pairs"), ([(None, {})], "`NoneType`")],
)
def test_what_is_no_child_is_refused_in_plain_words(children, advice):
    async def step(ctx):
        return await ctx.run(children)

    with pytest.raises(loopledger.RunFailed, match=f"`ctx.run` takes .*{advice}"):
        loopledger.run_yaml("nodes: [{id: step, type: step}]", executors=[step])
