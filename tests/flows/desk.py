"""Flows that other processes import."""

import asyncio
import os

from loopledger import flow, step

approve = step.checkpoint("approve")


@step
def square(n: int) -> int:
    return n * n


@step(retry=1)
async def pid():
    return os.getpid()


careful = square.options(retry=3)


@flow
async def squares(n: int = 3):
    return {"squares": await asyncio.gather(*map(careful.acall, range(n))), "pid": await pid()}


@flow
def gate(n: int):
    return {"n": square(n), "approved": approve.call(n=n)["approved"]}
