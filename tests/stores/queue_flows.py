"""Small workflows for the tests of the queue. Other processes import them too."""

import os
import random
import signal
import time
from itertools import pairwise

import loopledger

from .flows import Log
from .processes import wait_until


def one_step(step, name="w"):
    return loopledger.Workflow(
        {"name": name, "nodes": [{"id": "a", "type": "step"}]}, executors={"step": step}
    )


def act(ctx):
    """Does what the input says: notes its call, sleeps, remembers, waits for a gate, or kills its process."""
    input = ctx.read("input")
    log = Log(input["log"])
    log.note(f"{ctx.run_id} {ctx.node} {os.getpid()} {time.time()}")
    time.sleep(random.uniform(*input.get("sleep", [0, 0])))
    if "items" in input:
        done = ctx.recall("done") or 0
        if done >= input["items"]:
            return done
        ctx.remember("done", done + 1)
    if input.get("gated") and ctx.node == input["gated"]:
        wait_until(log.is_open)
    if input.get("kills") or "items" in input:
        os.kill(os.getpid(), signal.SIGKILL)
    return ctx.node


def acting(steps=1):
    ids = "abcdef"[:steps]
    nodes, edges = (
        [{"id": id, "type": "act"} for id in ids],
        [{"from": a, "to": b} for a, b in pairwise(ids)],
    )
    return loopledger.Workflow({"name": f"acting {steps}", "nodes": nodes, "edges": edges}, executors=[act])


def work(where, options=None):
    loopledger.Worker(where, [acting(), acting(2), acting(3)], **options or {}).run()


def calls(log, run_id=None):
    """The run id, node, process id and time of each call."""
    lines = [line.split() for line in log.lines()]
    return [(id, node, int(pid), float(at)) for id, node, pid, at in lines if run_id in (None, id)]


def is_drained(store):
    counts = store.counts()["by_status"]
    return not (counts["Queued"] or counts["Running"] or counts["Interrupted"])


def work_until_drained(store, where, children, options=None):
    """Starts another worker whenever one has died, as a supervisor would."""
    worker = children.start(work, where, options)

    def look():
        nonlocal worker
        if worker.has_answered():  # its pipe has closed
            worker.kill()
            worker = children.start(work, where, options)
        return is_drained(store)

    wait_until(look, pause=0.02)
    worker.kill()
