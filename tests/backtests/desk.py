"""A help desk whose every effect is written down, in a module that worker processes can import."""

import asyncio
import json
import os
import re
from pathlib import Path

import loopledger
from loopledger import ModelReply
from loopledger.testing import Scripted, tool_call


def note(*what):
    with open(os.environ["DESK_LOG"], "a") as log:
        log.write(json.dumps(what) + "\n")


def noted():
    """Returns what was called since this was last asked."""
    log = Path(os.environ["DESK_LOG"])
    lines = log.read_text().splitlines() if log.exists() else []
    log.write_text("")
    return [tuple(json.loads(line)) for line in lines]


async def answer(request):
    """Does what the system prompt says: sorts a message, or refunds an amount and signs off."""
    system, last = request.messages[0]["content"], request.messages[-1]
    note("model", system, last["content"])
    if last["role"] == "tool" and os.path.exists(os.environ["DESK_LOG"] + ".hold"):
        await asyncio.Event().wait()
    if system.startswith("Sort"):
        word = re.search(r"by (\w+)", system)[1]
        reply = ModelReply("money" if word in last["content"] else "other")
    elif last["role"] == "user":
        reply = tool_call(
            "refund", order=last["content"].split()[0], amount=int(re.search(r"\d+", system)[0])
        )
    else:
        reply = ModelReply(f"{last['content']} {system.split()[-1]}")
    return reply._replace(input_tokens=10, output_tokens=5, cost=0.25)


def clean(message):
    note("clean", message)
    return {"text": message.strip()}


def clean_loudly(message):
    note("clean", message)
    return {"text": message.strip().replace("hello", "HELLO")}


def refund(order: str, amount: int):
    note("refund", order, amount)
    return f"paid {amount}"


def archive(kind):
    note("archive", kind)
    return {"shelf": f"shelf of {kind}"}


def definition(sort="Sort by broken", agent="Refund 40 and say Bye", **output):
    def ask(id, **more):
        config = {"provider": "llm", "model": "m", "template": id, "variables": {"text": "clean.text"}}
        return {"id": id, "type": "generate", "config": config | more}

    reply = {"reply": {"from": "agent.output", "default": None}, "kind": "sort.output"}
    return {
        "name": "desk",
        "nodes": [
            {"id": "clean", "type": "clean", "config": {"variables": {"message": "input.message"}}},
            ask("sort"),
            ask("agent", tools=[{"name": "refund", "ref": "refund"}]),
            {"id": "archive", "type": "archive", "config": {"variables": {"kind": "sort.output"}}},
            {"id": "done", "type": "response", "config": {"output": reply | output}},
        ],
        "edges": [
            {"from": "clean", "to": "sort"},
            {"from": "sort", "to": "agent", "condition": "sort.output == 'money'"},
            {"from": "sort", "to": "archive", "is_default": True},
            {"from": "agent", "to": "done"},
            {"from": "archive", "to": "done"},
        ],
        "templates": {
            "sort": {"system_prompt": sort, "user_prompt": "{{text}}"},
            "agent": {"system_prompt": agent, "user_prompt": "{{text}}"},
        },
    }


def load(file, **executors):
    executors = {"clean": clean, "refund": refund, "archive": archive} | executors
    return loopledger.Workflow(file, executors=executors, providers={"llm": Scripted(answer)})


def desk(**edits):
    return load(definition(**edits))


MESSAGES = {"a": "A1 is broken ", "b": "B2 hello", "c": "C3 broken and late", "d": "D4 is late"}


def week(store, workflow=None):
    """Stores a run of each message, and forgets what they called."""
    for id, message in MESSAGES.items():
        (workflow or desk()).run({"message": message}, store=store, run_id=id, tags={"user": id})
    noted()
    return store.select(workflow="desk")


def says_bye(result):
    note("score", result.run_id)
    return "Bye" in (result.output["reply"] or "Bye")


def outcomes(report):
    return {row["run_id"]: row["outcome"] for row in report.rows()}


def row_of(report, run_id):
    [row] = [row for row in report.rows() if row["run_id"] == run_id]
    return row
