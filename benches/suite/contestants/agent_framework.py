"""Microsoft Agent Framework, which is async throughout, with instrumentation off.

Graph workflows of async executors: sync ones go to a thread, and the functional API is slower. Messages
and shared state are deep-copied, so anything large stays with the executors. One workflow serves all runs.
"""

import logging

from agent_framework import FileCheckpointStorage, FunctionExecutor, WorkflowBuilder, WorkflowContext

from suite import generated, scratch, work

# It warns of each edge from a node to itself.
logging.getLogger("agent_framework").setLevel(logging.ERROR)


def _job(builder, reset=lambda: None):
    workflow = builder.build()

    async def job():
        reset()
        return (await workflow.run(0)).get_outputs()[0]

    return job


def _loop(function, steps, **options):
    step = FunctionExecutor(function, id="step")
    return WorkflowBuilder(start_executor=step, max_iterations=steps + 1, **options).add_edge(step, step)


def counting_loop(steps, **options):
    async def count(n: int, ctx: WorkflowContext[int, int]):
        await (ctx.send_message if n + 1 < steps else ctx.yield_output)(n + 1)

    return _job(_loop(count, steps, **options))


async_loop = counting_loop


def stored_loop(steps):
    """Its core package has no SQLite store: this writes a file a step."""
    return counting_loop(steps, checkpoint_storage=FileCheckpointStorage(scratch.new_path()))


def history_loop(rounds):
    seen = []

    async def count(_: int, ctx: WorkflowContext[int, int]):
        n = len(seen) + 1
        seen.append(n)
        await (ctx.send_message if n < rounds else ctx.yield_output)(n)

    return _job(_loop(count, rounds), seen.clear)


def agent_loop(rounds):
    values = {}

    async def ask(turn: int, ctx: WorkflowContext[int]):
        values.update(work.model(turn, values["observation"]))
        await ctx.send_message(values["turn"], target_id=values["tool"])

    def tool(function):
        async def use(turn: int, ctx: WorkflowContext[int]):
            values.update(function(values["calls"]))
            await ctx.send_message(turn)

        return FunctionExecutor(use, id=function.__name__)

    async def combine(turn: int, ctx: WorkflowContext[int, int]):
        values.update(work.merge(values["text"], values["hits"], values["points"]))
        await (ctx.send_message(turn) if turn < rounds else ctx.yield_output(values["points"]))

    model, merge = FunctionExecutor(ask, id="model"), FunctionExecutor(combine, id="merge")
    tools = [tool(work.search), tool(work.lookup)]
    builder = WorkflowBuilder(start_executor=model, max_iterations=3 * rounds + 1)
    builder.add_fan_out_edges(model, tools).add_edge(merge, model)
    for executor in tools:
        builder.add_edge(executor, merge)
    return _job(builder, lambda: values.update(observation="", points=0))


def five_nodes(runs):
    async def add_one(n: int, ctx: WorkflowContext[int]):
        await ctx.send_message(n + 1)

    async def finish(n: int, ctx: WorkflowContext[int, int]):
        await ctx.yield_output(n + 1)

    chain = [FunctionExecutor(step, id=f"s{place}") for place, step in enumerate([add_one] * 4 + [finish])]
    workflow = WorkflowBuilder(start_executor=chain[0]).add_chain(chain).build()

    async def job():
        n = 0
        for _ in range(runs):
            n = (await workflow.run(n)).get_outputs()[0]
        return n

    return job


def fan_out(width, awaited=False):
    async def begin(n: int, ctx: WorkflowContext[int]):
        await ctx.send_message(n)

    def branch(item):
        async def double(_: int, ctx: WorkflowContext[int]):
            await ctx.send_message(await work.double_later(item) if awaited else work.double(item))

        return FunctionExecutor(double, id=f"b{item}")

    async def join(values: list[int], ctx: WorkflowContext[int, int]):
        await ctx.yield_output(sum(values))

    start, branches = FunctionExecutor(begin), [branch(item) for item in range(width)]
    builder = WorkflowBuilder(start_executor=start).add_fan_out_edges(start, branches)
    return _job(builder.add_fan_in_edges(branches, FunctionExecutor(join)))


def async_fan_out(width):
    return fan_out(width, awaited=True)


def router(rounds):
    taken = []

    async def choose(turn: int, ctx: WorkflowContext[int, int]):
        if turn < rounds:
            await ctx.send_message(turn + 1, target_id=f"b{work.branch_of(turn)}")
        else:
            await ctx.yield_output(sum(taken))

    def branch(number):
        async def take(turn: int, ctx: WorkflowContext[int]):
            taken.append(number)
            await ctx.send_message(turn)

        return FunctionExecutor(take, id=f"b{number}")

    route, branches = FunctionExecutor(choose), [branch(number) for number in range(work.BRANCHES)]
    builder = WorkflowBuilder(start_executor=route, max_iterations=2 * rounds + 1)
    builder.add_fan_out_edges(route, branches)
    for executor in branches:
        builder.add_edge(executor, route)
    return _job(builder, taken.clear)


def realistic(count, storage=None):
    def build(machine):
        def executor(name, advance):
            async def run(_: int, ctx: WorkflowContext[int]):
                target = advance()
                if storage:
                    for key, value in machine.changes(name).items():
                        ctx.set_state(key, value)
                if target != generated.END:
                    await ctx.send_message(0, target_id=target)

            return FunctionExecutor(run, id=name)

        nodes = {name: executor(name, advance) for name, advance in machine.nodes.items()}
        builder = WorkflowBuilder(
            start_executor=nodes[machine.first],
            max_iterations=generated.LIMIT,
            checkpoint_storage=storage and storage(),
        )
        for name, targets in machine.targets.items():
            for target in targets:
                builder.add_edge(nodes[name], nodes[target])
        workflow = builder.build()
        return lambda: workflow.run(0)

    return generated.async_job(count, build)


def realistic_stored(count):
    return realistic(count, lambda: FileCheckpointStorage(scratch.new_path()))
