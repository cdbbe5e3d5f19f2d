"""How many stored runs a second each question of a `RunSet` covers, and the memory that it takes.

A run has ten steps, two of them model calls whose cost comes from the price list.
"""

import random
import subprocess
import sys
import time
from contextlib import closing
from itertools import pairwise
from sqlite3 import connect

import loopledger
import pytest
from loopledger import ModelReply
from loopledger._stores.runs import COLUMNS, Row
from loopledger._stores.schema import SEQUENCE_BITS, seal
from loopledger.testing import Scripted
from stores.server import running_server, sql

RUNS = 2000
MANY = 100_000
QUESTIONS = {
    "rows()": ("sum(1 for _ in runs.rows())", 30_000),
    "usage": ("runs.usage(by='tenant')", 30_000),
    "rows(node)": ("sum(1 for _ in runs.rows('step6'))", 5000),
    "summary()": ("runs.summary()", 5000),
}


def tidy(text):
    return {"output": text[:200], "words": len(text.split())}


def pipeline(prompt="Sum this up: {{text}}", last_prompt=None):
    rng = random.Random(0)

    def reply(request):
        return ModelReply(
            "word " * 40, input_tokens=rng.randrange(200, 2000), output_tokens=rng.randrange(200)
        )

    nodes, source = [], "input.text"
    for number in range(9):
        config = {"variables": {"text": source}}
        if number in (2, 6):
            config |= {"provider": "openai", "model": "gpt-5-mini", "template": f"ask{number}"}
        nodes.append(
            {"id": f"step{number}", "type": "generate" if number in (2, 6) else "tidy", "config": config}
        )
        source = f"step{number}.output"
    nodes.append({"id": "done", "type": "response", "config": {"output": {"answer": source}}})
    definition = {
        "name": "pipeline",
        "nodes": nodes,
        "edges": [{"from": a["id"], "to": b["id"]} for a, b in pairwise(nodes)],
        "templates": {"ask2": {"user_prompt": prompt}, "ask6": {"user_prompt": last_prompt or prompt}},
    }
    return loopledger.Workflow(definition, executors=[tidy], providers={"openai": Scripted(reply)})


def fill(where):
    workflow = pipeline()
    for tenant in range(10):
        inputs = ({"text": f"ticket {number} " * 30} for number in range(RUNS // 10))
        batch = workflow.map(inputs, store=where, tags={"tenant": str(tenant)})
        assert all(result.status == "Success" for result in batch)
    return where


@pytest.fixture(scope="module")
def sqlite_file(tmp_path_factory):
    return fill(str(tmp_path_factory.mktemp("runsets") / "runs.db"))


@pytest.fixture(scope="module")
def postgres_url():
    with running_server() as server:
        sql(url := fill(server.new_store()), "ANALYZE")
        yield url


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("kind", ["sqlite_file", "postgres_url"])
def test_runs_a_second(request, report, kind, question):
    code, target = QUESTIONS[question]
    walls, cpus = [], []
    with loopledger.Store(request.getfixturevalue(kind)) as store:
        assert store.select().usage()[0]["cost"] > 0
        for _ in range(5):
            wall, cpu = time.perf_counter(), time.process_time()
            eval(code, {"runs": store.select()})
            walls.append(time.perf_counter() - wall)
            cpus.append(time.process_time() - cpu)
    report(f"{RUNS / min(walls):,.0f} a second ({RUNS / min(cpus):,.0f} in this process's processor time)")
    assert RUNS / min(walls) >= target


@pytest.fixture(scope="module")
def large_file(sqlite_file, tmp_path_factory):
    """A store with copies of those runs. As after a redo, each has its original's id as `first_id`."""
    path = str(tmp_path_factory.mktemp("runsets") / "large.db")
    with closing(connect(sqlite_file)) as small, closing(connect(path)) as large:
        small.backup(large)
        large.create_function("sealed", -1, seal)
        changed = {"run_id": "run_id || '~' || shift", "first_id": "run_id"}
        row = ", ".join(changed.get(name, name) for name in Row._fields)
        large.executescript(f"""
            CREATE TEMP TABLE c AS
            SELECT id * {RUNS} AS shift FROM loopledger3_runs WHERE id < {MANY // RUNS};
            INSERT INTO loopledger3_runs (id, seal, {COLUMNS}, started_at, updated_at, lease_until)
            SELECT id + shift, sealed({row}), {row}, started_at + shift * 1000, updated_at, 0
            FROM c, loopledger3_runs;
            INSERT INTO loopledger3_journal SELECT position + (shift << {SEQUENCE_BITS}), data
            FROM c CROSS JOIN loopledger3_journal;
            INSERT INTO loopledger3_endings SELECT run + shift, summary, overview_sum, overview, output
            FROM c CROSS JOIN loopledger3_endings;
        """)
    return path


MEASURE = """
import loopledger, sys
store = loopledger.Store(sys.argv[1])
for limit in (5000, None):
    runs = store.select(limit=limit)
    {}
    print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
assert runs.usage()[0]["runs"] == {}
"""


@pytest.mark.parametrize("question", QUESTIONS)
def test_memory_at_100_000_runs(large_file, report, question):
    program = MEASURE.format(QUESTIONS[question][0], MANY)
    printed = subprocess.run(
        [sys.executable, "-c", program, large_file], check=True, capture_output=True, text=True
    )
    few, many = (int(kilobytes) / 1024 for kilobytes in printed.stdout.split())
    report(f"peak {few:.0f} MB after 5,000 runs, {many:.0f} MB after {MANY:,}")
    assert many - few < 10 and not printed.stderr
