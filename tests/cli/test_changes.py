"""The commands for a workflow that changes."""

import loopledger
import pytest

FLOW = """
    name: flow
    nodes:
      - {id: first, type: first, config: {variables: {n: input.n}}}
      - {id: last, type: last, config: {variables: {n: first.n}}}
      - {id: done, type: response, config: {output: {n: last.n}}}
    edges:
      - {from: first, to: last}
      - {from: last, to: done}
"""
STEPS = """
    def first(n):
        _log("first")
        return {"n": n + 1}

    def last(n):
        _log("last")
        return {"n": n * 2}
"""
ASKING = FLOW.replace("type: last, config: {variables:", "type: checkpoint, config: {output:")
LONGER = ASKING.replace(
    "    edges:", "      - {id: again, type: last, config: {variables: {n: 1}}}\n    edges:"
) + ("      - {from: last, to: again}\n")


@pytest.fixture
def cli(cli):
    cli.write("flow.yaml", FLOW)
    cli.steps(STEPS)
    return cli


def run(cli, status=0):
    return cli("run", "flow.yaml", "-x", "steps.py", "-i", "n=1", "--json", status=status).json["run_id"]


def test_rerun_calls_what_changed_and_diff_shows_it(cli):
    old = run(cli)
    cli.steps(STEPS.replace("n * 2", "n * 30"))
    rerun = cli("rerun", "--json")
    new = rerun.json["run_id"]
    assert (rerun.json["output"], cli.calls) == ({"n": 60}, ["first", "last", "last"])
    assert rerun.err.splitlines()[:2] == ["Ran 1 step: last", "Reused 1 step: first"]
    assert rerun.json["executions"]["first"][0]["reused"] is True

    assert cli("diff", old[:8], new, "-n", "1", status=1).out.splitlines() == [
        "last[0] changed (its version changed)",
        "  n:",
        "    - 4",
        "    + 60",
    ]
    cli("save", old, "-o", "old.json")
    assert cli("diff", "old.json", new, "--json", status=1).json[1] == {
        "key": "done[0]",
        "kind": "changed",
        "fields": ["n"],
        "cause": "variables",
    }
    assert cli("diff", "old.json", old).out == ""
    assert loopledger.diff(cli.folder / "old.json", cli.folder / "old.json") == []

    assert cli("rerun", "--node", "first").err.startswith("Ran 1 step: first")
    assert cli("rerun", old, "-i", "n=2").json == {"n": 90}
    assert "did you mean `first`" in cli("rerun", "--node", "frist", status=2).err
    assert "can't be written" in cli("save", "-o", "no/such/folder.json", status=2).err
    assert "no file from `result.save`" in cli("diff", "flow.yaml", old, status=2).err


def test_each_redoes_only_what_changed(cli):
    arguments = "run", "flow.yaml", "-x", "steps.py", "--each", "-", "--changed", "redo"
    cli(*arguments, stdin='{"n": 1}\n{"n": 2}\n')
    cli.steps(STEPS.replace("n * 2", "n * 30"))
    assert cli(*arguments, stdin='{"n": 1}\n{"n": 2}\n').lines == [{"n": 60}, {"n": 90}]
    assert sorted(cli.calls) == ["first"] * 2 + ["last"] * 4


def test_check_tells_which_runs_the_file_can_take_over_and_resume_upgrades_them(cli):
    run(cli)
    cli.write("flow.yaml", ASKING.replace("last", "other"))
    blocked = run(cli, 3)
    cli.write("flow.yaml", ASKING)
    older = run(cli, 3)
    cli.write("flow.yaml", LONGER)
    current = run(cli, 3)

    checked = cli("check", "flow.yaml", "-x", "steps.py", "--store", status=1)
    assert checked.out.splitlines() == [
        f"{current} (Paused) can be resumed",
        f"{older} (Paused) can be upgraded",
        f"{blocked} (Paused) can't be taken over",
        "  the run is at node `other`, which is gone",
    ]
    assert "3 unfinished runs of `flow`" in checked.err
    assert cli("check", "flow.yaml", "-x", "steps.py").out == ""

    assert "can't be upgraded" in cli("resume", blocked, "--upgrade", status=2).err
    assert "add --upgrade" in cli("resume", older, status=3).err
    cli("resume", older, "--upgrade", status=3)
    cli.write("flow.yaml", "nodes: []")
    assert "again" in cli("resume", older, "--original", "-a", "ok=true", "--json").json["executions"]


def test_rerun_and_a_redo_say_what_they_took_on_trust(cli):
    cli.steps("\n    import threading\n    LOCK = threading.Lock()" + STEPS.replace("n + 1", "LOCK and n"))
    run(cli)
    said = "Took on trust: first: the global LOCK (thread.lock)"
    assert said in cli("rerun").err
    (cli.folder / "lines.jsonl").write_text('{"n": 1}\n')
    assert said in cli("run", "flow.yaml", "-x", "steps.py", "--each", "lines.jsonl", "--changed", "redo").err
