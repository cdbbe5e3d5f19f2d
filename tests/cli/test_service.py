"""worker, start, cancel, pending, prune, promote and migrate."""

import os
import shlex
import subprocess
import sys

import pytest
from released.samples import fill

from .support import WORK, finish, wait_until

ASK = """
    name: ask
    nodes:
      - {id: ask, type: checkpoint, config: {output: {about: input.n}, fields: [{name: ok, type: boolean}]}}
"""


def statuses(cli, *options):
    return {run["run_id"]: run["status"] for run in cli("runs", "--json", *options).json}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM to catch")
def test_a_worker_drives_started_runs_and_leaves_on_sigterm(cli):
    cli.write("work.yaml", WORK)
    cli.write("ask.yaml", ASK)
    cli.steps("def work(n):\n    _log(n)\n    _hold()\n    return {'n': n + 1}")
    run_id = cli("start", "work.yaml", "-x", "steps.py", "-i", "n=4").out.strip()
    assert statuses(cli) == {run_id: "Queued"}

    worker = cli.start("worker", "work.yaml", "ask.yaml", "-x", "steps.py")
    cli.wait_until_held()
    worker.terminate()
    wait_until(lambda: "Waiting for the steps" in worker.stderr.readline())
    cli.write("go", "")
    finish(worker, 0)

    assert cli("resume", run_id).json == {"n": 5}
    assert cli.calls == ["4"]


def test_pending_cancel_and_prune(cli):
    cli.write("ask.yaml", ASK)
    for user in "78":
        cli("run", "ask.yaml", "-i", f"n={user}", "--tag", f"user={user}", status=3)
    [pause] = cli("pending", "--tag", "user=7", "--json").json
    run_id = pause["run_id"]
    assert (pause["id"], pause["output"], pause["fields"][0]["name"]) == ("ask[0]", {"about": 7}, "ok")
    assert f"loopledger resume {run_id} --pause 'ask[0]' -a ok=true" in cli("pending").out

    cli("cancel", run_id[:8])
    assert "already ended as Cancelled" in cli("cancel", run_id, status=2).err
    assert statuses(cli, "--tag", "user=7") == {run_id: "Cancelled"}
    assert "give --before, --status, --workflow or --tag" in cli("prune", status=2).err
    assert "a time span such as 30d" in cli("prune", "--before", "a while", status=2).err
    assert cli("prune", "--before", "1d").err == "Deleted 0 runs.\n"
    assert cli("prune", "--before", "2999-01-01").err == "Deleted 1 run.\n"
    assert list(statuses(cli).values()) == ["Paused"]
    assert cli("prune", "--workflow", "other", "--status", "paused").err == "Deleted 0 runs.\n"
    assert cli("prune", "--workflow", "ask", "--status", "paused").err == "Deleted 1 run.\n"


def test_the_command_that_pending_prints_answers_a_run_that_python_started(cli):
    cli.write(
        "shop.py",
        """
        from dataclasses import dataclass
        from loopledger import flow, step

        @dataclass
        class Verdict:
            approved: bool

        manager = step.checkpoint("manager", answer=Verdict)

        @flow
        def refund() -> dict:
            return {"paid": manager.call().approved}
        """,
    )
    begin = "import shop; shop.refund.build().run(store='runs.db', run_id='r1')"
    subprocess.run([sys.executable, "-c", begin], cwd=cli.folder, check=True)
    answer = shlex.split(cli("pending", "--store", "runs.db").out.partition("To answer: loopledger")[2])
    resume = ["resume", "r1", "--store", "runs.db"]

    assert "name its code" in cli(*resume, status=2).err
    assert "name its code" in cli(*answer, "--timeout", "5", status=2).err  # a worker would not get that
    assert "unknown field `by`" in cli(*answer, "-a", "by=me", status=2).err
    assert "resume r1 --store runs.db --file MODULE:NAME" in cli(*answer, status=3).err
    assert "answered already" in cli(*answer, status=2).err
    assert "no open question" in cli(*resume, "-a", "approved=false", status=2).err
    assert cli(*resume, "--file", "shop:refund").json == {"paid": True}


def test_a_worker_takes_a_later_releases_run_once_it_is_promoted_but_none_before_its_time(cli):
    cli.write("ask.yaml", ASK)
    cli.write("later.yaml", ASK.replace("about:", "what:"))
    tomorrow = cli("start", "ask.yaml", "-i", "n=1", "--at", "1d", "--group", "slow").out.strip()
    run_id = cli("start", "later.yaml", "-i", "n=2").out.strip()

    worker = cli.start("worker", "ask.yaml", "--grace", "5", "--group-limit", "2")
    wait_until(lambda: "loopledger promote" in str(cli("runs", "--json").json[0]["note"]))
    assert "now the latest" in cli("promote", "ask.yaml").err
    wait_until(lambda: statuses(cli) == {run_id: "Paused", tomorrow: "Queued"})
    worker.kill()
    worker.communicate()


def test_migrate_says_what_it_did(cli):
    fill(str(cli.folder / "runs.db"), "0.1.0/each.db")
    before = statuses(cli, "--store", "runs.db")

    assert cli("migrate", "--store", "runs.db").err == "The store has been migrated.\n"
    assert cli("migrate", "--store", "runs.db").err == "The store is up to date.\n"
    assert statuses(cli, "--store", "runs.db") == before and list(before.values()) == ["Success"] * 3
    assert "there are no runs in" in cli("migrate", "--store", "other.db", status=2).err
