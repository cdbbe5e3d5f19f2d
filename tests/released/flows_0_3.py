"""What the samples of 0.3.0 add, and how it is read. It runs under 0.3.0 and later releases."""

import asyncio
from dataclasses import dataclass

from loopledger import StepFailed, Worker, flow, step

from . import flows
from .flows_0_2 import load, plain


@dataclass
class Verdict:
    approved: bool


def trip(calls, stop=lambda place: None):
    """A flow with a fan-out, a caught failure, an inner flow, a timer and a question."""

    @step(retry=1)
    async def book(ctx, part):
        calls.append([part, ctx.key])
        stop(part)
        if part == "boat":
            raise PermissionError("it is full")
        return f"{part} booked"

    approve = step.checkpoint("approve", answer=Verdict)

    @flow
    async def both(parts):
        return await asyncio.gather(*map(book, parts))

    @flow(name="trip")
    async def main():
        booked = await both(["train", "hotel"])
        try:
            await book("boat")
        except StepFailed as error:
            booked.append(error.matches(OSError))
        booked.append(await book("taxi"))
        async with asyncio.timeout(100 * 365 * 86_400):
            verdict = await approve(booked=booked)
        return {"booked": booked, "paid": verdict.approved and await book("payment")}

    return main.build()


def finish_trip(origin, **options):
    calls = []
    workflow = trip(calls)
    result = workflow.resume(origin, **options)
    if result.pending:
        result = workflow.resume(result, {"approved": True})
    return {"calls": calls, **flows.shown(result, exactly=False)}


def finish_queued_turns(store):
    session = load("desk", []).as_agent().session(id="queued-turns", store=store)
    with Worker(store, [load("desk", [])]):
        for turn in reversed(store.runs(tags={"chat": "queued-turns"})):
            store.wait(turn.run_id, timeout=60)
    return plain(session.messages)


def answers(store):
    """What the store says of many runs at once. A later release may add columns."""
    runs = store.select(workflow="trip")
    columns = {
        "rows": (runs.rows(), "run_id status tags input output error failed_node"),
        "records": (runs.rows("book"), "run_id frame attempts reused"),
        "summary": (runs.summary(), "node calls reused retries failures"),
        "usage": (store.select(workflow="desk").usage(by="user"), "user input_tokens output_tokens cost"),
        "tried": (store.select(backtest="same-again").rows(), "run_id status output"),
    }
    found = {
        name: [[row[key] for key in keys.split()] for row in rows] for name, (rows, keys) in columns.items()
    }
    return plain(found | {"backtests": [[each.name, each.workflow, each.runs] for each in store.backtests()]})
