"""Random turns, with parallel tools and approvals, are stopped, failed or killed at a random point.

Afterwards the model must be told of each call that the journal has a result of exactly once, and of no other.
"""

import asyncio
import json
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import loopledger
import pytest
from loopledger import ModelError, ModelReply, ResumeError, ToolError
from loopledger.testing import Scripted
from stores.conftest import postgres, store, where  # noqa: F401

from .flows import wait_until

# ruff: noqa: F811

SEEDS = int(os.environ.get("LOOPLEDGER_CHATS", "4"))
SHOP = """
name: shop
nodes:
  - id: talk
    type: generate
    config:
      provider: llm
      messages: input.messages
      tools: [{name: work, ref: work}, {name: twice, ref: twice}, {name: refund, ref: refund}]
  - {id: done, type: response, config: {output: {reply: talk.output}}}
edges: [{from: talk, to: done}]
subgraphs:
  twice:
    nodes:
      - {id: first, type: prepare}
      - &last {id: work, type: work, config: {variables: {job: input.job}}}
      - &done {id: done, type: response, config: {output: {result: work.result}}}
    edges: [{from: first, to: work}, {from: work, to: done}]
  refund:
    nodes:
      - {id: manager, type: checkpoint, config: {fields: [{name: ok, type: boolean, required: true}]}}
      - *last
      - *done
    edges: [{from: manager, to: work}, {from: work, to: done}]
"""


async def prepare(ctx):
    await ctx.deps.point("prepare")


async def work(ctx, job: str):
    await ctx.deps.point(job)
    if job.endswith(".3"):
        raise ToolError(f"refused {job}")
    return f"did {job}"


class Shop:
    """The turn with the text `n` makes calls for the jobs `n.round.number`. `trouble` strikes at a point."""

    def __init__(self, place):
        self.trouble, self.points_left, self.model, self.results = None, -1, Scripted(self.reply), []
        workflow = loopledger.loads(SHOP, executors=[prepare, work], providers={"llm": self.model})
        self.session = workflow.as_agent().session(**place)

    async def point(self, name):
        await asyncio.sleep(random.Random(name).random() / 100)
        self.points_left -= 1
        if self.points_left == -1 and self.trouble == "kill":
            os._exit(7)
        if self.points_left == -1 and self.trouble == "stop":
            await asyncio.to_thread(self.stop)
        if self.points_left == -1 and self.trouble == "fail":
            raise ModelError("it is down")

    def stop(self):
        self.session.cancel()

    async def reply(self, request):
        asked = max(at for at, each in enumerate(request.messages) if each["role"] == "user")
        text = request.messages[asked]["content"]
        round = sum(each["role"] == "assistant" for each in request.messages[asked:])
        await self.point(f"{text}.{round}")
        chance = random.Random(f"{text}.{round}")
        if text == "well?" or round == 2 or chance.random() < 0.15:
            return f"answer {text}"
        names = chance.choices(["work", "twice", "refund"], [4, 2, 1], k=chance.randint(1, 4))
        jobs = [f"{text}.{round}.{number}" for number in range(len(names))]
        calls = zip(jobs, names, strict=True)
        return ModelReply(
            "", [{"id": job, "name": name, "arguments": json.dumps({"job": job})} for job, name in calls]
        )

    def act(self, action, trouble=None, point=0):
        """An action is a message, or `approve`."""
        self.trouble, self.points_left = trouble, int(point)
        if action != "approve":
            self.results.append(self.session.send(action, check=False, deps=self))
        for pause in self.session.pending[:1] if action == "approve" else ():
            self.results.append(self.session.resume({"ok": True}, pause=pause, check=False, deps=self))


def act_and_die(where, action, point):
    Shop({"id": "ann", "store": where}).act(action, "kill", point)


def finished_jobs(result):
    """By the run's own records, which know nothing of chats."""
    frames = json.loads(result.to_json())["frames"].values()
    return {record["outputs"]["result"] for frame in frames for record in frame.get("work", ())}


def told_results(messages):
    """Checks that each call is followed by its result, and that no id stands twice."""
    awaited, ids = [], Counter()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == awaited[0]["id"]
            job = json.loads(awaited.pop(0)["function"]["arguments"])["job"]
            assert "did " not in message["content"] or message["content"] == f"did {job}"
            continue
        assert not awaited
        awaited = [*message.get("tool_calls", ())]
        assert awaited or message["content"]
        ids.update(call["id"] for call in awaited)
    assert (awaited, [id for id, count in ids.items() if count > 1]) == ([], [])
    return [message["content"] for message in messages if message["role"] == "tool"]


def check(shop, results):
    shop.act("well?")
    told = told_results(shop.model.requests[-1].messages)
    finished = {job for result in results() for job in finished_jobs(result)}
    assert sorted(text for text in told if text.startswith("did ")) == sorted(finished)
    assert sum("waits for someone's decision" in text for text in told) == len(shop.session.pending)
    return finished


def actions(seed, count, troubles):
    chance, text = random.Random(seed), f"{seed}"
    for number in range(count):
        text = text if chance.random() < 0.3 else f"{seed}-{number}"
        yield "approve" if chance.random() < 0.3 else text, chance.choice(troubles), chance.randrange(7)


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_a_chat_in_memory(seed):
    shop = Shop({})
    for number, action in enumerate(unique(actions(seed, 10, [None, "stop", "fail"]), shop)):
        shop.act(*action)
        if number % 5 == 4:
            check(shop, lambda: shop.results)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_stored_chat(store, where, seed):
    shop = Shop({"id": "ann", "store": store})

    def cancel_whatever_runs():
        for run in store.runs(status="Running"):
            with suppress(ResumeError):
                store.cancel(run.run_id)

    shop.stop = cancel_whatever_runs
    for action, trouble, point in unique(
        actions(seed, 10, [None, "stop", "stop", "fail", "fail", "kill"]), shop
    ):
        if trouble != "kill":
            shop.act(action, trouble, point)
            continue
        program = (
            "import sys; from models.test_chat_properties import act_and_die; act_and_die(*sys.argv[1:])"
        )
        line = [sys.executable, "-c", program, where, action, str(point)]
        assert subprocess.run(line, cwd=Path(__file__).parents[1]).returncode in (0, 7)
        wait_until(lambda: not store.runs(status="Running"))
        if point % 2:
            for run in store.runs(status="Interrupted"):
                store.cancel(run.run_id)
    assert check(shop, lambda: [store.result(run.run_id) for run in store.runs()])


def unique(actions, shop):
    """A text comes again only to resume a turn. For a new turn it would give the same jobs twice."""
    for number, (action, trouble, point) in enumerate(actions):
        saved = json.loads(shop.session.to_json())
        last = next((turn for turn in saved["turns"] if turn["run_id"] == saved["last_run"]), {})
        texts = [message["content"] for message in shop.session.messages if message["role"] == "user"]
        is_resumed = texts[-1:] == [action] and last.get("state") == "failed"
        yield (action if is_resumed or action not in texts else f"{action}+{number}"), trouble, point
