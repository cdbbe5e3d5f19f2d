"""A started flow goes from worker to worker, in each kind of store."""

import asyncio
import os
import signal
from pathlib import Path

import pytest
from loopledger import Store, Worker, flow, step
from stores.conftest import children, postgres, store, where  # noqa: F401
from stores.processes import DEADLINE, wait_until

from .desk import approve


@step
def act(ctx, name):
    log = Path(ctx.deps)
    with log.open("a") as file:
        print(name, ctx.key, file=file)
    if name == "pay" and log.read_text().count("pay ") == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return name.encode()


@flow
def blocking():
    try:
        booked = act.map(["room", "seat"])
        answer = approve.call()
        step.sleep(0.1)
        return {"done": [*booked, act("pay")], **answer}
    finally:
        act("close")


@flow
async def awaiting():
    try:
        booked = await asyncio.gather(act.acall("room"), act.acall("seat"))
        answer = await approve()
        await asyncio.sleep(0.1)
        return {"done": [*booked, await act.acall("pay")], **answer}
    finally:
        await act.acall("close")


def work(url, main, log):
    Worker(Store(url), main.build(), deps=lambda _: log).run()


@pytest.mark.parametrize("main", [blocking, awaiting], ids=lambda main: main.name)
def test_a_flow_goes_on_after_a_pause_a_sleep_and_two_kills(main, where, store, children, tmp_path):  # noqa: F811
    log = tmp_path / "log"
    run_id = main.build().start(store=store)
    first = children.start(work, where, main, log)
    assert store.wait(run_id, timeout=DEADLINE).status == "Paused"
    first.kill()
    store.answer(run_id, {"approved": True}, pause="approve[0]")
    wait_until(children.start(work, where, main, log).has_answered)  # its pipe closes as it dies
    children.start(work, where, main, log)
    result = store.wait(run_id, timeout=DEADLINE)
    assert result.output == {"done": [b"room", b"seat", b"pay"], "approved": True}
    names, keys = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert (sorted(names[:2]), names[2:]) == (["room", "seat"], ("pay", "pay", "close"))
    assert keys[2] == keys[3] and len(set(keys)) == 4
