"""loopledger with its default options, so every record is kept. `through` is run, arun or stream."""

import atexit
import contextlib
import json

import loopledger
from loopledger.testing import tool_call
from realistic.definitions import workflow_of

from suite import generated, graphs, scratch, work
from suite.contestants import bare, recording


def count(n):
    return {"n": n + 1}


async def count_async(n):
    return {"n": n + 1}


def total(**values):
    return sum(values.values())


def job_of(graph, through, **executors):
    """A job that runs the graph and gives its `answer`. A stream is read to its end, with every event."""
    workflow = loopledger.Workflow(graph, executors=executors)

    def run():
        return workflow.run({}).output["answer"]

    async def arun():
        return (await workflow.arun({})).output["answer"]

    def stream():
        with workflow.stream({}) as events:
            for _ in events:
                pass
        return events.result.output["answer"]

    return {"run": run, "arun": arun, "stream": stream}[through]


def counting_loop(steps, through="run"):
    return job_of(graphs.counting_loop(steps), through, step=count)


def script_loop(steps, through="run"):
    return job_of(graphs.script_loop(steps), through)


def tally_loop(steps, through="run"):
    return job_of(graphs.tally_loop(steps), through, tally=work.tally)


def history_loop(rounds, through="run"):
    return job_of(graphs.loop(rounds, seen="step[*].n"), through, step=lambda seen: {"n": len(seen) + 1})


def agent_loop(rounds, through="run"):
    executors = {step.__name__: step for step in (work.model, work.search, work.lookup, work.merge)}
    return job_of(graphs.agent_loop(rounds), through, **executors)


def async_loop(steps, through="run"):
    return job_of(graphs.counting_loop(steps), through, step=count_async)


def five_nodes(runs, through="run", step=count):
    workflow = loopledger.Workflow(graphs.chain(5), executors={"step": step})

    def run():
        n = 0
        for _ in range(runs):
            n = workflow.run({"n": n}).read("s5.n")
        return n

    async def arun():
        n = 0
        for _ in range(runs):
            n = (await workflow.arun({"n": n})).read("s5.n")
        return n

    def stream():
        n = 0
        for _ in range(runs):
            with workflow.stream({"n": n}) as events:
                for _ in events:
                    pass
            n = events.result.read("s5.n")
        return n

    async def astream():
        n = 0
        for _ in range(runs):
            async with workflow.astream({"n": n}) as events:
                async for _ in events:
                    pass
            n = events.result.read("s5.n")
        return n

    return {"run": run, "arun": arun, "stream": stream, "astream": astream}[through]


def async_five_nodes(runs, through="run"):
    return five_nodes(runs, through, count_async)


def fan_out(width, through="run"):
    return job_of(graphs.fan_out(width), through, branch=work.double, join=total)


def async_fan_out(width, through="run"):
    async def join(**values):
        return sum(values.values())

    return job_of(graphs.fan_out(width), through, branch=work.double_later, join=join)


def router(rounds, dead_length=1):
    taken = []

    def route(turn):
        return {"turn": turn + 1, "branch": work.branch_of(turn) if turn < rounds else -1}

    def branch(number):
        taken.append(number)

    run = job_of(graphs.router(rounds, dead_length), "run", route=route, branch=branch)

    def job():
        taken.clear()
        run()
        return sum(taken)

    return job


def stored_loop(steps):
    workflow = loopledger.Workflow(graphs.counting_loop(steps), executors={"step": count})
    store = loopledger.Store(scratch.new_path(".db"))

    def job():
        run_id = workflow.run({}, store=store).run_id
        return lambda: store.result(run_id).read("step.n")

    return job


def shaped_loop(steps, shape, through="run"):
    return job_of(graphs.counting_loop(steps), through, step=work.SHAPES[shape])


def relay_loop(steps, relay, through="run"):
    step, _, first, _ = work.RELAYS[relay]
    return job_of(graphs.loop(steps, value=graphs.previous("step[-1]", first)), through, step=step)


def numeric_loop(steps):
    earlier = {name: graphs.previous(f"step.{name}") for name in ("mean", "n")}
    graph = graphs.loop(steps, samples="input.samples", **earlier)
    workflow, samples = loopledger.Workflow(graph, executors={"step": work.fit}), work.samples()
    return lambda: workflow.run({"samples": samples}).read("step.mean").tolist()


