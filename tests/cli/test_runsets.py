"""`stats` and `export`."""

import csv
import io
import json

import loopledger
import pytest

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"]
HARMLESS = ["plain", 'a, "b"\n=c', "1-1"]


def say(text):
    if text == "fail":
        raise ValueError("no")
    return {"text": text, "number": -1} | ({"=name": True} if text == "=1+1" else {})


@pytest.fixture
def stored(cli, tmp_path):
    text = "name: say\nnodes: [{id: say, type: say, config: {variables: {text: input.text}}}]"
    workflow = loopledger.loads(text, executors=[say])
    with loopledger.Store(tmp_path / "runs.db") as store:
        for number, text in enumerate([*FORMULAS, *HARMLESS, "fail"]):
            workflow.run(
                {"text": text}, store=store, run_id=f"={number}", tags={"n": str(number)}, check=False
            )
        yield store


def test_stats_prints_the_summary(cli, stored):
    assert cli("stats", "--store", "runs.db", "--since", "1h", "--json").json == stored.select().summary()
    heading, line = cli("stats", "--store", "runs.db", "-n", "3").out.splitlines()
    assert [*zip(heading.split(), line.split()[:5], strict=False)] == [
        ("NODE", "say"),
        ("CALLS", "3"),
        ("REUSED", "0"),
        ("RETRIES", "0"),
        ("FAILURES", "1"),
    ]
    assert "No runs" in cli("stats", "--store", "runs.db", "--until", "2001-01-01").err


def test_export_writes_json_lines(cli, stored):
    lines = cli("export", "--store", "runs.db").out.splitlines()
    assert [*map(json.loads, lines)] == stored.select().rows()


def test_no_text_becomes_a_formula_in_csv(cli, stored, tmp_path):
    cli("export", "--store", "runs.db", "--node", "say", "-o", "says.CSV")

    with open(tmp_path / "says.CSV", encoding="utf-8", newline="") as file:
        rows = [*csv.DictReader(file)][::-1]
    assert [row["text"] for row in rows] == [f"'{text}" for text in FORMULAS] + HARMLESS
    assert (rows[0]["run_id"], rows[0]["number"]) == ("'=0", "-1")
    assert [row["'=name"] for row in rows[:2]] == ["true", ""]  # only the last row to be written has it

    [run] = csv.DictReader(
        io.StringIO(cli("export", "--store", "runs.db", "--tag", "n=0", "--format", "csv").out)
    )
    assert json.loads(run["input"]) == {"text": "=1+1"}


def test_an_export_that_is_refused_overwrites_nothing(cli, stored, tmp_path):
    cli.write("kept.csv", "kept")
    assert (
        "did you mean `say`"
        in cli("export", "--store", "runs.db", "--node", "sai", "-o", "kept.csv", status=2).err
    )
    assert "the store itself" in cli("export", "--store", "runs.db", "-o", "./runs.db", status=2).err
    assert (tmp_path / "kept.csv").read_text() == "kept" and len(stored.select()) == 12
