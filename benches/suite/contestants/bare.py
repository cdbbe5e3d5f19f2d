"""The first floor: the work itself in plain Python, with no engine and no history."""

import asyncio
import functools
import json
import queue
import subprocess
import sys
import threading

import yaml
from realistic.twins import bare_twin

from suite import generated, graphs, scratch, work


def counting_loop(steps):
    def count(n):
        return {"n": n + 1}

    def job():
        n = 0
        while n < steps:
            n = count(n)["n"]
        return n

    return job


def history_loop(rounds):
    def count(seen):
        return {"n": len(seen) + 1}

    def job():
        seen, n = [], 0
        while n < rounds:
            n = count(seen)["n"]
            seen.append(n)
        return n

    return job


def agent_loop(rounds):
    def job():
        reply, merged = {"turn": 0}, {"observation": "", "points": 0}
        while reply["turn"] < rounds:
            reply = work.model(reply["turn"], merged["observation"])
            found = (work.search if reply["tool"] == "search" else work.lookup)(reply["calls"])
            merged = work.merge(reply["text"], found["hits"], merged["points"])
        return merged["points"]

    return job


def async_loop(steps):
    async def count(n):
        return {"n": n + 1}

    async def job():
        n = 0
        while n < steps:
            n = (await count(n))["n"]
        return n

    return job


def five_nodes(runs):
    return counting_loop(5 * runs)


def async_five_nodes(runs):
    return async_loop(5 * runs)


def tally_loop(steps):
    def job():
        last = {"n": 0, "total": 0, "status": "going"}
        while last["n"] < steps and last["status"] != "done":
            for _ in range(3):
                last = work.tally(last["n"], last["total"])
        return last["total"]

    return job


def fan_out(width):
    return lambda: sum([work.double(item) for item in range(width)])


def async_fan_out(width):
    async def job():
        return sum(await asyncio.gather(*[work.double_later(item) for item in range(width)]))

    return job


def router(rounds):
    """Evaluates every branch's condition each round, as an engine that may take several edges must."""
    numbers = list(range(work.BRANCHES))

    def job():
        taken = []
        for turn in range(rounds):
            route = {"branch": work.branch_of(turn)}
            taken += [number for number in numbers if route["branch"] == number]
        return sum(taken)

    return job


def shaped_loop(steps, shape):
    step = work.SHAPES[shape]

    def job():
        n = 0
        while n < steps:
            n = step(n)["n"]
        return n

    return job


def relay_loop(steps, relay):
    step, kind, first, count_in = work.RELAYS[relay]

    def job():
        value = kind(**first)
        while count_in(value) < steps:
            value = step(value)
        return count_in(value)

    return job


def numeric_loop(steps):
    samples = work.samples()

    def job():
        last = {"n": 0, "mean": 0.0}
        while last["n"] < steps:
            last = work.fit(samples, last["mean"], last["n"])
        return last["mean"].tolist()

    return job


def stored_loop(steps):
    """One committed INSERT a step."""
    database = scratch.new_database()
    database.isolation_level = None
    database.execute("CREATE TABLE steps (outputs TEXT)")

    def job():
        return sum(
            database.execute("INSERT INTO steps VALUES (?)", (f'{{"n": {n}}}',)).rowcount
            for n in range(steps)
        )

    return job


def steps_in(document):
    return len(document["executions"]["step"])


def _paused_result(records):
    # Imported here so that the other floors don't need loopledger.
    from suite.contestants.loopledger import paused_after

    return paused_after(records)[1]


def to_json(records):
    document = json.loads(_paused_result(records).to_json())

    def job():
        text = json.dumps(document)
        return lambda: steps_in(json.loads(text))

    return job


def checkpoint_round_trip(records):
    document = json.loads(_paused_result(records).checkpoint.to_json())

    def job():
        copy = json.loads(json.dumps(document))
        return lambda: steps_in(copy)

    return job


def chain_file(nodes):
    path = scratch.new_path(".yaml")
    path.write_text(graphs.chain_text(nodes), encoding="utf-8")
    return path


def load_file(nodes):
    path = chain_file(nodes)
    return lambda: len(yaml.load(path.read_bytes(), yaml.CSafeLoader)["nodes"])


def processes(times, program):
    """A job that counts the processes which ran the program without an error."""
    command = [sys.executable, "-c", program]
    return lambda: sum(subprocess.run(command).returncode == 0 for _ in range(times))


def start_process(times):
    return processes(times, "import yaml")


def realistic(count):
    runs = [bare_twin(program) for program in generated.programs(count)]
    return lambda: [run(generated.INPUT) for run in runs]


def _serve(inbox):
    for call, reply in iter(inbox.get, None):
        reply(call())


def with_option(runs, option):
    """The five steps, with one hand-over to a thread and back if the option needs one."""
    five_steps, inbox, replies = counting_loop(5), queue.SimpleQueue(), queue.SimpleQueue()
    if option in ("class", "deps", "map"):
        return five_nodes(runs)

    if option == "run_async":
        loop, five_async_steps = asyncio.new_event_loop(), async_loop(5)
        threading.Thread(target=loop.run_forever, daemon=True).start()

        async def work():
            replies.put(await five_async_steps())

        def in_a_task():
            loop.call_soon_threadsafe(loop.create_task, work())
            return replies.get()

        return lambda: sum(in_a_task() for _ in range(runs))

    def on_a_thread():
        inbox.put((five_steps, replies.put))
        return replies.get()

    async def awaited():
        loop, total = asyncio.get_running_loop(), 0
        for _ in range(runs):
            reply = loop.create_future()
            inbox.put((five_steps, functools.partial(loop.call_soon_threadsafe, reply.set_result)))
            total += await reply
        return total

    threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    return awaited if option.endswith("_blocking") else lambda: sum(on_a_thread() for _ in range(runs))


def tool_loop(rounds):
    async def complete(messages):
        call = {"id": "1", "name": "add", "arguments": '{"n": 1}'}
        return {"role": "assistant", "tool_calls": [call] * (len(messages) <= 2 * rounds)}

    async def add(n):
        return n + 1

    async def job():
        messages = [{"role": "user", "content": "Count."}]
        while (reply := await complete([*messages]))["tool_calls"]:
            [call] = reply["tool_calls"]
            content = json.dumps(await add(**json.loads(call["arguments"])))
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": content}]
        return len(messages) // 2

    return job