def context_loop(steps, through="run"):
    def step(ctx):
        return {"n": ctx.read("step.n") + 1 if ctx.execution_index else 1}

    return job_of(graphs.loop(steps), through, step=step)


def nested_loops(steps, through="run"):
    def leave(level, n):
        return {"again": work.goes_round_again(level, n, steps)}

    return job_of(graphs.nested_loops(steps), through, enter=lambda: None, step=count, leave=leave)


def ledger_write(writes):
    return recording.ledger_write(writes, loopledger.Ledger)


def ledger_read(reads):
    return recording.ledger_read(reads, loopledger.Ledger)


def paused_after(steps):
    """A workflow, and its result with `steps` records and a checkpoint."""
    workflow = loopledger.Workflow(graphs.paused_loop(steps), executors={"step": count})
    return workflow, workflow.run({})


def to_json(records):
    _, result = paused_after(records)

    def job():
        text = result.to_json()
        return lambda: bare.steps_in(json.loads(text))

    return job


def checkpoint_round_trip(records):
    workflow, result = paused_after(records)

    def job():
        checkpoint = loopledger.Checkpoint.from_json(result.checkpoint.to_json())
        # A result keeps its checkpoint, which would spare the next call half of the work.
        del result.checkpoint
        return lambda: len(workflow.resume(checkpoint, {}).executions["step"])

    return job


def load_file(nodes):
    path = bare.chain_file(nodes)

    def job():
        workflow = loopledger.load(path, executors={"step": count})
        return lambda: workflow.run({"n": 0}).read(f"s{nodes}.n")

    return job


def start_process(times):
    return bare.processes(times, "import loopledger")


def first_run(times):
    program = f"""
import loopledger
workflow = loopledger.load({str(bare.chain_file(5))!r}, executors={{"step": lambda n: {{"n": n + 1}}}})
assert workflow.run({{"n": 0}}).read("s5.n") == 5
"""
    return bare.processes(times, program)


def _generated_workflows(count):
    return [workflow_of(program, f"workflow {n}") for n, program in enumerate(generated.programs(count))]


def realistic(count):
    workflows = _generated_workflows(count)
    return lambda: [workflow.run(generated.INPUT).output for workflow in workflows]


def realistic_stored(count):
    workflows, store = _generated_workflows(count), loopledger.Store(scratch.new_path(".db"))

    def job():
        ids = [workflow.run(generated.INPUT, store=store).run_id for workflow in workflows]
        return lambda: [store.result(id).output for id in ids]

    return job


def realistic_queued(count):
    workflows, store = _generated_workflows(count), loopledger.Store(scratch.new_path(".db"))
    until_exit = contextlib.ExitStack()
    atexit.register(until_exit.close)
    until_exit.enter_context(loopledger.Worker(store, workflows))

    def job():
        ids = [workflow.start(generated.INPUT, store=store) for workflow in workflows]
        return [store.wait(id).output for id in ids]

    return job


class Counter:
    def __call__(self, n):
        return {"n": n + 1}


def with_option(runs, option):
    if option in ("stream", "arun_blocking", "astream_blocking", "run_async"):
        return five_nodes(runs, option.split("_")[0], count_async if option == "run_async" else count)
    workflow = loopledger.Workflow(
        graphs.chain(5), executors={"step": Counter if option == "class" else count}
    )
    if option == "map":
        return lambda: sum(result.read("s5.n") for result in workflow.map({"n": 0} for _ in range(runs)))
    options = {"class": {}, "deps": {"deps": object()}, "timeout": {"timeout": 60}}[option]
    return lambda: sum(workflow.run({"n": 0}, **options).read("s5.n") for _ in range(runs))


def tool_loop(rounds):
    class Instant:
        async def complete(self, request, on_token):
            return call if len(request.messages) <= 2 * rounds else loopledger.ModelReply("Done.")

    async def add(n: int):
        return n + 1

    call = tool_call("add", n=1)
    config = {"provider": "llm", "model": "m", "template": "t", "max_tool_rounds": rounds}
    definition = {
        "nodes": [
            {"id": "ask", "type": "generate", "config": config | {"tools": [{"name": "add", "ref": "add"}]}}
        ],
        "templates": {"t": {"user_prompt": "Count."}},
    }
    workflow = loopledger.Workflow(definition, providers={"llm": Instant()}, executors=[add])

    async def job():
        result = await workflow.arun({})
        return lambda: sum(message["content"] == "2" for message in result.read("ask._messages"))

    return job
