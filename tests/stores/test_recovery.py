"""Workers in processes of their own, which get killed."""

import os
import random
import time
from collections import Counter

import loopledger
from loopledger import ResumeError

from .processes import DEADLINE, wait_until
from .server import sql
from .service_flows import poison, status_of, steps, ticket, work

RUNS = int(os.environ.get("LOOPLEDGER_STARTED_RUNS", 60))
KILLS = RUNS // 6


def test_runs_end_rightly_while_a_worker_is_killed_again_and_again(store, where, log, children):
    chance, deadline_ms = random.Random(1), 1500
    workflow, options = ticket(deadline_ms), {"concurrency": 8, "max_recoveries": KILLS + 1}
    workers = [children.start(work, where, deadline_ms, options) for _ in range(3)]
    unstarted, answered = list(range(RUNS)), set()
    killed, finished_before, give_up = [], {}, time.monotonic() + DEADLINE + RUNS / 10

    while unstarted or len(store.runs(status="Success")) < RUNS:
        assert time.monotonic() < give_up, Counter(run.status for run in store.runs())
        for n in (unstarted.pop() for _ in range(min(3, len(unstarted)))):
            workflow.start(
                {"log": log.path, "nap": chance.choice([0, 0.01, 0.2])}, store=store, run_id=str(n)
            )
        for pause in store.pending():
            for _ in range(2 if int(pause.run_id) % 3 else 0):  # a double click, or nobody comes
                try:
                    store.answer(pause.run_id, {"by": pause.run_id}, pause=pause.id)
                    assert pause.run_id not in answered
                    answered.add(pause.run_id)
                except ResumeError:
                    pass
        # A worker that has a run is the one whose death tests something.
        busy = {
            name for (name,) in sql(where, "SELECT holder FROM loopledger3_runs WHERE status = 'Running'")
        }
        # The work sets the pace. By the clock, a slow machine's workers would die before their first record.
        share_done = len({tuple(line.split()[:2]) for line in log.lines()}) / (2 * RUNS)
        if busy and len(killed) < share_done * KILLS:
            pid = int(chance.choice(sorted(busy)).split()[1])
            victim = next((worker for worker in workers if worker.pid == pid), workers[0])
            victim.kill()
            for run in store.runs(status="Interrupted"):
                executions = store.result(run.run_id).executions
                lines = log.lines()
                for step in ("draft", "send"):
                    if executions.get(step):
                        calls = sum(line.startswith(f"{run.run_id} {step} ") for line in lines)
                        finished_before.setdefault((run.run_id, step), calls)
            killed.append(str(victim.pid))
            workers[workers.index(victim)] = children.start(work, where, deadline_ms, options)
        time.sleep(0.02)

    calls = {}
    for run_id, step, pid in map(str.split, log.lines()):
        calls.setdefault((run_id, step), []).append(pid)
    assert killed and answered
    assert all(len(calls[key]) == count for key, count in finished_before.items())
    assert all(pid in killed for pids in calls.values() for pid in pids[:-1])
    for run_id in map(str, range(RUNS)):
        result = store.result(run_id)
        assert result.output == {"by": run_id if run_id in answered else "nobody"}
        assert {len(records) for records in result.executions.values()} == {1}
        ends = [event.node for event in store.events(run_id) if event.kind == "finished"]
        assert ends == ["draft", "nap", "ask", "send", "done"]
    print(f"{len(killed)} kills, {sum(len(pids) - 1 for pids in calls.values())} steps cut short")


def test_a_run_that_kills_its_worker_ends_as_an_error_and_takes_no_other_with_it(store, where, log, children):
    innocent = [ticket().start({"log": log.path, "gated": True}, store=store) for _ in range(3)]
    worker = children.start(work, where)
    log.wait_for(3)
    guilty = poison().start({"log": log.path}, store=store)
    while status_of(store, guilty) != "Error":
        if worker.has_answered():  # its pipe has closed
            worker.kill()
            if log.lines().count("poison") == 2:
                log.open_gate()
            worker = children.start(work, where)
        time.sleep(0.01)

    crashes = log.lines().count("poison")
    assert f"interrupted {crashes} times with no progress" in store.result(guilty).error
    assert crashes in (3, 4)  # one more if the others were still beside it at the third
    assert [store.wait(run_id, timeout=DEADLINE).status for run_id in innocent] == ["Paused"] * 3


def test_a_wait_survives_a_crash(store, where, log, children):
    run_id = ticket().start({"log": log.path, "nap": 1}, store=store)
    worker = children.start(work, where)
    wait_until(lambda: status_of(store, run_id) == "Paused")
    worker.kill()
    killed_at = time.time() * 1000
    children.start(work, where)
    [nap] = store.wait(run_id, timeout=DEADLINE).executions["nap"]
    assert nap.started_at <= killed_at
    assert (nap.timestamp - nap.started_at >= 1000, steps(log)) == (True, ["draft"])


def read_events(where, run_id, after, count):
    events = loopledger.Store(where).events(run_id, after=after)
    return [event for _, event in zip(range(count), events, strict=False)]


def test_a_reader_that_comes_back_through_another_process_gets_what_it_missed(store, where, log, children):
    run_id = ticket().start({"log": log.path, "gated": True}, store=store)
    children.start(work, where)
    first = children.start(read_events, where, run_id, None, 2).answer()
    second = children.start(read_events, where, run_id, first[-1].id, 100)
    log.open_gate()
    assert first + second.answer() == list(store.events(run_id))
    assert [event.data for event in store.events(run_id) if event.kind == "token"] == ["Dear", "customer"]
