"""Which run a worker takes next: times, groups, releases and schedules; and what it tells of its work."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from zoneinfo import ZoneInfo

import loopledger
import pytest
from loopledger import InputError, Schedule, Store, Worker
from loopledger._stores import Queue

from .flows import counter
from .processes import DEADLINE, wait_until
from .queue_flows import acting, calls, is_drained, one_step, work
from .server import sql
from .service_flows import status_of


@pytest.mark.parametrize(
    "at", [lambda: timedelta(seconds=0.3), lambda: datetime.now(UTC) + timedelta(seconds=0.3)]
)
def test_no_worker_takes_a_run_before_its_time(store, at):
    workflow, began = one_step(lambda: time.time()), time.time()
    with Worker(store, workflow):
        soon = workflow.start(store=store, at=at())
        tomorrow = workflow.start(store=store, at=timedelta(days=1))
        past = workflow.start(store=store, at=datetime(2001, 1, 1))
        assert store.wait(soon, timeout=DEADLINE).read("a.result") >= began + 0.29
        assert store.wait(past, timeout=DEADLINE).status == "Success"
    assert status_of(store, tomorrow) == "Queued"


@pytest.mark.parametrize(
    "options",
    [{"at": 5}, {"at": "noon"}, {"at": datetime.min}, {"group": ""}, {"group": 7}, {"group": "a\n"}],
)
def test_a_wrong_time_or_group_is_refused(tmp_path, options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}` is"):
        one_step(lambda: 1).start(store=tmp_path / "runs.db", **options)


def start_many(workflow, store, count, input=None, **options):
    async def start():
        return await asyncio.gather(*(workflow.astart(input, store=store, **options) for _ in range(count)))

    return asyncio.run(start())


def test_behind_10_000_runs_another_groups_run_gets_the_next_free_slot(store):
    begun, gate = [], threading.Semaphore(0)

    def step(ctx):
        begun.append(ctx.run_id)
        gate.acquire(timeout=DEADLINE)

    workflow = one_step(step)
    start_many(workflow, store, 10_000, group="busy tenant")
    with Worker(store, workflow, concurrency=4):
        wait_until(lambda: len(begun) == 4)
        other = workflow.start(store=store, group="a quiet one")
        gate.release()
        wait_until(lambda: len(begun) == 5)
        gate.release(10_000)

    assert begun[4] == other


def test_groups_take_turns_and_each_keeps_its_order(store):
    begun = []
    first, second = (one_step(lambda ctx: begun.append(ctx.run_id), name) for name in "xy")
    for run_id in ["a1", "a2", "a3", "a4", "b1", "b2"]:
        first.start(store=store, run_id=run_id, group=run_id[0])
        time.sleep(0.002)
    for run_id in ["y1", "y2"]:  # their group is the workflow's name
        second.start(store=store, run_id=run_id)

    with Worker(store, [first, second], concurrency=1):
        wait_until(lambda: is_drained(store))

    assert begun == ["a1", "b1", "y1", "a2", "b2", "y2", "a3", "a4"]


def test_a_groups_limit_holds_across_three_workers(store, where, log, children):
    workflow, input = acting(2), {"log": log.path, "sleep": [0.01, 0.03], "gated": "b"}
    groups = {group: set(start_many(workflow, store, 30, input, group=group)) for group in "gh"}
    for _ in range(3):
        children.start(work, where, {"group_limit": 4, "concurrency": 3})
    wait_until(lambda: sum(node == "b" for _, node, *_ in calls(log)) == 8)
    log.open_gate()
    wait_until(lambda: is_drained(store))

    assert len({pid for _, _, pid, _ in calls(log)}) == 3
    for run_ids in groups.values():
        changes = sorted((at, 1 if node == "a" else -1) for id, node, _, at in calls(log) if id in run_ids)
        assert len(changes) == 60 and max(accumulate(change for _, change in changes)) <= 4


def test_a_worker_rests_while_more_groups_than_it_has_slots_are_at_their_limit(store, monkeypatch):
    gate, takes, take = threading.Event(), [], Queue.take
    workflow = loopledger.loads(
        "name: w\nnodes: [{id: a, type: a}]", executors={"a": lambda: gate.wait(DEADLINE)}
    )
    for group in "gghh":
        workflow.start(store=store, group=group)
    monkeypatch.setattr(Queue, "take", lambda *given, **named: takes.append(1) or take(*given, **named))

    began = time.monotonic()
    with Worker(store, workflow, concurrency=3, group_limit=1) as worker:
        wait_until(lambda: worker.stats()["running"] == 2)
        time.sleep(0.5)
        count, seconds = len(takes), time.monotonic() - began
        gate.set()
        wait_until(lambda: is_drained(store))
    assert count < 100 * seconds


PAYING = """
name: pay
nodes: [{id: s, type: start}, {id: pay, type: pay}, {id: ask, type: checkpoint}]
edges: [{from: s, to: pay, condition: input.sum > 0}, {from: s, to: ask}]
"""


def paying(paid, text=PAYING):
    return loopledger.loads(text, executors={"pay": lambda: paid.append(1)})


def note_of(store, run_id):
    return next(run.note for run in store.runs() if run.run_id == run_id) or ""


@pytest.mark.parametrize("upgrade", [False, True])
@pytest.mark.parametrize(
    "later",
    [
        PAYING.replace("> 0", "> 0 && !input.dry"),
        PAYING.replace("> 0", "> 9").replace("type: start}", "type: start}, {id: more, type: response}"),
        PAYING.replace("type: pay", "type: pay, version: '2'"),
    ],
    ids=["condition", "graph", "version"],
)
def test_a_worker_leaves_a_later_releases_run_until_its_own_is_promoted(store, later, upgrade):
    old, new = paying(paid := []), paying(paid, later)
    with Worker(store, old, upgrade=upgrade):
        run_id = new.start({"sum": 5, "dry": True}, store=store)
        wait_until(lambda: "a later release" in note_of(store, run_id))
        assert (status_of(store, run_id), paid, store.counts()["without_worker"]) == ("Queued", [], 1)

        store.promote(old)
        if upgrade or "more" not in later:
            assert (store.wait(run_id, timeout=DEADLINE).status, paid) == ("Paused", [1])


def test_an_interrupted_run_of_a_later_release_is_taken_after_a_promotion(store):
    old = paying(paid := [])
    old.run({"sum": 0}, store=store)
    new = loopledger.loads(PAYING.replace("> 0", "> 1"), executors={"pay": lambda: sys.exit()})
    with Worker(store, new, max_recoveries=100):
        run_id = new.start({"sum": 5}, store=store)
        wait_until(lambda: status_of(store, run_id) == "Interrupted")

    with Worker(store, old):
        wait_until(lambda: "a later release" in note_of(store, run_id))
        store.promote(old)
        wait_until(lambda: status_of(store, run_id) == "Paused")
    assert paid == [1]


def test_an_interrupted_run_that_a_leaving_worker_had_taken_does_not_wait_for_a_lease(where):
    store, takes, tries = Store(where, lease=10 * DEADLINE), [], []
    workflow = one_step(lambda: tries.append(1) or len(tries) > 1 or sys.exit())

    def deps(run):
        takes.append(run)
        if len(takes) == 2:
            worker.stop()

    run_id = workflow.start(store=store)
    (worker := Worker(store, workflow, deps=deps)).run()
    assert (status_of(store, run_id), len(tries)) == ("Interrupted", 1)

    with Worker(store, workflow, deps=deps):
        wait_until(lambda: status_of(store, run_id) == "Success")


def test_a_worker_upgrades_a_run_that_has_passed_its_obstacle_since_it_was_left(store):
    first, second = "{id: p, type: checkpoint}", "{id: q, type: checkpoint}"
    old = loopledger.loads(f"name: w\nnodes: [{first}, {second}]\nedges: [{{from: p, to: q}}]")
    new = loopledger.loads(f"name: w\nnodes: [{second}]")
    old.run(store=store, run_id="r")
    store.answer("r", {}, pause="p[0]")

    with Worker(store, new, upgrade=True):
        wait_until(lambda: "can't be upgraded" in note_of(store, "r"))
        old.resume("r", store=store)
        store.answer("r", {}, pause="q[0]")
        assert store.wait("r", timeout=DEADLINE).status == "Success"


def test_a_run_that_a_later_release_has_driven_is_not_given_back(store):
    old, new = paying([]), paying([], PAYING.replace("> 0", "> 1"))
    run_id = old.start({"sum": 0}, store=store)
    with Worker(store, new):
        store.wait(run_id, timeout=DEADLINE)
    store.answer(run_id, {}, pause="ask[0]")

    with Worker(store, old):
        wait_until(lambda: "a later release" in note_of(store, run_id))
    with Worker(store, new):
        assert store.wait(run_id, timeout=DEADLINE).status == "Success"


def test_comments_keys_and_addresses_make_no_other_release(store):
    def load(more):
        return paying([], PAYING + more)

    provider = (
        "providers: {{p: {{kind: openai_compatible, base_url: 'http://127.0.0.1:{0}', api_key: k{0}}}}}"
    )
    with Worker(store, load(provider.format(1))):
        run_id = load(provider.format(2) + "\n# Edited.").start({"sum": 0}, store=store)
        assert store.wait(run_id, timeout=DEADLINE).status == "Paused"


def test_counts_and_stats_tell_of_the_queues_health(store, log):
    workflow, tags = acting(), {"user": "7"}
    empty = store.counts()
    assert (set(empty["by_status"].values()), empty["oldest_queued_seconds"]) == ({0}, None)
    counter().run(store=store, tags=tags)
    start_many(workflow, store, 3, {"log": log.path, "gated": "a"}, tags=tags)
    one_step(lambda: 1).start(store=store)
    time.sleep(0.05)
    assert store.counts()["without_worker"] == 4

    worker = Worker(store, workflow, concurrency=2)
    assert worker.stats() == {"running": 0, "last_contact_seconds": None}
    with worker:
        log.wait_for(2)
        counts, stats, own = store.counts(), worker.stats(), store.counts(workflow=workflow.name, tags=tags)
        log.open_gate()

    assert {status: n for status, n in counts["by_status"].items() if n} == {
        "Success": 1,
        "Queued": 2,
        "Running": 2,
    }
    assert counts["without_worker"] == 1 and 0.05 <= counts["oldest_queued_seconds"] < DEADLINE
    assert (sum(own["by_status"].values()), own["without_worker"]) == (3, 0)
    assert stats["running"] == 2 and stats["last_contact_seconds"] < DEADLINE
    assert store.counts()["without_worker"] == store.counts()["by_status"]["Queued"]


def test_a_worker_goes_on_from_a_long_run_that_it_has_at_hand(store, where):
    nodes = [{"id": "fill", "type": "fill"}, {"id": "ask", "type": "checkpoint"}]
    edges = [
        {"from": "fill", "to": "fill", "max_iterations": 30},
        {"from": "fill", "to": "ask", "is_default": True},
    ]
    workflow = loopledger.Workflow(
        {"name": "w", "nodes": nodes, "edges": edges}, executors={"fill": lambda: 1}
    )
    with Worker(store, workflow):
        store.wait(run_id := workflow.start(store=store), timeout=DEADLINE)
        # A take that read the journal would find this.
        sql(where, "UPDATE loopledger3_journal SET position = -position WHERE position % 4294967296 = 5")
        store.answer(run_id, {"ok": True}, pause="ask[0]")
        wait_until(lambda: status_of(store, run_id) == "Success")
    sql(where, "UPDATE loopledger3_journal SET position = -position WHERE position < 0")

    assert store.result(run_id).read("ask.ok") is True


def every_second(where):
    workflow = one_step(lambda: 1)
    Worker(where, workflow, schedules=[Schedule(workflow, "* * * * * *")]).run()


def test_a_schedule_fires_once_for_each_time_through_restarts(store, where, children):
    def times():
        return sorted(datetime.fromisoformat(run.run_id[2:22]).timestamp() for run in store.runs())

    workers = [children.start(every_second, where) for _ in range(3)]
    wait_until(lambda: len(times()) >= 3)
    for worker in workers:
        worker.kill()
    before = times()
    store.prune(status=["Success", "Queued", "Interrupted"])
    time.sleep(3.2)
    back_at = time.time()
    children.start(every_second, where)
    wait_until(lambda: len(times()) >= 2)

    assert len(set(before)) == len(before) and len(set(times())) == len(times())
    assert back_at - 1 < times()[0]  # of the times that were missed, only the latest


def fired(schedule, start, hours):
    """The times at which workers that look every seven minutes would start it."""
    done_until, times = start.timestamp(), []
    for minute in range(0, 60 * hours, 7):
        if due := schedule._timetable._around(done_until, start.timestamp() + 60 * minute)[0]:
            done_until = due
            times.append(f"{datetime.fromtimestamp(due, start.tzinfo):%d %H:%M%z}")
    return times


@pytest.mark.parametrize(
    ("cron", "start", "hours", "times"),
    [
        ("30 2 * * *", (3, 27, 0), 60, ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]),
        ("30 2 * * *", (10, 30, 0), 60, ["30 02:30+0200", "31 02:30+0200", "01 02:30+0100"]),
        ("15 * * * *", (10, 31, 1), 4, ["31 01:15+0200", "31 02:15+0200", "31 02:15+0100", "31 03:15+0100"]),
    ],
    ids=["an hour is skipped", "an hour is repeated", "hourly"],
)
def test_a_schedule_fires_once_when_the_clocks_change(cron, start, hours, times):
    schedule = Schedule(one_step(lambda: 1), cron, timezone="Europe/Paris")

    assert fired(schedule, datetime(2027, *start, tzinfo=ZoneInfo("Europe/Paris")), hours) == times


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["daily"], "`cron` is"),
        ([5], "`cron` is"),
        (["* * * * *", "Mars/Olympus"], "`timezone` is"),
        (["* * * * *", "UTC", {"to": "x"}], "`to`"),
    ],
)
def test_a_wrong_schedule_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Schedule(counter(), *arguments)


def cancel_from_a_signal_handler(where):
    store, workflow = Store(where), counter()
    for trial in map(str, range(15)):
        signal.signal(signal.SIGALRM, lambda *_, run_id=trial: store.cancel(run_id))
        threading.Thread(
            target=lambda run_id=trial: (
                wait_until(lambda: store.runs(status="Running")),
                signal.setitimer(signal.ITIMER_REAL, 0.01),
            )
        ).start()
        assert workflow.run({"to": 10**6}, store=store, run_id=trial, check=False).status == "Cancelled"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_signal_handler_can_cancel_the_run_that_it_interrupts(where, children):
    assert children.start(cancel_from_a_signal_handler, where).answer() is None


def fork_while_waiting(where):
    store = Store(where)
    run_id = counter().run(store=store).run_id

    def keep_waiting():
        while True:
            store.wait(run_id)

    for _ in range(3):
        threading.Thread(target=keep_waiting, daemon=True).start()
    statuses = set()
    for _ in range(20):
        if not (child := os.fork()):
            signal.alarm(DEADLINE // 2)
            os._exit(store.wait(run_id).status != "Success")
        statuses.add(os.waitpid(child, 0)[1])
    return statuses


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_forked_process_can_wait_although_its_parent_was_waiting(where, children):
    assert children.start(fork_while_waiting, where).answer() == {0}


@pytest.mark.slow
def test_under_gevent_a_worker_is_refused_in_words_and_runs_can_be_started(tmp_path):
    pytest.importorskip("gevent")
    program = """
from gevent import monkey; monkey.patch_all()
import sys, loopledger
workflow = loopledger.loads("name: w\\nnodes: [{id: a, type: start}]")
print(loopledger.Store(sys.argv[1]).result(workflow.start(store=sys.argv[1])).status)
loopledger.Worker(sys.argv[1], workflow).run()
"""
    ended = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "runs.db"],
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )

    assert ended.stdout == "Queued\n" and "gevent has replaced them" in ended.stderr


def test_a_worker_that_is_leaving_makes_no_more_deps(store):
    workflow, asked = paying([]), []
    for _ in range(5):
        workflow.start({"sum": 0}, store=store)

    worker = Worker(store, workflow, deps=lambda run: (asked.append(run), worker.stop()))
    worker.run()

    assert (len(asked), store.counts()["by_status"]["Queued"]) == (1, 5)
    with Worker(store, workflow, deps=lambda run: None):
        wait_until(lambda: store.counts()["by_status"]["Paused"] == 5)
